"""The methods of the paper's mixture experiment, exactly as it defines them.

Components have unit covariance and equal weights, and the prior on their means is flat, so only
the means m_k and their variances v_k are learned. Nothing here is shared with the estimators.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.compiling import kernel

START = np.array([[-1.0, 0.0], [0.0, 1.0], [1.0, 0.0], [0.0, -1.0]])
_K = len(START)
_LOG_2PI = math.log(2 * math.pi)
_MAX_PASSES = 199
_TOLERANCE = 0.01
_NO_ANCHOR = -1
_EMPTY = float(np.finfo(float).tiny)  # below this count, 1 / n_k can overflow


class Fit(NamedTuple):
    """A method's result on one data set."""

    labels: Array  # (N,)
    means: Array  # (K, 2)
    elbo: float  # without the constant -N log K


@kernel
def _log_density(x: Array, m: Array, n: int, k: int) -> float:
    """log N(x_n; m_k, I)."""
    return -_LOG_2PI - ((x[n, 0] - m[k, 0]) ** 2 + (x[n, 1] - m[k, 1]) ** 2) / 2


@kernel
def _update_labels(x: Array, m: Array, v: Array, r: Array, soft: bool, j: int, z_j: int) -> float:
    """Set r_nk = softmax_k(log N(x_n; m_k, I) - v_k), with row j held in z_j; return H."""
    entropy = 0.0
    for n in range(len(x)):
        best, top = 0, -math.inf
        for k in range(_K):
            r[n, k] = _log_density(x, m, n, k) - v[k]
            if r[n, k] > top:
                best, top = k, r[n, k]
        if n == j or not soft:
            for k in range(_K):
                r[n, k] = k == (z_j if n == j else best)
            continue
        total = weighted = 0.0
        for k in range(_K):
            logit = r[n, k] - top
            r[n, k] = math.exp(logit)
            total += r[n, k]
            weighted += r[n, k] * logit
        for k in range(_K):
            r[n, k] /= total
        entropy += math.log(total) - weighted / total
    return entropy


@kernel
def _update_mean(x: Array, m: Array, v: Array, r: Array, bayesian: bool, k: int) -> float:
    """Set m_k, and v_k if `bayesian`; return component k's term of the bound, 0 if it is empty."""
    count = sum_0 = sum_1 = 0.0
    for n in range(len(x)):
        count += r[n, k]
        sum_0 += r[n, k] * x[n, 0]
        sum_1 += r[n, k] * x[n, 1]
    if count < _EMPTY:
        return 0.0
    m[k, 0], m[k, 1] = sum_0 / count, sum_1 / count
    term = 0.0
    for n in range(len(x)):
        term += r[n, k] * _log_density(x, m, n, k)
    if bayesian:
        v[k] = 1 / count
        term += _LOG_2PI - math.log(count)
    return term


@kernel
def _step(
    x: Array, m: Array, v: Array, r: Array, soft: bool, bayesian: bool, j: int, z_j: int
) -> float:
    """One pass, in place; return the bound.

    Keep the order of this sum, which is the formula's. Relabelled branches have equal bounds up to
    rounding, and how often they tie exactly moves CVB2's purity by several points.
    """
    entropy = _update_labels(x, m, v, r, soft, j, z_j)
    bound = 0.0
    for k in range(_K):
        bound += _update_mean(x, m, v, r, bayesian, k)
    return bound + entropy


def mean_field(x: Array, *, soft: bool, bayesian: bool, start: Array = START) -> Fit:
    """k-means (neither), EM1 (`bayesian` means), EM2 (`soft` labels) or VB (both)."""
    m, v, r = start.copy(), np.full(_K, float(bayesian)), np.empty((len(x), _K))
    last = Fit(np.full(len(x), -1), m, -math.inf)
    for _ in range(_MAX_PASSES):
        bound = _step(x, m, v, r, soft, bayesian, _NO_ANCHOR, 0)
        if bayesian:  # an empty component keeps its last q(mu_k)
            bound += np.sum(_LOG_2PI + np.log(v[r.sum(axis=0) < _EMPTY]) + (0 if soft else 1))
        fit = Fit(r.argmax(axis=1), m, float(bound))
        stalled = 0 <= bound - last.elbo <= _TOLERANCE
        if stalled if soft else np.array_equal(fit.labels, last.labels):
            break
        last = fit
    return fit


@kernel
def _run_anchors(x: Array, m: Array, v: Array, r: Array, g: Array) -> None:
    """Branch (j, z) is VB with row j held in z. An anchor's branches step and stop together."""
    for j in range(len(x)):
        last = -math.inf
        for _ in range(_MAX_PASSES):
            top = -math.inf
            for z in range(_K):
                g[j, z] = _step(x, m[j, z], v[j, z], r[j, z], True, True, j, z)
                top = max(top, g[j, z])
            total = 0.0
            for z in range(_K):
                total += math.exp(g[j, z] - top)
            elbo_j = top + math.log(total)
            if 0 <= elbo_j - last <= _TOLERANCE:
                break
            last = elbo_j


def _aligned(r: Array, m: Array, weights: Array) -> tuple[Array, Array]:
    """Average the branches' r (B, N, K) and m (B, K, 2), each renumbered to match the heaviest."""
    overlaps = r[weights.argmax()].T @ r
    order = np.array([linear_sum_assignment(overlap, maximize=True)[1] for overlap in overlaps])
    branch = np.arange(len(r))[:, None]
    r, m = r.mT[branch, order].mT, m[branch, order]
    return np.tensordot(weights, r, 1), np.tensordot(weights, m, 1)


def anchored(x: Array) -> dict[str, Fit]:
    """The paper's three ways to combine the N anchors, and CVB3 with its branches aligned."""
    n = len(x)
    m, v = np.tile(START, (n, _K, 1, 1)), np.ones((n, _K, _K))
    r, g = np.empty((n, _K, n, _K)), np.empty((n, _K))
    _run_anchors(x, m, v, r, g)

    q_z, elbo = softmax(g, axis=1), logsumexp(g, axis=1)  # q(z_j) and ELBO_j of (5)
    r_j, m_j = np.einsum("jz,jznk->jnk", q_z, r), np.einsum("jz,jzkd->jkd", q_z, m)
    best, w = elbo.argmax(), softmax(elbo)
    # A branch's weight in CVB3, w_j q(z_j), is the softmax of g over all branches.
    r_aligned, m_aligned = _aligned(r.reshape(-1, n, _K), m.reshape(-1, _K, 2), softmax(g).ravel())
    return {
        "cvb1": Fit(q_z.argmax(axis=1), m_j.mean(axis=0), elbo.mean()),
        "cvb2": Fit(r_j[best].argmax(axis=1), m_j[best], elbo[best]),
        "cvb3": Fit(np.tensordot(w, r_j, 1).argmax(axis=1), np.tensordot(w, m_j, 1), w @ elbo),
        "cvb_aligned": Fit(r_aligned.argmax(axis=1), m_aligned, w @ elbo),
    }
