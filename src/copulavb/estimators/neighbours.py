"""`CopulaMixture`'s steps for rows that come with positions, links or groups."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from copulavb.arrays import Array
from copulavb.data.layout import Layout, as_layout
from copulavb.data.rows import Rows
from copulavb.data.shards import Shards
from copulavb.data.table import prepare
from copulavb.estimators.inputs import is_dask
from copulavb.inference.found import Found
from copulavb.inference.neighbours.adjusting import adjustments_for, shifted
from copulavb.inference.neighbours.finishing import bytes_needed
from copulavb.inference.neighbours.fitting import Job, Options, fit_in_features, fit_with_neighbours
from copulavb.inference.neighbours.links import Links, Shard
from copulavb.labels.dependence import Dependence
from copulavb.labels.shares import Grouped, Shares, shares_of
from copulavb.margins.shifts import Adjustment
from copulavb.model import predicting
from copulavb.model.building import mixture_of
from copulavb.model.neighbours import feature_positions
from copulavb.model.record import Mixture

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


def fitted(job: Job, adjust: bool) -> tuple[Found, Rows]:
    """The fit to rows with neighbours or groups, and those rows without what it removed."""
    (declared, settings, rho, _), links, layout = job.task, job.links, job.links.shards.layout
    given = job.table, declared, links, settings.K, deepcopy(job.rng)
    adjustments = adjustments_for(*given) if adjust else []
    linked = layout.linked or job.options.in_features
    several = 1 not in (settings.K, settings.max_K)
    if layout.linked and several and (rho != 0 or adjustments):
        found, job = fit_with_neighbours(job, adjustments, partial(_without, job))
    else:
        job = _without(job, next((a for a in adjustments if not a.trend), None))
        found = job.independent()
        if job.options.in_features and several:
            Z = feature_positions(mixture_of(found, predictive=True), job.table.rows)
            found = fit_in_features(job, found, Z)
    if found.dependence is None:
        found = replace(found, dependence=Dependence())
        found = _with_shares(found, job.links) if layout.grouped and not linked else found
    # New rows' positions and groups will be checked against these.
    P = None if layout.positions is None else layout.positions.shape[1]
    kept: Any = {"n_positions": P, "group_names": layout.group_names, "adjustment": job.adjustment}
    dependence = replace(found.dependence or Dependence(), **kept)
    return replace(found, dependence=dependence), job.table.rows


def _without(job: Job, adjustment: Adjustment | None) -> Job:
    if adjustment is None:
        return job
    offsets, table = adjustment.offsets.values if adjustment.offsets else None, job.table
    rows = shifted(table.rows, adjustment, offsets, job.links.shards.layout)
    table = prepare(rows, job.task.settings.K or 1, deepcopy(job.rng), table.names, table.sampled)
    return job._replace(table=table, links=job.links.on(table.rows), adjustment=adjustment)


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
