"""The search for a fit with neighbours. The manual's page on the copula gives the reasons.

1. Climb from the independent fit and from many partitions of the neighbourhood averages.
2. Take the best by score, and let the score choose its strength and kind of component.
3. If that does not beat the independent fit, there is no dependence.
4. If neighbours' residuals are unrelated, the model holds and the score can be trusted: done.
5. Otherwise the score rewards slicing up gradual changes. Let the starts with the best sum of
   score and separation vote, and take the evidence from that partition without climbing away.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from copulavb.arrays import Array
from copulavb.components.passes import log_densities, summarise
from copulavb.components.posterior import Posterior
from copulavb.inference.climbing import Fit, climb
from copulavb.inference.neighbours.correlation import (
    neighbours_are_alike,
    oscillates,
    rows_worth_one,
)
from copulavb.inference.neighbours.neighbourhood import beliefs_of
from copulavb.inference.neighbours.regions import Regions
from copulavb.inference.neighbours.rhythm import Windows
from copulavb.inference.neighbours.trials import CLEAR, FEW, HOLDS, Choice, Trials
from copulavb.inference.optima import occupied
from copulavb.inference.partitions import cross_table, same_partition
from copulavb.progress import report

WEAK_LAM = 0.1
REPEATS = 3  # of each kind of start
FIRST_ROUNDS = 5  # enough to rank starts
COHERENT = 0.75  # regions must draw this share of the most that any fit draws from neighbours
PRICE = 0.01  # nats a row, for each component that the independent fit did not find
VOTERS = 6
SPECKLED = 0.2  # of the edges that would join different labels by chance
SHARP = 0.1  # rows are clear if they leave less than this share of their labels' entropy
MOST_TESTED = 10  # of the independent fit's clusters, for whether neighbours share them


class Candidate(NamedTuple):
    """What is kept of a rough fit: enough to judge it and to take it up again."""

    q: Posterior
    labels: Array
    score: float
    gain: float  # over the same components with independent labels


class RegionSearch:
    def __init__(self, trials: Trials, regions: Regions, independent: Posterior) -> None:
        self.trials, self.regions, self.near = trials, regions, trials.near
        self.settings, self.N = trials.settings, trials.N
        self.windows = Windows(trials, regions.filled, regions.rng)
        self.score_by_k: dict[int, float] = {}  # a row, after the components' price
        # On patches of a table, the independent fit's KL must be that of these rows too.
        self.independent = q = independent.updated(summarise(self.near.rows, independent.terms))
        self.r = softmax(log_densities(self.near.rows, q.terms) + np.log(q.weights), axis=1)

    def run(self) -> Choice | None:
        """None if the labels do not depend on their neighbours'."""
        trials, free = self.trials, self.trials.rho is None
        if free and not self._worth_trying():
            return None
        series = self.near.is_series and oscillates(self.regions.filled[self.near.sequence])
        if series and self._misfit(self.annealed) >= HOLDS:
            fit, self.score_by_k = self.windows.search(self.r.argmax(1))
            if fit is not None or free:
                return None if fit is None else Choice(fit, fit.labels.tau)

        count = self.settings.K
        if not count:
            count, self.score_by_k = self.regions.count(self.near, self.settings.max_K)
        candidates = self._candidates(max(count, 2), round(REPEATS * self.settings.effort))
        best = self._best(candidates)
        if not self.settings.K:
            if free and count == 1 and self._mere_noise(best):
                return None
            best = self._with_any_k(best)
        score = max(best.objective, self.annealed.objective)
        if free and score < trials.score_alone(self.independent) + CLEAR:
            return None
        gain = trials.gain(best)
        # Tied starts are blind to regions that differ in spread, and then draw far less.
        blind = max(c.gain for c in candidates) <= COHERENT * max(gain, 0)
        # A fit can lose by its neighbours only if it is at odds with the user's own strength.
        if max(self._misfit(best), -gain / self.N) < HOLDS:
            return Choice(trials.loosened(best))
        if self.independent.K == best.q.K and self._coherent_alone():
            own = self.independent if self.near.exact else None
            return self._held(self.r.argmax(1), best.q.K, own, voted=False)
        if blind:
            return self._held(best.labels.r.argmax(1), best.q.K, best.q, voted=False)
        return self._held(self._elected(candidates), candidates[0].q.K, None, voted=True)

    # Whether there is anything to find

    def _worth_trying(self) -> bool:
        """Clear clusters that mingle at random are the answer, whatever else neighbours share."""
        labels = self.r.argmax(1)[:, None] == np.arange(min(self.independent.K, MOST_TESTED))
        if neighbours_are_alike(self.near.graph, labels.astype(float), self.near.exact):
            return True
        clear = entr(self.r).sum(1).mean() < SHARP * (entr(self.r.mean(0)).sum() - SHARP)
        return not clear and neighbours_are_alike(self.near.graph, self.regions.seen, False)

    def _mere_noise(self, fit: Fit) -> bool:
        """Whether one cluster, regressed on its neighbours, predicts the rows better."""
        one = self.trials.components(np.zeros(self.N, int), 1, fit.q.family)
        beliefs = fit.labels.beliefs
        score = fit.objective + (beliefs.pseudo - beliefs.bound if fit.labels.bounded else 0)
        explained = self.regions.misfit(np.ones((self.N, 1)))
        return score < self.trials.score_alone(one) + self.N * explained

    def _misfit(self, fit: Fit) -> float:
        return self.regions.misfit(fit.labels.r)

    # Where the score is trusted

    def _best(self, candidates: list[Candidate]) -> Fit:
        trials, top = self.trials, max(candidates, key=lambda c: c.score)
        fits = [trials.climbed(trials.start(top.q, top.labels, free=True))]
        if self.annealed.q.K == top.q.K:
            fits.append(self.annealed)
        if self.near.is_series:  # states may differ in spread alone
            labels = self.windows.partition(top.q.K, 0)
            q = trials.components(labels, top.q.K, trials.family("full"))
            fits.append(trials.climbed(trials.start(q, labels)))
        best = trials.best_of(fits).best
        return trials.adapted(best) if self._misfit(best) < 2 * HOLDS else best  # or it is dropped

    def _with_any_k(self, fit: Fit) -> Fit:
        """Where the model nearly holds, walk while each added component pays its price."""

        misfits = {f.q.K: (self._misfit(f), f) for f in (self.annealed, fit)}
        fits = {K: f for K, (misfit, f) in misfits.items() if misfit < HOLDS}
        if not fits:
            return fit
        # Slicing could gain as much as the model still leaves unexplained.
        each = self.N * (PRICE + min(misfit for misfit, _ in misfits.values()))

        def priced(fit: Fit) -> Fit:
            price = CLEAR * fit.q.K + each * max(fit.q.K - self.independent.K, 0)
            return fit._replace(trace=(fit.objective - price,))

        optima = self.trials.best_of([priced(f) for f in fits.values()], keep_K=False)
        for direction in (-1, 1):
            while 2 <= (K := optima.q.K + direction * (1 + optima.q.K // 8)) <= self.settings.max_K:
                if K in fits or K > self.N:
                    break
                fits[K] = self._best(self._candidates(K, 0))
                if optima.enter(priced(fits[K])) is not optima.best:
                    break
        K = optima.q.K
        used, labels = np.unique(fits[K].labels.r.argmax(1), return_inverse=True)
        if 1 < len(used) < K:  # a spare component can lead to the best fit of fewer, and end empty
            K = len(used)
            q = self.trials.components(labels, K, optima.q.family)
            fits[K] = self.trials.climbed(self.trials.start(q, labels, free=True))
        self.score_by_k = {K: priced(f).objective / self.N for K, f in fits.items()}
        return fits[K]

    # Where it is not

    def _held(self, labels: Array, K: int, q: Posterior | None, voted: bool) -> Choice:
        """From a partition, with tied components unless it brings its own."""
        trials = self.trials
        q = q or trials.components(labels, K, trials.family("tied"))
        tau = rows_worth_one(self.near, self.regions.residuals(beliefs_of(labels, K)), labels)
        start, rule = trials.start(q, labels, tau), None
        if voted and not self.near.exact:
            rule = self.regions.discriminant(labels, K)
            start.labels.told = rule.evidence(self.near.graph, self.regions.filled)
        if not self.settings.K:  # a cluster that its neighbours wear away was none
            settled = climb(trials.view.sample, start, replace(trials.rough, updates=FEW))
            used, settled_labels = np.unique(settled.labels.r.argmax(1), return_inverse=True)
            if 1 < len(used) < K:
                return self._held(settled_labels, len(used), None, voted)
        return Choice(start, tau, rule is None, rule)

    def _coherent_alone(self) -> bool:
        """Whether the independent clusters are regions already, and need only tidying."""
        left, right = self.r.argmax(1)[self.near.graph.ends.T]
        shares = self.r.mean(0)
        return bool((left != right).mean() < SPECKLED * (1 - shares @ shares))

    def _elected(self, candidates: list[Candidate]) -> Array:
        """Each voter shares its clusters out among the best candidate's, as they overlap."""
        most, K = max(c.gain for c in candidates), candidates[0].q.K
        coherent = [c for c in candidates if c.gain >= COHERENT * most or most <= 0]
        coherent.sort(key=lambda c: -c.score / self.N - self.regions.separation(c.labels, K))
        best = coherent[0].labels
        votes = beliefs_of(best, K) / 2
        for voter in coherent[:VOTERS]:
            table = cross_table(voter.labels, best, None)
            shares = table / np.maximum(table.sum(1, keepdims=True), 1)
            votes[:, : len(table)] += shares[voter.labels]
        labels = votes.argmax(1)
        return labels if len(np.unique(labels)) == len(np.unique(best)) else best

    # Starts

    @cached_property
    def annealed(self) -> Fit:
        """The independent fit, with the copula brought in gently. It keeps thin structures."""
        copula = self.near.copula(self.r, WEAK_LAM, self.trials.fixed(self.independent.K))
        return self.trials.climbed(Fit(self.independent, copula))

    def _candidates(self, K: int, repeats: int) -> list[Candidate]:
        """Rough fits from the distinct partitions; only those that use the most components."""
        report(f"Looking for {K} regions")
        trials, found = self.trials, []
        starts = [self.annealed.labels.r.argmax(1)] if self.annealed.q.K == K else []
        for labels in self.regions.partitions(K, repeats):
            if not any(same_partition(labels, other, None, K) for other in starts):
                starts.append(labels)
        for labels in starts:
            q = trials.components(labels, K, trials.family("tied"))
            fit = trials.climbed(trials.start(q, labels), FIRST_ROUNDS)
            found.append(Candidate(fit.q, fit.labels.r.argmax(1), fit.objective, trials.gain(fit)))
        fullest = max(occupied(c.q) for c in found)
        return [c for c in found if occupied(c.q) == fullest]
