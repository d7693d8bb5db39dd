"""CVB for independent rows: search the sample for the best optima, then finish on all rows."""

from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.posterior import Posterior
from copulavb.components.summary import summary_of_labels
from copulavb.data.table import Table
from copulavb.inference.anchors import ANCHOR_KINDS, Move, Moves, by_gain, together
from copulavb.inference.averaging import WEIGHTLESS, average, distinct_optima, same_model
from copulavb.inference.climbing import Climb, Stopping, climb
from copulavb.inference.plain import climb_all, kmeans_start, on_sample
from copulavb.inference.starts import KINDS, Starts
from copulavb.progress import report

DF_GRID = (np.inf, 30.0, 15.0, 8.0, 5.0, 3.0, 2.0, 1.0)
TAILS_COST = 3.0  # nats that Student-t components must gain, for having chosen df from a grid
BETTER = 0.3  # nats by which a candidate must beat the best to count as another optimum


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


def occupied(q: Posterior) -> int:
    return int((q.summary.count > 0.5).sum())


def score(q: Posterior) -> float:
    return q.objective - TAILS_COST * (q.family.df < np.inf)


class Search:
    """The optima found so far on the sample, and the ways to find better ones."""

    def __init__(self, table: Table, settings: Settings, rng: np.random.Generator) -> None:
        self.table, self.settings, self.rng = table, settings, rng
        self.starts = Starts(table, rng)
        self.partitions: dict[tuple[int, int], Array] = {}
        self.tried: set[tuple[object, ...]] = set()
        self.bound_by_k: dict[int, float] = {}
        stopping = on_sample(table, settings.stopping)
        self.loose = Stopping(stopping.max_iter, max(stopping.nats, 0.05))

        # Plain VB's own fit comes first, so that the search cannot end below it.
        family = Family(settings.covariance_types[0], table.noise, settings.df or np.inf)
        summary = kmeans_start(table, family, settings.K or 1, rng)
        self.plain = climb(table.sample, first_posterior(family, summary, settings.a0), stopping)
        self.best, self.optima = self.plain, [self.plain]
        self._note(self.plain.state)

    @property
    def q(self) -> Posterior:
        return self.best.state

    def beats(self, q: Posterior, other: Posterior) -> bool:
        """With K given, a fit that uses more components wins, if it is no worse than plain VB."""
        if self.settings.K and occupied(q) != occupied(other):
            fuller = max(q, other, key=occupied)
            if fuller.objective >= self.plain.state.objective:
                return fuller is q
        return score(q) > score(other) + BETTER

    def offer(self, start: Posterior) -> bool:
        """Climb from `start`, and say whether that gave a new best."""
        full = not self.settings.K or occupied(self.q) == self.q.K
        rival = (self.q if full else self.plain.state).objective - WEIGHTLESS
        result = climb(self.table.sample, start, replace(self.loose, rival=rival))
        q = result.state
        if not self.settings.K and 0 < occupied(q) < q.K:
            return self.offer(q.updated(q.summary.take(np.flatnonzero(q.summary.count > 0.5))))
        self._note(q)
        if result.abandoned:
            return False
        won = self.beats(q, self.q)
        if won:
            self.best = result
            report(f"Searching: the best fit so far has {q.K} components")
        floor = self.q.objective - 3 * WEIGHTLESS
        self.optima = [c for c in [*self.optima, result] if c.state.objective > floor]
        return won

    def _note(self, q: Posterior) -> None:
        self.bound_by_k[q.K] = max(q.objective, self.bound_by_k.get(q.K, -np.inf))

    def start(self, K: int, number: int, family: Family) -> bool:
        """Offer the `number`th partition into K, unless an equal one was tried for this family."""
        if (K, number) not in self.partitions:
            self.partitions[K, number] = self.starts.partition(K, number)
        labels, table = self.partitions[K, number], self.table
        _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
        key = (first[inverse].tobytes(), K, family.covariance_type, family.df, len(family.boxes))
        if key in self.tried:
            return False
        self.tried.add(key)
        summary = summary_of_labels(table.Z, table.sample.weights, labels, K, family)
        return self.offer(first_posterior(family, summary, self.settings.a0))

    def start_all(self, K: int, family: Family) -> None:
        """Every kind of start, with each covariance type."""
        for number in range(round(len(KINDS) * self.settings.effort)):
            for covariance_type in self.settings.covariance_types:
                self.start(K, number, replace(family, covariance_type=covariance_type))

    def switch(self, family: Family) -> bool:
        """Offer the best fit with another kind of component."""
        q = self.q
        outliers = q.summary.outliers or q.summary.count.sum() / 100
        summary = replace(q.summary, outliers=outliers * family.has_background)
        if family.covariance_type != q.family.covariance_type:
            return self.offer(first_posterior(family, summary, q.prior.a0))
        return self.offer(Posterior(family, q.prior, summary))

    def adapt(self) -> bool:
        """Let the bound choose the background, df and covariance type. True if any changed."""
        before, table = self.q, self.table
        if not before.family.has_background:
            self.switch(replace(before.family, boxes=table.boxes))
        if self.settings.df is None:
            self._walk_df(+1) or self._walk_df(-1)
        if self.q.family.has_background and (table.whole or not table.has_gross):
            self.switch(replace(self.q.family, boxes=table.boxes[:0]))
        for covariance_type in self.settings.covariance_types:
            if covariance_type != before.family.covariance_type:
                self.switch(replace(self.q.family, covariance_type=covariance_type))
        return not same_model(self.q, before)

    def _walk_df(self, direction: int) -> bool:
        """Step along the grid while the bound rises."""
        position = first = DF_GRID.index(self.q.family.df)
        while 0 <= position + direction < len(DF_GRID):
            position += direction
            if not self.switch(replace(self.q.family, df=DF_GRID[position])):
                # The first step from Gaussians may gain, yet not enough to pay TAILS_COST.
                last = self.optima[-1].state
                if last.family.df != DF_GRID[position] or last.objective < self.q.objective:
                    break
        return DF_GRID.index(self.q.family.df) != first

    def move(self) -> bool:
        """Try anchored moves from the best fit until several rounds fail. True if any won."""
        before = self.q
        rounds = round(ANCHOR_KINDS * self.settings.effort)
        if self.settings.K == 1:
            return False
        while True:
            moves, failed = Moves(self.table, self.q, self.rng), set[tuple[int, ...]]()
            for kind in range(rounds):
                moves.draw_anchors(kind)
                if self._try_moves(moves, failed):
                    break
            else:
                return self.q is not before

    def _try_moves(self, moves: Moves, failed: set[tuple[int, ...]]) -> bool:
        q, settings = moves.q, self.settings
        options = moves.relocations()
        if not settings.K:
            births = by_gain(list(moves.splits.values()))[: settings.max_K - q.K]
            options = [*births, *moves.merges, *options]

        def identity(move: Move) -> tuple[int, ...]:
            return (*sorted(move.old), hash(move.gain))

        batch = together(options)
        fresh = [move for move in by_gain(options) if identity(move) not in failed]
        for move in [batch] * (batch is not None) + fresh[: 1 + int(np.log2(q.K + 1))]:
            if move is not None and identity(move) not in failed:
                failed.add(identity(move))
                if self.offer(move.apply(q)):
                    return True
        return False

    def grow(self, family: Family) -> None:
        """Double K while that pays, since the first splits of many clusters can gain nothing."""
        K, misses = 1, 0
        most = min(self.settings.max_K, len(self.table.Z))
        self.start(1, 0, family)
        while misses < 2 and most > K:
            K = min(2 * K, most)
            won = [self.start(K, number, family) for number in (1, 5)]
            misses = 0 if any(won) else misses + 1

    def run(self) -> None:
        settings, table = self.settings, self.table
        family = replace(self.q.family, boxes=table.boxes[: 2 * table.has_gross])
        if table.has_gross and not table.whole:
            # The sample may hold none of the gross rows, so its bound cannot judge the background.
            start = Posterior(family, self.q.prior, self.q.summary)
            self.plain = self.best = climb(table.sample, start, self.loose)
            self.optima = [self.best]
        if settings.K:
            self.start_all(settings.K, family)
        else:
            self.grow(family)
        self.adapt()
        for _ in range(4):
            before = self.q
            if (settings.K and before.family.df < np.inf) or before.family.has_background:
                self.start_all(before.K, before.family)
            self.move()
            if not settings.K:
                for K in range(max(self.q.K - 1, 2), min(self.q.K + 1, settings.max_K) + 1):
                    if K <= 10:
                        self.start_all(K, self.q.family)
            if self.q is before or (not self.adapt() and settings.K):
                break


def search(table: Table, settings: Settings, rng: np.random.Generator) -> Found:
    report("Searching for the best fit")
    found = Search(table, settings, rng)
    found.run()

    # The sample's bound is noisy, so the whole table gets to judge between close optima.
    margin = WEIGHTLESS if table.whole else 3 * WEIGHTLESS
    rivals = [c for c in found.optima if c.state.objective > found.q.objective - margin]
    rivals = [c for c in rivals if c is not found.best and same_model(c.state, found.q)]
    finalists = [found.best, *sorted(rivals, key=lambda c: -c.state.objective)]
    keep = distinct_optima(table.sample, [c.state for c in finalists])
    finished: list[Climb[Posterior]] = []
    for candidate in [finalists[i] for i in keep[: None if table.whole else 3]]:
        rival = finished[0].state.objective - WEIGHTLESS if finished else -np.inf
        stopping = replace(settings.stopping, rival=rival)
        if candidate is not found.plain or not table.whole:
            candidate = climb_all(table, candidate.state, stopping, candidate.trace)
        if not candidate.abandoned:
            finished.append(candidate)
    fullest = [c for c in finished if occupied(c.state) >= occupied(finished[0].state)]
    best = max(fullest, key=lambda c: c.state.objective)
    branches = average(table.sample, best.state, [c.state for c in fullest if c is not best])

    # Bounds on a sample are put on the table's footing through the fit that both have seen.
    ratio = 1.0 if table.whole else table.census.weight / table.sample.weights.sum()
    top = max(found.bound_by_k[best.state.K], found.q.objective)
    by_k = {
        K: best.state.objective + ratio * (b - top) for K, b in sorted(found.bound_by_k.items())
    }
    return Found(best, branches, by_k)
