"""`CopulaMixture`'s steps for rows that come with positions, links or groups."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.data.layout import Layout, as_layout
from copulavb.data.rows import Rows
from copulavb.data.shards import Shards
from copulavb.data.table import Table
from copulavb.estimators.inputs import is_dask
from copulavb.inference.found import Found
from copulavb.inference.neighbours.finishing import bytes_needed
from copulavb.inference.neighbours.fitting import Options, fit_with_neighbours
from copulavb.inference.neighbours.links import Links, Shard
from copulavb.inference.neighbours.preliminary import margins_for, noise_is_smooth, preliminary
from copulavb.inference.search import Settings
from copulavb.labels.dependence import Dependence
from copulavb.labels.shares import Grouped, Shares, shares_of
from copulavb.margins.shifts import Adjustment
from copulavb.model import predicting
from copulavb.model.building import mixture_of
from copulavb.model.neighbours import feature_positions
from copulavb.model.record import Mixture
from copulavb.progress import warn

USUAL_K = 8  # for which memory is reckoned, if K is unknown


def divisible(
    X: Any, graph: Any, known: Any = None, in_features: bool = False, field: bool = False
) -> bool:
    """Whether the work can be done shard by shard, as on Dask it must."""
    for given, name, remedy in (
        (graph is not None, "graph", "give coords in its place"),
        (known is not None, "known", "leave it out"),
        (in_features, "neighbors='features'", "leave it out"),
        (field, "copula='field'", "use copula='graph'"),
    ):
        if given and is_dask(X):
            raise ValueError(
                f"{name} needs all rows on one machine, so X cannot be a Dask collection. Pass "
                f"X.compute() or a memory map, or {remedy}."
            )
        if given:
            return False
    return True


def shards_of(
    rows: Rows,
    coords: Any,
    graph: Any,
    groups: Any,
    in_features: bool,
    divided: bool,
    kept: bool = False,
) -> Shards:
    if in_features and (coords is not None or graph is not None):
        raise ValueError(
            "neighbors='features' finds the neighbours in X. Leave out coords and graph."
        )
    if not is_dask(rows.X):
        coords, groups = (a.compute() if is_dask(a) else a for a in (coords, groups))
        return Shards(as_layout(len(rows), coords, graph, groups), divided)
    from copulavb.data.dask_layout import as_dask_layout
    from copulavb.data.dask_shards import DaskShards

    return DaskShards(as_dask_layout(rows.X.chunks[0], coords, groups, kept))


def refuse_oversized_group(rows: Rows, shards: Shards, K: int | None) -> None:
    """Before a worker dies of it, and then each worker that Dask hands it on to."""
    if not is_dask(rows.X):
        return
    from copulavb.data.dask_shards import room_on_a_worker

    layout, largest = shards.layout, int(shards.group_sizes.argmax())
    N, P = int(shards.group_sizes[largest]), getattr(layout.positions, "shape", (0, 0))[1]
    needed, room = bytes_needed(N, rows.X.shape[1], P, K or USUAL_K), room_on_a_worker()
    if needed > room:
        who, how = "Without groups, X is one group. It", "give groups that part it"
        if layout.group_names:
            who, how = f"Group {layout.group_names[largest]!r}", "part it into smaller groups"
        raise ValueError(
            f"{who} is too large for a Dask worker, which must hold a whole group: its {N:,} rows "
            f"need about {needed / 1e9:.2g} GB of memory, and the smallest worker has room for "
            f"{room / 1e9:.2g} GB. Give the workers more memory, or {how}, such as tiles of a "
            "slide or days of a recording."
        )


def refuse_unfit(layout: Layout, options: Options, known: bool) -> None:
    if known and options.in_features:
        raise ValueError("known cannot be used with neighbors='features'. Leave out one of them.")
    if options.field and layout.matrix is not None:
        raise ValueError("copula='field' needs coords. For a graph use copula='graph'.")


class Task(NamedTuple):
    table: Table
    declared: Mapping[int, str]
    links: Links
    names: list  # of the known labels
    options: Options
    settings: Settings
    rng: np.random.Generator

    def run(self, alone: Callable[[], Found], otherwise: Callable[[], Found]) -> Found:
        """The fit with the copula, or `otherwise` if labels do not depend on their neighbours'.

        `alone` makes the thorough fit of independent rows.
        """
        table, declared, links, names, options, settings, rng = self
        layout = links.shards.layout
        linked = layout.linked or options.in_features
        if linked and options.rho != 0 and 1 not in (settings.K, settings.max_K):
            quick = layout.linked and (links.outline.is_series or not settings.K)
            if quick and noise_is_smooth(table, links):
                first = preliminary(table, declared, settings, rng)
            else:
                first = alone()
            places = partial(feature_positions, mixture_of(first, predictive=True), table.rows)
            margins = first.direct or first.view.margins
            margins = margins if options.in_features else margins_for(first, declared)
            given = first, margins, links, names, options, settings, rng, places
            if found := fit_with_neighbours(*given):
                return found
            warn(
                "No dependence was found between the labels of neighbouring rows, so the rows "
                "were treated as independent."
            )
        found = replace(otherwise(), dependence=Dependence())
        return found if linked or not layout.grouped else _with_shares(found, links)


def _with_shares(found: Found, links: Links) -> Found:
    mixture, shards = mixture_of(found), links.shards
    overall = mixture.by_cluster(found.q.weights)
    rows = links.keep(partial(_grouped, mixture, overall, found.responsibilities))
    shares = shares_of(shards, rows, overall)
    own = [replace(shares, counts=c) for c in np.split(shares.counts, shards.firsts[1:-1])]
    r = shards.joined(shards.kept(shards.each(_by_shares, own, rows)), len(overall))
    return replace(found, dependence=Dependence(shares=shares), responsibilities=r)


def _grouped(mixture: Mixture, overall: Array, r: Array | None, shard: Shard) -> Grouped:
    """`r` is given if known labels made it, and then the table is one shard."""
    rows = shard.rows
    if r is None:
        r = rows.collect(lambda chunk: predicting.memberships(mixture, chunk.X), mixture.cost)
    weights = np.ones(len(r)) if rows.weights is None else rows.weights
    return Grouped(np.log(np.maximum(r, 1e-300) / overall), shard.layout.groups, weights)


def _by_shares(shares: Shares, rows: Grouped) -> Array:
    return shares.memberships(rows.densities, rows.groups, np.arange(len(shares.counts)))


def with_layout(found: Found, layout: Layout, adjustment: Adjustment | None) -> Found:
    """With what new rows' positions and groups will be checked against."""
    P = None if layout.positions is None else layout.positions.shape[1]
    kept = {"n_positions": P, "group_names": layout.group_names, "adjustment": adjustment}
    return replace(found, dependence=replace(found.dependence, **kept))  # type: ignore


def notice_unadjusted(dependence: Dependence, coords: Any, groups: Any) -> None:
    adjustment = dependence.adjustment
    if adjustment and adjustment.offsets and groups is None:
        warn("The fit removed each group's offset. Give groups, or these rows keep theirs.")
    if adjustment and adjustment.trend and coords is None:
        warn("The fit removed a trend over the positions. Give coords, or these rows keep it.")
