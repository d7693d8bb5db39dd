"""Fitting the weights of the score to tables whose classes are known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from corpus import Source
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from copulavb.inference import features
from copulavb.inference.choice import REACH, Pool, Weights, decide, gate_inputs, probability_of_k
from copulavb.inference.measures import Measured
from copulavb.inference.neighbours import features as placed_features

SOFTNESS = 0.07  # in ARI, of the target softmax over a table's candidates
RIGHT_K = {True: 0.03, False: 0.1}  # in ARI, on real tables and on simulated ones
NETS, UNITS, RIDGES = 3, 12, (0.015, 0.002)
REAL_SHARE = 0.2  # of the tables that the score for simulated ones is fitted to
REAL_ODDS = 0.5  # in the gate. More helps on real tables, and finds clusters in single populations

# The real sets with positions come from 31 studies, and more features than these fit only those.
# For each, also the ARI that is worth one unit of the score.
FEW_FEATURES = {
    "given": (("separation", "at K, in time", "regions alone"), 0.015),
    "unknown": (("in time", "any space", "one cluster"), 0.03),
}


@dataclass(frozen=True)
class Example:
    source: Source
    K: int  # the true number
    measured: Measured
    ari: np.ndarray  # of each candidate

    @property
    def real(self) -> bool:
        return self.source.path is not None

    @cached_property
    def pool(self) -> Pool:
        own = features if isinstance(self.measured, Measured) else placed_features
        return own.pool_of(self.measured)

    def take(self, kept: np.ndarray) -> "Example":
        return replace(self, measured=self.measured.take(kept), ari=self.ari[kept])

    @property
    def target(self) -> np.ndarray:
        return softmax((self.ari + RIGHT_K[self.real] * (self.measured.K == self.K)) / SOFTNESS)


def softmax_regression(xs, targets, shares, H, ridge, seed=0):
    """A linear part and H tanh units, by cross-entropy over each table's candidates."""
    X, sizes = np.vstack(xs).astype(np.float32), [len(x) for x in xs]
    starts, F = np.cumsum([0, *sizes[:-1]]), X.shape[1]
    shares = shares / shares.sum()
    each, target = shares.repeat(sizes), np.concatenate(targets)

    def unpacked(theta):
        slopes, biases, units = np.split(theta, [F * (H + 1), F * (H + 1) + H])
        return slopes.reshape(F, H + 1), biases, units

    def loss(theta):
        slopes, biases, units = unpacked(theta.astype(np.float32))
        Y = X @ slopes
        hidden = np.tanh(Y[:, 1:] + biases)
        s = (Y[:, 0] + hidden @ units).astype(float)
        s -= np.maximum.reduceat(s, starts).repeat(sizes)
        totals = np.add.reduceat(np.exp(s), starts)
        g = (each * (np.exp(s) / totals.repeat(sizes) - target)).astype(np.float32)
        G = np.c_[g, g[:, None] * units * (1 - hidden**2)]
        gradient = np.r_[(X.T @ G).ravel(), G[:, 1:].sum(0), g @ hidden] + 2 * ridge * theta
        return shares @ np.log(totals) - each * target @ s + ridge * theta @ theta, gradient

    start = np.random.default_rng(seed).normal(0, 0.1, F * (H + 1) + 2 * H)
    return unpacked(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x)


def fit_arrays(xs, bests, targets, real, without=()) -> Weights:
    """`without` has the numbers of features that are to play no part."""
    X = np.vstack(xs)
    centre, scale = X.mean(0), np.where(X.std(0) > 1e-6, X.std(0), 1e9)
    scale[list(without)] = 1e9
    # A feature that is 0 or 1 stays whole, however rarely it is 1.
    scale = np.where(np.isin(X, (0, 1)).all(0), np.maximum(scale, 1 / REACH), scale)
    xs = [((x - centre) / scale).clip(-REACH, REACH) for x in xs]
    own = np.flatnonzero(real)
    given = [xs[i] for i in own], [targets[i] for i in own], np.ones(len(own))
    linear = softmax_regression(*given, 0, RIDGES[0])[0][:, 0]
    shares = np.where(real, REAL_SHARE / real.sum(), (1 - REAL_SHARE) / (~real).sum())
    # One net's answers in close cases depend on its start. The mean of several is a wider net.
    nets = [softmax_regression(xs, targets, shares, UNITS, RIDGES[1], n) for n in range(NETS)]
    slopes, biases, units = (np.array(part) for part in zip(*nets, strict=True))
    ideal = np.c_[slopes[..., 0].mean(0), *slopes[..., 1:]], biases.ravel(), units.ravel() / NETS
    inputs = np.array([gate_inputs(x, best)[:-1] for x, best in zip(xs, bests, strict=True)])
    mean, spread = inputs.mean(0), inputs.std(0) + 1e-3
    gate = LogisticRegression(C=0.5, max_iter=1000)
    gate.fit(
        (inputs - mean) / spread, real, np.where(real, REAL_ODDS * (~real).sum() / real.sum(), 1)
    )
    slopes = gate.coef_[0] / spread
    return Weights(
        centre, scale, linear, *ideal, np.r_[slopes, gate.intercept_ - slopes @ mean], np.ones(2)
    )


def least_squares(weights: Weights, examples: list[Example], mode: str, without) -> Weights:
    """With the score for real sets by ridge regression of the ARI, within each set."""
    (wanted, unit), pools = FEW_FEATURES[mode], [e.pool for e in examples]
    used = [
        any(t in n for t in wanted) and not any(t in n for t in without) for n in pools[0].features
    ]
    xs = [((p.values - weights.centre) / weights.scale).clip(-REACH, REACH) * used for p in pools]
    xs = [x - x.mean(0) for x in xs]
    gram = np.mean([x.T @ x / len(x) for x in xs], axis=0) + 0.05 * np.eye(len(used))
    cross = np.mean([x.T @ e.ari / len(x) for x, e in zip(xs, examples, strict=True)], axis=0)
    gate = 2 * weights.gate  # so few features misjudge a simulated set even at a small share
    gate[-1] -= 1
    return weights._replace(real=np.linalg.solve(gram, cross) / unit, gate=gate)


def fit(examples: list[Example], mode: str, without: tuple[str, ...] = ()) -> Weights:
    """Features whose names hold any text in `without` play no part."""
    pools = [e.pool for e in examples]
    unused = [i for i, name in enumerate(pools[0].features) if any(t in name for t in without)]
    xs, bests, targets = (
        [p.values for p in pools],
        [p.best for p in pools],
        [e.target for e in examples],
    )
    real = np.array([e.real for e in examples])
    weights = fit_arrays(xs, bests, targets, real, unused)
    if isinstance(examples[0].measured, Measured):
        return weights
    return least_squares(weights, [e for e in examples if e.real], mode, without)


def calibration(examples: list[Example], scores: list[np.ndarray]) -> np.ndarray:
    """By the likelihood of the true K, under `scores` from other folds. Real tables count half."""
    real = np.array([e.real for e in examples])
    shares = np.where(real, 1 / real.sum(), 1 / (~real).sum())
    choices = (decide(e.pool, s, None, np.ones(2)) for e, s in zip(examples, scores, strict=True))
    expected = [choice.expected[choice.number] for choice in choices]

    def loss(logs):
        chances = [
            probability_of_k(e.measured.K, s, sure, np.exp(logs))[e.K - 1 : e.K].sum()
            for e, s, sure in zip(examples, scores, expected, strict=True)
        ]
        return -shares @ np.log(np.add(chances, 1e-4))

    return np.exp(minimize(loss, [0.3, -1], method="Nelder-Mead", tol=1e-2).x)
