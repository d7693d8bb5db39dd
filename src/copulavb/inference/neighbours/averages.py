"""Starts for a fit with neighbours: partitions of what the rows around each row have on average.

Averaging shrinks the noise within a region and keeps the differences between regions, so a
mixture finds regions there that it cannot see in single rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.cluster.vq import vq
from scipy.ndimage import uniform_filter1d
from scipy.spatial.distance import cdist
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.passes import logits
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.components.summary import Summary, side_by_side, summary_of_labels
from copulavb.data.rows import Batch, Rows, frozen
from copulavb.data.scaling import unscaled
from copulavb.inference.kmeans import kmeans
from copulavb.inference.neighbours.correlation import agreeing_directions
from copulavb.inference.neighbours.neighbourhood import Neighbourhood
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.margins.encoding import Margins

# How far an average reaches: in steps of a graph, and in rows of a series
REACH = {"rows": (0, 1), "near": (1, 5), "narrow": (3, 15), "wide": (10, 45), "far": (25, 135)}
SAMPLE_ROWS = 3000
PASSES = 15
DIRECTIONS = 15  # past these, only those in which neighbours agree are kept
LEAST_SPREAD = 0.05  # of a scaled column, below which a neighbourhood is simply still
TYPES = 30
SIZE_CAP = 0.1  # as a share of the mean cluster's rows; see `_merged`


def tame_points(margins: Margins, boxes: Array, batch: Batch) -> Array:
    """Rows as points, with NaN for gross cells and rows of no weight, which must steer nothing."""
    Z = margins.points(batch.X)
    Z[batch.weights == 0] = np.nan
    cells = Z[:, : margins.D]
    for low, high in boxes[:1]:
        cells[(cells < low) | (cells > high)] = np.nan
    return Z


class Averages:
    """Of the scaled rows `seen`, in which NaN marks the cells that should steer nothing."""

    def __init__(self, near: Neighbourhood, seen: Array, rng: np.random.Generator) -> None:
        self.near, self.seen, self.rng = near, seen, rng
        self.sample, self.filled = near.order[:SAMPLE_ROWS], near.graph.filled(seen)
        self.axes = agreeing_directions(near.graph, self.filled, DIRECTIONS)
        self.Z = self.filled @ self.axes

    def averaged(self, values: Array, reach: str) -> Array:
        near, (steps, width) = self.near, REACH[reach]
        if not near.is_series:
            return near.graph.averaged(values, steps)
        out = np.empty_like(values)
        out[near.sequence] = uniform_filter1d(values[near.sequence], width, axis=0)
        return out

    def points(self, what: str, reach: str) -> Array:
        """(N, d): averages of the "columns" or the "axes", with their "spread", or of "types"."""
        if what == "types":  # the root evens out the noise in a share
            shares = np.sqrt(self.averaged(self._types, reach).clip(0))
            shares -= shares.mean(0)
            return shares @ np.linalg.eigh(shares.T @ shares)[1][:, -DIRECTIONS:]
        if what != "spread":
            return self.averaged(self.Z @ self._stretches[what], reach)
        values = self.filled if self.filled.shape == self.Z.shape else self.Z
        mean, square = self.averaged(values, reach), self.averaged(values**2, reach)
        return np.c_[mean, np.log(np.sqrt(np.maximum(square - mean**2, 0)) + LEAST_SPREAD)]

    @cached_property
    def _stretches(self) -> dict[str, Array]:
        """Two linear maps for k-means, which stretch the directions in which neighbours agree.

        One scales the user's columns by the differences between neighbours. The other does so
        for the principal axes of those differences, whichever way the columns are mixed.
        """
        local = self.filled - self.near.graph.averaged(self.filled, 1)
        noise = local.T @ local / len(local) + np.diag(1e-2 * self.filled.var(0) + 1e-12)
        columns = (self.Z - self.Z.mean(0)).T @ self.filled / len(local) * noise.diagonal() ** -0.5
        left, lengths, _ = np.linalg.svd(columns, full_matrices=False)
        variances, axes = np.linalg.eigh(self.axes.T @ noise @ self.axes)
        return {"columns": left * lengths, "axes": axes / np.sqrt(variances)}

    @cached_property
    def _types(self) -> Array:
        """(N, TYPES): each row's memberships of many small clusters, such as types of cell.

        They go by a row's direction, since its length is often a mere matter of size.
        """
        Z = self.filled / np.sqrt((self.filled**2).mean(1, keepdims=True) + LEAST_SPREAD)
        distances = cdist(Z, self._centres(Z[self.sample], TYPES), "sqeuclidean")
        return softmax(-distances / (distances.min(1).mean() + 1e-9), axis=1)

    def _centres(self, points: Array, K: int) -> Array:
        labels = kmeans(points, np.ones(len(points)), K, self.rng)
        return np.array([points[labels == k].mean(0) for k in np.unique(labels)])

    def partitions(self, what: str, reach: str, how: str, counts: Sequence[int]) -> Iterator[Array]:
        """Labels of all rows for each K, from the most down: by "kmeans", "ward" or "capped".

        The last two merge the components of a tied mixture that starts with twice too many.
        """
        points = frozen(self.points(what, reach))
        if how == "kmeans":
            yield from (vq(points, self._centres(points[self.sample], K))[0] for K in counts[::-1])
            return
        rows, state = self._mixture(points, 2 * counts[-1])
        for K in counts[::-1]:
            cap = SIZE_CAP * len(rows) / K if how == "capped" else np.inf
            while state.K > K:
                state = _merged(state, cap)[0]
            state = _refined(rows, state.family, state.summary)
            yield logits(Batch(points, rows.scaling), state.terms)[:, :-1].argmax(1)

    def clearest(self, fewest: int, most: int) -> int:
        """The K in this range at which the cost of merging jumps most."""
        state, costs = self._mixture(frozen(self.points("axes", "near")), 3 * most // 2)[1], {}
        while fewest <= state.K:
            state, costs[state.K + 1] = _merged(state, np.inf)
        return max(range(fewest, most + 1), key=lambda K: costs[K] / (costs[K + 1] + 1e-9))

    def _mixture(self, points: Array, K: int) -> tuple[Rows, Posterior]:
        rows = Rows(points[self.sample], unscaled(points.shape[1]), n_jobs=1, complete=True)
        family, ones = Family("tied", 1e-4 * points.var(0) + 1e-12), np.ones(len(rows))
        labels = kmeans(rows.X, ones, K, self.rng)
        return rows, _refined(rows, family, summary_of_labels(rows.as_batch, labels, K, family))


def _refined(rows: Rows, family: Family, summary: Summary) -> Posterior:
    stopping = Stopping(PASSES, 1e-3 * len(rows), plain_passes=PASSES)
    return optimise(rows, Fit(first_posterior(family, summary, None)), stopping).q


def _merged(state: Posterior, cap: float) -> tuple[Posterior, float]:
    """With the closest pair of components as one, and what that cost.

    With no `cap` the cost is Ward's, which favours clusters of equal size. With one, sizes above
    it do not count, so that a large region cut in two is rejoined before a small one is lost.
    """
    summary, n = state.summary, state.summary.count + 1e-9
    means = summary.mean @ state.gaussian.whitener[0, 0].T
    cost = cdist(means, means, "sqeuclidean") * np.minimum(1 / np.add.outer(1 / n, 1 / n), cap)
    np.fill_diagonal(cost, np.inf)
    pair = list(divmod(int(cost.argmin()), state.K))
    rest = np.delete(np.arange(state.K), pair)
    merged = side_by_side([summary.take(rest), summary.take(pair).merged()])
    return state.updated(merged), float(cost.min())
