"""Rough fits with the copula, and the measures by which the search compares them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.passes import log_densities, summarise
from copulavb.components.posterior import Posterior
from copulavb.inference.adapting import adapt
from copulavb.inference.climbing import Fit, Stopping, climb
from copulavb.inference.neighbours.neighbourhood import Neighbourhood, beliefs_of
from copulavb.inference.optima import Optima
from copulavb.inference.search import Settings
from copulavb.inference.view import View
from copulavb.labels.discriminant import Discriminant
from copulavb.labels.pair import lam_of

STRONG = 2.7  # lam times the mean degree. Above about 1, regions hold together by themselves
STRONGEST_LAM = 0.9
CLEAR = 5.0  # nats by which a richer model must win
HOLDS = 0.15  # the misfit, in nats a row, below which the model holds
FEW = 2  # last updates of the components, where climbing the score would lead them astray
LAM_STEP, SETTLING = 0.35, 10  # in logits, and the rounds at each
ROUNDS, ROUGH_TOL = 11, 2e-4
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24)  # tried where the model does not hold


class Choice(NamedTuple):
    """What a search hands over, to be finished on all the rows."""

    start: Fit
    tau: float = 1.0
    held: bool = False  # whether climbing the score would lead the components astray
    discriminant: Discriminant | None = None  # whose evidence then stands in for l


@dataclass(frozen=True)
class Trials:
    """The view's sample holds the rows of `near`. `rho` is the user's dependence, if given."""

    view: View
    near: Neighbourhood
    settings: Settings
    rho: float | None

    @property
    def N(self) -> int:
        return len(self.near.rows)

    @property
    def rough(self) -> Stopping:
        return Stopping(ROUNDS, ROUGH_TOL * self.N)

    def family(self, preferred: str) -> Family:
        types, df = self.settings.covariance_types, self.settings.df or np.inf
        return self.view.family(preferred if preferred in types else types[0], df, guarded=True)

    def fixed(self, K: int) -> float | None:
        """The user's lam."""
        return None if self.rho is None else float(lam_of(self.rho, K))

    def strong(self, K: int) -> float | None:
        """The lam that keeps regions whole. On a forest the bound can choose."""
        if self.rho is not None or self.near.exact:
            return self.fixed(K)
        return min(STRONG / self.near.graph.degree, STRONGEST_LAM)

    def components(self, labels: Array, K: int, family: Family) -> Posterior:
        labels = np.where(self.view.gross & family.has_background, -1, labels)
        return first_posterior(family, self.view.summary(labels, K, family), self.settings.a0)

    def start(self, q: Posterior, labels: Array, tau: float = 1.0, free: bool = False) -> Fit:
        """With strong coupling, which the score may then change if it is `free`."""
        strong = self.strong(q.K)
        target = self.fixed(q.K) if free else strong
        copula = self.near.copula(beliefs_of(labels, q.K), strong or STRONGEST_LAM, target, tau)
        return Fit(q, copula)

    def climbed(self, start: Fit, passes: int = ROUNDS) -> Fit:
        return climb(self.view.sample, start, replace(self.rough, max_iter=passes))

    def best_of(self, fits: list[Fit], keep_K: bool = True) -> Optima:
        optima = Optima(self.view, fits[0], self.rough, keep_K)
        for fit in fits[1:]:
            optima.enter(fit)
        return optima

    def adapted(self, fit: Fit) -> Fit:
        """With the kind of component that the score prefers."""
        optima = self.best_of([fit])
        optima.offer(optima.q)  # so that no other kind wins by its extra passes alone
        adapt(optima, self.settings.covariance_types, tails=self.settings.df is None)
        return optima.best

    def loosened(self, fit: Fit) -> Fit:
        """With the lam that (9) prefers once the messages have settled.

        While they are held it prefers too much, since what strong coupling has erased stays so.
        For the same reason each lam starts from the fit's beliefs, and not from the last lam's.
        """
        if self.near.exact or self.rho is not None:
            return fit
        best = fit.labels
        rows, misses, score = self.near.rows, 0, -np.inf
        evidence = best.evidence(log_densities(rows, fit.q.terms), rows.weights)
        for lam in expit(logit(fit.labels.lam) - LAM_STEP * np.arange(8)):
            copula = self.near.copula(fit.labels.r, lam, lam).settled(evidence, SETTLING, 0.0)
            if copula.beliefs.pseudo > score:
                best, score, misses = copula, copula.beliefs.pseudo, 0
            elif (misses := misses + 1) == 2:
                break
        return Fit(fit.q, best)

    def score_alone(self, q: Posterior) -> float:
        """The score of the components `q` with independent labels, whose weights cost nothing."""
        q = q.updated(summarise(self.view.sample, q.terms))
        return q.summary.local + q.component_bound + q.summary.count @ np.log(q.weights)

    def gain(self, fit: Fit) -> float:
        """What the fit draws from neighbours."""
        return fit.objective - self.score_alone(fit.q)


def sizes_for(N: int) -> list[int]:
    return [K for K in SIZES if max(N // 10, 2) >= K]


def last_slope(scores: dict[int, float]) -> float:
    """What a mere slice gains, given the best score for each K.

    Any score keeps rising as drift is cut into slices. Its last slope says how fast, and is near
    0 where it has run out of clusters.
    """
    top = max(scores)
    half = max(K for K in scores if top >= 2 * K)
    return (scores[top] - scores[half]) / (top - half)
