"""Rows with their graph: how a fit with the graph copula begins, and how it is carried on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.posterior import Posterior
from copulavb.data.neighbours import Graph
from copulavb.data.rows import Rows
from copulavb.inference.coupled import Coupled, climb_coupled
from copulavb.labels.beliefs import Beliefs
from copulavb.labels.forest import Forest, ForestCopula, rooted
from copulavb.labels.graph import GraphCopula

PairCopula = GraphCopula | ForestCopula
PairFit = Coupled[PairCopula]

ROUGH_TOL = 1e-4  # enough to compare fits
DOUBT = 1e-3  # of a start's labels
SPREAD_STEPS, TRIAL_ROUNDS = (0, 1, 4), 4
MOST_EVIDENCE = 10.0  # nats that one row may contribute to an average over its neighbourhood
LABELLING_ROUNDS, LABELLING_CHANGE = 200, 1e-4


@dataclass(frozen=True)
class Linked:
    rows: Rows
    graph: Graph
    exact: bool  # whether the graph, and any that it was cut from, is a forest

    @cached_property
    def forest(self) -> Forest:
        return rooted(self.graph)

    def copula(
        self, r: Array, lam: float, target: float | None, offsets: Array | None = None
    ) -> PairCopula:
        """Start at `lam` and move to `target`, or learn it if None. A forest needs no annealing."""
        if self.exact:
            return ForestCopula(self.forest, r.shape[1], target or lam, target is None, offsets)
        return GraphCopula(self.graph, r, lam, target, self.rows.n_jobs, offsets)

    def rough(self, q: Posterior, copula: PairCopula, rounds: int) -> PairFit:
        return climb_coupled(self.rows, q, copula, rounds, ROUGH_TOL)

    def take(self, index: Array) -> "Linked":
        return replace(self, rows=self.rows.take(index), graph=self.graph.take(index))

    def first_beliefs(self, densities: Array, steps: int) -> Array:
        """(N, K): the label that the rows within `steps` of each row favour as a whole."""
        evidence = np.maximum(densities - densities.max(1, keepdims=True), -MOST_EVIDENCE)
        return softmax((1 + 4 * steps) * self.graph.averaged(evidence, steps), axis=1)

    def best_steps(self, densities: Array, lam: float, offsets: Array) -> int:
        """By (9). Wide regions want a wide start, which erases thin ones and floods a network."""

        def score(steps: int) -> float:
            copula = self.copula(self.first_beliefs(densities, steps), lam, lam, offsets)
            return [copula.update(densities).pseudo for _ in range(TRIAL_ROUNDS)][-1]

        return 0 if self.exact else max(SPREAD_STEPS, key=score)

    def beliefs(self, densities: Array, lam: float, offsets: Array) -> Beliefs:
        """For new rows, with every parameter held."""
        r = self.first_beliefs(densities, self.best_steps(densities, lam, offsets))
        copula = self.copula(r, lam, lam, offsets)
        beliefs = copula.update(densities)
        for _ in range(0 if self.exact else LABELLING_ROUNDS):
            before, beliefs = beliefs.r, copula.update(densities)
            if np.abs(beliefs.r - before).sum() < LABELLING_CHANGE * len(before):
                break
        return beliefs


def beliefs_of(labels: Array, K: int) -> Array:
    return (np.eye(K) * (1 - DOUBT) + DOUBT / K)[labels]
