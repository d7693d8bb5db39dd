"""log Gamma and its derivative, in lanes. A small fit needs millions of them."""

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.lanes import LOG_2PI, log, whole_vectors
from copulavb.native import LANES, fma, load, minus, over, plus, repeated, store, times

# B_2i / 2i for the Bernoulli numbers, from i = 7 down
_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
_SHIFT = 8


@kernel
def room_for(count: int) -> Array:
    """For `gammas`, whose arguments go in the first row."""
    return np.zeros((2, whole_vectors(count)))


@kernel
def gammas(A: Array) -> None:
    """A's first row has x > 0. It becomes log Gamma(x), and the second digamma(x), to 1e-13.

    Stirling's series are taken at y = x + 8, and Gamma(y) is Gamma(x) times a polynomial.
    """
    for j in range(0, A.shape[1], LANES):
        y, product, slope = load(A, 0, j), repeated(1.0), repeated(0.0)
        for _ in range(_SHIFT):
            product, slope, y = times(product, y), fma(slope, y, product), plus(y, 1.0)
        inverse, log_y = over(1.0, y), log(y)
        square, own, derived = times(inverse, inverse), repeated(0.0), repeated(0.0)
        for i, term in enumerate(_SERIES):
            own, derived = fma(own, square, term / (13 - 2 * i)), fma(derived, square, term)
        stirling = fma(minus(y, 0.5), log_y, fma(own, inverse, minus(LOG_2PI / 2, y)))
        store(A, 0, j, minus(stirling, log(product)))
        digamma = minus(log_y, fma(derived, square, times(inverse, 0.5)))
        store(A, 1, j, minus(digamma, over(slope, product)))
