"""Fits as partitions of the rows: their labels, their order, and how far two of them agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.posterior import Posterior

SAME = 0.98  # partitions that agree on this share of the rows count once


def order_by_weight(q: Posterior) -> Array:
    """Components by falling weight. Equal weights go by the means, not by rounding error."""
    return np.lexsort([*q.gaussian.means.round(6).T[::-1], -q.weights.round(6)])


def numbered_by_weight(clusters: Array, weights: Array) -> Array:
    """The cluster of each component, with the heaviest cluster first."""
    first = np.unique(clusters, return_index=True)[1]
    return np.argsort(np.lexsort([first, -np.bincount(clusters, weights).round(6)]))[clusters]


def origins(before: Array, after: Array) -> Array:
    """The number that each cluster had, given two numberings of each component's cluster."""
    return before[np.unique(after, return_index=True)[1]]


def reordered(q: Posterior, order: Array) -> Posterior:
    """The same fit, with component k taken from `order[k]`."""
    s = q.summary
    return q.updated(replace(s.take(order), local=s.local, evidence=s.evidence))


def cross_table(a: Array, b: Array, weights: Array | None, size: int = 0) -> Array:
    """The weight of the rows that have each pair of labels. It is square, and at least `size`."""
    size = max(a.max() + 1, b.max() + 1, size)
    return np.bincount(a * size + b, weights, size * size).reshape(size, size)


def matching(a: Array, b: Array, weights: Array | None, K: int) -> tuple[Array, float]:
    """The order of b's K clusters that overlaps a's most, and the share of rows that then agree."""
    table = cross_table(a, b, weights, K)
    own, order = linear_sum_assignment(table, maximize=True)
    return order, float(table[own, order].sum() / table.sum())


def same_partition(a: Array, b: Array, weights: Array | None, K: int) -> bool:
    return matching(a, b, weights, K)[1] >= SAME


def agreements(partitions: Sequence[Array], weights: Array, first: int | None = None) -> Array:
    """The adjusted Rand index, in the limit of many rows, of the `first` partitions with all."""
    labels, share = np.array(partitions, np.int64), weights / weights.sum()
    both = _together(labels, share, first or len(labels))
    own = np.array([(sizes := np.bincount(row, share)) @ sizes for row in labels])
    left = own[: len(both), None]
    room = (left + own) / 2 - left * own
    return np.where(room > 1e-12, (both - left * own) / np.maximum(room, 1e-12), 1.0)


@kernel
def _together(labels: Array, share: Array, first: int) -> Array:
    """The chance that two rows share a cluster in both of two partitions."""
    (C, n), both = labels.shape, np.zeros((first, len(labels)))
    counts, cells = np.zeros(C, np.int64), np.zeros(n, np.int64)
    for a in range(C):
        for i in range(n):
            counts[a] = max(counts[a], labels[a, i] + 1)
    for a in range(first):
        for b in range(a, C):
            size = counts[a] * counts[b]
            table = np.zeros(4 * size)  # four copies, so that no row waits for the one before
            for i in range(n):
                cells[i] = 4 * (labels[a, i] * counts[b] + labels[b, i]) + (i & 3)
            for i in range(n):
                table[np.uint64(cells[i])] += share[i]
            for i in range(size):
                both[a, b] += (
                    table[4 * i] + table[4 * i + 1] + table[4 * i + 2] + table[4 * i + 3]
                ) ** 2
            if b < first:
                both[b, a] = both[a, b]
    return both


def key_of(labels: Array) -> int:
    """The same for equal partitions, however their parts are numbered."""
    last = np.zeros(labels.max(initial=0) + 2, int)  # with room for -1
    last[labels] = np.arange(len(labels))
    return hash(last[labels].tobytes())
