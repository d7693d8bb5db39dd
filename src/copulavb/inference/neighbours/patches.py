"""The rows on which a large graph is searched: patches of neighbours from all the shards."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from copulavb.arrays import Array
from copulavb.data.graph import Graph
from copulavb.data.layout import first_of_each
from copulavb.data.sample import thin
from copulavb.data.shards import apportioned
from copulavb.inference.neighbours.links import Links, Shard
from copulavb.margins.encoding import Margins

PATCH_ROWS, PATCHES = 20_000, 150


class Patches(NamedTuple):
    X: Array
    weights: Array | None
    graph: Graph
    order: Array
    known: Array | None


def patches_of(links: Links, margins: Margins, rng: np.random.Generator) -> Patches:
    """Rows around seeds that favour unusual values, so that rare regions are among them."""
    pools = links.fetch(partial(_first_points, margins), links.even(PATCH_ROWS))
    starts = np.cumsum([0, *map(len, pools)])
    drawn = thin(np.concatenate(pools), np.ones(starts[-1]), PATCHES, rng)[0]
    seeds = np.split(drawn, drawn.searchsorted(starts[1:-1]))
    seeds = [own - start for own, start in zip(seeds, starts, strict=False)]
    patches = links.fetch(_around, seeds, apportioned(PATCH_ROWS, list(map(len, seeds))))
    return _side_by_side([own for own in patches if own is not None])


def taken(shard: Shard, index: Array | None = None) -> Patches:
    """These rows, or all."""
    graph = shard.graph if index is None else shard.graph.take(index)
    index = np.arange(len(graph)) if index is None else index
    weights, known = (a if a is None else a[index] for a in (shard.rows.weights, shard.known))
    order = index.searchsorted(shard.order[np.isin(shard.order, index)])
    return Patches(shard.values(index), weights, graph, order, known)


def _first_points(margins: Margins, shard: Shard, count: int) -> Array:
    encoded = margins.encode(shard.values(shard.order[:count]))
    return np.nan_to_num(margins.points(encoded)).clip(-1e6, 1e6)


def _around(shard: Shard, drawn: Array, size: int) -> Patches | None:
    """`drawn` are the seeds' places in the shard's order."""
    if not len(drawn):
        return None
    seeds, size = shard.order[drawn], min(size, len(shard.order))
    if shard.known is not None:
        seeds = np.append(seeds, first_of_each(shard.known, shard.order, PATCHES))
    while len(index := shard.graph.around(seeds, size)) < size:  # pieces are small
        seeds = np.append(seeds, shard.order[: 2 * len(seeds)])
    return taken(shard, index)


def _side_by_side(parts: list[Patches]) -> Patches:
    if len(parts) == 1:
        return parts[0]
    X, weights, graphs, orders, _ = zip(*parts, strict=True)
    starts, ranks = np.cumsum([0, *map(len, X)]), None
    if all(graph.ranks is not None for graph in graphs):
        own = (graph.ranks.argsort().argsort() for graph in graphs)
        ranks = np.concatenate([start + r for start, r in zip(starts, own, strict=False)])
    graph = Graph(sparse.block_diag([graph.adjacency for graph in graphs], "csr"), ranks)
    # The orders are riffled together, so that the first rows are still an even sample.
    places = np.concatenate([(order.argsort() + 0.5) / len(order) for order in orders])
    all_weights = None if weights[0] is None else np.concatenate(weights)
    return Patches(np.concatenate(X), all_weights, graph, places.argsort(kind="stable"), None)
