"""A table as the mixture sees it through one choice of margins."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np

from copulavb.arrays import Array
from copulavb.components.background import boxes_for
from copulavb.components.categories import EVEN, NO_LEVELS, Levels
from copulavb.components.family import Family
from copulavb.components.summary import Summary, summary_of_labels
from copulavb.data.information import stacks
from copulavb.data.rows import Chunk, Rows, frozen
from copulavb.data.spread import spread_of
from copulavb.data.table import Table
from copulavb.margins.encoding import Margins
from copulavb.margins.scattering import scattered

RARE_STACK = 0.05  # of the rows. A larger one may be a cluster
KEPT_CELLS = 1 << 24  # so many encoded cells are kept between passes


@dataclass(frozen=True)
class View:
    """Arrays are in scaled units."""

    table: Table
    margins: Margins
    sample: Rows  # the table's, encoded
    Z: Array  # the same, scaled, with 0 in missing cells: for making starts only
    gross: Array  # which rows of the sample are far beyond the rest in some column, or a stack
    has_gross: bool  # whether any row of the whole table is
    blur: Array  # (D,): the least variance that is added to every cell
    boxes: Array  # (J, 2, D): where a background would spread outliers

    @cached_property
    def levels(self) -> Levels:
        return levels_of(self.margins)

    @cached_property
    def points(self) -> Array:
        return np.nan_to_num(self.margins.points(self.sample.X))

    @cached_property
    def scattered(self) -> Array:
        """The points with each cell somewhere in its interval, so that no value is a peak."""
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
        return float(self.table.weights @ self.margins.log_jacobian(self.table.X))

    @cached_property
    def log_jacobian(self) -> float:
        """What puts a bound on all the rows in the user's units."""
        table, margins = self.table, self.margins
        if table.whole:
            return self.sample_log_jacobian
        if margins.plain:
            return -float(table.census.observed[margins.columns] @ np.log(margins.scaling.scale))

        def visit(chunk: Chunk) -> float:
            values = margins.log_jacobian(chunk.X)
            return float(values.sum() if chunk.weights is None else chunk.weights @ values)

        return table.rows.reduce(visit, add, 40 * table.X.shape[1])

    def family(self, covariance_type: str, df: float = np.inf, guarded: bool = False) -> Family:
        """If `guarded`, it has a background where the table has gross rows."""
        boxes = self.boxes if guarded and self.has_gross else self.boxes[:0]
        return Family(covariance_type, self.blur, df, boxes, self.levels)

    def summary(self, labels: Array, K: int, family: Family) -> Summary:
        """A start from a partition of the sample, in which -1 marks outliers."""
        return summary_of_labels(self.Z, self.sample.weights, labels, K, family)

    def take(self, index: Array, weights: Array) -> "View":
        """With some of the sample's rows, and other weights."""
        table = replace(self.table, X=self.table.X[index], weights=weights, whole=False)
        sample = replace(self.sample, X=self.sample.X[index], weights=weights)
        return replace(self, table=table, sample=sample, Z=self.Z[index], gross=self.gross[index])

    def on(self, table: Table) -> "View":
        """With another sample of the same rows."""
        return self if table is self.table else view_of(table, self.margins, self.blur)


def _rounding(margins: Margins) -> Array:
    """(D,): with plain margins, the variance of (12) is the same for all of a column's cells."""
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


def view_of(table: Table, margins: Margins, blur: Array | None = None) -> View:
    """With the `blur` of another view through the same margins, its fits carry over."""
    encoded, D, weights = frozen(margins.encode(table.X)), margins.D, table.weights
    cells = margins.scaling.apply(encoded)
    sample = Rows(encoded, margins.scaling, weights, table.rows.n_jobs, not np.isnan(cells).any())
    Z = np.nan_to_num(cells)

    spread = spread_of(cells, weights)
    stacked = stacks(weights, D) & ~np.isnan(cells).any(1)
    for n in np.flatnonzero(stacked):  # its box would also hold rows that differ in their levels
        stacked[n] = weights @ (cells == cells[n]).all(1) < RARE_STACK * weights.sum()
    beyond = spread.beyond(cells).any(1)
    has_gross = bool(beyond.any() or stacked.any())
    if margins.projection is None and not table.whole:
        extremes = np.nan_to_num([table.census.low, table.census.high])
        has_gross |= bool(spread.beyond(margins.cells(extremes)).any())
    blur = np.maximum(spread.finest**2, _rounding(margins) + 1e-30) if blur is None else blur
    widths = 0 * Z[stacked] if margins.plain else encoded[stacked, D : 2 * D]
    boxes = boxes_for(spread, blur, Z[beyond], Z[stacked], widths)
    Z = Z if margins.plain else np.hstack([Z, encoded[:, D:]])
    return View(table, margins, sample, frozen(Z), beyond | stacked, has_gross, blur, boxes)
