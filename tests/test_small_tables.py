"""The compiled optimiser against the general one, and the search's helpers against libraries."""

import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import TYPES, problem
from scipy import sparse, special
from scipy.sparse.csgraph import laplacian
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from test_pass import CASES

from copulavb import CopulaMixture, EMMixture
from copulavb.components.gammas import gammas, room_for
from copulavb.data import threads
from copulavb.inference import optimising, small, spaces
from copulavb.inference.kmeans import kmeans
from copulavb.inference.optimising import Fit, Stopping, hard_labels, optimise
from copulavb.inference.ruler import Ruler
from copulavb.inference.spectral import nearest, spectrum_of


def both_ways(monkeypatch, run):
    """Compiled, where the general passes would fail, and then by those alone."""
    with monkeypatch.context() as patch:
        patch.setattr(optimising, "Passes", None)
        patch.setattr(optimising, "all_logits", None)
        compiled = run()
    with monkeypatch.context() as patch:
        patch.setattr(small, "begun", lambda *_: None)
        return compiled, run()


def assert_same_summary(a, b, tolerance):
    for own, other in zip(a.arrays, b.arrays, strict=True):
        assert_allclose(own, other, atol=tolerance)
    assert a.outliers == pytest.approx(b.outliers, abs=tolerance)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", TYPES)
def test_compiled_passes_are_the_general_ones(kind, case, monkeypatch):
    rows, q = problem(270, 4, 3, kind, **CASES[case])
    a, b = both_ways(monkeypatch, lambda: optimise(rows, Fit(q), Stopping(7, 0.0)))
    assert_allclose(a.trace, b.trace, rtol=1e-10)
    assert a.q.objective == pytest.approx(a.objective, rel=1e-12)
    assert_same_summary(a.q.summary, b.q.summary, 1e-7)
    assert_array_equal(*both_ways(monkeypatch, lambda: hard_labels(rows, a.q)))


@pytest.mark.parametrize("case", CASES)
def test_tied_components_need_only_the_sum_of_their_scatters(case, monkeypatch):
    rows, q = problem(500, 5, 18, "tied", **CASES[case])
    stopping = Stopping(5, 0.0, scatters=False)
    a, b = both_ways(monkeypatch, lambda: optimise(rows, Fit(q), stopping))
    assert_allclose(a.trace, b.trace, rtol=1e-10)
    assert_allclose(a.q.summary.scatter.sum(0), b.q.summary.scatter.sum(0), atol=1e-7)


def test_a_tied_fit_ends_with_each_components_own_scatter(monkeypatch):
    rows, q = problem(270, 4, 3, "tied")
    a, b = both_ways(monkeypatch, lambda: optimise(rows, Fit(q), Stopping(300, 1e-9)))
    assert a.converged and a.objective == pytest.approx(b.objective, abs=1e-6)
    assert_same_summary(a.q.summary, b.q.summary, 1e-3)


def test_the_general_passes_take_over_from_a_component_that_grows_too_tight(monkeypatch):
    rows, q = problem(270, 4, 3, "full")
    X = rows.X.copy()
    X[:60] = 60 + X[:60] / 10
    rows, taken, general = replace(rows, X=X), [], optimising.Passes

    def noted(rows, fit, *rest):
        taken.append(len(fit.trace))
        return general(rows, fit, *rest)

    start = Fit(q)
    monkeypatch.setattr(small, "EXPANDED_TIGHTNESS", 1e4)
    monkeypatch.setattr(optimising, "Passes", noted)
    a = optimise(rows, start, Stopping(30, 0.0))
    monkeypatch.setattr(small, "begun", lambda *_: None)
    assert_allclose(a.trace, optimise(rows, start, Stopping(30, 0.0)).trace, rtol=1e-8)
    assert 0 < taken[0] < 30


def mixed_table(n, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    frame = pd.DataFrame(np.exp(rng.normal(size=(n, 4)) / 3 + y[:, None]).round(2)).add_prefix("x")
    frame["kind"] = np.array(list("abcd"))[np.where(rng.random(n) < 0.7, y, 3)]
    return frame.mask(rng.random(frame.shape) < 0.03), y


@pytest.mark.parametrize("kind", ["full", "VEV", "EVI"])
def test_em_is_the_same_compiled(kind, monkeypatch):
    frame = mixed_table(200)[0]
    fit = lambda: EMMixture(3, covariance_type=kind, random_state=0).fit(frame).score(frame)  # noqa: E731
    compiled = fit()
    monkeypatch.setattr(small, "begun", lambda *_: None)
    assert compiled == pytest.approx(fit(), abs=1e-5)


@pytest.mark.parametrize("K", ["auto", 3])
@pytest.mark.parametrize("gaps", [False, True])
def test_threads_change_no_digit_of_a_search(K, gaps, monkeypatch):
    monkeypatch.setattr(spaces, "THREADED_CELLS", 0)
    frame = mixed_table(400)[0]
    frame = frame if gaps else frame.dropna()
    one, two = (CopulaMixture(K, random_state=1, n_jobs=n).fit(frame) for n in (1, 2))
    assert one.elbo_by_k_ == two.elbo_by_k_
    assert_array_equal(one.predict_proba(frame), two.predict_proba(frame))
    assert one.alternatives_.equals(two.alternatives_)


def test_jobs_keep_their_order_and_may_have_jobs_of_their_own():
    def job(i):
        return sum(threads.at_once([lambda: i, lambda: 1], None))

    assert threads.at_once([lambda i=i: job(i) for i in range(9)], None) == list(range(1, 10))


@pytest.mark.parametrize("failing", [0, 1])
def test_no_job_is_begun_after_one_has_failed(failing):
    begun, failed = [], threading.Event()

    def job(i):
        begun.append(i)
        if i == failing:
            failed.set()
            raise KeyError(i)
        failed.wait(1)
        time.sleep(0.05)

    with pytest.raises(KeyError):
        threads.at_once([lambda i=i: job(i) for i in range(50)], 2)
    assert len(begun) < 10


@pytest.mark.parametrize(("K", "D"), [(40, 12), (25, 30)])
def test_many_clusters_that_stand_apart_are_all_found_in_many_columns(K, D):
    rng = np.random.default_rng(K)
    y = rng.integers(K, size=1500)
    model = CopulaMixture(random_state=0).fit(
        4 * rng.normal(size=(K, D))[y] + rng.normal(size=(1500, D))
    )
    assert model.n_components_ == K and adjusted_rand_score(y, model.labels_) > 0.99


def test_gammas():
    x = np.geomspace(1e-12, 1e12, 500)
    A = room_for(len(x))
    A[0, : len(x)] = x
    gammas(A)
    assert_allclose(A[:, : len(x)], [special.gammaln(x), special.digamma(x)], 1e-14, 1e-13)


@pytest.mark.parametrize(("n", "D"), [(2, 1), (7, 3), (333, 2), (500, 20)])
def test_the_nearest_rows_are_a_trees(n, D):
    X = np.random.default_rng(n).normal(size=(n, D)) * np.arange(1, D + 1)
    lengths, others = nearest(X, 10)
    expected = KDTree(X).query(X, range(2, min(n, 11) + 1))
    assert_allclose(lengths, expected[0])
    assert_array_equal(others, expected[1])


@pytest.mark.parametrize(("n", "apart"), [(30, 1), (600, 1), (600, 30)])
def test_the_spectrum_is_the_laplacians(n, apart):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)) + apart * rng.normal(size=(4, 3))[np.arange(n) % 4]
    lengths, others = nearest(X, 6)
    weights = np.exp(-np.minimum(lengths**2 / (lengths[:, -1:] * lengths[others, -1]), 4))
    A = sparse.csr_array((weights.ravel(), others.ravel(), 6 * np.arange(n + 1)), shape=(n, n))
    L = laplacian((A + A.T).toarray(), normed=True)
    values, vectors = spectrum_of(lengths, others, 8)
    assert_allclose(values, np.linalg.eigvalsh(L)[:8], rtol=0.03, atol=1e-6)
    assert_allclose(vectors.T @ L @ vectors, np.diag(values), atol=1e-3)


@pytest.mark.parametrize("K", [1, 3, 9])
def test_k_means_ends_with_each_row_at_its_nearest_centre(K):
    rng = np.random.default_rng(K)
    y, weights = np.arange(301) % K, rng.random(301)
    X = rng.normal(size=(301, 5)) + 20 * rng.normal(size=(K, 5))[y]
    labels = kmeans(X, weights, K, rng, 3)
    centres = [np.average(X[labels == k], 0, weights[labels == k]) for k in range(K)]
    assert_array_equal(labels, cdist(X, centres).argmin(1))
    assert adjusted_rand_score(y, labels) == 1


def test_a_shape_agrees_with_discriminant_analysis():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3000)
    X = rng.normal(size=(3000, 4)) + np.array([[0, 0, 0, 0], [2, 0, 0, 0], [0, 7, 0, 0]])[y]
    others = nearest(X, 10)[1]
    ruler = Ruler(X, np.ones(3000), others)
    shape, r = ruler.shape(y), LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert shape.missed == pytest.approx(1 - r[np.arange(3000), y].mean(), abs=2e-3)
    distances = cdist(X, [X[y == k].mean(0) for k in range(3)])
    near, far = distances[np.arange(3000), y], np.where(np.eye(3)[y], np.inf, distances).min(1)
    assert shape.silhouette == pytest.approx(np.mean((far - near) / np.maximum(far, near)))
    assert shape.explained == pytest.approx(1 - np.mean(near**2) / X.var(0).sum(), abs=2e-3)
    ends = np.bincount(np.r_[y.repeat(10), y[others].ravel()]) / 60_000
    assert ruler.measured(y)[0] == pytest.approx(
        np.mean(y[:, None] != y[others]) / (1 - ends @ ends)
    )
    assert shape.least_dip < 1 and ruler.shape((y == 2) * 1).least_dip > 2.5
