"""All that the parameter updates need to know about the rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.covariance import outer
from copulavb.components.family import Family
from copulavb.components.lanes import add_products, buffer
from copulavb.data.rows import Batch, frozen

_GATHERED = 48


@dataclass(frozen=True)
class Summary:
    """The statistics of every likelihood, weighted by responsibility r and Student-t weight u.

    The Gaussians' are centred moments in scaled units, and all the others are plain sums.
    """

    count: Array  # (K,): sum r
    mass: Array  # (K,): sum r u, which is the count for Gaussians
    mean: Array  # (K, D)
    scatter: Array  # (K, B, d, d), about the mean, with the cells' variances and the floor added
    tallies: Array  # (K, L): sum r, for each level of each category
    others: tuple[Array, ...] = ()  # (K, any) for each further likelihood
    outliers: float = 0.0  # the background's count
    # The part of the bound that does not involve the parameters: the entropy H of r and of
    # missing cells, the terms in u, the background's density, and sum r log_prior if given.
    local: float = 0.0
    evidence: float = 0.0  # sum_n logsumexp_k of the logits in the pass that made this summary

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Each has a first axis over the components."""
        return self.count, self.mass, self.mean, self.scatter, self.tallies, *self.others

    @property
    def moments(self) -> tuple[Array, Array, Array, Array]:
        return self.count, self.mass, self.mean, self.scatter

    def like(self, arrays: Iterable[Array], outliers: float | None = None) -> "Summary":
        """With other `arrays`. Like every edit, it is a start with no bound of its own."""
        count, mass, mean, scatter, tallies, *others = arrays
        outliers = self.outliers if outliers is None else outliers
        return Summary(count, mass, mean, scatter, tallies, tuple(others), outliers)

    def plus_local(self, nats: float) -> "Summary":
        return replace(self, local=self.local + float(nats))

    def take(self, components: Sequence[int] | Array) -> "Summary":
        k = np.asarray(components, dtype=int)
        return self.like([array.take(k, 0) for array in self.arrays])

    def times(self, factor: float) -> "Summary":
        """Of so many copies of each row."""
        return self.like(a if a is self.mean else factor * a for a in self.arrays)

    def merged(self) -> "Summary":
        """All the components as one."""
        count, mass, _, scatter, *sums = (array.sum(0, keepdims=True) for array in self.arrays)
        mean = self.mass[None] @ self.mean / np.maximum(mass, 1e-300)
        between = self.mass[:, None, None, None] * outer(self.mean - mean, scatter.shape[1:3])
        return self.like([count, mass, mean, scatter + between.sum(0), *sums])

    def grouped(self, groups: Array) -> "Summary":
        """One component for each value of `groups`, (K,)."""
        members = (np.flatnonzero(groups == g) for g in range(groups.max() + 1))
        return side_by_side([self.take(index).merged() for index in members])


def side_by_side(parts: Sequence[Summary]) -> Summary:
    """The components of all the parts, with the first part's background."""
    return parts[0].like(map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))


def pooled(summaries: Sequence[Summary]) -> Summary:
    """Of all the rows, from those of separate rows under the same components."""
    K = len(summaries[0].count)
    summary = side_by_side(summaries).grouped(np.tile(np.arange(K), len(summaries)))
    outliers, local = sum(s.outliers for s in summaries), sum(s.local for s in summaries)
    return replace(summary, outliers=outliers, local=local)


def summary_of_labels(batch: Batch, labels: Array, K: int, family: Family) -> Summary:
    """A start from a partition. Label -1 is the background.

    The batch's Gaussian cells are scaled already, and have no gaps.
    """
    (B, d), weights = family.covariance.blocks, batch.row_weights
    count, mean, scatter = np.zeros(K), np.zeros((K, B * d)), np.zeros((K, B * d, d))
    tallies = np.zeros((K, len(family.levels.shares)))
    given = frozen(batch.X), frozen(weights), frozen(labels, np.int64), frozen(family.floor)
    outliers = _add_rows(*given, batch.scaling.categories, count, mean, scatter, tallies)
    others = tuple(
        part.statistics(block, (labels[:, None] == np.arange(K)) * weights[:, None])
        for part, block in zip(family.others, batch.blocks, strict=True)
    )
    return Summary(count, count, mean, scatter.reshape(K, B, d, d), tallies, others, outliers)


@kernel
def _add_rows(
    Z: Array,
    weights: Array,
    labels: Array,
    floor: Array,
    C: int,
    count: Array,
    mean: Array,
    scatter: Array,
    tallies: Array,
) -> float:
    (K, D, width), outliers = scatter.shape, 0.0
    for n in range(len(Z)):
        k, w = np.uint64(labels[n]), weights[n]
        if labels[n] < 0:
            outliers += w
        elif w > 0:
            count[k] += w
            share = w / count[k]
            for d in range(D):
                mean[k, d] += share * (Z[n, d] - mean[k, d])
            for c in range(2 * D, 2 * D + C):
                if Z[n, c] == Z[n, c]:
                    tallies[k, int(Z[n, c])] += w
    # Each component's centred rows gather until there are enough for a matrix product.
    Y, products = buffer(K * D, _GATHERED), np.zeros((K, D + 2, width + 1))
    squares, waiting = np.zeros((K, D)), np.zeros(K, np.int64)
    for n in range(len(Z) + K):
        last, k = n >= len(Z), np.uint64(labels[n] if n < len(Z) else n - len(Z))
        if not last and labels[n] >= 0:
            root, at, first = math.sqrt(weights[n]), np.uint64(waiting[k]), k * np.uint64(D)
            for d in range(D):
                Y[first + np.uint64(d), at] = y = root * (Z[n, d] - mean[k, d])
                # The small term outweighs rounding errors, so that the scatter stays definite.
                squares[k, d] += y * y * (1e-12 + (width == 1))
            for d in range(D if Z.shape[1] > D else 0):
                squares[k, d] += weights[n] * Z[n, np.uint64(D + d)]
            waiting[k] += 1
        if last or (labels[n] >= 0 and waiting[k] == _GATHERED):
            own = Y[np.int64(k) * D : (np.int64(k) + 1) * D]
            add_products(own[: D * (width > 1)], own, products[k], waiting[k], True)
            waiting[k] = 0
    for j in range(K):
        for d in range(D):
            for e in range(d + 1 if width > 1 else 0):
                scatter[j, d, e] = scatter[j, e, d] = products[j, d, e]
            scatter[j, d, min(d, width - 1)] += squares[j, d] + count[j] * floor[d]
    return outliers
