"""Shares with a Dirichlet prior: of components, outliers, levels, groups and transitions."""

import numpy as np
from scipy.special import digamma, gammaln

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.gammas import gammas, room_for


@kernel
def of_sets(prior: Array, counts: Array, sets: Array, C: int) -> tuple[Array, Array]:
    """For each set, log B(prior + counts) - log B(prior) over all rows. And E log share, (G, L).

    Each of the G rows of `counts` lists C sets of shares, and `sets` says to which each belongs.
    """
    (G, L), evidence, logs = counts.shape, np.zeros(C), np.zeros(counts.shape)
    A = room_for((G + 1) * (L + C))  # each row's shares and totals, and the prior's last
    for g in range(G + 1):
        for level in range(L):
            A[0, g * (L + C) + level] = a = prior[level] + (counts[g, level] if g < G else 0.0)
            A[0, g * (L + C) + L + sets[level]] += a
    gammas(A)
    for g in range(G):
        own, before = g * (L + C), G * (L + C)
        for level in range(L):
            evidence[sets[level]] += A[0, own + level] - A[0, before + level]
            logs[g, level] = A[1, own + level] - A[1, own + L + sets[level]]
        for c in range(C):
            evidence[c] -= A[0, own + L + c] - A[0, before + L + c]
    return evidence, logs


@kernel
def symmetric(a0: float, count: Array) -> tuple[float, Array]:
    """The same of one set of counts, with the prior count a0 for each."""
    K = len(count)
    prior, counts = np.zeros(K), np.zeros((1, K))
    for k in range(K):
        prior[k], counts[0, k] = a0, count[k]
    evidence, logs = of_sets(prior, counts, np.zeros(K, np.int64), 1)
    return evidence[0], logs[0]


def evidence(priors: Array, counts: Array) -> Array:
    """(A,): of all the rows of `counts` under each row of `priors`, where a row is one set."""
    counts, sets = np.array(counts, order="C"), np.zeros(counts.shape[1], np.int64)
    return np.array([of_sets(prior.copy(), counts, sets, 1)[0][0] for prior in priors])


def evidence_by_row(priors: Array, counts: Array) -> Array:
    """(G,): of each row of `counts` under its own prior."""
    G, L = counts.shape
    return of_sets(priors.flatten(), counts.flatten()[None], np.arange(G).repeat(L), G)[0]


def log_rising(priors: Array, counts: Array) -> Array:
    """For each prior, the sum of the evidence's terms log Gamma(prior + count) / Gamma(prior)."""
    return (gammaln(priors[..., None] + counts) - gammaln(priors)[..., None]).sum(-1)


def expected_logs(posterior: Array) -> Array:
    """E log share, along the last axis."""
    return digamma(posterior) - digamma(posterior.sum(-1, keepdims=True))
