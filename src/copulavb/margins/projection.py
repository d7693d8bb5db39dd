"""Many columns: the mixture lives in a few leading directions, and the rest is shared noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from copulavb.arrays import Array
from copulavb.margins.departures import ITERATIONS, Departures, principal_axes


@dataclass(frozen=True)
class Projection:
    axes: Array  # (D, q), orthonormal
    scale: float  # of the scores. It is one for all, so that distances keep their meaning
    noise: Array  # (D,): variances. The rest is such noise, less its part along the axes

    def scores(self, Z: Array | Departures) -> Array:
        """(n, q). The cells that a row has stand in for those that it lacks."""
        if isinstance(Z, Departures):
            return Z @ self.axes / self.scale
        seen = ~np.isnan(Z)
        if seen.all():
            return Z.clip(-1e50, 1e50) @ self.axes / self.scale
        share = seen @ self.axes**2
        share = np.where(seen.any(1, keepdims=True), np.maximum(share, 0.05), np.nan)
        return np.nan_to_num(Z).clip(-1e50, 1e50) @ self.axes / (self.scale * share)

    def cells(self, scores: Array) -> Array:
        return self.scale * scores @ self.axes.T

    def rest(self, noise: Array) -> Array:
        return noise - noise @ self.axes @ self.axes.T

    @cached_property
    def _weighted(self) -> tuple[Array, Array]:
        weighted = self.axes / self.noise[:, None]
        return weighted, self.axes.T @ weighted

    def log_density(self, Z: Array | Departures) -> Array:
        """(n,): what turns a density of the scores into one of the cells."""
        (weighted, M), logs = self._weighted, np.log(2 * np.pi * self.noise)
        seen: Any
        if isinstance(Z, Departures):  # the form below ignores any part along the axes
            rest = Z.squares(np.ones(Z.shape[0]), 1 / self.noise)[0] + logs.sum()
            along, seen = Z @ weighted, 1
        else:
            Y = np.nan_to_num(Z.clip(-1e50, 1e50) - self.cells(self.scores(Z)), copy=False)
            rest = Y**2 @ (1 / self.noise) + ~np.isnan(Z) @ logs
            along, seen = Y @ weighted, ~np.isnan(Z).all(1)
        rest -= (along * np.linalg.solve(M, along.T).T).sum(1)
        rest += np.linalg.slogdet(M / (2 * np.pi))[1] * seen
        return -rest / 2 - len(M) * np.log(self.scale) * seen


def leading_directions(Z: Array | Departures, weights: Array, most: int) -> Projection:
    """Up to `most` principal axes of centred cells without gaps: those that stand above noise."""
    (n, D), share = Z.shape, weights / weights.sum()
    count = max(min(most, n - 2, D - 1), 1)
    if isinstance(Z, Departures):
        variances, axes, pulled, squares = principal_axes(Z, share, count)
        count, total = len(variances), squares.sum()
    else:
        Y = Z * np.sqrt(share)[:, None]
        _, values, across = randomized_svd(Y, count, n_iter=ITERATIONS, random_state=0)
        variances, axes, total = values**2, across.T, np.einsum("nd,nd->", Y, Y)
    left = np.maximum(total - np.cumsum(variances), 1e-12 * variances[0])
    noise = left / np.maximum(D - 1 - np.arange(count), 1)
    # Pure noise reaches Marchenko and Pastur's edge. Each direction takes a row's share of it too.
    edge = noise * n / np.maximum(n - 2 - np.arange(count), 1) * (1 + np.sqrt(D / n)) ** 2
    q = min(max(int((variances > edge).sum()), 2), count)
    A = axes[:, :q].copy()
    if isinstance(Z, Departures):
        rest = (squares - np.einsum("dq,dq->d", A, 2 * pulled[:, :q] - A * variances[:q])).clip(0)
    else:
        rest = ((Y - Y @ A @ A.T) ** 2).sum(0)
    rest /= np.maximum(1 - np.einsum("dq,dq->d", A, A), 0.1)
    # A few rows' worth of the common variance covers a column that has hardly varied so far.
    rest = (n * rest + 3 * noise[q - 1]) / max(n - q + 2, 1)
    return Projection(A, float(np.sqrt(variances[:q].mean())), rest)
