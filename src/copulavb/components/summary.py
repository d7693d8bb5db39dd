"""All that the parameter updates need to know about the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family, diagonal, outer


@dataclass(frozen=True)
class Summary:
    """Moments of the rows in scaled units, weighted by responsibility r and Student-t weight u."""

    count: Array  # (K,): sum r
    mass: Array  # (K,): sum r u, which is the count for Gaussians
    mean: Array  # (K, D)
    scatter: Array  # (K, B, d, d), about the mean, with the rounding noise added
    outliers: float = 0.0  # the background's count
    # The part of the bound that does not involve the parameters: the entropy H of r and of
    # missing cells, the terms in u, the background's density, and sum r log_prior if given.
    local: float = 0.0
    evidence: float = 0.0  # sum_n logsumexp_k of the logits in the pass that made this summary

    def take(self, components: Sequence[int] | Array) -> "Summary":
        """Some of the components. Like the other edits, it is a start with no bound of its own."""
        k = np.asarray(components, dtype=int)
        return Summary(self.count[k], self.mass[k], self.mean[k], self.scatter[k], self.outliers)

    def merged(self) -> "Summary":
        """All the components as one."""
        mass = self.mass.sum(keepdims=True)
        mean = self.mass[None] @ self.mean / np.maximum(mass, 1e-300)
        between = self.mass[:, None, None, None] * outer(self.mean - mean, self.scatter.shape[1:3])
        scatter = (self.scatter + between).sum(0, keepdims=True)
        return Summary(self.count.sum(keepdims=True), mass, mean, scatter, self.outliers)


def side_by_side(parts: Sequence[Summary]) -> Summary:
    """The components of all the parts, with the first part's background."""
    fields = zip(*((p.count, p.mass, p.mean, p.scatter) for p in parts), strict=True)
    count, mass, mean, scatter = map(np.concatenate, fields)
    return Summary(count, mass, mean, scatter, parts[0].outliers)


def summary_of_labels(Z: Array, weights: Array, labels: Array, K: int, family: Family) -> Summary:
    """A start from a partition of scaled, complete rows. Label -1 is the background."""
    B, d = family.blocks
    count = np.bincount(labels + 1, weights, K + 1)
    mean, scatter = np.zeros((K, B * d)), np.zeros((K, B, d, d))
    for k in np.flatnonzero(count[1:]):
        member = labels == k
        z, w = Z[member], weights[member]
        mean[k] = w @ z / count[k + 1]
        y = ((z - mean[k]) * np.sqrt(w)[:, None]).T.reshape(B, d, -1)
        scatter[k] = y @ y.mT
    diagonal(scatter)[...] *= 1 + 1e-12  # outweighs rounding errors, so it stays definite
    diagonal(scatter)[...] += count[1:, None, None] * family.noise.reshape(B, d)
    return Summary(count[1:], count[1:], mean, scatter, float(count[0]))
