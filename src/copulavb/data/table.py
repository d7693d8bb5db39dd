"""The user's rows, checked, with the sample on which starts and moves are tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.data.census import Census, column_name, take_census
from copulavb.data.compact import Matrix, compacted, dense
from copulavb.data.frames import compactly
from copulavb.data.information import informative_weights
from copulavb.data.rows import Rows, Sides, sides_at
from copulavb.data.sample import distinct, draw_pool, effective, thin
from copulavb.data.spread import NARROWEST, WIDEST, spread_of, standardised

SAMPLE_ROWS = 20_000  # or 200 a component, if that is more
POOL_ROWS, POOL_CELLS = 100_000, 20_000_000  # the sample is chosen from so many, drawn evenly
MOST_COLUMNS = 30_000


@dataclass(frozen=True)
class Table:
    """Everything but `rows` is small. All is in the user's units, with text as level numbers."""

    rows: Rows
    census: Census
    cells: Matrix  # the sample: distinct rows, in an order that does not depend on the table's
    weights: Array
    whole: bool  # whether the sample and its weights are the whole table
    names: Sequence[str] | None = None
    sampled: bool = False  # whether the weights are a survey's, scaled to its effective size
    sides: Sides = field(default_factory=dict)  # the sample's entries in those of `rows`

    @cached_property
    def X(self) -> Array:
        """The sample as an array. Compact rows become one only if something needs it."""
        return dense(self.cells)

    @property
    def varying(self) -> Array:
        return np.flatnonzero(self.census.high > self.census.low)

    @property
    def unit(self) -> float:
        """The mean weight of a row."""
        return self.census.weight / self.census.rows

    @property
    def bare(self) -> "Table":
        """The sample alone, so that work left for later does not keep all of X alive."""
        rows = Rows(np.empty((0, self.cells.shape[1])), self.rows.scaling, n_jobs=self.rows.n_jobs)
        return replace(self, rows=rows)

    @property
    def sharp(self) -> Array:
        """X without the cells whose known error dwarfs their column, for scales and starts."""
        if "errors" not in self.sides:
            return self.X
        X = np.array(self.X, float)
        for x, errors in zip(X.T, self.sides["errors"].T, strict=True):
            if (seen := ~np.isnan(x)).any():
                better = seen & (errors <= (usual := np.quantile(errors[seen], 0.25)))
                if (spread := x[better].std()) > 0:
                    x[errors > 3 * max(spread, usual)] = np.nan
        return X

    def take(self, index: Array, weights: Array) -> "Table":
        """With some of the sample's rows, and other weights."""
        sides = sides_at(self.sides, index)
        return replace(self, cells=self.cells[index], weights=weights, sides=sides, whole=False)

    def thinned(self, size: int, rng: np.random.Generator) -> "Table":
        """With an even sample that counts as no more than `size` rows."""
        chance = size * self.weights / self.weights.sum()
        if len(chance) <= size:
            small = self.weights.sum() <= size
            return self if small else replace(self, weights=chance, whole=False)
        drawn = np.flatnonzero(rng.random(len(chance)) < chance)
        weights = np.maximum(chance[drawn], 1)
        weights *= min(self.weights.sum() / weights.sum(), 1)
        return self.take(drawn, weights)

    def informative(self) -> "Table":
        """With weights that count the information in the rows, for choosing among models."""
        if self.sampled:
            return self
        census = self.census if self.whole else None
        weights = informative_weights(self.cells, self.weights, census)
        same = np.allclose(weights, self.weights)
        return self if same else replace(self, weights=weights, whole=False)


def prepare(
    rows: Rows,
    K: int,
    rng: np.random.Generator,
    names: Sequence[str] | None = None,
    sampled: bool = False,
) -> Table:
    """Check `rows` for a fit of at least K components."""
    D = rows.X.shape[1]
    if D > MOST_COLUMNS:
        raise ValueError(f"X has {D:,} columns, and the limit is {MOST_COLUMNS:,}. Leave some out.")
    census = take_census(rows, names)
    _refuse_unusable(census, K, names)

    most = min(POOL_ROWS, POOL_CELLS // D)
    pool, size = draw_pool(compactly(rows), census, most, rng), min(max(SAMPLE_ROWS, 200 * K), most)
    whole = census.rows <= size
    if not whole and most > size:
        X, weights = dense(pool.X), pool.row_weights
        few = rng.choice(len(X), min(2000, len(X)), replace=False)
        Z = standardised(X, spread_of(X[few], weights[few]))
        pool = pool.take(*thin(Z, weights, size, rng))
    pool = pool._replace(X=compacted(pool.X))
    sample = distinct(pool if whole else pool._replace(weights=effective(pool.row_weights)))
    rows = replace(rows, complete=census.missing == 0)
    return Table(rows, census, sample.X, sample.row_weights, whole, names, sampled, sample.sides)


def _refuse_unusable(census: Census, K: int, names: Sequence[str] | None) -> None:
    if census.rows == 0:
        raise ValueError("Every sample_weight is zero, so there are no rows to fit.")
    if max(census.rows, census.weight) < K:
        raise ValueError(
            f"Cannot find {K} components in {census.rows} rows. Ask for fewer components."
        )
    half_range = np.maximum(census.high / 2 - census.low / 2, 0)
    if not half_range.any():
        cause = "all rows are equal" if census.observed.all() else "no column that is used varies"
        cause = "there is only 1 sample" if census.rows == 1 else cause
        raise ValueError(f"There is nothing to cluster: {cause}.")
    for column in np.flatnonzero(
        (half_range > WIDEST) | (half_range > 0) & (half_range < NARROWEST)
    ):
        raise ValueError(
            f"{column_name(column, names)} runs from {census.low[column]:g} to "
            f"{census.high[column]:g}, so its variances "
            f"{'overflow' if half_range[column] > 1 else 'underflow'} float64. Rescale it."
        )
