"""Each column's centre and scale, and the fences beyond which its values are gross."""

from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array

WIDEST, NARROWEST = 1e150, 1e-140  # ranges whose variances float64 can hold
FENCE = 6  # values this many 10%-to-90% ranges beyond that range are gross: 16 sd for a Gaussian
# Each rounded towards the median, so that ten rows can have an outlier.
DECILES = np.arange(1, 10) / 10 + np.linspace(1e-9, -1e-9, 9)


class Spread(NamedTuple):
    """Each field is (D,)."""

    centre: Array
    scale: Array  # the standard deviation of the values inside the fences
    finest: Array  # a standard deviation far below any cluster's
    fence_low: Array
    fence_high: Array
    low: Array  # the range of the values inside the fences
    high: Array

    def beyond(self, X: Array) -> Array:
        return (self.fence_low > X) | (self.fence_high < X)


def spread_of(X: Array, weights: Array) -> Spread:
    """Of weighted rows, in which NaN is missing. A column with one value gets a scale of 1."""
    order = np.argsort(X.T, axis=1)
    values = np.take_along_axis(X.T, order, 1)
    seen = ~np.isnan(values)
    weights, values = weights[order] * seen, np.nan_to_num(values)
    deciles = _deciles(values, weights)
    flat = deciles[:, 0] == deciles[:, -1]  # mostly one value, so judge by the distinct ones
    if flat.any():
        new = np.diff(values[flat], prepend=-np.inf) > 0
        deciles[flat] = _deciles(values[flat], new & seen[flat])
    reach = reach_of(deciles[:, 0], deciles[:, -1], np.ptp(values * seen, axis=1))
    fences = deciles[:, 0] - reach, deciles[:, -1] + reach
    inside = seen & (values >= fences[0][:, None]) & (values <= fences[1][:, None])

    share = weights * inside
    share /= np.maximum(share.sum(1, keepdims=True), 1e-300)
    deviations = np.where(inside, values - deciles[:, 4:5], 0)
    shift = (share * deviations).sum(1)
    scale = np.sqrt((share * (deviations - shift[:, None]) ** 2).sum(1))
    scale[deviations.max(1) == deviations.min(1)] = 1
    # A floor of a thousandth of a cluster's width keeps dependent columns from being singular.
    # The typical gap between deciles gives that width even when clusters are very far apart.
    finest = np.maximum(3e-3 * np.sort(np.diff(deciles))[:, 3], 3e-7 * scale)
    ends = (np.where(inside, values, deciles[:, 4:5]),) * 2
    return Spread(deciles[:, 4] + shift, scale, finest, *fences, ends[0].min(1), ends[1].max(1))


def reach_of(first: Array, last: Array, span: Array) -> Array:
    """How far the fences lie beyond the first and last deciles of columns with this `span`."""
    reach = FENCE * (last - first)
    return np.where(reach < np.fmax(1e-60 * span, NARROWEST), np.inf, reach)


def _deciles(values: Array, weights: Array) -> Array:
    cumulative = np.cumsum(weights, axis=1, dtype=float)
    places = [(cumulative < level * cumulative[:, -1:]).sum(1) for level in DECILES]
    return np.take_along_axis(values, np.column_stack(places), 1)


def standardised(X: Array, spread: Spread) -> Array:
    """Scaled rows with 0, the centre, in missing cells."""
    return np.nan_to_num(((X - spread.centre) / spread.scale).clip(-1e100, 1e100))
