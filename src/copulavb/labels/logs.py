"""Each row's sum of exponentials, in an array of many rows and few columns.

NumPy reduces short rows slowly, and SciPy's versions hold three more arrays of the same size.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from copulavb.arrays import Array

_BLOCK_CELLS = 1 << 16
_LEAST = -700.0  # below this, exp gives subnormal numbers, which are slow


def spans(values: Array) -> Iterator[slice]:
    """Blocks of rows that stay in the cache."""
    size = max(_BLOCK_CELLS // values.shape[1], 1)
    return (slice(start, start + size) for start in range(0, len(values), size))


def maxima(values: Array) -> Array:
    """(N, 1): of each row."""
    top = np.empty((len(values), 1))
    for span in spans(values):
        top[span, 0] = reduce(np.maximum, values[span].T)
    return top


def normalise(logs: Array) -> Array:
    """Overwrite `logs`, (N, K), with its log softmax, and return its log sums, (N, 1)."""
    totals, ones = maxima(logs), np.ones((logs.shape[1], 1))
    for span in spans(logs):
        logs[span] -= totals[span]
        rest = np.log(np.exp(np.maximum(logs[span], _LEAST)) @ ones)
        logs[span] -= rest
        totals[span] += rest
    return totals
