"""Row-wise sums of exponentials, against SciPy's."""

import numpy as np
from scipy.special import log_softmax, logsumexp

from copulavb.labels import logs


def test_normalise_agrees_with_scipy_across_blocks_and_extremes(monkeypatch):
    monkeypatch.setattr(logs, "_BLOCK_CELLS", 12)
    values = np.random.default_rng(0).normal(size=(11, 3)) * np.logspace(-3, 14, 11)[:, None]
    values[0, 1], values[1] = -np.inf, -1e18
    result = values.copy()
    totals = logs.normalise(result)
    np.testing.assert_allclose(result, log_softmax(values, axis=1), atol=1e-12)
    np.testing.assert_allclose(totals, logsumexp(values, axis=1, keepdims=True))


def test_exponentiate_scales_each_row_and_keeps_to_the_floor(monkeypatch):
    monkeypatch.setattr(logs, "_BLOCK_CELLS", 2)
    values, out = np.array([[1.0, -np.inf], [-900, -902]], order="F"), np.empty((2, 2))
    assert logs.exponentiate(values, out) == -899
    np.testing.assert_allclose(out, [[1, 0], [1, np.exp(-2)]])
    logs.exponentiate(values, out, -5.0)
    np.testing.assert_allclose(np.log(out), [[0, -5], [0, -2]])
