"""The boxes over which the background component spreads outliers."""

import numpy as np

from copulavb.arrays import Array
from copulavb.data.spread import Spread


def boxes_for(spread: Spread, blur: Array, gross: Array, stacked: Array, widths: Array) -> Array:
    """(J, 2, D), given the gross rows, the stacked ones, and the variances of the latter's cells.

    The first box is around the ordinary rows. One that hugged a flat column would explain it
    better than any Gaussian, and swallow the table, so it reaches at least three standard
    deviations each way. If several rows are gross, the second box fits those.
    """
    least = 3 * np.sqrt(np.maximum(spread.scale, 1) ** 2 + blur)
    low, high = np.minimum(spread.low, -least), np.maximum(spread.high, least)
    boxes = [[low, high]]
    if len(gross) >= 3:
        reach = 2 * np.median(np.abs(gross), axis=0)
        boxes.append([np.minimum(low, -reach), np.maximum(high, reach)])
    # A stack is as tight as a cluster can be. A box just as tight leaves a component nothing to
    # gain from it. Around an interval, it has the entropy of a Gaussian with the cell's variance.
    for row, variances in zip(stacked, widths, strict=True):
        half = np.maximum(np.sqrt(blur + variances * np.pi * np.e / 2), 1e-9 * np.abs(row))
        boxes.append([row - half, row + half])
    return np.array(boxes)[: len(boxes) if len(blur) else 0]
