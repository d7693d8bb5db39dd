"""Gaussian or Student-t cells, with a Normal-Wishart prior or by maximum likelihood: (1) to (4)."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import interpreted
from copulavb.components import conjugate
from copulavb.components.covariance import Covariance, dense, diagonal
from copulavb.components.kernels import centre_moments, sweep
from copulavb.components.lanes import LOG_2PI, whole_vectors
from copulavb.components.likelihood import Likelihood
from copulavb.components.summary import Summary
from copulavb.data.rows import Batch, frozen

# Past this many columns monomials fall out of cache, and past this tightness, (distance from
# the origin / standard deviation)^2, they lose more than six digits.
EXPANDED_COLUMNS = 24
EXPANDED_TIGHTNESS = 1e6
padded = interpreted(whole_vectors)
_NO_WEIGHTS, _NO_PRIOR, _UNWANTED = frozen(np.empty(0)), frozen(np.empty((0, 0))), np.empty((0, 0))
_NO_BOXES, _none_yet = np.empty((0, 2, 0)), repeat(np.empty(0)).__next__


def indefinite() -> Exception:
    return np.linalg.LinAlgError("A component's covariance is not positive definite.")


@dataclass(frozen=True)
class NormalWishart:
    """Lambda ~ Wishart(nu0, (nu0 diag C)^-1) and mu ~ N(0, (b0 Lambda)^-1), in scaled units."""

    b0: float
    nu0: float
    C: Array  # (B, d), or (1, 1) for spherical components: the typical variances

    @cached_property
    def vector(self) -> Array:
        """As the kernels take it."""
        return np.append([self.b0, self.nu0], self.C)

    @classmethod
    def of(cls, vector: Array, d: int) -> Self:
        prior = cls(*vector[:2].tolist(), vector[2:].reshape(-1, d))  # type: ignore[call-arg]
        vars(prior)["vector"] = vector
        return prior


class Sums(NamedTuple):
    """Of `sweep`, about the components' means. Every batch uses those, so batches just add."""

    evidence: float
    weight: Array
    mass: Array
    first: Array
    second: Array
    tallies: Array


@dataclass(frozen=True)
class Gaussian(Likelihood[Summary], tag="gaussian"):
    """A Gaussian's l of (2) is log_norm_k - (|W_k (z - m_k)|^2 + spread_k) / 2."""

    covariance: Covariance
    tails: float  # the degrees of freedom of a Student-t; infinite for a Gaussian
    prior: NormalWishart | None
    means: Array = field(default_factory=_none_yet)  # (K, D)
    whitener: Array = field(default_factory=_none_yet)  # (K, B, d, d): W, with W'W = E Lambda
    log_norm: Array = field(default_factory=_none_yet)  # (K,): (E log|Lambda| - D log 2pi) / 2
    spread: Array = field(default_factory=_none_yet)  # (K,)
    df: Array = field(default_factory=_none_yet)  # (K,): `tails`, or less in a predictive density
    evidence: float = math.nan
    axes: Array = field(default_factory=_none_yet)  # (K or 1, D, D), if a family of (30) has them

    @cached_property
    def precision(self) -> Array:
        return self.whitener.mT @ self.whitener

    @property
    def covariances(self) -> Array:
        """The inverse of E Lambda, (K, B, d, d)."""
        return self._roots @ self._roots.mT

    @cached_property
    def _roots(self) -> Array:
        diagonal = self.whitener.shape[-1] == 1
        return 1 / self.whitener if diagonal else np.linalg.inv(self.whitener.mT).mT

    def log_density(self, batch: Batch) -> Array:
        out = np.empty((len(batch.X), len(self.means) + 1))
        self.sweep(batch, np.append(self.log_norm, 0), logits=out)
        out[np.isnan(batch.cells).all(1)] = 0
        return out[:, :-1]

    def statistics(self, batch: Batch, r: Array) -> Summary:
        """The pass arrives at any r, if it is given the log prior that leads there."""
        constant, log_prior = np.append(self.log_norm, 0), np.log(r + 1e-300)
        log_prior -= self.log_density(batch)
        sums = self.sweep(batch._replace(weights=frozen(r.sum(1))), constant, log_prior)
        return self.centred(sums, constant)[0]

    def update(self, statistics: Summary) -> Self:
        covariance, prior, s, K = self.covariance, self.prior, statistics, len(statistics.count)
        if prior is not None:
            G, H = covariance.pooled_shape(K)
            return self._with(
                prior, conjugate.update(s.moments, G, H, prior.vector, covariance.floor)
            )
        covariances, axes = covariance.update(s.scatter, s.count, self.axes)
        whitener, log_norm = conjugate.whitening(covariances)
        evidence = float(s.count @ (log_norm - s.mean.shape[1] / 2))
        return self._with(None, (s.mean, whitener, log_norm, np.zeros(K), evidence), axes)

    def _with(self, prior: NormalWishart | None, fitted: conjugate.Fitted, *axes: Array) -> Self:
        means, W, log_norm, spread, evidence = fitted
        if math.isnan(evidence):
            raise indefinite()
        K = len(means)
        own = means, W if len(W) == K else W.repeat(K, 0), log_norm, spread, np.full(K, self.tails)
        return type(self)(self.covariance, self.tails, prior, *own, evidence, *axes)

    def bound(self) -> float:
        return self.evidence

    @property
    def n_parameters(self) -> int:
        return self.means.size + self.covariance.n_parameters(len(self.means))

    def sample(self, k: int, n: int, rng: np.random.Generator) -> Array:
        return self.means[k] + self.noise(k, n, rng)

    def noise(
        self, k: int, n: int, rng: np.random.Generator, given: int = 0, distance: float = 0.0
    ) -> Array:
        """About the mean, with the tails that remain once some cells are `given` at a distance."""
        Y = rng.standard_normal((n, self.means.shape[1])) @ self.root(k).T
        if (df := self.df[k]) < np.inf:
            Y *= np.sqrt((df + distance) / rng.chisquare(df + given, (n, 1)))
        return Y

    def root(self, k: int) -> Array:
        """(D, D): times its transpose, it is component k's scale matrix."""
        return dense(self._roots[k : k + 1])[0]

    def nu(self, count: Array) -> Array:
        """Of (1), for each pooled block."""
        assert self.prior is not None
        return self.prior.nu0 + self.covariance.pool_counts(count)

    def with_first_prior(self, s: Summary) -> Self:
        covariance, H = self.covariance, self.covariance.pooled_shape(1)[1]
        vector = conjugate.first_prior(s.count, s.scatter, H, covariance.floor)
        return type(self)(covariance, self.tails, NormalWishart.of(vector, covariance.blocks[1]))

    def learn(self, statistics: Summary) -> Self:
        if self.prior is None:
            return self
        covariance, (G, H) = self.covariance, self.covariance.pooled_shape(len(self.means))
        now = self.means, self.whitener[:G], self.log_norm, self.spread, self.evidence
        vector, new = conjugate.learn(
            statistics.moments, H, self.prior.vector, covariance.floor, now
        )
        if vector is self.prior.vector:
            return self
        return self._with(NormalWishart.of(vector, covariance.blocks[1]), new)

    def predictive(self, statistics: Summary) -> Self:
        """Exact for Gaussians with a full or tied covariance: a Student-t.

        Otherwise it is one Student-t with the predictive scale and the heavier of the two tails.
        """
        (K, D), s = self.means.shape, statistics
        if self.prior is None or not D:
            return self
        nu, b = self.covariance.unpool(self.nu(s.count), K)[:, 0], self.prior.b0 + s.mass
        df = nu + 1 - self.covariance.blocks[1]
        whitener = np.sqrt(df * b / ((b + 1) * nu))[:, None, None, None] * self.whitener
        log_norm = np.log(diagonal(whitener)).sum((1, 2)) - D * LOG_2PI / 2
        df = np.minimum(df, self.tails)
        return replace(self, whitener=whitener, log_norm=log_norm, spread=np.zeros(K), df=df)

    def sweep(
        self,
        batch: Batch,
        constant: Array,
        log_prior: Array | None = None,
        boxes: Array = _NO_BOXES,
        log_levels: Array | None = None,
        logits: Array = _UNWANTED,
        r: Array = _UNWANTED,
    ) -> Sums:
        """The compiled pass, with all else that is in the logits. See `kernels.sweep`."""
        (K, D), d = self.means.shape, self.covariance.blocks[1]
        C = 0 if log_levels is None else batch.scaling.categories
        log_levels = np.zeros((1, padded(K + 1))) if log_levels is None else log_levels
        sums: tuple = np.zeros(K + 1), np.zeros(K), np.zeros((K, D)), np.zeros((K, D, padded(d)))
        sums += (np.zeros(log_levels.shape),)
        matrices = self.whitener.reshape(K, D, d), self.precision.reshape(K, D, d)
        model = map(np.ascontiguousarray, (self.means, *matrices, self.spread, self.df, boxes))
        weights = _NO_WEIGHTS if batch.weights is None else batch.weights
        given: tuple = batch.X, weights, _NO_PRIOR if log_prior is None else frozen(log_prior)
        given += *batch.scaling.arrays, C, constant, *model, log_levels
        tightest = float(EXPANDED_TIGHTNESS * (d <= EXPANDED_COLUMNS))
        given += tightest, *sums, logits, r
        return Sums(sweep(*given), *sums)

    def centred(self, sums: Sums, constant: Array) -> tuple[Summary, float]:
        """The statistics, and the sum of r times the constant and Gaussian parts of the logits."""
        (K, D), mean, scatter = self.means.shape, self.means.copy(), np.zeros(self.whitener.shape)
        shape = K, D, scatter.shape[-1]
        given: tuple = *sums[1:5], constant, self.spread, self.precision.reshape(shape)
        given += self.covariance.floor, mean, scatter.reshape(shape)
        fitted = centre_moments(*given)
        return Summary(sums.weight[:-1], sums.mass, mean, scatter, np.empty((K, 0))), fitted
