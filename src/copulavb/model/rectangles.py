"""The probability that a component gives to a row of intervals.

The bound (7) falls short of it, and would not sum to 1. Here each cell is conditioned on in turn,
and the rest is taken as Gaussian again (Mendell and Elston 1974), so the sum is exactly 1.
"""

import math

import numpy as np
from scipy.special import gammainc, gammaincinv, logsumexp

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.covariance import dense
from copulavb.components.lanes import LOG_2PI
from copulavb.components.passes import logits
from copulavb.components.terms import Terms
from copulavb.data.rows import Batch, frozen
from copulavb.margins.maps import Cells

# A Student-t is a mixture of Gaussians over its weight u, which is cut at these quantiles.
_CUTS = np.array([0, 1e-3, 0.02, 0.12, 0.35, 0.65, 0.9, 1])
NEARLY_GAUSSIAN = 60  # degrees of freedom


def interval_logits(cells: Cells, batch: Batch, terms: Terms) -> Array:
    """(n, K + 1), with a density for each exact cell and a probability for each interval."""
    K, D = terms.gaussian.means.shape
    # With every cell missing, the pass gives all but the cells' part: weights and other columns.
    blank = batch.X.copy()
    blank[:, :D], blank[:, D : 2 * D] = np.nan, 0
    out = logits(batch._replace(X=frozen(blank)), terms)
    ends = frozen(cells.low), frozen(cells.high)
    for k, covariance in enumerate(np.linalg.inv(dense(terms.gaussian.precision))):
        half, cuts = (
            terms.gaussian.df[k] / 2,
            _CUTS if terms.gaussian.df[k] < NEARLY_GAUSSIAN else _CUTS[[0, -1]],
        )
        u = np.ones(1)
        if half < np.inf:
            u = np.diff(gammainc(half + 1, gammaincinv(half, cuts))) / np.diff(cuts)
        values = [
            _log_probability(*ends, frozen(terms.gaussian.means[k]), covariance / w) for w in u
        ]
        out[:, k] += logsumexp(values, axis=0, b=np.diff(cuts)[:, None])
    if terms.has_background:
        widths = np.log(np.where(cells.variance > 0, 12 * cells.variance, 1)).sum(1) / 2
        out[:, K] += terms.background.log_density(batch)[:, 0] + widths
    return out


@kernel
def _log_probability(low: Array, high: Array, mean: Array, covariance: Array) -> Array:
    N, D = low.shape
    out, m, S = np.zeros(N), np.empty(D), np.empty((D, D))
    for n in range(N):
        for d in range(D):
            m[d] = mean[d]
            for e in range(d, D):
                S[d, e] = covariance[d, e]
        for d in range(D):
            if low[n, d] != low[n, d]:
                continue
            deviation = math.sqrt(max(S[d, d], 1e-300))
            a, b = (low[n, d] - m[d]) / deviation, (high[n, d] - m[d]) / deviation
            log_p, shift, kept = _truncated(a, b)
            out[n] += log_p - (math.log(deviation) if low[n, d] == high[n, d] else 0.0)
            for e in range(d + 1, D):
                m[e] += S[d, e] * shift / deviation
                explained = S[d, e] * (1 - kept) / deviation**2
                for f in range(e, D):
                    S[e, f] -= explained * S[d, f]
    return out


@kernel
def _truncated(a: float, b: float) -> tuple[float, float, float]:
    """A standard normal's log probability of [a, b], or density if a = b; its mean and variance."""
    side = 1.0
    if a + b < 0:  # so that the interval lies mostly above 0, where erfc keeps its digits
        a, b, side = -b, -a, -1.0
    if (b - a) * (1 + b) < 0.02 or a > 30:
        x = min(a + min((b - a) / 2, 1 / max(a, 1.0)), 1e100)
        return (math.log(2 * (x - a)) if x > a else 0.0) - (x * x + LOG_2PI) / 2, side * x, 0.0
    b = min(b, 38.0)
    p = (math.erfc(a / math.sqrt(2)) - math.erfc(b / math.sqrt(2))) / 2
    at_a, at_b = math.exp(-(a * a + LOG_2PI) / 2) / p, math.exp(-(b * b + LOG_2PI) / 2) / p
    variance = 1 + a * at_a - b * at_b - (at_a - at_b) ** 2
    return math.log(p), side * (at_a - at_b), min(max(variance, 0.0), 1.0)
