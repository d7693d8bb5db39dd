"""Join components into clusters where no real dip in the density lies between them.

The bound counts Gaussians, and a skewed or flat-topped cluster takes several. A cluster is a
peak of the density, so components on one peak are reported as one.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.family import dense, diagonal
from copulavb.components.passes import logits
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Chunk, Rows, frozen
from copulavb.data.scaling import unscaled

DIP = 2.0  # a dip in log density is real beyond this / sqrt(rows under the lower peak)
OVERLAP = 0.1  # groups that confuse less than this share of the smaller one's rows stay apart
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
    q = q.updated(replace(q.summary, scatter=scatter))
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
        if peak[low] - height < DIP / np.sqrt(rows) and overlap > OVERLAP:
            cluster[below] = high
    return np.unique(cluster, return_inverse=True)[1]
