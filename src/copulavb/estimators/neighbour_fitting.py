"""From the independent fit and the user's neighbours to a model with a copula."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.components.posterior import Posterior
from copulavb.data.neighbours import Graph, graph_of_matrix, shuffled_order
from copulavb.data.neighbours_geometry import graph_of_positions
from copulavb.data.neighbours_input import Layout
from copulavb.data.rows import Rows
from copulavb.data.table import Table
from copulavb.estimators.coupling import Coupling
from copulavb.estimators.model import Branch, Model
from copulavb.estimators.predicting import imputations
from copulavb.inference.averaging import reordered
from copulavb.inference.coupled import Coupled
from copulavb.inference.field_search import FieldSearch, Sites
from copulavb.inference.linked import PairFit
from copulavb.inference.neighbourly import fit_curves, fit_regions, rounds_and_tol
from copulavb.inference.search import Settings
from copulavb.inference.spectral import spectral_start
from copulavb.labels.field import Field
from copulavb.labels.pair import rho_of
from copulavb.labels.prototypes import prototypes_of
from copulavb.progress import report


class Options(NamedTuple):
    field: bool
    in_features: bool
    rho: float | None  # None to choose it
    n_neighbors: int | None
    rank: int | None


def scaled(rows: Rows) -> Array:
    return rows.collect(lambda chunk: rows.scaling.apply(chunk.X).clip(-1e100, 1e100), 20)


def feature_positions(model: Model, rows: Rows) -> Array:
    """Scaled rows as positions. A row with missing cells is placed where it is expected to be."""
    if rows.complete:
        return scaled(rows)
    X = rows.collect(lambda chunk: imputations(model, chunk.X)[:, 0], 100 * rows.X.shape[1])
    return model.scaling.apply(X).clip(-1e100, 1e100)


def graph_and_order(
    layout: Layout, Z: Array, n_neighbors: int | None, n_jobs: int | None
) -> tuple[Graph, Array]:
    if layout.positions is None:
        return graph_of_matrix(layout.matrix, layout.groups), shuffled_order(Z)
    order = shuffled_order(Z, layout.positions)
    return graph_of_positions(layout.positions, layout.groups, order, n_neighbors, n_jobs), order


def fit_with_neighbours(
    table: Table,
    alone: Model,
    layout: Layout,
    options: Options,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Model, Array] | None:
    """The model and its memberships, or None if labels show no dependence."""
    report("Finding each row's neighbours")
    rows, rho, n_neighbors, independent = (
        table.rows,
        options.rho,
        options.n_neighbors,
        alone.states[0],
    )
    assert isinstance(independent, Posterior)
    found: tuple[PairFit, dict[int, float]] | None
    if options.in_features:
        Z = feature_positions(alone, rows)
        layout, limits = layout._replace(positions=Z), (settings.K, independent.K, settings.max_K)
        labels, K, n_neighbors = spectral_start(Z, shuffled_order(Z), *limits, n_neighbors, rng)
        graph, order = graph_and_order(layout, Z, n_neighbors, rows.n_jobs)
        linked = K > 1 and len(graph.weights) > 0
        found = (fit_curves(table, graph, Z, labels, K, settings, rho), {}) if linked else None
    else:
        Z = scaled(rows)
        graph, order = graph_and_order(layout, Z, n_neighbors, rows.n_jobs)
        found = fit_regions(table, graph, Z, order, independent, settings, rho, rng)
    if found is None:
        return None
    fit, by_k = found

    if options.field:
        assert layout.positions is not None
        sites = Sites(rows, layout.positions, layout.groups, order)
        fields = FieldSearch(sites, fit.q, fit.beliefs.r, options.rank, rng)
        copula, basis = fields.imposed(rho) if options.in_features else fields.chosen(rho)
        smooth = fields.finish(copula, *rounds_and_tol(table, settings))
        ranking = _by_weight(smooth.q)
        field = Field(basis, smooth.copula.v[:, ranking], layout.group_names)
        coupling = Coupling(rho or basis.dependence, in_features=options.in_features, field=field)
        return _model(table, alone, smooth, coupling, by_k), smooth.beliefs.r[:, ranking]

    ranking = _by_weight(fit.q)
    r = fit.beliefs.r[:, ranking]
    coupling = Coupling(
        rho or rho_of(fit.copula.lam, fit.q.K),
        offsets=fit.copula.offsets[ranking],
        n_neighbors=n_neighbors,
        in_features=options.in_features,
        prototypes=prototypes_of(Z, r, order) if options.in_features else None,
    )
    return _model(table, alone, fit, coupling, by_k), r


def _by_weight(q: Posterior) -> Array:
    return np.lexsort([*q.m.round(6).T[::-1], -q.weights.round(6)])


def _model(
    table: Table, alone: Model, fit: Coupled, coupling: Coupling, by_k: dict[int, float]
) -> Model:
    q, shift = reordered(fit.q, _by_weight(fit.q)), table.rows.log_jacobian
    trace = np.array(fit.trace) + shift
    return replace(
        alone,
        family=q.family,
        branches=(Branch(1.0, q.summary, q.prior),),
        converged=fit.converged,
        trace=trace,
        bound_by_k={} if np.isnan(trace[-1]) else {q.K: float(trace[-1])},
        coupling=replace(
            coupling,
            pseudo_likelihood=fit.pseudo_likelihood + shift,
            scores=np.array(fit.scores) + shift,
            score_by_k={K: len(table.rows) * score + shift for K, score in sorted(by_k.items())},
        ),
    )
