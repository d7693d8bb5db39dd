"""A table as the mixture sees it through one choice of margins."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np

from copulavb.arrays import Array
from copulavb.components.background import boxes_for
from copulavb.components.categorical import EVEN, NO_LEVELS, Levels
from copulavb.components.family import Family
from copulavb.components.likelihood import ColumnLikelihood
from copulavb.components.summary import Summary, summary_of_labels
from copulavb.data.census import column_name
from copulavb.data.information import heavily_duplicated
from copulavb.data.rows import Batch, Rows, frozen
from copulavb.data.scaling import unscaled
from copulavb.data.spread import spread_of
from copulavb.data.table import Table
from copulavb.data.threads import unshared_property
from copulavb.margins.encoding import Margins
from copulavb.margins.scattering import scattered
from copulavb.tagged import by_tag

RARE_DUPLICATES = 0.05  # of the rows. A larger one may be a cluster
KEPT_CELLS = 1 << 24  # so many encoded cells are kept between passes


@dataclass(frozen=True)
class View:
    """Arrays are in scaled units."""

    table: Table
    margins: Margins
    sample: Rows  # the table's, encoded
    Z: Array  # the same, scaled, with 0 in missing cells: for making starts only
    gross: Array  # which rows of the sample are far beyond the rest in some column, or duplicated
    has_gross: bool  # whether any row of the whole table is
    floor: Array  # (D,): the least variance that is added to every cell
    boxes: Array  # (J, 2, D): where a background would spread outliers

    @cached_property
    def levels(self) -> Levels:
        return levels_of(self.margins)

    @cached_property
    def others(self) -> tuple[ColumnLikelihood, ...]:
        return others_of(self.table, self.margins, bayesian=True)

    @cached_property
    def filled(self) -> Batch:
        """The sample as Z has it."""
        return Batch(self.Z, self.sample.scaling, frozen(self.sample.weights))

    @cached_property
    def points(self) -> Array:
        noisy = "errors" in self.table.sides
        X = self.margins.encode(self.table.sharp) if noisy else self.sample.X
        return np.nan_to_num(self.margins.points(X))

    @unshared_property
    def scattered(self) -> Array:
        """The points with each cell somewhere in its interval, so that no value is a mode."""
        margins, points = self.margins, self.margins.points(self.sample.X)
        if margins.projection is None and margins.has_intervals:
            points[:, : margins.D] = scattered(margins.encoder.cells(self.table.X), ~self.gross)
        return points

    @cached_property
    def rows(self) -> Rows:
        """All the rows."""
        rows = self.margins.rows(self.table.rows)
        width = self.sample.X.shape[1]
        return (
            rows.encoded_once() if type(rows) is Rows and len(rows) * width <= KEPT_CELLS else rows
        )

    @cached_property
    def sample_log_jacobian(self) -> float:
        return float(self.table.weights @ self.margins.log_jacobian(self.table.cells))

    @cached_property
    def log_jacobian(self) -> float:
        """What puts a bound on all the rows in the user's units."""
        table, margins = self.table, self.margins
        if table.whole:
            return self.sample_log_jacobian
        if margins.plain:
            return -float(table.census.observed[margins.columns] @ np.log(margins.scaling.scale))

        def visit(batch: Batch) -> float:
            values = margins.log_jacobian(batch.X)
            return float(values.sum() if batch.weights is None else batch.weights @ values)

        return margins.reading(table.rows).reduce(visit, add, 40 * table.cells.shape[1])

    def family(self, covariance_type: str, df: float = np.inf, guarded: bool = False) -> Family:
        """If `guarded`, it has a background where the table has gross rows."""
        key = covariance_type, df, guarded and self.has_gross
        if key not in self._families:  # each keeps what it has worked out
            boxes = self.boxes if key[2] else self.boxes[:0]
            self._families[key] = Family(
                covariance_type, self.floor, df, boxes, self.levels, self.others
            )
        return self._families[key]

    @cached_property
    def _families(self) -> dict[tuple[str, float, bool], Family]:
        return {}

    def summary(self, labels: Array, K: int, family: Family) -> Summary:
        """A start from a partition of the sample, in which -1 marks outliers."""
        return summary_of_labels(self.filled, labels, K, family)

    def take(self, index: Array, weights: Array) -> "View":
        """With some of the sample's rows, and other weights."""
        table = self.table.take(index, weights)
        sample = replace(self.sample.take(index), weights=weights)
        return replace(self, table=table, sample=sample, Z=self.Z[index], gross=self.gross[index])

    def on(self, table: Table) -> "View":
        """With another sample of the same rows."""
        return self if table is self.table else view_of(table, self.margins, self.floor)


def _rounding(margins: Margins) -> Array:
    """(D,): with plain margins, the variance of (7) is the same for all of a column's cells."""
    if not margins.plain:
        return np.zeros(margins.D)
    return np.array([m.step / m.scale for m in margins.maps]) ** 2 / 12


def levels_of(margins: Margins) -> Levels:
    shares = margins.shares
    if not shares:
        return NO_LEVELS
    return Levels(
        np.concatenate(shares), np.arange(len(shares)).repeat(list(map(len, shares))), EVEN
    )


def others_of(table: Table, margins: Margins, bayesian: bool) -> tuple[ColumnLikelihood, ...]:
    """Each further likelihood, as one component of the whole sample."""
    return tuple(
        by_tag(ColumnLikelihood)[tag].first(
            Batch(table.X[:, columns], unscaled(len(columns)), table.weights),
            [column_name(d, table.names) for d in columns],
            bayesian,
        )
        for tag, columns in margins.blocks.items()
    )


def view_of(table: Table, margins: Margins, floor: Array | None = None) -> View:
    """With the `floor` of another view through the same margins, its fits carry over."""
    encoded, D, weights = frozen(margins.encode(table.cells)), margins.D, table.weights
    cells = margins.scaling.apply(encoded)
    sample = Rows(encoded, margins.scaling, weights, table.rows.n_jobs, not np.isnan(cells).any())
    if "errors" in table.sides:
        cells = margins.scaling.apply(margins.encode(table.sharp))
    Z, sample = np.nan_to_num(cells), replace(sample, sides=table.sides)

    spread = spread_of(cells, weights)
    duplicated = heavily_duplicated(weights, D) & ~np.isnan(cells).any(1)
    for n in np.flatnonzero(duplicated):  # its box would also hold rows that differ in their levels
        duplicated[n] = weights @ (cells == cells[n]).all(1) < RARE_DUPLICATES * weights.sum()
    beyond = spread.beyond(cells).any(1)
    has_gross = bool(beyond.any() or duplicated.any())
    if margins.projection is None and not table.whole:
        extremes = np.nan_to_num([table.census.low, table.census.high])
        has_gross |= bool(spread.beyond(margins.cells(extremes)).any())
    floor = np.maximum(spread.finest**2, _rounding(margins) + 1e-30) if floor is None else floor
    widths = 0 * Z[duplicated] if margins.plain else encoded[duplicated, D : 2 * D]
    boxes = boxes_for(spread, floor, Z[beyond], Z[duplicated], widths)
    Z = Z if margins.plain else np.hstack([Z, encoded[:, D:]])
    return View(table, margins, sample, frozen(Z), beyond | duplicated, has_gross, floor, boxes)
