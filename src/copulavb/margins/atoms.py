"""Atoms: values that recur too often for a continuous column, by one test of excess counts.

Each cluster has its own probability of each atom, so nothing is decided here about what it means.
"""

import numpy as np

from copulavb.arrays import Array
from copulavb.margins.heaps import rows_between
from copulavb.margins.maps import MOST_ATOMS

LEAST_MASS = 5  # rows
Stretch = tuple[float, float]  # its ends are equal, unless the atom has a width


def _excess(own: Array | float, beside: Array | float, total: float) -> Array:
    """The rows beyond any number that those beside them would explain."""
    return np.asarray(own - 3 * beside - 4 * np.sqrt(beside) - max(3, total / 1000))


def excess_of_values(weights: Array) -> Array:
    padded = np.concatenate([[0, 0], weights, [0, 0]])
    pairs = np.maximum(padded[:-1], padded[1:])
    beside = np.maximum(pairs[:-3], pairs[3:])
    return _excess(weights, beside, weights.sum())


def atoms_in(values: Array, weights: Array, inner: bool, tails: bool = True) -> list[Stretch]:
    """Those beyond the other values, and if `inner`, those among them.

    With `tails`, a point mass that the other values run up to is left for (7).
    """
    atoms, kept = _spread_zeros(values, weights), np.ones(len(values), bool)
    for low, high in atoms:
        kept &= (values < low) | (values > high)
    for side in (1, -1):
        places = np.flatnonzero(kept)[::side]
        count = _apart(side * values[places], weights[places], MOST_ATOMS - len(atoms))
        atoms += [(x, x) for x in values[places[:count]].tolist()]
        kept[places[:count]] = False
    values, excess = values[kept], excess_of_values(weights[kept])
    excess[1:-1] *= inner
    excess[[0, -1]] *= not tails
    most = min(MOST_ATOMS - len(atoms), (excess > 0).sum(), max(len(values) - 8, 0))
    return sorted(atoms + [(x, x) for x in values[np.argsort(-excess)[:most]].tolist()])


def _apart(values: Array, weights: Array, most: int) -> int:
    """How many of the first values recur beyond a gap, which is all that lies beside them."""
    total = weights.sum()
    for count in range(1, min(most, len(values) - 2) + 1):
        rest, own = values[count:], weights[:count].sum()
        gap, shares = rest[0] - values[count - 1], np.cumsum(weights[count:]) / (total - own)
        spacing = np.diff(rest[:4]).max()
        # The gap is empty where rows were to be expected, or else they thin out towards it.
        empty = gap > 1.9 * spacing and weights[count:][rest < rest[0] + gap].sum() > 12
        start, lower, upper = rest[np.searchsorted(shares, [0.05, 0.25, 0.75])]
        thin = count == 1 and start > max(rest[0], values[0] + (upper - lower) / 2)
        beside = 0 if empty else weights[count] if thin else np.inf
        if _excess(own / count, beside, total) > 1 and own < total / 2:
            return count
    return 0


def _spread_zeros(values: Array, weights: Array) -> list[Stretch]:
    """Zeros that an instrument has spread evenly over (-1, 0), or over a rescaling of that."""
    for width in (1.0, -values[0]) if values[0] < 0 else ():
        inside = (values >= -width) & (values <= 0)
        own = weights[inside].sum()
        beside = rows_between(values, weights * ~inside, *width * np.array([[-2, 0], [-1, 1]]))
        if inside.sum() < 10 or _excess(own, beside.max(), weights.sum()) <= 0:
            continue
        even = np.abs(np.cumsum(weights[inside]) / own - 1 - values[inside] / width).max()
        if even < 0.06 + 2 / np.sqrt(own) and (values > 3 * width).sum() >= 10:
            return [(-float(width), 0.0)]
    return []
