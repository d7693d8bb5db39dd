"""What a fitted model says about one chunk of rows, averaged over its branches."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.family import dense
from copulavb.components.passes import logits
from copulavb.estimators.model import Model


def memberships(model: Model, X: Array) -> Array:
    """(n, K). An outlier is shared among the components as if it had to belong to one."""
    parts = (
        branch.weight * softmax(logits(X, model.scaling, state.terms)[:, :-1], axis=1)
        for branch, state in zip(model.branches, model.states, strict=True)
    )
    return sum(parts, np.zeros(1))


def assignments(model: Model, X: Array) -> Array:
    """(n,): the label of each row, or -1 - label if it is an outlier.

    An outlier is a row that the background explains better than any component. If the fit needed
    no background, its share is what the data leave open: about one row in N, and
    no more than one in a hundred.
    """
    best = model.states[0]
    terms = best.terms
    if not model.family.has_background:
        shares = (0.0, -np.log(best.summary.count.sum() + 100))
        terms = replace(terms, family=replace(model.family, boxes=model.boxes), log_shares=shares)
    values = logits(X, model.scaling, terms)
    labels = values.argmax(1)
    outlying = labels == best.K
    labels[outlying] = values[outlying, :-1].argmax(1)
    if len(model.branches) > 1:
        labels = memberships(model, X).argmax(1)
    return np.where(outlying, -1 - labels, labels)


def log_density(model: Model, X: Array) -> Array:
    """(n,): the log predictive density of each row's observed cells, in the user's units."""
    scaling = model.scaling
    parts = [
        np.log(branch.weight) + logits(X, scaling, state.predictive)
        for branch, state in zip(model.branches, model.states, strict=True)
    ]
    observed = ~np.isnan(X[:, scaling.columns])
    return logsumexp(np.hstack(parts), axis=1) - observed @ np.log(scaling.scale)


def imputations(model: Model, X: Array) -> Array:
    """(n, 2, n_features): each cell's conditional mean and standard deviation."""
    scaling = model.scaling
    out = np.stack([np.where(np.isnan(X), model.constants, X), np.zeros(X.shape)], axis=1)
    Z = scaling.apply(X)
    counts = np.isnan(Z).sum(1)
    for count in np.unique(counts[counts > 0]):  # as many holes in each row, so one batched solve
        rows = np.flatnonzero(counts == count)
        holes = np.nonzero(np.isnan(Z[rows]))[1].reshape(-1, count)
        mean, variance = _conditional(model, X[rows], Z[rows], holes)
        cells = rows[:, None], scaling.columns[holes]
        out[:, 0][cells] = scaling.centre[holes] + scaling.scale[holes] * mean
        out[:, 1][cells] = scaling.scale[holes] * np.sqrt(variance)
    return out


def _conditional(model: Model, X: Array, Z: Array, holes: Array) -> tuple[Array, Array]:
    """Moments of the missing cells under the predictive mixture, in scaled units."""
    seen = Z.shape[1] - holes.shape[1]
    first, second = np.zeros(holes.shape), np.zeros(holes.shape)
    for branch, state in zip(model.branches, model.states, strict=True):
        terms = state.predictive
        r = branch.weight * softmax(logits(X, model.scaling, terms)[:, :-1], axis=1)
        for k, precision in enumerate(dense(terms.precision)):
            Y = np.nan_to_num(Z - terms.means[k])
            covariance = np.linalg.inv(precision[holes[:, :, None], holes[:, None, :]])
            pull = np.take_along_axis(Y @ precision, holes, 1)
            shift = -(covariance @ pull[..., None])[..., 0]
            variance = np.diagonal(covariance, axis1=1, axis2=2)
            if terms.df[k] < np.inf:  # a Student-t is wider given a row that is far out
                distance = ((Y @ precision) * Y).sum(1) + (pull * shift).sum(1)
                stretch = (terms.df[k] + distance) / max(terms.df[k] + seen - 2, 1.0)
                variance = variance * stretch[:, None]
            mean = terms.means[k][holes] + shift
            first += r[:, k, None] * mean
            second += r[:, k, None] * (variance + mean**2)
    return first, np.maximum(second - first**2, 0)


def draw_rows(model: Model, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows from the predictive mixture, without outliers, and the component of each."""
    scaling = model.scaling
    branches = rng.choice(len(model.branches), size, p=[b.weight for b in model.branches])
    labels, Z = np.empty(size, int), rng.standard_normal((size, len(scaling.columns)))
    for b, state in enumerate(model.states):
        terms = state.predictive
        labels[branches == b] = rng.choice(state.K, (branches == b).sum(), p=state.weights)
        for k, whitener in enumerate(dense(terms.whitener)):
            rows = np.flatnonzero((branches == b) & (labels == k))
            Y, df = np.linalg.solve(whitener, Z[rows].T), terms.df[k]
            if df < np.inf:
                Y *= np.sqrt(df / rng.chisquare(df, len(rows)))
            Z[rows] = terms.means[k] + Y.T
    X = np.tile(model.constants, (size, 1))
    X[:, scaling.columns] = scaling.centre + scaling.scale * Z
    return X, labels
