"""Categories and atoms: given the component, each is independent, with Dirichlet shares (8)."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.dirichlet import of_sets
from copulavb.components.likelihood import Likelihood
from copulavb.data.rows import Batch

_ALPHA_STEPS = np.exp([0, -0.1, 0.1, -0.7, 0.7, -2.5, 2.5, np.inf])
LEAST_ALPHA, USUAL_ALPHA, MOST_ALPHA = 0.1, 5.0, 1e7
# Nats for an alpha of its own. Without it, any split of the rows gains a little from each column.
RELATED_COST = 1.0
# Rows that a category's prior spreads evenly over its levels, beside alpha. With less than one for
# "yes" and one for "no", the digamma in (8) would drive small probabilities to zero.
EVEN = 2.0


@dataclass(frozen=True)
class Levels:
    """The L levels of all C categories in one list."""

    shares: Array  # (L,): over all rows
    category: Array  # (L,): to which each level belongs, in rising order
    even: float = 0.0  # as `EVEN`

    @cached_property
    def firsts(self) -> Array:
        return np.unique(self.category, return_index=True)[1]

    @cached_property
    def usual_alpha(self) -> Array:
        return np.full(len(self.firsts), USUAL_ALPHA)

    @property
    def arrays(self) -> tuple[Array, Array, float]:
        """As the kernels take them."""
        return self.shares, self.category, float(self.even)

    def totals(self, values: Array) -> Array:
        """Beside each level, the sum over its category."""
        return np.add.reduceat(values, self.firsts, axis=-1).take(self.category, -1)


NO_LEVELS = Levels(np.empty(0), np.empty(0, int))


@kernel
def prior_counts(alpha: Array, overall: Array, category: Array, even: float) -> Array:
    """The a of (8), for each category's alpha."""
    sizes, out = np.zeros(len(alpha)), np.zeros(len(overall))
    for c in category:
        sizes[c] += 1
    for level, c in enumerate(category):
        out[level] = alpha[c] * overall[level] + even / sizes[c]
    return out


@kernel
def update(
    tallies: Array, alpha: Array, overall: Array, category: Array, even: float
) -> tuple[Array, Array]:
    """Each category's term of (8), and E log share."""
    prior = prior_counts(alpha, overall, category, even)
    each, logs = of_sets(prior, tallies, category, len(alpha))
    for c in range(len(alpha)):
        each[c] -= RELATED_COST * (alpha[c] < MOST_ALPHA)
    return each, logs


@kernel
def learn(tallies: Array, alpha: Array, overall: Array, category: Array, even: float) -> Array:
    """The best of some other alphas. An unrelated category drives its own up, and so drops out."""
    C = len(alpha)
    best, most, option = np.zeros(C), np.zeros(C), np.zeros(C)
    for step in _ALPHA_STEPS:
        for c in range(C):
            start = alpha[c] if alpha[c] < MOST_ALPHA else USUAL_ALPHA
            option[c] = min(max(start * step, LEAST_ALPHA), MOST_ALPHA)
        each = update(tallies, option, overall, category, even)[0]
        for c in range(C):
            if step == 1 or each[c] > most[c]:
                best[c], most[c] = option[c], each[c]
    return best


@kernel
def log_shares(tallies: Array, overall: Array, category: Array) -> Array:
    """Of maximum likelihood. A component that has no answers at all takes the `overall` shares."""
    (K, L), out = tallies.shape, np.zeros(tallies.shape)
    for k in range(K):
        totals = np.zeros(L)
        for level in range(L):
            out[k, level] = tallies[k, level] + 1e-100 * overall[level]
            totals[category[level]] += out[k, level]
        for level in range(L):
            out[k, level] = math.log(out[k, level] / totals[category[level]])
    return out


@dataclass(frozen=True)
class Categorical(Likelihood[Array], tag="categorical"):
    """Its statistics are tallies, (K, L): the sum of r over the rows that have each level."""

    levels: Levels
    alpha: Array | None  # (C,)
    log_levels: Array = field(default_factory=partial(np.empty, (0, 0)))  # (K, L)
    evidence: float = 0.0

    def _ticks(self, batch: Batch) -> Array:
        """(n, C): each cell's level, with L for none."""
        return np.nan_to_num(batch.levels, nan=len(self.levels.shares)).astype(int)

    def log_density(self, batch: Batch) -> Array:
        return np.pad(self.log_levels.T, ((0, 1), (0, 0)))[self._ticks(batch)].sum(1)

    def statistics(self, batch: Batch, r: Array) -> Array:
        ticks, L = self._ticks(batch), len(self.levels.shares)
        each = (np.bincount(ticks.ravel(), own.repeat(ticks.shape[1]), L + 1) for own in r.T)
        return np.array(list(each))[:, :L]

    def update(self, statistics: Array) -> Self:
        levels, alpha = self.levels, self.alpha
        if alpha is None:
            logs = log_shares(np.ascontiguousarray(statistics), levels.shares, levels.category)
            return type(self)(levels, None, logs, float(np.vdot(statistics, logs)))
        each, logs = update(np.ascontiguousarray(statistics), alpha, *levels.arrays)
        return type(self)(levels, alpha, logs, float(each.sum()))

    def bound(self) -> float:
        return self.evidence

    @property
    def n_parameters(self) -> int:
        return self.log_levels.size - len(self.log_levels) * len(self.levels.firsts)

    def sample(self, k: int, n: int, rng: np.random.Generator) -> Array:
        """Level numbers, (n, C)."""
        firsts, out = self.levels.firsts, np.empty((n, len(self.levels.firsts)), int)
        for c, logs in enumerate(np.split(self.log_levels[k], firsts)[1:]):
            out[:, c] = firsts[c] + rng.choice(len(logs), n, p=softmax(logs))
        return out

    def learn(self, statistics: Array) -> Self:
        if self.alpha is None:
            return self
        alpha = learn(np.ascontiguousarray(statistics), self.alpha, *self.levels.arrays)
        return type(self)(self.levels, alpha).update(statistics)

    def predictive(self, statistics: Array) -> Self:
        if self.alpha is None:
            return self
        counts = prior_counts(self.alpha, *self.levels.arrays) + statistics
        return replace(self, log_levels=np.log(counts / self.levels.totals(counts)))
