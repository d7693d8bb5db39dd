"""What a column's own values say: its rounding, censored ends, atoms and any wrap-around."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.data.spread import DECILES, FENCE, reach_of
from copulavb.margins.atoms import LEAST_MASS, atoms_in, excess_of_values
from copulavb.margins.heaps import spreading
from copulavb.margins.maps import Map

FEW_RANKS = (
    7  # for each value past these, the rarest needs one more row for the column to be ranked
)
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
    def ordinary(self) -> tuple[float, float]:
        """The range of the values inside the fences."""
        values, levels = self.values, DECILES[[0, -1]]
        low, high = values[self.shares.searchsorted(levels)]
        if low == high:  # mostly one value, so judge by the distinct ones
            low, high = values[(levels * len(values)).astype(int)]
        reach = reach_of(low, high, values[-1] - values[0])
        inside = values[(values >= low - reach) & (values <= high + reach)]
        return float(inside[0]), float(inside[-1])

    @cached_property
    def ranked(self) -> bool:
        """Whether its values recur so often that they are all that it has, as a rating's are."""
        count, weights = len(self.values), self.weights
        recur = count > 2 and weights.sum() > 2 * LEAST_MASS * count and not self.base.turn
        return bool(recur and weights.min() >= count - FEW_RANKS and np.median(weights) >= 3)

    @cached_property
    def censored(self) -> tuple[bool, bool]:
        """Whether rows are stopped at each end: exact zeros, a detection limit, the top mark."""
        if len(self.values) < 4 or self.base.turn:
            return False, False
        many = self.weights >= max(LEAST_MASS, 0.02 * self.weights.sum())
        low, high = (many | (excess_of_values(self.weights) > 0))[[0, -1]]
        return bool(low), bool(high)

    @cached_property
    def heaps(self) -> tuple[Array, Array] | None:
        return spreading(self.values, self.weights, self.base.step)

    @property
    def guesses(self) -> bool:
        """Whether its map could hide a gap. A heaped column's is only rounding."""
        censored = any(self.censored) and not self.heaps
        return bool(self.base.atoms or self.base.turn or self.ranked or censored)

    def mapped(self, kind: str, x: Array, g: Array) -> Map:
        """The map through these knots, with an interval for each censored end."""
        values, step, (low, high) = self.values, self.base.step, self.censored
        first = values[0] + step / 2 if low else min(x[0], values[0] - step / 2)
        last = values[-1] - step / 2 if high else max(x[-1], values[-1] + step / 2)
        x, g = _from_to(first, last, x, g)
        edges = [_continued(values + side * step / 2, x, g) for side in (1, -1) if low or high]
        if self.heaps:
            heaped, spread = self.heaps
            knots = np.union1d(x, spread)
            inside = (knots >= spread[0]) & (knots <= spread[-1])
            x, g = np.where(inside, np.interp(knots, spread, heaped), knots), np.interp(knots, x, g)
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
        step = min(self.base.step, 1.9 * np.diff(self.values).min())  # a cell spans one jump
        limits = {"least": self.values[0], "most": self.values[-1], "step": step}
        return replace(self.base, kind="ordinal", **knots, **ends, **limits)


@kernel
def _from_to(first: float, last: float, x: Array, g: Array) -> tuple[Array, Array]:
    """The knots of the same line between two ends."""
    points, count = np.zeros(len(x) + 2), 1
    for knot in x:
        points[count] = knot
        count += first < knot < last
    points[0], points[count] = first, last
    return points[: count + 1], _continued(points[: count + 1], x, g)


@kernel
def _continued(points: Array, x: Array, g: Array) -> Array:
    """At rising points, the line through the knots, which goes on linearly beyond them."""
    out, i = np.zeros(len(points)), 0
    for n, point in enumerate(points):
        while i < len(x) - 2 and x[i + 1] <= point:
            i += 1
        near = i + (point >= x[i + 1])
        out[n] = g[near] + (g[i + 1] - g[i]) / (x[i + 1] - x[i]) * (point - x[near])
    return out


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
    entropy = np.log(np.sqrt(2 * math.pi * math.e) * deviation * share) - a * pull / 2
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
    )  # point masses aside
    if 1 < len(values) <= 0.9 * usual.sum():  # the gap from a typical row's value to the next
        gaps = np.diff(values)
        nearest = np.minimum(np.concatenate([gaps, [np.inf]]), np.concatenate([[np.inf], gaps]))
        order = nearest.argsort()
        step = float(nearest[order[(below := usual[order].cumsum()).searchsorted(below[-1] / 2)]])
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


def with_atoms(whole: Column, counts: Array, circular: bool | None) -> Column:
    """The part that is continuous by these `counts`. Its values decide a `circular` of None."""
    column = _without(whole, atoms_in(whole.values, counts, whole.heaps is None))
    if circular is not False and len(column.values) > 1 and wrapped(column, bool(circular)):
        atoms = atoms_in(whole.values, counts, whole.heaps is None, tails=False)
        return wrapped(_without(whole, atoms), insist=True) or column
    # A few gross slips are no further rank. They lie outside the column's support.
    values, weights = column.values, column.weights
    common = values[weights >= LEAST_MASS]
    if 1 < len(common) < len(values):
        near = np.abs(values - values.clip(common[0], common[-1])) <= FENCE * np.ptp(common)
        if not near.all() and (fewer := Column(values[near], weights[near], column.base)).ranked:
            return fewer
    return column


def _without(column: Column, atoms: list[tuple[float, float]]) -> Column:
    if not atoms:
        return column
    base = replace(column.base, atoms=tuple(atoms))
    numbers = base.atom_of(column.values).astype(int)
    shares, rest = np.bincount(numbers, column.weights), numbers == len(atoms)
    own = column_of(base.column, column.values[rest], column.weights[rest], base.codes)
    parts: dict = {"atoms": base.atoms, "shares": tuple((shares / shares.sum()).tolist())}
    if not rest[0]:  # an atom at an end is a limit
        parts["least"] = max(own.base.least, atoms[0][0])
    if not rest[-1]:
        parts["most"] = atoms[-1][1]
    return replace(own, base=replace(own.base, **parts))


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
    # Rows run on across the seam: few are missing there, and coarse steps divide the turn.
    missing = (turn - span - base.step) * (count[0] + count[-1]) * 6 / turn
    steps = turn / base.step if base.step else 0
    full = fitting and inside and missing < 6 and (steps > 30 or abs(steps - round(steps)) < 0.02)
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
