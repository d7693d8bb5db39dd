"""Each shard's rows with their graph, and the samples that are drawn from all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from copulavb.arrays import Array
from copulavb.data.graph import Graph, shuffled_order
from copulavb.data.layout import Layout
from copulavb.data.positions import graph_and_order
from copulavb.data.rows import Batch, Rows
from copulavb.data.shards import Result, Shards, apportioned
from copulavb.data.table import Table


@dataclass(frozen=True)
class Shard:
    """Whole groups. Without positions or links, the graph has no edges."""

    rows: Rows  # as the user's
    layout: Layout
    graph: Graph
    order: Array  # shuffles the rows
    known: Array | None = None  # each row's known label, or -1

    def values(self, index: Array) -> Array:
        return np.asarray(self.rows.X[index], dtype=float)

    @property
    def weighty(self) -> Array:
        """The order without the rows of no weight."""
        weights = self.rows.weights
        return self.order if weights is None else self.order[weights[self.order] > 0]


class Outline(NamedTuple):
    """Of the graph over all the rows."""

    linked: int  # rows that have a neighbour
    degree: float  # their mean weighted degree
    is_forest: bool
    is_series: bool
    rows: Array  # for each shard: those that have any weight
    groups: Array  # and the groups that have such rows


@dataclass(frozen=True)
class Links:
    shards: Shards
    members: list  # each `Shard`, wherever it is kept

    def fetch(self, function: Callable[..., Result], *lists: Sequence) -> list[Result]:
        return self.shards.fetch(function, self.members, *lists)

    def keep(self, function: Callable[..., Any], *lists: Sequence) -> list:
        return self.shards.kept(self.shards.each(function, self.members, *lists))

    def even(self, count: int) -> list[int]:
        """How many of its first rows each shard gives to an even sample of `count`."""
        return apportioned(count, self.shards.sizes)

    def on(self, rows: Rows) -> "Links":
        """With other values in the same rows."""
        return Links(self.shards, self.keep(_on, self.shards.rows(rows)))

    @cached_property
    def outline(self) -> Outline:
        linked, degrees, forests, series, *counts = zip(*self.fetch(_outline), strict=True)
        degree = float(np.dot(degrees, np.divide(linked, max(sum(linked), 1))))
        return Outline(sum(linked), degree, all(forests), all(series), *map(np.array, counts))


def links_of(table: Table, shards: Shards, n_neighbors: int | None, known: Array | None) -> Links:
    """`known` labels are for a table that is one shard."""
    low, high = table.census.low, table.census.high
    link = partial(_shard, partial(_keys, low, np.maximum(high - low, 1e-300)), n_neighbors, known)
    return Links(shards, shards.kept(shards.each(link, shards.rows(table.rows), shards.layouts())))


def _keys(low: Array, span: Array, batch: Batch) -> Array:
    """One number for each row, which follows from its values and not from their units."""
    return np.nan_to_num((batch.X - low) / span, nan=-1) @ np.log(np.arange(len(low)) + np.pi)


def _shard(
    key: Callable[[Batch], Array],
    n_neighbors: int | None,
    known: Array | None,
    rows: Rows,
    layout: Layout,
) -> Shard:
    keys, N = rows.collect(key, 5 * rows.X.shape[1])[:, None], len(rows)
    if not layout.linked:
        return Shard(rows, layout, Graph(sparse.csr_array((N, N))), shuffled_order(keys), known)
    return Shard(rows, layout, *graph_and_order(layout, keys, n_neighbors, rows.n_jobs), known)


def _on(shard: Shard, rows: Rows) -> Shard:
    return replace(shard, rows=rows)


def _outline(shard: Shard) -> tuple:
    graph, order = shard.graph, shard.weighty
    counts = len(order), int(np.count_nonzero(np.bincount(shard.layout.groups[order])))
    return graph.linked, graph.degree, graph.is_forest, graph.ranks is not None, *counts
