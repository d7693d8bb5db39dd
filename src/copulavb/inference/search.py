"""CVB within one view of the table: starts and anchored moves, on a sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.inference.adapting import adapt
from copulavb.inference.anchors import ANCHOR_KINDS, Estimates, Moves
from copulavb.inference.kmeans import kmeans
from copulavb.inference.optima import ROUGH, Optima
from copulavb.inference.optimising import Stopping, hard_labels, optimise, start_under
from copulavb.inference.partitions import key_of
from copulavb.inference.plain import kmeans_start, on_sample
from copulavb.inference.ruler import Ruler
from copulavb.inference.starts import KINDS, Starts
from copulavb.inference.view import View
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES

FEW = 10  # up to this K, fresh starts can find what moves cannot
MANY, ROWS_A_CELL = 16, 10  # more components, with fewer rows for each column, must stand apart
CLEAR = 1.35  # the mean dip (15) of those that do


@dataclass(frozen=True)
class Settings:
    K: int | None  # None to choose it
    max_K: int
    covariance_types: tuple[str, ...]
    df: float | None  # None to choose it
    a0: float
    effort: float
    stopping: Stopping
    sparing: bool = False  # whether many components have to stand apart

    def with_any_k(self) -> "Settings":
        return replace(self, K=None, max_K=max(self.max_K, (self.K or 0) + 2))


class Search:
    def __init__(
        self,
        view: View,
        settings: Settings,
        rng: np.random.Generator,
        label_prior: LabelPrior = SHARES,
    ) -> None:
        self.view, self.settings, self.rng, self.label_prior = view, settings, rng, label_prior
        self.stopping = on_sample(view, settings.stopping)
        self.starts = Starts(view, rng)
        self.partitions: dict[tuple[int, int], Array] = {}
        self.tried: set[tuple[object, ...]] = set()
        self.estimates: Estimates = {}
        self.guarded = view.family(settings.covariance_types[0], settings.df or np.inf, True)
        cells = view.margins.D + len(view.margins.categories)
        enough = max(MANY, len(view.Z) // (ROWS_A_CELL * cells or 1))
        self._most = min(enough, settings.max_K) if settings.sparing else settings.max_K
        self._judged: Posterior | None = None

    def run(self) -> Optima:
        return self.given_k(self.settings.K) if self.settings.K else self.any_k()

    def given_k(self, K: int) -> Optima:
        optima = self._from_plain_vb(K)
        self._start_all(optima, K, self.guarded)
        self._start_along_columns(optima, [K])
        started = self.guarded
        self.adapt(optima)
        for _ in range(3):
            before = optima.q
            # Heavy tails or many outliers mislead Gaussian starts, so try the starts again.
            cluttered = before.summary.outliers > 0.05 * before.summary.count.sum()
            if before.family.df < min(started.df / 2, 10) or cluttered:
                started = before.family
                self._start_all(optima, K, started, (started.covariance_type,))
            self.move(optima)
            if optima.q is before:
                break
            before = optima.q
            self.adapt(optima)
            if optima.q is before:
                break
        return optima

    def any_k(self) -> Optima:
        optima = self._from_plain_vb(1)
        self._start(optima, 1, 0, self.guarded)
        counts = [2, 3, 4, 9, 16, 30][: 6 if len(self.starts.flat_columns) > 1 else 3]
        rows = len(self.view.Z)
        self._start_along_columns(
            optima, (K for K in counts if min(self.most(optima), rows // 10) >= K)
        )
        self._grow(optima, patience=2)
        for _ in range(4):
            self.adapt(optima)
            before = optima.q
            self.adopt_outliers(optima)
            self.move(optima)
            K, family = optima.q.K, optima.q.family
            if (near := max(K, 2)) <= min(self.settings.max_K, FEW):
                # In many columns, a second cluster may pay for its mean but not for a shape.
                other = replace(family, covariance_type=self.settings.covariance_types[-1])
                for number in range(round(len(KINDS) * self.settings.effort)):
                    count = min(near + number % 2, self.settings.max_K)
                    self._start(optima, count, number, family)
                    if K <= 2:
                        self._start(optima, count, number, other)
            if optima.q.K == before.K:
                break
        return optima

    def quickly(self, seeds: list[Array], moving: bool = True) -> Optima:
        """With few starts and one round of anchors. `seeds` are partitions to start from too."""
        K, family = self.settings.K, self.guarded
        optima = self.from_partition(self.starts.partition(K or 1, 0), K or 1)
        for labels in seeds:
            self.offer(optima, labels, K or int(labels.max()) + 1, family)
        if K:
            self._start(optima, K, 1, family)
        elif not seeds:
            self._grow(optima, patience=1)
        self.move(optima, effort=moving / ANCHOR_KINDS)
        return optima

    def from_partition(self, labels: Array, K: int | None = None) -> Optima:
        if not (K := K or self.settings.K):
            used = np.unique(labels[labels >= 0])
            labels, K = np.where(labels < 0, -1, used.searchsorted(labels)), max(len(used), 1)
        summary = self.view.summary(labels, K, self.guarded)
        start = first_posterior(self.guarded, summary, self.settings.a0)
        return self.starting(start, replace(self.stopping, nats=max(self.stopping.nats, ROUGH)))

    def starting(self, q: Posterior, stopping: Stopping | None = None) -> Optima:
        start = start_under(self.label_prior, self.view.sample, q)
        first = optimise(self.view.sample, start, stopping or self.stopping)
        return Optima(self.view, first, self.stopping, keep_K=self.settings.K is not None)

    def _from_plain_vb(self, K: int) -> Optima:
        """Plain VB's own fit comes first, so that the search cannot end below it."""
        family = self.guarded
        family = replace(family, boxes=family.boxes[:0]) if self.view.table.whole else family
        summary = kmeans_start(self.view, family, K, self.rng)
        return self.starting(first_posterior(family, summary, self.settings.a0))

    def most(self, optima: Optima) -> int:
        """The limit on K. Components that only trace a cluster's shape would go on paying."""
        view, q = self.view, optima.q
        if 0.75 * self._most < q.K and self._most < self.settings.max_K and q is not self._judged:
            labels, self._judged = (
                np.unique(hard_labels(view.sample, q)[0], return_inverse=True)[1],
                q,
            )
            if Ruler(view.points, view.sample.weights).shape(labels).dip > CLEAR:
                self._most = self.settings.max_K
        return max(self._most, q.K)

    def adapt(self, optima: Optima) -> None:
        adapt(optima, self.settings.covariance_types, tails=self.settings.df is None)

    def offer(self, optima: Optima, labels: Array, K: int, family: Family) -> None:
        """Start from a partition, unless an equal one was tried for this family."""
        kind = family.covariance_type, family.df, len(family.boxes)
        if (key := (key_of(labels), K, *kind)) not in self.tried:
            self.tried.add(key)
            summary = self.view.summary(labels, K, family)
            optima.offer(first_posterior(family, summary, self.settings.a0))

    def _start(self, optima: Optima, K: int, number: int, family: Family) -> None:
        if (K, number) not in self.partitions:
            self.partitions[K, number] = self.starts.partition(K, number)
        self.offer(optima, self.partitions[K, number], K, family)

    def _start_all(
        self, optima: Optima, K: int, family: Family, types: tuple[str, ...] = ()
    ) -> None:
        """Each kind of start twice: with another covariance type, or with a background."""
        types = types or self.settings.covariance_types
        kinds = len(KINDS) if K <= FEW else 3
        first, other = (replace(family, covariance_type=types[i]) for i in (0, -1))
        for number in range(round(kinds * self.settings.effort) if K > 1 else 1):
            self._start(optima, K, number, first)
            second = other if number % 3 < 2 else replace(first, boxes=self.view.boxes)
            self._start(optima, K, number, second)

    def _start_along_columns(self, optima: Optima, counts: Iterable[int]) -> None:
        """One column in thirty is lost among the others' distances, and pays for no shapes."""
        family = replace(self.guarded, covariance_type=self.settings.covariance_types[-1])
        for K in counts:
            for labels in self.starts.along_columns(K) if K > 1 else ():
                self.offer(optima, labels, K, family)

    def _grow(self, optima: Optima, patience: int) -> None:
        """Double K while that pays, with `patience`: the first splits of many can gain nothing."""
        K, misses = 1, 0
        while (
            misses < patience + (K < 4) and (most := min(self.most(optima), len(self.view.Z))) > K
        ):
            K, before = min(2 * K, most), optima.best
            self._start(optima, K, 5, self.guarded)
            if optima.best is before and not misses:
                self._start(optima, K, 1, self.guarded)
            misses = misses + 1 if optima.best is before else 0

    def adopt_outliers(self, optima: Optima) -> None:
        """Offer the outliers 1, 2, 4, ... components, since remote clusters start among them.

        The prior is learned afresh: one that has seen only near means all but forbids far ones.
        """
        view, q = self.view, optima.q
        labels, outlying = hard_labels(view.sample, q)
        points, weights = view.points[outlying], view.sample.weights[outlying]
        new, misses, most = 1, 0, self.most(optima)
        while misses < 2 and new <= min(outlying.sum() // 4, most - q.K):
            labels[outlying] = q.K + kmeans(points, weights, new, self.rng)
            summary = view.summary(labels, q.K + new, q.family)
            won = optima.offer(first_posterior(q.family, summary, self.settings.a0)) is optima.best
            new, misses = 2 * new, 0 if won else misses + 1

    def move(self, optima: Optima, effort: float = 1.0) -> None:
        """Run anchored branches from the best fit until none of the promising ones wins."""
        rounds = round(ANCHOR_KINDS * self.settings.effort * effort)
        while rounds and self.settings.K != 1:
            q = optima.q
            moves = Moves(self.view, q, self.rng, self.estimates)
            births = None if self.settings.K else self.most(optima) - q.K
            ranked = moves.ranked(rounds, births)
            if not any(optima.offer(move.apply(q)) is optima.best for move in ranked):
                return
            if births == 0 and optima.q.K == q.K:  # with too few components, moves never run out
                return
