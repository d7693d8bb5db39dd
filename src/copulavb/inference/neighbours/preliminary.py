"""A quick independent fit, for rows whose noise is so smooth that a thorough one would slice it."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from copulavb.arrays import Array
from copulavb.data.table import Table
from copulavb.inference.found import Found
from copulavb.inference.neighbours.links import Links, Shard
from copulavb.inference.proposing import WIDE
from copulavb.inference.search import Search, Settings
from copulavb.inference.view import view_of
from copulavb.margins.choosing import Choices
from copulavb.margins.encoding import Margins

SAMPLE_ROWS, MOST_K = 1000, 8
SMOOTH, LAG = 1.15, 8


def _gaps(columns: Array, shard: Shard, count: int) -> Array:
    """(2, n, D): from some rows to a neighbour, and to a row a few steps away."""
    graph, b = shard.graph, shard.order[:count]
    starts, others = graph.adjacency.indptr, graph.adjacency.indices
    b = b[starts[b + 1] - starts[b] > 1]
    a, c = others[starts[b]], others[starts[b + 1] - 1]
    if graph.ranks is not None:
        c = np.argsort(graph.ranks).take(graph.ranks[a] - LAG, mode="wrap")
    A, B, C = (shard.values(i)[:, columns] for i in (a, b, c))
    return np.nan_to_num(np.abs([A - B, A - C]))


def noise_is_smooth(table: Table, links: Links) -> bool:
    """Whether, in most columns, rows a few steps apart differ more than neighbours do."""
    if len(table.varying) > WIDE:
        return False
    gaps = np.hstack(links.fetch(partial(_gaps, table.varying), links.even(2 * SAMPLE_ROWS)))
    if gaps.shape[1] < 50:
        return False
    near, far = np.minimum(gaps, np.quantile(gaps, 0.8, axis=(0, 1))).mean(1)  # boundaries aside
    return bool(np.mean(far > SMOOTH * near) > 0.5)


def preliminary(
    table: Table, declared: Mapping[int, str], settings: Settings, rng: np.random.Generator
) -> Found:
    """Through straight or curved margins, as the bound prefers. It is a fit of a sample only."""
    small = table.thinned(SAMPLE_ROWS, rng)
    choices, fits = Choices(table, declared, rounded=True), []
    options = [choices.straight(settings.covariance_types[0] == "spherical")]
    if settings.covariance_types[0] != "spherical":
        options.append(choices.bent(small, np.zeros(len(small.X), int)))
    K = settings.K or min(MOST_K, settings.max_K)
    for margins in options[: 1 + (options[-1].cost > options[0].cost)]:
        search = Search(view_of(small, margins), settings, rng)
        fit = search.from_partition(search.starts.partition(K, 1), K).best
        fits.append((fit.objective + search.view.sample_log_jacobian - margins.cost, search, fit))
    _, search, fit = max(fits, key=lambda option: option[0])
    return Found(search.view.on(table), fit, fit.q, np.arange(K))


def margins_for(alone: Found, declared: Mapping[int, str]) -> Margins:
    """The independent fit's, unless it curves only columns that run to both sides of zero.

    Those are scores, not amounts. Their long tails are small regions, which a curve would draw in.
    """
    table, margins = alone.view.table, alone.direct or alone.view.margins
    curved = [m.column for m in margins.maps if m.curved and m.column not in declared]
    signed = (table.census.low < 0) & (table.census.high > 0)
    if margins.projection or not curved or not signed[curved].all():
        return margins
    return Choices(table, declared, rounded=True).straight(False)
