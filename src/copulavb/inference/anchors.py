"""Moves that leave a local optimum, each with a local estimate of what it would gain.

A split gives a new component to an anchor row j. A merge frees a component m. Together they
start the branch (j, m) of (5); alone they are the birth and the death that choose K. The
estimates come from short climbs on the rows concerned and serve only to rank the moves.
"""

from dataclasses import dataclass

import numpy as np

from copulavb.arrays import Array
from copulavb.components.passes import summarise
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary, side_by_side, summary_of_labels
from copulavb.data.rows import Rows
from copulavb.data.table import Table
from copulavb.inference.averaging import hard_labels
from copulavb.inference.climbing import Stopping, climb
from copulavb.inference.starts import draw, lloyd

_LOCAL = Stopping(max_iter=4, nats=0.1, learn=False)
ANCHOR_KINDS = 3


@dataclass(frozen=True)
class Move:
    """Replace the components in `old` by those in `new`."""

    old: frozenset[int]
    new: tuple[Summary, ...]
    gain: float

    def __add__(self, other: "Move") -> "Move":
        return Move(self.old | other.old, self.new + other.new, self.gain + other.gain)

    def apply(self, q: Posterior) -> Posterior:
        kept = q.summary.take([k for k in range(q.K) if k not in self.old])
        return q.updated(side_by_side([kept, *self.new]))


class Moves:
    """The moves away from one optimum. Each call of `draw_anchors` can improve the splits."""

    def __init__(self, table: Table, q: Posterior, rng: np.random.Generator) -> None:
        self.table, self.q, self.rng = table, q, rng
        labels, self.outlying = hard_labels(table.sample, q)
        self.members = [np.flatnonzero(labels == k) for k in range(q.K)]
        self._bounds: dict[int, float] = {}
        self.splits: dict[int, Move] = {}
        pairs = {frozenset((m, p)) for m, p in enumerate(self._partners()) if m != p}
        self.merges = [self._merge(*sorted(pair)) for pair in sorted(pairs, key=sorted)]

    def draw_anchors(self, kind: int) -> None:
        """Try one new anchor in every component, keeping each component's best split."""
        for k, index in enumerate(self.members):
            if len(index) > 1:
                split = self._split(k, kind % ANCHOR_KINDS)
                if k not in self.splits or split.gain > self.splits[k].gain + 0.5:
                    self.splits[k] = split

    def relocations(self) -> list[Move]:
        """Moves that keep K: the most promising splits, each paid for by a cheap merge."""
        moves = []
        for split in by_gain(list(self.splits.values()))[:8]:
            for merge in by_gain(self.merges)[:8]:
                # If the split component is one of the pair, its halves take over the other's rows.
                shared = split.old & merge.old
                moves.append(split + (Move(merge.old, (), merge.gain) if shared else merge))
        return moves

    def _pass(self, rows: Rows, start: Summary) -> Posterior:
        return self.q.updated(summarise(rows, self.q.updated(start).terms))

    def _unsplit(self, k: int) -> float:
        if k not in self._bounds:
            rows = self.table.sample.take(self.members[k])
            self._bounds[k] = self._pass(rows, self._with_outliers([k])).objective
        return self._bounds[k]

    def _with_outliers(self, components: list[int]) -> Summary:
        """Some components, with only the outliers that are nearest to them."""
        s = self.q.summary.take(components)
        index = np.concatenate([self.members[k] for k in components])
        outliers = float(self.table.sample.weights[index] @ self.outlying[index])
        return Summary(s.count, s.mass, s.mean, s.scatter, outliers)

    def _whitened(self, k: int, Z: Array) -> Array:
        blocks = (Z - self.q.m[k]).T.reshape(*self.q.family.blocks, -1)
        return (self.q.terms.whitener[k] @ blocks).reshape(self.q.D, -1).T

    def _split(self, k: int, kind: int) -> Move:
        index, family = self.members[k], self.q.family
        Z, weights = self.table.Z[index], self.table.sample.weights[index]
        outlying = self.outlying[index]
        whitened = self._whitened(k, Z)
        # Anchors are drawn where the fit is poor, but a lone far row must not take every draw.
        misfit = np.minimum((whitened**2).sum(1), 30.0 * self.q.D) ** 2 + 1e-12
        if kind == 2 or outlying.sum() > len(index) - 2:
            # The rows around the anchor: a small cluster, perhaps now taken for outliers.
            anchor = draw(weights * misfit, 1, self.rng)[0]
            distance = ((Z - Z[anchor]) ** 2).sum(1)
            near = np.argsort(distance)[: min(max(self.q.D + 2, len(Z) // 50), len(Z) // 2)]
            labels = np.where(outlying, -1, 0)
            labels[near] = 1
        else:
            # Two-means from the anchor, in the table's metric or in the component's own.
            inside = ~outlying
            space = (whitened if kind else Z - self.q.m[k])[inside]
            anchor = draw((weights * misfit)[inside], 1, self.rng)[0]
            labels = np.full(len(Z), -1)
            labels[inside] = lloyd(space, weights[inside], space[[anchor, anchor]] * [[0], [1]], 6)
        start = self.q.updated(summary_of_labels(Z, weights, labels, 2, family))
        pair = climb(self.table.sample.take(index), start, _LOCAL).state
        gain = pair.objective - self._unsplit(k) if pair.summary.count.min() > 0.5 else -np.inf
        return Move(frozenset([k]), (pair.summary,), gain)

    def _partners(self) -> Array:
        """For each component, the other one that would fit its mean best."""
        q = self.q
        distances = np.array([(self._whitened(k, q.m) ** 2).sum(1) for k in range(q.K)])
        fit = (q.terms.log_norm + q.terms.log_weights)[:, None] - distances / 2
        np.fill_diagonal(fit, -np.inf)
        return fit.argmax(0)

    def _merge(self, m: int, p: int) -> Move:
        index = np.concatenate([self.members[m], self.members[p]])
        pair = self._with_outliers([m, p])
        if len(index) == 0:
            return Move(frozenset([m, p]), (pair.merged(),), 0.0)
        rows = self.table.sample.take(index)
        starts = [pair.merged()]
        if self.q.family.has_background:  # the smaller one's rows may do better as outliers
            starts.append(pair.take([pair.count.argmax()]))
        one = max((self._pass(rows, start) for start in starts), key=lambda q: q.objective)
        gain = one.objective - self._pass(rows, pair).objective
        return Move(frozenset([m, p]), (one.summary,), gain)


def by_gain(moves: list[Move]) -> list[Move]:
    return sorted((move for move in moves if move.gain > -np.inf), key=lambda move: -move.gain)


def together(moves: list[Move]) -> Move | None:
    """All promising moves that touch different components, as one, if there are several."""
    chosen: list[Move] = []
    for move in by_gain(moves):
        if move.gain > 0 and not any(move.old & other.old for other in chosen):
            chosen.append(move)
    return sum(chosen[1:], chosen[0]) if len(chosen) > 1 else None
