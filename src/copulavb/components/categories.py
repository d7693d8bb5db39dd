"""Categories: given the component, each is independent, with Dirichlet level probabilities (14)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma

from copulavb.arrays import Array
from copulavb.compiling import kernel

_ALPHA_STEPS = np.exp([0, -0.1, 0.1, -0.7, 0.7, -2.5, 2.5, np.inf])[:, None]
LEAST_ALPHA, USUAL_ALPHA, MOST_ALPHA = 0.1, 5.0, 1e7
# Nats for an alpha of its own. Without it, any split of the rows gains a little from each column.
RELATED_COST = 1.0
# Rows that a category's prior spreads evenly over its levels, beside alpha. With less than one for
# "yes" and one for "no", the digamma in (14) would drive small probabilities to zero.
EVEN = 2.0


@dataclass(frozen=True)
class Levels:
    """The L levels of all C categories in one list. Tallies are (K, L), and alpha is (C,)."""

    shares: Array  # (L,): over all rows
    category: Array  # (L,): to which each level belongs, in rising order
    even: float = 0.0  # as `EVEN`

    @cached_property
    def _firsts(self) -> Array:
        return np.unique(self.category, return_index=True)[1]

    @property
    def count(self) -> int:
        return len(self._firsts)

    @cached_property
    def _base(self) -> Array:
        return self.even / np.bincount(self.category)[self.category]

    def totals(self, values: Array) -> Array:
        return np.add.reduceat(values, self._firsts, axis=-1)

    def _posterior(self, alpha: Array, tallies: Array) -> tuple[Array, Array]:
        counts = alpha[self.category] * self.shares + self._base + tallies
        return counts, self.totals(counts)

    def expected_logs(self, alpha: Array, tallies: Array) -> Array:
        """E log p(level | component), (K, L)."""
        counts, totals = self._posterior(alpha, tallies)
        return digamma(counts) - digamma(totals)[:, self.category]

    def probabilities(self, alpha: Array, tallies: Array) -> Array:
        counts, totals = self._posterior(alpha, tallies)
        return counts / totals[:, self.category]

    def evidence(self, alpha: Array, tallies: Array) -> float:
        """The categories' part of the bound."""
        return float(_evidence(alpha[None], tallies, self.shares, self._base, self._firsts).sum())

    def best_alpha(self, alpha: Array, tallies: Array) -> Array:
        """A step up the bound. An unrelated category drives its alpha up, and so drops out."""
        options = np.where(alpha < MOST_ALPHA, alpha, USUAL_ALPHA) * _ALPHA_STEPS
        options = options.clip(LEAST_ALPHA, MOST_ALPHA)
        best = _evidence(options, tallies, self.shares, self._base, self._firsts).argmax(0)
        return options[best, np.arange(len(alpha))]


@kernel
def _evidence(alphas: Array, tallies: Array, shares: Array, base: Array, firsts: Array) -> Array:
    """Each category's term of (14), for each row of `alphas`."""
    (K, L), out = tallies.shape, np.empty(alphas.shape)
    for i in range(len(alphas)):
        for c in range(len(firsts)):
            alpha, end = alphas[i, c], firsts[c + 1] if c + 1 < len(firsts) else L
            bound, prior = -RELATED_COST * (alpha < MOST_ALPHA), alpha
            for level in range(firsts[c], end):
                bound -= K * math.lgamma(alpha * shares[level] + base[level])
                prior += base[level]
            for k in range(K):
                total = prior
                for level in range(firsts[c], end):
                    total += tallies[k, level]
                    bound += math.lgamma(alpha * shares[level] + base[level] + tallies[k, level])
                bound += math.lgamma(prior) - math.lgamma(total)
            out[i, c] = bound
    return out


NO_LEVELS = Levels(np.empty(0), np.empty(0, int))
