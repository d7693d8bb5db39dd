"""What a column's values say about its scale, its far outliers and its resolution."""

from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array

WIDEST, NARROWEST = 1e150, 1e-140  # ranges whose variances float64 can hold
FENCE = 6  # values this many 10%-to-90% ranges beyond that range are gross: 16 sd for a Gaussian
CODE_LEVELS = 3
SPIKE_WIDTH = 3  # about the width, in standard deviations, over which a column spreads its rows


class Profile(NamedTuple):
    """In the user's units. Each field is a number for one column, or an array for a table."""

    centre: Array
    scale: Array  # the standard deviation of the values inside the fences
    resolution: Array  # the standard deviation to which one cell is known
    fence_low: Array
    fence_high: Array
    low: Array  # the range of the values inside the fences
    high: Array


def profile_columns(X: Array, weights: Array, low: Array, high: Array) -> Profile:
    """Profile a sample of distinct rows. `low` and `high` are the whole table's extremes."""
    profiles = [_profile(x, weights, a, b) for x, a, b in zip(X.T, low, high, strict=True)]
    profile = Profile(*np.ascontiguousarray(np.array(profiles).T))
    levels = [np.unique(x[~np.isnan(x)]) for x in X.T]
    coded = [d for d, values in enumerate(levels) if 1 < len(values) <= CODE_LEVELS]
    if max(map(len, levels)) > 2 * CODE_LEVELS:
        # Beside measurements, so few values are a category's codes. Blurred this much, neither
        # uneven codes nor a set of one-hot columns pays for components of its own.
        profile.resolution[coded] = [np.diff(levels[d]).max() / np.sqrt(5) for d in coded]
    return profile


def _profile(x: Array, weights: Array, low: float, high: float) -> tuple[float, ...]:
    seen = ~np.isnan(x)
    values, where, rows = np.unique(x[seen], return_inverse=True, return_counts=True)
    weight, span = np.bincount(where, weights[seen]), high - low or 1.0
    two_valued = low, span, span / np.sqrt(12), low, high, low, low + span
    if len(values) < 2:  # constant, at least in the sample
        return two_valued
    deciles = _deciles(values, weight)
    if deciles[0] == deciles[-1]:  # mostly one value, so judge by the others
        deciles = _deciles(values, np.ones(len(values)))
    reach = FENCE * (deciles[-1] - deciles[0])
    if reach < max(1e-60 * span, NARROWEST):  # beside the gross values, the rest are one value
        return two_valued
    fences = deciles[0] - reach, deciles[-1] + reach
    inside = (values >= fences[0]) & (values <= fences[1])
    values, weight, rows = values[inside], weight[inside], rows[inside]

    share = weight / weight.sum()
    centre = values[0] + share @ (values - values[0])
    scale = np.sqrt(share @ (values - centre) ** 2)
    step = max(_rounding_step(values, rows, weight.sum()), SPIKE_WIDTH * scale * _spike(rows))
    # A floor of a thousandth of a cluster's width keeps dependent columns from being singular.
    # The typical gap between deciles gives that width even when clusters are very far apart.
    floor = max(3e-3 * np.sort(np.diff(deciles))[3], 3e-7 * scale)
    return centre, scale, max(step / np.sqrt(12), floor), *fences, values[0], values[-1]


def _deciles(values: Array, weight: Array) -> Array:
    """The nine deciles, each rounded towards the median, so that ten rows can have an outlier."""
    shares = np.cumsum(weight) / weight.sum()
    levels = np.arange(1, 10) / 10 + np.linspace(1e-9, -1e-9, 9)
    return values[np.searchsorted(shares, levels)]


def _rounding_step(values: Array, rows: Array, weight: float) -> float:
    """The gap from a typical row's value to the next value. Without ties, the smallest gap."""
    gaps = np.diff(values)
    if len(values) > 0.9 * weight:
        return float(gaps.min())
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    order = np.argsort(nearest)
    return float(nearest[order[np.searchsorted(np.cumsum(rows[order]), rows.sum() / 2)]])


def _spike(rows: Array) -> float:
    """The largest share of rows on one value, beyond what the values beside it explain.

    Exact zeros or a detection limit in a continuous column let a component collapse and win the
    bound. Blurring cells by the width that those rows would fill at an ordinary density takes
    that gain away.
    """
    padded = np.concatenate([[0], rows, [0]])
    beside = np.maximum(padded[:-2], padded[2:])
    return float((rows - 3 * beside - 3).max() / rows.sum()) if len(rows) > 2 else 0.0
