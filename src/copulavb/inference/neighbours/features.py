"""The start for neighbours in feature space: a spectral partition of the nearest-neighbour graph.

No score of the mixture can judge such a start, since the graph was made from the same data. The
graph judges itself: K clusters are clear when its K-th eigenvalue is far below the next.
"""

import numpy as np
from scipy.spatial import KDTree

from copulavb.arrays import Array
from copulavb.inference.spectral import Spectrum, nearest, spectrum_of

NEIGHBOUR_COUNTS = (4, 6, 8, 12, 18)
SAMPLE_ROWS = 4000
MOST_K = 30  # that the spectrum may choose
NEGLIGIBLE = 2e-5  # an eigenvalue below this is as good as a disconnected piece
CLEAR_GAP = 6.0  # a uniform curve, which has no clusters, shows ratios of up to 4


def _gap(spectrum: Spectrum, K: int) -> float:
    values = spectrum.values
    return values[K] / (values[K - 1] + NEGLIGIBLE) if len(values) > K else 0


def spectral_start(
    Z: Array,
    order: Array,
    K: int | None,
    fallback_K: int,
    max_K: int,
    n_neighbors: int | None,
    rng: np.random.Generator,
) -> tuple[Array, int, int]:
    """Labels for all rows, their number K, and the number of neighbours that showed them best."""
    points = Z[order[:SAMPLE_ROWS]]
    points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    tree, choices = KDTree(points), range(2, min(MOST_K, max_K) + 1)
    count = 1 + (K or max(MOST_K, fallback_K))
    spectra = {
        k: spectrum_of(*nearest(tree, k), count)
        for k in ([n_neighbors] if n_neighbors else NEIGHBOUR_COUNTS)
    }
    if K is None:
        gap, K = max(((_gap(s, k), k) for s in spectra.values() for k in choices), default=(0, 1))
        K = K if gap > CLEAR_GAP else fallback_K
    best = max(reversed(spectra), key=lambda k: _gap(spectra[k], K))
    labels = spectra[best].partition(K, 5, rng)
    closest = [tree.query(Z[i : i + 4096])[1] for i in range(0, len(Z), 4096)]
    return labels[np.concatenate(closest)], K, best
