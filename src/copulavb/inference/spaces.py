"""The spaces in which clusters are sought: one sample of the rows, through several margins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh

from copulavb.arrays import Array
from copulavb.data.threads import unshared_property
from copulavb.inference.kmeans import kmeans
from copulavb.inference.ruler import Ruler
from copulavb.inference.spectral import FEW_VECTORS, Spectrum, nearest, spectrum_of
from copulavb.inference.starts import principal_scores
from copulavb.inference.view import View

NEIGHBOURS, MOST_AXES = 10, 30
THREADED_CELLS = 8000


@dataclass(frozen=True)
class Space:
    name: str
    view: View
    guess: Array  # a partition of the sample, within whose parts cells are filled and whitened
    home: View | None = None  # through which its partitions become models, if not `view`

    @property
    def whitened(self) -> bool:
        return self.name == "fisher"

    @property
    def n_jobs(self) -> int | None:
        """In a small sample, threads would only wait for each other's Python."""
        view = self.view
        cells = len(view.Z) * (view.margins.D + len(view.margins.categories) + 4)
        return view.sample.n_jobs if cells > THREADED_CELLS else 1

    @property
    def comparable(self) -> bool:
        """Whether its bounds are of the same cells as the main space's, and so can be compared."""
        return self.name in ("untransformed", "transformed", "fisher")

    @cached_property
    def rows(self) -> Array:
        """The sample's rows, with each that is tied listed as often as it occurs."""
        return np.arange(len(self.guess)).repeat(self._times)

    @cached_property
    def _times(self) -> Array:
        return np.maximum(self.view.sample.weights.round(), 1).astype(int)

    @cached_property
    def weights(self) -> Array:
        return (self.view.sample.weights / self._times)[self.rows]

    @cached_property
    def ordinary(self) -> Array:
        """The weights, with next to none for gross rows."""
        return self.weights * np.where(self.view.gross[self.rows], 1e-200, 1)

    @unshared_property
    def points(self) -> Array:
        """Of `rows`, on their principal axes. Each cell is drawn from its interval."""
        view, rng = self.view, np.random.default_rng(0)
        copies = view.take(self.rows, self.weights) if len(self.rows) > len(view.Z) else view
        points = copies.scattered.clip(-1e6, 1e6)
        labels = self.guess[self.rows]
        for d in np.flatnonzero(np.isnan(points).any(0)):  # at the mean, they would be a cluster
            holes = np.isnan(points[:, d])
            for k in np.unique(labels[holes]):
                here = labels == k
                seen = points[~holes & (here | ~here[~holes].any()), d]
                points[holes & here, d] = rng.choice(seen, (holes & here).sum()) if len(seen) else 0
        points = points + 1e-4 * rng.standard_normal(points.shape)  # which breaks ties evenly
        weights = self.ordinary
        points -= weights @ points / weights.sum()
        scores, variances = principal_scores(points, weights)
        order = np.argsort(-variances)[:MOST_AXES]
        scores, variances = scores[:, order], variances[order]
        return _fisher(scores, variances, labels, weights) if self.whitened else scores

    @unshared_property
    def links(self) -> tuple[Array, Array]:
        """From each point to its nearest others: their distances and their numbers."""
        return nearest(self.points, min(NEIGHBOURS, max(len(self.points) // 8, 2)))

    @unshared_property
    def _spectrum(self) -> Spectrum:
        return spectrum_of(*self.links, FEW_VECTORS)

    @unshared_property
    def ruler(self) -> Ruler:
        return Ruler(self.points, self.weights, self.links[1])

    @cached_property
    def measured(self) -> dict[Any, Any]:
        """What has been measured here, by the candidates' keys."""
        return {}

    def partitions(
        self, method: str, counts: Sequence[int], tries: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Labels of the sample's rows by "kmeans" or "spectral", for each of these rising K."""
        spectrum = None
        if method == "spectral" and counts:
            few = counts[-1] <= FEW_VECTORS
            spectrum = self._spectrum if few else spectrum_of(*self.links, counts[-1])
        for K in counts:
            if spectrum:
                labels = spectrum.partition(K, tries, rng)
            else:
                labels = kmeans(self.points, self.ordinary, K, rng, tries)
            if len(self.rows) > len(self.guess):  # copies of a row may have parted
                votes = np.bincount(self.rows * K + labels, None, len(self.guess) * K)
                labels = votes.reshape(-1, K).argmax(1)
            yield labels


def main_of(spaces: Sequence[Space]) -> Space:
    """The transformed columns, if any column has a transform."""
    return next((space for space in spaces if space.name == "transformed"), spaces[0])


def _fisher(scores: Array, variances: Array, labels: Array, weights: Array) -> Array:
    """Whitened within the parts. Each axis is scaled by the share of it that lies between them."""
    members = (labels == np.unique(labels)[:, None]) * weights
    means = members @ scores / members.sum(1, keepdims=True)
    between = (means.T * members.sum(1)) @ means / weights.sum()
    # The ridge stops an axis along which the parts are thin from outweighing all the others.
    ratios, axes = eigh(between, np.diag(1.02 * variances + 0.01 * variances.mean()) - between)
    return scores @ axes * np.sqrt(np.maximum(ratios / (1 + ratios), 0.05)) / 3
