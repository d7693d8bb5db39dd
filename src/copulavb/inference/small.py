"""The optimiser's steps on a small table, compiled, since there Python would take most of the time.

They call the kernels that the likelihoods call, on a summary that is one vector.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components import categorical, conjugate, dirichlet
from copulavb.components.decomposition import constrained
from copulavb.components.expanded import Expanded, expanded, stray_densities, sweep_expanded
from copulavb.components.gaussian import EXPANDED_TIGHTNESS
from copulavb.components.kernels import centre_moments
from copulavb.components.lanes import buffer, multiply, whole_vectors
from copulavb.components.monomials import loses_digits
from copulavb.components.posterior import Learned, Posterior
from copulavb.components.summary import Summary
from copulavb.data.rows import Rows
from copulavb.inference.squarem import squarem


class Mixture(NamedTuple):
    """All that stays fixed. Of the last two one is None, so that only the other is compiled."""

    sizes: tuple[int, int, int, int]  # K, D, d, and the scatters: K, or 1 if they are pooled
    floor: Array
    tails: float
    background: bool
    tightest: float  # the limit for monomials
    levels: tuple[Array, Array, float]
    conjugacy: Any  # a0, and the pooled shape (G, H)
    constraints: Any  # of maximum likelihood


class Point(NamedTuple):
    """A posterior."""

    x: Array  # the summary's arrays, end to end
    totals: tuple[float, float, float]  # its outliers, local part and evidence
    prior: Array  # the Normal-Wishart, or the axes of maximum likelihood
    alpha: Array
    fitted: conjugate.Fitted
    constant: Array
    log_levels: Array  # (K + 1, L)
    objective: float  # NaN if a covariance is not positive definite


Passes = tuple[Expanded, Array, Mixture]  # with the background's densities
State = tuple[Array, Array, Point]  # with the two summaries before

TIGHTEST = 1e10
LONGEST_NS = 2e6  # of a pass, past which threads gain more than Python costs
_NONE = np.empty(0)


def can_pool(q: Posterior) -> bool:
    kind = q.family.covariance_type
    return q.a0 is not None and q.D > 1 and (kind == "tied" or (kind == "full" and q.K == 1))


def begun(rows: Rows, q: Posterior, pooled: bool, nats: float) -> tuple[Passes, tuple] | None:
    """The arguments of `first_point`, unless the table is large or the model is not compiled."""
    family, s, priors = q.family, q.summary, q.priors
    if type(rows) is not Rows or rows.sides or family.others or not (n := len(rows)):
        return None
    if q.a0 is None and (family.df < np.inf or family.has_background):
        return None
    covariance, levels, (K, D) = family.covariance, family.levels, s.mean.shape
    d, L = covariance.blocks[1], len(levels.shares)
    cost = K * (2 + (D if pooled else D * d // 2) // 30) + D * d // 30 + L
    if not (rows.few(cost, LONGEST_NS) and (own := expanded(rows, 0 if pooled else d, L))):
        return None
    scatter = np.add.reduce(s.scatter) if pooled and K > 1 else s.scatter
    x = np.concatenate((s.count, s.mass, s.mean, scatter, s.tallies), axis=None)
    prior, alpha = _NONE, levels.usual_alpha
    if isinstance(priors, Learned):
        prior, alpha = priors
    elif priors and q.a0 is None:
        prior = priors.gaussian.axes
    elif priors:
        prior, alpha = priors.gaussian.prior.vector, priors.categorical.alpha  # type: ignore
    if q.a0 is None:
        prior = covariance.first_axes(s.scatter, prior.reshape(-1, d, d)).ravel()
    kinds = (
        (None, covariance.constraints)
        if q.a0 is None
        else ((q.a0, *covariance.pooled_shape(K)), None)
    )
    # A rough optimisation can spare more digits: a row's error stays under a hundredth of its part.
    tightest = float(max(min(1e14 * nats / n, TIGHTEST), EXPANDED_TIGHTNESS))
    sizes = K, D, d, 1 if pooled else K
    mixture = Mixture(
        sizes,
        family.floor,
        float(family.df),
        family.has_background,
        tightest,
        levels.arrays,
        *kinds,
    )
    start = x, (float(s.outliers), float(s.local), float(s.evidence)), prior, alpha, priors is None
    return (own, stray_densities(rows, family.boxes), mixture), start


def posterior_at(like: Posterior, x: Array, totals: tuple, prior: Array, alpha: Array) -> Posterior:
    """A pooled scatter is shared out by the counts, which changes no tied fit."""
    family, (K, B, d, _), D = like.family, like.summary.scatter.shape, like.D
    middle, end = K * (2 + D), len(x) - like.summary.tallies.size
    count, scatter = x[:K], x[middle:end]
    if len(scatter) < K * D * d:
        scatter = np.dot(count[:, None], scatter[None] / (sum(count.tolist()) + 1e-300))
    arrays = count, x[K : 2 * K], x[2 * K : middle].reshape(K, D), scatter.reshape(K, B, d, d)
    summary = Summary(*arrays, x[end:].reshape(like.summary.tallies.shape), (), *totals)
    return Posterior(family, like.a0, Learned(prior, alpha), summary)


@kernel
def _moments(x: Array, sizes: tuple) -> tuple[tuple, Array]:
    """Views of the Gaussians' statistics, and of the tallies."""
    K, D, d, G = sizes
    middle, end = K * (2 + D), K * (2 + D) + G * D * d
    mean, scatter = x[2 * K : middle].reshape(K, D), x[middle:end].reshape(G, D // d, d, d)
    return (x[:K], x[K : 2 * K], mean, scatter), x[end:].reshape(K, (len(x) - end) // K)


@kernel
def _point(
    mixture: Mixture,
    x: Array,
    totals: tuple,
    prior: Array,
    alpha: Array,
    fitted: tuple,
    logs: tuple,
    objective: float,
) -> Point:
    """From the log weights, the log shares of inliers and outliers, and the levels' logs."""
    (weights, shares, levels), K, overall = logs, mixture.sizes[0], mixture.levels[0]
    constant, table = np.zeros(K + 1), np.zeros((K + 1, len(overall)))
    for k in range(K):
        constant[k] = fitted[2][k] + weights[k] + shares[0]
        for level in range(len(overall)):
            table[k, level] = levels[k, level]
    constant[K] = shares[1]
    for level in range(len(overall) if mixture.background else 0):
        table[K, level] = math.log(overall[level])
    return Point(x, totals, prior, alpha, fitted, constant, table, objective)


@kernel
def _bayesian(
    mixture: Mixture, x: Array, totals: tuple, prior: Array, alpha: Array, fitted: tuple
) -> Point:
    """(3), given the Gaussians' part."""
    (moments, tallies), (overall, category, even) = _moments(x, mixture.sizes), mixture.levels
    bound, weights = dirichlet.symmetric(mixture.conjugacy[0], moments[0])
    shares, levels = np.zeros(2), tallies
    if mixture.background:
        shares[1] = totals[0]
        for count in moments[0]:
            shares[0] += count
        own, shares = dirichlet.symmetric(1.0, shares)
        bound += own
    if len(alpha):
        each, levels = categorical.update(tallies, alpha, overall, category, even)
        for own in each:
            bound += own
    logs = weights, shares, levels
    return _point(mixture, x, totals, prior, alpha, fitted, logs, totals[1] + bound + fitted[4])


@kernel
def _most_likely(mixture: Mixture, x: Array, totals: tuple, before: Array, alpha: Array) -> Point:
    (K, D, d, _), (overall, category, _) = mixture.sizes, mixture.levels
    ((count, _, mean, scatter), tallies), prior = _moments(x, mixture.sizes), before.copy()
    (equal_volume, shape), axes = mixture.constraints, prior.reshape(len(prior) // d**2, d, d)
    own = constrained(scatter.reshape(K, D, d), count, mixture.floor, equal_volume, shape, axes)
    W, log_norm = conjugate.whitening(own.reshape(scatter.shape))
    weights, total, objective = np.zeros(K), 0.0, totals[2]
    for k in range(K):
        total += count[k] + 1e-12
    for k in range(K):
        weights[k] = math.log((count[k] + 1e-12) / total)
        objective = objective if math.isfinite(weights[k] + log_norm[k]) else math.nan
    logs = weights, np.zeros(2), categorical.log_shares(tallies, overall, category)
    fitted = mean, W, log_norm, np.zeros(K), 0.0
    return _point(mixture, x, totals, prior, alpha, fitted, logs, objective)


@kernel
def updated(
    mixture: Mixture,
    conjugacy: Any,
    constraints: Any,
    x: Array,
    totals: tuple,
    prior: Array,
    alpha: Array,
) -> Point:
    if constraints is not None:
        point = _most_likely(mixture, x, totals, prior, alpha)
    if conjugacy is not None:
        moments, (_, G, H) = _moments(x, mixture.sizes)[0], conjugacy
        if not len(prior):
            prior = conjugate.first_prior(moments[0], moments[3], H, mixture.floor)
        fitted = conjugate.update(moments, G, H, prior, mixture.floor)
        point = _bayesian(mixture, x, totals, prior, alpha, fitted)
    return point


@kernel
def learned(mixture: Mixture, conjugacy: Any, q: Point) -> Point:
    if conjugacy is None:
        return q
    (moments, tallies), (overall, category, even) = _moments(q.x, mixture.sizes), mixture.levels
    prior, fitted = conjugate.learn(moments, conjugacy[2], q.prior, mixture.floor, q.fitted)
    alpha = (
        categorical.learn(tallies, q.alpha, overall, category, even) if len(q.alpha) else q.alpha
    )
    return _bayesian(mixture, q.x, q.totals, prior, alpha, fitted)


@kernel
def _precisions(W: Array, count: int) -> Array:
    """W'W, for (G, D, d), repeated up to a `count`."""
    G, D, d = W.shape
    out, room = np.zeros((count, D, d)), buffer(3 * d, whole_vectors(d))
    left, right, product = room[:d], room[d : 2 * d], room[2 * d :]
    for k in range(count):
        for a in range(D if d == 1 else 0):
            out[k, a, 0] = W[k % G, a, 0] ** 2
        if d > 1 and k < G:
            for a in range(d):
                for b in range(a + 1):
                    left[b, a] = right[a, b] = W[k, a, b]
            multiply(left, right, product, d, d, False, False)
        for a in range(d if d > 1 else 0):
            for b in range(d):
                out[k, a, b] = product[a, b]
    return out


@kernel
def after_pass(passes: Passes, q: Point, labels: Array) -> Point:
    """Or q, if it is to find the `labels` instead. The objective is NaN if no pass can be made."""
    (rows, strays, mixture), (means, W, _, spread, _) = passes, q.fitted
    (K, D, d, G), L = mixture.sizes, q.log_levels.shape[1]
    whitener = W.reshape(len(W), D, d)
    precision = _precisions(whitener, G)
    if math.isnan(q.objective) or loses_digits(means, precision, mixture.tightest):
        return Point(q.x, q.totals, q.prior, q.alpha, q.fitted, q.constant, q.log_levels, math.nan)
    terms = q.constant, means, whitener, precision, spread, q.log_levels
    evidence, sums = sweep_expanded(rows, strays, mixture.tails, terms, labels)
    if len(labels):
        return q
    (count, mass, first, second, by_level), x, local = sums, np.zeros(len(q.x)), evidence
    (_, _, mean, scatter), tallies = _moments(x, mixture.sizes)
    for k in range(K):
        x[k], x[K + k] = count[k], mass[k]
        for j in range(D):
            mean[k, j] = means[k, j]
        for level in range(L):
            tallies[k, level] = by_level[level, k]
            local -= by_level[level, k] * q.log_levels[k, level]
    local -= centre_moments(
        count,
        mass,
        first,
        second,
        q.constant,
        spread,
        precision,
        mixture.floor,
        mean,
        scatter.reshape(G, D, d),
    )
    totals = count[K], local, evidence
    return updated(mixture, mixture.conjugacy, mixture.constraints, x, totals, q.prior, q.alpha)


@kernel
def first_point(mixture: Mixture, start: tuple) -> Point:
    x, totals, prior, alpha, first = start
    q = updated(mixture, mixture.conjugacy, mixture.constraints, x, totals, prior, alpha)
    return learned(mixture, mixture.conjugacy, q) if first else q


@kernel
def step(passes: Passes, state: State, _number: int) -> tuple[State, float, float]:
    q = after_pass(passes, state[2], passes[0].holes[:0])
    return (state[1], state[2].x, state[2] if math.isnan(q.objective) else q), q.objective, math.nan


@kernel
def leap(passes: Passes, state: State, longest: float, least: float) -> tuple[State, float, float]:
    mixture, (x0, x1, q) = passes[2], state
    x, length = squarem(x0, x1, q.x, mixture.sizes, longest)
    new = updated(mixture, mixture.conjugacy, mixture.constraints, x, q.totals, q.prior, q.alpha)
    new = after_pass(passes, new, passes[0].holes[:0])
    objective = -np.inf if math.isnan(new.objective) else new.objective
    return (x0, x1, new if objective >= least else q), objective, length


@kernel
def learn(passes: Passes, state: State) -> tuple[State, float]:
    q = learned(passes[2], passes[2].conjugacy, state[2])
    return (state[0], state[1], q), q.objective
