"""Missing cells in a pass. They enter as 0, and are then corrected for a row at a time.

The components lie side by side in lanes.
"""

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.lanes import LOG_2PI, buffer, log, whole_vectors
from copulavb.native import (
    LANES,
    fma,
    load,
    minus,
    over,
    plus,
    repeated,
    store,
    times,
)


@kernel
def find_holes(
    Z: Array, n: int, seen: Array, room: int, holes: Array, gaps: Array
) -> tuple[int, int]:
    """List the missing cells and set them to 0, for as many rows as fit in `room`.

    Returns the number of those rows, and of the ones with gaps. Each of these gets a line in
    `gaps`: its row, its start in `holes`, its number of holes, and where its triangle starts.
    """
    count = end = at = 0
    for i in range(n):  # without a branch, which would be mispredicted
        gaps[np.uint64(count), 0] = i
        count += seen[i] < len(Z)
    for line in range(count):
        i, begin = gaps[line, 0], end
        for d in range(len(Z)):
            holes[np.uint64(end)] = d
            end += Z[d, np.uint64(i)] != Z[d, np.uint64(i)]
        size = end - begin
        gaps[line, 1], gaps[line, 2], gaps[line, 3] = begin, size, at
        at += (size + 1) * (size + 2) // 2
        if room and at > room:
            n, count = i, line
            break
    for d in range(len(Z)):
        for i in range(n):
            Z[d, i] = Z[d, i] if Z[d, i] == Z[d, i] else 0.0
    return n, count


@kernel
def condition(
    Z: Array, holes: Array, gaps: Array, by_lane: Array, A: Array, lost: Array, log_det: Array
) -> None:
    """Integrate out each row's missing cells: what its distance has `lost`, and log|P / 2 pi|.

    P is their block of Lambda, and g = Lambda (z - m) in them. The row's triangle in A starts as
    [P; g, 0]. Sweeping its pivots turns it into [-P^-1; P^-1 g, -g' P^-1 g], whose last row is
    minus the conditional means, and the loss. The first pivot is one of Lambda's own cells, so its
    log and its inverse are at hand.
    """
    D, zero, one = len(Z), repeated(0.0), repeated(1.0)
    column, pulls = buffer(D + 1, LANES), len(by_lane) - 3 * D
    for line in range(len(gaps)):
        i, begin, size, at = gaps[line, 0], gaps[line, 1], gaps[line, 2], gaps[line, 3]
        last, first = at + size * (size + 1) // 2, holes[np.uint64(begin)]
        for j in range(0, by_lane.shape[1], LANES):
            logs, loss, g = zero, zero, zero
            for a in range(size):
                own = holes[np.uint64(begin + a)]
                g = load(by_lane, pulls + own, j)
                if not len(A):  # Lambda is diagonal
                    logs, loss = plus(load(by_lane, pulls + D + own, j), logs), plus(g, loss)
                    continue
                for d in range(D):
                    g = fma(Z[d, np.uint64(i)], load(by_lane, own * D + d, j), g)
                store(A, last + a, j, g)
                for b in range(a + 1):
                    cell = load(by_lane, own * D + holes[np.uint64(begin + b)], j)
                    store(A, at + a * (a + 1) // 2 + b, j, cell)
            if len(A):
                logs, product = load(by_lane, pulls + D + first, j), one
                inverse = load(by_lane, pulls + 2 * D + first, j)
                if size == 1:  # by far the commonest
                    store(A, at, j, times(inverse, -1.0))
                    store(A, last, j, times(inverse, g))
                    store(A, last + 1, j, times(times(inverse, -1.0), times(g, g)))
                else:
                    store(A, last + size, j, zero)
                for p in range(size if size > 1 else 0):
                    pivot = at + p * (p + 1) // 2
                    for a in range(size + 1):
                        place = pivot + a if a < p else at + a * (a + 1) // 2 + p
                        store(column, a, 0, load(A, place, j))
                    if p:
                        inverse = over(1.0, load(column, p, 0))
                        product = times(product, load(column, p, 0))
                    for a in range(size + 1):
                        share = times(inverse, repeated(-1.0) if a == p else load(column, a, 0))
                        row, factor = at + a * (a + 1) // 2, times(share, -1.0)
                        for b in range(a + 1 if a != p else 0):
                            cell = fma(factor, load(column, b, 0), load(A, row + b, j))
                            store(A, row + b, j, cell)
                        store(A, pivot + a if a < p else row + p, j, share)
                    if p % 8 == 7 or p == size - 1:  # before the pivots' product can overflow
                        logs, product = plus(log(product), logs), one
                loss = load(A, last + size, j)
            store(lost, line, j, loss)
            store(log_det, line, j, minus(logs, size * LOG_2PI))


@kernel
def add_holes(
    Z: Array, holes: Array, gaps: Array, A: Array, R: Array, RU: Array, filling: bool, sums: Array
) -> None:
    """Add what missing cells give to the moments, laid out by lane, as half of each sum.

    That is r P^-1 and, if `filling`, what their conditional means add to the monomials of 0. If
    Lambda is diagonal, the sums of r and of r u are enough.
    """
    D, weights = len(Z), buffer(2, sums.shape[1])
    for line in range(len(gaps)):
        i, begin, size, at = np.uint64(gaps[line, 0]), gaps[line, 1], gaps[line, 2], gaps[line, 3]
        last = at + size * (size + 1) // 2
        for k in range(len(RU)):
            weights[0, k], weights[1, k] = R[k, i], RU[k, i] * filling
        for j in range(0, sums.shape[1], LANES):
            r, ru = load(weights, 0, j), load(weights, 1, j)
            for a in range(size):
                own = holes[np.uint64(begin + a)]
                fill = times(times(ru, load(A, last + a, j)), -1.0) if len(A) else ru
                cell = len(sums) - D + own
                store(sums, cell, j, plus(fill, load(sums, cell, j)))
                if not len(A):
                    store(sums, own, j, plus(r, load(sums, own, j)))
                    continue
                for b in range(a + 1):
                    both = times(fill, load(A, last + b, j))
                    both = fma(r, load(A, at + a * (a + 1) // 2 + b, j), both)
                    cell, half = own * D + holes[np.uint64(begin + b)], -0.5 if a == b else -1.0
                    store(sums, cell, j, fma(both, half, load(sums, cell, j)))
                for d in range(D if filling else 0):
                    cell = own * D + d
                    store(sums, cell, j, fma(fill, Z[d, i], load(sums, cell, j)))


@kernel
def precisions_by_lane(means: Array, precision: Array, columns: Array) -> Array:
    """For the `columns` that have holes, with the components along each row: Lambda's cells,
    -Lambda m, and the log and the inverse of Lambda's diagonal. If Lambda is diagonal, -Lambda m^2
    stands in for -Lambda m.
    """
    (K, D), (G, _, width) = means.shape, precision.shape
    out = buffer(D * width + 3 * D, whole_vectors(K))
    for d in columns:
        own, cells = d * width + min(d, width - 1), out[d * width :]
        for k in range(K):
            g, pull = k % G, 0.0
            for e in range(width):
                cells[e, k] = precision[g, d, e]
                pull += precision[g, d, e] * (means[k, e] if width > 1 else means[k, d] ** 2)
            out[D * width + d, k] = -pull
        for k in range(K, out.shape[1]):
            out[own, k] = 1.0
        for j in range(0, K, LANES):
            store(out, D * width + D + d, j, log(load(out, own, j)))
            store(out, D * width + 2 * D + d, j, over(1.0, load(out, own, j)))
    return out


@kernel
def add_hole_sums(
    sums: Array, columns: Array, means: Array, precision: Array, first: Array, second: Array
) -> None:
    """From the `sums` of `add_holes` to the moments about each mean."""
    (K, D), (G, _, width) = means.shape, precision.shape
    for d in columns:
        for k in range(K):
            g, filled, mean = k % G, sums[D * width + d, k], means[k, d]
            first[k, d] += filled if width > 1 else filled * mean
            if width == 1:
                second[g, d, 0] += sums[d, k] / precision[g, d, 0] - filled * mean**2
            for e in range(D if width > 1 else 0):
                half = sums[d * D + e, k] - filled * means[k, e]
                second[g, max(d, e), min(d, e)] += half * (1 + (d == e))
