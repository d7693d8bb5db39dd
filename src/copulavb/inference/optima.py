"""The optima found so far on the sample, and what it takes to become the best."""

from dataclasses import replace

import numpy as np

from copulavb.components.posterior import Posterior
from copulavb.inference.optimising import Fit, Stopping, optimise, start_under
from copulavb.inference.view import View

EXTRA_COST = 3.0  # nats that tails or a background must gain: their shapes came from the data
BETTER = 0.3  # nats by which a candidate must beat the best to count as another optimum
ROUGH = 0.2  # nats left to gain at which a candidate's optimisation may stop
FEWEST_ROWS = 3.5  # in a cluster, when K is being chosen
MOST_OUTLIERS = 0.25  # a background with a larger share is standing in for clusters
WEIGHTLESS = 4.6  # an optimum this many nats below the best has under 1% of its weight


def occupied(q: Posterior) -> int:
    return int((q.summary.count > 0.5).sum())


def swamped(q: Posterior) -> bool:
    return q.summary.outliers > MOST_OUTLIERS * (q.summary.outliers + q.summary.count.sum()) + 1


def merit(fit: Fit) -> float:
    family = fit.q.family
    return fit.objective - EXTRA_COST * (int(family.df < np.inf) + family.has_background)


class Optima:
    """The best is never below `first`. If `keep_K`, it uses as many components as that allows."""

    def __init__(self, view: View, first: Fit, stopping: Stopping, keep_K: bool) -> None:
        self.view, self.keep_K = view, keep_K
        self.stopping = replace(stopping, nats=max(stopping.nats, ROUGH))
        self.first = self.best = first
        self.by_k = {first.q.K: first}

    @property
    def q(self) -> Posterior:
        return self.best.q

    def offer(self, start: Posterior, same_components: bool = False) -> Fit:
        """Optimise from `start`, under the best fit's label prior, for as long as it might matter.

        It has won if it is now `best`.
        """
        sample, prior = self.view.sample, self.best.label_prior
        fit = Fit(start, prior) if same_components else start_under(prior, sample, start)
        short = self.keep_K and occupied(self.q) < self.q.K
        to_beat = (self.first if short else self.best).objective - WEIGHTLESS
        stopping = replace(self.stopping, to_beat=to_beat)
        fit = optimise(sample, fit, stopping)
        q, count = fit.q, fit.q.summary.count
        clusters = np.flatnonzero(count > min(FEWEST_ROWS, 0.5 + count.sum() / 50))
        if not self.keep_K and 0 < len(clusters) < q.K:
            # A few stray rows are outliers, not a cluster.
            strays = count.sum() - count[clusters].sum()
            family = replace(q.family, boxes=self.view.boxes) if strays > 0.5 else q.family
            return self.offer(q.recast(family, q.summary.take(clusters)))
        return self.enter(fit)

    def enter(self, fit: Fit) -> Fit:
        if swamped(fit.q):
            return fit._replace(abandoned=True)
        self.by_k[fit.q.K] = max(self.by_k.get(fit.q.K, fit), fit, key=merit)
        if not fit.abandoned and self._beats_best(fit):
            self.best = fit
        return fit

    def _beats_best(self, fit: Fit) -> bool:
        if swamped(self.q):
            return True
        if fit.objective < self.first.objective and not swamped(self.first.q):
            return False
        if self.keep_K and occupied(fit.q) != occupied(self.q):
            return occupied(fit.q) > occupied(self.q)
        return merit(fit) > merit(self.best) + BETTER
