"""`partial_fit`: refit on a bounded stand-in for all the rows so far."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.learning import first_posterior
from copulavb.components.likelihood import PointEstimate
from copulavb.components.posterior import Posterior
from copulavb.components.summary import summary_of_labels
from copulavb.data.rows import frozen
from copulavb.data.sample import effective
from copulavb.data.stream import KEPT_ROWS, MOST_ROWS, Stream
from copulavb.data.table import Table, filled
from copulavb.estimators import predicting
from copulavb.estimators.model import Model, model_of
from copulavb.inference.averaging import by_weight
from copulavb.inference.climbing import Stopping
from copulavb.inference.plain import climb_all

GROWTH = 1.5  # the fit starts afresh whenever the stream has grown by this factor


def stream_of(model: Model, rng: np.random.Generator) -> Stream:
    """Stand-ins for the rows of an earlier fit, which the model does not keep."""
    total = model.states[0].summary.count.sum()
    X, _ = predicting.draw_rows(model, KEPT_ROWS, rng)
    return Stream(X, np.full(KEPT_ROWS, total / KEPT_ROWS), exact=False, searched_at=total)


def refit(
    model: Model | None,
    stream: Stream,
    new_rows: int,
    table: Table,
    stopping: Stopping,
    fit_afresh: Callable[[Table], Model],
    rng: np.random.Generator,
) -> tuple[Model, Stream]:
    """The model and stream after a batch, which is the last `new_rows` rows of `stream`."""
    if table.whole and not stream.exact:
        sample = replace(table.sample, weights=effective(table.sample.weights))
        table = replace(table, sample=sample, whole=False)
    total = float(stream.weights.sum())
    fit = None if model is None else _carried_on(model, table, stopping)
    if (
        model is None
        or fit is None
        or total > GROWTH * stream.searched_at
        or _surprised(model, stream.X, new_rows)
    ):
        fresh = fit_afresh(table)
        if fit is None or fresh.states[0].K != fit.states[0].K or fresh.trace[-1] > fit.trace[-1]:
            fit = fresh
        stream = replace(stream, searched_at=total)
    if len(stream.X) > MOST_ROWS:
        groups = np.maximum(predicting.assignments(fit, frozen(stream.X)), -1)
        stream = stream.thinned(filled(fit.scaling, stream.X), groups, rng)
    return fit, stream


def _surprised(model: Model, X: Array, new_rows: int) -> bool:
    """Whether too many of the new rows lie where hardly any of the old ones did."""
    density = predicting.log_density(model, frozen(X))
    low = density[-new_rows:] < np.quantile(density[:-new_rows], 0.002)
    return bool(low.sum() > 2 + 0.01 * new_rows)


def _carried_on(model: Model, table: Table, stopping: Stopping) -> Model | None:
    """Climb from the earlier model's labels, since the scaling may have changed under it."""
    last, scaling = model.states[0], table.rows.scaling
    if not np.array_equal(scaling.columns, model.scaling.columns):
        return None
    labels = predicting.assignments(model, frozen(table.sample.X))
    labels = np.where(labels < 0, -1 if model.family.has_background else -1 - labels, labels)
    family = replace(
        model.family, boxes=table.boxes if model.family.has_background else table.boxes[:0]
    )
    if (labels < 0).all():
        return None
    if isinstance(last, Posterior):
        family = replace(family, noise=table.noise)
    else:
        family = replace(family, noise=family.noise * (model.scaling.scale / scaling.scale) ** 2)
    summary = summary_of_labels(table.Z, table.sample.weights, labels, last.K, family)
    if isinstance(last, Posterior):
        q = climb_all(table, first_posterior(family, summary, last.prior.a0), stopping)
        fit = model_of(table, q, [(1.0, by_weight(q.state))])
        return replace(fit, bound_by_k={last.K: float(fit.trace[-1])})
    estimate = climb_all(table, PointEstimate(family, summary), stopping)
    return model_of(table, estimate, [(1.0, by_weight(estimate.state))])
