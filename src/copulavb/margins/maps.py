"""A column's rising map g, its Jacobian (6), and the intervals that its cells stand for (7).

Every map is a line through knots, so one loop and one inverse serve them all. Two knots at the
same x make a jump, which gives that one value an interval of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.columnar import field_of, ragged_field_of, spelled_out
from copulavb.compiling import kernel
from copulavb.data.rows import frozen

MOST_ATOMS = 4  # of a column
SINGLE = 1.2e-7  # the share of a value by which single precision may change it
TRANSFORM_COST = 4.0  # nats that any map but the identity must gain
FLATTEST = 1e-9  # the slope at a value that an ordinal column never had


@dataclass(frozen=True)
class Map:
    """z = (g(x) - centre) / scale, where g is the identity if it has no knots."""

    column: int
    centre: float = 0.0
    scale: float = 1.0
    kind: str = "linear"
    x: Array = field(default_factory=lambda: np.empty(0))  # the knots
    g: Array = field(default_factory=lambda: np.empty(0))
    step: float = 0.0  # a cell stands for all values within half of this
    # A censored value at the first or the last knot stands for the tail beyond. These are that
    # tail's mean, variance and entropy, in the units of g, or () if uncensored.
    below: tuple[float, ...] = ()
    above: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()  # values that mean "no answer"
    # The ends of each atom. Its cells are missing to the Gaussians, and are a level of (8).
    atoms: tuple[tuple[float, float], ...] = ()
    shares: tuple[float, ...] = ()  # of the rows on each atom, and last on none
    turn: float = 0.0  # if positive, x is first wrapped to run from `cut` to `cut + turn`
    cut: float = 0.0
    # The possible values are from `least` to `most`, whole numbers of `unit` from `origin`.
    least: float = -np.inf
    most: float = np.inf
    unit: float = 0.0
    origin: float = 0.0

    @property
    def plain(self) -> bool:
        """Whether the pass can read the column as it is."""
        return not (len(self.x) or self.codes or self.atoms or self.turn)

    @property
    def transformed(self) -> bool:
        return self.kind == "skewed" or (self.kind == "ordinal" and bool((self.g % 1).any()))

    @property
    def has_intervals(self) -> bool:
        return bool(self.step or self.below or self.above or (np.diff(self.x) == 0).any())

    @property
    def holes(self) -> list[tuple[float, float]]:
        """The ends of each atom and then of each code, with room for single precision's error."""
        ends = [*self.atoms, *((code, code) for code in self.codes)]
        room = [min(SINGLE * abs(low), 1e-4 * self.scale) for low, _ in ends]
        return [(low - r, high + r) for (low, high), r in zip(ends, room, strict=True)]

    def atom_of(self, x: Array) -> Array:
        """The number of each cell's atom, len(atoms) for any other value, and NaN for none."""
        number = np.where(np.isnan(x), np.nan, len(self.atoms))
        for i, (low, high) in enumerate(self.holes):
            number[(x >= low) & (x <= high)] = i if i < len(self.atoms) else np.nan
        return number

    def unwrapped(self, x: Array) -> Array:
        return self.cut + (x - self.cut) % self.turn if self.turn else x

    def wrapped(self, x: Array) -> Array:
        return self.least + (x - self.least) % self.turn if self.turn else x

    def inverse(self, z: Array) -> Array:
        """The unwrapped x at each z."""
        g = self.centre + self.scale * z
        x = np.interp(g, self.g, self.x) if len(self.x) else g
        for tail, end, inner in ((self.below, 0, 1), (self.above, -1, -2)) if len(self.x) else ():
            beyond = g < self.g[0] if end == 0 else g > self.g[-1]
            if tail:
                x[beyond] = self.least if end == 0 else self.most
            elif self.g[inner] != self.g[end]:
                slope = (self.x[inner] - self.x[end]) / (self.g[inner] - self.g[end])
                x[beyond] += slope * (g[beyond] - self.g[end])
        return x if self.turn else x.clip(self.least, self.most)

    def possible(self, x: Array) -> Array:
        """The nearest value that the column can have."""
        if self.kind == "ordinal":
            values = np.unique(self.x)
            return values[np.searchsorted((values[1:] + values[:-1]) / 2, x)]
        if self.unit:
            x = self.origin + self.unit * np.rint((x - self.origin) / self.unit)
            x = x.round(6 - math.floor(math.log10(self.unit)))  # 0.3, not 0.30000000000000004
        return self.wrapped(x).clip(self.least, self.most)


_UNCENSORED = (np.nan,) * 3
_IN_ORDER = np.empty(0, np.int32)
_NUMBERS = ("centre", "scale", "step", "turn", "cut")
_RECORD = np.dtype(
    [(name, np.int64) for name in ("column", "first", "last", "first_hole", "holes")]
    + [(name, float) for name in _NUMBERS]
    + [("below", float, 3), ("above", float, 3)]
)


class Cells(NamedTuple):
    """Each field is (n, D). A missing cell has NaN for its mean and ends, and 0 for the rest."""

    mean: Array
    variance: Array
    log_jacobian: Array  # log g' of (6), or H - log h of (7)
    low: Array  # the ends of the interval, which are equal for an exact cell
    high: Array


class Encoder:
    """Several maps, in the arrays that the compiled loop reads."""

    def __init__(self, maps: Sequence[Map]) -> None:
        whole, self.records = spelled_out(maps), np.zeros(len(maps), _RECORD)
        records, at = self.records, list(whole)
        for name in ("column", *_NUMBERS):
            records[name] = field_of(maps, name)
        self.x, records["first"], ends = ragged_field_of(maps, "x")
        self.g, records["last"] = ragged_field_of(maps, "g")[0], ends - 1
        for name in ("below", "above"):
            records[name] = np.nan
            tails = [getattr(m, name) or _UNCENSORED for m in whole.values()]
            records[name][at] = np.reshape(tails, (-1, 3))
        holes = [m.holes if m.atoms or m.codes else [] for m in whole.values()]
        records["holes"][at] = list(map(len, holes))
        records["first_hole"] = np.cumsum(records["holes"]) - records["holes"]
        self.holes = np.array([ends for own in holes for ends in own], float).reshape(-1, 2)

    def fill(self, X: Array, out: Array) -> None:
        """Put the cells' means and then their variances in the first 2 D columns of `out`."""
        self._run(X, _IN_ORDER, out, np.empty((0, 0, 0)))

    def cells(self, X: Array) -> Cells:
        n, D = len(X), len(self.records)
        moments, more = np.empty((n, 2 * D)), np.empty((3, n, D))
        self._run(X, _IN_ORDER, moments, more)
        return Cells(moments[:, :D], moments[:, D:], *more)

    def entries(self, values: Array, owners: Array, slopes: bool = False) -> tuple[Array, Array]:
        """Of loose values, each through the map at its position in `owners`.

        Returns their means and, for `slopes`, their log Jacobians.
        """
        moments, more = np.empty((1, 2 * len(values))), np.empty((3 * slopes, 1, len(values)))
        if len(values):
            self._run(values[None], owners, moments, more)
        return moments[0, : len(values)], more[:1].ravel()

    def _run(self, X: Array, owners: Array, out: Array, more: Array) -> None:
        maps = self.records, self.x, self.g, self.holes
        _encode(frozen(X), frozen(owners, np.int32), *maps, out, more)


@kernel
def _encode(
    X: Array, owners: Array, maps: Array, x: Array, g: Array, holes: Array, out: Array, more: Array
) -> None:
    loose = len(owners) > 0
    D = len(owners) if loose else len(maps)
    for n in range(len(X)):
        for d in range(D):
            m = maps[owners[d] if loose else d]
            value = X[n, d if loose else m.column]
            for c in range(m.first_hole, m.first_hole + m.holes):
                value = np.nan if holes[c, 0] <= value <= holes[c, 1] else value
            if m.turn > 0:
                value = m.cut + (value - m.cut) % m.turn
            left, right = value - m.step / 2, value + m.step / 2
            low, high, width, slope = left, right, m.step, 1.0
            mean, variance, entropy = value, width * width / 12, np.nan
            if m.last <= m.first or value != value:
                pass
            elif m.below[1] > 0 and value <= x[m.first]:
                low, high = -np.inf, g[m.first]
                mean, variance, entropy = m.below[0], m.below[1], m.below[2]
            elif m.above[1] > 0 and value >= x[m.last]:
                low, high = g[m.last], np.inf
                mean, variance, entropy = m.above[0], m.above[1], m.above[2]
            else:
                i, count = m.first, m.last - m.first
                while count > 1:  # to the last segment that starts below the cell, without a branch
                    half = count >> 1
                    i += half * (x[np.uint64(i + half)] < left)
                    count -= half
                slope = (g[i + 1] - g[i]) / (x[i + 1] - x[i])
                low = g[i] + slope * (left - x[i])
                width = slope * m.step
                if x[i + 1] <= right:
                    while i + 1 < m.last and x[i + 1] <= right:
                        i += 1
                    high = g[i] + (g[i + 1] - g[i]) / (x[i + 1] - x[i]) * (right - x[i])
                    width = high - low if high - low > 1e-9 * m.scale else width
                high, mean, variance = low + width, low + width / 2, width * width / 12
            shrink = 1 / m.scale
            out[n, d] = (mean - m.centre) * shrink
            out[n, D + d] = variance * shrink * shrink if value == value else 0.0
            if len(more):
                if entropy != entropy:
                    entropy = math.log(width if width > 0 else slope if slope > 0 else FLATTEST)
                entropy -= math.log(m.scale * (m.step if m.step > 0 else 1.0))
                more[0, n, d] = entropy if value == value else 0.0
                more[1, n, d], more[2, n, d] = (low - m.centre) * shrink, (high - m.centre) * shrink
