"""Wide rows of counts or amounts without their zeros, so that work follows the other cells.

The values decide which rows are compact, and not how the user stored them. So the sparse and the
dense form of a table take one path.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from copulavb.arrays import Array
from copulavb.compiling import kernel

# An array, or compact rows: CSR of positive finite floats, with each row's columns in order.
Matrix: TypeAlias = Any

FEWEST_COLUMNS = 200
FULLEST = 0.25  # the share of cells that are not zero, beyond which BLAS is faster on them all


def is_compact(X: Matrix) -> bool:
    return isinstance(X, sparse.csr_array)


def dense(X: Matrix) -> Array:
    return X.toarray() if is_compact(X) else X


def compacted(X: Matrix) -> Matrix:
    """Of an array or any CSR array: compact rows if they can be, and otherwise an array."""
    if X.shape[1] <= FEWEST_COLUMNS:
        return dense(X)
    most = FULLEST * X.shape[0] * X.shape[1]
    if is_compact(X):
        rows = X
        if not (X.has_canonical_format and X.data.min(initial=1) > 0):
            rows = X.copy()
            rows.sum_duplicates()
            rows.eliminate_zeros()
    elif np.count_nonzero(filled := X != 0) < most:
        places = np.flatnonzero(filled)
        starts = places.searchsorted(X.shape[1] * np.arange(len(X) + 1))
        columns = places % X.shape[1]
        rows = sparse.csr_array(
            (X[filled].astype(float), *map(np.int32, (columns, starts))), X.shape
        )
    else:
        return X
    values = rows.data.astype(float, copy=False)
    usable = rows.nnz < most and values.min(initial=1) > 0 and values.max(initial=1) < np.inf
    return with_values(rows, values) if usable else dense(X)


def compact_rows(X: Any, index: Any) -> Matrix:
    """Some rows of a CSR array, or of anything whose rows are arrays, `compacted`."""
    if not (is_compact(X) and isinstance(index, slice) and index.step is None):
        return compacted(X[index])
    first, end, _ = index.indices(X.shape[0])  # SciPy's slice would test and copy every cell
    starts = X.indptr[first : end + 1]
    cells = slice(starts[0], starts[-1])
    parts = X.data[cells], X.indices[cells], starts - starts[0]
    return compacted(sparse.csr_array(parts, (end - first, X.shape[1])))


def with_values(X: Matrix, values: Array) -> Matrix:
    """A sparse array with the same cells filled."""
    return type(X)((values, X.indices, X.indptr), X.shape)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    if all(map(is_compact, parts)):
        return sparse.vstack(parts, "csr") if len(parts) > 1 else parts[0]
    return np.concatenate(list(map(dense, parts)))


def columns_of(X: Matrix, columns: Sequence[int]) -> dict[int, Array]:
    if not (is_compact(X) and len(columns)):
        return {d: X[:, d] for d in columns}
    return dict(zip(columns, X[:, columns].toarray().T, strict=True))


def extremes(X: Matrix, counted: Array) -> tuple[Array, Array]:
    """The least and the greatest of each column of compact rows, in those that are `counted`."""
    filled, low, high = np.zeros(X.shape[1], int), *np.full((2, X.shape[1]), [[np.inf], [-np.inf]])
    _extremes(X.indptr, X.indices, X.data, counted, filled, low, high)
    zero = filled < counted.sum()
    return np.where(zero, 0, low), np.where(zero, high.clip(0), high)


@kernel
def _extremes(
    starts: Array,
    columns: Array,
    values: Array,
    counted: Array,
    filled: Array,
    low: Array,
    high: Array,
) -> None:
    for n in range(len(counted)):
        if counted[n]:
            for i in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
                d, x = np.uint64(columns[i]), values[i]
                filled[d] += 1
                low[d] = x if x < low[d] else low[d]
                high[d] = x if x > high[d] else high[d]


def at_columns(values: Array, X: Matrix) -> Array:
    """For each filled cell, its column's value. NumPy would first widen all the indices."""
    _gather(np.ascontiguousarray(values, float), X.indices, out := np.empty(X.nnz))
    return out


@kernel
def _gather(values: Array, index: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = values[np.uint64(index[i])]


def narrowed(X: Matrix, columns: Array) -> Matrix:
    """With only these rising columns. SciPy's indexing takes a second pass, to count them."""
    if len(columns) == X.shape[1] or not is_compact(X):
        return X if len(columns) == X.shape[1] else X[:, columns]
    places = np.full(X.shape[1], -1, X.indices.dtype)
    places[columns] = np.arange(len(columns))
    values, kept, starts = map(np.empty_like, (X.data, X.indices, X.indptr))
    _narrow(X.indptr, X.indices, X.data, places, starts, kept, values)
    parts = values[: starts[-1]], kept[: starts[-1]], starts
    return sparse.csr_array(parts, (X.shape[0], len(columns)))


@kernel
def _narrow(
    starts: Array,
    columns: Array,
    values: Array,
    places: Array,
    new_starts: Array,
    new_columns: Array,
    new_values: Array,
) -> None:
    new_starts[0] = end = np.uint64(0)
    for n in range(len(starts) - 1):
        for i in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
            place = places[np.uint64(columns[i])]
            new_columns[end], new_values[end] = place, values[i]
            end += np.uint64(place >= 0)
        new_starts[n + 1] = end


def weighted_powers(X: Matrix, r: Array) -> tuple[Array, Array]:
    """r' X and r' X^2, for weights r, (n, K), of which a row has few."""
    first, second = np.zeros((2, r.shape[1], X.shape[1]))
    _add_powers(X.indptr, X.indices, X.data, np.ascontiguousarray(r), first, second)
    return first, second


@kernel
def _add_powers(
    starts: Array, columns: Array, values: Array, r: Array, first: Array, second: Array
) -> None:
    for n in range(len(r)):
        for k in range(r.shape[1]):
            weight = r[n, k]
            if weight > 0:
                for i in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
                    d, x = np.uint64(columns[i]), values[i]
                    first[k, d] += weight * x
                    second[k, d] += weight * x * x
