"""The start for neighbours in feature space: a spectral partition of the nearest-neighbour graph.

No score of the mixture can judge such a start, since the graph was made from the same data. The
graph judges itself: K clusters are clear when its K-th eigenvalue is far below the next.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from copulavb.arrays import Array
from copulavb.data.graph import shuffled_order
from copulavb.data.positions import graph_and_order
from copulavb.inference.neighbours.links import Shard
from copulavb.inference.neighbours.neighbourhood import Neighbourhood, beliefs_of
from copulavb.inference.neighbours.patches import WHOLE_UP_TO, taken
from copulavb.inference.neighbours.trials import trials_on, weighed
from copulavb.inference.optimising import Fit
from copulavb.inference.search import Settings
from copulavb.inference.spectral import Spectrum, nearest, spectrum_of
from copulavb.inference.view import View
from copulavb.labels.pair import lam_of

NEIGHBOUR_COUNTS = (4, 6, 8, 12, 18)
LAM = 0.95  # neighbours must outvote the components' shapes
SAMPLE_ROWS = 4000
MOST_K = 30  # that the spectrum may choose
NEGLIGIBLE = 2e-5  # an eigenvalue below this is as good as a disconnected piece
CLEAR_GAP = 6.0  # a uniform curve, which has no clusters, shows ratios of up to 4


def _gap(spectrum: Spectrum, K: int) -> float:
    values = spectrum.values
    return values[K] / (values[K - 1] + NEGLIGIBLE) if len(values) > K else 0


def spectral_start(
    view: View,
    shard: Shard,
    Z: Array,
    settings: Settings,
    fallback_K: int,
    rho: float | None,
    n_neighbors: int | None,
    rng: np.random.Generator,
) -> tuple[Shard, Neighbourhood, Fit, int] | None:
    """The rows linked by their points Z, a start, and their number of links. None if K is 1."""
    layout, limits = shard.layout._replace(positions=Z), (settings.K, fallback_K, settings.max_K)
    labels, K, n_neighbors = _partition(Z, shuffled_order(Z), *limits, n_neighbors, rng)
    graph, order = graph_and_order(layout, Z, n_neighbors, shard.rows.n_jobs)
    if K == 1 or not graph.linked:
        return None
    shard, index = (
        replace(shard, layout=layout, graph=graph, order=order),
        np.sort(order[:WHOLE_UP_TO]),
    )
    trials = trials_on(taken(False, shard, index), view, settings, rho, rng)
    rows = weighed(view.margins, view.table.unit, shard.rows).encoded_once()
    near = Neighbourhood(rows, graph, graph.is_forest, order)
    lam = LAM if rho is None else float(lam_of(rho, K))
    start = Fit(
        trials.components(labels[index], K, "full"), near.copula(beliefs_of(labels, K), lam, lam)
    )
    return shard, near, start, n_neighbors


def _partition(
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
        k: spectrum_of(*nearest(points, k), count)
        for k in ([n_neighbors] if n_neighbors else NEIGHBOUR_COUNTS)
    }
    if K is None:
        gap, K = max(((_gap(s, k), k) for s in spectra.values() for k in choices), default=(0, 1))
        K = K if gap > CLEAR_GAP else fallback_K
    best = max(reversed(spectra), key=lambda k: _gap(spectra[k], K))
    labels = spectra[best].partition(K, 5, rng)
    closest = [tree.query(Z[i : i + 4096])[1] for i in range(0, len(Z), 4096)]
    return labels[np.concatenate(closest)], K, best
