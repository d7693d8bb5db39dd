"""The one interface between the climb and a prior over the labels."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from copulavb.arrays import Array
from copulavb.components.passes import Terms, log_densities, summarise
from copulavb.components.summary import Summary
from copulavb.data.rows import Rows
from copulavb.labels.logs import normalise

FORBIDDEN = 200.0  # nats against a label that a row is known not to have


class Labels(Protocol):
    """A prior over the labels, with q(Z) as far as it is kept between passes. Immutable."""

    @property
    def bounded(self) -> bool:
        """Whether the objective is an ELBO. If not, it is (9)."""

    @property
    def unrest(self) -> float | None:
        """None if every step raises the objective. Otherwise how far q(Z) last moved, as nats."""

    def step(self, rows: Rows, terms: Terms) -> tuple[Self, Summary]:
        """Improve q(Z) and the prior's own parameters, and summarise the rows under it."""

    def objective(self, q: Any) -> float:
        """Just after the components `q` were updated from the last step's summary."""


class Independent:
    """Each label is drawn by the mixture's weights, so nothing is kept."""

    bounded, unrest = True, None

    def step(self, rows: Rows, terms: Terms) -> tuple[Self, Summary]:
        return self, summarise(rows, terms)

    def objective(self, q: Any) -> float:
        return q.objective


INDEPENDENT = Independent()


class Beliefs(NamedTuple):
    """q(Z), given the log densities l."""

    r: Array  # (N, K): softmax(l + log_prior)
    log_prior: Array  # (N, K): log softmax of the correction
    pseudo: float  # (9) before the components' KL is subtracted
    bound: float  # the ELBO before that KL is subtracted; NaN if there is none


def pseudo_of(densities: Array, log_prior: Array, weights: Array | None) -> float:
    """The sum in (9)."""
    each = normalise(densities + log_prior)[:, 0]
    return float(each.sum() if weights is None else weights @ each)


class Copula:
    """Labels that depend on their neighbours'. A subclass supplies `_update`."""

    bounded = True
    rises = False  # whether every step is sure to raise the objective
    beliefs: Beliefs  # after the first update
    unrest: float | None = None
    tau = 1.0  # by which l is divided, since noise is correlated, (13)
    known: Array | None = None  # (N,): the label that each row is known to have, or -1

    def _update(self, densities: Array) -> Beliefs:
        """Improve q(Z) given l, (N, K). It may rebind attributes, but not write into them."""
        raise NotImplementedError

    def updated(self, densities: Array) -> Self:
        new = copy.copy(self)
        new.beliefs = new._update(densities)
        if not self.rises:  # the objective can stand still by chance while boundaries move
            moved = np.abs(new.r - self.r).sum() if hasattr(self, "beliefs") else np.inf
            new.unrest = 25 * moved**2 / len(densities)
        return new

    @property
    def r(self) -> Array:
        return self.beliefs.r

    def step(self, rows: Rows, terms: Terms) -> tuple[Self, Summary]:
        densities = log_densities(rows, terms)
        evidence = self.evidence(densities, rows.weights)
        new = self.updated(evidence)
        log_prior = new.beliefs.log_prior
        if evidence is not densities:  # the pass adds l itself, and must arrive at the same r
            log_prior = np.subtract(evidence, densities, out=evidence)
            log_prior += new.beliefs.log_prior
            normalise(log_prior)
        summary = summarise(rows, terms, log_prior)
        # The pass took the rows as independent given their corrections. This is the difference.
        score = self.tau * (new.beliefs.bound if self.bounded else new.beliefs.pseudo)
        return new, replace(summary, local=summary.local + score - summary.evidence)

    def evidence(self, densities: Array, weights: Array | None) -> Array:
        """What each row says of its own label: l, times its weight, over tau."""
        if weights is not None or self.tau != 1:
            densities = densities * ((1 if weights is None else weights[:, None]) / self.tau)
        if self.known is not None:
            index = np.flatnonzero(self.known >= 0)
            densities, labels = densities.copy(), self.known[index]
            own = densities[index, labels]
            densities[index] = own[:, None] - FORBIDDEN
            densities[index, labels] = own
        return densities

    def objective(self, q: Any) -> float:
        return q.summary.local + q.component_bound

    def settled(self, densities: Array, rounds: int, nats: float) -> Self:
        """With the components held."""
        new = self.updated(densities)
        for _ in range(rounds - 1):
            if new.unrest is None or new.unrest < nats:
                break
            new = new.updated(densities)
        return new
