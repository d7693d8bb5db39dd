"""Propose, measure and choose among the fits to rows with neighbours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.data.rows import Rows
from copulavb.data.table import Table, prepare
from copulavb.inference.choice import Choice, choose
from copulavb.inference.neighbours.correlation import neighbours_are_alike
from copulavb.inference.neighbours.features import pool_of
from copulavb.inference.neighbours.measures import measure
from copulavb.inference.neighbours.patches import Patches
from copulavb.inference.neighbours.proposing import Candidate, Task, Version, proposed
from copulavb.margins.shifts import Adjustment
from copulavb.progress import report

AT_ODDS = 0.15  # nats a row that a fit may lose by the dependence which the user asked for
MOST_TESTED = 50  # of the independent fit's clusters, for whether neighbours share them


class Chosen(NamedTuple):
    candidates: Sequence[Candidate]
    choice: Choice
    winner: Candidate


def versions_of(
    table: Table,
    patches: Patches,
    adjustments: Sequence[Adjustment],
    task: Task,
    rng: np.random.Generator,
) -> list[Version]:
    """They hold copies of the rows, so that what is worked out later keeps no more of X alive."""
    rows = Rows(patches.X, table.rows.scaling, patches.weights, table.rows.n_jobs)
    if len(rows) == len(table.rows):
        own = replace(table, rows=replace(rows, complete=table.rows.complete))
    else:
        own = prepare(rows, 1, rng, table.names, table.sampled)
    first = Version(None, patches, own, task, rng)
    return [first, *map(first.without, adjustments)]


def shows_dependence(version: Version) -> bool:
    """Whether neighbours are related: in their values, types or labels from the fit alone."""
    graph, averages = version.patches.graph, next(iter(version.spaces.values())).averages
    # A row with a gap was filled from its neighbours, and so would resemble them.
    gaps = np.isnan(averages.seen).any(1, keepdims=True)
    return (
        neighbours_are_alike(graph, averages.seen, False)
        or neighbours_are_alike(
            graph, np.where(gaps, np.nan, averages.points("types", "rows")), False
        )
        or labels_are_alike(version.patches, version.alone_as_labels[0])
    )


def labels_are_alike(patches: Patches, labels: Array) -> bool:
    """Or, on a forest, unlike."""
    members = labels[:, None] == np.arange(min(labels.max() + 1, MOST_TESTED))
    return neighbours_are_alike(patches.graph, members.astype(float), patches.exact)


def search(versions: Sequence[Version]) -> Chosen:
    _, settings, rho, by_score = versions[0].task
    candidates = proposed(versions)
    report("Comparing the candidates")
    pool = pool_of(measure(candidates))
    coupled = np.array([c.coupled for c in candidates])
    # The user's dependence is no matter of choice.
    allowed = np.ones_like(coupled) if rho is None or not coupled.any() else coupled == (rho > 0)
    if rho and by_score:
        loss = np.array([c.unlinked - c.pseudo for c in candidates]) / len(versions[0].patches.X)
        fitting = allowed & (loss < AT_ODDS) & ((settings.K or 0) <= pool.K)
        allowed = fitting if fitting.any() else allowed
    choice = choose(pool, settings.K, "neighbours", allowed)
    number = choice.number if by_score else np.where(allowed, pool.merits[:, 0], -np.inf).argmax()
    return Chosen(candidates, choice, candidates[number])
