"""The distinct values of many columns at once. A column of counts has only a few."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.data.compact import Matrix, at_columns, extremes, is_compact
from copulavb.data.spread import DECILES, reach_of

WHOLE = 2.0**46  # a column's weight as a whole number, so that one running sum serves all exactly


@dataclass(frozen=True)
class Tallies:
    """Flat arrays, by column and then by rising value. Every column has at least one entry."""

    owners: Array  # the column of each
    values: Array
    rows: Array  # how many have the value. None has a missing one
    weights: Array

    @cached_property
    def starts(self) -> Array:
        return self.owners.searchsorted(np.arange(self.owners[-1] + 1))

    def sums(self, values: Array) -> Array:
        """(D,), of a number for each entry."""
        return np.add.reduceat(values, self.starts, dtype=np.result_type(values, int))

    def at(self, values: Array) -> "Tallies":
        """With other values in the same order, of which NaN is missing."""
        seen = ~np.isnan(values)
        return replace(self, values=values, rows=self.rows * seen, weights=self.weights * seen)

    def ends(self, among: Array) -> tuple[Array, Array]:
        """Each column's least and greatest value among some entries, or NaN."""
        values = np.where(among, self.values, np.nan)
        return np.fmin.reduceat(values, self.starts), np.fmax.reduceat(values, self.starts)

    def _quantiles(self, weights: Array, levels: Array) -> Array:
        """(len(levels), D), which are 0 for an empty column."""
        totals = self.sums(weights)
        whole = np.rint(weights * (WHOLE / np.maximum(totals, 1e-290))[self.owners]).astype(int)
        running = np.cumsum(whole)
        before = (running - whole)[self.starts]
        places = running.searchsorted(before + (WHOLE * levels).astype(int)[:, None])
        return np.where(totals > 0, self.values.take(places, mode="clip"), 0)

    def fenced(self) -> tuple[Array, Array, Array]:
        """The `centre`, `low` and `high` of `spread_of`."""
        seen, levels = self.rows > 0, DECILES[[0, 4, -1]]
        deciles = self._quantiles(self.weights, levels)
        if (flat := deciles[0] == deciles[-1]).any():
            deciles = np.where(flat, self._quantiles(seen * 1.0, levels), deciles)
        (first, median, last), (least, most) = deciles, self.ends(seen)
        reach = reach_of(first, last, most - least)
        deviations = self.values - median[self.owners]
        inside = seen & (self.values >= (first - reach)[self.owners])
        inside &= self.values <= (last + reach)[self.owners]
        share = self.weights * inside
        shift = self.sums(share * np.where(inside, deviations, 0)) / self.sums(share).clip(1e-300)
        low, high = map(np.nan_to_num, self.ends(inside))
        return median + shift, low, high


def _entries(X: Matrix) -> tuple[Array, Array, Array]:
    """Of compact rows: the column and the value of each entry, and the entry of each cell."""
    sizes = 1 + extremes(X, np.ones(X.shape[0], bool))[1]
    if sizes.sum() < X.nnz + len(sizes) and (np.floor(X.data) == X.data).all():
        # Small counts can each have a place, which spares sorting them.
        zeros = (np.cumsum(sizes) - sizes).astype(int)
        places, used = (at_columns(zeros, X) + X.data).astype(int), np.zeros(int(sizes.sum()), bool)
        used[zeros] = used[places] = True
        owners = zeros.searchsorted(keys := np.flatnonzero(used), "right") - 1
        return owners, 1.0 * (keys - zeros[owners]), (np.cumsum(used) - 1).take(places)
    distinct, ranks = np.unique(np.append(0, X.data), return_inverse=True)
    zeros = len(distinct) * np.arange(len(sizes))
    keys, entries = np.unique(np.append(zeros, zeros[X.indices] + ranks[1:]), return_inverse=True)
    return keys // len(distinct), distinct[keys % len(distinct)], entries[len(zeros) :]


def tallies_of(X: Matrix, weights: Array) -> tuple[Tallies, Array]:
    """And the entry of each cell: (n, D) for an array, and one for each value of compact rows.

    Each column of compact rows starts with an entry for zero, whether or not a row has it.
    """
    n, D = X.shape
    if is_compact(X):
        owners, values, entries = _entries(X)
        zero = np.flatnonzero(values == 0)
        rows = np.bincount(entries, minlength=len(values))
        sums: Array = np.bincount(entries, weights.repeat(np.diff(X.indptr)), len(values))
        rows[zero] = n - np.add.reduceat(rows, zero)
        sums[zero] = (weights.sum() - np.add.reduceat(sums, zero)).clip(0) * (rows[zero] > 0)
        return Tallies(owners, values, rows, sums), entries
    order = np.argsort(columns := np.ascontiguousarray(X.T), axis=1)
    ordered, new = np.take_along_axis(columns, order, 1), np.ones((D, n), bool)
    new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    entries, firsts = np.empty((D, n), int), np.flatnonzero(new)
    np.put_along_axis(entries, order, np.cumsum(new).reshape(D, n) - 1, 1)
    rows, sums = np.diff(firsts, append=n * D), np.bincount(entries.ravel(), np.tile(weights, D))
    return Tallies(firsts // n, ordered[new], rows, sums).at(ordered[new]), entries.T
