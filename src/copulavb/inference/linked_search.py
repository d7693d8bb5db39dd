"""The search for a fit with neighbours. The manual's page on the copula gives the reasons.

1. Climb from the independent fit and from many partitions of the neighbourhood averages.
2. Take the best by score, and let the score choose its strength and kind of component.
3. If that does not beat the independent fit, there is no dependence.
4. If neighbours' residuals are unrelated, the model holds and the score can be trusted: done.
5. Otherwise the score rewards slicing up gradual changes. Of the fits that it cannot tell apart,
   take the one whose clusters are best separated, with tied components and strong coupling.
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
from copulavb.inference.linked import WEAK_LAM, Linked, PairFit, beliefs_of
from copulavb.inference.regions import Regions
from copulavb.inference.search import Settings
from copulavb.labels.pair import lam_of
from copulavb.progress import report

STRONG = 2.7  # lam times the mean degree. Above about 1, regions hold together by themselves
STRONGEST_LAM = 0.9
REPEATS = 2
SAME = 0.97  # starts that agree on this share of the rows count once
CLEAR = 5.0  # nats by which a richer model must win
HOLDS = 0.15  # the misfit, in nats a row, below which the model holds
TIE = 0.3  # scores closer than this share of the misfit cannot be told apart
COMPONENT_COST = 0.1  # the share of the misfit that one more component must gain
LEAST_COST = 0.01  # nats a row, for components that the independent fit did not find
DF_GRID = (np.inf, 15.0, 5.0, 2.0)


class Candidate(NamedTuple):
    """What is kept of a rough fit: enough to judge it and to take it up again."""

    q: Posterior
    labels: Array
    score: float
    coherent: bool  # whether neighbours predict a row better than the weights alone do


class Survey(NamedTuple):
    """What the starts came to for one K."""

    best: PairFit  # by score
    misfit: float
    candidates: list[Candidate]


class LinkedSearch:
    def __init__(
        self,
        linked: Linked,
        regions: Regions,
        Z: Array,
        independent: Posterior,
        family: Family,
        settings: Settings,
        rho: float | None,
    ) -> None:
        self.linked, self.regions, self.Z = linked, regions, Z
        self.family, self.settings, self.rho = family, settings, rho
        # On patches of a table, the independent fit's KL must be that of these rows too.
        self.independent = independent.updated(summarise(linked.rows, independent.terms))

    def run(self) -> PairFit | None:
        """The chosen fit, or None if labels show no dependence."""
        K = self.settings.K or self._choose_k()
        best, misfit, candidates = self._survey(K, max(round(REPEATS * self.settings.effort), 1))
        tried = [fit.score for fit in (best, self.annealed) if fit is not None]
        if self.rho is None and max(tried) < self._score_alone(self.independent) + CLEAR:
            return None
        return best if misfit < HOLDS else self._best_separated(candidates, misfit)

    def _survey(self, K: int, repeats: int) -> Survey:
        candidates = self._candidates(K, repeats)
        fits = [self._resumed(max(candidates, key=lambda c: c.score), self._fixed(K))]
        if self.annealed is not None and self.annealed.q.K == K:
            fits.append(self.annealed)
        if self._misfit(max(fits, key=_merit)) < 2 * HOLDS:  # or else these fits will not be kept
            fits = [self._adapted(fit) for fit in fits]
        best = max(fits, key=_merit)
        return Survey(best, self._misfit(best), candidates)

    def _choose_k(self) -> int:
        """Walk from the independent fit's K while each added component pays its price."""
        survey = cache(lambda K: self._survey(K, 0))
        N, first = len(self.Z), max(self.independent.K, 2)
        most = min(self.settings.max_K, N)

        def gain(K: int, other: int) -> float:
            """Of moving from K to `other`, after the price of the components between them."""
            misfit = min(survey(K).misfit, survey(other).misfit)
            share = COMPONENT_COST * misfit * (misfit >= HOLDS)
            price = CLEAR + N * max(share, LEAST_COST * (max(K, other) > first))
            return survey(other).best.score - survey(K).best.score - price * (other - K)

        K = first
        for direction in (1, -1):
            while 2 <= (other := K + direction * (1 + K // 8)) <= most and gain(K, other) > 0:
                K = other
            if first != K:
                break
        return K

    def _fixed(self, K: int) -> float | None:
        """The user's strength."""
        return None if self.rho is None else float(lam_of(self.rho, K))

    def _strong(self, K: int) -> float | None:
        """The strength that keeps regions whole. On a forest the bound can choose it."""
        if self.rho is not None or self.linked.exact:
            return self._fixed(K)
        return min(STRONG / self.linked.graph.degree, STRONGEST_LAM)

    def _score_alone(self, q: Posterior) -> float:
        """The score of the components `q` with independent labels."""
        logits = log_densities(self.linked.rows, q.terms) + np.log(q.weights)
        return float(logsumexp(logits, axis=1).sum()) - q.divergence

    def _misfit(self, fit: PairFit) -> float:
        return misfit(self.linked.graph, self.Z - fit.beliefs.r @ fit.q.m)

    @cached_property
    def annealed(self) -> PairFit | None:
        """The independent fit, with the copula brought in gently. It keeps thin structures."""
        q = self.independent
        if q.K == 1:
            return None
        r = softmax(log_densities(self.linked.rows, q.terms) + np.log(q.weights), axis=1)
        return self.linked.rough(q, r, 0.5 if self.linked.exact else WEAK_LAM, self._fixed(q.K))

    def _components(self, labels: Array, K: int, family: Family) -> Posterior:
        summary = summary_of_labels(self.regions.Z, np.ones(len(labels)), labels, K, family)
        return first_posterior(family, summary, self.settings.a0)

    def _candidates(self, K: int, repeats: int) -> list[Candidate]:
        """Rough fits from the distinct partitions; only those that use the most components."""
        report(f"Looking for {K} regions")
        starts: list[Array] = []
        for labels in self.regions.partitions(K, repeats):
            if not any(_agreement(labels, other, K) > SAME for other in starts):
                starts.append(labels)
        found = []
        for labels in starts:
            q, lam = self._components(labels, K, self.family), self._strong(K)
            fit = self.linked.rough(q, beliefs_of(labels, K), lam or STRONGEST_LAM, lam)
            coherent = fit.score > self._score_alone(fit.q)
            found.append(Candidate(fit.q, fit.beliefs.r.argmax(1), fit.score, coherent))
        fullest = max(_occupied(c.q) for c in found)
        return [c for c in found if _occupied(c.q) == fullest]

    def _resumed(self, candidate: Candidate, target: float | None) -> PairFit:
        K = candidate.q.K
        lam = self._strong(K) or STRONGEST_LAM
        return self.linked.rough(candidate.q, beliefs_of(candidate.labels, K), lam, target)

    def _adapted(self, fit: PairFit) -> PairFit:
        """Let the score choose the covariance type, the background, then the tails."""
        fit = self.linked.varied(fit, fit.q)
        if self.independent.family.has_background and not fit.q.family.has_background:
            family = replace(fit.q.family, boxes=self.independent.family.boxes)
            summary = replace(fit.q.summary, outliers=self.independent.summary.outliers)
            other = self.linked.varied(fit, Posterior(family, fit.q.prior, summary))
            fit = other if other.score > fit.score else fit
        for kind in set(self.settings.covariance_types) - {fit.q.family.covariance_type}:
            family = replace(fit.q.family, covariance_type=kind)
            other = self.linked.varied(fit, first_posterior(family, fit.q.summary, fit.q.prior.a0))
            fit = other if other.score > fit.score else fit
        return self._with_tails(fit)

    def _with_tails(self, fit: PairFit) -> PairFit:
        if self.settings.df is not None:
            return fit
        for df in (df for df in DF_GRID if df != fit.q.family.df):
            q = Posterior(replace(fit.q.family, df=df), fit.q.prior, fit.q.summary)
            other = self.linked.varied(fit, q)
            if other.score > fit.score + CLEAR * np.sign(fit.q.family.df - df):
                fit = other
            elif df < fit.q.family.df:
                break
        return fit

    def _best_separated(self, candidates: list[Candidate], misfit: float) -> PairFit:
        candidates = [c for c in candidates if c.coherent] or candidates
        least = max(c.score for c in candidates) - TIE * misfit * len(self.Z)
        K = candidates[0].q.K
        close = [c for c in candidates if c.score >= least]
        best = max(close, key=lambda c: self.regions.separation(c.labels, K))
        return self._resumed(best, self._strong(K))


def _merit(fit: PairFit) -> tuple[int, float]:
    return _occupied(fit.q), fit.score


def _occupied(q: Posterior) -> int:
    return int((q.summary.count > 0.5).sum())


def _agreement(a: Array, b: Array, K: int) -> float:
    """The share of rows on which two partitions agree, whatever their numbering."""
    overlap = np.bincount(a * K + b, minlength=K * K).reshape(K, K)
    return min(overlap.max(0).sum(), overlap.max(1).sum()) / len(a)
