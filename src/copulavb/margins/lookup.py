"""Compact rows through their columns' maps. Most cells are small counts, which a table holds."""

from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.data.compact import Matrix, at_columns, with_values
from copulavb.margins.departures import Departures
from copulavb.margins.maps import Encoder

TABULATED = 8  # counts from 0


class Lookup:
    """For compact rows that have one column for each of the encoder's maps."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, records = encoder, encoder.records
        self.straight = not (len(encoder.x) or len(encoder.holes) or records["turn"].any())
        self.shrink = 1 / records["scale"]

    @cached_property
    def _tables(self) -> list[Array]:
        """The cell and the log slope of each column at each count."""
        D, counts = len(self.shrink), np.arange(1.0 if self.straight else TABULATED)
        both = self.encoder.entries(np.tile(counts, D), np.arange(D).repeat(len(counts)), True)
        return [table.reshape(D, -1) for table in both]

    def cells(self, X: Matrix) -> Departures:
        if not self.straight:
            return self._looked_up(X, slopes=False)
        values = X.data if self._unscaled else X.data * at_columns(self.shrink, X)
        return Departures(self._tables[0][:, 0], with_values(X, values))

    @cached_property
    def _unscaled(self) -> bool:
        return bool((self.shrink == 1).all())

    def log_slopes(self, X: Matrix) -> Array:
        """(n,), summed over the columns."""
        if self.straight:
            return np.full(X.shape[0], self._tables[1].sum())
        base, changes = self._looked_up(X, slopes=True)
        return base.sum() + changes.sum(1)

    def _looked_up(self, X: Matrix, slopes: bool) -> Departures:
        table, values = self._tables[slopes], np.empty(X.nnz)
        _look_up(X.indices, X.data, table, values)
        rest = np.flatnonzero(np.isnan(values))
        owners = X.indices[rest]
        values[rest] = self.encoder.entries(X.data[rest], owners, slopes)[slopes] - table[owners, 0]
        return Departures(table[:, 0], with_values(X, values))


@kernel
def _look_up(columns: Array, values: Array, table: Array, out: Array) -> None:
    """Each value's entry less that of 0, or NaN if the table has none."""
    for i in range(len(values)):
        d, count = np.uint64(columns[i]), np.uint32(min(values[i], TABULATED - 1.0))
        out[i] = table[d, count] - table[d, 0] + (0.0 if count == values[i] else np.nan)
