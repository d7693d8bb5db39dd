"""q of all the components' parameters and of their weights, and the bound (3)."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from copulavb.arrays import Array
from copulavb.components import dirichlet
from copulavb.components.background import Background
from copulavb.components.categorical import Categorical
from copulavb.components.family import Family
from copulavb.components.gaussian import Gaussian, NormalWishart
from copulavb.components.likelihood import ColumnLikelihood
from copulavb.components.summary import Summary
from copulavb.components.terms import Terms


class Likelihoods(NamedTuple):
    gaussian: Gaussian
    categorical: Categorical
    others: tuple[ColumnLikelihood, ...]

    def each(self, method: str, summary: Summary) -> "Likelihoods":
        """After `update`, `learn` or `predictive`, each with its own statistics."""
        gaussian, categorical, others = self
        if summary.tallies.size:
            categorical = getattr(categorical, method)(summary.tallies)
        if others:
            others = tuple(
                getattr(o, method)(s) for o, s in zip(others, summary.others, strict=True)
            )
        return Likelihoods(getattr(gaussian, method)(summary), categorical, others)


class Learned(NamedTuple):
    """The priors as the compiled optimiser leaves them."""

    vector: Array  # the Normal-Wishart, or the axes of maximum likelihood
    alpha: Array


class Posterior:
    """Given a summary, and likelihoods that hold the `priors`. Immutable.

    The weights are Dirichlet(a0), and the share of any outliers is uniform. If `a0` is None there
    is no prior, and this is the point estimate of EM's M step. With no `priors` they are learned
    from the summary. All is worked out on first use, since most of a search's fits are never used.
    """

    def __init__(
        self,
        family: Family,
        a0: float | None,
        priors: Likelihoods | Learned | None,
        summary: Summary,
    ) -> None:
        self.family, self.a0, self.priors, self.summary = family, a0, priors, summary
        self.K, self.D = summary.mean.shape

    @classmethod
    def exactly(
        cls, family: Family, a0: float | None, likelihoods: Likelihoods, summary: Summary
    ) -> Self:
        """For likelihoods that need no update."""
        q = cls(family, a0, likelihoods, summary)
        q.likelihoods = likelihoods
        return q

    @cached_property
    def likelihoods(self) -> Likelihoods:
        """Updated from the summary."""
        family, priors, s, bayesian = self.family, self.priors, self.summary, self.a0 is not None
        if not isinstance(priors, Likelihoods):
            gaussian, d = Gaussian(family.covariance, family.df, None), family.covariance.blocks[1]
            if priors is None:
                gaussian = gaussian.with_first_prior(s) if bayesian else gaussian
            elif bayesian:
                gaussian = replace(gaussian, prior=NormalWishart.of(priors.vector, d))
            else:
                gaussian = replace(gaussian, axes=priors.vector.reshape(-1, d, d))
            alpha = priors.alpha if priors else family.levels.usual_alpha
            priors = Likelihoods(
                gaussian, Categorical(family.levels, alpha if bayesian else None), family.others
            )
        updated = priors.each("update", s)
        self.priors = updated = updated if self.priors else updated.each("learn", s)
        return updated

    @property
    def gaussian(self) -> Gaussian:
        return self.likelihoods.gaussian

    @property
    def categorical(self) -> Categorical:
        return self.likelihoods.categorical

    @cached_property
    def component_bound(self) -> float:
        """All of (3) but the labels' and the local parts."""
        gaussian, categorical, others = self.likelihoods
        bound = gaussian.bound() + categorical.bound() + sum(other.bound() for other in others)
        if self.a0 is not None and self.family.has_background:
            bound += dirichlet.symmetric(1.0, self._inside_and_outside)[0]
        return bound

    def updated(self, summary: Summary) -> "Posterior":
        return Posterior(self.family, self.a0, self.priors or self.likelihoods, summary)

    def learned(self) -> "Posterior":
        """After one step on each likelihood's prior. The bound never falls."""
        likelihoods = self.likelihoods.each("learn", self.summary)
        return Posterior.exactly(self.family, self.a0, likelihoods, self.summary)

    def recast(self, family: Family, summary: Summary) -> "Posterior":
        """With other tails or another background, under the same priors."""
        priors = self.priors or self.likelihoods
        if isinstance(priors, Learned):
            return Posterior(family, self.a0, priors, summary)
        gaussian = Gaussian(family.covariance, family.df, priors.gaussian.prior)
        return Posterior(family, self.a0, priors._replace(gaussian=gaussian), summary)

    @property
    def weights_bound(self) -> float:
        """The labels' part of (3), where the weights alone draw them."""
        assert self.a0 is not None
        return dirichlet.symmetric(self.a0, self.summary.count)[0]

    @cached_property
    def objective(self) -> float:
        """(3) for independent rows, without the margins' Jacobian.

        For EM it is the log-likelihood before this M step, which is what the pass measured.
        """
        if self.a0 is None:
            return self.summary.evidence
        return self.summary.local + self.weights_bound + self.component_bound

    @property
    def n_parameters(self) -> int:
        """Of the likelihoods."""
        gaussian, categorical, others = self.likelihoods
        further = sum(other.n_parameters for other in others)
        return gaussian.n_parameters + categorical.n_parameters + further

    @property
    def a(self) -> Array:
        return self.summary.count + (1e-12 if self.a0 is None else self.a0)

    @property
    def weights(self) -> Array:
        return self.a / self.a.sum()

    @property
    def _inside_and_outside(self) -> Array:
        return np.array([sum(self.summary.count.tolist()), self.summary.outliers])

    @cached_property
    def terms(self) -> Terms:
        """Of (2)."""
        return self._terms(self.likelihoods, expected=self.a0 is not None)

    @cached_property
    def predictive(self) -> Terms:
        """Terms whose logsumexp is the posterior predictive density."""
        return self._terms(self.likelihoods.each("predictive", self.summary), expected=False)

    def _terms(self, likelihoods: Likelihoods, expected: bool) -> Terms:
        logs = dirichlet.expected_logs if expected else lambda a: np.log(a / a.sum())
        (gaussian, categorical, others), family, shares = likelihoods, self.family, (0.0, 0.0)
        if family.has_background:
            shares = tuple(logs(1 + self._inside_and_outside).tolist())
        background = Background(family.boxes, family.others)
        return Terms(logs(self.a), gaussian, categorical, background, others, shares)


def first_posterior(family: Family, summary: Summary, a0: float | None = 1.0) -> Posterior:
    """The posterior of a start, under priors learned from that start. With no `a0`, it has none."""
    return Posterior(family, None if a0 is None else float(a0), None, summary)


def posterior_of(terms: Terms, summary: Summary, a0: float | None) -> Posterior:
    """The one that gave these terms."""
    likelihoods = Likelihoods(terms.gaussian, terms.categorical, terms.others)
    return Posterior(terms.family, a0, likelihoods, summary)
