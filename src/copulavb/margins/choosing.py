"""Which margins a table can be given, from its own values and what the user declared."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from copulavb.arrays import Array
from copulavb.data.census import column_name
from copulavb.data.compact import Matrix, at_columns, is_compact
from copulavb.data.information import heavily_duplicated
from copulavb.data.spread import spread_of
from copulavb.data.table import Table
from copulavb.margins import curves
from copulavb.margins.categories import Category, with_derived, with_one_hot_sets
from copulavb.margins.codes import codes_in
from copulavb.margins.columns import Column, column_of, tallied, with_atoms
from copulavb.margins.encoding import Margins
from copulavb.margins.maps import Map

KINDS = ("linear", "skewed", "ordinal", "circular", "categorical")
MOST_LEVELS = 1000  # of a category, or of an ordinal column
MOST_ITEMS = 200  # more columns than this, such as words or pixels, have no levels and no atoms


def most_levels(rows: float) -> float:
    return min(MOST_LEVELS, max(rows / 2, 10))


def constants_of(table: Table) -> Array:
    return np.where(table.census.low == table.census.high, table.census.low, np.nan)


def scaled(margins: Margins, table: Table, common_scale: bool = False) -> Margins:
    cells = margins.mapped(table.sharp)
    spread = spread_of(cells, table.weights)
    scale = spread.scale
    if not margins.plain and len(scale):  # a rare level's interval is wide, though it varies little
        variances = margins.encode(table.X)[:, len(scale) : 2 * len(scale)]
        scale = np.sqrt(scale**2 + np.median(variances, axis=0))
    if common_scale and len(scale):
        scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
    both = zip(margins.maps, spread.centre.tolist(), scale.tolist(), strict=True)
    return replace(margins, maps=tuple(replace(m, centre=c, scale=s) for m, c, s in both))


def _among(columns: Array, wanted: Any, invert: bool = False) -> Array:
    """Those that are `wanted`, in their order. NumPy's set routines would sort them again."""
    return columns[np.isin(columns, np.array(wanted, int), invert=invert)]


def _at_ends(X: Matrix, low: Array, high: Array) -> Array:
    """(D,): whether a column has no value between its two ends."""
    if not is_compact(X):
        return ((low == X) | (high == X) | np.isnan(X)).all(0)
    between = (X.data != at_columns(low, X)) & (X.data != at_columns(high, X))
    two = np.ones(len(low), bool)  # a zero is always its column's least
    two[X.indices[between]] = False
    return two


def others_of(table: Table, declared: Mapping[int, str]) -> tuple[Map, ...]:
    """The columns whose declared kind is no margin, but the tag of a likelihood."""
    tagged = [d for d, kind in declared.items() if kind not in KINDS]
    own = sorted((declared[d], d) for d in _among(table.varying, tagged).tolist())
    if not own:
        return ()
    spread = spread_of(table.X[:, [d for _, d in own]], table.weights)
    both = zip(own, spread.centre.tolist(), spread.scale.tolist(), strict=True)
    return tuple(Map(d, centre, scale, tag) for (tag, d), centre, scale in both)


class Choices:
    """`declared` has the kinds that are settled already, by column. `counts` were not declared."""

    def __init__(
        self, table: Table, declared: Mapping[int, str], rounded: bool, counts: Collection[int] = ()
    ) -> None:
        declared = dict.fromkeys(counts, "count") | dict(declared)
        self.table, self.declared, self.rounded = table, declared, rounded
        # A guess must not make an error of a later cell, so that is read as the nearest count.
        self.others = tuple(
            replace(m, least=0.0, unit=1.0) if m.column in counts else m
            for m in others_of(table, declared)
        )
        varying = _among(table.varying, [m.column for m in self.others], invert=True)
        literal = [d for d in declared if declared[d] in ("linear", "categorical")]
        self.codes = codes_in(table, _among(varying, literal, invert=True))
        self.ends = low, high = table.census.low.copy(), table.census.high.copy()
        for d in self.codes:
            low[d], high[d] = np.nanmin(self.X[:, d]), np.nanmax(self.X[:, d])
        two = _at_ends(self.X if self.codes else table.cells, low, high)
        two = _among(varying[two[varying]], list(declared), invert=True)
        named = _among(varying, [d for d in declared if declared[d] == "categorical"]).tolist()
        if len(varying) > 1 and len(two) <= MOST_ITEMS:
            named += two.tolist()
        others, self._columns = _among(varying, named, invert=True).tolist(), dict[int, Column]()
        # Copies of one whole row do not show that a value recurs, and must keep their place.
        duplicated = heavily_duplicated(table.weights, len(varying))
        self._once = (
            np.where(duplicated, table.weights.min(), table.weights) if duplicated.any() else None
        )
        self.few = len(others) <= MOST_ITEMS
        # Yes, no and a 9 for "no answer" are three levels.
        self._guessed = [
            d
            for d in (others if self.few and len(varying) > 1 else ())
            if d not in declared and len(self.column(d).values) < 3
        ]
        named = sorted(named + self._guessed)
        self.numeric, self.categories = _among(varying, named, invert=True), tuple[Category, ...]()
        if named:
            sets = with_one_hot_sets([self._category(d) for d in named], self.X, table.weights)
            self.categories = tuple(with_derived(sets, self.X, self.numeric))
        self.free = _among(self.numeric, literal, invert=True)

    @cached_property
    def X(self) -> Array:
        """The sample, with NaN for "no answer"."""
        X = self.table.X.copy() if self.codes else self.table.X
        for d, codes in self.codes.items():
            X[np.isin(X[:, d], codes), d] = np.nan
        return X

    def _category(self, d: int) -> Category:
        x = np.append(self.X[:, d], [end[d] for end in self.ends])  # the sample may lack one
        values, weights = tallied(x, np.append(self.table.weights, [0.01, 0.01]))
        self._refuse_many(d, len(values))
        return Category(d, values, weights / weights.sum(), codes=self.codes.get(d, ()))

    def _refuse_many(self, d: int, count: int) -> None:
        if count > most_levels(self.table.census.weight):
            raise ValueError(
                f"{column_name(d, self.table.names)} has {count:,} different values, too many to "
                f"be {self.declared.get(d, 'categorical')}. Group its values, or leave it out."
            )

    def _whole(self, d: int) -> Column:
        return column_of(d, *tallied(self.X[:, d], self.table.weights), self.codes.get(d, ()))

    def column(self, d: int) -> Column:
        if d not in self._columns:
            column, kind = self._whole(d), self.declared.get(d)
            if kind in ("skewed", "circular") or (kind is None and self.few):
                counts = (
                    column.weights if self._once is None else tallied(self.X[:, d], self._once)[1]
                )
                column = with_atoms(column, counts, kind == "circular" if kind else None)
            self._columns[d] = column
        return self._columns[d]

    @cached_property
    def columns(self) -> list[Column]:
        return [self.column(d) for d in self.numeric.tolist()]

    def _margins(self, maps: Sequence[Map], common_scale: bool = False) -> Margins:
        margins = Margins(
            constants_of(self.table), tuple(maps), self.categories, others=self.others
        )
        return scaled(margins, self.table, common_scale)

    def _untransformed(self, column: Column) -> Map:
        kind = self.declared.get(column.base.column)
        if kind == "linear" or len(column.values) < 2:
            return column.base if self.rounded else replace(column.base, step=0.0)
        if kind == "ordinal":
            self._refuse_many(column.base.column, len(column.values))
            return column.by_rank(np.arange(len(column.values) - 1.0))
        return curves.identity(column)

    def _transformed(self, column: Column, sample: Table, labels: Array) -> Map:
        d, kind = column.base.column, self.declared.get(column.base.column)
        if kind == "ordinal":
            return curves.normal_scores(column)
        if kind not in (None, "skewed") or (kind is None and len(column.values) < 3):
            return self._untransformed(column)
        best = curves.best_map(column, sample.X[:, d], sample.weights, labels, bool(kind))
        if kind and best.kind != kind:
            raise ValueError(
                f"{column_name(d, self.table.names)} has too few different values to be skewed. "
                "Give it as 'ordinal', or leave it out of margins."
            )
        return best

    def as_declared(self, column: Column) -> Map:
        if self.declared.get(column.base.column) != "skewed":
            return self._untransformed(column)
        return self._transformed(column, self.table, np.zeros(len(self.X), int))

    def untransformed(self, common_scale: bool) -> Margins:
        """No curve but those that were declared."""
        return self._margins(list(map(self.as_declared, self.columns)), common_scale)

    def transformed(self, sample: Table, labels: Array) -> Margins:
        """The best curves for this partition of a sample, in which -1 marks outliers."""
        return self._margins([self._transformed(column, sample, labels) for column in self.columns])

    @property
    def guesses(self) -> list[int]:
        """The columns that were read in a way that could hide a gap, though none was declared."""
        guesses = [c.base.column for c in self.columns if c.guesses] + self._guessed
        return [d for d in guesses if d not in self.declared]

    def linear(self) -> Margins:
        """With every number as it is, unless it was declared otherwise."""
        own = ((c, c.base.column) for c in self.columns)
        maps = [self.as_declared(c) if d in self.declared else self._whole(d).base for c, d in own]
        return self._margins(maps)

    def raw(self, main: Margins) -> Margins | None:
        """The `main` margins without their ranks, censored ends, atoms and wrap-arounds, if any."""
        maps = {m.column: replace(m, centre=0.0, scale=1.0) for m in main.maps}
        if not (guesses := self.guesses):
            return None
        ions = {}
        for d in guesses:
            m, whole = maps.get(d, Map(d)), self._whole(d)
            widths = [high - low for low, high in m.atoms if high == 0]
            ions[d] = max(widths, default=0)
            zeros = widths or (m.below and m.least == 0)
            maps[d] = curves.arcsinh(whole, ions[d]) if zeros else whole.base
        categories = tuple(c for c in self.categories if c.column not in maps)
        margins = replace(main, maps=tuple(maps[d] for d in sorted(maps)), categories=categories)
        # Ions are one unit for all columns, and mere background should count for little.
        usual = scaled(margins, self.table).maps
        own = tuple(replace(m, scale=1.0) if ions.get(m.column) else m for m in usual)
        return replace(margins, maps=own)
