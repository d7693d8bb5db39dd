"""Heaping: some rows are rounded more coarsely than others, as self-reported weights are to fives.

A heap's rows came from all around it, so the heap gets its share of that stretch as an interval.
"""

from functools import partial

import numpy as np

from copulavb.arrays import Array

FEWEST_HEAPS, MOST_HEAPS = 3, 200  # fewer do not show how far their rows have come


def rows_between(values: Array, weights: Array, low: Array, high: Array) -> Array:
    below = np.append(0, np.cumsum(weights))
    return below[values.searchsorted(high, "right")] - below[values.searchsorted(low)]


def spreading(values: Array, weights: Array, step: float) -> tuple[Array, Array] | None:
    """The knots of a map that jumps at each heap, and is the identity between their stretches."""
    heaps = _heaps(values, weights, step)
    if len(heaps) < FEWEST_HEAPS:
        return None
    x, sizes, rows = values[heaps], weights[heaps], partial(rows_between, values, weights)

    def intervals(x: Array, low: Array, high: Array) -> Array:
        """The ends of each stretch, and between them those of its heap's share."""
        own = step / np.maximum(high - low, step / 0.99)  # which the heap has without a jump
        jump = ((rows(x, x) / (rows(low, high) + 1) - own) / (1 - own)).clip(0.01)
        return np.c_[low, x - jump * (x - low), x + jump * (high - x), high]

    low, high = _stretches(x, sizes, values[0] + step / 2, values[-1] - step / 2)
    close, around = rows((low + x) / 2, (high + x) / 2) - sizes, rows(low, high) - sizes
    # If the other rows keep to the inner halves, the common values are tight clusters.
    if close.sum() > 0.75 * around.sum() + np.sqrt(around.sum() + 1):
        return None
    spread = intervals(x, low, high)
    # Among incomes that are heaped on thousands, those on ten thousands have come farther still.
    if len(large := _heaps(x, sizes, 0)) > 1:
        wider = intervals(x[large], *_stretches(x[large], sizes[large], low[0], high[-1]))
        before = np.c_[
            wider[:, 0], spread[large, 1:3].clip(wider[:, 1:2], wider[:, 2:3]), wider[:, 3]
        ]
        spread = np.where(
            (spread > wider[0, 0]) & (spread < wider[-1, -1]),
            np.interp(spread, before.ravel(), wider.ravel()),
            spread,
        )
    spread, first = np.unique(spread, return_index=True)
    return np.c_[low, x, x, high].ravel()[first], spread


def _stretches(x: Array, sizes: Array, least: float, most: float) -> tuple[Array, Array]:
    """From where to where each heap's rows have come. Two heaps share a gap by their sizes."""
    gaps = np.diff(x)
    if len(gaps) > 1:  # one long gap among short ones lies between clusters, and is no rounding
        gaps = np.minimum(gaps, 2 * np.maximum(np.append(gaps[1:], 0), np.append(0, gaps[:-1])))
    up = gaps * sizes[:-1] / (sizes[:-1] + sizes[1:])
    low = np.maximum(x - np.append(up[0], gaps - up), (least + x) / 2)
    high = np.minimum(x + np.append(up, gaps[-1] - up[-1]), (most + x) / 2)
    low[1:] = np.maximum(low[1:], high[:-1])
    return low, high


def _heaps(values: Array, weights: Array, step: float) -> Array:
    """The places of the values that are clearly commoner than those a step away."""
    touching = np.diff(values) < (1.5 * step or np.inf)
    beside = np.maximum(np.append(0, weights[:-1] * touching), np.append(weights[1:] * touching, 0))
    excess = weights - 1.3 * beside - 3 * np.sqrt(beside + 5)
    inside = (values > values[0] + step) & (values < values[-1] - step)
    places = np.flatnonzero((excess > 0) & inside)
    return np.sort(places[np.argsort(-excess[places], kind="stable")[:MOST_HEAPS]])
