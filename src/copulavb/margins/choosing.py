"""Which margins a table can be given, from its own values and what the user declared."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.data.census import column_name
from copulavb.data.spread import spread_of
from copulavb.data.table import Table
from copulavb.margins import curves
from copulavb.margins.categories import Category, with_derived, with_one_hot_sets
from copulavb.margins.codes import codes_in, stray_zeros
from copulavb.margins.columns import Column, column_of, tallied, wrapped
from copulavb.margins.encoding import Margins
from copulavb.margins.maps import Map
from copulavb.margins.projection import by_normal_scores, leading_directions

KINDS = ("linear", "skewed", "ordinal", "circular", "categorical")
MOST_LEVELS = 1000  # of a category, or of an ordinal column
MOST_ITEMS = 200  # more yes/no columns than this, such as words or pixels, count as numbers
FEWEST_COUNTS = 12  # columns, from which a row's total may be a nuisance


def plain_margins(table: Table, columns: Array, common_scale: bool, rounded: bool) -> Margins:
    """Centring and scaling alone, and if `rounded`, each column's rounding step."""
    maps = [Map(d) for d in columns.tolist()]
    if rounded:
        steps = (column_of(m.column, *tallied(table.X[:, m.column], table.weights)) for m in maps)
        maps = [Map(column.base.column, step=column.base.step) for column in steps]
    return _scaled(Margins(_constants(table), tuple(maps)), table, common_scale)


def most_levels(rows: float) -> float:
    return min(MOST_LEVELS, max(rows / 2, 10))


def _constants(table: Table) -> Array:
    return np.where(table.census.low == table.census.high, table.census.low, np.nan)


def _scaled(margins: Margins, table: Table, common_scale: bool = False) -> Margins:
    cells = margins.mapped(table.X)
    spread = spread_of(cells, table.weights)
    scale = spread.scale
    if not margins.plain and len(scale):  # a rare level's interval is wide, though it varies little
        variances = margins.encode(table.X)[:, len(scale) : 2 * len(scale)]
        scale = np.sqrt(scale**2 + np.median(variances, axis=0))
    if common_scale and len(scale):
        scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
    both = zip(margins.maps, spread.centre.tolist(), scale.tolist(), strict=True)
    return replace(margins, maps=tuple(replace(m, centre=c, scale=s) for m, c, s in both))


class Choices:
    """`declared` has the kinds that are settled already, by column."""

    def __init__(self, table: Table, declared: Mapping[int, str], rounded: bool) -> None:
        self.table, self.declared, self.rounded = table, declared, rounded
        varying = table.varying
        self.codes = codes_in(
            table,
            np.setdiff1d(
                varying, [d for d in declared if declared[d] in ("linear", "categorical")]
            ),
        )
        self.X, low, high = (
            table.X.copy() if self.codes else table.X,
            table.census.low.copy(),
            table.census.high.copy(),
        )
        for d, codes in self.codes.items():
            self.X[np.isin(self.X[:, d], codes), d] = np.nan
            low[d], high[d] = np.nanmin(self.X[:, d]), np.nanmax(self.X[:, d])
        self.ends = low, high
        two = ((low == self.X) | (high == self.X) | np.isnan(self.X)).all(0)
        two = np.setdiff1d(varying[two[varying]], list(declared))
        named = [d for d in varying.tolist() if declared.get(d) == "categorical"]
        if len(varying) > 1 and len(two) <= MOST_ITEMS:
            named = sorted([*named, *two.tolist()])
        categories = with_one_hot_sets([self._category(d) for d in named], self.X, table.weights)
        self.categories = tuple(with_derived(categories, self.X, np.setdiff1d(varying, named)))
        self.numeric = np.setdiff1d(varying, named)
        self.free = np.setdiff1d(self.numeric, [d for d in declared if declared[d] == "linear"])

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

    @cached_property
    def columns(self) -> list[Column]:
        columns, zeros = (
            [],
            stray_zeros(self.table, self.X, np.setdiff1d(self.numeric, list(self.declared))),
        )
        for d in self.numeric.tolist():
            kind, codes = self.declared.get(d), self.codes.get(d, ())
            values, weights = tallied(self.X[:, d], self.table.weights)
            if d in zeros:
                share, values, weights = weights[0] / weights.sum(), values[1:], weights[1:]
            column = column_of(d, values, weights, codes)
            if d in zeros:
                column = replace(column, base=replace(column.base, aside=(zeros[d], float(share))))
            if kind in (None, "circular") and len(column.values) > 1:
                column = wrapped(column, insist=kind == "circular") or column
            columns.append(column)
        return columns

    def _margins(self, maps: Sequence[Map], common_scale: bool = False) -> Margins:
        margins = Margins(_constants(self.table), tuple(maps), self.categories)
        return _scaled(margins, self.table, common_scale)

    def _unbent(self, column: Column) -> Map:
        kind = self.declared.get(column.base.column)
        if kind == "linear" or len(column.values) < 2:
            return column.base if self.rounded else replace(column.base, step=0.0)
        if kind == "ordinal":
            self._refuse_many(column.base.column, len(column.values))
            return column.by_rank(np.arange(len(column.values) - 1.0))
        return curves.identity(column)

    def straight(self, common_scale: bool) -> Margins:
        """No curve but those that were declared."""
        bent = "skewed" in self.declared.values()
        if bent:
            return self.bent(self.table, np.zeros(len(self.table.X), int), only_declared=True)
        return self._margins([self._unbent(column) for column in self.columns], common_scale)

    @cached_property
    def _ordinary(self) -> list[tuple[float, float]]:
        """The range of each column without its gross values."""
        bases = Margins(_constants(self.table), tuple(c.base for c in self.columns))
        spread = spread_of(bases.mapped(self.table.X), self.table.weights)
        return list(zip(spread.low.tolist(), spread.high.tolist(), strict=True))

    def bent(self, sample: Table, labels: Array, only_declared: bool = False) -> Margins:
        """The best curves for this partition of a sample, in which -1 marks outliers."""
        maps = []
        for column, ends in zip(self.columns, self._ordinary, strict=True):
            kind = self.declared.get(column.base.column)
            if len(column.values) > 2 and (kind == "skewed" or not (kind or only_declared)):
                x = sample.X[:, column.base.column]
                maps.append(curves.best_map(column, x, sample.weights, labels, ends, bool(kind)))
            elif kind == "ordinal" and not only_declared:
                maps.append(curves.normal_scores(column))
            else:
                maps.append(self._unbent(column))
        return self._margins(maps)

    def raw(self) -> Margins | None:
        """Without the ranks, piles and wrap-arounds that `straight` guesses, if it guesses any."""
        maps, guessed = list(self.straight(False).maps), False
        for i, m in enumerate(maps):
            heaped = self.columns[i].heaps and not self.columns[i].ranked  # which is only rounding
            if m.column not in self.declared and (len(m.x) or m.aside or m.turn) and not heaped:
                tally = tallied(self.X[:, m.column], self.table.weights)
                maps[i], guessed = column_of(m.column, *tally, m.codes).base, True
        return self._margins(maps) if guessed else None

    @property
    def are_counts(self) -> bool:
        """Whether rows have totals. Other columns have units, which must not matter."""
        enough = len(self.numeric) >= FEWEST_COUNTS and not self.table.census.missing
        if not enough or set(self.declared) & set(self.numeric.tolist()):
            return False
        X = self.table.X[:, self.numeric]
        return bool((X >= 0).all() and not (X % 1).any())

    def projected(self, sample: Table, most: int, how: str = "ranges") -> Margins:
        """On up to `most` directions of the columns.

        They are scaled by their "ranges", or are normal scores by their "ranks", or are
        logged shares of the rows' "totals".
        """
        free = (
            np.setdiff1d(self.numeric, list(self.declared)) if how == "ranks" else self.numeric[:0]
        )
        totals = how == "totals"
        codes = {} if totals else self.codes
        X = Margins(np.empty(0), tuple(Map(d, codes=c) for d, c in codes.items())).without_codes(
            sample.X
        )
        curved = {m.column: m for m in by_normal_scores(free, X)}
        maps = [curved.get(d) or Map(d) for d in self.numeric.tolist()]
        margins = Margins(_constants(self.table), tuple(maps), self.categories)
        if totals:
            margins = replace(margins, total=max(float(np.median(X[:, self.numeric].sum(1))), 1))
        Z = margins.mapped(X)
        spread = spread_of(Z, sample.weights)
        scale = np.where(spread.high > spread.low, spread.high - spread.low, 1.0)
        scale[[len(m.x) > 0 for m in maps]] = 4.0  # about the range of normal scores
        scale = np.ones_like(scale) if totals else scale
        X, (low, high) = X[:, self.numeric], (end[self.numeric] for end in self.ends)
        pile = max(0.02 * len(X), 2)
        # An end that many rows have is a limit, and amounts have one at 0.
        top = np.where(((high == X).sum(0) > pile) | (high == 1), high, np.inf)
        least = np.where((low == X).sum(0) > pile, low, np.where(low >= 0, 0, -np.inf))
        fields = np.c_[spread.centre, scale, least, top, ~np.any(X % 1 > 0, axis=0)].tolist()
        maps = [
            replace(m, centre=c, scale=s, least=a, most=b, unit=u, codes=codes.get(m.column, ()))
            for m, (c, s, a, b, u) in zip(maps, fields, strict=True)
        ]
        Z = np.nan_to_num((Z.clip(spread.low, spread.high) - spread.centre) / scale)
        projection = leading_directions(Z, sample.weights, most)
        return replace(margins, maps=tuple(maps), projection=projection)
