"""Each cluster's means and covariances, in the user's units and scikit-learn's shapes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.covariance import COVARIANCE_TYPES, dense
from copulavb.components.passes import logits
from copulavb.components.posterior import Posterior
from copulavb.data.compact import Matrix, at_columns, is_compact, weighted_powers, with_values
from copulavb.data.frames import compactly
from copulavb.data.rows import Batch, Rows
from copulavb.data.spread import spread_of
from copulavb.inference.found import Found
from copulavb.inference.view import View
from copulavb.labels.covariates import CovariatesState
from copulavb.margins.categories import ticks_of
from copulavb.margins.encoding import Margins
from copulavb.model.estimates import Moments
from copulavb.model.imputing import imputations
from copulavb.model.record import Mixture

CONSTANT_VARIANCE = 1e-6  # reported for a constant column, to keep covariances invertible
MOST_COLUMNS = 200  # for which a table with leading directions reports whole matrices


def moments_of_components(margins: Margins, q: Posterior) -> Moments:
    """Where each cluster is one component, whose Gaussian is of the user's own columns."""
    covariance, F, columns = q.family.covariance, len(margins.constants), margins.columns
    centre, scale = (margins.encoder.records[name] for name in ("centre", "scale"))
    means, variances = np.tile(margins.constants, (q.K, 1)), np.full((q.K, F), CONSTANT_VARIANCE)
    means[:, columns] = centre + scale * q.gaussian.means
    variances[:, [category.column for category in margins.categories]] = np.nan
    for other, own in zip(q.likelihoods.others, margins.blocks.values(), strict=True):
        means[:, own], variances[:, own] = other.moments()
    kind, levels = (
        covariance.kind,
        np.exp(q.predictive.categorical.log_levels) if margins.categories else None,
    )
    if kind not in COVARIANCE_TYPES or not margins.plain:
        kind = "diag" if covariance.code[2] == "I" or not q.D else "full"
    if kind in ("diag", "spherical"):
        variances[:, columns] = q.gaussian.covariances.reshape(q.K, -1) * scale**2
        values = variances if kind == "diag" else variances[:, columns[0]]
    else:
        values = np.where(np.eye(F), variances[..., None], 0)
        if q.D:
            values[:, columns[:, None], columns] = dense(q.gaussian.covariances) * np.outer(
                scale, scale
            )
        values = values if kind == "full" else values[0]
    return Moments(q.weights, means, values, kind, False, levels)


def with_encoded(view: View) -> Rows:
    """The user's rows, with the side "encoded" if the passes keep them so."""
    rows = view.table.rows
    if view.margins.plain or type(rows) is not Rows or view.rows.encode:
        return rows
    return replace(rows, sides=rows.sides | {"encoded": view.rows.X})


def moments_of_rows(found: Found, mixture: Mixture, text: list[int], untrimmed: Any) -> Moments:
    """One pass. Rows count by their probabilities, outliers aside, and gaps are imputed."""
    table, margins, q = found.view.table, mixture.margins, found.q
    kind, D = found.covariance_type or q.family.covariance_type, len(margins.constants)
    if margins.projection is not None or kind != q.family.covariance_type:
        kind = "diag" if D > MOST_COLUMNS else "full"
    whole = kind in ("full", "tied")
    state = found.label_state
    circles = [m for m in margins.special if m.turn]
    gaps = not table.rows.complete or bool(margins.codes)
    compact = is_compact(table.cells) and not (whole or gaps or circles) and margins.projection
    compact = compact and table.census.low.min() >= 0  # rows outside the sample too
    if compact:  # a column's least is 0 if any of its cells is, so zeros stay zeros
        centre, unit = table.census.low, np.ones(D)
    else:
        few = slice(None, None, 1 + table.X.size // 100_000)
        centre, unit = spread_of(table.X[few], table.weights[few])[:2]

    def visit(batch: Batch) -> tuple[Array, ...]:
        read = margins.batch(batch.X, encoded=batch.sides.get("encoded"))
        r = softmax(logits(read, q.terms), axis=1)[:, :-1]
        inside, r = r.sum(1, keepdims=True), mixture.by_cluster(r)
        if "r" in batch.sides:
            r = batch.sides["r"] * inside
        elif isinstance(state, CovariatesState):
            r *= state.ratios(batch.sides["covariates"])
            r *= inside / np.maximum(r.sum(1, keepdims=True), 1e-300)
        r = np.where(r > 1e-10, r, 0)
        r = r if batch.weights is None else r * batch.weights[:, None]
        ticks = ticks_of(margins.categories, batch.X)
        if not is_compact(batch.X):
            r[np.isnan(batch.X).all(1)] = 0
        return r.sum(0), *powers(batch.X, r), r.T @ np.nan_to_num(ticks), r.T @ ~np.isnan(ticks)

    def powers(X: Matrix, r: Array) -> tuple[Array, Array]:
        """The sums of the scaled cells, and of their squares or products."""
        if is_compact(X):
            z = (X.data - at_columns(centre, X)).clip(max=1e100)
            return weighted_powers(with_values(X, z), r)
        both = imputations(mixture, X, possible=False) if gaps else None
        X = np.array(X if both is None else both[:, 0])
        for m in circles:
            X[:, m.column] = m.unwrapped(X[:, m.column])
        Z = np.nan_to_num((X - centre) / unit).clip(-1e100, 1e100)
        second = np.zeros((r.shape[1], D, D) if whole else (r.shape[1], D))
        for k, share in enumerate(r.T):
            rows = np.flatnonzero(share)
            Y = Z[rows] * np.sqrt(share[rows, None])
            second[k] = Y.T @ Y if whole else np.einsum("nd,nd->d", Y, Y)
        if both is not None:
            imputed_variance = r.T @ np.nan_to_num(both[:, 1] / unit) ** 2
            second += imputed_variance[..., None] * np.eye(D) if whole else imputed_variance
        return r.T @ Z, second

    def add(a: tuple[Array, ...], b: tuple[Array, ...]) -> Any:
        return tuple(map(np.add, a, b))

    weights = table.rows.weights if untrimmed is None else untrimmed
    known = {} if found.responsibilities is None else {"r": found.responsibilities}
    rows = compactly(table.rows) if compact else table.rows
    count, first, second, ticked, answered = replace(
        rows,
        weights=weights,
        sides=with_encoded(found.view).sides | known,
    ).reduce(visit, add, mixture.cost + D * (D // 4 if whole else 5))
    count = np.maximum(count, 1e-9)[:, None]
    shift, scale = first / count, unit.copy()
    means = centre + scale * shift
    for m in circles:
        means[:, m.column] = m.wrapped(means[:, m.column])
    unmeasured = [*text, *np.flatnonzero(table.census.observed == 0)]
    means[:, unmeasured] = scale[unmeasured] = np.nan
    constant = ~np.isnan(margins.constants)
    if whole:
        values = second / count[..., None] - shift[:, :, None] * shift[:, None]
        floor = 1e-13 * np.einsum("kdd->kd", second) / count + np.where(
            constant, CONSTANT_VARIANCE, 1e-14
        )
        values = (values + floor[..., None] * np.eye(D)) * np.outer(scale, scale)
        values = np.tensordot(count[:, 0] / count.sum(), values, 1) if kind == "tied" else values
    else:
        values = (
            np.maximum(second / count - shift**2, np.where(constant, CONSTANT_VARIANCE, 1e-14))
            * scale**2
        )
        if kind == "spherical":
            varying = ~constant & ~np.isnan(scale)
            values = values[:, varying].mean(1) if varying.any() else np.full(len(values), np.nan)
    shares = mixture.by_cluster(q.weights) if untrimmed is None else count[:, 0] / count.sum()
    shares = np.array(shares)
    levels = ticked / np.maximum(answered, 1e-300) if margins.categories else None
    gone = np.setdiff1d(np.arange(len(shares)), mixture.clusters)  # in a warm refit
    shares[gone], means[gone] = 0, np.nan
    if kind != "tied":
        values[gone] = np.nan
    return Moments(shares, means, values, kind, True, levels)
