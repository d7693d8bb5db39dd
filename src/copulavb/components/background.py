"""The boxes over which the background component spreads outliers."""

import numpy as np

from copulavb.arrays import Array
from copulavb.data.spread import Spread


def boxes_for(spread: Spread, blur: Array, gross: Array) -> Array:
    """(J, 2, D), given the gross rows.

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
    return np.array(boxes)[: len(boxes) if len(blur) else 0]
