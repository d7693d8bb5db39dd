"""Moves that leave a local optimum, each with a local estimate of what it would gain.

A split gives a new component to an anchor row j. A merge frees a component m. Together they
start the branch (j, k) of (5); alone they are the birth and the death that choose K. The
estimates come from short optimisations on the rows concerned and serve only to rank the moves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from copulavb.arrays import Array
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary, side_by_side, summary_of_labels
from copulavb.data.rows import Rows
from copulavb.inference.kmeans import lloyd
from copulavb.inference.optimising import ROUGH_PASS, Fit, Stopping, hard_labels, optimise
from copulavb.inference.starts import draw, principal_scores
from copulavb.inference.view import View

_LOCAL = Stopping(max_iter=4, nats=0.1, learn=False)
ANCHOR_KINDS = 3
PAIRED = 12  # the best this many splits are paired with the best this many merges


@dataclass(frozen=True)
class Move:
    """Replace the components in `old` by those in `new`."""

    old: frozenset[int]
    new: tuple[Summary, ...]
    gain: float
    rows: float  # in the new ones

    def __add__(self, other: "Move") -> "Move":
        return Move(
            self.old | other.old,
            self.new + other.new,
            self.gain + other.gain,
            self.rows + other.rows,
        )

    @property
    def hopeful(self) -> bool:
        """Whether the other components, by settling around the move, could make up its loss."""
        return self.gain > -15 - 0.25 * self.rows

    def applied(self, summary: Summary) -> Summary:
        kept = summary.take([k for k in range(len(summary.count)) if k not in self.old])
        return side_by_side([kept, *self.new])

    def apply(self, q: Posterior) -> Posterior:
        return q.updated(self.applied(q.summary))


# Local optimisations by what they were run on, so that those a move leaves alone are kept.
Estimates = dict[tuple[object, ...], tuple[Summary, float]]


class Moves:
    """The moves away from one optimum."""

    def __init__(
        self, view: View, q: Posterior, rng: np.random.Generator, estimates: Estimates
    ) -> None:
        self.view, self.q, self.rng, self.estimates = view, q, rng, estimates
        labels, self.outlying = hard_labels(view.sample, q)
        self.members = [np.flatnonzero(labels == k) for k in range(q.K)]
        self._outliers = np.bincount(labels, view.sample.weights * self.outlying, q.K).tolist()
        self._keys = [hash(index.tobytes()) for index in self.members]
        self._own: dict[int, tuple[Rows, float]] = {}

    def merges(self) -> list[Move]:
        """Of each component with its nearest, the best first."""
        pairs = {(min(m, p), max(m, p)) for m, p in enumerate(self._partners()) if m != p}
        return _by_gain([self._estimate(self._merge, pair) for pair in sorted(pairs)])

    def splits(self, number: int) -> list[Move]:
        """Of each component, from its anchor of this `number`."""
        several = (k for k, index in enumerate(self.members) if len(index) > 1)
        return [self._estimate(self._split, (k,), number) for k in several]

    def ranked(self, rounds: int, births: int | None) -> Iterator[Move]:
        """Moves worth an optimisation, from `rounds` anchors in each component.

        If K may change, `births` is the most components that may be added.
        """
        merges, splits = self.merges(), dict[frozenset[int], Move]()
        offered = set()
        for number in range(rounds):
            for split in self.splits(number):
                if split.old not in splits or split.gain > splits[split.old].gain + 0.5:
                    splits[split.old] = split
            best = _by_gain(list(splits.values()))
            options = [_relocation(s, m) for s in best[:PAIRED] for m in merges[:PAIRED]]
            if births is not None:
                options += best[:births] + merges
            options = _by_gain([move for move in options if move.hopeful])
            # Two components on one cluster cut each other's rows off, so their splits look better
            # than they are. The best move that merges them and splits a third always gets a turn.
            third = [move for move in options if len(move.old) == 3 and move.gain > 0][:1]
            # For the same reason their merge looks worse than it is, so the best one does too.
            # If K is fixed, they are split again.
            pairs = options if births is None else [move for move in merges if move.hopeful]
            fewer = [move for move in pairs if len(move.new) == 1 < len(move.old)][:1]
            leading = options[: 1 + int(np.log2(self.q.K + 1))]
            for move in [*_together(options), *leading, *third, *fewer]:
                if (move.old, move.gain) not in offered:
                    offered.add((move.old, move.gain))
                    yield move

    def _estimate(
        self, run: Callable[..., tuple[Summary, float]], old: tuple[int, ...], *draw: int
    ) -> Move:
        family = self.q.family
        rows = frozenset(self._keys[k] for k in old)
        key = (rows, len(old), family.covariance_type, family.df, family.has_background, *draw)
        if key not in self.estimates:
            self.estimates[key] = run(*old, *draw)
        summary, gain = self.estimates[key]
        return Move(frozenset(old), (summary,), gain, sum(summary.count.tolist()))

    def _pass(self, rows: Rows, start: Summary) -> Fit:
        return optimise(rows, Fit(self.q.updated(start)), ROUGH_PASS)

    def _unsplit(self, k: int) -> tuple[Rows, float]:
        """Component k's rows, and its bound on them."""
        if k not in self._own:
            rows = self.view.sample.take(self.members[k])
            self._own[k] = rows, self._pass(rows, self._with_outliers([k])).objective
        return self._own[k]

    def _with_outliers(self, components: list[int]) -> Summary:
        """Some components, with only the outliers that are nearest to them."""
        own = (array.take(components, 0) for array in self.q.summary.arrays)
        return self.q.summary.like(own, sum(self._outliers[k] for k in components))

    def _whitened(self, k: int, Z: Array) -> Array:
        """Points with their cells in component k's own units."""
        D = self.q.D
        blocks = (Z[:, :D] - self.q.gaussian.means[k]).T.reshape(
            *self.q.family.covariance.blocks, len(Z)
        )
        cells = (self.q.gaussian.whitener[k] @ blocks).reshape(D, len(Z)).T
        return np.hstack([cells, Z[:, D:] - Z[:, D:].mean(0)]) if Z.shape[1] > D else cells

    def _split(self, k: int, number: int) -> tuple[Summary, float]:
        index = self.members[k]
        weights = self.view.sample.weights[index]
        points, kind = self.view.points[index], number % ANCHOR_KINDS
        labels = self._halves(k, points, weights, self.outlying[index], kind)
        start = self.q.updated(
            summary_of_labels(self.view.filled.take(index, weights), labels, 2, self.q.family)
        )
        rows, unsplit = self._unsplit(k)
        pair = optimise(rows, Fit(start), _LOCAL)
        summary = pair.q.summary
        return summary, pair.objective - unsplit if summary.count.min() > 0.5 else -np.inf

    def _halves(self, k: int, Z: Array, weights: Array, outlying: Array, kind: int) -> Array:
        """Labels for component k's rows: 1 to go with an anchor, 0 to stay, -1 for outliers."""
        labels, inside = np.where(outlying, -1, 0), ~outlying
        whitened = self._whitened(k, Z)
        if inside.sum() < 2 or (kind == 2 and outlying.sum() > 3):
            # The anchor is the most crowded outlier: a small cluster may be hiding there.
            strays = self.rng.permutation(np.flatnonzero(outlying))[:500]
            distances = cdist(whitened[strays], whitened[strays])
            anchor = np.sort(distances)[:, :4].sum(1).argmin()
            near = strays[np.argsort(distances[anchor])]
            labels[near[: 1 + np.searchsorted(np.cumsum(weights[near]), 5)]] = 1
            return labels

        # Otherwise it is drawn where the fit is poor, though a far row must not take every draw.
        Y, weights = Z[inside], weights[inside]
        Y = Y - np.append(self.q.gaussian.means[k], Y[:, self.q.D :].mean(0))
        chance = np.minimum((whitened[inside] ** 2).sum(1), 30.0 * Y.shape[1]) ** 2 + 1e-12
        anchor = draw(weights * chance, 1, self.rng)[0]
        if kind == 2:  # a few rows around it
            few = min(max(self.q.D + 2, len(Y) // 50), len(Y) // 2)
            labels[np.flatnonzero(inside)[np.argsort(((Y - Y[anchor]) ** 2).sum(1))[:few]]] = 1
        else:  # two-means from it, in the table's metric or along the flattest direction
            Y = _flattest(Y, weights) if kind else Y
            labels[inside] = lloyd(Y, weights, np.array([0 * Y[anchor], Y[anchor]]), steps=6)
        return labels

    def _partners(self) -> Array:
        """For each component, the other one that would fit its mean best."""
        q = self.q
        distances = np.array(
            [(self._whitened(k, q.gaussian.means) ** 2).sum(1) for k in range(q.K)]
        )
        fit = (q.gaussian.log_norm + q.terms.log_weights)[:, None] - distances / 2
        # Without a floor, the halves of a class that is split on one item would look far apart.
        if (chances := np.exp(q.categorical.log_levels)).size:
            fit += np.log(chances + q.family.levels.shares / 10) @ chances.T
        for mean, variance in (other.moments() for other in q.terms.others):
            fit -= ((mean[:, None] - mean) ** 2 / variance[:, None]).sum(2) / 2
        np.fill_diagonal(fit, -np.inf)
        return fit.argmax(0)

    def _merge(self, m: int, p: int) -> tuple[Summary, float]:
        index = np.concatenate([self.members[m], self.members[p]])
        pair = self._with_outliers([m, p])
        if len(index) == 0:
            return pair.merged(), 0.0
        rows = self.view.sample.take(index)
        starts = [pair.merged()]
        if self.q.family.has_background:  # the smaller one's rows may do better as outliers
            starts.append(pair.take([int(pair.count.argmax())]))
        one = max((self._pass(rows, start) for start in starts), key=lambda fit: fit.objective)
        return one.q.summary, one.objective - self._pass(rows, pair).objective


def _flattest(Y: Array, weights: Array) -> Array:
    """Centred rows projected on their direction of least kurtosis, (n, 1).

    Two clusters side by side flatten the direction that parts them, however narrow it is.
    """
    share = weights / weights.sum()
    Y, variances = principal_scores(Y, weights)
    real = variances >= 1e-10 * variances.max()
    Y = Y[:, real] / np.sqrt(variances[real] + 1e-300)
    return Y @ np.linalg.eigh((Y.T * share * (Y**2).sum(1)) @ Y)[1][:, :1]


def _by_gain(moves: list[Move]) -> list[Move]:
    return sorted(moves, key=lambda move: -move.gain)


def _relocation(split: Move, merge: Move) -> Move:
    """A split paid for by a merge. If they share a component, its halves take the other's rows."""
    return split + (Move(merge.old, (), merge.gain, 0.0) if split.old & merge.old else merge)


def _together(ranked: list[Move]) -> list[Move]:
    """All gaining moves that touch different components, as one move, if there are several."""
    chosen: list[Move] = []
    for move in ranked:
        if move.gain > 0 and not any(move.old & other.old for other in chosen):
            chosen.append(move)
    return [sum(chosen[1:], chosen[0])] if len(chosen) > 1 else []
