"""The pass over a small table that is visited many times, and so is expanded only once.

Its complete rows are kept as monomials, with a 0 or 1 for each level. Tied components need no
products, since their distances differ only by linear terms and their scatter is wanted only in sum.
Rows with gaps, and components too tight for monomials, are left to the general pass.
"""

from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import interpreted, kernel
from copulavb.components.gaussian import EXPANDED_COLUMNS, EXPANDED_TIGHTNESS
from copulavb.components.kernels import (
    background_logits,
    load_cells,
    load_levels,
    student_constant,
    student_logits,
    sweep,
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
    loses_digits,
    recentre,
)
from copulavb.data.rows import Rows, frozen
from copulavb.native import LANES, fma, load, repeated, store, sum_of, times

BLOCK = 240  # rows. Not a power of two, whose strides would collide in cache
CACHED_CELLS, MOST_CELLS = 1 << 17, 1 << 20
LEVELS_EACH = 24  # with more than this to a category, to look them up is faster than to multiply
_NO_PRIOR = frozen(np.empty((0, 0)))


class Expanded(NamedTuple):
    X: Array  # with the complete rows first
    weights: Array
    scaling: tuple  # as `sweep` takes it
    complete: int  # the rows that were expanded
    # In turn for each block of rows: their numbers of cells, weights, levels, variances of (7) if
    # there are no products for them to join, and monomials
    blocks: Array
    squares: Array  # the weighted sum of z z', if there are no products
    width: int  # of the precisions, or 0 for no products


def expanded(rows: Rows, width: int, L: int) -> tuple[Expanded, Array | None]:
    """For L levels in all. It comes with the rows' order, if that has changed."""
    if (kept := rows.kept.get(width)) is not None:
        return kept
    (X, scaling, *_), order, count = rows.as_batch, None, len(rows)
    weights, D = frozen(rows.as_batch.row_weights), len(scaling.columns)
    cells = count * (L + D + interpreted(count_monomials)(D, width))
    room = MOST_CELLS if width <= EXPANDED_COLUMNS else CACHED_CELLS
    if cells > room or LEVELS_EACH * scaling.categories < L:
        count = 0
    elif not rows.complete and (gaps := np.isnan(X[:, scaling.columns]).any(1)).any():
        order, count = np.argsort(gaps, kind="stable"), count - int(gaps.sum())
        X, weights = frozen(X[order]), frozen(weights[order])
    given = X, weights, (*scaling.arrays, scaling.categories), count
    rows.kept[width] = result = Expanded(*given, *_expand(*given, width, L), width), order
    return result


@kernel
def _expand(
    X: Array, weights: Array, scaling: tuple, count: int, width: int, L: int
) -> tuple[Array, Array]:
    columns, centre, scale, encoded, C = scaling
    D, size, number = len(columns), min(BLOCK, whole_vectors(count)), -(-count // BLOCK)
    Dv = D if encoded else 0
    first = 2 + L + (0 if width else Dv)
    F = first + count_monomials(D, width)
    blocks, squares = buffer(number * F, size), np.zeros((D + 2, D + 1))
    Z, V, levels = buffer(D, size), buffer(Dv, size), np.empty((size, C), np.uint64)
    for b in range(number):
        P, start = blocks[b * F : (b + 1) * F], b * BLOCK
        n, seen, own = min(BLOCK, count - start), P[0], V if width else P[2 + L : first]
        load_cells(X, start, n, columns, centre, scale, Z, seen)
        if encoded:
            load_levels(X, start, n, 2 * D, L, levels, seen)
        for i in range(n):
            P[1, i], seen[i] = weights[start + i] * (seen[i] > 0), D
            for d in range(Dv):
                own[d, i] = X[start + i, D + d]
            for level in levels[i]:
                if level < np.uint64(L):
                    P[np.uint64(2) + level, i] = 1.0
        expand(Z, own, n, width, P[first:])
        if not width:
            _add_squares(P[first + 1 :], own, P[1:2], whole_vectors(n), Z, squares)
    return blocks, squares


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


@kernel
def stray_densities(rows: Expanded, boxes: Array) -> Array:
    """The background's log density for each block of rows. No pass changes it."""
    number, D = -(-rows.complete // BLOCK) if len(boxes) else 0, len(rows.scaling[0])
    out, work = buffer(number, rows.blocks.shape[1]), buffer(2, rows.blocks.shape[1])
    for b in range(number):
        first = (b + 1) * len(rows.blocks) // number - count_monomials(D, rows.width) + 1
        background_logits(rows.blocks[first : first + D], out.shape[1], boxes, out[b : b + 1], work)
    return out


@kernel
def sweep_small(
    rows: Expanded, strays: Array, boxes: Array, tails: float, terms: tuple, logits: Array
) -> tuple[float, tuple]:
    """As `sweep`, but tied components may share one whitener, and then one sum of squares.

    The `terms` are the constant, means, whitener, precision, spread and log levels, (K + 1, L).
    """
    _, means, _, precision, _, log_levels = terms
    (K, D), (G, _, width), L = means.shape, precision.shape, log_levels.shape[1]
    second, tallies = np.zeros((G, D, whole_vectors(width))), buffer(L + 2, whole_vectors(K + 1))
    sums = np.zeros(K + 1), np.zeros(K), np.zeros((K, D)), second, tallies
    suits = (rows.width > 0 or G == 1) and not loses_digits(means, precision, EXPANDED_TIGHTNESS)
    done = rows.complete if suits else 0
    evidence = _by_monomials(rows, strays, tails, terms, sums, logits) if done else 0.0
    if done < len(rows.X):
        evidence += _by_sweep(rows, done, boxes, tails, terms, sums, logits[done:])
    return evidence, sums


@kernel
def _by_sweep(
    rows: Expanded, first: int, boxes: Array, tails: float, terms: tuple, sums: tuple, logits: Array
) -> float:
    constant, means, whitener, precision, spread, log_levels = terms
    count, mass, linear, second, tallies = sums
    (K, D), width, L, squares = means.shape, precision.shape[2], log_levels.shape[1], second
    df, table = np.zeros(K), buffer(L + 1, tallies.shape[1])
    for k in range(K + 1):
        df[min(k, K - 1)] = tails
        for level in range(L):
            table[level, k] = log_levels[k, level]
    if len(second) < K:
        whitener, precision = for_each(whitener, K), for_each(precision, K)
        squares = np.zeros((K, D, second.shape[2]))
    columns, centre, scale, encoded, C = rows.scaling
    evidence = sweep(
        rows.X[first:],
        rows.weights[first:],
        _NO_PRIOR,
        columns,
        centre,
        scale,
        encoded,
        C,
        constant,
        means,
        whitener,
        precision,
        spread,
        df,
        boxes,
        table,
        EXPANDED_TIGHTNESS * (width <= EXPANDED_COLUMNS),
        count,
        mass,
        linear,
        squares,
        tallies,
        logits,
        logits[:0],
    )
    for k in range(K if len(second) < K else 0):
        for d in range(D):
            for e in range(d + 1):
                second[0, d, e] += squares[k, d, e]
    return evidence


@kernel
def for_each(shared: Array, K: int) -> Array:
    out = np.zeros((K, shared.shape[1], shared.shape[2]))
    for k in range(K):
        for d in range(shared.shape[1]):
            for e in range(shared.shape[2]):
                out[k, d, e] = shared[0, d, e]
    return out


@kernel
def _by_monomials(
    rows: Expanded, strays: Array, tails: float, terms: tuple, sums: tuple, logits: Array
) -> float:
    constant, means, whitener, precision, spread, log_levels = terms
    count, mass, first, second, tallies = sums
    (K, D), L, size = means.shape, log_levels.shape[1], rows.blocks.shape[1]
    F, number = count_monomials(D, rows.width), -(-rows.complete // BLOCK)
    student, used = tails < np.inf, K + min(len(strays), 1)
    # The common part of tied distances counts row by row only against something that lacks it.
    by_row = not rows.width and (student or used > K or len(logits) > 0)
    factor = 1.0 if student else -0.5
    coefficients, raw = coefficients_of(means, precision, factor, F), np.zeros((F + 2, K + 1))
    for k in range(0 if student else K):
        coefficients[k, 0] += constant[k] - spread[k] / 2
    heavier = student_constant(tails, D) if student else 0.0
    room = aligned(np.empty((used + K + D + 3) * size + 8), used + K + D + 3, size)
    R, work, common, Y = room[:used], room[-3:-1], room[-1:], room[used + K : -3]
    U = room[used : used + K] if student else R[:K]
    counts, squares = buffer(used, LANES), np.zeros(rows.squares.shape) if by_row else rows.squares
    origin, diagonal, evidence = np.zeros(D + 3), np.zeros((1, D)), 0.0
    for d in range(D if by_row else 0):
        diagonal[0, d] = precision[0, d, d]

    for b in range(number):
        block = rows.blocks[b * len(rows.blocks) // number : (b + 1) * len(rows.blocks) // number]
        P, ticks, V = block[-F:], block[2 : 2 + L], block[2 + L : -F]
        n = whole_vectors(
            min(BLOCK, rows.complete - b * BLOCK)
        )  # those past the end have no weight
        multiply(coefficients, P, U, F, n, False, False)
        if by_row:
            whitened_squares(P[1:], n, whitener[0], origin, common, 0)
            multiply(diagonal, V, common, len(V), n, True, False)
        for k in range(K):
            for j in range(0, n * by_row, LANES):
                store(U, k, j, fma(factor, load(common, 0, j), load(U, k, j)))
            if student:
                for i in range(n):
                    R[k, i] = constant[k] + heavier
                student_logits(U, R, k, n, spread[k], tails, block)
        for i in range(n if used > K else 0):
            R[K, i] = constant[K] + strays[b, i]
        if L:
            multiply(log_levels[:used], ticks, R, L, n, True, False)
        if len(logits):
            out = logits[b * BLOCK : min((b + 1) * BLOCK, rows.complete)]
            for i in range(len(out)):
                out[i, K] = -np.inf
                for k in range(used):
                    out[i, k] = R[k, i]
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

    for k in range(used):
        count[k] += sum_of(load(counts, k, 0))
    for d in range(0 if rows.width else D):
        for e in range(d + 1):
            second[0, d, e] += squares[d, e]
            evidence -= (
                0.0 if by_row else (1.0 if e < d else 0.5) * precision[0, d, e] * squares[d, e]
            )
    recentre(raw, means, precision.shape[2], mass, first, second)
    return evidence
