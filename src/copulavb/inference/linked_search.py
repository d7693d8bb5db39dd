"""The search for a fit with neighbours. The manual's page on the copula gives the reasons.

1. Climb from the independent fit and from many partitions of the neighbourhood averages.
2. Take the best by score, and let the score choose its strength and kind of component.
3. If that does not beat the independent fit, there is no dependence.
4. If neighbours' residuals are unrelated, the model holds and the score can be trusted: done.
5. Otherwise the score rewards slicing up gradual changes. Take the start with the best sum of
   score and separation, with tied components and strong coupling, and do not climb away from it.
"""

from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.passes import log_densities, summarise
from copulavb.components.posterior import Posterior
from copulavb.components.summary import summary_of_labels
from copulavb.inference.correlation import misfit
from copulavb.inference.linked import Linked, PairFit, beliefs_of
from copulavb.inference.optima import occupied
from copulavb.inference.regions import Regions
from copulavb.inference.search import Settings
from copulavb.labels.pair import lam_of
from copulavb.progress import report

STRONG = 2.7  # lam times the mean degree. Above about 1, regions hold together by themselves
WEAK_LAM, STRONGEST_LAM = 0.1, 0.9
REPEATS = 2  # of each kind of start
FIRST_ROUNDS, ROUNDS = 6, 12  # enough to rank starts, and to compare fits
SAME = 0.97  # starts that agree on this share of the rows count once
CLEAR = 5.0  # nats by which a richer model must win
HOLDS = 0.15  # the misfit, in nats a row, below which the model holds
COHERENT = 0.75  # regions must draw this share of the most that any fit draws from neighbours
FIRST_K = 8  # the most to start from where the model does not hold
COMPONENT_COST = 0.1  # the share of the misfit that one more component must gain
LEAST_COST = 0.01  # nats a row, for components that the independent fit did not find
DF_GRID = (np.inf, 15.0, 5.0, 2.0)


class Candidate(NamedTuple):
    """What is kept of a rough fit: enough to judge it and to take it up again."""

    q: Posterior
    labels: Array
    score: float
    gain: float  # over the same components with independent labels


class Survey(NamedTuple):
    """What the starts came to for one K."""

    best: PairFit  # by score
    misfit: float
    candidates: list[Candidate]


class LinkedSearch:
    """Starts get components of the kind `family`. `rho` is the user's dependence, if given."""

    def __init__(
        self,
        linked: Linked,
        regions: Regions,
        independent: Posterior,
        family: Family,
        settings: Settings,
        rho: float | None,
    ) -> None:
        self.linked, self.regions, self.family = linked, regions, family
        self.settings, self.rho, self.N = settings, rho, len(linked.rows)
        self.score_by_k: dict[int, float] = {}  # a row, of the best partition for each K visited
        # On patches of a table, the independent fit's KL must be that of these rows too.
        self.independent = independent.updated(summarise(linked.rows, independent.terms))

    def run(self) -> tuple[PairFit, bool] | None:
        """The chosen fit and whether its score can be trusted, or None without dependence."""
        K, repeats = self.settings.K or self._choose_k(), round(REPEATS * self.settings.effort)
        survey = self._survey(K, repeats)
        while not self.settings.K and (used := max(occupied(survey.best.q), 2)) < survey.best.q.K:
            survey = self._survey(used, repeats)
        score = max(fit.score for fit in (survey.best, self.annealed) if fit is not None)
        if self.rho is None and score < self._score_alone(self.independent) + CLEAR:
            return None
        gain = self._gain(survey.best)
        # Tied starts are blind to regions that differ in spread, and then draw far less.
        blind = max(c.gain for c in survey.candidates) <= COHERENT * max(gain, 0)
        # A fit can lose by its neighbours only if it is at odds with the user's own strength.
        if blind or max(survey.misfit, -gain / self.N) < HOLDS:
            return survey.best, True
        return self._best_separated(survey), False

    def _survey(self, K: int, repeats: int) -> Survey:
        candidates = self._candidates(K, repeats)
        self.score_by_k[K] = _top(_coherent(candidates)).score / self.N
        top = _top(candidates)
        fits = [self._from(top.q, top.labels, self._fixed(K), ROUNDS)]
        if self.annealed is not None and self.annealed.q.K == K:
            fits.append(self.annealed)
        if self._misfit(max(fits, key=_merit)) < 2 * HOLDS:  # or else these fits will not be kept
            fits = [self._adapted(fit) for fit in fits]
        best = max(fits, key=_merit)
        return Survey(best, self._misfit(best), candidates)

    def _choose_k(self) -> int:
        """Walk from the independent fit's K while each added component pays its price."""
        survey = cache(lambda K: self._survey(K, 0))
        first, most = max(self.independent.K, 2), min(self.settings.max_K, self.N)
        residuals = self.regions.seen - self._r_alone @ self.independent.m
        if misfit(self.linked.graph, residuals) >= HOLDS:  # so many components are mere slices
            first = min(first, FIRST_K)

        def gain(K: int, other: int) -> float:
            """Of moving from K to `other`, after the price of the components between them."""
            here, there = survey(K), survey(other)
            least = min(here.misfit, there.misfit)
            share, rise = 0.0, there.best.score - here.best.score
            if least >= HOLDS:  # the partitions will be used, and they are of one kind
                share = COMPONENT_COST * least
                rise = self.N * (self.score_by_k[other] - self.score_by_k[K])
            price = CLEAR + self.N * max(share, LEAST_COST * (max(K, other) > first))
            return rise - price * (other - K)

        K = first
        for direction in (1, -1):
            while 2 <= (other := K + direction * (1 + K // 8)) <= most and gain(K, other) > 0:
                K = other
            if first != K:
                break
        return K

    def _best_separated(self, survey: Survey) -> PairFit:
        K, coherent = survey.best.q.K, _coherent(survey.candidates)
        best = max(coherent, key=lambda c: c.score / self.N + self.regions.separation(c.labels, K))
        return self._from(best.q, best.labels, self._strong(K), rounds=1)

    # Strength and scores

    def _fixed(self, K: int) -> float | None:
        """The user's lam."""
        return None if self.rho is None else float(lam_of(self.rho, K))

    def _strong(self, K: int) -> float | None:
        """The lam that keeps regions whole. On a forest the bound can choose it."""
        if self.rho is not None or self.linked.exact:
            return self._fixed(K)
        return min(STRONG / self.linked.graph.degree, STRONGEST_LAM)

    def _score_alone(self, q: Posterior) -> float:
        """The score of the components `q` with independent labels."""
        logits = log_densities(self.linked.rows, q.terms) + np.log(q.weights)
        return float(logsumexp(logits, axis=1).sum()) - q.divergence

    def _gain(self, fit: PairFit) -> float:
        """What the fit draws from neighbours."""
        return fit.score - self._score_alone(fit.q)

    def _misfit(self, fit: PairFit) -> float:
        return misfit(self.linked.graph, self.regions.seen - fit.beliefs.r @ fit.q.m)

    # Starts

    @cached_property
    def _r_alone(self) -> Array:
        q = self.independent
        return softmax(log_densities(self.linked.rows, q.terms) + np.log(q.weights), axis=1)

    @cached_property
    def annealed(self) -> PairFit | None:
        """The independent fit, with the copula brought in gently. It keeps thin structures."""
        q = self.independent
        if q.K == 1:
            return None
        lam = 0.5 if self.linked.exact else WEAK_LAM
        return self.linked.rough(
            q, self.linked.copula(self._r_alone, lam, self._fixed(q.K)), ROUNDS
        )

    def _candidates(self, K: int, repeats: int) -> list[Candidate]:
        """Rough fits from the distinct partitions; only those that use the most components."""
        report(f"Looking for {K} regions")
        starts: list[Array] = []
        if self.annealed is not None and self.annealed.q.K == K:
            starts.append(self.annealed.beliefs.r.argmax(1))
        for labels in self.regions.partitions(K, repeats):
            if not any(_agreement(labels, other, K) > SAME for other in starts):
                starts.append(labels)
        found = []
        for labels in starts:
            summary = summary_of_labels(self.regions.Z, np.ones(self.N), labels, K, self.family)
            q = first_posterior(self.family, summary, self.settings.a0)
            fit = self._from(q, labels, self._strong(K), FIRST_ROUNDS)
            found.append(Candidate(fit.q, fit.beliefs.r.argmax(1), fit.score, self._gain(fit)))
        fullest = max(occupied(c.q) for c in found)
        return [c for c in found if occupied(c.q) == fullest]

    def _from(self, q: Posterior, labels: Array, target: float | None, rounds: int) -> PairFit:
        lam = self._strong(q.K) or STRONGEST_LAM
        return self.linked.rough(
            q, self.linked.copula(beliefs_of(labels, q.K), lam, target), rounds
        )

    # The kind of component

    def _varied(self, fit: PairFit, q: Posterior) -> PairFit:
        return self.linked.rough(q, fit.copula.copy(), ROUNDS)

    def _adapted(self, fit: PairFit) -> PairFit:
        """Let the score choose the background, the covariance type, then the tails."""
        fit, alone = self._varied(fit, fit.q), self.independent
        if alone.family.has_background and not fit.q.family.has_background:
            family = replace(fit.q.family, boxes=alone.family.boxes)
            summary = replace(fit.q.summary, outliers=alone.summary.outliers)
            fit = max(fit, self._varied(fit, Posterior(family, fit.q.prior, summary)), key=_merit)
        for kind in set(self.settings.covariance_types) - {fit.q.family.covariance_type}:
            family = replace(fit.q.family, covariance_type=kind)
            q = first_posterior(family, fit.q.summary, fit.q.prior.a0)
            fit = max(fit, self._varied(fit, q), key=_merit)
        return self._with_tails(fit)

    def _with_tails(self, fit: PairFit) -> PairFit:
        """Walk down the grid of df. Lighter tails win a tie."""
        if self.settings.df is not None:
            return fit
        for df in (df for df in DF_GRID if df != fit.q.family.df):
            q = Posterior(replace(fit.q.family, df=df), fit.q.prior, fit.q.summary)
            other = self._varied(fit, q)
            if other.score > fit.score + CLEAR * np.sign(fit.q.family.df - df):
                fit = other
            elif df < fit.q.family.df:
                break
        return fit


def _coherent(candidates: list[Candidate]) -> list[Candidate]:
    most = max(c.gain for c in candidates)
    return [c for c in candidates if c.gain >= COHERENT * most or most <= 0]


def _top(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda c: c.score)


def _merit(fit: PairFit) -> tuple[int, float]:
    return occupied(fit.q), fit.score


def _agreement(a: Array, b: Array, K: int) -> float:
    """The share of rows on which two partitions agree, whatever their numbering."""
    overlap = np.bincount(a * K + b, minlength=K * K).reshape(K, K)
    return min(overlap.max(0).sum(), overlap.max(1).sum()) / len(a)
