"""From the candidate that was chosen to one fit on all the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.passes import all_logits
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.data.table import Table
from copulavb.inference.candidates import Candidate
from copulavb.inference.kmeans import kmeans
from copulavb.inference.optimising import ONE_PASS, Fit, Stopping, hard_labels, optimise
from copulavb.inference.partitions import agreements
from copulavb.inference.plain import on_sample, optimise_on_all
from copulavb.inference.search import Settings
from copulavb.inference.view import View
from copulavb.labels.known import Known
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES

PARTS = (1, 2, 4, 8, 16, 32)  # components for each cluster of a partition
ROWS_EACH = 12  # that such a component needs
MISSED = 0.01  # the share of the rows that twice as many components must put right
UNSURE = 0.3  # of a wrong label, for a right one that has no probability
KEPT = 0.8  # the agreement with its partition that an optimised mixture must keep
SUPERVISED_TOL = 1e-2  # nats a row: what is left to gain changes no label
TRADING = 100  # times the tolerance, since a cluster's components trade rows for long, to no effect


class Clustering(NamedTuple):
    """Components, and the clusters that they make up."""

    view: View
    fit: Fit  # on the view's sample
    clusters: Array  # of each component
    supervised: bool = False  # whether it was fitted to a partition, which optimising would leave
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
        return _supervised(space.home or space.view, winner, settings, rng)
    view, used = replace(space.view, floor=fit.q.family.floor), np.unique(winner.parts)
    clusters = winner.clusters
    if not settings.K and len(used) < fit.q.K:
        fit = optimise(view.sample, Fit(fit.q.updated(fit.q.summary.take(used))), ONE_PASS)
        clusters = np.unique(clusters[used], return_inverse=True)[1]
    mixture = Clustering(view, fit, clusters, floored=bool((view.floor > space.view.floor).any()))
    # It had a few passes from k-means, which more could undo if the covariances are not alike.
    if winner.method == "tied" and view.margins.D:
        mixture = mixture._replace(
            fit=optimise(view.sample, fit, on_sample(view, settings.stopping))
        )
        both = [winner.labels, mixture.labels(view.table)]
        if agreements(both, view.sample.weights)[0, 1] < KEPT:
            return _supervised(space.view, winner, settings, rng)
    return mixture


def _supervised(
    view: View, winner: Candidate, settings: Settings, rng: np.random.Generator
) -> Clustering:
    """The fewest components that reproduce a partition, fitted with its labels as known ones."""
    labels, weights = winner.labels, view.sample.weights
    members = [np.flatnonzero(labels == k) for k in range(winner.K)]
    stopping = Stopping(settings.stopping.max_iter - 1, max(SUPERVISED_TOL * weights.sum(), 1.0))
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
        known = Known(labels, np.arange(winner.K).repeat(counts))
        parts[view.gross & ~view.gross.all()] = -1
        for kind in settings.covariance_types[::-1]:
            family = view.family(kind, settings.df or np.inf, guarded=True)
            start = first_posterior(family, view.summary(parts, sum(counts), family), settings.a0)
            fit = optimise(view.sample, Fit(start, SHARES.masked(known)), brief)
            if (loss := _missed(view, fit.q, known) + MISSED * doublings) < least:
                best, least, clusters = fit, loss, known.clusters
    assert best is not None
    best = optimise(view.sample, best, stopping)
    # The last pass is free, so that the weights are those of the labels that it gives.
    last = optimise(view.sample, Fit(best.q), ONE_PASS)
    fit = last._replace(trace=best.trace + last.trace, converged=best.converged)
    return Clustering(view, fit, clusters, supervised=True)


def _missed(view: View, q: Posterior, known: Known) -> float:
    """The share of the rows that would get another label, and a little for those left uncertain.

    Two Gaussians with one centre label two rings rightly, but are sure of neither.
    """
    (labels, clusters), weights = known, view.sample.weights
    q = optimise(view.sample, Fit(q), ONE_PASS).q
    r = (
        softmax(all_logits(view.sample, q.terms)[:, :-1], axis=1)
        @ np.eye(labels.max() + 1)[clusters]
    )
    lacking = 1 - r[np.arange(len(r)), labels]
    return float(weights @ ((r.argmax(1) != labels) + UNSURE * lacking) / weights.sum())


def on_all_rows(clustering: Clustering, table: Table, stopping: Stopping) -> tuple[View, Fit]:
    seen, fit = clustering.view, clustering.fit
    view = replace(seen, table=table) if seen.table.whole else seen.on(table)
    if clustering.supervised:
        last = fit if seen.table.whole else optimise_on_all(view, Fit(fit.q), ONE_PASS)
        return view, last._replace(converged=fit.converged)
    if fit.q.K > clustering.K:
        stopping = replace(stopping, nats=TRADING * stopping.nats)
    if not table.whole and stopping.nats > 0:  # passes over the sample are cheaper
        fit = optimise(seen.sample, fit, on_sample(view, stopping))
    carries_on = seen.table.whole and len(fit.trace) <= stopping.max_iter
    return view, optimise_on_all(view, fit if carries_on else Fit(fit.q), stopping)


def under(prior: LabelPrior, clustering: Clustering, stopping: Stopping) -> Fit:
    """Go on from a fit to all the rows, under a label prior that uses their side arrays."""
    view, fit, clusters = clustering[:3]
    if fit.q.K > clustering.K:
        stopping = replace(stopping, nats=TRADING * stopping.nats)
    stopping = replace(stopping, updates=0) if clustering.supervised else stopping
    return optimise(view.rows, Fit(fit.q, prior.start(view.rows, fit.q.terms, clusters)), stopping)
