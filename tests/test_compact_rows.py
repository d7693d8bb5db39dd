"""Wide tables that are mostly zeros: the compact path must agree with the dense one."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score as ari

import copulavb
from copulavb import CopulaMixture, EMMixture
from copulavb.columnar import Columnar, field_of
from copulavb.data import table as tables
from copulavb.data.census import take_census
from copulavb.data.compact import compacted, is_compact
from copulavb.data.frames import as_blocks
from copulavb.data.rows import Batch, Rows
from copulavb.data.sample import distinct
from copulavb.data.scaling import unscaled
from copulavb.data.spread import spread_of
from copulavb.data.table import Table, prepare
from copulavb.data.tallies import tallies_of
from copulavb.margins.choosing import Choices
from copulavb.margins.departures import Departures
from copulavb.margins.maps import Encoder, Map
from copulavb.margins.projection import leading_directions
from copulavb.margins.wide import Projector


def counts(n=300, genes=500, seed=0):
    """Three kinds of row, with varying depth. A few columns are large, and a few always 0."""
    rng = np.random.default_rng(seed)
    means = np.exp(rng.normal(-2.6, 1.2, genes) + rng.normal(0, 1, (3, genes)))
    means[:, :3], means[:, 3:6] = 40, 0
    kind = rng.integers(3, size=n)
    return rng.poisson(means[kind] * rng.lognormal(0, 0.3, (n, 1))).astype(float), kind


X, KIND = counts()


def rows_of(X, weights=None):
    return Rows(as_blocks(X, {}), unscaled(X.shape[1]), weights)


def fit(X, estimator=CopulaMixture, options=None, **given):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*constant")
        return estimator(random_state=0, **options or {}).fit(X, **given)


def test_only_wide_rows_of_mostly_zeros_and_positive_numbers_are_compact():
    for form in (np.asarray, sparse.csr_array):
        assert np.array_equal(compacted(form(X)).toarray(), X)
        for other in (
            X[:, :100],
            X + 1,
            -X,
            np.where(X == 5, np.nan, X),
            np.where(X == 5, np.inf, X),
        ):
            assert not is_compact(compacted(form(other)))


def test_repeated_unsorted_and_explicit_zero_cells_are_tidied_in_a_copy():
    parts = np.array([1.0, 0, 2, 3]), np.array([7, 5, 2, 7]), np.array([0, 4])
    given = sparse.csr_array(parts, (1, 300))
    tidy = compacted(given)
    assert (tidy.indices.tolist(), tidy.data.tolist(), given.nnz) == ([2, 7], [2, 4], 4)


def test_the_census_is_that_of_the_dense_rows():
    weights = np.arange(len(X)) % 3 / 2
    both = (take_census(rows_of(form, weights), None) for form in (sparse.csr_array(X), X))
    for ours, theirs in zip(*both, strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_distinct_rows_are_those_of_the_dense_rows_in_the_same_order():
    rows = np.vstack([X, X[:9], X[:9] + np.eye(500)[-1], 0 * X[:2]])
    ours, theirs = (distinct(Batch(form, unscaled(500))) for form in (compacted(rows), rows))
    assert np.array_equal(ours.X.toarray(), theirs.X)
    assert np.array_equal(ours.weights, theirs.weights)


@pytest.mark.parametrize("form", ["counts", "amounts", "gaps"])
def test_tallies_give_the_spread_of_their_columns(form):
    rng = np.random.default_rng(1)
    cells, weights = X * (1 if form == "counts" else rng.random(X.shape)), rng.random(len(X))
    cells[0, 0] = 900
    if form == "gaps":
        cells[rng.random(X.shape) < 0.1] = cells[:, 9] = np.nan
    matrix = compacted(cells)
    tallies, entries = tallies_of(matrix, weights)
    np.testing.assert_array_equal(tallies.values[entries], cells if form == "gaps" else matrix.data)
    spread = spread_of(cells, weights)
    np.testing.assert_allclose(tallies.fenced(), (spread.centre, spread.low, spread.high), 1e-9)


def test_leading_directions_are_those_of_the_dense_cells():
    Z, weights = np.log1p(X), 1.0 + np.arange(len(X)) % 3
    centre = weights @ Z / weights.sum()
    ours = leading_directions(Departures(-centre, compacted(Z)), weights, 2)
    theirs = leading_directions(Z - centre, weights, 2)
    np.testing.assert_allclose(np.abs(ours.axes.T @ theirs.axes), np.eye(2), atol=1e-3)
    np.testing.assert_allclose(ours.axes.T @ ours.axes, np.eye(2), atol=1e-9)
    np.testing.assert_allclose(ours.noise, theirs.noise, 1e-2)
    assert ours.scale == pytest.approx(theirs.scale, rel=1e-4)


@pytest.mark.parametrize("how", ["ranges", "ranks", "totals"])
def test_margins_read_compact_rows_as_they_read_dense_ones(how):
    table = prepare(rows_of(X), 1, np.random.default_rng(0))
    margins = Projector(Choices(table, {}, rounded=True), table, 5).margins(how)
    assert margins.categories
    for new in (counts(seed=1)[0], 1.7 * X, np.where(X == 5, 1e200, X)):
        for read in (margins.encode, margins.log_jacobian):
            np.testing.assert_allclose(read(compacted(new)), read(new), 1e-8, 1e-9)


def test_columnar_maps_read_as_the_records_that_they_stand_for():
    knots = np.array([[0, np.nan, 1, 3], [np.nan] * 4, [0, 1, 2, 3]])
    arrays = {"column": np.arange(3), "scale": np.array([1.0, 2, 3]), "x": knots, "g": knots**2}
    own = Map(2, x=np.array([0.0, 5]), g=np.array([0.0, 1]), codes=(2.0,))
    maps = pickle.loads(pickle.dumps(Columnar(Map, arrays, {2: own})))
    assert (maps[0].x.tolist(), maps[1].scale, maps[-1].codes) == ([0, 1, 3], 2, (2.0,))
    assert field_of(maps, "scale").tolist() == [1, 2, 1]
    np.testing.assert_array_equal(
        Encoder(maps).cells(X[:, 6:]), Encoder(tuple(maps)).cells(X[:, 6:])
    )


def test_a_fit_depends_on_neither_storage_nor_threads_and_never_makes_its_sample_dense(monkeypatch):
    cells, kind = counts(700, 3000)
    monkeypatch.setattr(tables, "POOL_CELLS", 200 * 3000)
    monkeypatch.setattr(Table, "X", property(lambda _: pytest.fail("The sample was made dense.")))
    cells[:, 100:400] = np.random.default_rng(0).random((700, 300)) < 0.02  # too many for levels
    first = fit(sparse.csr_matrix(cells, dtype=np.float32))
    assert ari(kind, first.labels_) > 0.95
    for other in (fit(cells), fit(sparse.csc_array(cells.astype(int)), options={"n_jobs": 1})):
        assert np.array_equal(first.labels_, other.labels_) and first.elbo_ == other.elbo_
        assert np.array_equal(first.means_, other.means_)
    own = cells[(first.labels_ == 0) & ~first.outliers_]
    np.testing.assert_allclose(first.means_[0], own.mean(0), 0.05, 0.02)
    np.testing.assert_allclose(first.covariances_[0], own.var(0), 0.2, 0.05)


def test_a_negative_cell_outside_the_sample_leaves_its_columns_means_right(monkeypatch):
    cells = counts(700, 3000)[0]
    monkeypatch.setattr(tables, "POOL_CELLS", 200 * 3000)
    cells[:, 100:400] = np.random.default_rng(0).random((700, 300)) < 0.02
    cells[5, 500] = -3
    model = fit(cells)
    own = cells[(model.labels_ == 0) & ~model.outliers_]
    np.testing.assert_allclose(model.means_[0], own.mean(0), 0.05, 0.02)


def test_a_saved_model_answers_alike_and_flags_a_gross_count(tmp_path):
    model, new = fit(sparse.csr_array(X)), X[:40].copy()
    model.save(tmp_path / "model.json")
    new[0, 0] = 1e5
    for loaded in (copulavb.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(loaded.predict_proba(new), model.predict_proba(new))
        np.testing.assert_allclose(loaded.score_samples(new), model.score_samples(new))
        assert loaded.is_outlier(sparse.csr_array(new))[0]
    new[1, 10] = np.nan  # so these rows are read as an array
    np.testing.assert_allclose(model.predict_proba(new)[2:], model.predict_proba(X[2:40]), 0, 1e-9)
    assert model.sample(500)[0].mean() == pytest.approx(X.mean(), rel=0.3)


@pytest.mark.parametrize(
    "given",
    [
        {"sample_weight": np.arange(300) % 3},
        {"sample_weight": np.linspace(0.5, 2, 300)},
        {"known": np.where(np.arange(300) < 30, KIND, -1)},
        {"groups": np.arange(300) % 2},
        {"coords": KIND + np.linspace(0, 0.9, 300)},
        {"covariates": np.linspace(0, 1, 300)},
        {"options": {"n_components": 3, "selection": "bound"}},
        {"options": {"n_components": 3, "covariance_type": "diag"}},
        {"options": {"n_components": 3, "margins": {0: "skewed", 1: "count", 7: "ordinal"}}},
        {"estimator": EMMixture, "options": {"n_components": 3, "covariance_type": "spherical"}},
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_fit_takes_compact_rows(given):
    ours, theirs = fit(sparse.csr_array(X), **given), fit(X, **given)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert np.isfinite(ours.score_samples(X[:5])).all()


@pytest.mark.filterwarnings("ignore")
def test_a_further_batch_joins_a_compact_sample():
    model = fit(sparse.csr_array(X[:200])).partial_fit(sparse.csr_array(X[200:]))
    assert ari(KIND, model.predict(X)) > 0.8


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n", [2, 3, 30])
def test_rows_that_differ_only_in_their_totals_are_fitted(n):
    cells = np.outer(1 + np.arange(n), np.arange(2000) < 300)
    assert np.isfinite(fit(sparse.csr_array(cells)).predict_proba(cells)).all()


def test_compact_counts_are_searched_by_their_totals_and_still_have_a_density():
    model = fit(sparse.csr_array(X))
    assert model.model_.labelling.margins.total and not model.model_.density.value.margins.total
    assert ari(KIND, model.labels_) > 0.95
    assert not fit(X, options={"selection": "bound"}).model_.labelling.margins.total


def test_the_density_of_compact_rows_is_that_of_the_same_rows_beside_a_gap():
    """One gap makes its whole batch dense."""
    model = CopulaMixture(3, random_state=0).fit(X)
    beside = model.score_samples(np.vstack([X[:40], np.append(np.nan, X[0, 1:])]))
    np.testing.assert_allclose(model.score_samples(X[:40]), beside[:40], rtol=1e-10)
