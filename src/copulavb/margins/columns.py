"""What a column's own values say: its rounding, its piles, and whether it wraps around."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from copulavb.arrays import Array
from copulavb.margins.heaps import crowded, rows_between, spreading
from copulavb.margins.maps import Map

MOST_RANKS = 7  # a column with no more values than this, which recur, is a rating or a code
LEAST_PILE = 5  # rows
TURNS = (360.0, 2 * np.pi, 24.0)


@dataclass(frozen=True)
class Column:
    """The distinct values in rising order, and the weight of the rows that have each."""

    values: Array
    weights: Array
    base: Map  # with all that does not depend on the curve

    @cached_property
    def shares(self) -> Array:
        """The share of the rows up to and including each value."""
        return np.cumsum(self.weights) / self.weights.sum()

    @property
    def ranked(self) -> bool:
        few = 2 < len(self.values) <= MOST_RANKS
        return few and self.weights.sum() > 2 * LEAST_PILE * len(self.values)

    @cached_property
    def _excess(self) -> Array:
        """The rows on each value, beyond any number that the values beside it would explain."""
        padded = np.concatenate([[0, 0], self.weights, [0, 0]])
        beside = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
        return self.weights - 3 * beside - max(3, self.weights.sum() / 1000)

    @cached_property
    def piles(self) -> tuple[bool, bool]:
        """Whether rows are stopped at each end: exact zeros, a detection limit, the top mark."""
        if len(self.values) < 4 or self.base.turn:
            return False, False
        many = self.weights >= max(LEAST_PILE, 0.02 * self.weights.sum())
        low, high = (many | (self._excess > 0))[[0, -1]]
        return bool(low), bool(high)

    @cached_property
    def heaps(self) -> tuple[Array, Array] | None:
        return spreading(self.values, self.weights, self.base.step)

    @cached_property
    def spikes(self) -> Array:
        """The places in `values` of the largest lone piles that are not at an end."""
        values, half = self.values, self.base.step / 2
        inside = (values > values[0] + half) & (values < values[-1] - half)
        places = np.flatnonzero((self._excess > 0) & inside & (self.heaps is None))
        x, own = values[places], self.weights[places]
        close, around = (
            rows_between(values, self.weights, x - reach, x + reach) - own
            for reach in (3 * half, 7 * half)
        )
        places = places[~crowded(close, around)]
        return np.sort(places[np.argsort(-self._excess[places], kind="stable")[:3]])

    def mapped(self, kind: str, x: Array, g: Array) -> Map:
        """The map through these knots, with an interval for each pile."""
        values, step, (low, high) = self.values, self.base.step, self.piles
        at_values = _continued(values, x, g) if len(self.spikes) else values
        first = values[0] + step / 2 if low else min(x[0], values[0] - step / 2)
        last = values[-1] - step / 2 if high else max(x[-1], values[-1] + step / 2)
        inner = np.concatenate([[first], x[(x > first) & (x < last)], [last]])
        x, g = inner, _continued(inner, x, g)
        edges = [_continued(values + side * step / 2, x, g) for side in (1, -1) if low or high]
        if self.heaps:
            heaped, spread = self.heaps
            knots = np.union1d(x, spread)
            inside = (knots >= spread[0]) & (knots <= spread[-1])
            x, g = np.where(inside, np.interp(knots, spread, heaped), knots), np.interp(knots, x, g)
        for i in self.spikes:
            # As wide as its rows would be, at the density of the rows around them.
            share = self.weights[i] / self.weights.sum()
            around = self.shares[i - 1] - share / 2, self.shares[i] + share / 2
            a, b = np.searchsorted(self.shares, around).clip(0, len(values) - 1)
            a, b = min(a, i - 1), max(b, i + 1)
            others = (self.weights[a] + self.weights[b]) / 2 + self.weights[a + 1 : b].sum()
            jump = (at_values[b] - at_values[a]) * min(
                self.weights[i] / (others - self.weights[i]), 2
            )
            here, lower, upper = np.interp(values[i], x, g), x < values[i], x > values[i]
            g = np.concatenate([g[lower], [here, here + jump], g[upper] + jump])
            x = np.concatenate([x[lower], values[[i, i]], x[upper]])
        ends: dict = {}
        if low:
            ends |= {"below": tail(g[0], edges[0], self.weights), "least": values[0]}
        if high:
            mean, *rest = tail(-g[-1], -edges[1][::-1], self.weights[::-1])
            ends |= {"above": (-mean, *rest), "most": values[-1]}
        return replace(self.base, kind=kind, x=x, g=g, **ends)

    def by_rank(self, cuts: Array) -> Map:
        """The map that puts each value between two of these thresholds, or beyond the last."""
        edges = np.concatenate([[np.nan], cuts, [np.nan]])
        mean, *rest = tail(-cuts[-1], -edges[-2::-1], self.weights[::-1])
        ends: dict = {"below": tail(cuts[0], edges[1:], self.weights), "above": (-mean, *rest)}
        knots: dict = {"x": self.values.repeat(2)[1:-1], "g": cuts.repeat(2)}
        limits = {"least": self.values[0], "most": self.values[-1], "step": 0.0}
        return replace(self.base, kind="ordinal", **knots, **ends, **limits)


def _continued(points: Array, x: Array, g: Array) -> Array:
    """The line through the knots, which goes straight on beyond them."""
    first, last = (g[1] - g[0]) / (x[1] - x[0]), (g[-1] - g[-2]) / (x[-1] - x[-2])
    beyond = first * np.minimum(points - x[0], 0) + last * np.maximum(points - x[-1], 0)
    return np.interp(points, x, g) + beyond


def tail(start: float, edges: Array, weights: Array) -> tuple[float, float, float]:
    """The mean, variance and entropy of the lowest value's rows, as a normal's tail below `start`.

    The normal is the one that also fits the rows just above. `edges` are the values' upper ends.
    """
    shares = np.cumsum(weights) / weights.sum()
    share = shares[0]
    near = np.searchsorted(shares, share + min(max(share, 0.05), (1 - share) / 2))
    near = min(max(near, 1), len(weights) - 2)
    a = ndtri(share)
    deviation = (edges[near] - edges[0]) / (ndtri(shares[near]) - a) if near else 1.0
    pull = np.exp(-a * a / 2) / np.sqrt(2 * np.pi) / share
    deviation = max(deviation, 1e-9 * (edges[-2] - edges[0]), 1e-140)
    entropy = np.log(np.sqrt(2 * np.pi * np.e) * deviation * share) - a * pull / 2
    moments = start - deviation * (a + pull), deviation**2 * (1 - a * pull - pull**2)
    return float(moments[0]), float(moments[1]), float(entropy)


def tallied(x: Array, weights: Array) -> tuple[Array, Array]:
    seen = ~np.isnan(x)
    values, where = np.unique(x[seen], return_inverse=True)
    return values, np.bincount(where, weights[seen])


def column_of(number: int, values: Array, weights: Array, codes: tuple[float, ...] = ()) -> Column:
    """With its rounding step and its possible values."""
    step = unit = 0.0
    usual = (
        np.minimum(weights, np.sort(weights)[-6]) if len(values) > 20 else weights
    )  # piles aside
    if 1 < len(values) <= 0.9 * usual.sum():  # the gap from a typical row's value to the next
        gaps = np.diff(values)
        nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
        order = np.argsort(nearest)
        usual = usual[order]
        step = float(nearest[order[np.searchsorted(np.cumsum(usual), usual.sum() / 2)]])
        span = values[-1] - values[0]
        even = span / np.rint(span / max(step, 1e-12 * span))
        places = (values - values[0]) / even
        unit = even if step > 1e-12 * span and np.abs(places - np.rint(places)).max() < 0.01 else 0
    if not unit and len(values) > 1 and (values % 1 == 0).all():
        unit = 1.0
    least = 0.0 if values[:1].min(initial=0) == 0 else -np.inf  # an amount
    origin = float(values[0]) if unit else 0.0
    base = Map(number, step=step, codes=codes, least=least, unit=float(unit), origin=origin)
    return Column(values, weights, base)


def wrapped(column: Column, insist: bool) -> Column | None:
    """The column cut where its rows are fewest, if it fills a turn and its ends belong together."""
    values, weights, base = column.values, column.weights, column.base
    span = values[-1] - values[0]
    fitting = [turn for turn in TURNS if span <= turn * (1 + 1e-4)]
    turn = min(fitting) if fitting else span + base.step
    start = -turn / 2 if values[0] < 0 else 0.0
    count = np.bincount(((values - start) % turn * 12 / turn).astype(int) % 12, weights, 12)
    pairs = count + np.roll(count, 1)  # the rows within a twelfth of a turn of each possible cut
    inside = values[0] >= start - 1e-4 * turn and values[-1] <= start + turn * (1 + 1e-4)
    full = fitting and inside and span + base.step > 0.97 * turn
    # On a circle, 0 and a whole turn are one value, and together no commoner than those beside it.
    stopped = (
        span > turn - base.step / 2 and weights[[0, -1]].sum() > 0.75 * weights[[1, -2]].sum() + 3
    )
    seam = 2 * min(count[0], count[-1])
    if not insist and not (full and not stopped and seam > 2 * pairs.min() + 3 * np.sqrt(seam + 1)):
        return None
    smooth = 2 * pairs + np.roll(pairs, 1) + np.roll(pairs, -1)
    cut = start + turn * smooth.argmin() / 12 - base.step / 2
    base = replace(base, kind="circular", turn=turn, cut=cut, least=start, most=start + turn)
    return Column(*tallied(base.unwrapped(values), weights), base)
