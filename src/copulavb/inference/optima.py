"""The optima found so far on the sample, and what it takes to become the best."""

from dataclasses import replace

import numpy as np

from copulavb.components.posterior import Posterior
from copulavb.data.table import Table
from copulavb.inference.averaging import WEIGHTLESS
from copulavb.inference.climbing import Climb, Stopping, climb
from copulavb.progress import report

EXTRA_COST = 3.0  # nats that tails or a background must gain: their shapes came from the data
BETTER = 0.3  # nats by which a candidate must beat the best to count as another optimum
ROUGH = 0.2  # nats left to gain at which a candidate's climb may stop
FEWEST_ROWS = 3.5  # in a cluster, when K is being chosen
MOST_OUTLIERS = 0.25  # a background with a larger share is standing in for clusters
CLOSE = 3 * WEIGHTLESS  # optima this far below the best are remembered


def occupied(q: Posterior) -> int:
    return int((q.summary.count > 0.5).sum())


def _score(q: Posterior) -> float:
    return q.objective - EXTRA_COST * (int(q.family.df < np.inf) + q.family.has_background)


class Optima:
    """The best is never below `first`. If `keep_K`, it uses as many components as that allows."""

    def __init__(self, table: Table, first: Climb[Posterior], stopping: Stopping, keep_K: bool):
        self.sample, self.boxes, self.keep_K = table.sample, table.boxes, keep_K
        self.stopping = replace(stopping, nats=max(stopping.nats, ROUGH))
        self.first = self.best = first
        self.close = [first]
        self.bound_by_k = {first.state.K: first.state.objective}

    @property
    def q(self) -> Posterior:
        return self.best.state

    def offer(self, start: Posterior) -> Climb[Posterior]:
        """Climb from `start` for as long as it might matter. It has won if it is now `best`."""
        short = self.keep_K and occupied(self.q) < self.q.K
        rival = (self.first if short else self.best).state.objective - WEIGHTLESS
        result = climb(self.sample, start, replace(self.stopping, rival=rival))
        q = result.state
        count = q.summary.count
        clusters = np.flatnonzero(count > min(FEWEST_ROWS, 0.5 + count.sum() / 50))
        if not self.keep_K and 0 < len(clusters) < q.K:
            # A few stray rows are outliers, not a cluster.
            strays = count.sum() - count[clusters].sum()
            family = replace(q.family, boxes=self.boxes) if strays > 0.5 else q.family
            return self.offer(Posterior(family, q.prior, q.summary.take(clusters)))
        if q.summary.outliers > MOST_OUTLIERS * (q.summary.outliers + count.sum()) + 1:
            return replace(result, abandoned=True)
        self.bound_by_k[q.K] = max(q.objective, self.bound_by_k.get(q.K, -np.inf))
        if not result.abandoned:
            if self._beats_best(q):
                self.best = result
                report(f"Searching: the best fit so far has {q.K} components")
            floor = self.q.objective - CLOSE
            self.close = [c for c in [*self.close, result] if c.state.objective > floor]
        return result

    def _beats_best(self, q: Posterior) -> bool:
        if q.objective < self.first.state.objective:
            return False
        if self.keep_K and occupied(q) != occupied(self.q):
            return occupied(q) > occupied(self.q)
        return _score(q) > _score(self.q) + BETTER
