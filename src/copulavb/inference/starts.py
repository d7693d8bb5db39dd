"""Partitions to start from. They differ in kind, since ten of one kind fail in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward

from copulavb.arrays import Array
from copulavb.inference.kmeans import kmeans, lloyd
from copulavb.inference.view import View

FLAT, MOST_FLAT = 2.4, 4
WARD_ROWS = 400  # Ward's linkage is quadratic, so it sees this many rows, or 15 a cluster

# (method, whitening): 0 is the scaled columns, 1 gives every principal axis unit variance.
KINDS = [("ward", 0.5), ("kmeans", 1), ("ward", 0), ("ward", 1), ("kmeans", 0.5), ("kmeans", 0)]


def draw(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Indices drawn with replacement, in proportion to `weights`."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, rng.random(size) * cumulative[-1])


class _Linkage:
    """Ward's, extended from a sample to the nearest centroid if rows are many."""

    def __init__(self, Z: Array, weights: Array, size: int, rng: np.random.Generator) -> None:
        self.Z, self.weights = Z, weights
        self.few = np.arange(len(Z)) if len(Z) <= size else np.unique(draw(weights, size, rng))
        self.tree = ward(Z[self.few]) if len(self.few) > 1 else None

    def labels(self, K: int, rng: np.random.Generator) -> Array:
        Z, weights, few = self.Z, self.weights, self.few
        if len(few) <= K:
            return kmeans(Z, weights, K, rng)
        labels = fcluster(self.tree, K, "maxclust") - 1
        if len(few) == len(Z):
            return labels
        members = (labels == np.unique(labels)[:, None]) * weights[few]
        return lloyd(Z, weights, members @ Z[few] / members.sum(1, keepdims=True), steps=0)


def principal_scores(Y: Array, weights: Array) -> tuple[Array, Array]:
    """Centred rows on their principal axes, and the variance along each."""
    scaled = Y * np.sqrt(weights / weights.sum())[:, None]
    if len(Y) < Y.shape[1]:
        _, values, axes = np.linalg.svd(scaled, full_matrices=False)
        return Y @ axes.T, values**2
    variances, axes = np.linalg.eigh(scaled.T @ scaled)
    return Y @ axes, variances


@dataclass(frozen=True)
class _Space:
    Z: Array
    weights: Array

    @cached_property
    def principal(self) -> tuple[Array, Array]:
        centred = self.Z - self.weights @ self.Z / self.weights.sum()
        scores, variances = principal_scores(centred, self.weights)
        # Whitening must not blow up axes that hold only rounding error.
        return scores, np.maximum(variances, 1e-6 * variances.max() + 1e-300)


class Starts:
    """Partitions of a view's sample. Gross rows get label -1, so they cannot steer a start."""

    def __init__(self, view: View, rng: np.random.Generator) -> None:
        self.rng, self._view, self._linkages = rng, view, dict[tuple[int, int], _Linkage]()
        self.ordinary = ~view.gross if (~view.gross).sum() > 2 else np.ones(len(view.Z), bool)
        Z, self.weights = view.points[self.ordinary], view.sample.weights[self.ordinary]
        self.every_column = self.numbers = _Space(Z, self.weights)
        if 0 < view.margins.D < Z.shape[1]:
            self.numbers = _Space(Z[:, : view.margins.D], self.weights)

    @cached_property
    def flat_columns(self) -> Array:
        """The few whose kurtosis less squared skewness is least, if it is well under a Gaussian's.

        That is 3 for a Gaussian, 1.8 for many clusters in a row, and 1 for two points.
        """
        D, share = self._view.margins.D, self.weights / self.weights.sum()
        Y = self.numbers.Z[:, : D * (D > 2)]
        Y = Y - share @ Y
        Y /= np.sqrt(share @ Y**2) + 1e-100
        flatness = share @ (Y * Y) ** 2 - (share @ (Y * Y * Y)) ** 2
        order = np.argsort(flatness, kind="stable")[:MOST_FLAT]
        return order[flatness[order] < FLAT]

    def along_columns(self, K: int) -> Iterator[Array]:
        """Partitions of the flat columns together, and for few clusters of the flattest alone."""
        flat = self.flat_columns
        for count in sorted({len(flat), min(len(flat), K <= 4)} - {0, self._view.margins.D}):
            labels, Z = np.full(len(self.ordinary), -1), self.numbers.Z[:, flat[:count]]
            labels[self.ordinary] = kmeans(Z, self.weights, K, self.rng, 2)
            yield labels

    def partition(self, K: int, number: int) -> Array:
        """The partition of the `number`th kind. After each kind once, k-means takes over."""
        if K == 1:
            return np.where(self.ordinary, 0, -1)
        method, whitening = KINDS[number % len(KINDS)]
        # Every method cuts along a category's levels first, so half of the starts go without them.
        space = self.every_column if number % 2 else self.numbers
        Z = space.Z
        if whitening:
            scores, variances = space.principal
            Z = scores / variances ** (whitening / 2)
        labels, key = np.full(len(self.ordinary), -1), (number, max(WARD_ROWS, 15 * K))
        if method == "ward" and number < len(KINDS):
            if key not in self._linkages:
                self._linkages[key] = _Linkage(Z, self.weights, key[1], self.rng)
            labels[self.ordinary] = self._linkages[key].labels(K, self.rng)
        else:
            labels[self.ordinary] = kmeans(Z, self.weights, K, self.rng)
        return labels
