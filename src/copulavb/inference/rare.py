"""Clusters too rare to move the score, or to be in the candidates' sample at all.

They are sought in a larger sample that favours remote rows. More rows would let the bound add
components of every kind, so only those that stand clearly apart are let in.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.components.covariance import diagonal
from copulavb.components.passes import logits
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.components.summary import Summary, side_by_side
from copulavb.data.compact import compacted, stacked
from copulavb.data.rows import Batch
from copulavb.data.sample import distinct
from copulavb.data.table import Table
from copulavb.inference.anchors import Moves
from copulavb.inference.candidates import Candidate
from copulavb.inference.finishing import Clustering, as_mixture
from copulavb.inference.kmeans import kmeans
from copulavb.inference.optima import WEIGHTLESS
from copulavb.inference.optimising import ONE_PASS, Fit, Stopping, hard_labels, optimise
from copulavb.inference.search import Settings
from copulavb.inference.view import View

BRIEF, SETTLED = Stopping(3, 1.0), Stopping(30, 1.0)
FEWEST_ROWS, MOST_REMOTE = 5, 500
RARE = 0.02  # of the rows. A larger cluster is for the score to find
APART, APART_IF_SPARE = 2.7, 1.0  # the gap between two means, over the sum of the two deviations
BESIDE, EMPTY = (1.5, 3.0), 0.3  # so many deviations from it lie under this share of its rows
RIDGE = 0.01  # of each variance, or the thinnest direction would decide that gap


class Hunt(NamedTuple):
    """Where rare clusters are sought, and the weight there up to which one is rare."""

    sample: Table
    most: float


def hunt_in(sample: Table) -> Hunt:
    return Hunt(sample, RARE * sample.weights.sum())


def with_remotest(large: Table, table: Table, first: Candidate) -> Hunt:
    """The sample, and the table's rows that the `first` fit explains worst, as one row each.

    All of those may be of one cluster, which is no commoner for that.
    """
    if table.whole:
        return hunt_in(large)
    assert first.fit is not None
    margins, terms = first.space.view.margins, _guarded(first.space.view, first.fit.q).terms

    def worst(*parts: tuple[Array, Array]) -> tuple[Array, Array]:
        X, margin = stacked([X for X, _ in parts]), np.concatenate([m for _, m in parts])
        kept = np.argsort(-margin, kind="stable")[:MOST_REMOTE]
        return X[kept], margin[kept]

    def visit(batch: Batch) -> tuple[Array, Array]:
        values = logits(margins.batch(batch.X), terms)
        rows = np.flatnonzero(values.argmax(1) == terms.K)
        rows = rows if batch.weights is None else rows[batch.weights[rows] > 0]
        return worst((batch.X[rows], values[rows, -1] - values[rows, :-1].max(1)))

    remote = margins.reading(table.rows).reduce(visit, worst, 3 * terms.cost)[0]
    weights = np.append(large.weights, np.ones(remote.shape[0]))
    both = distinct(Batch(compacted(stacked([large.cells, remote])), table.rows.scaling, weights))
    most = hunt_in(large).most + remote.shape[0]
    return Hunt(replace(large, cells=both.X, weights=both.row_weights), most)


def with_rare_clusters(
    chosen: Clustering, first: Candidate, hunt: Hunt, settings: Settings, rng: np.random.Generator
) -> Clustering:
    """With K given, a rare cluster needs a spare component.

    The one that was `chosen` has made some use of them all, so the `first` fit is asked too.
    """
    if first.fit is chosen.fit:
        return _grown(chosen, hunt, settings, rng)
    if settings.K:
        grown = _grown(as_mixture(first, settings, rng), hunt, settings, rng)
        if grown.rare or _filled(first, grown):
            return grown._replace(rare=max(grown.rare, 1))
    # Any other mixture is a rougher density, whose residuals would pass for rare clusters.
    more_rows = len(hunt.sample.weights) > len(chosen.view.Z)
    return _grown(chosen, hunt, settings, rng) if more_rows else chosen


def _filled(first: Candidate, grown: Clustering) -> bool:
    """Whether a component that had a few stray rows has become a rare cluster by itself."""
    assert first.fit is not None
    summary, k = grown.fit.q.summary, int(first.fit.q.summary.count.argmin())
    if not (summary.mean.size and first.fit.q.summary.count[k] < FEWEST_ROWS <= summary.count[k]):
        return False
    others = summary.take(np.delete(np.arange(len(summary.count)), k))
    return _apart(summary.take([k]), others, grown.view)


def _grown(
    clustering: Clustering, hunt: Hunt, settings: Settings, rng: np.random.Generator
) -> Clustering:
    """On the hunt's sample, unless that has no more rows and no rare cluster."""
    if not clustering.fit.q.D:
        return clustering
    view, q = clustering.view.on(hunt.sample), clustering.fit.q
    rows, seen = len(hunt.sample.weights), len(clustering.view.Z)
    if view.has_gross and not q.family.has_background:
        q = _guarded(view, q)
    brief, settled = (ONE_PASS, ONE_PASS) if clustering.supervised else (BRIEF, SETTLED)
    best = clustering._replace(view=view, fit=optimise(view.sample, Fit(q), brief))
    # A spare component is otherwise wasted, so rows that the sample lacked need not be as far off.
    gap = APART_IF_SPARE if settings.K and rows > 4 * seen else APART
    while room := 1 if settings.K else settings.max_K - best.K:
        for summary, clusters in _births(best, room, hunt.most, gap, rng):
            # The prior is learned afresh: one that has seen only near means forbids far ones.
            fit = optimise(
                view.sample, Fit(first_posterior(q.family, summary, settings.a0)), settled
            )
            born = fit.q.summary.count[len(best.clusters) :]
            if born.max() > hunt.most:  # it has gone on to patch up a common cluster
                continue
            new: Clustering | None = best._replace(
                fit=fit, clusters=clusters, rare=best.rare + len(born)
            )
            if new and settings.K:
                new = _without_a_spare(new, brief, rng)
            if new and new.fit.objective > best.fit.objective + WEIGHTLESS:
                best = new
                break
        else:
            break
    if clustering.supervised:  # it has converged as far as it is meant to
        best = best._replace(fit=best.fit._replace(converged=clustering.fit.converged))
    return best if best.rare or rows > seen else clustering


def _births(
    clustering: Clustering, room: int, most: float, gap: float, rng: np.random.Generator
) -> Iterator[tuple[Summary, Array]]:
    """Starts with up to `room` new clusters, from groups of outliers and from splits."""
    view, q, K = clustering.view, clustering.fit.q, clustering.K

    def grown(old: Summary, new: list[Summary]) -> Iterator[tuple[Summary, Array]]:
        kept = [old]
        for part in new:
            if (
                0 < part.count[0] < most
                and len(kept) <= room
                and _apart(part, side_by_side(kept), view, gap)
            ):
                kept.append(part)
        if len(kept) > 1:
            yield side_by_side(kept), np.append(clustering.clusters, K + np.arange(len(kept) - 1))

    labels, outlying = hard_labels(view.sample, _guarded(view, q))
    points, weights = view.points[outlying], view.sample.weights[outlying]
    for count in (c for c in (1, 2, 3, 5, 8) if c * FEWEST_ROWS <= outlying.sum()):
        labels[outlying] = q.K + (groups := kmeans(points, weights, count, rng))
        summary = replace(view.summary(labels, q.K + count, q.family), outliers=q.summary.outliers)
        enough = np.flatnonzero(np.bincount(groups) >= FEWEST_ROWS)
        yield from grown(summary.take(range(q.K)), [summary.take([q.K + g]) for g in enough])

    old, new, moves = [q.summary.take([k]) for k in range(q.K)], [], Moves(view, q, rng, {})
    for split in (split for number in range(2) for split in moves.splits(number)):
        (k,), (pair,) = split.old, split.new
        smaller, larger = (pair.take([i]) for i in np.argsort(pair.count))
        whole = old[k].count == q.summary.count[k]
        if whole and split.gain > 0 and smaller.count < most and _apart(smaller, larger, view, gap):
            old[k] = replace(larger, outliers=q.summary.outliers)
            new.append(smaller)
    yield from grown(side_by_side(old), new)


def _without_a_spare(
    clustering: Clustering, stopping: Stopping, rng: np.random.Generator
) -> Clustering | None:
    """With two clusters as one, if that costs nothing. Real ones do not pay for a few far rows."""
    view, fit = clustering.view, clustering.fit
    if fit.q.K > clustering.K:
        return None
    merge = Moves(view, fit.q, rng, {}).merges()[0]
    merged = optimise(view.sample, Fit(merge.apply(fit.q)), stopping)
    if merged.objective < fit.objective - WEIGHTLESS:
        return None
    return clustering._replace(fit=merged, clusters=np.arange(merged.q.K))


def _guarded(view: View, q: Posterior) -> Posterior:
    """With a background, which has a thousandth of the rows if the fit gave it none."""
    summary = replace(q.summary, outliers=q.summary.outliers or q.summary.count.sum() / 1000)
    return q.recast(replace(q.family, boxes=view.boxes), summary)


def _apart(one: Summary, others: Summary, view: View, gap: float = APART) -> bool:
    """Whether a component has a clear gap to each of the others, and few rows lie in that gap.

    Both are along Fisher's line. The end of a long tail has the gap, but not the emptiness.
    """
    others = others.take(np.flatnonzero(others.count >= 1))
    own, theirs = (s.scatter / s.mass[:, None, None, None] for s in (one, others))
    both, shift = own + theirs, (others.mean - one.mean).reshape(*theirs.shape[:3], 1)
    diagonal(both)[...] = (1 + RIDGE) * diagonal(both) + 1e-12
    line = np.linalg.solve(both, shift)
    own, theirs = (np.sqrt(np.abs(line.mT @ S @ line).sum((1, 2, 3))) for S in (own, theirs))
    # It counts as no narrower than the other, or a few rows in a tail would pass.
    own = np.maximum(own, theirs)
    gaps = (line * shift).sum((1, 2, 3)) / (own + theirs + 1e-300)
    if not len(gaps) or gaps.min() < gap:
        return not len(gaps)
    k, D = gaps.argmin(), one.mean.shape[1]
    along = (view.Z[:, :D] - one.mean) @ line[k].ravel() / own[k]
    beside = (along > BESIDE[0]) & (along < BESIDE[1])
    return bool(gap < APART or view.sample.weights @ beside < EMPTY * one.count[0])
