"""Mapped cells of compact rows. Zero maps to one value a column, so only the others need work."""

from typing import Any, NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel

OVERSAMPLING, ITERATIONS = 10, 4  # of the randomised SVD
LANES = 16  # single-precision numbers in the widest registers
FAINTEST = 1e-8  # of the first variance. Single precision gives less than that no direction


class Departures(NamedTuple):
    """Stands for the (n, D) cells `base + matrix`."""

    base: Array  # (D,): the cells of a row of zeros
    matrix: Any  # CSR

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __matmul__(self, other: Array) -> Array:
        out, m = np.tile(self.base @ other, (self.shape[0], 1)), self.matrix
        _add_product(m.indptr, m.indices, m.data, np.ascontiguousarray(other), out)
        return out

    def toarray(self) -> Array:
        cells = self.matrix.toarray()
        cells += self.base
        return cells

    def squares(self, by_row: Array, by_column: Array) -> tuple[Array, Array]:
        """The weighted sums of the squared cells: of each row, and of each column."""
        m, base = self.matrix, np.ascontiguousarray(self.base)
        rows, columns = np.full(m.shape[0], base**2 @ by_column), base**2 * by_row.sum()
        _add_squares(m.indptr, m.indices, m.data, base, by_row, by_column, rows, columns)
        return rows, columns


def principal_axes(Z: Departures, share: Array, count: int) -> tuple[Array, Array, Array, Array]:
    """By subspace iteration on Y, the rows times the root of their `share`, without forming it.

    Returns up to `count` variances, their axes A as columns, Y' Y A, and the diagonal of Y' Y.
    """
    (n, D), root, by_column = Z.shape, np.sqrt(share)[:, None], Z.matrix.tocsc()
    cells = by_column.indptr, by_column.indices, by_column.data.astype("f4"), Z.base.astype("f4")
    width = min(count + OVERSAMPLING, n)
    lanes = -(-width // LANES) * LANES

    def there_and_back(Q: Array) -> tuple[Array, Array]:
        """Y' Q and Y Y' Q."""
        V, back = _aligned_zeros(2 * n * lanes).reshape(2, n, lanes)
        V[:, : Q.shape[1]], there = root * Q, _aligned_zeros(D * lanes).reshape(D, lanes)
        _there_and_back(*cells, V, V.sum(0), there, back)
        return there[:, : Q.shape[1]], root * (back[:, : Q.shape[1]] + cells[3] @ there[:, :width])

    back = np.random.default_rng(0).standard_normal((n, width))
    for _ in range(ITERATIONS + 1):
        there, back = there_and_back(np.linalg.qr(back)[0])
    there = there.astype(float)
    squares, turn = np.linalg.eigh(there.T @ there)
    kept = squares > FAINTEST * squares[-1]
    whiten = turn[:, kept] / np.sqrt(squares[kept])
    left, values, right = np.linalg.svd(back @ whiten, full_matrices=False)
    scores = np.zeros((n, width))
    scores[:, : len(values)] = left * values
    axes = there @ (whiten @ right[:count].T)
    pulled = there_and_back(scores)[0][:, : axes.shape[1]]
    return values[:count] ** 2, axes, pulled, Z.squares(share, np.ones(D))[1]


def _aligned_zeros(size: int) -> Array:
    """In single precision, from the start of a cache line, so that no register straddles two."""
    zeros = np.zeros(size + LANES, "f4")
    return zeros[-zeros.ctypes.data // 4 % LANES :][:size]


@kernel
def _add_squares(
    starts: Array,
    columns: Array,
    values: Array,
    base: Array,
    by_row: Array,
    by_column: Array,
    of_rows: Array,
    of_columns: Array,
) -> None:
    for n in range(len(of_rows)):
        total, weight = 0.0, by_row[n]
        for i in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
            d = np.uint64(columns[i])
            change = values[i] * (values[i] + 2 * base[d])
            total += change * by_column[d]
            of_columns[d] += change * weight
        of_rows[n] += total


@kernel
def _add_product(starts: Array, columns: Array, values: Array, other: Array, out: Array) -> None:
    for n in range(len(out)):
        _add_rows(starts[n], starts[n + 1], columns, values, other, out[n])


@kernel
def _add_rows(first: int, end: int, index: Array, values: Array, rows: Array, out: Array) -> None:
    """Four at a time, since adding to `out` in memory is the slow step."""
    rest = end - (end - first) % 4
    for i in range(first, rest, 4):
        a, b = np.uint64(index[i]), np.uint64(index[i + 1])
        c, d = np.uint64(index[i + 2]), np.uint64(index[i + 3])
        p, q, r, s = values[i], values[i + 1], values[i + 2], values[i + 3]
        for k in range(len(out)):
            out[k] += p * rows[a, k] + q * rows[b, k] + r * rows[c, k] + s * rows[d, k]
    for i in range(rest, end):
        a, p = np.uint64(index[i]), values[i]
        for k in range(len(out)):
            out[k] += p * rows[a, k]


@kernel
def _there_and_back(
    starts: Array,
    rows: Array,
    values: Array,
    base: Array,
    V: Array,
    sums: Array,
    there: Array,
    back: Array,
) -> None:
    """Column by column, so that all that is read out of order is small enough for the cache."""
    for d in range(len(base)):
        own = there[d]
        for k in range(len(own)):
            own[k] = base[d] * sums[k]
        _add_rows(starts[d], starts[d + 1], rows, values, V, own)
        for i in range(starts[d], starts[d + 1]):
            n, value = np.uint64(rows[i]), values[i]
            for k in range(len(own)):
                back[n, k] += value * own[k]
