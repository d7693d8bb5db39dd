"""Starts for a fit with neighbours: partitions of the rows' neighbourhood averages.

Averaging shrinks the noise within a region and keeps the differences between regions, so a
mixture finds regions there that it cannot see in single rows.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr, logsumexp

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.likelihood import PointEstimate
from copulavb.components.passes import logits
from copulavb.components.summary import Summary, side_by_side, summary_of_labels
from copulavb.data.graph import Graph
from copulavb.data.rows import Chunk, Rows, frozen
from copulavb.data.scaling import unscaled
from copulavb.inference.climbing import Fit, Stopping, climb
from copulavb.inference.neighbours.correlation import (
    agreeing_directions,
    misfit,
    rows_worth_one,
    without_means,
)
from copulavb.inference.neighbours.neighbourhood import Neighbourhood
from copulavb.inference.neighbours.trials import last_slope, sizes_for
from copulavb.inference.starts import kmeans
from copulavb.labels.discriminant import Discriminant
from copulavb.margins.encoding import Margins

STEPS = (3, 10)  # of averaging, for narrow regions and for wide ones
AVERAGED_ROWS = 10  # about as many as a narrow average is worth
SAMPLE_ROWS = 4000
PASSES = 20
FEWEST_DIRECTIONS = 15  # past these, only those in which neighbours agree are kept
SIZE_CAP = 0.1  # as a share of the mean cluster's rows; see `_merged`
OVERLAP_COST, OVERLAP_PRICE = 7.0, 5.0  # of a nat of entropy: in nats, and in components
PRICE = 0.25  # of a region, in nats a row
SLICES, SHARE = 5.0, 0.4  # but at most so many slices' worth, or this share of the best rate


def tame_points(margins: Margins, boxes: Array, chunk: Chunk) -> Array:
    """Rows as points, with NaN for gross cells and rows of no weight, which must steer nothing."""
    Z = margins.points(chunk.X)
    Z[chunk.weights == 0] = np.nan
    cells = Z[:, : margins.D]
    for low, high in boxes[:1]:
        cells[(cells < low) | (cells > high)] = np.nan
    return Z


class Averages:
    """Tied mixtures, fitted by EM to a sample of the averages over `steps` steps."""

    def __init__(self, graph: Graph, Z: Array, steps: int, sample: Array) -> None:
        self.values, self.sample = frozen(graph.averaged(Z, steps)), sample
        self.rows = Rows(self.values[sample], unscaled(Z.shape[1]), n_jobs=1, complete=True)
        self.family = Family("tied", 1e-4 * self.values.var(0) + 1e-12)

    def fitted(self, labels: Array, K: int, passes: int) -> PointEstimate:
        """From a partition of the sample."""
        summary = summary_of_labels(self.rows.X, np.ones(len(labels)), labels, K, self.family)
        return self.refined(summary, passes)

    def refined(self, summary: Summary, passes: int) -> PointEstimate:
        stopping = Stopping(passes, 2e-4 * len(self.rows), plain_passes=passes)
        return climb(self.rows, Fit(PointEstimate(self.family, summary)), stopping).q

    def logits(self, state: PointEstimate, index: Array | slice = slice(None)) -> Array:
        return logits(self.values[index], self.rows.scaling, state.terms)[:, :-1]


class Regions:
    """Partitions of scaled rows Z, in which NaN marks the cells that should steer nothing."""

    def __init__(self, graph: Graph, Z: Array, order: Array, rng: np.random.Generator) -> None:
        self.graph, self.rng, self.sample, self.seen = graph, rng, order[:SAMPLE_ROWS], Z
        self.filled = graph.filled(Z)
        self.axes = agreeing_directions(graph, self.filled, FEWEST_DIRECTIONS)
        self.Z = self.filled @ self.axes

    @cached_property
    def scales(self) -> list[Averages]:
        return [Averages(self.graph, self.Z, steps, self.sample) for steps in STEPS]

    @cached_property
    def views(self) -> list[Array]:
        """Two linear maps for k-means, which stretch the directions in which neighbours agree.

        One scales the user's columns by the differences between neighbours. The other does so
        for the principal axes of those differences, whichever way the columns are mixed.
        """
        local = self.filled - self.graph.averaged(self.filled, 1)
        noise = local.T @ local / len(local) + np.diag(1e-2 * self.filled.var(0) + 1e-12)
        columns = (self.Z - self.Z.mean(0)).T @ self.filled / len(local)
        variances, axes = np.linalg.eigh(self.axes.T @ noise @ self.axes)
        return [columns * noise.diagonal() ** -0.5, axes / np.sqrt(variances)]

    def partitions(self, K: int, repeats: int) -> Iterator[Array]:
        """Labels for all rows: from K centres, and from 2K merged down in two ways.

        Each repeat does so at every scale and in every view. With 0 it is done in one view.
        """
        ones = np.ones(len(self.sample))
        kinds = list(product(self.scales, self.views))
        for scale, view in kinds * repeats or kinds[1::2]:
            points = scale.rows.X @ view
            many = scale.fitted(kmeans(points, ones, 2 * K, self.rng), 2 * K, PASSES)
            states = [scale.fitted(kmeans(points, ones, K, self.rng), K, PASSES)]
            for cap in (np.inf, SIZE_CAP * len(ones) / K):
                states.append(scale.refined(_merged(many, K, cap), PASSES))
            yield from (scale.logits(state).argmax(1) for state in states)

    def residuals(self, r: Array) -> Array:
        return without_means(self.seen, r) @ self.axes

    def misfit(self, r: Array) -> float:
        return misfit(self.graph, self.residuals(r))

    def discriminant(self, labels: Array, K: int) -> Discriminant:
        """For single rows, with the covariance of the narrow averages within these clusters."""
        V, r = self.scales[0].values, np.eye(K)[labels]
        means = r.T @ V / np.maximum(r.sum(0), 1)[:, None]
        residuals = V - means[labels]
        covariance = residuals.T @ residuals / len(V) + np.diag(self.scales[0].family.blur)
        slopes = np.linalg.solve(AVERAGED_ROWS * covariance, means.T)
        return Discriminant(self.axes @ slopes, -(means * slopes.T).sum(1) / 2, 0)

    def _tightness(self, labels: Array, K: int) -> tuple[float, float]:
        """The log-likelihood of the narrow averages, and their memberships' entropy, for a row."""
        scale = self.scales[0]
        values = scale.logits(scale.fitted(labels[self.sample], K, 2), self.sample)
        evidence = logsumexp(values, axis=1, keepdims=True)
        return float(evidence.mean()), float(entr(np.exp(values - evidence)).sum(1).mean())

    def separation(self, labels: Array, K: int) -> float:
        """How tight and distinct the clusters are, in nats a row.

        The entropy is high where a boundary cuts through a gradual change.
        """
        likelihood, entropy = self._tightness(labels, K)
        return likelihood - OVERLAP_COST * entropy

    def count(self, near: Neighbourhood, most: int) -> tuple[int, dict[int, float]]:
        """How many regions the averages show, and each K's score a row, after its price.

        Averages of Gaussian noise are Gaussian however it is correlated, and so gain nothing.
        But slices of a curved drift gain as log K, so a price in proportion to their gain would
        give every table the same K. It is fixed, unless there is little drift or all regions are
        faint.
        """
        N, D = self.Z.shape
        one = np.zeros(N, int)
        found = {
            K: np.array(
                [self._tightness(p, K) for p in (self.partitions(K, 0) if K > 1 else [one])]
            )
            for K in sizes_for(N)
        }
        scores = {K: float(pairs[:, 0].max()) for K, pairs in found.items()}
        tau = rows_worth_one(near, self.scales[0].values, one)
        rate = max((score - scores[1]) / (K - 1) for K, score in scores.items() if K > 1)
        by_chance = (D + 1) * tau / N / 2
        price = max(min(PRICE, SLICES * last_slope(scores), SHARE * rate), by_chance)
        worth = {K: (pairs @ [1, -price * OVERLAP_PRICE]).max() for K, pairs in found.items()}
        priced = {K: float(value - price * K) for K, value in worth.items() if most >= K}
        return max(priced, key=priced.__getitem__), priced


def _merged(state: PointEstimate, K: int, cap: float) -> Summary:
    """Merge the closest pair of components until K are left.

    With no `cap` the cost is Ward's, which favours clusters of equal size. With one, sizes above
    it do not count, so that a large region cut in two is rejoined before a small one is lost.
    """
    while state.K > K:
        summary, n = state.summary, state.summary.count + 1e-9
        means = summary.mean @ state.whitener[0, 0].T
        cost = cdist(means, means, "sqeuclidean") * np.minimum(1 / np.add.outer(1 / n, 1 / n), cap)
        np.fill_diagonal(cost, np.inf)
        pair = list(divmod(int(cost.argmin()), state.K))
        rest = np.delete(np.arange(state.K), pair)
        state = state.updated(side_by_side([summary.take(rest), summary.take(pair).merged()]))
    return state.summary
