"""Each row's sum of exponentials, in an array of many rows and few columns.

NumPy reduces short rows slowly, and SciPy's versions hold three more arrays of the same size.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel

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


@kernel
def _below_top(logs: Array, floor: float, out: Array) -> float:
    total = 0.0
    for n in range(len(logs)):
        top = logs[n, 0]
        for k in range(logs.shape[1]):
            top = max(top, logs[n, k])
        for k in range(logs.shape[1]):
            out[n, k] = max(logs[n, k] - top, floor)
        total += top
    return total


def exponentiate(logs: Array, out: Array, floor: float = -np.inf) -> float:
    """out = exp(max(logs - each row's maximum, floor)). Returns the sum of the maxima."""
    total = 0.0
    for span in spans(logs):
        total += _below_top(np.ascontiguousarray(logs[span]), floor, out[span])
        np.exp(out[span], out=out[span])  # in vectors, which a compiled loop's exp is not
    return total


def normalise(logs: Array) -> Array:
    """Overwrite `logs`, (N, K), with its log softmax, and return its log sums, (N, 1)."""
    totals, ones = maxima(logs), np.ones((logs.shape[1], 1))
    for span in spans(logs):
        logs[span] -= totals[span]
        rest = np.log(np.exp(np.maximum(logs[span], _LEAST)) @ ones)
        logs[span] -= rest
        totals[span] += rest
    return totals
