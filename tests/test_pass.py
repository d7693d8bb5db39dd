"""The compiled pass against its NumPy reference."""

from dataclasses import astuple, replace

import numpy as np
import pytest
import reference
from reference import TYPES, problem
from scipy.special import softmax

from copulavb.components import gaussian
from copulavb.components.covariance import dense
from copulavb.components.monomials import loses_digits
from copulavb.components.passes import logits, summarise
from copulavb.data import rows as rows_module

CASES = {
    "plain": {},
    "weighted": {"weighted": True},
    "tails": {"df": 4.0},
    "missing": {"missing": 0.3},
    "background": {"background": True},
    "everything": {"weighted": True, "df": 3.0, "missing": 0.3, "background": True},
}


def assert_matches_reference(rows, q):
    got = summarise(rows, q.terms)
    count, mass, mean, scatter, outliers, local = reference.summarise(rows.X, rows.weights, q)
    if q.family.covariance.blocks[1] == 1:
        scatter = scatter * np.eye(q.D)
    np.testing.assert_allclose(got.count, count, rtol=1e-10)
    np.testing.assert_allclose(got.mass, mass, rtol=1e-10)
    np.testing.assert_allclose(got.mean, mean, atol=1e-10)
    np.testing.assert_allclose(dense(got.scatter), scatter, atol=1e-8)
    assert got.outliers == pytest.approx(outliers, abs=1e-9)
    assert got.local == pytest.approx(local, abs=1e-7)


@pytest.mark.parametrize("form", ["expanded", "centred"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", TYPES)
def test_summary(kind, case, form, monkeypatch):
    if form == "centred":
        monkeypatch.setattr(gaussian, "EXPANDED_TIGHTNESS", 0)
    rows, q = problem(270, 4, 2, kind, **CASES[case])
    assert loses_digits(q.gaussian.means, q.gaussian.precision.reshape(2, 4, -1), 1e6) is False
    assert_matches_reference(rows, q)


@pytest.mark.parametrize(("D", "K"), [(1, 3), (3, 1), (17, 2), (50, 2)])
def test_other_shapes(D, K):
    assert_matches_reference(*problem(130, D, K, "full"))


@pytest.mark.parametrize(("D", "K"), [(3, 19), (60, 2)])
def test_gaps_with_more_components_than_lanes_and_more_holes_than_room(D, K):
    assert_matches_reference(*problem(130, D, K, "full", missing=0.4))


@pytest.mark.parametrize("case", CASES)
def test_logits(case):
    rows, q = problem(60, 4, 3, "full", **CASES[case])
    got = softmax(logits(rows.as_batch, q.terms), axis=1)
    np.testing.assert_allclose(got, reference.responsibilities(rows.X, q)[0], atol=1e-11)


def test_threads_change_no_bit_and_chunks_only_the_last_bits(monkeypatch):
    rows, q = problem(50_000, 3, 4, "full", **CASES["everything"])
    one, two = (astuple(summarise(replace(rows, n_jobs=n), q.terms)) for n in (1, 2))
    monkeypatch.setattr(rows_module, "MOST_ROWS", 301)
    for a, b, c in zip(one, two, astuple(summarise(rows, q.terms)), strict=True):
        np.testing.assert_array_equal(a, b)
        np.testing.assert_allclose(a, c, rtol=1e-10)
