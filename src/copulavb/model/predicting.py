"""What a fitted model says about one batch of rows, averaged over any several optima."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.factors import Factors
from copulavb.components.passes import logits
from copulavb.data.compact import compacted
from copulavb.data.rows import Batch, Rows
from copulavb.labels.prior import NewRows
from copulavb.model.record import Mixture, Model
from copulavb.model.rectangles import interval_logits
from copulavb.model.support import Support


def memberships(mixture: Mixture, X: Array, errors: Array | None = None) -> Array:
    """(n, K). An outlier is shared among the clusters as if it had to belong to one."""
    return _memberships(mixture, mixture.margins.batch(X, errors=errors))


def _memberships(mixture: Mixture, batch: Batch) -> Array:
    parts = (
        weight * softmax(logits(batch, terms)[:, :-1], axis=1)
        for weight, terms in zip(mixture.optimum_weights, mixture.optima, strict=True)
    )
    return mixture.by_cluster(sum(parts, np.zeros(1)))


def guarded(model: Model) -> Mixture:
    """The labelling mixture, with a background against which to flag outliers.

    If the fit needed none, its share is what the data leave open: about one row in N, and no more
    than one in a hundred.
    """
    best, *others = model.labelling.optima
    if not best.has_background:
        shares = (0.0, -np.log(model.summary.count.sum() + 100))
        best = replace(
            best, background=replace(best.background, boxes=model.boxes), log_shares=shares
        )
    return replace(model.labelling, optima=(best, *others))


def assignments(
    mixture: Mixture, X: Array, errors: Array | None = None, encoded: Array | None = None
) -> Array:
    """(n,): each row's label, or -1 - label if the background explains it better than any part."""
    batch = mixture.margins.batch(X, errors=errors, encoded=encoded)
    values = logits(batch, mixture.terms)
    labels = values.argmax(1)
    outlying = labels == len(mixture.clusters)
    labels[outlying] = values[outlying, :-1].argmax(1)
    if len(mixture.optima) > 1 or len(set(mixture.clusters.tolist())) < len(mixture.clusters):
        labels = _memberships(mixture, batch).argmax(1)
    else:
        labels = mixture.clusters[labels]
    return np.where(outlying, -1 - labels, labels)


def strays(support: Support, mixture: Mixture, X: Array, **sides: Array) -> Array:
    """As `assignments`, where a row with an impossible value is an outlier too."""
    X, _, impossible = support.judged(X)
    labels = assignments(mixture, X, **sides)
    return np.where(impossible & (labels >= 0), -1 - labels, labels)


def scores(support: Support, mixture: Mixture, X: Array, errors: Array | None = None) -> Array:
    """`log_density`, with what impossible values cost."""
    X, log_chance, _ = support.judged(X)
    return log_density(mixture, X, errors) + log_chance


def log_density(mixture: Mixture, X: Array, errors: Array | None = None) -> Array:
    """(n,): the log density of each row's observed cells, in the user's units."""
    if mixture.factors:
        return _log_density_of_many(mixture, mixture.factors, X)
    margins, batch = mixture.margins, mixture.margins.batch(X, errors=errors)
    if margins.plain or margins.projection or not margins.has_intervals:
        parts = [logits(batch, terms) for terms in mixture.optima]
        log_jacobian = margins.log_jacobian(X)
    else:
        cells = margins.encoder.cells(X)
        parts = [interval_logits(cells, batch, t) for t in mixture.optima]
        steps = np.log([m.step or 1.0 for m in margins.maps])
        log_jacobian = np.where(cells.high > cells.low, -steps, cells.log_jacobian).sum(1)
        log_jacobian += margins.log_widths(X)
    weighted = [np.log(w) + part for w, part in zip(mixture.optimum_weights, parts, strict=True)]
    return logsumexp(np.hstack(weighted), axis=1) + log_jacobian


def _log_density_of_many(mixture: Mixture, factors: Factors, X: Array) -> Array:
    """(11)."""
    margins, projection, (terms,) = mixture.margins, mixture.margins.projection, mixture.optima
    assert projection is not None
    Z = margins.mapped(X := compacted(X))
    completed, _, whole = factors.completed(Z)
    completed[np.isnan(Z).all(1)] = np.nan
    batch = margins.batch(X, completed)
    own = factors.log_density_along(projection.axes / projection.scale, batch.X[:, : margins.D])
    leading = logsumexp(logits(batch, terms), axis=1)
    return leading + np.nan_to_num(whole - own) + margins.log_slopes(X)


def given_sides(model: Model, batch: Batch) -> Array:
    """(n, K), under a label prior that needs no more than each row's own side arrays."""
    mixture, unused = model.labelling, cast(Any, None)
    rows, alone = (
        Rows(batch.X, batch.scaling, sides=batch.sides),
        partial(memberships, mixture, batch.X, batch.sides.get("errors")),
    )
    return model.label_state.predict(
        NewRows(rows, unused, mixture.terms, alone, unused, unused, False)
    )
