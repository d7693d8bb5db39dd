"""Rows with their graph: how a fit with the graph copula begins, and how new rows are labelled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.data.graph import Graph, graph_of_matrix, shuffled_order
from copulavb.data.layout import Layout
from copulavb.data.positions import graph_of_positions
from copulavb.data.rows import Rows
from copulavb.labels.chain import ChainCopula, Forest, beliefs_on, rooted
from copulavb.labels.graph import GraphCopula
from copulavb.labels.logs import maxima, normalise
from copulavb.labels.pair import edge_lams
from copulavb.labels.prior import Beliefs

DOUBT = 1e-3  # of a start's labels
SPREAD_STEPS, TRIAL_ROUNDS = (0, 1, 4), 4
MOST_EVIDENCE = 10.0  # nats that one row may contribute to an average over its neighbourhood
LABELLING_ROUNDS, LABELLING_TOL = 201, 2.5e-7


@dataclass(frozen=True)
class Neighbourhood:
    rows: Rows
    graph: Graph
    exact: bool  # whether the graph, and any that it was cut from, is a forest
    order: Array  # shuffles the rows
    known: Array | None = None  # (N,): each row's label, or -1

    @cached_property
    def forest(self) -> Forest:
        return rooted(self.graph)

    @property
    def is_series(self) -> bool:
        return self.graph.ranks is not None

    @cached_property
    def sequence(self) -> Array:
        """The rows of a series in the order of time."""
        assert self.graph.ranks is not None
        return np.argsort(self.graph.ranks)

    def tempering(self, tau: float) -> float:
        """What divides l. In space, evidence over an area meets a boundary, which is a length."""
        return tau if self.exact else tau**0.5

    def copula(
        self,
        r: Array,
        lam: float,
        target: float | None,
        tau: float = 1.0,
        offsets: Array | None = None,
    ) -> GraphCopula | ChainCopula:
        """Start at `lam` and move to `target`, or learn it if None. A forest needs no annealing."""
        copula = (
            ChainCopula.from_beliefs(self.forest, r, target)
            if self.exact
            else GraphCopula(self.graph, r, lam, target, self.rows.n_jobs, offsets)
        )
        copula.tau, copula.known = self.tempering(tau), self.known
        return copula

    @cached_property
    def _ranks(self) -> Array:
        ranks = np.empty(len(self.order), np.int32)
        ranks[self.order] = np.arange(len(ranks), dtype=np.int32)
        return ranks

    def take(self, index: Array) -> "Neighbourhood":
        order = np.argsort(self._ranks[index])
        known = None if self.known is None else self.known[index]
        rows, graph = self.rows.take(index), self.graph.take(index)
        return Neighbourhood(rows, graph, self.exact, order, known)

    def first_beliefs(self, densities: Array, steps: int) -> Array:
        """(N, K): the label that the rows within `steps` of each row favour as a whole."""
        evidence = np.maximum(densities - maxima(densities), -MOST_EVIDENCE)
        logs = (1 + 4 * steps) * self.graph.averaged(evidence, steps)
        normalise(logs)
        return np.exp(logs, out=logs)

    def best_steps(self, densities: Array, lam: float, offsets: Array) -> int:
        """By (9). Wide regions want a wide start, which erases thin ones and floods a network."""

        def score(steps: int) -> float:
            copula = self.copula(self.first_beliefs(densities, steps), lam, lam, 1, offsets)
            return copula.settled(densities, TRIAL_ROUNDS, 0.0).beliefs.pseudo

        return max(SPREAD_STEPS, key=score)

    def beliefs(self, densities: Array, lam: float, offsets: Array) -> Beliefs:
        """For new rows, with every parameter held."""
        if self.exact:  # (6) is a table that copies the label with chance lam
            K = len(offsets)
            table, w = (
                np.vstack([K * np.eye(K), np.ones(K)]),
                edge_lams(lam, self.forest.weights, K),
            )
            beliefs = beliefs_on(self.forest, w, table, densities + offsets)[0]
            log_prior = beliefs.log_prior + offsets
            shift = normalise(log_prior)
            return Beliefs(beliefs.r, log_prior, beliefs.pseudo - shift.sum(), np.nan)
        r = self.first_beliefs(densities, self.best_steps(densities, lam, offsets))
        copula = self.copula(r, lam, lam, 1, offsets)
        return copula.settled(densities, LABELLING_ROUNDS, LABELLING_TOL * len(r)).beliefs


def beliefs_of(labels: Array, K: int) -> Array:
    return (np.eye(K) * (1 - DOUBT) + DOUBT / K)[labels]


def graph_and_order(
    layout: Layout, Z: Array, n_neighbors: int | None, n_jobs: int | None
) -> tuple[Graph, Array]:
    if layout.positions is None:
        return graph_of_matrix(layout.matrix, layout.groups), shuffled_order(Z)
    order = shuffled_order(Z, layout.positions)
    return graph_of_positions(layout.positions, layout.groups, order, n_neighbors, n_jobs), order
