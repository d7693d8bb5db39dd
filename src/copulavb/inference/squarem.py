"""SQUAREM (Varadhan and Roland 2008): a long step, from three successive summaries."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.summary import Summary


def extrapolate(summaries: Sequence[Summary], longest: float) -> tuple[Summary, float]:
    """The target, and the step's length."""
    last, flat = summaries[2], (np.concatenate(s.arrays, axis=None) for s in summaries)
    K, D = last.mean.shape
    target, length = squarem(*flat, (K, D, last.scatter.shape[-1], K), longest)  # type: ignore
    return unflattened(target, last), length


def unflattened(x: Array, like: Summary) -> Summary:
    pieces = zip(like.arrays, accumulate(array.size for array in like.arrays), strict=True)
    return like.like(x[end - a.size : end].reshape(a.shape) for a, end in pieces)


@kernel
def squarem(x0: Array, x1: Array, x2: Array, sizes: tuple, longest: float) -> tuple[Array, float]:
    """Each x is a summary's arrays, end to end. The `sizes` are K, D, d, and its scatters."""
    (K, D, d, G), total, x = sizes, 1e-300, np.zeros(len(x2))
    means, scatters, sums = 2 * K, 2 * K + K * D, 2 * K + K * D + G * D * d
    for k in range(K):
        total += x2[k]
    step, bend = _squares(x0, x1, x2, 0, means)
    for k in range(K + 1):  # a mean counts as much as the sums that it came from
        start, weight = means + k * D, x2[k] * total if k < K else 1.0
        own = _squares(x0, x1, x2, start, start + D if k < K else len(x))
        step, bend = step + weight * own[0], bend + weight * own[1]
    ratio = math.sqrt(step / (bend + 1e-24 * step + 1e-300))
    length = min(ratio, longest) if ratio > 1 else 1.0
    for i in range(len(x)):
        x[i] = x0[i] + length * (2 * (x1[i] - x0[i]) + length * (x2[i] - 2 * x1[i] + x0[i]))
    for i in range(sums, len(x)):
        x[i] = max(x[i], x2[i] / 10) if x2[i] >= 0 else x[i]
    # A component that the step would all but empty or flatten stays where it was.
    flat = False
    for k in range(K):
        own_scatter, flat = scatters + k * D * d, flat and G < K
        for j in range(D if k < G else 0):
            flat |= x[own_scatter + j * d + j % d] <= x2[own_scatter + j * d + j % d] / 10
        if flat or x[k] <= x2[k] / 10 or x[K + k] <= x2[K + k] / 10:
            size = D * d if k < G and (flat or G == K) else 0
            for start, count in ((k, 1), (K + k, 1), (means + k * D, D), (own_scatter, size)):
                for i in range(start, start + count):
                    x[i] = x2[i]
    return x, length


@kernel
def _squares(x0: Array, x1: Array, x2: Array, start: int, end: int) -> tuple[float, float]:
    """Of the first difference and of the second."""
    step = bend = 0.0
    for i in range(np.uint64(start), np.uint64(end)):
        step += (x1[i] - x0[i]) ** 2
        bend += (x2[i] - 2 * x1[i] + x0[i]) ** 2
    return step, bend
