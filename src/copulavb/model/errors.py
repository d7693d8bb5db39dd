"""The standard errors of all that describes the clusters, by (33) to (35)."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.components.coordinates import Coordinates
from copulavb.components.passes import empty_rows, logits
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Rows
from copulavb.data.table import Table
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.inference.response import STEP, Point, Response
from copulavb.labels.known import Known
from copulavb.labels.prior import RowPrior
from copulavb.margins.categories import ticks_of
from copulavb.margins.encoding import Margins
from copulavb.model.estimates import Errors, Estimates, estimates_of
from copulavb.model.moments import moments_of_components
from copulavb.progress import expect, still, tracked

MOST_STATISTICS = 1200  # past this the correlations count as known, and then the labels too
MOST_NS, MOST_CELLS = 8e9, 4e7  # for all the passes, and for all that they say of each row
FEWEST_ROWS = 2000  # to which the sample is thinned to keep within those
LEAST_INFORMATION = 2e-4  # as a share of that with the labels known. Less does not identify
MOST_CONFUSED = 12  # clusters, for which outcomes allow for the fit's error. It takes K^4 numbers
POLISH = Stopping(300, 1e-6, learn=False)
NEGLIGIBLE = 1e-10  # of the weight behind an average. A row with less is left out of its error
_BLOCK_CELLS = 1 << 18
_LEAST = -600.0  # of a log probability, so that its products are not subnormal, which is slow


class Problem(NamedTuple):
    """A fit, and a sample of its rows.

    The sample's side arrays are the label prior's, any "known" labels and, under sampling weights,
    each row's own "weight" in the fit and its "whole" weight before trimming.
    """

    sample: Table
    margins: Margins
    q: Posterior
    clusters: Array  # of each component
    prior: RowPrior
    responds: bool  # only an optimum for independent rows does
    order: Array  # of the clusters among the prior's
    estimates: Estimates
    of_rows: bool  # whether the estimates are averages over rows, and not the point of a maximum
    covariance_type: str  # of the estimates
    inflation: float  # of every variance


class _Changes(NamedTuple):
    """Along each direction of the response."""

    information: Array  # I - J
    r: Array  # (directions, clusters, n)
    scores: Array  # (directions, n): of each row's log density
    estimates: Array  # (directions, clusters, any): those that are parameters


def errors_of(problem: Problem) -> Errors:
    expect("Working out the parameters' errors")
    coordinates, sample = _affordable(problem)
    total, margins = problem.q.summary.count.sum() + problem.q.summary.outliers, problem.margins
    weights = sample.weights * (total / sample.weights.sum())
    rows = Rows(margins.batch(sample.cells).X, margins.scaling, weights, sample.rows.n_jobs)
    rows, prior = replace(rows, sides=sample.sides), problem.prior
    if "known" in sample.sides:
        prior = prior.masked(Known(sample.sides["known"], problem.order[problem.clusters]))
    fit, changes = Point(problem.q, prior), None
    if coordinates is not None:
        with suppress(np.linalg.LinAlgError):  # a component has collapsed, and has no curvature
            polished = optimise(rows, Fit(*fit), POLISH)
            assert isinstance(polished.label_prior, RowPrior)
            fit = Point(polished.q, polished.label_prior)
            changes = _changes(problem, Response(rows, fit, Coordinates(fit.q, coordinates)))
    r = _of_each_row(rows, fit, problem.clusters)[0].T

    variances, weak = np.zeros((2, *np.hstack(problem.estimates).shape))
    propagate = _Propagation(changes, weights, sample, r)
    for k, columns, *influence in _influences(problem, sample, propagate.whole, r):
        variances[k, columns], weak[k, columns] = propagate.of_average(k, *influence)
        still()
    if problem.of_rows or changes is None:
        _pool(problem.estimates.like(variances).variances, problem)
    for k in range(len(variances) if changes else 0):
        assert changes is not None
        first = variances.shape[1] - problem.estimates.log_odds.shape[1] if problem.of_rows else 1
        slopes = changes.estimates[:, k, first:]
        variances[k, first:], weak[k, first:] = propagate.of_parameters(slopes)
    se, confusion = np.sqrt(problem.inflation * variances), propagate.of_confusion()
    return Errors(se, weak > variances / 2, bool(changes), confusion)


def _pool(variances: Array, problem: Problem) -> None:
    """In place, from the variances of each cluster's own variances to those of their averages."""
    if problem.covariance_type == "tied":
        variances[:] = problem.estimates.shares.T**2 @ variances
    elif problem.covariance_type == "spherical":
        variances[:] = (
            variances.sum(1, keepdims=True)
            / np.maximum((variances > 0).sum(1, keepdims=True), 1) ** 2
        )


def _affordable(problem: Problem) -> tuple[bool | None, Table]:
    """Whether correlations can vary, or None if nothing can respond; and the rows to use."""
    q, sample = problem.q, problem.sample
    (B, d), F = q.family.covariance.blocks, sample.X.shape[1]
    for correlations in (True, False) if problem.responds else ():
        squares = B * d * (d + 1) // 2 if correlations else q.D
        p = q.K * (1 + q.D + squares) + sum(sums.size for sums in q.summary.arrays[4:])
        cost = 4 * q.terms.cost + 40 * q.K + problem.of_rows * q.K * F // 10
        most = min(MOST_NS / (p * cost), MOST_CELLS / (p * q.K))
        if p <= MOST_STATISTICS and most >= min(FEWEST_ROWS, len(sample.X)):
            few = len(sample.X) <= most
            return correlations, sample if few else sample.thinned(
                int(most), np.random.default_rng(0)
            )
    return None, sample


def _of_each_row(rows: Rows, point: Point, clusters: Array) -> tuple[Array, Array]:
    """The clusters' probabilities, (clusters, n), outliers aside, and the log density."""
    (q, prior), batch = point, rows.as_batch
    values = logits(batch, q.terms, prior.weighted).T.copy()  # NumPy is slow along short rows
    if (correction := prior.correction(q.terms, batch)) is not None:
        values[:-1] += correction.T
    values -= (top := values.max(0))
    np.exp(np.maximum(values, _LEAST, out=values), out=values)
    values /= (total := values.sum(0))
    if not batch.scaling.encoded:
        values[:, empty_rows(batch)] = np.exp(_LEAST)
    return np.eye(clusters.max() + 1)[clusters].T @ values[:-1], top + np.log(total)


def _changes(problem: Problem, response: Response) -> _Changes:
    def at(point: Point) -> tuple[Array, ...]:
        state, estimates = point.prior.state(problem.order), problem.estimates
        if not problem.of_rows:
            estimates = estimates_of(moments_of_components(problem.margins, point.q), state)
        own = np.hstack(estimates._replace(log_odds=getattr(state, "log_odds", estimates.log_odds)))
        return -response.score(point), *_of_each_row(response.rows, point, problem.clusters), own

    count = len(response.directions)
    changes = _Changes(*(np.empty((count, *part.shape)) for part in at(response.fit)))
    for i, (ahead, behind) in enumerate(tracked(response.pairs(), count)):
        for out, a, b in zip(changes, at(ahead), at(behind), strict=True):
            np.multiply(a - b, 0.5 / STEP, out=out[i])
    return changes


def _influences(problem: Problem, sample: Table, weights: Array, r: Array) -> Iterator[tuple]:
    """Each estimate that is an average over a cluster's rows, and what a row there adds to it.

    Yields the cluster, the estimates' columns, the n rows that matter, what each adds if it is in
    the cluster, (n, columns), and what it adds if it is not.
    """
    margins, F = problem.margins, sample.X.shape[1]
    X, circles = margins.without_codes(sample.X), [m for m in margins.special if m.turn]
    X = np.array(X) if circles else X
    for m in circles:
        X[:, m.column] = m.unwrapped(X[:, m.column])
    ticks, total = ticks_of(margins.categories, X), weights @ r.sum(1)

    def deviations(values: Array, gaps: Array, rows: Array, count: Array) -> Array:
        """From the mean of the observed cells, whose weight is `count`. They are 0 at gaps."""
        values = values.clip(-1e70, 1e70)
        values[gaps] = 0
        values -= rows @ values / count
        values[gaps] = 0
        return values

    shares, all_rows = weights @ r / total, np.arange(len(r))
    for k, share in enumerate(shares):
        inside = np.full((len(r), 1), (1 - share) / total)
        yield k, np.zeros(1, int), all_rows, inside, -share / total
    for first, values in ((1, X), (1 + 2 * F, ticks)):
        missing = np.isnan(values)
        counts, used = np.empty((r.shape[1], values.shape[1])), ~missing.all(0)
        counts[:], gappy = (weights @ r)[:, None], missing.any(0)
        counts[:, gappy] = r.T * weights @ ~missing[:, gappy]
        counts += 1e-100
        for k, rows in enumerate(r.T * weights):
            near = np.flatnonzero(rows > NEGLIGIBLE * counts[k, used].min(initial=rows.max()))
            size = max(_BLOCK_CELLS // max(len(near), 1), 1)
            for start in range(0, values.shape[1], size):
                block = slice(start, start + size)
                gaps, count = missing[near, block], counts[k, block]
                Y = deviations(values[near, block], gaps, rows[near], count)
                columns = first + start + np.arange(Y.shape[1])
                yield k, columns, near, Y / count, 0.0
                if values is X:
                    squares = deviations(Y * Y, gaps, rows[near], count)
                    yield k, columns + F, near, squares / count, 0.0


class _Propagation:
    """From the response to variances, each with its part along unidentified directions."""

    def __init__(self, changes: _Changes | None, weights: Array, sample: Table, r: Array) -> None:
        self.changes, self.r, self.sampled = changes, r, "weight" in sample.sides
        # Each row of the sample stands for so many alike, whose weights are these.
        own, whole = (sample.sides.get(name, np.ones(len(r))) for name in ("weight", "whole"))
        self.rows, self.own, self.single = weights / own, own, whole
        self.whole = self.rows * whole
        if changes is not None:
            values, vectors = np.linalg.eigh((changes.information + changes.information.T) / 2)
            self.weak = vectors[:, values < LEAST_INFORMATION]
            self.covariance = vectors / np.maximum(values, LEAST_INFORMATION) @ vectors.T

    def of_parameters(self, slopes: Array, direct: Array | float = 0.0) -> tuple[Array, Array]:
        """Of quantities with these `slopes` along the directions, to which rows add `direct`."""
        assert self.changes is not None
        slopes = np.nan_to_num(slopes)
        pull = self.covariance @ slopes
        variances = (slopes * pull).sum(0)
        weak = ((self.weak.T @ slopes) ** 2).sum(0) / LEAST_INFORMATION
        if not self.sampled:
            return variances, weak
        sandwich = self.rows @ (direct + self.own[:, None] * (self.changes.scores.T @ pull)) ** 2
        return sandwich, weak / (variances + 1e-300) * sandwich

    def of_confusion(self) -> Array | None:
        if self.changes is None or (K := self.r.shape[1]) > MOST_CONFUSED:
            return None
        modal = np.eye(K)[self.r.argmax(1)] * (self.whole / self.whole.sum())[:, None]
        slopes = (self.changes.r @ modal).mT.reshape(-1, K * K)
        covariance = slopes.T @ (pull := self.covariance @ slopes)
        if self.sampled:
            each = self.own[:, None] * (self.changes.scores.T @ pull)
            covariance = (each.T * self.rows) @ each
        values, vectors = np.linalg.eigh(covariance)
        return (vectors * np.sqrt(values.clip(0))).T[values > 1e-6 * values[-1]].reshape(-1, K, K)

    def of_average(self, k: int, rows: Array, inside: Array, outside: float) -> tuple[Array, Array]:
        """(34) and (35), where each of the `rows` adds `inside` in cluster k, or else `outside`."""
        r, whole, single = self.r[rows, k], self.whole[rows], self.single[rows]
        others = self.r[rows].sum(1) - r

        def squares(weights: Array, values: Array) -> Array:
            return np.einsum("n,nc,nc->c", weights, values, values)

        def given_labels(weights: Array) -> Array:
            return squares(weights * r, inside) + weights @ others * outside**2

        if self.changes is None:
            variances = given_labels(whole * single)
            return variances, 0 * variances
        gap = inside - outside
        slopes = self.changes.r[:, k].take(rows, 1) @ (whole[:, None] * gap)
        if self.sampled:
            direct = np.zeros((len(self.r), inside.shape[1]))
            direct[rows] = single[:, None] * (r[:, None] * inside + others[:, None] * outside)
            return self.of_parameters(slopes, direct)
        variances, weak = self.of_parameters(slopes)
        unknown = squares(whole * r * (1 - r), gap)  # the labels' own variance
        return variances + given_labels(whole) + unknown, weak
