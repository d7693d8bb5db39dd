"""From the rows and their neighbours to a fit: search, guide by any known labels, and finish."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.data.table import Table
from copulavb.inference.climbing import Stopping
from copulavb.inference.clustering import cluster
from copulavb.inference.found import Found, found_by
from copulavb.inference.guided import guided
from copulavb.inference.neighbours import doubts, finishing
from copulavb.inference.neighbours.curved import curved_start
from copulavb.inference.neighbours.field import FieldSearch, Sites
from copulavb.inference.neighbours.finishing import Settled
from copulavb.inference.neighbours.known import guided_start
from copulavb.inference.neighbours.links import Links
from copulavb.inference.neighbours.neighbourhood import Neighbourhood
from copulavb.inference.neighbours.patches import patches_of
from copulavb.inference.neighbours.proposing import Task, candidate_of, readings_of
from copulavb.inference.neighbours.search import (
    Chosen,
    labels_are_alike,
    search,
    shows_dependence,
    versions_of,
)
from copulavb.inference.neighbours.trials import trials_on, weighed
from copulavb.inference.partitions import order_by_weight
from copulavb.inference.view import View, view_of
from copulavb.labels.chain import ChainCopula
from copulavb.labels.dependence import Dependence
from copulavb.labels.field import Field
from copulavb.labels.logs import spans
from copulavb.labels.pair import rho_of
from copulavb.labels.prototypes import prototypes_of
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

    def independent(self) -> Found:
        return independent(self.table, self.task, self.classes, self.names, deepcopy(self.rng))


def independent(
    table: Table, task: Task, classes: Array, names: list, rng: np.random.Generator
) -> Found:
    declared, settings, _, by_score = task
    free = replace(settings, K=None) if names else settings
    found = cluster(table, declared, free, by_score, rng)
    return guided(found, classes, names, settings, by_score, rng) if names else found


def fit_with_neighbours(
    job: Job, adjustments: Sequence[Adjustment], without: Callable[[Adjustment | None], Job]
) -> tuple[Found, Job]:
    """It has no dependence if labels show none. `without` takes an adjustment out of all rows."""
    (_, settings, rho, by_score), rng = job.task, deepcopy(job.rng)
    patches = patches_of(job.links, job.table, rng)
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
    readings = version.readings if whole else readings_of(job.table, job.task, rng)
    if whole:
        view = trials.view.on(version.table)
    else:  # the patches may lack a level, or an extreme
        margins = readings.contrasting()
        view = view_of(job.table, margins.get(winner.space, margins["linear"]))
        trials = trials_on(version.patches, view, settings, rho, rng)
    labels = winner.labels.astype(int)
    start = (labels, winner.q.family.covariance_type, winner.learned) if winner.coupled else None
    if job.names and rho != 0:
        trials = replace(trials, near=replace(trials.near, known=patches.known))
        start = guided_start(trials, labels, by_score)

    if not start and rho != 0:
        warn(NO_GAIN if labels_are_alike(patches, labels) else NO_DEPENDENCE)

    N, final = len(job.table.rows), winner
    if start:
        settled = finishing.settled(trials, *start, by_score, job.stopping)
        final = candidate_of(version, winner.space, "", trials, settled.fit)
        found, ranking = _finished(job, view, trials.near, settled, doubts.scores_by_k(chosen, N))
        method = "" if job.names else winner.method
        later = doubts.stability_later(trials, settled, ranking, method, int(rng.integers(2**63)))
        direct = None if winner.space == "bent" else readings.straight()
        found = replace(found, stability=later, direct=direct)
    elif job.names:
        return job.independent(), job
    elif winner.method == "one":
        found = job._replace(task=job.task._replace(settings=replace(settings, K=1))).independent()
    else:
        found = version.alone if whole else job.independent()
    any_k = partial(doubts.any_k, versions) if settings.K else partial(Chosen, *chosen)
    table = partial(doubts.alternatives, any_k, final, N, len(job.names))
    return replace(found, alternatives=table), job


def fit_in_features(job: Job, alone: Found, Z: Array) -> Found:
    """Rows are neighbours if their points Z are near. The table is one shard in this process."""
    (_, settings, rho, _), (shard,), rng = job.task, job.links.members, deepcopy(job.rng)
    view = view_of(job.table, alone.direct or alone.view.margins)
    found = int(alone.clusters.max()) + 1
    given = view, shard, Z, settings, found, rho, job.options.n_neighbors, rng
    if (curved := curved_start(*given)) is None:
        warn(NO_DEPENDENCE)
        return alone
    shard, near, start, n_neighbors = curved
    options = job.options._replace(n_neighbors=n_neighbors)
    job = job._replace(links=replace(job.links, members=[shard]), options=options)
    fit = finishing.climbed(near.rows, start, job.stopping)
    return _finished(job, view, near, Settled(fit, 1.0, job.stopping), {})[0]


def _finished(
    job: Job, view: View, near: Neighbourhood, settled: Settled, by_k: dict[int, float]
) -> tuple[Found, Array]:
    """On all the rows, and the order in which it has the components of `settled`."""
    links, options, rho = job.links, job.options, job.task.rho
    fit, memberships = finishing.on_all_rows(links, view, near, settled)
    r, field = links.shards.joined(memberships, fit.q.K), None
    if options.field:
        (shard,) = links.members
        rows = weighed(view.margins, view.table.unit, shard.rows).encoded_once()
        sites = Sites(rows, shard.layout.positions, shard.layout.groups, shard.order)
        fields = FieldSearch(sites, fit.q, r, options.rank, deepcopy(job.rng))
        copula, basis = fields.imposed(rho) if options.in_features else fields.chosen(rho)
        copula.known = shard.known
        fit = fields.finish(copula, job.stopping, finishing.announce)
        r = fit.labels.r
    ranking, copula, K = order_by_weight(fit.q), fit.labels, fit.q.K
    r, scores = _ranked(r, ranking), np.array(fit.trace) + view.log_jacobian / view.table.unit
    by_k = by_k if by_k and not job.task.settings.K else {K: float(scores[-1])}
    dependence = Dependence(0.0, scores, by_k, in_features=options.in_features, tau=settled.tau)
    dependence = replace(dependence, tempered=settled.divisor == settled.tau)
    if options.field:
        field = Field(basis, np.ascontiguousarray(copula.v[:, ranking]), shard.layout.group_names)
        dependence = replace(dependence, rho=rho or basis.dependence, field=field)
    else:
        table, prototypes = None, None
        if isinstance(copula, ChainCopula):
            table = np.ascontiguousarray(copula.table[np.append(ranking, -1)][:, ranking])
        if options.in_features:
            prototypes = prototypes_of(links.members[0].layout.positions, r, near.order)
        dependence = replace(
            dependence,
            rho=rho or rho_of(copula.lam, K),
            offsets=copula.offsets[ranking] if table is None else np.zeros(K),
            n_neighbors=options.n_neighbors,
            prototypes=prototypes,
            table=table,
        )
    # The model adds the Jacobian of the user's own weights.
    found = found_by(view, fit._replace(trace=tuple(scores - view.log_jacobian)))
    found = replace(
        found,
        bound_by_k={K: float(scores[-1])} if copula.bounded else {},
        dependence=dependence,
        responsibilities=r,
        names=[job.names[k] if k < len(job.names) else None for k in ranking],
    )
    return found, ranking


def _ranked(r: Array, ranking: Array) -> Array:
    if not isinstance(r, np.ndarray):  # Dask's
        return r[:, ranking]
    for span in spans(r):  # in place, since r may be the largest array of all
        r[span] = r[span][:, ranking]
    return r
