"""From the candidate that was chosen to one fit on all the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.learning import first_posterior
from copulavb.components.passes import all_logits
from copulavb.data.table import Table
from copulavb.inference.candidates import Candidate
from copulavb.inference.climbing import Fit, Stopping, climb
from copulavb.inference.partitions import agreements, hard_labels
from copulavb.inference.plain import climb_all, on_sample
from copulavb.inference.search import Settings
from copulavb.inference.starts import kmeans
from copulavb.inference.view import View
from copulavb.labels.known import Known

PARTS = (1, 2, 4, 8, 16, 32)  # components for each cluster of a partition
ROWS_EACH = 12  # that such a component needs
MISSED = 0.01  # the share of the rows that twice as many components must put right
DOUBT = 0.3  # of a wrong label, for a right one that has no probability
KEPT = 0.8  # the agreement with its partition that an optimised mixture must keep
HELD_TOL = 1e-2  # nats a row: what is left to gain changes no label
ONE_PASS = Stopping(1, 0.0)


class Clustering(NamedTuple):
    """Components, and the clusters that they make up."""

    view: View
    fit: Fit  # on the view's sample
    clusters: Array  # of each component
    held: bool = (
        False  # whether it stands for a partition, which it would leave if it were optimised
    )
    floored: bool = False  # whether its components are wider than their rows
    rare: int = 0  # how many of its clusters the candidates did not show

    @property
    def K(self) -> int:
        return int(self.clusters.max()) + 1

    def labels(self, sample: Table) -> Array:
        return self.clusters[hard_labels(self.view.on(sample).sample, self.fit.q)[0]]


def as_mixture(winner: Candidate, settings: Settings, rng: np.random.Generator) -> Clustering:
    space, fit = winner.space, winner.fit
    if fit is None or space.home is not None:
        return _held(space.home or space.view, winner, settings, rng)
    view, used = replace(space.view, blur=fit.q.family.blur), np.unique(winner.parts)
    clusters = winner.clusters
    if not settings.K and len(used) < fit.q.K:
        fit = climb(view.sample, Fit(fit.q.updated(fit.q.summary.take(used))), ONE_PASS)
        clusters = np.unique(clusters[used], return_inverse=True)[1]
    mixture = Clustering(view, fit, clusters, floored=bool((view.blur > space.view.blur).any()))
    if winner.method == "tied":  # a few passes from k-means, which more could undo
        mixture = mixture._replace(fit=climb(view.sample, fit, on_sample(view, settings.stopping)))
        both = [winner.labels, mixture.labels(view.table)]
        if agreements(both, view.sample.weights)[0, 1] < KEPT:
            return _held(space.view, winner, settings, rng)
    return mixture


def _held(
    view: View, winner: Candidate, settings: Settings, rng: np.random.Generator
) -> Clustering:
    """The fewest components that reproduce a partition, fitted with its labels as known ones."""
    labels, weights = winner.labels, view.sample.weights
    members = [np.flatnonzero(labels == k) for k in range(winner.K)]
    stopping = Stopping(settings.stopping.max_iter - 1, max(HELD_TOL * weights.sum(), 1.0))
    brief = replace(stopping, max_iter=min(stopping.max_iter, 5))
    best, least = None, np.inf
    for doublings, most in enumerate(PARTS):
        if least <= MISSED * doublings:
            break
        parts, counts = np.empty(len(labels), int), list[int]()
        for rows in members:
            count = min(most, max(len(rows) // ROWS_EACH, 1))
            parts[rows] = sum(counts) + kmeans(view.points[rows], weights[rows], count, rng)
            counts.append(count)
        clusters = np.arange(winner.K).repeat(counts)
        parts[view.gross & ~view.gross.all()] = -1
        for kind in settings.covariance_types[::-1]:
            family = view.family(kind, settings.df or np.inf, guarded=True)
            start = first_posterior(family, view.summary(parts, len(clusters), family), settings.a0)
            fit = climb(view.sample, Fit(start, Known(labels, clusters)), brief)
            if (loss := _missed(view, fit) + MISSED * doublings) < least:
                best, least = fit, loss
    assert best is not None
    best = climb(view.sample, best, stopping)
    # The last pass is free, so that the weights are those of the labels that it gives.
    last = climb(view.sample, Fit(best.q), ONE_PASS)
    fit = last._replace(trace=best.trace + last.trace, converged=best.converged)
    return Clustering(view, fit, best.labels.clusters, held=True)


def _missed(view: View, fit: Fit) -> float:
    """The share of the rows that would get another label, and a little for those left in doubt.

    Two Gaussians with one centre label two rings rightly, but are sure of neither.
    """
    labels, clusters, weights = fit.labels.classes, fit.labels.clusters, view.sample.weights
    q = climb(view.sample, Fit(fit.q), ONE_PASS).q
    r = (
        softmax(all_logits(view.sample, q.terms)[:, :-1], axis=1)
        @ np.eye(labels.max() + 1)[clusters]
    )
    doubt = 1 - r[np.arange(len(r)), labels]
    return float(weights @ ((r.argmax(1) != labels) + DOUBT * doubt) / weights.sum())


def on_all_rows(clustering: Clustering, table: Table, stopping: Stopping) -> tuple[View, Fit]:
    seen, fit = clustering.view, clustering.fit
    view = replace(seen, table=table) if seen.table.whole else seen.on(table)
    if clustering.held:
        last = fit if seen.table.whole else climb_all(view, Fit(fit.q), ONE_PASS)
        return view, last._replace(converged=fit.converged)
    if fit.q.K > clustering.K:  # a cluster's components trade rows for long, to no effect
        stopping = replace(stopping, nats=100 * stopping.nats)
    if not table.whole and stopping.nats > 0:  # passes over the sample are cheaper
        fit = climb(seen.sample, fit, on_sample(view, stopping))
    carries_on = seen.table.whole and len(fit.trace) <= stopping.max_iter
    return view, climb_all(view, fit if carries_on else Fit(fit.q), stopping)
