"""The pass over a small table that is visited many times, and so is expanded only once.

The rows are kept as monomials, with a 0 or 1 for each level, and with a list of their holes. Tied
components need no products, since their distances differ only by linear terms and their scatter is
wanted only in sum.
"""

from typing import NamedTuple, cast

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import interpreted, kernel
from copulavb.components.gaussian import EXPANDED_COLUMNS
from copulavb.components.holes import (
    add_hole_sums,
    add_holes,
    condition,
    find_holes,
    precisions_by_lane,
)
from copulavb.components.kernels import (
    background_density,
    load_cells,
    load_levels,
    student_constant,
    student_logits,
    whitened_squares,
)
from copulavb.components.lanes import (
    add_products,
    aligned,
    buffer,
    multiply,
    softmax,
    whole_vectors,
)
from copulavb.components.monomials import (
    coefficients_of,
    count_monomials,
    expand,
    recentre,
)
from copulavb.data.rows import Rows, frozen
from copulavb.native import LANES, fma, if_less, larger, load, repeated, store, sum_of, times

BLOCK = 240  # rows. Not a power of two, whose strides would collide in cache
WIDE_CELLS, MOST_CELLS = 1 << 19, 1 << 21  # past which the general pass is faster
LEVELS_EACH = 24  # with more than this to a category, to look them up is faster than to multiply
_NONE = np.empty(0)
_LINES = 4 * (BLOCK + 1)


class Expanded(NamedTuple):
    n: int
    width: int  # of the precisions, or 0 for no products
    # For each block of rows: their numbers of cells, their weights, their levels, the variances of
    # (7) if there are no products for them to join, and their monomials
    blocks: Array
    squares: Array  # the weighted sum of z z', if there are no products
    holes: Array  # for each block: the `gaps` and `holes` of `find_holes`, and the number of gaps
    gapped: Array  # the columns that have any
    room: int  # for a block's triangles


def expanded(rows: Rows, width: int, L: int) -> Expanded | None:
    """For L levels in all. None if that would not pay."""
    if width not in rows.kept:
        scaling, D, own = rows.scaling, len(rows.scaling.columns), None
        cells = len(rows) * (L + D + interpreted(count_monomials)(D, width))
        most = MOST_CELLS if width <= EXPANDED_COLUMNS else WIDE_CELLS
        if cells <= most and LEVELS_EACH * scaling.categories >= L:
            batch, layout = rows.as_batch, (*scaling.arrays, scaling.categories)
            own = Expanded(
                len(rows), width, *_expand(batch.X, frozen(batch.row_weights), layout, width, L)
            )
        rows.kept[width] = own if own and own.room * LANES <= MOST_CELLS else None
    return cast(Expanded | None, rows.kept[width])


@kernel
def _expand(X: Array, weights: Array, layout: tuple, width: int, L: int) -> tuple:
    columns, centre, scale, encoded, C = layout
    D, size, number = len(columns), min(BLOCK, whole_vectors(len(X))), -(-len(X) // BLOCK)
    Dv, room, gapped, count = D if encoded else 0, 0, np.zeros(D, np.int64), 0
    first = 2 + L + (0 if width else Dv)
    F = first + count_monomials(D, width)
    blocks, squares = buffer(number * F, size), np.zeros((D + 2, D + 1))
    Z, V, levels = buffer(D, size), buffer(Dv, size), np.empty((size, C), np.uint64)
    holes, seen = np.zeros((number, 1), np.int64), np.zeros(size)
    for b in range(number):
        P, start = blocks[b * F : (b + 1) * F], b * BLOCK
        n, own = min(BLOCK, len(X) - start), V if width else P[2 + L : first]
        if load_cells(X, start, n, columns, centre, scale, Z, seen):
            if holes.shape[1] == 1:
                holes = np.zeros((number, _LINES + size * D + 2), np.int64)
            gaps, listed = holes[b, :_LINES].reshape(BLOCK + 1, 4), holes[b, _LINES:]
            holes[b, -1] = lines = find_holes(Z, n, seen, 0, listed, gaps)[1]
            begin, last = gaps[lines - 1, 1], gaps[lines - 1, 2]
            room = max(room, gaps[lines - 1, 3] + (last + 1) * (last + 2) // 2)
            for i in range(begin + last):
                gapped[listed[i]] = 1
        for i in range(n):
            P[0, i] = seen[i]
        if encoded:
            load_levels(X, start, n, 2 * D, L, levels, seen)
        for i in range(n):
            P[1, i] = weights[start + i] * (seen[i] > 0)
            for d in range(Dv):
                own[d, i] = X[start + i, D + d]
            for c in range(C):
                if levels[i, c] < np.uint64(L):
                    P[np.uint64(2) + levels[i, c], i] = 1.0
        expand(Z, own, n, width, P[first:])
        if not width:
            _add_squares(P[first + 1 :], own, P[1:2], whole_vectors(n), Z, squares)
    for d in range(D):
        gapped[count], count = d, count + gapped[d]
    return blocks, squares, holes, gapped[:count], room * (width != 1 and D > 1)


@kernel
def _add_squares(Z: Array, V: Array, weights: Array, n: int, work: Array, out: Array) -> None:
    """Add the lower triangle of the weighted sum of z z', with the cells' variances."""
    for d in range(len(Z)):
        total = repeated(0.0)
        for j in range(0, n, LANES):
            store(work, d, j, times(load(Z, d, j), load(weights, 0, j)))
            if len(V):
                total = fma(load(V, d, j), load(weights, 0, j), total)
        out[d, d] += sum_of(total)
    add_products(work, Z, out, n, True)


def stray_densities(rows: Rows, boxes: Array) -> Array:
    """The background's log density of each row, which no pass changes. Empty if there is none."""
    if not len(boxes):
        return _NONE
    if (key := boxes.tobytes()) not in rows.kept:
        rows.kept[key] = background_density(frozen(rows.as_batch.cells), boxes)
    return cast(Array, rows.kept[key])


@kernel
def sweep_expanded(
    rows: Expanded, strays: Array, tails: float, terms: tuple, labels: Array
) -> tuple[float, tuple]:
    """As `sweep`, but tied components may share one whitener, and then one sum of squares.

    The `terms` are the constant, means, whitener, precision, spread and log levels, (K + 1, L). If
    there is room for `labels`, it finds those instead, and whether the background is more probable.
    """
    constant, means, whitener, precision, spread, log_levels = terms
    (K, D), (G, _, width), L, size = (
        means.shape,
        precision.shape,
        log_levels.shape[1],
        rows.blocks.shape[1],
    )
    F, height = count_monomials(D, rows.width), len(rows.blocks) // len(rows.holes)
    student, used = tails < np.inf, K + min(len(strays), 1)
    # The common part of tied distances counts row by row only against something that lacks it.
    by_row = not rows.width and (student or used > K)
    factor = 1.0 if student else -0.5
    coefficients, raw = coefficients_of(means, precision, factor, F), np.zeros((F + 2, K + 1))
    for k in range(0 if student else K):
        coefficients[k, 0] += constant[k] - spread[k] / 2
    room = aligned(np.empty((used + K + D + 3) * size + 8), used + K + D + 3, size)
    R, work, common, Y = room[:used], room[-3:-1], room[-1:], room[used + K : -3]
    U = room[used : used + K] if student else R[:K]
    counts, tallies = buffer(used, LANES), np.zeros((L + 2, K + 1))
    squares = np.zeros((D + 2, D + 1)) if by_row else rows.squares
    small, evidence = np.zeros((3, D + 3)), 0.0  # zeros, Lambda's diagonal, and by number of cells
    for d in range(D if by_row else 0):
        small[1, d] = precision[0, d, d]
    for cells in range(0 if len(rows.gapped) else D, (D + 1) * student):
        small[2, cells] = student_constant(tails, cells)
    by_lane = triangles = hole_sums = lost = log_det = raw[:0]
    if len(rows.gapped):
        by_lane, lanes = precisions_by_lane(means, precision, rows.gapped), whole_vectors(K)
        by_gap = aligned(np.empty((2 * size + rows.room) * lanes + 8), 2 * size + rows.room, lanes)
        lost, log_det, triangles = by_gap[:size], by_gap[size : 2 * size], by_gap[2 * size :]
        hole_sums = buffer(D * width + D, lanes)

    for b in range(len(rows.holes)):
        block, start, lines = (
            rows.blocks[b * height : (b + 1) * height],
            b * BLOCK,
            rows.holes[b, -1],
        )
        P, ticks, V, real = (
            block[-F:],
            block[2 : 2 + L],
            block[2 + L : -F],
            min(BLOCK, rows.n - start),
        )
        gaps, holes = rows.holes[b, : 4 * lines].reshape(lines, 4), rows.holes[b, _LINES:]
        n = whole_vectors(real)  # those past the end have no weight
        multiply(coefficients, P, U, F, n, False, False)
        if by_row:
            whitened_squares(P[1:], n, whitener[0], small[0], common, 0)
            multiply(small[1:2], V, common, len(V), n, True, False)
        if lines:
            condition(P[1 : 1 + D], holes, gaps, by_lane, triangles, lost, log_det)
        for k in range(K):
            for j in range(0, n * by_row, LANES):
                store(U, k, j, fma(factor, load(common, 0, j), load(U, k, j)))
            for line in range(lines):
                U[k, np.uint64(gaps[line, 0])] += factor * lost[line, k]
            if student:
                for i in range(n):
                    R[k, i] = constant[k] + small[2, np.uint64(block[0, i])]
                student_logits(U, R, k, n, spread[k], tails, block)
            for line in range(lines):
                R[k, np.uint64(gaps[line, 0])] -= 0.5 * log_det[line, k]
        for i in range(n if used > K else 0):
            R[K, i] = constant[K] + strays[np.uint64(start + min(i, real - 1))]
        if L:
            multiply(log_levels[:used], ticks, R, L, n, True, False)
        if len(labels):
            _most_probable(R, K, real, work, labels[0, start:], labels[1, start:])
            continue

        evidence += softmax(R, n, block[1:2], counts, work)
        add_products(ticks, R[:K], tallies, n, False)
        for j in range(0, n * (student or by_row), LANES):
            total = repeated(0.0)
            for k in range(K):
                ru = times(load(U, k, j), load(R, k, j)) if student else load(R, k, j)
                store(U, k, j, ru)
                total = fma(ru, 1.0, total)
            store(common, 0, j, total)
        add_products(P, U, raw, n, False)
        if by_row:
            _add_squares(P[1:], V, common, n, Y, squares)
        if lines:
            add_holes(P[1 : 1 + D], holes, gaps, triangles, R, U, True, hole_sums)

    count, mass, first, second = (
        np.zeros(K + 1),
        np.zeros(K),
        np.zeros((K, D)),
        np.zeros((G, D, width)),
    )
    for k in range(used):
        count[k] = sum_of(load(counts, k, 0))
    for d in range(0 if rows.width else D):
        for e in range(d + 1):
            second[0, d, e] = squares[d, e]
            half = 0.0 if by_row else 1.0 if e < d else 0.5
            evidence -= half * precision[0, d, e] * squares[d, e]
    recentre(raw, means, width, mass, first, second)
    add_hole_sums(hole_sums, rows.gapped, means, precision, first, second)
    return evidence, (count, mass, first, second, tallies)


@kernel
def _most_probable(R: Array, K: int, n: int, work: Array, labels: Array, outlying: Array) -> None:
    for j in range(0, n, LANES):
        top, best = load(R, 0, j), repeated(0.0)
        for k in range(1, K):
            best, top = if_less(top, load(R, k, j), float(k), best), larger(load(R, k, j), top)
        store(work, 0, j, best)
        store(work, 1, j, top)
    for i in range(n):
        labels[i], outlying[i] = work[0, i], R[len(R) - 1, i] > work[1, i]
