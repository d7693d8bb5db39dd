"""Fits with the graph copula, from the independent fit to the last round on all rows."""

from dataclasses import replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.passes import log_densities
from copulavb.components.posterior import Posterior
from copulavb.components.summary import summary_of_labels
from copulavb.data.neighbours import Graph
from copulavb.data.sample import thin
from copulavb.data.table import Table
from copulavb.inference.averaging import hard_labels
from copulavb.inference.correlation import neighbours_are_alike
from copulavb.inference.coupled import climb_coupled
from copulavb.inference.linked import Linked, PairFit, beliefs_of
from copulavb.inference.linked_search import LinkedSearch
from copulavb.inference.regions import Regions
from copulavb.inference.search import Settings
from copulavb.labels.pair import lam_of
from copulavb.progress import report

WHOLE_UP_TO, PATCH_ROWS, PATCHES = 30_000, 20_000, 150
MOST_TESTED = 10  # of the independent fit's clusters, for whether neighbours share them
CURVED_LAM = 0.95  # for neighbours in feature space, which must outvote the components' shapes
FEW = 2  # last updates of the components, where climbing the score would lead them astray
LOOSER = 10  # than `tol`: boundaries creep long after the clusters have settled


def rounds_and_tol(table: Table, settings: Settings) -> tuple[int, float]:
    return settings.stopping.max_iter, LOOSER * settings.stopping.nats / len(table.rows)


def fit_regions(
    table: Table,
    graph: Graph,
    Z: Array,
    order: Array,
    independent: Posterior,
    settings: Settings,
    rho: float | None,
    rng: np.random.Generator,
) -> tuple[PairFit, dict[int, float]] | None:
    """The fit with the user's neighbours and the score a row by K, or None without dependence.

    Z holds the scaled rows and `order` shuffles them. A large graph is searched in patches.
    """
    whole = part = Linked(table.rows, graph, graph.is_forest)
    if len(graph) > WHOLE_UP_TO:
        index = _patches(graph, Z, order, rng)
        part, Z, order = whole.take(index), Z[index], np.argsort(np.argsort(order)[index])
    labels = hard_labels(part.rows, independent)[0]
    views = Z, (labels[:, None] == np.arange(min(independent.K, MOST_TESTED))).astype(float)
    if not len(part.graph.weights) or (
        rho is None and not any(neighbours_are_alike(part.graph, view) for view in views)
    ):
        return None
    low, high = table.boxes[0]
    Z = np.where((low <= Z) & (high >= Z), Z, np.nan)  # a gross cell would swamp its neighbours
    regions = Regions(part.graph, Z, order, rng)
    family = _plain_family(table, settings, "tied")
    search = LinkedSearch(part, regions, independent, family, settings, rho)
    if (found := search.run()) is None:
        return None

    report("Passing messages between neighbours")
    fit, trusted = found
    copula = fit.copula
    if part is not whole:
        steps = part.best_steps(log_densities(part.rows, fit.q.terms), copula.lam, copula.offsets)
        r = whole.first_beliefs(log_densities(table.rows, fit.q.terms), steps)
        learns = whole.exact and rho is None
        copula = whole.copula(r, copula.lam, None if learns else copula.lam)
        copula.offsets = fit.copula.offsets
    rounds, tol = rounds_and_tol(table, settings)
    fit = climb_coupled(table.rows, fit.q, copula, rounds, tol, True, None if trusted else FEW)
    return fit, search.score_by_k


def fit_curves(
    table: Table,
    graph: Graph,
    Z: Array,
    labels: Array,
    K: int,
    settings: Settings,
    rho: float | None,
) -> PairFit:
    """The fit with neighbours in feature space, from the spectral `labels`."""
    family = _plain_family(table, settings, "full")
    ordinary = ((table.boxes[0, 0] <= Z) & (table.boxes[0, 1] >= Z)).all(1)
    start = np.where(ordinary | (not family.has_background), labels, -1)
    q = first_posterior(
        family, summary_of_labels(Z, np.ones(len(Z)), start, K, family), settings.a0
    )
    lam = CURVED_LAM if rho is None else float(lam_of(rho, K))
    copula = Linked(table.rows, graph, graph.is_forest).copula(beliefs_of(labels, K), lam, lam)
    return climb_coupled(table.rows, q, copula, *rounds_and_tol(table, settings), True)


def _plain_family(table: Table, settings: Settings, preferred: str) -> Family:
    """Gaussian components, unless the user chose others, and a background if rows are gross."""
    types = settings.covariance_types
    family = Family(
        preferred if preferred in types else types[0], table.noise, settings.df or np.inf
    )
    return replace(family, boxes=table.boxes) if table.has_gross else family


def _patches(graph: Graph, Z: Array, order: Array, rng: np.random.Generator) -> Array:
    """Rows around seeds that favour unusual values, so that rare regions are among them."""
    pool = order[:PATCH_ROWS]
    values = np.nan_to_num(Z[pool]).clip(-1e6, 1e6)
    seeds = pool[thin(values, np.ones(len(pool)), PATCHES, rng)[0]]
    while len(index := graph.around(seeds, PATCH_ROWS)) < PATCH_ROWS:  # the pieces are small
        seeds = np.append(seeds, order[: 2 * len(seeds)])
    return index
