"""A hidden Markov model on a series, or on any forest, with its exact bound."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from copulavb.arrays import Array
from copulavb.components import dirichlet
from copulavb.data.graph import Graph
from copulavb.labels.copula import Beliefs, Copula
from copulavb.labels.forest import Forest, beliefs_on, rooted
from copulavb.labels.pair import edge_lams, rho_of
from copulavb.labels.potts import PottsState

PSEUDOCOUNTS = 2.0 ** np.arange(-5, 21)  # the choices for alpha and alpha + kappa in (26)


@dataclass(frozen=True)
class HiddenMarkovState(PottsState, tag="hidden Markov"):
    """On a graph with cycles, it falls back on the Potts model of the same strength."""

    table: Array  # (K + 1, K): the transitions A of (26), then a fresh draw's shares

    def reordered(self, order: Array) -> Self:
        table = self.table[np.append(order, -1)].take(order, 1)
        return replace(super().reordered(order), table=table)

    def beliefs(self, graph: Graph, evidence: Array, n_jobs: int | None) -> Beliefs:
        if not graph.is_forest:
            return super().beliefs(graph, evidence, n_jobs)
        forest = rooted(graph)
        return beliefs_on(forest, forest.weights, self.table, evidence)[0]


def _best_prior(counts: Array) -> Array:
    """(K + 1, K): the alpha and kappa of (26) that make these counts most probable."""
    K, moves = counts.shape[1], counts[:-1]
    alpha, own, rise = PSEUDOCOUNTS[:, None], PSEUDOCOUNTS, dirichlet.log_rising
    # The evidence's terms, each summed apart, since most depend on only one of the two.
    values = rise(alpha, moves[~np.eye(K, dtype=bool)]) + rise(own, moves.diagonal())
    i, j = divmod(int((values - rise((K - 1) * alpha + own, moves.sum(1))).argmax()), len(own))
    return np.vstack([np.where(np.eye(K), own[j], own[i]), np.ones(K)])


class HiddenMarkov(Copula):
    """(26): along an edge of weight omega, a label follows the transitions A with chance omega.

    Otherwise it is drawn afresh, as a root's is. With `lam` given, following is copying, which
    is (22), and each edge's lam replaces omega. `w` holds these chances, and `counts` the expected
    moves and fresh draws so far.
    """

    rises = True

    def __init__(self, forest: Forest, counts: Array, lam: float | None = None) -> None:
        self.forest, self.counts, self.fixed = forest, counts, lam
        K = counts.shape[1]
        self.w = forest.weights if lam is None else edge_lams(lam, forest.weights, K)

    @classmethod
    def from_beliefs(cls, forest: Forest, r: Array, lam: float | None = None) -> Self:
        r, w = r.take(forest.rows, 0), forest.weights[:, None]
        return cls(forest, np.vstack([(w * r.take(forest.parent, 0)).T @ r, r.mean(0)]), lam)

    def _from(self, r: Array) -> Self:
        return self.from_beliefs(self.forest, r, self.fixed)

    def factors(self) -> tuple[Array, Array, float]:
        """The best prior for the counts so far, the table for `sweep`, and the KL of (26)."""
        K, rows = self.counts.shape[1], slice(None if self.fixed is None else -1, None)
        prior = _best_prior(self.counts)
        logs = dirichlet.expected_logs(prior + self.counts)
        divergence = (self.counts * logs).sum(1) - dirichlet.evidence_by_row(prior, self.counts)
        table = np.exp(logs) if self.fixed is None else np.vstack([np.eye(K), np.exp(logs[K])])
        return prior, table, divergence[rows].sum()

    def learn(self, prior: Array, counts: Array) -> None:
        """From a sweep's counts. `table` is the posterior mean."""
        K = counts.shape[1]
        self.prior, self.counts, self.table = prior, counts, prior + counts
        self.table /= self.table.sum(1, keepdims=True)
        if self.fixed is not None:
            self.table[:K] = self.fixed * np.eye(K) + (1 - self.fixed) * self.table[K]

    def _update(self, densities: Array) -> Beliefs:
        prior, table, divergence = self.factors()
        beliefs, counts = beliefs_on(self.forest, self.w, table, densities)
        self.learn(prior, counts)
        return beliefs._replace(bound=beliefs.bound - divergence)

    @property
    def lam(self) -> float:
        """Cramer's V of successive labels, which for the table (22) is its lam."""
        moves = self.counts[:-1] + 1e-12
        square = (moves**2 / np.outer(moves.sum(1), moves.sum(0))).sum() - 1
        return self.fixed or float(np.clip(square / (len(moves) - 1), 1e-12, 1 - 1e-9) ** 0.5)

    def state(self, order: Array) -> HiddenMarkovState:
        table, K = np.ascontiguousarray(self.table[np.append(order, -1)][:, order]), len(order)
        return HiddenMarkovState(rho_of(self.lam, K), np.zeros(K), 1.0, table)
