"""Runs of nines that mean "no answer", such as 999 among ages or 99 among ratings.

Any other value that recurs is kept, as an atom if it stands apart.
"""

import re
from collections import Counter

import numpy as np

from copulavb.arrays import Array
from copulavb.data.compact import columns_of
from copulavb.data.table import Table
from copulavb.margins.atoms import LEAST_MASS
from copulavb.margins.columns import tallied

RANGES, GAPS = 2, 25  # a code lies so many of the other values' ranges and widest gaps away
_NINES = re.compile(r"-?99|-?9{3,}(\.9+)?")


def codes_in(table: Table, columns: Array) -> dict[int, tuple[float, ...]]:
    """The codes of those columns that have any."""
    found, cells = [], Counter[float]()
    for side, ends in ((1, table.census.high), (-1, table.census.low)):
        large = np.unique(ends[np.abs(ends) > 98]).tolist()
        nines = [end for end in large if _NINES.fullmatch(f"{end:.7g}")]
        for d, x in columns_of(
            table.cells, columns[np.isin(ends[columns], nines)].tolist()
        ).items():
            values, weights = tallied(side * x, table.weights)
            own = np.isin(values, side * ends[d] + np.arange(-3, 1))  # 997 and 998 go with 999
            rest, share = values[~own], weights[own].sum() / weights.sum()
            far = len(rest) > 1 and side * ends[d] - rest[-1] > max(
                RANGES * np.ptp(rest), GAPS * np.diff(rest).max()
            )
            if far and share < (0.1 if ends[d] == 99 else 0.4):
                found.append((d, ends[d], side * values[own]))
                cells[ends[d]] += weights[own].sum()
    codes: dict[int, tuple[float, ...]] = {}
    for d, end, values in found:
        if end != 99 or cells[end] >= LEAST_MASS:  # one 99 may well be a count
            codes[d] = tuple(sorted({*codes.get(d, ()), float(end), *values.tolist()}))
    return codes
