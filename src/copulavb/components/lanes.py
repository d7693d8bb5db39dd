"""Arithmetic on matrices whose rows run along the lanes: products, exponentials and a softmax."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.native import (
    LANES,
    as_exponent,
    exponent_of,
    fma,
    larger,
    load,
    minus,
    over,
    plus,
    repeated,
    rounded,
    store,
    sum_of,
    times,
)

LOG_2, LOG_2PI = math.log(2), math.log(2 * math.pi)
_EXP2 = tuple(Chebyshev.interpolate(np.exp2, 9, [-0.5, 0.5]).convert(kind=Polynomial).coef)
_LOG_SERIES = tuple(2 / i for i in range(19, 0, -2))


@kernel
def whole_vectors(size: int) -> int:
    return -(-size // LANES) * LANES


@kernel
def aligned(cells: Array, rows: int, columns: int) -> Array:
    """A matrix that starts on a cache line, since a vector that straddles two is slow."""
    first = -np.int64(cells.ctypes.data // 8) % 8
    return cells[first : first + rows * columns].reshape(rows, columns)


@kernel
def buffer(rows: int, columns: int) -> Array:
    return aligned(np.zeros(rows * columns + 8), rows, columns)


@kernel
def exp(x: Any) -> Any:
    """e^x in lanes, for x <= 0, to 1e-13. The floor keeps later products from being subnormal."""
    y = times(larger(x, -600.0), 1 / LOG_2)
    power = rounded(y)
    rest = minus(y, power)
    square, even, odd = times(rest, rest), repeated(_EXP2[8]), repeated(_EXP2[9])
    for i in range(6, -1, -2):  # two chains, so that neither waits long for its last step
        even, odd = fma(even, square, _EXP2[i]), fma(odd, square, _EXP2[i + 1])
    # Adding 2^52 leaves a whole number in a float's last bits.
    return times(fma(odd, rest, even), as_exponent(plus(power, 1023 + 2.0**52)))


@kernel
def log(x: Any) -> Any:
    """log(x) in lanes, for finite x > 0, by the series of atanh on a mantissa near 1."""
    power = minus(exponent_of(times(x, math.sqrt(2))), 1023.0)
    mantissa = times(x, as_exponent(minus(1023 + 2.0**52, power)))
    s = over(minus(mantissa, 1.0), plus(mantissa, 1.0))
    square, value = times(s, s), repeated(_LOG_SERIES[0])
    for coefficient in _LOG_SERIES[1:]:
        value = fma(value, square, coefficient)
    return fma(value, s, times(power, LOG_2))


@kernel
def four_rows(A: Array, k: int, B: Array, j: int, depth: int, c: Any) -> Any:
    """c + A[k : k + 4, :depth] @ B[:depth, j : j + LANES], with all four rows in registers.

    BLAS would spend a third of its time repacking products this small. Past the end of A, its last
    row is repeated.
    """
    last, (c0, c1, c2, c3) = len(A) - 1, c
    k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
    for f in range(depth):
        b = load(B, f, j)
        c0 = fma(A[np.uint64(k), f], b, c0)
        c1 = fma(A[np.uint64(k1), f], b, c1)
        c2 = fma(A[np.uint64(k2), f], b, c2)
        c3 = fma(A[np.uint64(k3), f], b, c3)
    return c0, c1, c2, c3


@kernel
def transposed(X: Array) -> Array:
    """With the rows along the lanes, and zeros past the last."""
    out = buffer(X.shape[1], whole_vectors(len(X)))
    for start in range(0, len(X), 64):  # which keeps those rows in cache
        some = X[start : start + 64]
        for d in range(X.shape[1]):
            for i in range(len(some)):
                out[d, np.uint64(start + i)] = some[i, d]
    return out


@kernel
def four_distances(A: Array, k: int, B: Array, j: int) -> Any:
    """The squared distances of rows k to k + 3 of A from columns j to j + LANES of B."""
    last, zero = len(A) - 1, repeated(0.0)
    k1, k2, k3, c = min(k + 1, last), min(k + 2, last), min(k + 3, last), (zero, zero, zero, zero)
    for d in range(len(B)):
        b = load(B, d, j)
        y0, y1 = minus(b, A[np.uint64(k), d]), minus(b, A[np.uint64(k1), d])
        y2, y3 = minus(b, A[np.uint64(k2), d]), minus(b, A[np.uint64(k3), d])
        c = fma(y0, y0, c[0]), fma(y1, y1, c[1]), fma(y2, y2, c[2]), fma(y3, y3, c[3])
    return c


@kernel
def multiply(
    A: Array, B: Array, C: Array, depth: int, width: int, adding: bool, lower: bool
) -> None:
    """Set C to A[:, :depth] @ B[:depth, :width], or add that; if `lower`, at least its triangle."""
    last, zero = len(A) - 1, repeated(0.0)
    for j in range(0, width, LANES):
        for k in range(j if lower else 0, last + 1, 4):
            k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
            c = zero, zero, zero, zero
            if adding:
                c = load(C, k, j), load(C, k1, j), load(C, k2, j), load(C, k3, j)
            c = four_rows(A, k, B, j, depth, c)
            store(C, k, j, c[0])
            store(C, k1, j, c[1])
            store(C, k2, j, c[2])
            store(C, k3, j, c[3])


@kernel
def _clear_past(A: Array, n: int) -> None:
    """Zero the columns from n to the end of their vector."""
    for k in range(len(A) if n % LANES else 0):
        for i in range(n, n - n % LANES + LANES):
            A[k, i] = 0.0


@kernel
def add_products(A: Array, B: Array, C: Array, n: int, lower: bool) -> None:
    """C += A[:, :n] @ B[:, :n].T, in tiles of 3 by 2; if `lower`, at least its triangle."""
    _clear_past(A, n)
    _clear_past(B, n)
    for f in range(0, len(A), 3):
        f1, f2 = min(f + 1, len(A) - 1), min(f + 2, len(A) - 1)
        for k in range(0, min(f + 3, len(B)) if lower else len(B), 2):
            k1 = min(k + 1, len(B) - 1)
            c0 = c1 = c2 = d0 = d1 = d2 = repeated(0.0)
            for j in range(0, n, LANES):
                b, b1 = load(B, k, j), load(B, k1, j)
                a = load(A, f, j)
                c0, d0 = fma(a, b, c0), fma(a, b1, d0)
                a = load(A, f1, j)
                c1, d1 = fma(a, b, c1), fma(a, b1, d1)
                a = load(A, f2, j)
                c2, d2 = fma(a, b, c2), fma(a, b1, d2)
            row, column = np.uint64(f), np.uint64(k)  # C has room for the repeats past the ends
            for e, (c, d) in enumerate(((c0, d0), (c1, d1), (c2, d2))):
                C[row + np.uint64(e), column] += sum_of(c)
                C[row + np.uint64(e), column + np.uint64(1)] += sum_of(d)


@kernel
def softmax(R: Array, n: int, weight: Array, counts: Array, work: Array) -> float:
    """Turn logits into weighted responsibilities; return the weighted sum of their logsumexp.

    Each row of `counts` gathers, lane by lane, the sum of a row of R.
    """
    _clear_past(R, n)
    _clear_past(weight, n)
    evidence = repeated(0.0)
    for j in range(0, n, LANES):
        top, total = load(R, 0, j), repeated(0.0)
        for k in range(1, len(R)):
            top = larger(load(R, k, j), top)
        for k in range(len(R)):
            r = exp(minus(load(R, k, j), top))
            store(R, k, j, r)
            total = plus(total, r)
        store(work, 0, j, top)
        store(work, 1, j, total)
    for j in range(0, n, LANES):  # short loops overlap their steps better than one long one
        w, total = load(weight, 0, j), load(work, 1, j)
        evidence = fma(w, plus(load(work, 0, j), log(total)), evidence)
        store(work, 1, j, over(w, total))
    for k in range(len(R)):
        added = load(counts, k, 0)
        for j in range(0, n, LANES):
            r = times(load(R, k, j), load(work, 1, j))
            store(R, k, j, r)
            added = plus(added, r)
        store(counts, k, 0, added)
    return sum_of(evidence)
