"""The boxes over which the background component spreads outliers."""

import numpy as np

from copulavb.arrays import Array
from copulavb.data.columns import Profile
from copulavb.data.scaling import Scaling

MOST_FILLS = 16
ISOLATED = 3.0  # a fill value has no other value within this many standard deviations


def stacks(weights: Array, D: int) -> Array:
    """Which distinct rows recur far more than the others, as dead pixels do, and yet are rare."""
    if D == 1 or len(weights) < 10 * MOST_FILLS:
        return np.zeros(len(weights), bool)
    usual = np.sort(weights)[-MOST_FILLS - 1]
    return (weights > 10 * usual) & (weights < 0.05 * weights.sum())


def boxes_for(
    profile: Profile, scaling: Scaling, Z: Array, weights: Array, beyond: Array, noise: Array
) -> Array:
    """(J, 2, D). Z holds the gross rows, scaled, and `beyond` marks their gross cells.

    The first box is around the ordinary rows. One that hugged a flat or two-valued column would
    explain it better than any Gaussian, and swallow the table, so it reaches at least three
    standard deviations each way. If several rows are gross, the second box fits those.
    """
    least = 3 * np.hypot(scaling.scale, profile.resolution)
    low = np.minimum(profile.low - profile.centre, -least) / scaling.scale
    high = np.maximum(profile.high - profile.centre, least) / scaling.scale
    boxes = [[low, high]]
    if len(Z) >= 3:
        reach = 2 * np.median(np.abs(Z), axis=0)
        boxes.append([np.minimum(low, -reach), np.maximum(high, reach)])
    # Rows with a fill value, such as -999, are as tight as a cluster can be. A box just as tight
    # leaves a component nothing to gain from them.
    for fill in _fills(Z, weights, beyond):
        half = np.maximum(np.sqrt(noise), 1e-9 * np.abs(fill))
        boxes.append([np.where(fill, fill - half, low), np.where(fill, fill + half, high)])
    return np.array(boxes)


def _fills(Z: Array, weights: Array, beyond: Array) -> Array:
    """The commonest repeated patterns of isolated gross values, (n, D), with 0 in other cells."""
    cells = np.zeros(Z.shape)
    for d in np.flatnonzero(beyond.any(0)):
        values, where = np.unique(Z[beyond[:, d], d], return_inverse=True)
        apart = np.diff(values, prepend=-np.inf, append=np.inf) > ISOLATED
        cells[beyond[:, d], d] = (values * (apart[1:] & apart[:-1]))[where]
    patterns, where = np.unique(cells, axis=0, return_inverse=True)
    count = np.bincount(where.ravel(), weights, len(patterns)) * patterns.any(1)
    order = np.argsort(-count, kind="stable")[:MOST_FILLS]
    return patterns[order[count[order] >= 3]]
