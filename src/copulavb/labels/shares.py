"""Each group's own shares of the clusters, (16): Dirichlet(c times the overall shares)."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, softmax

from copulavb.arrays import Array
from copulavb.data.layout import sums_by_group
from copulavb.data.shards import Shards

CONCENTRATIONS = 10.0 ** np.arange(-1.5, 5.1, 0.5)  # the choices for c
ROUNDS = 15


def evidence(prior: Array, counts: Array) -> Array:
    """log p(labels) for each row of `counts`, whose shares are drawn from Dirichlet(prior)."""
    total = prior.sum(-1)
    each = (gammaln(prior + counts) - gammaln(prior)).sum(-1)
    return each + gammaln(total) - gammaln(total + counts.sum(-1))


def expected_logs(posterior: Array) -> Array:
    return digamma(posterior) - digamma(posterior.sum(-1, keepdims=True))


def best_prior(counts: Array) -> Array:
    """(K,), for the counts (G, K) of each cluster in each group."""
    shares = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1])
    options = CONCENTRATIONS[:, None] * shares
    return options[evidence(options[:, None], counts).sum(1).argmax()]


@dataclass(frozen=True)
class Shares:
    """For groups without positions. `densities` are log p(row | cluster), (N, K)."""

    prior: Array  # (K,)
    counts: Array  # (G, K), of the fitted groups

    def memberships(self, densities: Array, groups: Array, fitted: Array) -> Array:
        """`fitted` has each group's number in the fit, or -1 if its own rows must tell."""
        counts = self.counts[fitted]
        if fitted.min() < 0:
            rows, own = Grouped(densities, groups, np.ones(len(groups))), None
            for _ in range(ROUNDS):
                own = _round(self.prior, rows, own)
            counts[fitted < 0] = own.counts[fitted < 0]  # type: ignore[union-attr]
        return softmax(densities + np.log(self.prior + counts)[groups], axis=1)


class Grouped(NamedTuple):
    densities: Array
    groups: Array
    weights: Array


class Tally(NamedTuple):
    r: Array  # (N, K)
    counts: Array  # (G, K)


def _round(prior: Array, rows: Grouped, before: Tally | None) -> Tally:
    """Each row is judged by the counts of the others, or a small group would confirm itself."""
    others: Array | float = 0.0
    if before is not None:
        own = np.minimum(rows.weights, 1)[:, None] * before.r
        others = np.maximum(before.counts[rows.groups] - own, 0)
    r = softmax(rows.densities + np.log(prior + others), axis=1)
    return Tally(r, sums_by_group(rows.groups, rows.weights, r))


def shares_of(shards: Shards, rows: list, prior: Array) -> Shares:
    """`rows` has each shard's `Grouped`. The prior is learned, starting from this one."""
    tallies: list = [None] * len(shards)
    for _ in range(ROUNDS):
        tallies = shards.kept(shards.each(partial(_round, prior), rows, tallies))
        counts = np.concatenate(shards.fetch(attrgetter("counts"), tallies))
        prior = best_prior(counts)
    return Shares(prior, counts)
