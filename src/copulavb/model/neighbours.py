"""What a model with a copula over its labels says about new rows and their neighbours."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.passes import log_densities
from copulavb.data.layout import Layout
from copulavb.data.rows import Rows
from copulavb.data.shards import Shards
from copulavb.inference.neighbours.adjusting import cells_of, shifted
from copulavb.inference.neighbours.averages import tame_points
from copulavb.inference.neighbours.neighbourhood import Neighbourhood, graph_and_order
from copulavb.inference.neighbours.sketch import Sample, offsets_given
from copulavb.labels.chain import beliefs_on
from copulavb.labels.dependence import Dependence
from copulavb.labels.field import Field
from copulavb.labels.pair import lam_of
from copulavb.margins.encoding import Margins
from copulavb.margins.shifts import Adjustment
from copulavb.model import predicting
from copulavb.model.imputing import imputations
from copulavb.model.record import Mixture, Model
from copulavb.progress import warn

REACH = 0.25  # of the fitted positions' range, over which a trend is continued without a warning


def _points(margins: Margins, rows: Rows) -> Array:
    return rows.collect(lambda chunk: margins.points(margins.encode(chunk.X)), 20)


def feature_positions(mixture: Mixture, rows: Rows) -> Array:
    """The rows as positions. A row with missing cells is placed where it is expected to be."""
    margins = mixture.margins
    if not margins.rows(rows).complete:
        cost = 100 * rows.X.shape[1]
        rows = Rows(
            rows.collect(lambda chunk: imputations(mixture, chunk.X)[:, 0], cost), rows.scaling
        )
    return _points(margins, rows)


def _fitted_numbers(dependence: Dependence, layout: Layout) -> Array:
    """(G,): each group's number in the fit, or -1 for a new one."""
    return pd.Index(dependence.group_names).get_indexer(layout.group_names)


def check_positions(dependence: Dependence, layout: Layout) -> None:
    positions, trend = layout.positions, dependence.adjustment and dependence.adjustment.trend
    if positions is not None and dependence.n_positions not in (None, positions.shape[1]):
        raise ValueError(
            f"coords has {positions.shape[1]} columns, but this model was fitted with "
            f"{dependence.n_positions}. Give the same kind of positions."
        )
    if trend and positions is not None:
        low, high = trend.box
        if (abs(positions - (low + high) / 2) > (0.5 + REACH) * (high - low)).any():
            warn("Some rows lie far outside the positions of the fit, where its trend is a guess.")


def fitted_offsets(dependence: Dependence, layout: Layout) -> tuple[Array | None, Array]:
    """Each group's, with 0 for those that the fit never saw, and the numbers of those."""
    model = dependence.adjustment and dependence.adjustment.offsets
    if not (model and layout.group_names):
        return None, np.empty(0, int)
    fitted = _fitted_numbers(dependence, layout)
    return model.values[fitted] * (fitted >= 0)[:, None], np.flatnonzero(fitted < 0)


def levelled(
    dependence: Dependence, rows: Rows, shards: Shards, causal: bool
) -> tuple[Rows, Array | None]:
    """New rows without what the fit removed, and the offsets. A new group's is from its rows."""
    layout, adjustment = shards.layout, dependence.adjustment
    check_positions(dependence, layout)
    if adjustment is None:
        return rows, None
    offsets, new = fitted_offsets(dependence, layout)
    if len(new) and causal:
        raise ValueError(
            f"Group {layout.group_names[new[0]]!r} is new, and its offset would be estimated from "
            "later rows too, which causal=True forbids. Fit again with some of that group's rows."
        )
    if len(new) and offsets is not None:
        estimate = partial(_own_offsets, adjustment, dependence.n_neighbors)
        own = np.concatenate(shards.fetch(estimate, shards.rows(rows), shards.layouts()))
        offsets[new] = own[new]
    return shifted(rows, adjustment, offsets, layout), offsets


def _own_offsets(
    adjustment: Adjustment, n_neighbors: int | None, rows: Rows, layout: Layout
) -> Array:
    model = adjustment.offsets
    assert model is not None
    Y = cells_of(adjustment.margins, shifted(rows, adjustment, None, layout))
    if model.steps and layout.linked:
        graph, _ = graph_and_order(layout, Y, n_neighbors, rows.n_jobs)
        Y = graph.averaged_seen(Y, model.steps)
    return offsets_given(model, Sample(Y, np.ones(len(Y)), layout.groups))


def _independent(model: Model, rows: Rows, layout: Layout) -> Array:
    mixture, dependence = model.labelling, model.dependence
    r = rows.collect(lambda chunk: predicting.memberships(mixture, chunk.X), mixture.cost)
    if dependence is None or dependence.shares is None or not layout.group_names:
        return r
    densities = np.log(np.maximum(r, 1e-300) / model.moments.weights)
    fitted = _fitted_numbers(dependence, layout)
    return dependence.shares.memberships(densities, layout.groups, fitted)


def memberships(model: Model, rows: Rows, shards: Shards, insist: bool) -> Array:
    """(N, K). With the graph, new rows inform each other; with a field, the fitted map does.

    Unless the user chose to `insist`, a graph that predicts the rows worse than none is ignored.
    """
    # Sending a model to a worker would first work out all that it leaves for later.
    unused: Any = None
    needed = model.density if model.dependence and model.dependence.in_features else unused
    light = replace(model, density=needed, stability=unused, alternatives=unused)
    each = shards.each(partial(_memberships, light, insist), shards.rows(rows), shards.layouts())
    return shards.joined(each, len(model.moments.weights))


def _memberships(model: Model, insist: bool, rows: Rows, layout: Layout) -> Array:
    dependence, mixture = model.dependence, model.labelling
    assert dependence is not None
    if dependence.rho == 0 or not (layout.linked or dependence.in_features):
        return _independent(model, rows, layout)
    margins, terms = mixture.margins, mixture.branches[0]
    densities = log_densities(margins.rows(rows), terms)
    if dependence.in_features:
        layout = layout._replace(positions=feature_positions(model.density.value, rows))
    if dependence.field is not None:
        return softmax(densities + _field_correction(dependence.field, layout, rows.n_jobs), axis=1)

    lam, offsets = float(lam_of(dependence.rho, len(terms.means))), dependence.offsets
    assert offsets is not None
    if dependence.prototypes is not None:
        assert layout.positions is not None and dependence.n_neighbors is not None
        correction = dependence.prototypes.correction(layout.positions, lam, dependence.n_neighbors)
        return softmax(densities + offsets + correction, axis=1)
    graph, order = graph_and_order(
        layout, _points(margins, rows), dependence.n_neighbors, rows.n_jobs
    )
    alone = densities + terms.log_weights
    if len(graph.weights):
        near = Neighbourhood(rows, graph, graph.is_forest, order)
        evidence = densities / near.tempering(dependence.divisor)
        if dependence.discriminant is not None:
            points = margins.rows(rows).collect(partial(tame_points, margins, model.boxes), 20)
            evidence = dependence.discriminant.evidence(graph, points)
        if dependence.table is not None and near.exact:
            beliefs = beliefs_on(near.forest, near.forest.weights, dependence.table, evidence)[0]
        else:
            beliefs = near.beliefs(evidence, lam, offsets)
        # A few scattered rows are each other's nearest, yet too far apart to share labels.
        if insist or beliefs.pseudo > logsumexp(evidence + terms.log_weights, axis=1).sum():
            return beliefs.r
    return softmax(alone, axis=1)


def _field_correction(field: Field, layout: Layout, n_jobs: int | None) -> Array:
    P = field.basis.landmarks.shape[1]
    if layout.positions is None or layout.positions.shape[1] != P:
        raise ValueError(f"This model has a field over {P} position columns. Give coords with {P}.")
    if bool(field.group_names) != bool(layout.group_names):
        raise ValueError(
            f"This model's field was fitted {'with' if field.group_names else 'without'} groups. "
            "Predict in the same way."
        )
    groups = layout.groups
    if field.group_names:
        known = pd.Index(field.group_names).get_indexer(layout.group_names)
        if known.min() < 0:
            raise ValueError(
                f"The field was not fitted in group {layout.group_names[known.argmin()]!r}. Use "
                "copula='graph' to carry a model to other groups."
            )
        groups = known[groups]
    return field.log_prior(layout.positions, groups, n_jobs)
