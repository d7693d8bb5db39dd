"""One look at every row: is the table usable, and what range does each column cover?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.data.compact import extremes, is_compact
from copulavb.data.frames import compactly
from copulavb.data.rows import Batch, Rows, frozen


class Census(NamedTuple):
    """Rows of weight zero are not counted."""

    rows: int
    weight: float
    squares: float  # of the weights
    missing: int  # cells
    observed: Array  # (D,): the weight of the rows that have a value
    low: Array
    high: Array


@kernel
def _tally(X: Array, weights: Array, observed: Array, low: Array, high: Array) -> int:
    missing = 0
    for n in range(len(X)):
        for d in range(X.shape[1]):
            x = X[n, d]
            if x != x:
                missing += 1
            elif weights[n] > 0 or abs(x) == np.inf:
                observed[d] += weights[n]
                low[d] = min(low[d], x)
                high[d] = max(high[d], x)
    return missing


def column_name(column: int | np.integer, names: Sequence[str] | None) -> str:
    return f"column {column}" if names is None else f"column {names[int(column)]!r}"


def refuse_infinite(batch: Batch, names: Sequence[str] | None) -> None:
    infinite = np.isinf(0 if is_compact(batch.X) else batch.X)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"X is infinite at row {batch.start + row}, {column_name(column, names)} (counting "
            "from 0). Correct the value, or make it NaN to treat it as missing."
        )


def take_census(rows: Rows, names: Sequence[str] | None) -> Census:
    """Count the rows, and refuse infinite cells and impossible weights."""

    def visit(batch: Batch) -> Census:
        N, D = batch.X.shape
        weights = frozen(np.ones(N)) if batch.weights is None else batch.weights
        for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1]:
            raise ValueError(
                f"sample_weight is {weights[row]} at row {batch.start + row}. Weights "
                "must be finite and not negative."
            )
        if is_compact(batch.X):
            missing, observed = 0, np.full(D, weights.sum())
            low, high = extremes(batch.X, weights > 0)
        else:
            observed, low, high = np.zeros(D), np.full(D, np.inf), np.full(D, -np.inf)
            missing = _tally(batch.X, weights, observed, low, high)
        if -np.inf in low or np.inf in high:
            refuse_infinite(batch, names)
        rows, squares = int(np.count_nonzero(weights)), float(weights @ weights)
        return Census(rows, weights.sum(), squares, missing, observed, low, high)

    # Looking at a dense cell is quicker than leaving it out.
    rows = rows if getattr(rows.X, "stored", None) is None else compactly(rows)
    return rows.reduce(visit, _combine, 3 * rows.X.shape[1])


def _combine(a: Census, b: Census) -> Census:
    totals = a.rows + b.rows, a.weight + b.weight, a.squares + b.squares, a.missing + b.missing
    extremes = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
    return Census(*totals, a.observed + b.observed, *extremes)
