"""Covariates of membership: a multinomial logit, with one Newton step a pass (31)."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

from copulavb.arrays import Array
from copulavb.components.passes import summarise_with
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary
from copulavb.components.terms import Terms
from copulavb.data.coding import Design
from copulavb.data.rows import Batch, Rows
from copulavb.labels.prior import (
    LabelState,
    NewRows,
    RowPrior,
    bound_within,
    members_of,
    within_clusters,
)

DEVIATION = 5.0  # of the prior on each coefficient of the design matrix, in a Bayesian fit


@dataclass(frozen=True)
class CovariatesState(LabelState, tag="covariates"):
    design: Design
    coefficients: Array  # (1 + P, K), of the design matrix
    overall: Array  # (K,): the shares that the mixture's weights give the clusters
    by_cluster = ("coefficients", "overall")

    def ratios(self, matrix: Array) -> Array:
        """(n, K): each cluster's probability given these covariates, over its share."""
        return softmax(matrix @ self.coefficients, axis=1) / self.overall

    def predict(self, new: NewRows) -> Array:
        if "covariates" not in new.rows.sides:
            return new.alone()
        r = np.maximum(new.alone(), 1e-300) * self.ratios(new.rows.sides["covariates"])
        return r / r.sum(1, keepdims=True)

    @property
    def log_odds(self) -> Array:
        """(K, 1 + P), against cluster 0, in the covariates' own units."""
        return self.design.in_units(self.coefficients - self.coefficients[:, :1]).T


class Covariates(RowPrior):
    """Rows have their row of the design matrix in the side array "covariates".

    Within a cluster, the mixture's weights still choose the component.
    """

    weighted = False
    members: Array  # (components, clusters)
    coefficients: Array  # (1 + P, clusters), which sum to 0 over the clusters
    overall: Array
    # Of the last step, at the coefficients that it began with
    information: Array
    penalty: float

    def __init__(self, design: Design, largest: Array, bayesian: bool) -> None:
        """`largest` is each column's greatest size in the design matrix."""
        self.design, self.largest = design, largest
        # Without a prior, a trace of one keeps the coefficients finite under separation.
        self.precision = DEVIATION**-2 if bayesian else 1e-8

    def start(self, rows: Rows, terms: Terms, clusters: Array | None = None) -> Self:
        new = copy.copy(self)
        new.members = members_of(terms, clusters)
        new.overall = softmax(terms.log_weights) @ new.members
        new.coefficients = np.zeros((len(self.largest), len(new.overall)))
        new.coefficients[0] = (logs := np.log(new.overall + 1e-12)) - logs.mean()
        return new

    def _logs(self, batch: Batch) -> Array:
        """(clusters, n). NumPy is slow along short rows, so the rows are on the last axis."""
        return log_softmax(self.coefficients.T @ batch.sides["covariates"].T, axis=0)

    def correction(self, terms: Terms, batch: Batch) -> Array:
        within = within_clusters(terms.log_weights, self.members)
        own = (self.members @ self._logs(batch) + within[:, None]).T
        return own + self.known.mask(batch.span) if self.known else own

    def _derivatives(self, batch: Batch, r: Array) -> Array:
        """The gradient of sum r log p in its first row, and then minus the Hessian."""
        Z, r, p = batch.sides["covariates"], self.members.T @ r.T, np.exp(self._logs(batch))
        (n, P), weights, K = Z.shape, r.sum(0), len(p)
        both = (np.ascontiguousarray(Z.T)[:, None] * p).reshape(-1, n)
        weighted = both * weights
        information, own = -(weighted @ both.T).reshape(P, K, P, K), weighted @ Z
        information[:, np.arange(K), :, np.arange(K)] += own.reshape(P, K, P).transpose(1, 0, 2)
        return np.vstack([(Z.T @ (r - weights * p).T).ravel(), information.reshape(P * K, -1)])

    def step(self, rows: Rows, terms: Terms) -> tuple[Self, Summary]:
        correction, (P, K) = partial(self.correction, terms), self.coefficients.shape
        summary, sums = summarise_with(rows, terms, False, correction, self._derivatives)
        new = copy.copy(self)
        new.gradient = sums[0] - self.precision * self.coefficients.ravel()
        # Adding one number to every cluster's coefficient changes nothing, so that is pinned down.
        new.information = (
            sums[1:] + self.precision * np.eye(P * K) + np.kron(np.eye(P), np.ones((K, K)))
        )
        new.penalty = self.precision * float((self.coefficients**2).sum()) / 2
        change = np.linalg.solve(new.information, new.gradient).reshape(P, K)
        # No row's log odds move by more than `reach`, and a step so shortened cannot lose.
        reach = self.largest @ np.ptp(change, axis=1) + 1e-300
        new.coefficients = self.coefficients + np.log1p(reach) / reach * change
        new.overall = softmax(terms.log_weights) @ self.members
        within = float(summary.count @ within_clusters(terms.log_weights, self.members))
        return new, summary.plus_local(-within)

    def bound(self, q: Posterior) -> float:
        """The local part has the clusters' log probabilities, in place of their Dirichlet."""
        return q.objective if q.a0 is None else bound_within(q, self.members) - self.penalty

    def pseudo(self, q: Posterior) -> float:
        return self.bound(q)

    def state(self, order: Array) -> CovariatesState:
        return CovariatesState(self.design, self.coefficients[:, order], self.overall[order])

    @property
    def parameters(self) -> Array:
        return self.coefficients.ravel()

    def at(self, parameters: Array) -> Self:
        new = copy.copy(self)
        new.coefficients = parameters.reshape(self.coefficients.shape)
        return new

    def directions(self) -> Array:
        values, vectors = np.linalg.eigh(self.information)
        moving = np.ptp(vectors.T.reshape(-1, *self.coefficients.shape), axis=2).max(1) > 1e-6
        return (vectors / np.sqrt(values)).T[moving]
