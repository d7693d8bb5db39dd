"""Cells with known errors: extreme deconvolution (38)."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture, EMMixture, fit_table, load
from copulavb.components.inverses import invert

N, RNG = 400, np.random.default_rng(0)
TRUTH = (RNG.random(N) < 0.4).astype(int)
ERRORS = RNG.uniform(0.2, 2, (N, 2))
X = 6 * TRUTH[:, None] + RNG.normal(size=(N, 2)) + ERRORS * RNG.normal(size=(N, 2))
GAPS = np.where((RNG.random(N) < 0.2)[:, None] & (TRUTH[:, None] >= [0, 9]), np.nan, X)


def em(X=X, errors=ERRORS, K=2, weights=None, **settings):
    return EMMixture(K, random_state=0, **settings).fit(X, errors=errors, sample_weight=weights)


def copula(X=X, errors=ERRORS, **settings):
    return CopulaMixture(random_state=0, **settings).fit(X, errors=errors)


def log_densities(X, errors, weights, means, covariances):
    def one(x, e, mean, covariance):
        seen = ~np.isnan(x)
        total = (covariance + np.diag(e**2))[np.ix_(seen, seen)]
        return multivariate_normal.logpdf(x[seen], mean[seen], total)

    parts = list(zip(means, covariances, strict=True))
    each = [[one(x, e, *part) for part in parts] for x, e in zip(X, errors, strict=True)]
    return logsumexp(each + np.log(weights), axis=1)


@pytest.mark.parametrize("d", [1, 4, 5, 9])
def test_matrices_are_inverted_side_by_side(d):
    roots = np.random.default_rng(d).normal(size=(300, d, d + 2))
    A = (matrices := roots @ roots.mT).T.copy()
    np.testing.assert_allclose(invert(A), np.linalg.slogdet(matrices)[1], atol=1e-9)
    np.testing.assert_allclose(A.T, np.linalg.inv(matrices), atol=1e-8)


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("kinds_of_row", [1, 5])
def test_rows_with_equal_errors_are_fitted_as_if_they_differed_slightly(kind, kinds_of_row):
    rows, errors = X if kinds_of_row == 1 else GAPS, np.resize(ERRORS[:kinds_of_row], X.shape)
    apart = errors + 1e-10 * ERRORS
    shared, alone = (em(rows, own, covariance_type=kind) for own in (errors, apart))
    np.testing.assert_allclose(shared.covariances_, alone.covariances_, atol=1e-5)
    np.testing.assert_allclose(shared.log_likelihood_, alone.log_likelihood_)


def test_errors_that_a_huge_one_dwarfs_still_differ():
    model, errors = em(), np.c_[np.full(N, 1e25), ERRORS[:, 1]]
    each = [model.score_samples(X[[n]], errors=errors[[n]])[0] for n in range(5)]
    np.testing.assert_allclose(model.score_samples(X, errors=errors)[:5], each)


@pytest.mark.parametrize("kind", ["full", "VEV", "EVE"])
def test_the_likelihood_is_scipys(kind):
    errors = np.where(np.isnan(GAPS), np.nan, ERRORS)
    model = em(GAPS, errors, covariance_type=kind)
    expected = log_densities(GAPS, errors, model.weights_, model.means_, model.covariances_)
    assert model.log_likelihood_ == pytest.approx(expected.sum(), abs=1e-3)
    np.testing.assert_allclose(model.score_samples(GAPS, errors=errors), expected, atol=1e-6)
    assert model.score(GAPS, errors=errors) == pytest.approx(expected.mean())


def test_standard_errors_are_those_of_the_numerical_hessian():
    x, errors = X[:, :1], ERRORS[:, :1]
    table = em(x, errors).parameters().drop(3)  # the second share
    at, steps = table.estimate.to_numpy(), 1e-3 * np.eye(5)

    def f(p):
        variances = p[[2, 4]] + errors**2
        logs = -((x - p[[1, 3]]) ** 2 / variances + np.log(variances)) / 2
        return logsumexp(logs + np.log([p[0], 1 - p[0]]), axis=1).sum()

    H = [
        [f(at + a + b) - f(at + a - b) - f(at - a + b) + f(at - a - b) for a in steps]
        for b in steps
    ]
    np.testing.assert_allclose(table.se, np.linalg.inv(np.divide(H, -4e-6)).diagonal() ** 0.5, 0.03)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_errors_are_taken_out_of_the_spread(kind):
    model = copula(GAPS, covariance_type=kind)
    assert model.n_components_ == 2 and ari(TRUTH, model.labels_) > 0.9
    assert 0.7 < model.covariances_.max() < 1.4  # it would be 2.5 with them


@pytest.mark.parametrize("table", [X, GAPS], ids=["whole", "gaps"])
def test_zero_errors_change_nothing(table):
    exact, plain = em(table, 0 * ERRORS), em(table, None, n_init="search")
    assert exact.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=0.01)
    np.testing.assert_allclose(exact.covariances_, plain.covariances_, atol=0.01)


@pytest.mark.parametrize("fit", [em, copula])
@pytest.mark.parametrize(("size", "scatter"), [(1e3, 1e3), (1e12, 1e12), (1e6, 1)])
def test_rows_with_huge_errors_say_nothing_and_are_no_outliers(fit, size, scatter):
    wild = scatter * np.random.default_rng(1).normal(size=(100, 2))
    model, without = fit(np.r_[X, wild], np.r_[ERRORS, np.full((100, 2), size)]), fit()
    np.testing.assert_allclose(model.means_, without.means_, atol=0.03)
    np.testing.assert_allclose(model.responsibilities_[N:] - model.weights_, 0, atol=0.02)
    assert not model.outliers_[N:].any()


def test_clutter_goes_to_the_background():
    clutter = np.random.default_rng(1).uniform(-50, 50, (25, 2))
    model = copula(np.r_[X, clutter], np.r_[ERRORS, ERRORS[:25]])
    assert model.n_components_ == 2 and model.covariances_.max() < 1.4
    assert model.outliers_[N:].sum() > 20 and model.outliers_[:N].sum() < 3


def test_a_mixed_table_takes_errors_by_name():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"n": rng.poisson(2 + 5 * TRUTH), "a": X[:, 0], "b": X[:, 1]})
    frame["kind"] = np.where(rng.random(N) < 0.2 + 0.6 * TRUTH, "u", "v")
    named = pd.DataFrame({"b": ERRORS[:, 1], "a": ERRORS[:, 0]})
    one, two = (em(frame, errors, margins={"n": "count"}) for errors in (named, ERRORS))
    assert one.log_likelihood_ == two.log_likelihood_ and ari(TRUTH, one.labels_) > 0.95
    with pytest.raises(ValueError, match="above 0 for column 'n'"):
        em(frame, named.assign(n=1.0), margins={"n": "count"})


def test_weights_are_copies():
    copies = 1 + np.arange(N) % 3
    assert em(weights=copies, weighting="frequency").log_likelihood_ == pytest.approx(
        em(X.repeat(copies, 0), ERRORS.repeat(copies, 0)).log_likelihood_, abs=0.01
    )


def test_dask_and_memory_maps_give_the_same_fit(tmp_path):
    np.save(tmp_path / "errors.npy", ERRORS)
    lazy = em(da.from_array(X, (150, 2)), da.from_array(ERRORS, (90, 1)))
    for model in (lazy, em(errors=np.load(tmp_path / "errors.npy", mmap_mode="r"))):
        assert model.log_likelihood_ == pytest.approx(em().log_likelihood_, abs=0.01)


def test_the_bootstrap_draws_errors_too():
    table = fit_table(X[:150], [1, 2, 3], errors=ERRORS[:150], bootstrap=9, random_state=0)
    assert table.p_bootstrap[1] == 0.1 < table.p_bootstrap[2]


def test_a_saved_model_predicts_alike_and_holds_no_row(tmp_path):
    model = copula()
    model.save(tmp_path / "model.json")
    r = load(tmp_path / "model.json").predict_proba(X, errors=ERRORS)
    np.testing.assert_allclose(r, model.responsibilities_, atol=1e-9)
    assert model.score(X, errors=ERRORS) > model.score(X) + 0.3
    kept = pickle.dumps(model)
    assert sum(cell.tobytes() in kept for cell in np.r_[X[:, 0], ERRORS[:, 0]]) < 30


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        (ERRORS * [1, -1], "negative for column 1"),
        (ERRORS[:5], r"shape \(5, 2\)"),
        (ERRORS[:, 0], r"shape \(400, 1\)"),
        (ERRORS * [np.nan, 1], "empty or infinite beside a value for column 0"),
        (np.full((N, 2), "small"), "must hold numbers"),
    ],
)
def test_bad_errors_are_named(errors, message):
    with pytest.raises(ValueError, match=message):
        em(errors=errors)


def test_two_components_on_one_cluster_are_merged():
    """Under large errors they settle so slowly that to split them again seems to gain more."""
    means, spreads = np.array([[0, 0], [3, 1], [0.5, 3.5]]), np.array([1, 0.6, 0.5])
    for seed in range(12):
        rng = np.random.default_rng(seed)
        y, errors = rng.choice(3, 5000, p=[0.5, 0.3, 0.2]), rng.uniform(0.1, 1.2, (5000, 2))
        X = means[y] + np.hypot(spreads[y, None], errors) * rng.normal(size=(5000, 2))
        assert 3 in copula(X, errors).elbo_by_k_
