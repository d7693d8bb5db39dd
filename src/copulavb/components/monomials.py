"""The expanded form of a pass, in which distances and moments are each one matrix product.

The monomials of a row are 1, then z, then for each column its products with the columns up to it,
or only its square. Components may share one precision, and then share their second moments too.
"""

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.native import (
    LANES,
    fma,
    load,
    store,
    times,
)


@kernel
def count_monomials(D: int, width: int) -> int:
    """For precisions of this `width`. With 0 there are no products."""
    return 1 + D + (D * width if width < 2 else D * (D + 1) // 2)


@kernel
def expand(Z: Array, V: Array, n: int, width: int, P: Array) -> None:
    """The variances V of (7), if there are any, join the squares."""
    D = len(Z)
    for i in range(n):
        P[0, i] = 1.0
    f = 1 + D
    for d in range(D):
        for j in range(0, n, LANES):
            z = load(Z, d, j)
            store(P, 1 + d, j, z)
            for e in range(d if width > 1 else 0):
                store(P, f + e, j, times(z, load(Z, e, j)))
            if width:
                square = fma(z, z, load(V, d, j)) if len(V) else times(z, z)
                store(P, f + min(d, width - 1), j, square)
        f += min(d + 1, width)


@kernel
def coefficients_of(means: Array, precision: Array, factor: float, F: int) -> Array:
    """`factor` times (z - m)' Lambda (z - m), as a linear function of F monomials."""
    (K, D), (G, _, width) = means.shape, precision.shape
    out = np.zeros((K, F))
    for k in range(K):
        g, f = k % G, np.uint64(1 + D)
        for d in range(D):
            pull = 0.0 if width > 1 else precision[g, d, 0] * means[k, d]
            for e in range(width if width > 1 else 0):
                pull += precision[g, d, e] * means[k, e]
            out[k, 0] += factor * means[k, d] * pull
            out[k, 1 + d] = -2 * factor * pull
            if F > 1 + D:
                last = np.uint64(min(d, width - 1))
                for c in range(last):
                    out[k, f + c] = 2 * factor * precision[g, d, c]
                out[k, f + last] = factor * precision[g, d, last]
                f += last + np.uint64(1)
    return out


@kernel
def recentre(
    raw: Array, means: Array, width: int, mass: Array, first: Array, second: Array
) -> None:
    """Add sums of monomials to the moments about each component's mean.

    `raw` has two rows to spare. If it lacks the products, they are in `second` already.
    """
    (K, D), G = means.shape, len(second)
    sums, products = np.zeros(D), len(raw) > D + 3
    for k in range(K):
        mass[k] += raw[0, k]
        g, f = k % G, 1 + D
        for d in range(D):
            mean, sums[d] = means[k, d], raw[1 + d, k]
            shifted = sums[d] - raw[0, k] * mean
            first[k, d] += shifted
            if width == 1:
                second[g, d, 0] -= mean * (sums[d] + shifted)
            for e in range(d + 1 if width > 1 else 0):
                second[g, d, e] -= mean * sums[e] + shifted * means[k, e]
            for e in range(min(d + 1, width) * products):
                second[g, d, e] += raw[np.uint64(f + e), k]
            f += min(d + 1, width)


@kernel
def loses_digits(means: Array, precision: Array, limit: float) -> bool:
    """Whether some (distance from the origin / standard deviation)^2 reaches `limit`."""
    (K, D), (G, _, width) = means.shape, precision.shape
    for k in range(K):
        tightness = distance = 0.0
        for d in range(D):
            tightness += precision[k % G, d, min(d, width - 1)]
            distance += means[k, d] ** 2
        if not tightness * distance < limit:
            return True
    return False
