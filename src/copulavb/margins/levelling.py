"""Counts as logged shares of their row's total."""

import math

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.data.compact import Matrix, is_compact, with_values

COMMON = 16  # most counts are below this, so a row needs few logarithms


def levelled(X: Matrix, total: float, columns: Array | slice = slice(None)) -> Matrix:
    """log(1 + total x / the sum of the row's `columns`). Compact rows have no other columns."""
    if is_compact(X):
        _level(X.indptr, X.data, total, values := np.empty(X.nnz), np.empty(COMMON))
        return with_values(X, values)
    X = np.maximum(X, 0)
    counts = X[:, columns]
    # The cells that a row has stand in for those that it lacks.
    sums = np.nansum(counts, 1) / np.maximum(1 - np.isnan(counts).mean(1), 1e-9)
    return np.log1p(X * (total / np.maximum(sums, 1))[:, None])


@kernel
def _level(starts: Array, counts: Array, total: float, out: Array, logs: Array) -> None:
    for n in range(len(starts) - 1):
        first, end, own = np.uint64(starts[n]), np.uint64(starts[n + 1]), 0.0
        for i in range(first, end):
            own += counts[i]
        factor = total / max(own, 1.0)
        for k in range(COMMON):
            logs[k] = math.log1p(k * factor)
        for i in range(first, end):
            common = np.uint32(min(counts[i], COMMON - 1.0))
            out[i] = logs[common] if common == counts[i] else math.log1p(counts[i] * factor)
