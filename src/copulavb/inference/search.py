"""CVB for independent rows: search the sample for the best optima, then finish on all rows."""

from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.posterior import Posterior
from copulavb.components.summary import side_by_side, summary_of_labels
from copulavb.data.sample import effective
from copulavb.data.table import Table
from copulavb.inference.adapting import adapt
from copulavb.inference.anchors import ANCHOR_KINDS, Estimates, Moves
from copulavb.inference.averaging import (
    WEIGHTLESS,
    average,
    distinct_optima,
    hard_labels,
    same_model,
)
from copulavb.inference.climbing import Climb, Stopping, climb
from copulavb.inference.joining import clusters_of
from copulavb.inference.optima import CLOSE, Optima, occupied
from copulavb.inference.plain import climb_all, kmeans_start, on_sample
from copulavb.inference.starts import KINDS, Starts, kmeans
from copulavb.progress import report

FEW = 10  # up to this K, fresh starts can find what moves cannot


@dataclass(frozen=True)
class Settings:
    K: int | None  # None to choose it
    max_K: int
    covariance_types: tuple[str, ...]
    df: float | None  # None to choose it
    a0: float
    effort: float
    stopping: Stopping


@dataclass(frozen=True)
class Found:
    best: Climb[Posterior]
    branches: list[tuple[float, Posterior]]  # weights and aligned optima, the best first
    bound_by_k: dict[int, float]  # in scaled units


def search(table: Table, settings: Settings, rng: np.random.Generator) -> Found:
    report("Searching for the best fit")
    table = table if settings.K else _without_copies(table)
    searcher = _Search(table, settings, rng)
    optima = searcher.given_k(settings.K) if settings.K else searcher.any_k()
    # Components that ran out hold several clusters each, so the dips between them say nothing.
    final = optima if settings.K or settings.max_K == optima.q.K else searcher.joined(optima)
    best, *others = _finish(table, final, settings.stopping)
    branches = average(table.sample, best.state, [c.state for c in others])

    # A sample's bounds are put on the table's footing through the fit that both have seen.
    ratio = table.census.weight / table.sample.weights.sum()
    by_k = optima.bound_by_k
    if not table.whole:
        by_k = {K: best.state.objective + ratio * (b - final.q.objective) for K, b in by_k.items()}
    by_k[best.state.K] = best.state.objective
    return Found(best, branches, dict(sorted(by_k.items())))


def _without_copies(table: Table) -> Table:
    """Count rows that are copies as little more than one, for choosing K.

    Otherwise each row of a resampled or heavily weighted table is a cluster. Rows that tie by
    chance are not copies: their columns have far fewer values than there are distinct rows.
    """
    sample, weights = table.sample, effective(table.sample.weights)
    if len(sample) < 20 or table.Z.shape[1] == 1 or sample.weights.sum() < 1.5 * weights.sum():
        return table
    if np.median([len(np.unique(z)) for z in table.Z.T]) < len(sample) ** 0.6:
        return table
    return replace(table, sample=replace(sample, weights=weights), whole=False)


def _finish(table: Table, optima: Optima, stopping: Stopping) -> list[Climb[Posterior]]:
    """Climb the best and its distinct rivals to the end on all rows. The best comes first."""
    # A sample's bound is noisy, so the whole table judges between more distant rivals.
    floor = optima.q.objective - (WEIGHTLESS if table.whole else CLOSE)
    rivals = [
        c
        for c in optima.close
        if c is not optima.best and c.state.objective > floor and same_model(c.state, optima.q)
    ]
    finalists = [optima.best, *sorted(rivals, key=lambda c: -c.state.objective)]
    finished: list[Climb[Posterior]] = []
    for i in distinct_optima(table.sample, [c.state for c in finalists])[: 6 if table.whole else 3]:
        result = climb_all(table, finalists[i].state, stopping, finalists[i].trace)
        if not finished:
            finished.append(result)
            stopping = replace(stopping, rival=result.state.objective - WEIGHTLESS)
        elif not result.abandoned and occupied(result.state) >= occupied(finished[0].state):
            finished.append(result)
    return sorted(finished, key=lambda c: -c.state.objective)


class _Search:
    def __init__(self, table: Table, settings: Settings, rng: np.random.Generator) -> None:
        self.table, self.settings, self.rng = table, settings, rng
        self.stopping = on_sample(table, settings.stopping)
        self.starts = Starts(table, rng)
        self.partitions: dict[tuple[int, int], Array] = {}
        self.tried: set[tuple[object, ...]] = set()
        self.estimates: Estimates = {}
        self.plain = Family(settings.covariance_types[0], table.noise, settings.df or np.inf)
        self.guarded = replace(self.plain, boxes=table.boxes) if table.has_gross else self.plain

    def given_k(self, K: int) -> Optima:
        optima = self._from_plain_vb(K)
        self._start_all(optima, K, self.guarded)
        started = self.guarded
        self._adapt(optima)
        for _ in range(3):
            before = optima.q
            # Heavy tails or many outliers mislead Gaussian starts, so try the starts again.
            if (before.family.df < started.df / 2 and before.family.df < 10) or _cluttered(before):
                started = before.family
                self._start_all(optima, K, started, (started.covariance_type,))
            self._move(optima)
            if optima.q is before:
                break
            before = optima.q
            self._adapt(optima)
            if optima.q is before:
                break
        return optima

    def any_k(self) -> Optima:
        optima = self._from_plain_vb(1)
        self._grow(optima)
        for _ in range(4):
            self._adapt(optima)
            before = optima.q
            self._adopt_outliers(optima)
            self._move(optima)
            K, family = optima.q.K, optima.q.family
            for near in range(max(K - 1, 2), min(K + 1, self.settings.max_K, FEW) + 1):
                self._start_all(optima, near, family)
            if optima.q is before:
                break
        return optima

    def joined(self, optima: Optima) -> Optima:
        """Refit with one component for each peak of the density, until they are the same."""
        while (cluster := clusters_of(self.table.sample, q := optima.q)).max() + 1 < q.K:
            members = (np.flatnonzero(cluster == c) for c in range(cluster.max() + 1))
            summary = side_by_side([q.summary.take(m).merged() for m in members])
            optima = self._from(first_posterior(q.family, summary, self.settings.a0), keep_K=True)
            self._adapt(optima)
        return optima

    def _from(self, start: Posterior, keep_K: bool) -> Optima:
        first = climb(self.table.sample, start, self.stopping)
        return Optima(self.table, first, self.stopping, keep_K)

    def _from_plain_vb(self, K: int) -> Optima:
        """Plain VB's own fit comes first, so that the search cannot end below it."""
        family = self.plain if self.table.whole else self.guarded
        summary = kmeans_start(self.table, family, K, self.rng)
        start = first_posterior(family, summary, self.settings.a0)
        return self._from(start, keep_K=self.settings.K is not None)

    def _adapt(self, optima: Optima) -> None:
        adapt(optima, self.table, self.settings.covariance_types, tails=self.settings.df is None)

    def _start(self, optima: Optima, K: int, number: int, family: Family) -> None:
        """Offer the `number`th partition into K, unless an equal one was tried for this family."""
        if (K, number) not in self.partitions:
            self.partitions[K, number] = self.starts.partition(K, number)
        labels, table = self.partitions[K, number], self.table
        _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
        key = (
            hash(first[inverse].tobytes()),
            K,
            family.covariance_type,
            family.df,
            len(family.boxes),
        )
        if key not in self.tried:
            self.tried.add(key)
            summary = summary_of_labels(table.Z, table.sample.weights, labels, K, family)
            optima.offer(first_posterior(family, summary, self.settings.a0))

    def _start_all(
        self, optima: Optima, K: int, family: Family, types: tuple[str, ...] = ()
    ) -> None:
        """Each kind of start twice: with another covariance type, or with a background."""
        types = types or self.settings.covariance_types
        kinds = len(KINDS) if K <= FEW else 3
        first, other = (replace(family, covariance_type=types[i]) for i in (0, -1))
        for number in range(round(kinds * self.settings.effort) if K > 1 else 1):
            self._start(optima, K, number, first)
            second = other if number % 3 < 2 else replace(first, boxes=self.table.boxes)
            self._start(optima, K, number, second)

    def _grow(self, optima: Optima) -> None:
        """Double K while that pays, since the first splits of many clusters can gain nothing."""
        K, misses, most = 1, 0, min(self.settings.max_K, len(self.table.Z))
        self._start(optima, 1, 0, self.guarded)
        while misses < 2 and most > K:
            K, before = min(2 * K, most), optima.best
            for number in (1, 5):
                self._start(optima, K, number, self.guarded)
            misses = misses + 1 if optima.best is before else 0

    def _adopt_outliers(self, optima: Optima) -> None:
        """Offer the outliers 1, 2, 4, ... components, since remote clusters start among them.

        The prior is learned afresh: one that has seen only near means all but forbids far ones.
        """
        Z, weights, q = self.table.Z, self.table.sample.weights, optima.q
        labels, outlying = hard_labels(self.table.sample, q)
        new, misses = 1, 0
        while misses < 2 and new <= min(outlying.sum() // 4, self.settings.max_K - q.K):
            labels[outlying] = q.K + kmeans(Z[outlying], weights[outlying], new, self.rng)
            summary = summary_of_labels(Z, weights, labels, q.K + new, q.family)
            won = optima.offer(first_posterior(q.family, summary, self.settings.a0)) is optima.best
            new, misses = 2 * new, 0 if won else misses + 1

    def _move(self, optima: Optima) -> None:
        """Run anchored branches from the best fit until none of the promising ones wins."""
        rounds = round(ANCHOR_KINDS * self.settings.effort)
        while rounds and self.settings.K != 1:
            q = optima.q
            moves = Moves(self.table, q, self.rng, self.estimates)
            births = None if self.settings.K else self.settings.max_K - q.K
            if not any(
                optima.offer(m.apply(q)) is optima.best for m in moves.ranked(rounds, births)
            ):
                return


def _cluttered(q: Posterior) -> bool:
    return q.summary.outliers > 0.05 * q.summary.count.sum()
