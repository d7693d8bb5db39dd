"""Mean-field fits from k-means++ starts: the whole of VB and EM, and CVB's first candidate."""

from dataclasses import replace

import numpy as np

from copulavb.components.family import Family
from copulavb.components.summary import Summary, summary_of_labels
from copulavb.data.table import Table
from copulavb.inference.climbing import Climb, State, Stopping, climb
from copulavb.inference.starts import kmeans
from copulavb.progress import report


def kmeans_start(table: Table, family: Family, K: int, rng: np.random.Generator) -> Summary:
    labels = kmeans(table.Z, table.sample.weights, K, rng)
    return summary_of_labels(table.Z, table.sample.weights, labels, K, family)


def on_sample(table: Table, stopping: Stopping) -> Stopping:
    """The same tolerance per row, on the sample."""
    if table.whole:
        return stopping
    return replace(stopping, nats=stopping.nats * table.sample.weights.sum() / table.census.weight)


def climb_all(
    table: Table, state: State, stopping: Stopping, trace: tuple[float, ...] = ()
) -> Climb[State]:
    """Climb on every row. `trace` is that of an earlier climb on the sample."""
    if table.whole:
        return climb(table.sample, state, stopping, trace)

    def on_pass(number: int) -> None:
        report(f"Fitting all {table.census.rows:,} rows: pass {number}")

    return climb(table.rows, state, stopping, on_pass=on_pass)


def mean_field(table: Table, start: State, stopping: Stopping) -> Climb[State]:
    """Climb from `start`, first on the sample if that is cheaper and passes are not counted."""
    if not table.whole and stopping.nats > 0:
        start = climb(table.sample, start, on_sample(table, stopping)).state
    return climb_all(table, start, stopping)
