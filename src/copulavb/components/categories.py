"""Categories: given the component, each is independent, with Dirichlet level probabilities (14)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln

from copulavb.arrays import Array

_ALPHA_STEPS = np.exp([0, -0.1, 0.1, -0.7, 0.7, -2.5, 2.5, np.inf])[:, None]
LEAST_ALPHA, USUAL_ALPHA, MOST_ALPHA = 0.1, 5.0, 1e7
# Nats for an alpha of its own. Without it, any split of the rows gains a little from each column.
RELATED_COST = 1.0


@dataclass(frozen=True)
class Levels:
    """The L levels of all C categories in one list. Tallies are (K, L), and alpha is (C,)."""

    shares: Array  # (L,): over all rows
    category: Array  # (L,): to which each level belongs, in rising order

    @cached_property
    def _firsts(self) -> Array:
        return np.unique(self.category, return_index=True)[1]

    @property
    def count(self) -> int:
        return len(self._firsts)

    def totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self._firsts, axis=-1)

    def _posterior(self, alpha: Array, tallies: Array) -> tuple[Array, Array]:
        counts = alpha[self.category] * self.shares + tallies
        return counts, self.totals(counts)

    def expected_logs(self, alpha: Array, tallies: Array) -> Array:
        """E log p(level | component), (K, L)."""
        counts, totals = self._posterior(alpha, tallies)
        return digamma(counts) - digamma(totals)[:, self.category]

    def probabilities(self, alpha: Array, tallies: Array) -> Array:
        counts, totals = self._posterior(alpha, tallies)
        return counts / totals[:, self.category]

    def evidence(self, alpha: Array, tallies: Array) -> Array:
        """Each category's part of the bound, (..., C), for alpha of shape (..., C)."""
        prior = (alpha[..., self.category] * self.shares)[..., None, :]
        levels = (gammaln(prior + tallies) - gammaln(prior)).sum(-2)
        totals = gammaln(alpha[..., None, :] + self.totals(tallies)).sum(-2)
        cost = RELATED_COST * (alpha < MOST_ALPHA)
        return self.totals(levels) - totals + len(tallies) * gammaln(alpha) - cost

    def best_alpha(self, alpha: Array, tallies: Array) -> Array:
        """A step up the bound. An unrelated category drives its alpha up, and so drops out."""
        options = np.where(alpha < MOST_ALPHA, alpha, USUAL_ALPHA) * _ALPHA_STEPS
        options = options.clip(LEAST_ALPHA, MOST_ALPHA)
        return options[self.evidence(options, tallies).argmax(0), np.arange(len(alpha))]


NO_LEVELS = Levels(np.empty(0), np.empty(0, int))
