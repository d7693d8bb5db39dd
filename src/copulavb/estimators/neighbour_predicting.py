"""What a model with a copula says about new rows and their neighbours."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from copulavb.arrays import Array
from copulavb.components.passes import log_densities
from copulavb.components.posterior import Posterior
from copulavb.data.neighbours_input import Layout
from copulavb.data.rows import Rows
from copulavb.estimators.model import Model
from copulavb.estimators.neighbour_fitting import feature_positions, graph_and_order, scaled
from copulavb.inference.linked import Linked
from copulavb.labels.field import Field
from copulavb.labels.pair import lam_of


def memberships(model: Model, rows: Rows, layout: Layout, insist: bool) -> Array:
    """(N, K). With the graph, new rows inform each other; with a field, the fitted map does.

    Unless the user chose to `insist`, a graph that predicts the rows worse than none is ignored.
    """
    coupling, q = model.coupling, model.states[0]
    assert coupling is not None
    rows = replace(rows, scaling=model.scaling)
    densities = log_densities(rows, q.terms)
    if coupling.in_features:
        layout = layout._replace(positions=feature_positions(model, rows))
    if coupling.field is not None:
        return softmax(densities + _field_correction(coupling.field, layout, rows.n_jobs), axis=1)

    lam, offsets = float(lam_of(coupling.dependence, q.K)), coupling.offsets
    assert offsets is not None
    if coupling.prototypes is not None:
        assert layout.positions is not None and coupling.n_neighbors is not None
        correction = coupling.prototypes.correction(layout.positions, lam, coupling.n_neighbors)
        return softmax(densities + offsets + correction, axis=1)
    graph, _ = graph_and_order(layout, scaled(rows), coupling.n_neighbors, rows.n_jobs)
    alone = densities + q.terms.log_weights
    if len(graph.weights):
        beliefs = Linked(rows, graph, graph.is_forest).beliefs(densities, lam, offsets)
        # A few scattered rows are each other's nearest, yet too far apart to share labels.
        if insist or beliefs.pseudo > logsumexp(alone, axis=1).sum():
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


def pseudo_likelihood(model: Model) -> float:
    """(9). With independent labels it is (3) with the weights in place of their Dirichlet."""
    if model.coupling is not None and model.coupling.dependence > 0:
        return model.coupling.pseudo_likelihood
    q = model.states[0]
    assert isinstance(q, Posterior)
    value = q.summary.local + q.component_bound + q.summary.count @ np.log(q.weights)
    return float(value + model.trace[-1] - q.objective)
