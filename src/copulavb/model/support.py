"""The values that each column can have, and how improbable any other is: (10).

A rank, a level or a censored end has a probability, which no value beyond it may share.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.columnar import Columnar, field_of
from copulavb.data.compact import Matrix, at_columns, columns_of, dense, extremes, is_compact
from copulavb.data.table import Table
from copulavb.margins.columns import tallied
from copulavb.margins.encoding import Margins
from copulavb.margins.maps import SINGLE, Map

STRAY = 1e-3  # a cell whose like is rarer than this makes its row an outlier
REACH = 10  # ranges beyond its own, at which a column is cut off if leading directions hide it


@dataclass(frozen=True)
class Domain:
    """A column's possible values: those that are listed, and all from `least` to `most`."""

    column: int
    listed: Array
    least: float
    most: float
    scale: float  # 0 for text, whose levels have no distances
    novelty: float  # the chance that a new cell is none of them

    def nearest(self, x: Array) -> Array:
        within = x.clip(self.least, self.most) if self.least <= self.most else x + np.inf
        if not len(self.listed):
            return within
        listed = self.listed[np.searchsorted((self.listed[1:] + self.listed[:-1]) / 2, x)]
        return np.where(np.abs(listed - x) < np.abs(within - x), listed, within)

    def log_chance(self, x: Array) -> Array:
        """Of a cell that is at least as far from the possible values, or 0 if it is one."""
        distance = np.abs(x - self.nearest(x))
        beyond = np.log(self.novelty) - (distance / self.scale if self.scale else 0)
        return np.where(distance > SINGLE * np.minimum(np.abs(x), 1e3 * self.scale), beyond, 0)


@dataclass(frozen=True)
class Support:
    domains: Sequence[Domain] = ()  # any value is possible in the other columns

    @cached_property
    def text(self) -> list[int]:
        return self._arrays[0][field_of(self.domains, "scale") == 0].tolist()

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array, Array]:
        names = "column", "least", "most", "novelty"
        columns, least, most, novelty = (field_of(self.domains, name) for name in names)
        return columns.astype(int), least, most, np.log1p(-novelty)

    def _in_question(self, X: Matrix) -> list[Domain]:
        """Those that some cell may lie outside. A wide table has thousands of others."""
        columns, least, most, _ = self._arrays
        if is_compact(X):
            cells = np.array(extremes(X, np.ones(X.shape[0], bool)))[:, columns]
        else:
            cells = X[:, columns]
        outside = np.flatnonzero(((cells < least) | (cells > most)).any(0))
        return [self.domains[i] for i in outside.tolist()]

    def judged(self, X: Matrix) -> tuple[Matrix, Array, Array]:
        """X with unseen levels of text as missing, the log of (10), and which rows are strays."""
        (columns, _, _, usual), n = self._arrays, X.shape[0]
        X = dense(X).copy() if self.text else X
        total = np.full(n, usual.sum()) if is_compact(X) else ~np.isnan(X[:, columns]) @ usual
        strays, domains = np.zeros(n, bool), self._in_question(X)
        cells = columns_of(X, [domain.column for domain in domains])
        for domain in domains:
            x = cells[domain.column]
            logs = domain.log_chance(x)
            total += logs
            strays |= logs < np.log(STRAY)
            if not domain.scale:
                x[logs < 0] = np.nan
        return X, total, strays

    def confine(self, X: Array, made: Array) -> None:
        """Move the cells that were `made`, and not given, to the nearest possible values."""
        for domain in self._in_question(X):
            rows = made[:, domain.column]
            X[rows, domain.column] = domain.nearest(X[rows, domain.column])


def support_of(
    margins: Margins, table: Table, declared: Mapping[int, str], text: Collection[int]
) -> Support:
    """From margins that have made their guesses, whichever candidate has won."""
    low, high, rows = table.census.low, table.census.high, table.weights.sum()

    def domain(d: int, values: Array, codes: tuple, ends: tuple[float, float]) -> Domain:
        seen, counts = tallied(table.X[:, d], table.weights)
        # After Good and Turing, the rarer the rarest values, the likelier is a new one.
        counts = np.maximum(counts[np.isin(seen, np.append(values, ends))], 1)
        novelty = min((0.01 + (counts**-2).sum()) / rows, 0.5)
        seen = seen[~np.isin(seen, codes)]
        scale = 0.0 if d in text else float(np.ptp(values if len(values) else seen) / 4 or 1)
        values = np.arange(low[d], high[d] + 1) if d in text else values
        return Domain(d, np.union1d(values, codes), *ends, scale, novelty)

    nowhere = np.inf, -np.inf
    domains = [domain(c.column, c.values, c.codes, nowhere) for c in margins.categories]
    domains += [domain(m.column, np.empty(0), (), (0, np.inf)) for m in margins.others if m.unit]
    # Leading directions could hide a gross value in any column that was not declared.
    hidden = np.zeros(len(low), bool)
    hidden[margins.columns] = margins.projection is not None
    hidden[list(declared)] = False
    for m in (m for m in margins.special if not hidden[m.column]):
        d, others = m.column, (*m.codes, *(end for atom in m.atoms for end in atom))
        if m.kind == "ordinal":
            domains.append(domain(d, np.unique(m.x), others, nowhere))
        elif np.isfinite(ends := _limits(m, d in declared)).any():
            domains.append(domain(d, np.empty(0), others, ends))
    if not hidden.any():
        return Support(tuple(domains))
    # The arrays have a place for each of the other domains too.
    columns = np.append([own.column for own in domains], np.flatnonzero(hidden)).astype(int)
    return Support(Columnar(Domain, _within_reach(table, columns), dict(enumerate(domains))))


def _within_reach(table: Table, columns: Array) -> dict[str, Array]:
    """The fields of domains that end some way beyond these columns' ranges."""
    X, low, high = table.cells, table.census.low, table.census.high
    if is_compact(X):
        zeros = X.shape[0] - np.bincount(X.indices, minlength=len(low))
        least = np.bincount(X.indices[X.data == at_columns(low, X)], minlength=len(low))
        least += zeros * (low == 0)
    else:
        least = (low == X).sum(0)
    low, high, reach = low[columns], high[columns], REACH * (high - low)[columns]
    return {
        "column": columns,
        "listed": np.empty((len(columns), 0)),
        "least": np.where(low == 0, 0, low - reach),
        # A column that is mostly at its least has shown little of its tail.
        "most": np.where(2 * least[columns] > X.shape[0], np.inf, high + reach),
        "scale": reach / REACH / 4,
        "novelty": np.full(len(columns), 0.01 / table.weights.sum()),
    }


def _limits(m: Map, declared: bool) -> tuple[float, float]:
    """Where rows are stopped. A circle has no ends, unless it was only guessed to be one."""
    if m.turn:
        return (-np.inf, np.inf) if declared else (m.least - 1e-4 * m.turn, m.most + 1e-4 * m.turn)
    ends = np.ravel(m.atoms)
    least = m.least if m.below or m.least in ends else -np.inf
    least = min([least, *(low for low, high in m.atoms if low < high)])
    return least, m.most if m.above or m.most in ends else np.inf
