"""Join components into clusters where no real dip in the density lies between them.

The bound counts Gaussians, and a skewed or flat-topped cluster takes several. A cluster is a
peak of the density, so components on one peak are reported as one.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import add

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, log_softmax, logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.family import dense, diagonal
from copulavb.components.passes import logits
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Chunk, Rows, frozen
from copulavb.data.scaling import unscaled

DIP = 2.0  # a dip in log density is real beyond this / sqrt(rows under the lower peak)
OVERLAP = 0.1  # groups that confuse less than this share of the smaller one's rows stay apart
FLATTER = 2.0  # nats by which a plateau must beat two peaks
NEAREST = 6  # each component is compared with this many others
_ALONG = 1 / (1 + np.exp(-np.linspace(-8, 8, 49)))[:, None]


def _ridge(q: Posterior, precisions: Array, j: int, k: int) -> Array:
    """The log density along the ridgeline from mean j to mean k (Ray and Lindsay 2005)."""
    blend = (1 - _ALONG[..., None]) * precisions[j] + _ALONG[..., None] * precisions[k]
    pull = _ALONG * (precisions[k] @ (q.m[k] - q.m[j]))
    path = np.vstack(
        [np.zeros(q.D), np.linalg.solve(blend, pull[..., None])[..., 0], q.m[k] - q.m[j]]
    )
    return logsumexp(logits(frozen(q.m[j] + path), unscaled(q.D), q.terms)[:, :-1], axis=1)


def _flat_topped(sample: Rows, q: Posterior, j: int, k: int) -> bool:
    """Whether a plateau fits the rows of j and k better than they do, on the line that parts them.

    Gaussians side by side always ripple, so their own density finds dips in an even spread.
    """
    covariances = dense(q.covariances)[[j, k]]
    direction = np.linalg.solve(covariances.sum(0), q.m[k] - q.m[j])
    direction /= direction @ (q.m[k] - q.m[j])  # so that the means lie at 0 and 1
    widths = np.sqrt(direction @ covariances @ direction)
    edges = np.linspace(-3 * widths[0], 1 + 3 * widths[1], 61)

    def visit(chunk: Chunk) -> Array:
        r = softmax(logits(chunk.X, sample.scaling, q.terms), axis=1)[:, [j, k]].sum(1)
        along = (sample.scaling.apply(chunk.X) - q.m[j]) @ direction
        return np.histogram(along, edges, weights=r * chunk.weights)[0]

    rows: Array = sample.reduce(visit, add, 5 * q.terms.cost)
    x = (edges[1:] + edges[:-1]) / 2

    def plateau(p: Array) -> Array:
        return log_ndtr((x - p[0]) / np.exp(p[2])) + log_ndtr((p[1] - x) / np.exp(p[3]))

    def peaks(p: Array) -> Array:
        squares = ((x[:, None] - p[:2]) / np.exp(p[2:4])) ** 2
        return np.logaddexp(p[4] - squares[:, 0] / 2, -squares[:, 1] / 2)

    def misfit(shape: Callable[[Array], Array], start: list[float], widest: Array) -> float:
        bounds = [(-9, 9), (-9, 9), *((-9, w) for w in np.log(widest)), (-9, 9)][: len(start)]
        return float(minimize(lambda p: -rows @ log_softmax(shape(p)), start, bounds=bounds).fun)

    # With edges as soft as the components' own, a plateau could pass for any single peak.
    flat = misfit(plateau, [-widths[0], 1 + widths[1], *np.log(widths / 2)], 0.7 * widths)
    return flat + FLATTER < misfit(peaks, [0, 1, *np.log(widths), 0], 9 * widths)


def _shared_rows(sample: Rows, q: Posterior) -> Array:
    """sum_n r_nj r_nk, (K, K)."""

    def visit(chunk: Chunk) -> Array:
        r = softmax(logits(chunk.X, sample.scaling, q.terms), axis=1)[:, :-1]
        return (r.T * chunk.weights) @ r

    return sample.reduce(visit, np.add, 5 * q.terms.cost)


def clusters_of(sample: Rows, q: Posterior) -> Array:
    """The cluster of each component, (K,)."""
    # Blurred until adjacent rounded values merge, or each value would be a peak of its own.
    scatter = q.summary.scatter.copy()
    blur = 2 * q.summary.count[:, None, None] * q.family.noise.reshape(q.family.blocks)
    diagonal(scatter)[...] += blur
    fitted, q = q, q.updated(replace(q.summary, scatter=scatter))
    shared = _shared_rows(sample, q)
    precisions = dense(q.terms.precision)
    at_means = logits(frozen(q.m), unscaled(q.D), q.terms)[:, :-1]
    nearest = np.argsort(-at_means, axis=1)[:, : NEAREST + 1]
    pairs = {(min(j, k), max(j, k)) for j in range(q.K) for k in nearest[j] if j != k}
    peak, passes = logsumexp(at_means, axis=1), []
    for j, k in sorted(pairs):
        passes.append((_ridge(q, precisions, j, k).min(), j, k))

    # From the highest pass down, so that a thin bridge joins one side and not both.
    cluster = np.arange(q.K)
    for height, j, k in sorted(passes, reverse=True):
        a, b = cluster[j], cluster[k]
        high, low = (a, b) if peak[a] > peak[b] else (b, a)
        above, below = cluster == high, cluster == low
        rows = q.a[below].sum()
        overlap = shared[above][:, below].sum() / min(rows, q.a[above].sum())
        shallow = peak[low] - height < DIP / np.sqrt(rows) and overlap > OVERLAP
        if shallow or (a != b and overlap > OVERLAP / 4 and _flat_topped(sample, fitted, j, k)):
            cluster[below] = high
    return np.unique(cluster, return_inverse=True)[1]
