"""Weighted k-means.

scikit-learn's runs on OpenMP, which hangs a forked child and varies with the threads, and a search
needs hundreds of them, each in less time than that takes to start.
"""

import math

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.lanes import buffer, four_distances, transposed
from copulavb.data.rows import frozen
from copulavb.native import LANES, fma, if_less, load, repeated, store, sum_of, times

STEPS = 12
_NO_CENTRES, _NO_DRAWS = np.empty((0, 0)), np.empty((1, 0, 0))


def lloyd(Z: Array, weights: Array, centres: Array, steps: int = STEPS) -> Array:
    """Labels from these `centres`."""
    return _tightest(frozen(Z), frozen(weights), np.array(centres, order="C"), _NO_DRAWS, steps)


def kmeans(Z: Array, weights: Array, K: int, rng: np.random.Generator, tries: int = 1) -> Array:
    """Labels from greedy k-means++ seeds: the tightest of some `tries`."""
    draws = rng.random((tries, K, 2 + int(math.log(K))))
    return _tightest(frozen(Z), frozen(weights), _NO_CENTRES, draws, STEPS)


@kernel
def _tightest(X: Array, weights: Array, given: Array, draws: Array, steps: int) -> Array:
    Z, best, most = transposed(X), np.zeros(0, np.int64), -np.inf
    for attempt in range(len(draws)):
        centres = given if len(given) else _seeds(X, Z, weights, draws[attempt])
        labels, between = _lloyd(X, Z, weights, centres, steps)
        if between > most or not attempt:
            best, most = labels, between
    return best


@kernel
def _seeds(X: Array, Z: Array, weights: Array, draws: Array) -> Array:
    """Each is the best of a few rows, which are drawn by their squared distance from the others."""
    (K, trials), (n, D), size = draws.shape, X.shape, Z.shape[1]
    centres, tried, room = np.zeros((K, D)), np.zeros((trials, D)), buffer(trials + 5, size)
    chances, cumulative = room[-1], np.zeros(size // LANES + 1)  # times the weights, like the rest
    for i in range(n):
        room[-2, i] = chances[i] = weights[i]
    for k in range(K):
        for j in range(0, size, LANES):
            cumulative[j // LANES + 1] = cumulative[j // LANES] + sum_of(load(room, trials + 4, j))
        count = trials if k else 1
        for t in range(count):
            left, i = draws[k, t] * cumulative[-1], 0
            while cumulative[i // LANES + 1] < left:
                i += LANES
            left -= cumulative[i // LANES]
            while chances[i] < left and i < n - 1:
                left, i = left - chances[i], i + 1
            for d in range(D):
                tried[t, d] = X[i, d]
        best, least = 0, np.inf
        for t in range(0, count, 4):
            for j in range(0, size, LANES):
                weight, before = load(room, trials + 3, j), load(room, trials + 4, j)
                for e, distance in enumerate(four_distances(tried, t, Z, j)):
                    own = times(distance, weight)
                    store(room, t + e, j, if_less(before, own, before, own) if k else own)
        for t in range(count):
            total = repeated(0.0)
            for j in range(0, size, LANES):
                total = fma(load(room, t, j), 1.0, total)
            if sum_of(total) < least:
                best, least = t, sum_of(total)
        for i in range(n):
            chances[i] = room[best, i]
        for d in range(D):
            centres[k, d] = tried[best, d]
    return centres


@kernel
def _lloyd(X: Array, Z: Array, weights: Array, centres: Array, steps: int) -> tuple[Array, float]:
    """The labels, and the sum of squares between the clusters, up to a constant."""
    (K, D), n, total, between = centres.shape, len(X), 0.0, 0.0
    labels, nearest = np.zeros(n, np.int64), buffer(1, Z.shape[1])
    count, sums = np.zeros(K + 1), np.zeros((K + 1, D))
    for i in range(n):
        total += weights[i]
    for step in range(steps + 1):
        for j in range(0, n, LANES):
            least, number = repeated(np.inf), repeated(0.0)
            for k in range(0, K, 4):
                for e, distance in enumerate(four_distances(centres, k, Z, j)):
                    number = if_less(distance, least, float(k + e), number)
                    least = if_less(distance, least, distance, least)
            store(nearest, 0, j, number)
        moved = between = 0.0
        for i in range(n):  # only the rows that move change the sums
            old, new = np.uint64(labels[i] if step else K), np.uint64(nearest[0, i])
            if old != new:
                moved, labels[i] = moved + weights[i], new
                count[old], count[new] = count[old] - weights[i], count[new] + weights[i]
                for d in range(D):
                    sums[old, d] -= weights[i] * X[i, d]
                    sums[new, d] += weights[i] * X[i, d]
        for k in range(K):
            for d in range(D if count[k] > 1e-12 * total else 0):
                centres[k, d] = sums[k, d] / count[k]
                between += sums[k, d] * centres[k, d]
        if step > 0 and moved <= total / 500:
            break
    return labels, between
