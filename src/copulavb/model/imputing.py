"""The conditional means and deviations of cells that were not seen."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from copulavb.arrays import Array
from copulavb.components.covariance import dense
from copulavb.components.passes import logits
from copulavb.components.terms import Terms
from copulavb.margins.categories import by_category, put_levels
from copulavb.margins.encoding import Margins
from copulavb.margins.shifts import Adjustment
from copulavb.model.record import Mixture
from copulavb.model.support import Support

LIKELY = 2 / 3
_NODES = ndtri((np.arange(24) + 0.5) / 24)
_NODES /= _NODES.std()


def imputations(
    mixture: Mixture, X: Array, possible: bool = True, clusters: Array | None = None
) -> Array:
    """(n, 2, n_features): each cell's conditional mean and standard deviation.

    If `possible`, a mean becomes the nearest value that its column can have, or an atom that is
    `LIKELY`, and a category gets its most probable level. `clusters`, (n, K), has each row's
    probabilities, if more than the row itself informs them.
    """
    margins = mixture.margins
    X = margins.without_codes(X)
    out = np.stack([np.where(np.isnan(X), margins.constants, X), np.zeros(X.shape)], axis=1)
    rows = np.flatnonzero(np.isnan(out[:, 0]).any(1))
    if not len(rows):
        return out
    X, batch = X[rows], margins.batch(X[rows])
    first, second = np.zeros((2, len(X), len(margins.maps)))
    levels = np.zeros((len(X), len(mixture.terms.categorical.levels.shares)))
    Z, means, deviations = batch.cells, out[rows, 0], out[rows, 1]
    for weight, terms in zip(mixture.optimum_weights, mixture.optima, strict=True):
        r = softmax(logits(batch, terms)[:, :-1], axis=1)
        if clusters is not None:
            r += 1e-100
            r *= (clusters[rows] / mixture.by_cluster(r))[:, mixture.clusters]
        r *= weight
        levels += r @ np.exp(terms.categorical.log_levels) if levels.size else 0
        for other, columns in zip(terms.others, margins.blocks.values(), strict=True):
            (mean, variance), holes = other.moments(), np.isnan(X[:, columns])
            means[:, columns] = np.where(holes, r @ mean, X[:, columns])
            variance = np.maximum(r @ (variance + mean**2) - (r @ mean) ** 2, 0)
            deviations[:, columns] = holes * np.sqrt(variance)
        for cells, share, mean, variance in _conditionals(mixture, terms, X, Z, r):
            mean, square = _in_units(margins, cells[1], mean, variance)
            first[cells] += share * mean
            second[cells] += share * square

    on_atoms = dict(
        zip((m.column for m in margins.with_atoms), margins.of_atoms(levels), strict=True)
    )
    for d in np.flatnonzero(np.isnan(X[:, margins.columns]).any(0)):
        m, holes = margins.maps[int(d)], np.isnan(X[:, margins.columns[d]])
        origin, mean, square = m.inverse(np.zeros(1)), first[holes, d], second[holes, d]
        likely = np.full(len(mean), np.nan)
        if m.shares:
            p, atoms = on_atoms[m.column][holes], np.mean(m.atoms, axis=1)
            p /= p.sum(1, keepdims=True)
            mean = p[:, -1] * mean + p[:, :-1] @ (atoms - origin)
            square = p[:, -1] * square + p[:, :-1] @ (atoms - origin) ** 2
            likely = np.where(p[:, :-1].max(1) > LIKELY, atoms[p[:, :-1].argmax(1)], np.nan)
        nearest = np.where(np.isnan(likely), m.possible(origin + mean), likely)
        means[holes, m.column] = nearest if possible else origin + mean
        deviations[holes, m.column] = np.sqrt(np.maximum(square - mean**2, 0))
    chances = by_category(margins.categories, levels)
    for category, p in zip(margins.categories, chances, strict=True):
        holes, p = np.isnan(X[:, category.column]), p / p.sum(1, keepdims=True)
        mean = p @ category.values
        spread = np.sqrt((p * (category.values - mean[:, None]) ** 2).sum(1))
        deviations[holes, category.column] = spread[holes]
        means[holes, category.column] = np.nan if possible else mean[holes]
    if chances:
        put_levels(margins.categories, np.column_stack([p.argmax(1) for p in chances]), means)
    out[rows, 0], out[rows, 1] = means, deviations
    return out


def possible_imputations(
    support: Support, mixture: Mixture, X: Array, clusters: Array | None = None
) -> Array:
    out = imputations(mixture, X, clusters=clusters)
    support.confine(out[:, 0], np.isnan(mixture.margins.without_codes(X)))
    return out


def placed_imputations(
    support: Support,
    mixture: Mixture,
    adjustment: Adjustment | None,
    offsets: Array | None,
    X: Array,
    clusters: Array,
    **place: Array,
) -> Array:
    """Of raw rows. Their `place` is their groups, and any positions."""
    if adjustment is None:
        return possible_imputations(support, mixture, X, clusters)
    out = possible_imputations(support, mixture, adjustment.removed(offsets, X, **place), clusters)
    means, deviations = out[:, 0], out[:, 1]
    holes = np.isnan(mixture.margins.without_codes(X))
    filled = adjustment.restored(offsets, means, **place)
    # Through a curve, an offset stretches the deviation too.
    transformed = [m.column for m in adjustment.margins.maps if m.transformed]
    if transformed:
        above = adjustment.restored(offsets, means + deviations, **place)
        deviations[:, transformed] = (
            np.maximum(above - filled, 0)[:, transformed] * holes[:, transformed]
        )
    out[:, 0] = np.where(holes, filled, X)
    return out


def _conditionals(
    mixture: Mixture, terms: Terms, X: Array, Z: Array, r: Array
) -> Iterator[tuple[tuple[Array, Array], Array, Array, Array]]:
    """Missing cells, with a component's probability, and their mean and variance in z under it."""
    margins = mixture.margins
    if margins.projection is not None:  # the row's own scores say more than its cluster's
        cells: Any = np.nonzero(np.isnan(X[:, margins.columns]))
        if mixture.factors:
            mean, variance, _ = mixture.factors.completed(margins.mapped(X))
            yield cells, r.sum(1)[cells[0]], mean[cells], variance[cells]
            return
        scores = np.where(np.isnan(Z), r @ terms.gaussian.means / r.sum(1, keepdims=True), Z)
        mean, noise = margins.projection.cells(scores)[cells], margins.projection.noise
        yield cells, r.sum(1)[cells[0]], mean, noise[cells[1]]
        return
    counts = np.isnan(Z).sum(1)
    for count in np.unique(counts[counts > 0]):  # as many holes in each row, so one batched solve
        rows = np.flatnonzero(counts == count)
        holes = np.nonzero(np.isnan(Z[rows]))[1].reshape(-1, count)
        parts = []
        for k, precision in enumerate(dense(terms.gaussian.precision)):
            Y = np.nan_to_num(Z[rows] - terms.gaussian.means[k])
            covariance = np.linalg.inv(precision[holes[:, :, None], holes[:, None, :]])
            pull = np.take_along_axis(Y @ precision, holes, 1)
            shift = -(covariance @ pull[..., None])[..., 0]
            variance = np.diagonal(covariance, axis1=1, axis2=2)
            if terms.gaussian.df[k] < np.inf:  # a Student-t is wider given a row that is far out
                distance = ((Y @ precision) * Y).sum(1) + (pull * shift).sum(1)
                stretch = (terms.gaussian.df[k] + distance) / max(
                    terms.gaussian.df[k] + Z.shape[1] - count - 2, 1.0
                )
                variance = variance * stretch[:, None]
            parts.append(
                (r[rows, k].repeat(count), terms.gaussian.means[k][holes] + shift, variance)
            )
        for share, mean, variance in parts:
            yield (rows.repeat(count), holes.ravel()), share, mean.ravel(), variance.ravel()


def _in_units(margins: Margins, holes: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The first two moments of x, about its value at z = 0, for normal z."""
    scale = margins.encoder.records["scale"][holes]
    first, second = scale * mean, scale**2 * (variance + mean**2)
    order = np.argsort(holes, kind="stable")
    for cells in np.split(order, np.flatnonzero(np.diff(holes[order])) + 1):
        if len(cells) and (len((m := margins.maps[holes[cells[0]]]).x) or m.least > -np.inf):
            z = mean[cells, None] + np.sqrt(variance[cells, None]) * _NODES
            # Far beyond the rows a curve is a guess, and its steep end would decide the mean.
            x = m.inverse(z).clip(*m.x[[0, -1]]) if m.transformed else m.inverse(z)
            x = x - m.inverse(np.zeros(1))
            first[cells], second[cells] = x.mean(1), (x**2).mean(1)
    return first, second
