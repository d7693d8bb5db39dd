"""The rows on which a large graph is searched: patches of neighbours from all the shards."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from copulavb.arrays import Array
from copulavb.data.graph import Graph
from copulavb.data.layout import first_of_each
from copulavb.data.sample import thin
from copulavb.data.shards import apportioned
from copulavb.data.spread import Spread, spread_of, standardised
from copulavb.data.table import Table
from copulavb.inference.neighbours.links import Links, Shard

WHOLE_UP_TO = 30_000  # rows
PATCH_ROWS, PATCHES = 20_000, 150


class Patches(NamedTuple):
    X: Array
    weights: Array | None
    positions: Array | None
    groups: Array  # numbered as in the whole table
    known: Array | None
    graph: Graph
    order: Array
    exact: bool  # whether every shard's graph is a forest


def patches_of(links: Links, table: Table, rng: np.random.Generator) -> Patches:
    """All rows, or those around seeds that favour unusual values, so that rare regions are in."""
    exact = links.outline.is_forest
    if len(links.shards) == 1 and len(table.rows) <= WHOLE_UP_TO:
        return links.fetch(partial(taken, exact))[0]
    few = table.thinned(PATCH_ROWS // 10, rng)
    spread = spread_of(few.X, few.weights)
    pools = links.fetch(partial(_first_points, spread), links.even(PATCH_ROWS))
    starts = np.cumsum([0, *map(len, pools)])
    drawn = thin(np.concatenate(pools), np.ones(starts[-1]), PATCHES, rng)[0]
    seeds = np.split(drawn, drawn.searchsorted(starts[1:-1]))
    seeds = [own - start for own, start in zip(seeds, starts, strict=False)]
    sizes = apportioned(PATCH_ROWS, list(map(len, seeds)))
    patches = zip(
        links.fetch(partial(_around, exact), seeds, sizes), links.shards.firsts, strict=False
    )
    return _side_by_side([p._replace(groups=p.groups + first) for p, first in patches if p])


def taken(exact: bool, shard: Shard, index: Array | None = None) -> Patches:
    """These rows, or all."""
    graph = shard.graph if index is None else shard.graph.take(index)
    index = np.arange(len(graph)) if index is None else index
    weights, positions, known = (
        a if a is None else a[index]
        for a in (shard.rows.weights, shard.layout.positions, shard.known)
    )
    order = index.searchsorted(shard.order[np.isin(shard.order, index)])
    groups = shard.layout.groups[index]
    return Patches(shard.values(index), weights, positions, groups, known, graph, order, exact)


def _first_points(spread: Spread, shard: Shard, count: int) -> Array:
    points = standardised(shard.values(shard.order[:count]), spread)
    return points[:, :: 1 + points.shape[1] // 200]


def _around(exact: bool, shard: Shard, drawn: Array, size: int) -> Patches | None:
    """`drawn` are the seeds' places in the shard's order."""
    if not len(drawn):
        return None
    seeds, size = shard.order[drawn], min(size, len(shard.order))
    if shard.known is not None:
        seeds = np.append(seeds, first_of_each(shard.known, shard.order, PATCHES))
    while len(index := shard.graph.around(seeds, size)) < size:  # pieces are small
        seeds = np.append(seeds, shard.order[: 2 * len(seeds)])
    return taken(exact, shard, index)


def _side_by_side(parts: list[Patches]) -> Patches:
    if len(parts) == 1:
        return parts[0]
    *arrays, graphs, orders, exact = zip(*parts, strict=True)
    starts, ranks = np.cumsum([0, *map(len, orders)]), None
    if all(graph.ranks is not None for graph in graphs):
        own = (graph.ranks.argsort().argsort() for graph in graphs)
        ranks = np.concatenate([start + r for start, r in zip(starts, own, strict=False)])
    graph = Graph(sparse.block_diag([graph.adjacency for graph in graphs], "csr"), ranks)
    # The orders are riffled together, so that the first rows are still an even sample.
    places = np.concatenate([(order.argsort() + 0.5) / len(order) for order in orders])
    joined: Any = (None if a[0] is None else np.concatenate(a) for a in arrays)
    return Patches._make([*joined, graph, places.argsort(kind="stable"), exact[0]])
