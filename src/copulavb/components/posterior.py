"""The conjugate update (1), its expectations (2) and the bound (3), in scaled units (m0 = 0)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln

from copulavb.arrays import Array
from copulavb.components.family import Family, diagonal, outer, whitening
from copulavb.components.passes import Terms
from copulavb.components.summary import Summary

LOG_PI, LOG_2PI = np.log(np.pi), np.log(2 * np.pi)


@dataclass(frozen=True)
class Prior:
    """pi ~ Dirichlet(a0), Lambda ~ Wishart(nu0, (nu0 diag C)^-1), mu ~ N(0, (b0 Lambda)^-1).

    The share of outliers, if there is a background, is uniform on (0, 1).
    """

    a0: float
    b0: float
    nu0: float
    C: Array  # (B, d), or (1, 1) for spherical components: the typical variances


def data_scatter(family: Family, b0: float, summary: Summary) -> Array:
    """Psi - Psi0 of (1), pooled."""
    pull = (b0 * summary.mass / (b0 + summary.mass))[:, None, None, None]
    return family.pool(summary.scatter + pull * outer(summary.mean, family.blocks))


def wishart_evidence(
    nu0: Array | float, nu: Array, log_det0: Array, log_det: Array, d: int
) -> Array:
    """log of the ratio of two Wishart normalisers, for each pooled block: the end of (3)."""
    i = np.arange(d)
    gammas = gammaln((nu[..., None] - i) / 2) - gammaln((np.asarray(nu0)[..., None] - i) / 2)
    return gammas.sum(-1) + (nu0 * log_det0 - nu * log_det) / 2


class Posterior:
    """q(pi, mu, Lambda) given a summary. Immutable; what derives from it is computed on demand."""

    def __init__(self, family: Family, prior: Prior, summary: Summary) -> None:
        self.family, self.prior, self.summary = family, prior, summary
        self.K, self.D = summary.mean.shape
        # (1)
        self.a = prior.a0 + summary.count
        self.b = prior.b0 + summary.mass
        self.m = (summary.mass / self.b)[:, None] * summary.mean
        self.nu = prior.nu0 + family.pool_counts(summary.count)
        self.Psi = data_scatter(family, prior.b0, summary)
        diagonal(self.Psi)[...] += prior.nu0 * prior.C
        diagonal(self.Psi)[...] *= 1 + 1e-13  # keeps it definite beside one enormous row
        self.whitener, self.log_det = whitening(self.Psi)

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
    def _shares(self) -> Array:
        """Beta parameters of the shares of rows in the components and in the background."""
        return np.array([1 + self.summary.count.sum(), 1 + self.summary.outliers])

    @cached_property
    def terms(self) -> Terms:
        """(2)."""
        family, K, D = self.family, self.K, self.D
        d = family.blocks[1]
        log_det = digamma((self.nu[..., None] - np.arange(d)) / 2).sum(-1) - self.log_det
        log_norm = (family.unpool(log_det, K).sum(1) - D * LOG_PI) / 2
        whitener = family.unpool(np.sqrt(self.nu)[..., None, None] * self.whitener, K)
        spread = D / self.b + (whitener**2).sum(2).reshape(K, D) @ family.noise
        log_weights = digamma(self.a) - digamma(self.a.sum())
        shares = (0.0, 0.0)
        if family.has_background:
            shares = tuple(digamma(self._shares) - digamma(self._shares.sum()))
        df = np.full(K, family.df, dtype=float)
        return Terms(family, log_weights, log_norm, self.m, whitener, spread, df, shares)

    @cached_property
    def component_bound(self) -> float:
        """The last line of (3), with the outliers' share: all but the labels' and local parts."""
        prior, family = self.prior, self.family
        log_det0 = np.log(prior.nu0 * prior.C).sum(-1)
        bound = wishart_evidence(prior.nu0, self.nu, log_det0, self.log_det, family.blocks[1]).sum()
        bound += self.D / 2 * (np.log(prior.b0 / self.b) - self.summary.count * LOG_PI).sum()
        if family.has_background:
            bound += gammaln(self._shares).sum() - gammaln(self._shares.sum())
        return float(bound)

    @cached_property
    def objective(self) -> float:
        """(3) for independent rows, without the constant that `Rows.log_jacobian` holds."""
        a0, K = self.prior.a0, self.K
        labels = gammaln(K * a0) - gammaln(self.a.sum()) + gammaln(self.a).sum() - K * gammaln(a0)
        return self.summary.local + float(labels) + self.component_bound

    @cached_property
    def divergence(self) -> float:
        """KL(q || prior) of all the parameters but pi, as (9) subtracts it."""
        s, terms = self.summary, self.terms
        about_m = s.scatter + s.mass[:, None, None, None] * outer(
            s.mean - self.m, self.family.blocks
        )
        distances = np.vdot(terms.precision, about_m) + s.mass @ (self.D / self.b)
        expected = np.append(s.count, s.outliers) @ terms.offset(weighted=False) - distances / 2
        return float(expected) - self.component_bound

    @cached_property
    def predictive(self) -> Terms:
        """Terms whose logsumexp is the posterior predictive density.

        It is exact for Gaussian components with a full or tied covariance: a Student-t. Otherwise
        it is one Student-t with the predictive scale and the heavier of the two tails.
        """
        family, K, D = self.family, self.K, self.D
        d = family.blocks[1]
        df = family.unpool(self.nu, K)[:, 0] + 1 - d
        stretch = np.sqrt(df * self.b / (self.b + 1))
        whitener = stretch[:, None, None, None] * family.unpool(self.whitener, K)
        log_norm = np.log(diagonal(whitener)).sum((1, 2)) - D * LOG_2PI / 2
        shares = (0.0, 0.0)
        if family.has_background:
            shares = tuple(np.log(self._shares / self._shares.sum()))
        df = np.minimum(df, family.df)
        log_weights = np.log(self.weights)
        return Terms(family, log_weights, log_norm, self.m, whitener, np.zeros(K), df, shares)
