"""Properties that hold for every kind of column, on seeded draws: no value is lost or made up."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import LedoitWolf
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture, EMMixture, VariationalMixture, load
from copulavb.report import words

R = np.random.default_rng


def choice(*values):
    return lambda r, z: r.choice(values, len(z), p=r.dirichlet(np.full(len(values), 8)))


def rating(r, z):
    return np.digitize(z, [-1, 0, 1, 2]) + 1.0


def strewn(r, x, values, share):
    return np.where(r.random(len(x)) < share, r.choice(values, len(x)), x)


LISTED = {
    "cylinders": choice(3, 4, 5, 6, 8),
    "days": choice(0, 1, 2, 3, 4, 5, 7),
    "prices": choice(4.99, 9.99, 19.99, 99.99),
    "plans": choice(199, 299, 999),
    "doses": choice(10, 20),
    "zero to six": lambda r, z: np.round(3 + 2.5 * z).clip(0, 6),
    "two runs": lambda r, z: r.integers(3, size=len(z)) + 50.0 * (z > 0),
    "coded rating": lambda r, z: strewn(r, rating(r, z), [7, 8, 9], 0.1),
    "coded yes or no": lambda r, z: strewn(r, 1.0 + (z > 0), [9], 0.1),
}
RANGED = {
    "percent": lambda r, z: (85 + 10 * z).clip(0, 100),
    "spent": lambda r, z: strewn(r, np.exp(3 + z / 2), [0], 0.3),
    "income": lambda r, z: np.exp(10 + z / 2),
    "counts": lambda r, z: np.append(r.poisson(np.exp(1 + z[1:] / 2)), 98),
    "ions": lambda r, z: np.where(r.random(len(z)) < 0.4, -r.random(len(z)), np.exp(3 + z / 2)),
}
KINDS = LISTED | RANGED
every_kind = pytest.mark.parametrize("kind", KINDS)
two_seeds = pytest.mark.parametrize("seed", range(2))


def fit(X, K="auto", **options):
    return CopulaMixture(K, random_state=0, **options).fit(X)


@cache
def fitted(kind, seed):
    r = R(seed)
    y = r.integers(2, size=800)
    X = np.c_[KINDS[kind](r, y - 0.5 + r.normal(size=800)), r.normal(6 * y), r.normal(size=800)]
    return X, fit(X)


@every_kind
@two_seeds
def test_the_means_average_to_the_columns_mean(kind, seed):
    X, model = fitted(kind, seed)
    assert abs(model.weights_ @ model.means_[:, 0] - X[:, 0].mean()) < 0.1 * X[:, 0].std()


@every_kind
@two_seeds
def test_samples_and_imputations_are_possible(kind, seed):
    X, model = fitted(kind, seed)
    np.testing.assert_array_equal(model.impute(X), X)
    drawn, filled = model.sample(3000)[0][:, 0], model.impute(X * [np.nan, 1, 1])[:, 0]
    assert abs(drawn.mean() - X[:, 0].mean()) < 0.15 * X[:, 0].std()
    for x in (drawn, filled):
        if kind in LISTED:
            assert np.isin(x, X[:, 0]).all()
        assert x.min() >= -(kind == "ions") and (kind != "percent" or x.max() <= 100)


@every_kind
@two_seeds
@pytest.mark.parametrize("side", [-1, 1])
def test_density_falls_without_end_outside_the_values_seen(kind, seed, side):
    X, model = fitted(kind, seed)
    end = X[(side * X[:, 0]).argmax()]
    rows = end + np.outer(side * np.ptp(X[:, 0]) * np.r_[0, np.geomspace(1, 1e6, 7)], [1, 0, 0])
    scores = model.score_samples(rows)
    assert (np.diff(scores) < -1).all() and scores[3] < model.score_samples(X).min()
    assert model.is_outlier(rows[3:]).all() and model.outliers_.mean() < 0.03


@pytest.mark.parametrize("values", [range(1, 9), [1, 2, 3, 5, 10, 20, 50, 100]])
@two_seeds
def test_nothing_jumps_between_seven_and_eight_values(values, seed):
    r = R(seed)
    y = r.integers(3, size=900)
    X = np.c_[r.choice(values, 900) / 10, 6 * np.eye(3, 2)[y] + r.normal(size=(900, 2))]
    seven = X[:, 0] < X[:, 0].max()
    fewer, more = fit(X[seven]), fit(X)
    assert ari(y, fewer.predict(X)) > 0.95 and ari(y, more.labels_) > 0.95
    assert fewer.score(X[seven]) - more.score(X[seven]) == pytest.approx(np.log(8 / 7), abs=0.7)


@pytest.mark.parametrize("kind", ["factors", "codes"])
def test_nothing_jumps_between_fifty_and_fifty_one_columns(kind):
    r = R(0)
    y = r.integers(2, size=800)
    X = r.normal(size=(800, 51)) + np.outer(y, r.normal(size=51))
    if kind == "factors":
        X += r.normal(size=(800, 30)) @ r.normal(size=(30, 51)) / np.arange(1, 52)
    else:
        X = strewn(r, np.rint(2.7 + 0.7 * X).clip(1, 5).ravel(), [8, 9], 0.04).reshape(X.shape)
    narrow, wide = fit(X[:600, :50]), fit(X[:600])
    assert ari(narrow.predict(X[:, :50]), wide.predict(X)) > 0.9
    X[600:, 50] = np.nan
    assert wide.score(X[600:]) == pytest.approx(narrow.score(X[600:, :50]), abs=1.5)


@pytest.mark.parametrize(("rows", "columns"), [(60, 200), (500, 80)])
@pytest.mark.parametrize("selection", ["agreement", "bound"])
def test_many_columns_do_as_well_as_one_shrunk_gaussian(rows, columns, selection):
    r = R(0)
    root = r.normal(size=(columns, columns)) / np.arange(1, columns + 1)[:, None]
    train, test = r.normal(size=(rows, columns)) @ root, r.normal(size=(500, columns)) @ root
    model = fit(train, selection=selection)
    assert model.score(test) > LedoitWolf().fit(train).score(test)
    gaps = np.where(r.random(test.shape) < 0.1, np.nan, test)
    assert np.std((model.impute(gaps) - test)[np.isnan(gaps)]) < 0.5 * test.std()
    test[0, 0] = 1e3
    assert model.is_outlier(test)[0] and model.is_outlier(test).mean() < 0.03


def test_an_unseen_level_is_an_outlier_unless_new_levels_are_common(tmp_path):
    r = R(0)
    frame = pd.DataFrame({"x": r.normal(size=600), "colour": r.choice(["red", "blue"], 600)})
    frame["town"] = r.zipf(1.6, 600).astype(str).astype(object) + " town"
    fit(frame).save(tmp_path / "model.json")
    model, row = load(tmp_path / "model.json"), frame.head(1).assign(x=0)
    rows = pd.concat(
        [row, row.assign(colour="green"), row.assign(colour=None), row.assign(town="new")]
    )
    assert model.is_outlier(rows).tolist() == [False, True, False, False]
    assert model.score_samples(rows)[1] < model.score_samples(frame).min()
    assert model.impute(rows)[1, 1] == "green"


def test_a_slip_among_ratings_is_an_outlier_and_no_rank():
    X = fitted("zero to six", 0)[0].copy()
    X[0, 0] = 66
    model = fit(X)
    assert model.outliers_[0] and model.sample(5000)[0][:, 0].max() == 6


def test_a_derived_category_speaks_for_new_rows_that_lack_its_source():
    r = R(0)
    y = r.integers(2, size=600)
    frame = pd.DataFrame({"a": r.normal(10 * y), "b": r.normal(size=600), "high": y > 0})
    model = fit(frame)
    assert ari(y, model.predict(frame.assign(a=np.nan))) == 1
    assert "high from a" in " ".join(words.columns(model))


def test_the_summary_names_atoms_and_calls_no_changed_column_unchanged():
    lines = words.columns(fitted("coded rating", 0)[1])
    assert any("share in each cluster: column 0 at 7 and 8 and 9" in line for line in lines)
    plain = [line for line in words.columns(fitted("percent", 0)[1]) if "as they are" in line]
    assert plain == ["Taken as they are: 1, 2"]


@pytest.mark.parametrize("columns", [3, 80])
def test_declared_kinds_hold_at_any_width(columns):
    r = R(0)
    X = r.normal(size=(300, columns))
    X[:, 0], X[:, 1], X[:, 2] = r.integers(5, size=300) ** 2, 20 * X[:, 1] % 360, np.exp(X[:, 2])
    declared = {0: "ordinal", 1: "circular", 2: "skewed"}
    model = fit(X, margins=declared)
    assert declared.items() <= model.margins_.items() and model.n_components_ == 1
    assert np.isin(model.sample(500)[0][:, 0], X[:, 0]).all()
    turned = X + 360 * np.eye(columns)[1]
    np.testing.assert_allclose(model.score_samples(turned), model.score_samples(X))


@pytest.mark.parametrize("estimator", [CopulaMixture, VariationalMixture, EMMixture])
def test_an_empty_column_is_left_out(estimator):
    X = pd.DataFrame(fitted("percent", 0)[0], columns=list("abc"))
    with pytest.warns(UserWarning, match="column 'none' is empty"):
        model = estimator(2, random_state=0).fit(X.assign(none=np.nan))
    assert ari(model.labels_, estimator(2, random_state=0).fit_predict(X)) == 1
    with pytest.raises(ValueError, match="'none', which is empty"):
        model.sample(given={"none": 1})
    assert np.isnan(model.means_[:, 3]).all() and np.isfinite(model.score(X.assign(none=1)))


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"copula": "field"}, "", "copula='field' needs neighbours"),
        ({"dependence": 0.5}, "groups", "dependence needs neighbours"),
        ({"n_neighbors": 4}, "", "n_neighbors needs neighbours"),
        ({"n_neighbors": 4}, "graph", "cannot change a graph's links"),
        ({"rank": 10}, "coords", "rank is a field's"),
        ({"copula": "field", "dependence": 0}, "coords", "does nothing at dependence=0"),
        ({"weighting": "frequency"}, "coords", "only ratios matter"),
        ({"n_components": 5, "max_components": 3}, "", "below n_components=5"),
        ({"margins": {0: "skewed"}}, "", "too few different values to be skewed"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, given, message):
    X, places = fitted("doses", 0)[0], np.arange(800)
    with pytest.raises(ValueError, match=message):
        CopulaMixture(**options).fit(X, **({given: places} if given else {}))


def test_single_precision_changes_no_atom_and_no_level():
    r = R(0)
    y = r.integers(2, size=600)
    X = np.c_[strewn(r, r.uniform(5, 20, 600), [99.99], 0.2), 0.1 + y / 10, r.normal(5 * y)]
    model = fit(X, 2)
    np.testing.assert_allclose(model.score_samples(X.astype("f4")), model.score_samples(X), 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_sparse_counts_are_no_outliers(seed):
    assert fit(R(seed).poisson(0.03, (500, 100)), 2).outliers_.mean() < 0.1


def test_nines_in_half_of_the_rows_are_values():
    r = R(0)
    X = np.c_[strewn(r, r.uniform(100, 300, 600).round(), [999], 0.5), r.normal(size=600)]
    model = fit(X, 2)
    assert (
        ari(X[:, 0] == 999, model.labels_) == 1 and model.sample(1, given={0: 999})[0][0, 0] == 999
    )


def test_rare_amounts_are_no_ranks():
    X = fitted("doses", 0)[0] * [0, 1, 1]
    X[:6, 0] = 120.5, 340.1, 87.3, 910, 455.2, 230.9
    assert fit(X).margins_[0] != "ordinal"
