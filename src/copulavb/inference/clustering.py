"""CVB for independent rows: choose on a small sample, look for rare clusters, finish on all."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from copulavb.arrays import Array
from copulavb.data.rows import Rows
from copulavb.data.table import Table
from copulavb.inference.agreement import elected, likeliest
from copulavb.inference.averaging import average, rivals
from copulavb.inference.climbing import Fit, Stopping, climb
from copulavb.inference.doubt import Voters, alternatives, stability
from copulavb.inference.found import Found
from copulavb.inference.optima import WEIGHTLESS, Optima, occupied
from copulavb.inference.partitions import (
    numbered_by_weight,
    order_by_weight,
)
from copulavb.inference.parts import divided
from copulavb.inference.peaks import all_apart
from copulavb.inference.plain import climb_all, on_sample
from copulavb.inference.rare import with_rare_clusters
from copulavb.inference.readings import Answer, Readings
from copulavb.inference.search import FEW, Settings
from copulavb.inference.summits import count_summits
from copulavb.inference.view import View
from copulavb.margins.choosing import Choices
from copulavb.progress import report

VOTE_ROWS, ROWS_EACH = 2000, 100  # in the sample that is voted on: at least so many, and a cluster
VOTE_CELLS = 12_000  # a row of few columns says less, and costs less
PEAK_ROWS = 6000
CROWDED_COLUMNS = 4  # in more, there is room between clusters, and every component is a summit
VOTE_TOL = 5e-4  # nats a row that may be left to gain until the winner is finished


def cluster(
    table: Table,
    declared: Mapping[int, str],
    settings: Settings,
    vote: bool,
    rng: np.random.Generator,
) -> Found:
    """Without the `vote`, the best bound wins and each component is a cluster."""
    report("Searching for the best fit")
    large = table.informative(sampled=not settings.K) if vote or not settings.K else table
    # What is worked out later must not keep all of X alive.
    large = replace(large, rows=Rows(large.X[:0], table.rows.scaling, n_jobs=table.rows.n_jobs))
    if settings.K and len(table.X) <= settings.K:  # each row can be a cluster
        declared = dict.fromkeys(table.varying.tolist(), "linear") | dict(declared)
    choices = Choices(large, declared, rounded=len(table.X) > (settings.K or 0))
    if vote:
        readings, winner, voters = _by_agreement(choices, settings, rng)
    else:
        readings = Readings(choices, large, None, settings, rng)
        winner = readings.first()
        winner = max([winner, *readings.bent_too(winner)], key=lambda answer: answer.bound)
        voters = partial(list, [winner])

    optima, clusters, rare = winner.optima, winner.clusters, False
    if len(readings.small.X) < len(large.X):
        optima, clusters, rare = with_rare_clusters(winner, table, large, settings, rng)
    view = optima.view
    view = replace(view, table=table) if view.table.whole else view.on(table)
    fits = _finished(view, optima, clusters, settings.stopping)
    best, K = fits[0], int(clusters.max()) + 1
    branches = average(view.sample, fits)
    clusters = numbered_by_weight(clusters[order_by_weight(best.q)], branches[0][1].weights)

    # A sample's bounds are put on the table's footing through the fit that both have seen.
    ratio = table.census.weight / winner.view.sample.weights.sum()
    bound = best.objective + view.log_jacobian
    shift = bound - ratio * winner.optima.best.objective
    by_k = {k: shift + ratio * fit.objective for k, fit in winner.optima.by_k.items()}
    seen = optima.view if rare else winner.view
    later = branches[0][1], clusters, settings, int(rng.integers(2**63))
    return Found(
        view,
        best,
        branches,
        clusters,
        winner.blurred,
        None if best.q.family.covariance_type in settings.covariance_types else "full",
        dict(sorted((by_k | {K: bound}).items())),
        alternatives=partial(alternatives, seen, voters, bound, table.census.weight, *later),
        stability=partial(stability, seen, *later),
        parts=partial(divided, readings, winner, *later) if vote else None,
    )


def roughly(settings: Settings, table: Table) -> Settings:
    """With a tolerance that is enough to compare fits, or to start from one."""
    nats = max(settings.stopping.nats, VOTE_TOL * table.census.weight)
    return replace(settings, stopping=replace(settings.stopping, nats=nats))


def _by_agreement(
    choices: Choices, settings: Settings, rng: np.random.Generator, size: int = VOTE_ROWS
) -> tuple[Readings, Answer, Voters]:
    large, size = choices.table, max(size, ROWS_EACH * (settings.K or 0))
    medium = large.thinned(PEAK_ROWS, rng).unfolded()
    settings = roughly(settings, large)
    readings = Readings(choices, large.thinned(size, rng), medium, settings, rng)
    first = readings.first()
    while size < min(0.7 * ROWS_EACH * first.optima.q.K, len(large.X)):  # many clusters need more
        size = ROWS_EACH * first.optima.q.K
        small = large.thinned(size, rng)
        readings = Readings(
            choices, small, max(small, medium, key=lambda t: len(t.X)), settings, rng
        )
        first = readings.carried_on(first)
    as_one = list(readings.as_one(first))
    # Maps are learned from the coarser partition, whose clusters show more of their own shape.
    coarser = min([first, *as_one], key=lambda answer: answer.clusters.max() or np.inf)
    voters = [first, *readings.refined(coarser), *as_one]
    best = likeliest(voters)

    @cache
    def everyone() -> list[Answer]:
        return [*voters, *readings.others(first, as_one if settings.K else voters[1:])]

    if readings.few_rows:
        clear = [answer for answer in as_one if all_apart(answer.optima.q.summary)]
        return readings, likeliest(clear) if clear else readings.every_column(first), everyone
    holds, more = (
        readings.holds(best),
        min(VOTE_CELLS // len(large.varying), PEAK_ROWS, len(large.X)),
    )
    if not settings.K and more > 1.3 * size and not (holds and best.clusters.any()):
        return _by_agreement(choices, settings, rng, more)  # many clusters may yet come apart
    if holds:  # then the bound is the best judge that there is
        return readings, replace(best, held=True), everyone
    report("Comparing readings of the table")
    winner, q = elected(everyone()), first.optima.q
    if not settings.K and q.K > FEW and 0 < q.D == len(large.varying) <= CROWDED_COLUMNS:
        count = count_summits(first.judge, q)
        if count > max(FEW, winner.clusters.max() + 1):
            # Given shapes of their own, some components would take cores and others the rims.
            alike = replace(settings, K=count, covariance_types=settings.covariance_types[-1:])
            crowd = _by_agreement(choices, alike, rng, size)
            if len(np.unique(crowd[1].labels)) == count:  # or the summits were ripples on a ridge
                return crowd
    return readings, winner, everyone


def _finished(view: View, optima: Optima, clusters: Array, stopping: Stopping) -> list[Fit]:
    """Climb the best and its distinct rivals to the end on all rows. The best comes first."""
    one_each = clusters.max() + 1 == len(clusters)
    if not one_each:  # components that share a peak trade rows for long, and change no label
        stopping = replace(stopping, nats=100 * stopping.nats)
    finished: list[Fit] = []
    for fit in rivals(optima.view.sample, optima.best, optima.close if one_each else []):
        carries_on = optima.view.table.whole and len(fit.trace) <= stopping.max_iter
        if not view.table.whole and stopping.nats > 0:  # passes over the sample are cheaper
            fit = climb(optima.view.sample, fit, replace(on_sample(view, stopping), rival=-np.inf))
        fit = climb_all(view, fit if carries_on else Fit(fit.q), stopping)
        if not finished:
            finished.append(fit)
            stopping = replace(stopping, rival=fit.objective - WEIGHTLESS)
        elif not fit.abandoned and occupied(fit.q) >= occupied(finished[0].q):
            finished.append(fit)
    return rivals(view.sample, max(finished, key=lambda fit: fit.objective), finished)
