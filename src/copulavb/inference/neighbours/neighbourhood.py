"""Rows with their graph: how a fit with the graph copula begins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.data.graph import Graph
from copulavb.data.rows import Rows
from copulavb.labels.copula import tempering
from copulavb.labels.forest import Forest, rooted
from copulavb.labels.known import Known
from copulavb.labels.markov import HiddenMarkov
from copulavb.labels.potts import Potts

SMOOTHING = 1e-3  # of a start's labels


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

    def copula(
        self,
        r: Array,
        lam: float,
        target: float | None,
        tau: float = 1.0,
        external: Array | None = None,
    ) -> Potts | HiddenMarkov:
        """Start at `lam` and move to `target`, or learn it if None. A forest needs no annealing."""
        copula = (
            HiddenMarkov.from_beliefs(self.forest, r, target)
            if self.exact
            else Potts(self.graph, r, lam, target, self.rows.n_jobs, external)
        )
        copula.tau, copula.known = tempering(tau, self.exact), mask_of(self.known, r.shape[1])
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


def mask_of(classes: Array | None, K: int) -> Known | None:
    """Class c is component c."""
    return None if classes is None else Known(classes, np.arange(K))


def beliefs_of(labels: Array, K: int) -> Array:
    return (np.eye(K) * (1 - SMOOTHING) + SMOOTHING / K).take(labels, 0)
