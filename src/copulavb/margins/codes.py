"""Numbers that mean "no answer", such as 999 among ages, 9 among ratings or -1 among amounts."""

import re
from collections.abc import Callable, Collection, Mapping

import numpy as np

from copulavb.arrays import Array
from copulavb.data.spread import spread_of, standardised
from copulavb.data.table import Table
from copulavb.margins.columns import LEAST_PILE, MOST_RANKS, tallied
from copulavb.margins.maps import MOST_CODES

FAR = 4.0  # standard deviations of the other values, between them and a code that needs no pile
MANY_COLUMNS = 200  # past which only those that end in nines are examined
_NINES = re.compile(r"-?9*[789](\.9+)?")


def _nines(value: float) -> bool:
    return bool(_NINES.fullmatch(f"{value:.7g}")) and abs(value) >= 7


def codes_in(table: Table, columns: Array) -> dict[int, tuple[float, ...]]:
    """The codes of those columns that have any."""
    low, high = table.census.low, table.census.high
    if len(columns) > MANY_COLUMNS:
        columns = columns[
            [any(_nines(x) and abs(x) > 90 for x in (low[d], high[d])) for d in columns]
        ]
    suspects = {d: _suspects(*tallied(table.X[:, d], table.weights)) for d in columns.tolist()}
    suspects = {d: found for d, found in suspects.items() if found}
    if not suspects:
        return {}
    ordinary = _test_of_rows(table, suspects)
    codes = {
        d: tuple(value for value, sure in found.items() if sure or ordinary(d, value))
        for d, found in suspects.items()
    }
    return {d: found for d, found in codes.items() if found}


def stray_zeros(table: Table, X: Array, columns: Array) -> dict[int, float]:
    """The least value of each column where it is a pile far below the rest, on ordinary rows.

    In one column alone such a pile is a cluster. Strewn over several, as counts that failed are,
    it would make a cluster of every combination.
    """
    found = {}
    for d in columns[(X[:, columns] == table.census.low[columns]).sum(0) >= LEAST_PILE].tolist():
        values, weights = tallied(X[:, d], table.weights)
        if len(values) > MOST_RANKS and 3 * weights[1] < weights[0] < 0.6 * weights.sum():
            shares = np.cumsum(weights[1:]) / weights[1:].sum()
            start, lower, upper = values[1:][np.searchsorted(shares, [0.05, 0.25, 0.75])]
            if start - values[0] > (upper - lower) / 2:
                found[d] = float(values[0])
    if len(found) > 1:
        ordinary = _test_of_rows(table, {})
        found = {d: value for d, value in found.items() if ordinary(d, value)}
    return found if len(found) > 1 else {}


def _test_of_rows(
    table: Table, ignored: Mapping[int, Collection[float]]
) -> Callable[[int, float], bool]:
    """Whether the rows with some value in a column are like the rest, and so are no cluster."""
    beside = table.varying[:100]
    X = table.X[:, beside]
    for i, d in enumerate(beside.tolist()):
        X[np.isin(X[:, i], list(ignored.get(d, ()))), i] = np.nan
    Z = standardised(X, spread_of(X, table.weights)).clip(-5, 5)

    def ordinary(d: int, value: float) -> bool:
        marked, others = table.X[:, d] == value, Z[:, beside != d]
        shift = np.abs(others[marked].mean(0) - others[~marked].mean(0))
        return bool(len(shift) and shift.max() < min(0.25 + 4 / np.sqrt(marked.sum()), 2))

    return ordinary


def _suspects(values: Array, weights: Array) -> dict[float, bool]:
    """The values at either end that stand apart as a code would, and whether that settles it."""
    found: dict[float, bool] = {}
    for side in (1, -1):
        ordered, counts = (side * values)[::side], weights[::side]
        for size in range(min(MOST_CODES // 2, len(values) - 2), 0, -1):
            rest, mass, outer = ordered[:-size], counts[:-size], side * ordered[-size:]
            gap = ordered[-size] - rest[-1]
            if gap < 2 * np.diff(rest[-4:]).mean() or not all(
                x % 1 == 0 or _nines(x) for x in outer
            ):
                continue
            deviation = np.sqrt(np.cov(rest / gap, aweights=mass, ddof=0)) + 1e-9  # in gaps
            nines, negative = all(map(_nines, outer)), side < 0 and -rest[-1] >= 0 > outer[0]
            share = counts[-size:].sum() / counts.sum()
            sure = (
                nines and FAR * deviation < 1 and np.abs(outer).min() > (90 if share < 0.1 else 900)
            )
            pile = counts[-size:].min() >= LEAST_PILE and share < 0.4
            # Counts that thin out may skip a value or two, and land on a seven or an eight.
            thin = counts[-size:].sum() < 3 * mass[-1] < 0.1 * counts.sum()
            nines &= not (thin and abs(outer[-1]) % 10 < 9 and gap < 4)
            if sure or (pile and (nines or negative)):
                found |= dict.fromkeys(outer.tolist(), bool(sure))
                break
    return found
