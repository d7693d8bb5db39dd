"""`CopulaMixture`'s steps for rows that come with positions, links or groups."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from copulavb.arrays import Array
from copulavb.data.layout import Layout, as_layout
from copulavb.data.rows import Rows
from copulavb.data.shards import Shards
from copulavb.data.table import prepare
from copulavb.data.threads import at_once
from copulavb.estimators.inputs import is_dask
from copulavb.inference.found import Found, Placing
from copulavb.inference.neighbours.adjusting import adjustments_for, shifted
from copulavb.inference.neighbours.finishing import bytes_needed
from copulavb.inference.neighbours.fitting import Job, Options, fit_in_features, fit_with_neighbours
from copulavb.inference.neighbours.links import Shard
from copulavb.inference.neighbours.patches import patches_of
from copulavb.labels.groups import Groups, GroupsState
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
        return Shards(as_layout(len(rows), coords, graph, groups), divided, rows.n_jobs)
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
    linked = layout.linked or job.options.in_features
    several, rng = 1 not in (settings.K, settings.max_K), deepcopy(job.rng)
    searched = layout.linked and several and (rho != 0 or adjust)
    jobs: list[Callable[[], Any]] = [  # any workers cut the patches while offsets are tried here
        lambda: adjustments_for(*given) if adjust else [],
        lambda: patches_of(links, job.table, rng) if searched else None,
    ]
    adjustments, patches = at_once(jobs, job.table.rows.n_jobs)
    if searched and (rho != 0 or adjustments):
        found, job = fit_with_neighbours(job, patches, adjustments, partial(_without, job), rng)
    else:
        job = _without(job, next((a for a in adjustments if not a.trend), None))
        found = _with_groups(job) if layout.grouped and not linked else job.independent()
        if job.options.in_features and several:
            Z = feature_positions(mixture_of(found, predictive=True), job.table.rows)
            found = fit_in_features(job, found, Z)
    # New rows' positions and groups will be checked against these.
    P = None if layout.positions is None else layout.positions.shape[1]
    kept: Any = {"n_positions": P, "group_names": layout.group_names, "adjustment": job.adjustment}
    return replace(found, placing=replace(found.placing or Placing(), **kept)), job.table.rows


def _without(job: Job, adjustment: Adjustment | None) -> Job:
    if adjustment is None:
        return job
    offsets, table = adjustment.offsets.values if adjustment.offsets else None, job.table
    rows = shifted(table.rows, adjustment, offsets, job.links.shards.layout)
    table = prepare(rows, job.task.settings.K or 1, deepcopy(job.rng), table.names, table.sampled)
    return job._replace(table=table, links=job.links.on(table.rows), adjustment=adjustment)


def _with_groups(job: Job) -> Found:
    """The fit in which each group has its own shares, and the rows' probabilities under those."""
    shards, table = job.links.shards, job.table
    table = replace(table, rows=replace(table.rows, sides=shards.layout.sides))
    found = job._replace(table=table).independent(Groups(shards.layout.group_names))
    state = found.label_state
    assert isinstance(state, GroupsState)
    each = job.links.keep(partial(_in_groups, mixture_of(found), state, found.responsibilities))
    return replace(found, responsibilities=shards.joined(each, len(state.prior)))


def _in_groups(mixture: Mixture, state: GroupsState, r: Array | None, shard: Shard) -> Array:
    """`r` is given if known labels made it, and then the table is one shard."""
    if r is None:
        r = shard.rows.collect(lambda batch: predicting.memberships(mixture, batch.X), mixture.cost)
    return state.given_groups(r, shard.layout)
