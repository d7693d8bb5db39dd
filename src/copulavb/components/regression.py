"""A linear model for each component, with random effects for subjects: (40) and (41).

A unit is a row or a subject. All that is read of it is M = W'W, where W has its rows of a constant,
the predictors and the response. So a pass costs nothing for further visits.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from copulavb.arrays import Array
from copulavb.components.inverses import invert
from copulavb.components.lanes import LOG_2PI
from copulavb.components.likelihood import Likelihood
from copulavb.data.rows import Batch

FLOOR = 1e-12  # of a residual variance, where the response's own is 1
_none_yet = partial(np.empty, 0)


@cache
def _layout(width: int) -> tuple[Array, Array, Array]:
    """The cells of M's lower triangle, and the place among them of each cell of M."""
    (i, j), places = np.tril_indices(width), np.empty((width, width), int)
    places[i, j] = places[j, i] = np.arange(len(i))
    return i, j, places


def products(W: Array) -> Array:
    """The M of each row alone, as its lower triangle."""
    i, j, _ = _layout(W.shape[1])
    return W[:, i] * W[:, j]


class Effects(NamedTuple):
    """Of each unit, which is on the last axis."""

    log_density: Array  # (K, n)
    means: Array  # (K, Q, n): of u, given the component
    covariances: Array  # (Q, Q, n)


@dataclass(frozen=True)
class Regression(Likelihood[Array], tag="regression"):
    """y = X b_k + X R L u + e, with u ~ N(0, I) for each unit. It is by maximum likelihood alone.

    With v = (1, u), the statistics are the sums of r E[v v'], times 1 and times each cell of M.
    """

    random: Array  # R, (P, Q): the columns that have random effects, as sums of X's
    shared: bool  # whether the components have one residual variance
    coefficients: Array = field(default_factory=_none_yet)  # b, (K, P)
    root: Array = field(default_factory=_none_yet)  # L, (Q, Q), lower triangular
    variances: Array = field(default_factory=_none_yet)  # (K,), of e
    evidence: float = 0.0

    @cached_property
    def _contrasts(self) -> Array:
        """(K, 1 + Q, P + 1): the residuals e are W times this, transposed, times v."""
        (K, P), Q = self.coefficients.shape, len(self.root)
        out = np.zeros((K, 1 + Q, P + 1))
        out[:, 0, :P], out[:, 0, P] = -self.coefficients, 1
        out[:, 1:, :P] = -(self.random @ self.root).T
        return out

    @cached_property
    def _forms(self) -> Array:
        """Times M's triangle, these give each C M C' over the variance, C being the contrasts."""
        C, (i, j, _) = self._contrasts, _layout(self._contrasts.shape[2])
        forms = C[:, :, None, i] * C[:, None, :, j]
        forms = (forms + forms.transpose(0, 2, 1, 3)) * np.where(i == j, 0.5, 1)
        forms /= self.variances[:, None, None, None]
        return np.vstack([forms[:, 0].reshape(-1, len(i)), forms[0, 1:, 1:].reshape(-1, len(i))])

    def effects(self, batch: Batch) -> Effects:
        (K, _), Q, n = self.coefficients.shape, len(self.root), len(batch.X)
        values = self._forms @ batch.X.T
        own = values[: K * (1 + Q)].reshape(K, 1 + Q, n)
        covariances, pulls = values[K * (1 + Q) :].reshape(Q, Q, n), own[:, 1:]
        deviance = own[:, 0] + np.outer(LOG_2PI + np.log(self.variances), batch.X[:, 0])
        if not Q:
            return Effects(deviance / -2, pulls, covariances)
        covariances += np.eye(Q)[..., None]
        deviance += invert(covariances)
        means = np.einsum("abn,kbn->kan", covariances, -pulls)
        return Effects((deviance + np.einsum("kan,kan->kn", means, pulls)) / -2, means, covariances)

    def log_density(self, batch: Batch) -> Array:
        return self.effects(batch).log_density.T

    def statistics(self, batch: Batch, r: Array) -> Array:
        return self._statistics(batch, self.effects(batch), r)

    def visit(self, batch: Batch) -> tuple[Array, Callable[[Array], Array]]:
        effects = self.effects(batch)
        return effects.log_density.T, partial(self._statistics, batch, effects)

    def _statistics(self, batch: Batch, effects: Effects, r: Array) -> Array:
        (n, K), Q = r.shape, len(self.root)
        moments = np.empty((K, 1 + Q, 1 + Q, n))
        moments[:, 0, 0] = r.T
        if Q:
            _, u, covariances = effects
            moments[:, 0, 1:] = moments[:, 1:, 0] = weighted = u * moments[:, :1, 0]
            moments[:, 1:, 1:] = (
                weighted[:, None] * u[:, :, None] + covariances * moments[:, :1, :1]
            )
        moments = moments.reshape(-1, n)
        return np.hstack([moments.sum(1, keepdims=True), moments @ batch.X]).reshape(K, -1)

    def matrices(self, triangles: Array) -> Array:
        return triangles[..., _layout(len(self.random) + 1)[2]]

    def _unpacked(self, statistics: Array) -> tuple[Array, Array]:
        """The sums of r E[v v'], (K, 1 + Q, 1 + Q), and of those times M."""
        Q = self.random.shape[1]
        sums = statistics.reshape(len(statistics), 1 + Q, 1 + Q, -1)
        return sums[..., 0], self.matrices(sums[..., 1:])

    def _squares(self, S: Array) -> tuple[Array, Array]:
        """Each component's expected sum of squared residuals, and half its gradient by C."""
        half = np.einsum("kabij,kbj->kai", S, self._contrasts)
        return (half * self._contrasts).sum((1, 2)), half

    def update(self, statistics: Array) -> Self:
        """Parameter-expanded EM, which is fast whether the random effects are large or small."""
        (P, Q), K, R = self.random.shape, len(statistics), self.random
        v, S = self._unpacked(statistics)
        # Least squares for b and all of L, with each component's b eliminated first
        gram, right = S[:, 0, 0, :P, :P], S[:, 0, 0, :P, P:]
        cross = (S[:, 0, 1:, :P, :P] @ R).transpose(0, 2, 1, 3).reshape(K, P, Q * Q)
        ridge = 1e-13 * gram[:, :1, :1] + 1e-200
        solved = np.linalg.solve(gram + ridge * np.eye(P), np.concatenate([right, cross], axis=2))
        b, L = solved[..., 0], np.empty((0, 0))
        if Q:
            inner = (R.T @ S[:, 1:, 1:, :P, :P].sum(0) @ R).transpose(0, 2, 1, 3).reshape(Q * Q, -1)
            explained = (cross.mT @ solved).sum(0)
            target = (S[:, 1:, 0, :P, P].sum(0) @ R).ravel() - explained[:, 0]
            flat = np.linalg.solve(inner - explained[:, 1:] + ridge.sum() * np.eye(Q * Q), target)
            b, L = b - solved[..., 1:] @ flat, flat.reshape(Q, Q).T
        squares, rows = type(self)(R, self.shared, b, L)._squares(S)[0], gram[:, 0, 0] + 1e-200
        variances = np.full(K, squares.sum() / rows.sum()) if self.shared else squares / rows
        if variances.min() < -1e-6:
            raise np.linalg.LinAlgError("A component's variance is negative.")
        variances = np.maximum(variances, FLOOR)
        evidence = -(squares / variances + rows * (LOG_2PI + np.log(variances))).sum() / 2
        if Q:  # u has had a mean in each component and a covariance, which b and L take over
            count, shift = v[:, 0, 0].sum(), v[:, 0, 1:] / (v[:, 0, :1] + 1e-200)
            spread = (v[:, 1:, 1:].sum(0) - v[:, 0, 1:].T @ shift) / count
            evidence -= count * (np.linalg.slogdet(spread)[1] + Q * (1 + LOG_2PI)) / 2
            G = L @ spread @ L.T
            b, L = (
                b + shift @ (R @ L).T,
                np.linalg.cholesky(G + (FLOOR * G.trace() + 1e-30) * np.eye(Q)),
            )
        return type(self)(R, self.shared, b, L, variances, float(evidence))

    def bound(self) -> float:
        return self.evidence

    def sample(self, k: int, n: int, rng: np.random.Generator) -> Array:
        """Units of one row each, with standard normal predictors."""
        X = np.c_[np.ones(n), rng.standard_normal((n, len(self.random) - 1))]
        own = (
            self.coefficients[k]
            + rng.standard_normal((n, len(self.root))) @ (self.random @ self.root).T
        )
        y = (X * own).sum(1) + self.variances[k] ** 0.5 * rng.standard_normal(n)
        return products(np.c_[X, y])

    @property
    def n_parameters(self) -> int:
        return len(self.parameters)

    @property
    def parameters(self) -> Array:
        """Free and unconstrained: b, L and the log variances."""
        logs = np.log(self.variances[: 1 if self.shared else None])
        return np.r_[self.coefficients.ravel(), self.root[np.tril_indices(len(self.root))], logs]

    def at(self, parameters: Array) -> Self:
        (K, P), root = self.coefficients.shape, np.zeros(self.root.shape)
        lower = np.tril_indices(len(root))
        b, root[lower], logs = np.split(parameters, [K * P, K * P + len(lower[0])])
        variances = np.exp(logs) * np.ones(K)
        return replace(self, coefficients=b.reshape(K, P), root=root, variances=variances)

    def score(self, statistics: Array) -> Array:
        """The log-likelihood's gradient by the `parameters`, from a pass at those same ones."""
        S = self._unpacked(statistics)[1]
        squares, half = self._squares(S)
        half = half[..., :-1] / self.variances[:, None, None]
        root = (half[:, 1:].sum(0) @ self.random).T[np.tril_indices(len(self.root))]
        logs = (squares / self.variances - S[:, 0, 0, 0, 0]) / 2
        return np.r_[half[:, 0].ravel(), root, logs.sum() if self.shared else logs]
