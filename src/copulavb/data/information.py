"""How many rows' worth of information repeated rows hold.

The bound reads weights as counts, and would make a cluster of each heavy row. Rows that tie by
chance, as answers do, are counts. Copies are not.
"""

from itertools import combinations

import numpy as np

from copulavb.arrays import Array
from copulavb.data.census import Census
from copulavb.data.compact import Matrix, dense
from copulavb.data.sample import effective

SURPLUS = 10  # times as many ties as near ties suggest: dependence between columns gives a few
HANDFUL = 20  # rows
MOST_DUPLICATED = 16
RAREST = 200  # the most times that the rarest row of a scaled frequency table can have been seen


def heavily_duplicated(weights: Array, D: int) -> Array:
    """Which distinct rows recur far more than the others, as dead pixels do."""
    if D < 2 or len(weights) < 10 * MOST_DUPLICATED:
        return np.zeros(len(weights), bool)
    return weights > 10 * np.sort(weights)[-MOST_DUPLICATED - 1]


def informative_weights(X: Matrix, weights: Array, census: Census | None) -> Array:
    """For distinct rows. The `census` is given if they are the whole table."""
    listed = weights.sum() if census is None else census.rows
    counts = None if census is None else as_counts(weights)
    counted = _counted(X, weights if counts is None else counts)
    # Many rows on a handful of values are exact classes, sooner than copies of a tiny table.
    return (
        weights * (listed / weights.sum()) if counted.sum() < min(HANDFUL, listed / 10) else counted
    )


def _counted(X: Matrix, weights: Array) -> Array:
    if weights.max() <= 1 or tie_by_chance(X, weights):
        return weights
    # Many copies of one row must not drown the other rows.
    return effective(
        np.minimum(weights, np.quantile(weights, 0.9) * max(len(weights) ** 0.5 / 2, 10))
    )


def as_counts(weights: Array) -> Array | None:
    """The least whole numbers in these proportions, if there are any."""
    if (weights % 1 == 0).all() and weights.max() < 2**53:
        return weights / np.gcd.reduce(weights.astype(np.int64))
    ratios = np.unique(weights / weights.min())[:50]
    trials = np.arange(1, RAREST + 1)[:, None] * ratios
    fitting = np.flatnonzero((np.abs(trials - np.rint(trials)) < 1e-6).all(1))
    return (weights / weights.min() * (fitting[0] + 1)).round() if len(fitting) else None


def tie_by_chance(X: Matrix, counts: Array) -> bool:
    """Whether equal rows are about as common as rows that differ in a column or two suggest."""
    codes = np.array([np.unique(x, return_inverse=True)[1] for x in dense(X[:, :200]).T], np.uint64)
    keys = codes * np.random.default_rng(0).integers(2**63, size=(len(codes), 1), dtype=np.uint64)
    whole, squares = keys.sum(0), counts @ counts
    surplus = (squares - 1.25 * counts.sum()) / SURPLUS
    columns = np.argsort(np.where(codes.any(1), codes.max(1), np.inf))[:10].tolist()

    def differing(*where: int) -> float:
        """The pairs of rows that differ, but nowhere else."""
        rest = whole - keys[list(where)].sum(0)
        alike = np.bincount(np.unique(rest, return_inverse=True)[1], counts)
        return float(alike @ alike - squares)

    near = {d: differing(d) for d in columns}
    for d in columns:
        shares = np.bincount(codes[d].astype(int), counts) / counts.sum()
        if surplus < near[d] * (shares @ shares) / max(1 - shares @ shares, 1e-12):
            return True
    # Within clear classes, cells tie far more often than their column's shares say. But a second
    # difference is then as much rarer than the first as the first is than none.
    pairs = [(d, e) for d, e in combinations(columns, 2) if near[d] and near[e]]
    twice = sum(differing(d, e) - near[d] - near[e] for d, e in pairs)
    return bool(surplus * (twice + counts.min() ** 2) < sum(near[d] * near[e] for d, e in pairs))
