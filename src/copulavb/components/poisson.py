"""Counts: given the component, each is Poisson, and its rate has a Gamma prior (9)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln, xlogy
from scipy.stats import nbinom

from copulavb.arrays import Array
from copulavb.components.likelihood import ColumnLikelihood
from copulavb.data.rows import Batch

A0 = 1.0  # the prior's shape: an exponential about the column's mean
_LOG_FACTORIALS = gammaln(np.arange(4096) + 1)


@dataclass(frozen=True)
class Poisson(ColumnLikelihood, tag="count"):
    """q(rate) is Gamma(a, b). The statistics are the sums of r x, of r, and of r log x!."""

    mean_name = "rate"
    names: tuple[str, ...]  # of the columns
    b0: Array | None  # (C,)
    a: Array = field(default_factory=partial(np.empty, 0))  # (K, C)
    b: Array = field(default_factory=partial(np.empty, 0))
    evidence: float = 0.0
    integrated: bool = False  # whether the rate is integrated out, to a negative binomial

    @classmethod
    def first(cls, batch: Batch, names: Sequence[str], bayesian: bool) -> Self:
        new = cls(tuple(names), None)
        statistics = new.statistics(batch, batch.row_weights[:, None])
        mean = new.update(statistics).moments()[0][0]
        return replace(new, b0=A0 / mean if bayesian else None).update(statistics)

    def _terms(self, batch: Batch) -> Array:
        """(n, 3 C): x, whether it was seen, and log x!. All are 0 in a missing cell."""
        x, seen, logs = terms = np.empty((3, *batch.X.T.shape))
        x[:] = batch.X.T
        seen[:] = ~(missing := np.isnan(x))
        x[missing] = 0
        if (wrong := (x < 0) | (np.floor(x) < x)).any():
            n, c = np.argwhere(wrong.T)[0]
            raise ValueError(
                f"{self.names[c]} is given as 'count', but has the value {x[c, n]:g}. Counts are "
                "whole numbers from 0 up."
            )
        tabulated = x.max(initial=0) < len(_LOG_FACTORIALS)
        logs[:] = _LOG_FACTORIALS.take(x.astype(int)) if tabulated else gammaln(x + 1)
        return terms.reshape(3 * len(x), -1).T

    def log_density(self, batch: Batch) -> Array:
        return self.visit(batch)[0]

    def visit(self, batch: Batch) -> tuple[Array, Callable[[Array], Array]]:
        terms, a, b = self._terms(batch), self.a, self.b
        if self.integrated:
            x, seen, _ = np.split(terms[:, None], 3, axis=2)
            log_density = (nbinom.logpmf(x, a, b / (b + 1)) * seen).sum(2)
        else:
            log_density = terms @ self.natural().T
        return log_density, lambda r: r.T @ terms

    def natural(self) -> Array:
        log_rates = (np.log(self.a) if self.b0 is None else digamma(self.a)) - np.log(self.b)
        return np.hstack([log_rates, -self.a / self.b, -np.ones(self.a.shape)])

    def statistics(self, batch: Batch, r: Array) -> Array:
        return r.T @ self._terms(batch)

    def update(self, statistics: Array) -> Self:
        total, rows, log_factorials = np.hsplit(statistics, 3)
        if self.b0 is None:
            a, b = total + 1e-100, rows + 1e-100
            each = xlogy(total, a / b) - total
        else:
            a, b = A0 + total, self.b0 + rows
            each = gammaln(a) - gammaln(A0) + A0 * np.log(self.b0) - a * np.log(b)
        return type(self)(self.names, self.b0, a, b, float((each - log_factorials).sum()))

    def bound(self) -> float:
        return self.evidence

    def sample(self, k: int, n: int, rng: np.random.Generator) -> Array:
        a, b, shape = self.a[k], self.b[k], (n, len(self.names))
        return rng.poisson(rng.gamma(a, 1 / b, shape) if self.integrated else a / b, shape)

    def predictive(self, statistics: Array) -> Self:
        return replace(self, integrated=self.b0 is not None)

    def moments(self) -> tuple[Array, Array]:
        mean = self.a / self.b
        return mean, mean + self.integrated * mean / self.b
