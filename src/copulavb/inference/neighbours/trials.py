"""Fits with the copula to the rows of the search, through one choice of margins."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.passes import summarise
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.data.rows import Rows
from copulavb.inference.neighbours.averages import Averages, tame_points
from copulavb.inference.neighbours.correlation import variance_inflation
from copulavb.inference.neighbours.neighbourhood import Neighbourhood, beliefs_of
from copulavb.inference.neighbours.patches import Patches
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.inference.search import Settings
from copulavb.inference.view import View
from copulavb.labels.pair import lam_of
from copulavb.margins.encoding import Margins

STRONG = 2.7  # lam times the mean degree. Above about 1, regions hold together by themselves
STRONGEST_LAM = 0.9
WHITE = 1.5  # a tau below this is taken as 1: the model holds
CLEAR = 5.0  # nats by which the copula must beat independent labels
ROUGH_TOL = 2e-4


@dataclass(frozen=True)
class Trials:
    """The view's sample holds the rows of `near`. `rho` is the user's dependence, if given."""

    view: View
    near: Neighbourhood
    settings: Settings
    rho: float | None
    rng: np.random.Generator

    @property
    def N(self) -> int:
        return len(self.near.rows)

    @cached_property
    def averages(self) -> Averages:
        points = partial(tame_points, self.view.margins, self.view.boxes)
        return Averages(self.near, self.near.rows.collect(points, 20), self.rng)

    @cached_property
    def log_jacobian(self) -> float:
        """What puts a score in the user's units, less the cost of the margins."""
        view = self.view
        total = view.sample.weights @ view.margins.log_jacobian(view.table.X)
        return float(total) - view.margins.cost

    def rough(self, passes: int) -> Stopping:
        return Stopping(passes, ROUGH_TOL * self.N)

    def family(self, preferred: str) -> Family:
        types, df = self.settings.covariance_types, self.settings.df or np.inf
        return self.view.family(preferred if preferred in types else types[0], df, guarded=True)

    def components(self, labels: Array, K: int, kind: str) -> Posterior:
        family = self.family(kind)
        labels = np.where(self.view.gross & family.has_background, -1, labels)
        return first_posterior(family, self.view.summary(labels, K, family), self.settings.a0)

    def tau(self, labels: Array, own_spreads: bool = False) -> float:
        tau = variance_inflation(
            self.near, self.averages.seen, self.averages.axes, labels, own_spreads
        )
        return tau if tau > WHITE else 1.0

    def holds(self, labels: Array) -> bool:
        """Whether the noise within these clusters is white, as the model says."""
        return self.tau(labels, own_spreads=True) == 1

    def start(self, q: Posterior, labels: Array, tau: float = 1.0, learned: bool = False) -> Fit:
        """With the user's lam, or one that keeps regions whole, or one that is `learned`.

        On a forest the transitions are always learned.
        """
        lam = min(STRONG / self.near.graph.degree, STRONGEST_LAM)
        target: float | None = lam
        if self.rho is not None:
            lam = target = float(lam_of(self.rho, q.K))
        elif learned or self.near.exact:
            lam, target = lam / 2, None
        return Fit(q, self.near.copula(beliefs_of(labels, q.K), lam, target, tau))

    def optimised(self, start: Fit, passes: int) -> Fit:
        return optimise(self.view.sample, start, self.rough(passes))

    def pseudo(self, fit: Fit) -> float:
        """(25), with l as it is."""
        q = fit.q.updated(summarise(self.view.sample, fit.q.terms, fit.copula.beliefs.log_prior))
        return q.summary.local + q.component_bound

    def score_alone(self, q: Posterior) -> float:
        """(25) for the components `q` with independent labels."""
        q = q.updated(summarise(self.view.sample, q.terms))
        return q.summary.local + q.component_bound + q.summary.count @ np.log(q.weights)


def weighed(margins: Margins, unit: float, rows: Rows) -> Rows:
    """As the passes read them. Copies of a row share its noise, so only ratios of weights count."""
    rows = margins.rows(rows)
    return rows if rows.weights is None else replace(rows, weights=rows.weights / unit)


def trials_on(
    patches: Patches, view: View, settings: Settings, rho: float | None, rng: np.random.Generator
) -> Trials:
    """`view` is of any sample of the same rows."""
    X, table = patches.X, view.table
    part = view.on(replace(table, cells=X, weights=np.ones(len(X)), whole=False))
    sample = part.sample
    if patches.weights is not None:
        sample = replace(sample, weights=patches.weights / table.unit)
    part = replace(part, sample=sample, boxes=view.boxes, has_gross=view.has_gross)
    near = Neighbourhood(sample, patches.graph, patches.exact, patches.order)
    return Trials(part, near, settings, rho, rng)
