"""The conjugate update (1), its expectations (2) and the bound (3), in scaled units (m0 = 0)."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import digamma

from copulavb.arrays import Array
from copulavb.components import conjugate
from copulavb.components.family import Family, diagonal
from copulavb.components.kernels import LOG_2PI
from copulavb.components.passes import Terms
from copulavb.components.summary import Summary


@dataclass(frozen=True)
class Prior:
    """pi ~ Dirichlet(a0), Lambda ~ Wishart(nu0, (nu0 diag C)^-1), mu ~ N(0, (b0 Lambda)^-1).

    The share of outliers, if there is a background, is uniform on (0, 1).
    """

    a0: float
    b0: float
    nu0: float
    C: Array  # (B, d), or (1, 1) for spherical components: the typical variances
    alpha: Array = field(default_factory=lambda: np.empty(0))  # of (14), for each category


def data_scatter(family: Family, b0: float, s: Summary) -> Array:
    """Psi - Psi0 of (1), pooled."""
    return conjugate.pool_scatter(s.mass, s.mean, s.scatter, b0, *family.pooled_shape(len(s.mass)))


class Posterior:
    """q(pi, mu, Lambda) given a summary. Immutable; what derives from it is computed on demand."""

    def __init__(self, family: Family, prior: Prior, summary: Summary) -> None:
        self.family, self.prior, self.summary = family, prior, summary
        self.K, self.D = summary.mean.shape
        # (1)
        self.a, self.b = prior.a0 + summary.count, prior.b0 + summary.mass
        given: tuple = (*summary.arrays[:4], *family.pooled_shape(self.K))
        given += prior.a0, prior.b0, prior.nu0, prior.C
        self.m, self.Psi, self.nu, self.whitener, self.log_det, bound, labels = conjugate.update(
            *given
        )
        if math.isnan(bound):
            raise np.linalg.LinAlgError("A component's covariance is not positive definite.")
        if family.has_background:
            inside, outside = self._shares
            bound += math.lgamma(inside) + math.lgamma(outside) - math.lgamma(inside + outside)
        if len(prior.alpha):
            bound += family.levels.evidence(prior.alpha, summary.tallies)
        self.component_bound: float = bound  # all of (3) but the labels' and the local parts
        # (3) for independent rows, without the margins' Jacobian
        self.objective: float = summary.local + labels + bound

    def updated(self, summary: Summary) -> "Posterior":
        return Posterior(self.family, self.prior, summary)

    @property
    def weights(self) -> Array:
        return self.a / self.a.sum()

    @property
    def covariances(self) -> Array:
        """The inverse of E Lambda, (K, B, d, d)."""
        return self.family.unpool(self.Psi / self.nu[..., None, None], self.K)

    @property
    def _shares(self) -> tuple[float, float]:
        """Beta parameters of the shares of rows in the components and in the background."""
        return 1 + sum(self.summary.count.tolist()), 1 + self.summary.outliers

    @cached_property
    def terms(self) -> Terms:
        """(2)."""
        family, log_levels, shares = self.family, self.summary.tallies, (0.0, 0.0)
        log_weights, log_norm, whitener, spread = conjugate.expectations(
            self.a, self.b, self.nu, self.whitener, self.log_det, family.blocks[0], family.blur
        )
        if len(self.prior.alpha):
            log_levels = family.levels.expected_logs(self.prior.alpha, self.summary.tallies)
        if family.has_background:
            inside, outside = self._shares
            shares = digamma(inside) - (both := digamma(inside + outside)), digamma(outside) - both
        gaussian = log_norm, self.m, whitener, spread
        return Terms(family, log_weights, *gaussian, np.full(self.K, family.df), log_levels, shares)

    @cached_property
    def predictive(self) -> Terms:
        """Terms whose logsumexp is the posterior predictive density.

        It is exact for Gaussian components with a full or tied covariance: a Student-t. Otherwise
        it is one Student-t with the predictive scale and the heavier of the two tails.
        """
        family, K, D = self.family, self.K, self.D
        df = family.unpool(self.nu, K)[:, 0] + 1 - family.blocks[1] if D else self.a
        stretch = np.sqrt(df * self.b / (self.b + 1))
        whitener = stretch[:, None, None, None] * family.unpool(self.whitener, K)
        log_norm = np.log(diagonal(whitener)).sum((1, 2)) - D * LOG_2PI / 2
        log_levels, shares = self.summary.tallies, (0.0, 0.0)
        if len(self.prior.alpha):
            log_levels = np.log(family.levels.probabilities(self.prior.alpha, self.summary.tallies))
        if family.has_background:
            shares = tuple(np.log(self._shares) - np.log(sum(self._shares)))
        gaussian = log_norm, self.m, whitener, np.zeros(K)
        df = np.minimum(df, family.df)
        return Terms(family, np.log(self.weights), *gaussian, df, log_levels, shares)
