"""From the rows and their neighbours to a fit: search, guide by any known labels, and finish."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.data.table import Table
from copulavb.inference.clustering import cluster
from copulavb.inference.found import Found, Placing, found_by
from copulavb.inference.neighbours import finishing, uncertainty
from copulavb.inference.neighbours.field import FieldSearch, Sites
from copulavb.inference.neighbours.finishing import Settled
from copulavb.inference.neighbours.links import Links
from copulavb.inference.neighbours.manifold import spectral_start
from copulavb.inference.neighbours.neighbourhood import Neighbourhood, mask_of
from copulavb.inference.neighbours.patches import Patches
from copulavb.inference.neighbours.proposing import Task, candidate_of, margin_options_of
from copulavb.inference.neighbours.search import (
    Chosen,
    labels_are_alike,
    search,
    shows_dependence,
    versions_of,
)
from copulavb.inference.neighbours.semi_supervised import semi_supervised_start
from copulavb.inference.neighbours.trials import trials_on, weighed
from copulavb.inference.optimising import Stopping
from copulavb.inference.partitions import order_by_weight
from copulavb.inference.semi_supervised import semi_supervised
from copulavb.inference.view import View, view_of
from copulavb.labels.field import FieldState
from copulavb.labels.logs import spans
from copulavb.labels.potts import PottsState
from copulavb.labels.prior import LabelPrior
from copulavb.labels.prototypes import PrototypesState, prototypes_of
from copulavb.labels.shares import SHARES
from copulavb.margins.shifts import Adjustment
from copulavb.progress import warn

LOOSER = 20  # than `tol`: boundaries creep long after the clusters have settled
NO_DEPENDENCE = (
    "No dependence was found between the labels of neighbouring rows, so the rows were treated as "
    "independent."
)
NO_GAIN = (
    "The labels of neighbouring rows are related, but the fit without neighbours scored best, so "
    "the rows were treated as independent. To insist on neighbours, give a dependence."
)


class Options(NamedTuple):
    field: bool
    in_features: bool
    n_neighbors: int | None
    rank: int | None


class Job(NamedTuple):
    table: Table
    links: Links
    task: Task
    options: Options
    classes: Array  # of each row, or -1, if any are known
    names: list  # of the known labels
    rng: np.random.Generator
    adjustment: Adjustment | None = None  # that was taken out of the rows

    @property
    def stopping(self) -> Stopping:
        stopping = self.task.settings.stopping
        return replace(stopping, nats=LOOSER * stopping.nats / self.table.unit)

    def independent(self, prior: LabelPrior = SHARES) -> Found:
        return independent(
            self.table, self.task, self.classes, self.names, deepcopy(self.rng), prior
        )


def independent(
    table: Table,
    task: Task,
    classes: Array,
    names: list,
    rng: np.random.Generator,
    prior: LabelPrior = SHARES,
) -> Found:
    declared, settings, _, by_score = task
    if not names:
        return cluster(table, declared, settings, by_score, rng, prior)
    alone = cluster(table, declared, replace(settings, K=None), by_score, rng)
    return semi_supervised(alone, classes, names, settings, by_score, rng, prior)


def fit_with_neighbours(
    job: Job,
    patches: Patches,
    adjustments: Sequence[Adjustment],
    without: Callable[[Adjustment | None], Job],
    rng: np.random.Generator,
) -> tuple[Found, Job]:
    """It has no dependence if labels show none. `without` takes an adjustment out of all rows."""
    _, settings, rho, by_score = job.task
    versions = versions_of(job.table, patches, adjustments, job.task, rng)
    whole = len(job.links.shards) == 1 and len(patches.X) == len(job.table.rows)
    if not len(patches.graph.weights) or (rho is None and not shows_dependence(versions[0])):
        version = [v for v in versions if not (v.adjustment and v.adjustment.trend)][-1]
        job = without(version.adjustment)
        if rho != 0:
            warn(NO_DEPENDENCE)
        return version.alone if whole and not job.names else job.independent(), job

    chosen = search(versions)
    winner, version = chosen.winner, chosen.winner.version
    job, trials = without(version.adjustment), winner.trials
    margin_options = (
        version.margin_options if whole else margin_options_of(job.table, job.task, rng)
    )
    if whole:
        view = trials.view.on(version.table)
        view = replace(view, table=replace(view.table, rows=job.table.rows))  # which may be Dask's
    else:  # the patches may lack a level, or an extreme
        margins = margin_options.contrasting()
        view = view_of(job.table, margins.get(winner.space, margins["linear"]))
        trials = trials_on(version.patches, view, settings, rho, rng)
    labels = winner.labels.astype(int)
    start = (labels, winner.q.family.covariance_type, winner.learned) if winner.coupled else None
    if job.names and rho != 0:
        trials = replace(trials, near=replace(trials.near, known=patches.known))
        start = semi_supervised_start(trials, labels, by_score)

    if not start and rho != 0:
        warn(NO_GAIN if labels_are_alike(patches, labels) else NO_DEPENDENCE)

    N, final = len(job.table.rows), winner
    if start:
        settled = finishing.settled(trials, *start, by_score, job.stopping)
        final = candidate_of(version, winner.space, "", trials, settled.fit)
        found, ranking = _finished(
            job, view, trials.near, settled, uncertainty.scores_by_k(chosen, N)
        )
        method = "" if job.names else winner.method
        later = uncertainty.stability_later(
            trials, settled, ranking, method, int(rng.integers(2**63))
        )
        direct = None if winner.space == "transformed" else margin_options.untransformed()
        found = replace(found, stability=later, direct=direct)
    elif job.names:
        return job.independent(), job
    elif winner.method == "one":
        found = job._replace(task=job.task._replace(settings=replace(settings, K=1))).independent()
    else:
        found = version.alone if whole else job.independent()
    any_k = partial(uncertainty.any_k, versions) if settings.K else partial(Chosen, *chosen)
    table = partial(uncertainty.alternatives, any_k, final, N, len(job.names))
    return replace(found, alternatives=table), job


def fit_in_features(job: Job, alone: Found, Z: Array) -> Found:
    """Rows are neighbours if their points Z are near. The table is one shard in this process."""
    (_, settings, rho, _), (shard,), rng = job.task, job.links.members, deepcopy(job.rng)
    view = view_of(job.table, alone.direct or alone.view.margins)
    found = int(alone.clusters.max()) + 1
    given = view, shard, Z, settings, found, rho, job.options.n_neighbors, rng
    if (transformed := spectral_start(*given)) is None:
        warn(NO_DEPENDENCE)
        return alone
    shard, near, start, n_neighbors = transformed
    options = job.options._replace(n_neighbors=n_neighbors)
    job = job._replace(links=replace(job.links, members=[shard]), options=options)
    fit = finishing.optimised(near.rows, start, job.stopping)
    return _finished(job, view, near, Settled(fit, 1.0, job.stopping), {})[0]


def _finished(
    job: Job, view: View, near: Neighbourhood, settled: Settled, by_k: dict[int, float]
) -> tuple[Found, Array]:
    """On all the rows, and the order in which it has the components of `settled`."""
    links, options, rho = job.links, job.options, job.task.rho
    fit, memberships = finishing.on_all_rows(links, view, near, settled)
    r = links.shards.joined(memberships, fit.q.K)
    if options.field:
        (shard,) = links.members
        rows = weighed(view.margins, view.table.unit, shard.rows).encoded_once()
        sites = Sites(rows, shard.layout.positions, shard.layout.groups, shard.order)
        fields = FieldSearch(sites, fit.q, r, options.rank, deepcopy(job.rng))
        field = fields.imposed(rho) if options.in_features else fields.chosen(rho)
        field.known = mask_of(shard.known, fit.q.K)
        fit = fields.finish(field, job.stopping, finishing.announce)
        r = fit.copula.r
    ranking, K = order_by_weight(fit.q), fit.q.K
    r, scores = _ranked(r, ranking), np.array(fit.trace) + view.log_jacobian / view.table.unit
    by_k = by_k if by_k and not job.task.settings.K else {K: float(scores[-1])}
    placing = Placing(
        None, (), options.n_neighbors, options.in_features, None, settled.tau, scores, by_k
    )
    state = fit.label_prior.state(ranking)
    if isinstance(state, FieldState):
        state = replace(state, rho=rho or state.rho, group_names=links.shards.layout.group_names)
    elif isinstance(state, PottsState):
        state = replace(state, rho=rho or state.rho, tau=settled.divisor)
        if options.in_features and options.n_neighbors:
            prototypes = prototypes_of(links.members[0].layout.positions, r, near.order)
            state = PrototypesState(state.rho, state.external, options.n_neighbors, *prototypes)
    # The model adds the Jacobian of the user's own weights.
    found = found_by(view, fit._replace(trace=tuple(scores - view.log_jacobian)))
    found = replace(
        found,
        bound_by_k={K: float(scores[-1])} if fit.label_prior.bounded else {},
        label_state=state,
        placing=placing,
        responsibilities=r,
        names=[job.names[k] if k < len(job.names) else None for k in ranking],
    )
    return found, ranking


def _ranked(r: Array, ranking: Array) -> Array:
    if not isinstance(r, np.ndarray):  # Dask's
        return r.map_blocks(partial(np.take, indices=ranking, axis=1), meta=np.empty((0, 0)))
    for span in spans(r):  # in place, since r may be the largest array of all
        r[span] = r[span][:, ranking]
    return r
