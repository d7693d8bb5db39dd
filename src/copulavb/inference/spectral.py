"""The graph that links each row to its nearest others, and partitions from its spectrum."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.lanes import buffer, four_distances, transposed
from copulavb.data.rows import frozen
from copulavb.inference.kmeans import kmeans
from copulavb.native import LANES, fma, lanes_below, load, lowest_bit, minus, store, times

SPARE, WHOLE = 4, 16  # vectors beyond those that are wanted, in all a multiple of this
FEW_VECTORS = WHOLE - SPARE  # which cost no more than one
GROWTH = 8.0  # nats by which a round lifts the first eigenvector above the unwanted ones
MOST_ROUNDS, MOST_PRODUCTS, NEAR, SETTLED = 12, 400, 0.6, 0.05


class Spectrum(NamedTuple):
    values: Array  # the smallest eigenvalues of the normalised Laplacian
    vectors: Array  # (n, len(values))

    def partition(self, K: int, tries: int, rng: np.random.Generator) -> Array:
        """Ng, Jordan and Weiss (2002)."""
        points = self.vectors[:, :K]
        points = points / np.sqrt(np.einsum("ij,ij->i", points, points) + 1e-24)[:, None]
        return kmeans(points, np.ones(len(points)), K, rng, tries)


def nearest(points: Array, count: int) -> tuple[Array, Array]:
    """The distances to each row's nearest others, and their numbers, both (n, count).

    A tree would take several times as long in more than a few dimensions.
    """
    axis = int(points.var(0).argmax())
    order = np.argsort(points[:, axis], kind="stable")
    squares, others = _nearest(frozen(points[order]), axis, min(count, len(points) - 1))
    back = np.argsort(order)
    return np.sqrt(squares[back]), order[others[back]]


@kernel
def _nearest(X: Array, axis: int, count: int) -> tuple[Array, Array]:
    """The rows rise along the `axis`. Four at a time look outwards, until that alone is too far."""
    Z, n, row = transposed(X), len(X), buffer(1, LANES)
    squares, others = np.zeros((n, count)), np.zeros((n, count), np.int64)
    for own in squares:
        for c in range(count):
            own[c] = np.inf
    for first in range(0, n if count else 0, 4):
        last = min(first + 3, n - 1)
        for stride in (LANES, -LANES):
            j = first - first % LANES + min(stride, 0)
            while 0 <= j < n:
                reach = 0.0
                for e, distance in enumerate(four_distances(X, first, Z, j)):
                    i = min(first + e, last)
                    near = lanes_below(distance, squares[i, count - 1]) * (first + e <= last)
                    store(row, 0, 0, distance)
                    while near:
                        lane, near = lowest_bit(near), near & (near - 1)
                        square = row[0, np.uint64(lane)]
                        if j + lane < n and j + lane != first + e:
                            _insert(squares, others, i, square, j + lane)
                    reach = max(reach, squares[i, count - 1])
                edge = X[min(j + LANES, n) - 1, axis] - X[last, axis]
                if (edge if stride > 0 else X[first, axis] - X[j, axis]) ** 2 > reach:
                    break
                j += stride
    return squares, others


@kernel
def _insert(squares: Array, others: Array, i: int, square: float, other: int) -> None:
    """Into row i's rising list, without a branch, which would be mispredicted."""
    for c in range(squares.shape[1]):
        own, number = squares[i, c], others[i, c]
        nearer = square < own
        squares[i, c], others[i, c] = (square if nearer else own), (other if nearer else number)
        square, other = (own if nearer else square), (number if nearer else other)


def spectrum_of(lengths: Array, others: Array, count: int) -> Spectrum:
    """Each piece of the graph has an eigenvalue of 0. The largest pieces come first."""
    (n, k), radius = others.shape, lengths[:, -1]
    # Scaled by the local spacing at both ends (Zelnik-Manor and Perona 2004), with a floor that
    # keeps a stray row from becoming a cluster.
    weights = np.exp(-np.minimum(lengths**2 / (radius[:, None] * radius[others] + 1e-300), 4))
    A = sparse.csr_array((weights.ravel(), others.ravel(), k * np.arange(n + 1)), shape=(n, n))
    A = A + A.T
    owners = np.arange(n).repeat(np.diff(A.indptr))
    degrees = np.bincount(owners, A.data, n) + 1e-300
    A.data /= np.sqrt(degrees[owners] * degrees[A.indices])

    pieces = connected_components(A, connection="strong")[1]  # the same, and needs no transpose
    largest = np.argsort(-np.bincount(pieces), kind="stable")[:count]
    flat = (pieces[:, None] == largest) * np.sqrt(degrees / np.bincount(pieces, degrees)[pieces])[
        :, None
    ]
    if len(largest) == count:
        return Spectrum(np.zeros(count), flat)
    values, vectors = _smallest(A, count)
    values[: len(largest)], vectors[:, : len(largest)] = 0, flat
    return Spectrum(values, vectors)


def _smallest(A: sparse.csr_array, count: int) -> tuple[Array, Array]:
    """Of I - A, by subspace iteration with Chebyshev's filter (Zhou and Saad 2007).

    Unlike Lanczos it finds repeated eigenvalues, and it needs no factors, which fill in.
    """
    n, size = A.shape[0], -(-(count + SPARE) // WHOLE) * WHOLE
    if n <= 3 * size:
        values, vectors = np.linalg.eigh(np.eye(n) - A.toarray())
        return values[:count], vectors[:, :count]
    graph = A.indptr.astype(np.uint64), A.indices.astype(np.uint64), A.data
    X, cut, before = np.random.default_rng(0).random((n, size)) - 0.5, 0.2, np.inf
    for _ in range(MOST_ROUNDS):
        degree = min(math.ceil(GROWTH / math.acosh((2 + cut) / (2 - cut))), MOST_PRODUCTS)
        X, LX = _filtered(*graph, X, cut, degree)
        squares, axes = np.linalg.eigh(X.T @ X)
        axes /= np.sqrt(np.maximum(squares, 1e-15 * squares[-1]))
        values, turn = np.linalg.eigh(axes.T @ (X.T @ LX) @ axes)
        X, last = X @ (axes @ turn), values[count - 1]
        # Either the cut lay between the wanted values and the rest, or they have stopped falling.
        if last < NEAR * cut < values[-1] or before - last < SETTLED * last + 1e-7:
            break
        before, cut = last, min(max(values[-1], 1e-6), 1.5)
    return values[:count].clip(0), X[:, :count]


@kernel
def _filtered(
    starts: Array, others: Array, weights: Array, X: Array, cut: float, degree: int
) -> tuple[Array, Array]:
    """Y = T(L) X for the Chebyshev polynomial that is small from the `cut` to 2. And L Y."""
    (n, size), half = X.shape, 1 - cut / 2
    now, before = buffer(n, size), buffer(n, size)
    for i in range(n):
        for j in range(0, size, LANES):
            store(now, i, j, load(X, i, j))
    for step in range(degree + 1):
        # The recurrence is in (A + cut / 2) / half, and the last step gives (I - A) Y.
        factor, shift = (1 + (step > 0)) / half, cut / 2
        if step == degree:
            factor, shift = -1.0, -1.0
        for i in range(n):
            for j in range(0, size, LANES):
                total = times(load(now, i, j), shift)
                for link in range(starts[i], starts[i + 1]):
                    total = fma(weights[link], load(now, np.intp(others[link]), j), total)
                older = times(load(before, i, j), 1.0 if step < degree else 0.0)
                store(before, i, j, minus(times(total, factor), older))
        now, before = before, now
    return before, now
