"""`partial_fit`: refit on a bounded stand-in for all the rows so far."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from copulavb.arrays import Array
from copulavb.data.frames import Vocabulary
from copulavb.data.rows import frozen
from copulavb.data.sample import effective
from copulavb.data.stream import KEPT_ROWS, MOST_ROWS, Stream
from copulavb.data.table import Table
from copulavb.data.weighting import Weighting
from copulavb.inference.finishing import KEPT
from copulavb.inference.found import Found
from copulavb.inference.optimising import Fit, Stopping, hard_labels
from copulavb.inference.partitions import agreements
from copulavb.inference.plain import optimise_on_all
from copulavb.inference.view import view_of
from copulavb.model import predicting, sampling
from copulavb.model.building import model_of
from copulavb.model.record import Model
from copulavb.model.succession import unbroken

GROWTH = 1.5  # the fit starts afresh whenever the stream has grown by this factor


def sample_of(table: Table) -> Stream:
    """Real rows that stand for those of a fit."""
    total = table.census.weight
    return Stream(table.cells, table.weights * (total / table.weights.sum()), table.whole, total)


def stream_of(model: Model, rng: np.random.Generator) -> Stream:
    """Stand-ins for the rows of a saved fit, which the model does not keep."""
    total = model.summary.count.sum() / model.weighting.effect
    X, _ = sampling.draw_rows(model.density.value, KEPT_ROWS, rng)
    return Stream(X, np.full(KEPT_ROWS, total / KEPT_ROWS), exact=False, searched_at=total)


def joined(
    stream: Stream, weighting: Weighting, X: Array, weights: Array
) -> tuple[Stream, Weighting]:
    """With a batch, whose weights are in the user's units. The stream's are counts."""
    weights, total = weights / weighting.unit, stream.weights.sum()
    change = 1.0
    if weighting.kind == "sampling":  # the effective size of all the rows so far
        change = float((total + weights @ weights) / (total + weights.sum()))
    stream = stream.extended(X, weights)
    stream = replace(stream, weights=stream.weights / change)
    return stream, Weighting(weighting.kind, weighting.unit * change)


def refit(
    model: Model | None,
    stream: Stream,
    new_rows: int,
    table: Table,
    vocabulary: Vocabulary,
    stopping: Stopping,
    fit_afresh: Callable[[Table], Model],
    rng: np.random.Generator,
) -> tuple[Model, Stream]:
    """The model and stream after a batch, which is the last `new_rows` rows of `stream`."""
    if table.whole and not stream.exact:
        table = replace(table, weights=effective(table.weights), whole=False)
    total = float(stream.weights.sum())
    afresh = (
        model is None
        or total > GROWTH * stream.searched_at
        or vocabulary != model.vocabulary
        or model.labelling.margins.total  # which gives no density to judge new rows by
        or _surprised(model, table, stream.X, new_rows)
    )
    model = None if afresh or model is None else _carried_on(model, table, stopping)
    if model is None:
        model = fit_afresh(table)
        stream = replace(stream, searched_at=total)
    if len(stream.X) > MOST_ROWS:
        margins, X = model.labelling.margins, frozen(stream.X)
        groups = np.maximum(predicting.assignments(predicting.guarded(model), X), -1)
        stream = stream.thinned(np.nan_to_num(margins.points(margins.encode(X))), groups, rng)
    return model, stream


def _surprised(model: Model, table: Table, X: Array, new_rows: int) -> bool:
    """Whether the new rows have values that the margins rule out, or lie where few old ones did."""
    used = np.isnan(model.labelling.margins.constants) & (model.observed > 0)
    if not used[table.varying].all():
        return True
    if any(d.log_chance(X[-new_rows:, d.column]).any() for d in model.support.domains):
        return True
    density = predicting.log_density(model.labelling, frozen(X))
    low = density[-new_rows:] < np.quantile(density[:-new_rows], 0.002)
    return bool(low.sum() > 2 + 0.01 * new_rows)


def _carried_on(model: Model, table: Table, stopping: Stopping) -> Model | None:
    """Optimise from the earlier fit, through its margins, unless that would undo its clusters."""
    view = view_of(table, model.labelling.margins, model.q.family.floor)
    fit = optimise_on_all(view, Fit(model.q), stopping)
    both = [model.labelling.clusters[hard_labels(view.sample, q)[0]] for q in (model.q, fit.q)]
    if agreements(both, view.sample.weights)[0, 1] < KEPT:
        return None
    q, clusters, moments = fit.q, model.labelling.clusters, model.moments
    kind = moments.covariance_type if model.a0 else None
    by_k = {q.K: fit.objective + view.log_jacobian}
    found = Found(view, fit, q, clusters, moments.of_rows, kind, by_k)
    later = model_of(found, model.vocabulary)
    return replace(later, support=model.support, lineage=unbroken(model))
