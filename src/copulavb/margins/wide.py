"""Margins for many columns, which end in their leading directions."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, ndtri

from copulavb.arrays import Array
from copulavb.columnar import Columnar, fields_at
from copulavb.data.compact import Matrix, is_compact, narrowed, with_values
from copulavb.data.spread import spread_of
from copulavb.data.table import Table
from copulavb.data.tallies import Tallies, tallies_of
from copulavb.margins.choosing import Choices, constants_of
from copulavb.margins.departures import Departures
from copulavb.margins.encoding import Margins
from copulavb.margins.levelling import levelled
from copulavb.margins.maps import Encoder, Map
from copulavb.margins.projection import leading_directions

RARE_ATOMS = 0.25  # of a column's rows. Leading directions need the other cells
FEWEST_COUNTS, LEAST_TOTAL = 12, 5  # columns, and counts a row, from which totals may be a nuisance
LADDER = np.r_[0, expit(np.linspace(-3.5, 3.5, 11)), 1]  # the quantiles that are knots


def are_counts(choices: Choices) -> bool:
    """Whether rows have totals. Other columns have units, which must not matter."""
    enough = len(choices.numeric) >= FEWEST_COUNTS and not choices.table.census.missing
    if not enough or np.isin(list(choices.declared), choices.numeric).any():
        return False
    X = narrowed(choices.table.cells, choices.numeric)
    values = X.data if is_compact(X) else X
    whole = (values >= 0).all() and (np.floor(values) == values).all()
    if not (whole and np.median(totals := X.sum(1)) >= LEAST_TOTAL):
        return False
    # Rows that are all multiples of one would leave only rounding errors.
    return bool(np.ptp(X @ np.sin(np.arange(X.shape[1])) / totals.clip(1)) > 1e-12)


class Projector:
    """Margins on up to `most` directions of a sample's columns, which are tallied once for all."""

    def __init__(self, choices: Choices, sample: Table, most: int) -> None:
        self.choices, self.sample, self.most = choices, sample, most

    @cached_property
    def _cells(self) -> Matrix:
        return narrowed(self.sample.cells, self.choices.numeric)

    @cached_property
    def _tallied(self) -> tuple[Tallies, Array]:
        return tallies_of(self._cells, self.sample.weights)

    def margins(self, how: str = "ranges") -> Margins:
        """Of columns scaled by their "ranges", of normal scores by their "ranks", or of logged
        shares of the rows' "totals". The "raw" way is by ranges, without atoms.
        """
        choices, numeric, (tallies, _) = self.choices, self.choices.numeric, self._tallied
        holed = {} if how == "totals" else self._with_holes(atoms=how != "raw")
        own = {
            i: choices.as_declared(choices.column(d))
            for i, d in self._places(list(choices.declared))
            if choices.declared[d] != "linear"
        }
        arrays = {"column": numeric}
        low, high = (ends[numeric] for ends in choices.ends)
        if holed:
            values, _ = Encoder(Columnar(Map, arrays, holed)).entries(
                tallies.values, tallies.owners
            )
            tallies, at = tallies.at(values), list(holed)
            low[at], high[at] = (ends[at] for ends in tallies.ends(tallies.rows > 0))
        arrays |= _possible(tallies, low, high, max(0.02 * len(self.sample.weights), 2))
        if how == "ranks":
            arrays |= _normal_scores(tallies, ~np.isin(numeric, list(choices.declared)))

        def maps() -> Columnar[Map]:
            spelled = {i: replace(m, **fields_at(arrays, i)) for i, m in holed.items()}
            scaling = {name: a for name, a in arrays.items() if name in ("centre", "scale")}
            spelled |= {i: replace(m, **fields_at(scaling, i)) for i, m in own.items()}
            return Columnar(Map, arrays, spelled)

        total = float(np.median(self._cells.sum(1)).clip(1)) if how == "totals" else 0.0
        Z, scaling = self._levelled(total) if total else self._scaled(maps(), own)
        arrays |= scaling
        projection = leading_directions(Z, self.sample.weights, self.most)
        constants = constants_of(choices.table)
        return Margins(constants, maps(), choices.categories, projection, total, choices.others)

    def _places(self, columns: list[int]) -> list[tuple[int, int]]:
        """Those of the columns that are numeric, each after its position among them."""
        places = np.flatnonzero(np.isin(self.choices.numeric, columns))
        return list(zip(places.tolist(), self.choices.numeric[places].tolist(), strict=True))

    def _with_holes(self, atoms: bool) -> dict[int, Map]:
        """By position, the maps that have codes, or rare atoms."""
        choices = self.choices
        maps = {i: Map(d, codes=choices.codes[d]) for i, d in self._places(list(choices.codes))}
        for i, m in enumerate((c.base for c in choices.columns) if choices.few and atoms else ()):
            if m.atoms and m.shares[-1] > 1 - RARE_ATOMS:
                maps[i] = replace(maps.get(i, Map(m.column)), atoms=m.atoms, shares=m.shares)
        return maps

    def _levelled(self, total: float) -> tuple[Array | Departures, dict[str, Array]]:
        """The centred cells, and their centres. Logged shares have one unit, and none is gross."""
        Z, weights = levelled(self._cells, total), self.sample.weights
        centre = weights / weights.sum() @ Z
        return Departures(-centre, Z) if is_compact(Z) else Z - centre, {"centre": centre}

    def _scaled(
        self, maps: Columnar[Map], own: dict[int, Map]
    ) -> tuple[Array | Departures, dict[str, Array]]:
        """The scaled cells, held within their fences, and their centres and scales."""
        (tallies, entries), encoder, at = self._tallied, Encoder(maps), list(own)
        owners, values = tallies.owners, encoder.entries(tallies.values, tallies.owners)[0]
        centre, low, high = tallies.at(values).fenced()
        if own:  # which need not keep their values in order, as a circle's does not
            cells = Encoder(list(own.values())).cells(self.sample.X).mean
            spread = spread_of(cells, self.sample.weights)
            centre[at], low[at], high[at] = spread.centre, spread.low, spread.high
        ranked = encoder.records["last"] > encoder.records["first"]
        ranked[at] = False
        scale = np.where(ranked, 4.0, np.where(high > low, high - low, 1.0))  # normal scores' range
        z = np.nan_to_num((values.clip(low[owners], high[owners]) - centre[owners]) / scale[owners])
        scaling = {"centre": centre, "scale": scale}
        if not is_compact(self._cells):
            return z[entries], scaling
        base = z[tallies.starts]
        return Departures(base, with_values(self._cells, (z - base[owners])[entries])), scaling


def _possible(tallies: Tallies, low: Array, high: Array, many: float) -> dict[str, Array]:
    """An end that `many` rows have is a limit, and amounts have one at 0."""
    values, rows = tallies.values, tallies.rows
    at_low, at_high = (tallies.sums(rows * (values == end[tallies.owners])) for end in (low, high))
    return {
        "least": np.where(at_low > many, low, np.where(low >= 0, 0, -np.inf)),
        "most": np.where((at_high > many) | (high == 1), high, np.inf),
        "unit": 1.0 * (tallies.sums(np.floor(values) < values) == 0),
    }


def _normal_scores(tallies: Tallies, free: Array) -> dict[str, Array]:
    """Knots at a few quantiles of the `free` columns. Ties take their middle rank."""
    running, counts = np.cumsum(tallies.rows), tallies.sums(tallies.rows)[:, None]
    before = (running - tallies.rows)[tallies.starts, None]
    places = running.searchsorted(before + (LADDER * (counts - 1)).astype(int), "right")
    knots = (np.diff(places, prepend=-1) > 0) & (counts > 0)
    curved = free & (knots.sum(1) > 2)
    knots &= curved[:, None]
    places, owners = places[knots], np.nonzero(knots)[0]
    x, g = np.full((2, *knots.shape), np.nan)
    ranks = running[places] - before[owners, 0] - tallies.rows[places] / 2
    x[knots], g[knots] = tallies.values[places], ndtri(ranks / counts[owners, 0])
    return {"kind": np.array(["linear", "skewed"], object)[1 * curved], "x": x, "g": g}
