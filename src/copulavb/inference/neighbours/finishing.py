"""From what the search chose to the labels of all the rows, shard by shard.

Given the components, shards are independent. Each keeps its own graph and beliefs, and hands back
only a summary.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from copulavb.arrays import Array
from copulavb.components.passes import Terms, log_densities
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary
from copulavb.data.rows import Rows
from copulavb.inference.climbing import Fit, Stopping, climb
from copulavb.inference.neighbours import tiles
from copulavb.inference.neighbours.links import Links, Shard
from copulavb.inference.neighbours.neighbourhood import Neighbourhood
from copulavb.inference.neighbours.tiles import Coupling, pooled
from copulavb.inference.optima import swamped
from copulavb.labels.chain import ChainCopula, Forest, rooted
from copulavb.labels.prior import Beliefs, Copula
from copulavb.margins.encoding import Margins
from copulavb.progress import report


@dataclass(frozen=True)
class Reading:
    """How the passes read a shard's rows."""

    margins: Margins
    unit: float  # of the weights
    exact: bool  # whether every shard's graph is a forest
    encoded: bool  # whether there is room to keep the rows encoded between passes

    def rows(self, rows: Rows) -> Rows:
        rows = self.margins.rows(rows)
        if rows.weights is not None:
            rows = replace(rows, weights=rows.weights / self.unit)
        return rows.encoded_once() if self.encoded else rows

    def near(self, shard: Shard) -> Neighbourhood:
        rows = self.rows(shard.rows)
        return Neighbourhood(rows, shard.graph, self.exact, shard.order, shard.known)


class Finished(NamedTuple):
    fit: Fit  # whose labels have their parameters and scores, but nothing for each row
    r: list  # each shard's memberships, wherever it is kept


def bytes_needed(N: int, D: int, P: int, K: int) -> int:
    """Roughly the most that a shard of N rows takes at once, with P columns of positions."""
    if P <= 1:  # a sweep holds several arrays of N by K
        return N * (32 * D + 100 + 64 * K)
    return N * (32 * D + 250 + 8 * K) + min(N, 2 * tiles.TILE_ROWS) * (200 + 100 * K)


def announce(number: int) -> None:
    if number % 10 == 0:
        report(f"Passing messages between neighbours: round {number}")


def climbed(rows: Rows, starts: list[Fit], stopping: Stopping) -> Fit:
    """A background that takes over is standing in for clusters, so the fit goes on without it.

    The start is taken from a list, so that its messages can be freed.
    """
    report("Passing messages between neighbours")
    q = starts[0].q
    fit = climb(rows, starts.pop(), stopping, announce)
    if not swamped(fit.q):
        return fit
    family = replace(q.family, boxes=q.family.boxes[:0])
    q = Posterior(family, q.prior, replace(q.summary, outliers=0))
    return climb(rows, Fit(q, fit.labels), stopping, announce)


# Graphs with cycles


class Scored(Copula):
    """What is left of a `GraphCopula` without its graph."""

    bounded = False

    def __init__(self, lam: float, offsets: Array, pseudo: float) -> None:
        self.lam, self.offsets, self.beliefs = lam, offsets, _scores(pseudo, np.nan)


def _scores(pseudo: float, bound: float) -> Beliefs:
    return Beliefs(np.empty(0), np.empty(0), pseudo, bound)


def whole(
    links: Links, reading: Reading, q: Posterior, coupling: Coupling, stopping: Stopping
) -> Finished:
    """Climb to the end on a table that is one shard."""
    (fit,), r = _run(links, partial(_whole, reading, q, coupling, stopping))
    return Finished(fit, r)


def _whole(
    reading: Reading, q: Posterior, coupling: Coupling, stopping: Stopping, shard: Shard
) -> tuple[Fit, Array]:
    near = coupling.telling(reading.near(shard))
    densities = log_densities(near.rows, q.terms) if near.told is None else near.told
    r = near.first_beliefs(densities, coupling.steps)
    starts = [Fit(q, near.copula(r, coupling.lam, coupling.lam, coupling.tau))]
    starts[0].labels.offsets = coupling.offsets
    del r, densities
    fit = climbed(near.rows, starts, stopping)
    labels = fit.labels
    return fit._replace(labels=Scored(labels.lam, labels.offsets, labels.beliefs.pseudo)), labels.r


def held(links: Links, reading: Reading, q: Posterior, coupling: Coupling) -> Finished:
    """Settle the labels with every parameter held, and then update the components once."""
    report("Passing messages between neighbours in all the rows")
    totals, r = _run(links, partial(_settled, reading, q.terms, coupling))
    summaries, scores = zip(*totals, strict=True)
    q = q.updated(pooled(summaries))
    labels = Scored(coupling.lam, coupling.offsets, sum(scores))
    return Finished(Fit(q, labels, (labels.objective(q),), converged=True), r)


def _settled(
    reading: Reading, terms: Terms, coupling: Coupling, shard: Shard
) -> tuple[tuple[Summary, float], Array]:
    summary, score, r = tiles.in_tiles(reading.near(shard), terms, coupling)
    return (summary, score), r


def _run(links: Links, finish: Callable[[Shard], tuple]) -> tuple[list, list]:
    """Of the pair that `finish` returns, the first is fetched and the second stays."""
    both, shards = links.keep(finish), links.shards
    return shards.fetch(itemgetter(0), both), shards.each(itemgetter(1), both)


# Forests


class Woods(NamedTuple):
    rows: Rows
    forest: Forest
    known: Array | None


class Chains(ChainCopula):
    """(15) on all the shards. A sweep needs no earlier beliefs, so none are kept."""

    sweep: Callable[[Woods], tuple[ChainCopula, Summary]]  # the last, which gives r again

    def __init__(self, links: Links, reading: Reading, start: ChainCopula) -> None:
        self.shards, self.woods = links.shards, links.keep(partial(_woods, reading))
        self.counts, self.fixed, self.tau = start.counts, start.fixed, start.tau

    def step(self, rows: Rows, terms: Terms) -> tuple[Self, Summary]:
        new = copy.copy(self)
        new.sweep = partial(_swept, self.counts, self.fixed, self.tau, terms)
        totals = self.shards.fetch(partial(_totals, new.sweep), self.woods)
        summaries, counts, pseudos, bounds = zip(*totals, strict=True)
        prior, _, divergence = self.factors()
        new.learn(prior, np.sum(counts, axis=0))
        extra = (len(totals) - 1) * divergence  # each shard paid it, but they share one table
        new.beliefs, summary = _scores(sum(pseudos), sum(bounds) + extra), pooled(summaries)
        return new, replace(summary, local=summary.local + self.tau * extra)


def _woods(reading: Reading, shard: Shard) -> Woods:
    return Woods(reading.rows(shard.rows), rooted(shard.graph), shard.known)


def _swept(
    counts: Array, fixed: float | None, tau: float, terms: Terms, woods: Woods
) -> tuple[ChainCopula, Summary]:
    chain = ChainCopula(woods.forest, counts, fixed)
    chain.tau, chain.known = tau, woods.known
    return chain.step(woods.rows, terms)


def _totals(sweep: Callable, woods: Woods) -> tuple[Summary, Array, float, float]:
    chain, summary = sweep(woods)
    return summary, chain.counts, chain.beliefs.pseudo, chain.beliefs.bound


def _memberships(sweep: Callable, woods: Woods) -> Array:
    return sweep(woods)[0].r


def chained(links: Links, reading: Reading, rows: Rows, start: Fit, stopping: Stopping) -> Finished:
    """Climb to the end on all the `rows`."""
    fit = climbed(rows, [Fit(start.q, Chains(links, reading, start.labels))], stopping)
    chains, shards = fit.labels, links.shards
    return Finished(
        fit, shards.kept(shards.each(partial(_memberships, chains.sweep), chains.woods))
    )
