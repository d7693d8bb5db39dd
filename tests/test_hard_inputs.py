"""Each troublesome input gives the result that its generator's docstring states."""

import tracemalloc
import warnings
from functools import cache

import hard_inputs as hard
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture, VariationalMixture

TYPES = ["full", "tied", "diag", "spherical"]


def fit(X, K="auto", **options):
    return CopulaMixture(K, random_state=0, **options).fit(X)


@cache
def base(covariance_type="auto"):
    X, _, K = hard.base()
    return fit(X, K, covariance_type=covariance_type)


@pytest.mark.filterwarnings("error")
def test_base():
    X, y, K = hard.base()
    model = fit(X, K)
    assert ari(y, model.labels_) >= 0.99
    assert not model.outliers_.any()


@pytest.mark.parametrize(
    "case",
    [
        hard.all_scaled_1e_minus4,
        hard.all_scaled_1e9,
        hard.columns_1e_minus9_and_1e9,
        hard.float32_plain,
        hard.duplicated_column,
        hard.one_nan,
        hard.fortran_order,
        hard.read_only,
        hard.memory_mapped,
    ],
)
def test_labels_equal_those_of_base(case):
    X, _, K = case()
    before = X.copy()
    np.testing.assert_array_equal(fit(X, K).labels_, base().labels_)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize(
    ("case", "factor"), [(hard.all_scaled_1e_minus4, 1e-8), (hard.all_scaled_1e9, 1e18)]
)
def test_covariances_follow_the_units(case, factor):
    X, _, K = case()
    np.testing.assert_allclose(fit(X, K).covariances_ / factor, base().covariances_, atol=1e-9)


@pytest.mark.parametrize("kind", TYPES)
def test_offsets(kind):
    X, _, K = hard.offset_1e9()
    model = fit(X, K, covariance_type=kind)
    np.testing.assert_array_equal(model.labels_, base(kind).labels_)
    np.testing.assert_array_equal(model.predict(X), base(kind).labels_)

    X, _, K = hard.float32_offset_1e4()
    single, double = (fit(A, K, covariance_type=kind) for A in (X, X.astype(float)))
    np.testing.assert_array_equal(single.labels_, double.labels_)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (hard.huge_1e160, "variances overflow float64"),
        (hard.all_rows_identical, "all rows are equal"),
        (hard.n_less_than_k, "5 components in 3 rows"),
        (hard.one_inf, "row 17, column 3"),
    ],
)
def test_refusals(case, message):
    X, _, K = case()
    with pytest.raises(ValueError, match=message):
        fit(X, K)


@pytest.mark.filterwarnings("ignore:.*ended empty")
def test_float32_small_groups():
    X, _, K = hard.float32_small_groups()
    assert np.linalg.eigvalsh(fit(X, K).covariances_).min() > 0


def test_constant_column():
    X, _, K = hard.constant_column()
    with pytest.warns(UserWarning, match="column 4 is constant"):
        model = fit(X, K)
    np.testing.assert_array_equal(model.labels_, base().labels_)
    np.testing.assert_array_equal(model.means_[:, 4], 7)


def test_fewer_distinct_rows_than_k():
    X, y, K = hard.fewer_distinct_rows_than_k()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert ari(y, fit(X, K).labels_) == 1
    assert "Only 3 distinct rows" in str(caught[0].message)
    assert "Components 3, 4, 5 ended empty" in str(caught[1].message)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("case", "least", "automatic"),
    [
        (hard.integer_valued, 0.95, True),
        (hard.unrelated_binary_column, 0.9, True),
        (hard.zero_inflated_column, 0.9, True),
        (hard.tiny_beside_huge, 0.95, False),
        (hard.parallel_cigars, 0.95, True),
    ],
)
def test_real_groups_are_found(case, least, automatic, seed):
    X, y, K = case(seed)
    assert ari(y, fit(X, K).labels_) >= least
    if automatic:
        assert fit(X).n_components_ == K


def test_n_less_than_d():
    X, y, K = hard.n_less_than_d()
    model = fit(X, K)
    fresh, truth, _ = hard._mix(1, [np.zeros(100), np.full(100, 2.0)], 100)
    assert ari(y, model.labels_) == ari(truth, model.predict(fresh)) == 1


@pytest.mark.parametrize("K", [3, "auto"])
def test_one_far_outlier(K):
    X, y, _ = hard.one_far_outlier()
    model = fit(X, K)
    assert ari(y[:-1], model.labels_[:-1]) >= 0.99
    assert model.score_samples(X).argmin() == len(X) - 1
    assert np.flatnonzero(model.outliers_).tolist() == [len(X) - 1]
    np.testing.assert_allclose(np.sort(model.means_, 0), np.sort(base().means_, 0), atol=0.01)


@pytest.mark.parametrize("further", [0, 1e6])
def test_tight_far_groups(further):
    X, y, K = hard.tight_far_groups()
    variances = fit(X + further * y[:, None], K).covariances_
    assert np.all((variances > 1 / 1.5) & (variances < 1.5))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("estimator", [CopulaMixture, VariationalMixture])
def test_overlapping_unequal(estimator, seed):
    X, _, K = hard.overlapping_unequal(seed)
    model = estimator(K, random_state=0).fit(X)
    options = {"covariance_type": model.covariance_type_, "random_state": 0}
    converged = VariationalMixture(K, tol=1e-13, max_iter=20_000, **options).fit(X)
    assert model.converged_
    assert abs(model.weights_[1] - converged.weights_[1]) < 0.02


@pytest.mark.filterwarnings("ignore:.*ended empty")
def test_too_many_components():
    X, _, K = hard.too_many_components()
    assert fit(X, K).converged_
    assert fit(X, max_components=10).n_components_ == 3


def test_small_sample_density():
    X, _, K = hard.small_sample_density()
    grid = np.linspace(-100, 100, 20_001)
    density = np.exp(fit(X, K).score_samples(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)


def test_one_component_few_rows():
    X, _, K = hard.one_component_few_rows()
    model = fit(X, K)
    assert model.weights_.tolist() == [1]
    assert model.sample(7)[0].shape == (7, 2)


@pytest.mark.filterwarnings("ignore:.*ended empty")
def test_no_structure():
    X, _, K = hard.no_structure()
    model = CopulaMixture(K, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(X), model.predict(X))
    assert fit(X).n_components_ == 1


def test_nan_10_percent():
    X, y, K = hard.nan_10_percent()
    labels = fit(X, K).labels_
    informed = ~np.isnan(X[:, :2]).any(1)
    assert set(labels) == {0, 1, 2}
    assert ari(y[informed], labels[informed]) >= 0.99


def test_a_memory_map_costs_no_memory_beyond_the_outputs(tmp_path):
    def extra(repeats):
        path = tmp_path / f"{repeats}.npy"
        np.save(path, hard._base(0, 50_000 * repeats)[0].astype(np.float32))
        X = np.load(path, mmap_mode="r")
        tracemalloc.start()
        model = VariationalMixture(3, random_state=0, n_jobs=1).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - model.labels_.nbytes - model.outliers_.nbytes

    assert extra(20) < extra(2) + 4e6
