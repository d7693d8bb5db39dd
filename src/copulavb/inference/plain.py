"""Mean-field fits from k-means++ starts: the whole of VB and EM, and CVB's first candidate."""

from dataclasses import replace

import numpy as np

from copulavb.components.family import Family
from copulavb.components.summary import Summary
from copulavb.inference.kmeans import kmeans
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.inference.view import View
from copulavb.progress import report


def kmeans_start(view: View, family: Family, K: int, rng: np.random.Generator) -> Summary:
    return view.summary(kmeans(view.points, view.sample.weights, K, rng), K, family)


def on_sample(view: View, stopping: Stopping) -> Stopping:
    """The same tolerance per row, on the sample."""
    share = 1 if view.table.whole else view.sample.weights.sum() / view.table.census.weight
    return stopping if share == 1 else replace(stopping, nats=stopping.nats * share)


def optimise_on_all(view: View, fit: Fit, stopping: Stopping) -> Fit:
    """Optimise on every row, from a start or a fit of the sample."""
    if view.table.whole:
        return optimise(view.sample, fit, stopping)

    def on_pass(number: int) -> None:
        report(f"Fitting all {view.table.census.rows:,} rows: pass {number}")

    return optimise(view.rows, Fit(fit.q, fit.label_prior), stopping, on_pass)


def mean_field(view: View, start: Fit, stopping: Stopping) -> Fit:
    """Optimise from `start`, first on the sample if that is cheaper and passes are not counted."""
    if not view.table.whole and stopping.nats > 0:
        start = optimise(view.sample, start, on_sample(view, stopping))
    return optimise_on_all(view, start, stopping)
