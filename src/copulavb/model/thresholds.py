"""The score below which a given share of ordinary new rows fall.

The rows of the fit say it best, whatever their true density, but the components were drawn towards
them. So each is scored by components that were estimated without it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import entr, expit

from copulavb.arrays import Array
from copulavb.components.factors import Spectrum
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Rows, frozen
from copulavb.data.table import Table
from copulavb.inference.optimising import ONE_PASS, Fit, optimise
from copulavb.margins.categories import by_category
from copulavb.model import predicting, sampling
from copulavb.model.record import Lazy, Mixture, Model, Thresholds
from copulavb.progress import expect, tracked

SHARES = expit(np.linspace(-14, 7, 85))  # at which the thresholds are kept
FOLDS, WIDE_FOLDS, DRAWS = 10, 4, 20_000
TAIL_ROWS = 10  # the lowest scores, whose spread continues the tail beyond them
MOST_CELLS = 2_000_000  # of a wide table, on which its factors are estimated again


def missing_scores(model: Model) -> Array:
    """(n_features,): the log density that a cell usually adds to its row's.

    A missing cell is given this, or the column's unit would decide whether its row is flagged.
    """
    moments, margins = model.moments, model.labelling.margins
    with np.errstate(divide="ignore"):
        each = -(1 + np.log(2 * np.pi * moments.variances)) / 2
    each[:, [category.column for category in margins.categories]] = 0
    if moments.levels is not None:
        for category, levels in zip(
            margins.categories, by_category(margins.categories, moments.levels), strict=True
        ):
            each[:, category.column] = -entr(levels).sum(1)
    usual = moments.weights @ np.where(np.isfinite(each), each, 0)
    return np.where(np.isnan(margins.constants), usual, 0)


def comparable(
    scores: Callable[[Mixture, Array], Array], gaps: Array, of: Mixture, X: Array
) -> Array:
    """`scores` on one scale, whichever cells are missing."""
    return scores(of, X) + np.isnan(of.margins.without_codes(X)) @ gaps


def threshold(model: Model, share: float) -> float:
    """A model from format 1 or 2, or of noisy rows, has only its own draws to go by."""
    if model.thresholds is None:
        density = model.density.value
        size = int(np.clip(10 * MOST_CELLS // len(model.observed), 1000, DRAWS))
        X = sampling.draw_rows(density, size, np.random.default_rng(0))[0]
        scores = _scores(model, density, X)
        shares, scores = _at_shares(scores, np.ones(size), np.ones(size))
    else:
        shares, scores = model.thresholds.value.shares, model.thresholds.value.scores
    return float(np.interp(np.log(share), np.log(shares), scores))


def thresholds_of(model: Model, q: Lazy[Posterior], sample: Table) -> Thresholds:
    """q is the posterior behind the model's density."""
    density, X, weights = model.density.value, sample.X, sample.weights
    expect("Setting the thresholds for outliers")
    rng, total = np.random.default_rng(0), sample.census.weight
    ordinary = ~np.isnan(X).all(1)
    if model.labelling.terms.has_background:
        ordinary &= predicting.assignments(model.labelling, frozen(X)) >= 0
    if not ordinary.any():
        ordinary = np.ones(len(X), bool)
    copies = np.clip(weights.round(), 1, 1e12).astype(int)
    copies = copies if sample.whole and not sample.sampled else np.ones_like(copies)
    # Components hardly lean towards a small part of their rows.
    if copies.sum() < FOLDS or (not sample.whole and 2 * len(X) < sample.census.rows):
        scores = _scores(model, density, X[ordinary])
        return Thresholds(*_at_shares(scores, weights[ordinary], copies[ordinary]))

    folds, parts = WIDE_FOLDS if density.factors else FOLDS, []
    for held in rng.multinomial(copies, np.full(folds, 1 / folds)).T:
        own, share = np.flatnonzero(held * ordinary), held / copies
        if len(own) and share.min() < 1:
            rest = weights * (1 - share) * (total / weights.sum())
            refitted = _refitted(density, q.value, X[rest > 0], rest[rest > 0], sample.rows)
            parts.append((_scores(model, refitted, X[own]), (weights * share)[own], held[own]))
    return Thresholds(*_at_shares(*map(np.concatenate, zip(*parts, strict=True))))


def _refitted(density: Mixture, q: Posterior, X: Array, weights: Array, like: Rows) -> Mixture:
    margins, factors = density.margins, density.factors
    rows = margins.rows(Rows(frozen(X), like.scaling, weights, like.n_jobs))
    terms = optimise(rows, Fit(q), ONE_PASS).q.predictive
    if factors and X.size <= MOST_CELLS:
        factors = Spectrum(margins, X, weights).factors()
    return replace(density, optima=(terms,), factors=factors)


def _scores(model: Model, density: Mixture, X: Array) -> Array:
    gaps, size = missing_scores(model), max(200_000 // X.shape[1], 16)
    starts = range(0, len(X), size)
    blocks = (frozen(X[i : i + size]) for i in tracked(starts, len(starts)))
    return np.concatenate([comparable(predicting.log_density, gaps, density, b) for b in blocks])


def _at_shares(scores: Array, weights: Array, copies: Array) -> tuple[Array, Array]:
    """A new row falls below the i-th lowest of n with chance i / (n + 1)."""
    order = np.argsort(scores)
    scores, weights, n = scores[order].clip(-1e300), weights[order], copies.sum()
    upto = np.cumsum(weights) / weights.sum() * n / (n + 1)
    logs, last = np.log(upto), min(TAIL_ROWS, len(scores) - 1)
    slope = (scores[last] - scores[: last + 1]).sum() / max(last, 1)  # of an exponential tail
    beyond = slope * np.minimum(np.log(SHARES) - logs[0], 0)
    return SHARES, np.interp(np.log(SHARES), logs, scores) + beyond
