"""A fitted model's parameters in the user's units and scikit-learn's shapes."""

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import dense
from copulavb.estimators.model import Model

CONSTANT_VARIANCE = 1e-6  # reported for a constant column, to keep covariances invertible


def means(model: Model) -> Array:
    state, scaling = model.states[0], model.scaling
    values = np.tile(model.constants, (state.K, 1))
    values[:, scaling.columns] = scaling.centre + scaling.scale * state.m
    return values


def covariances(model: Model) -> Array:
    state, scaling, kind = model.states[0], model.scaling, model.family.covariance_type
    columns, scale, D = scaling.columns, scaling.scale, len(model.constants)
    if kind in ("diag", "spherical"):
        variances = np.full((state.K, D), CONSTANT_VARIANCE)
        variances[:, columns] = state.covariances.reshape(state.K, -1) * scale**2
        return variances if kind == "diag" else variances[:, columns[0]]
    matrices = np.tile(CONSTANT_VARIANCE * np.eye(D), (state.K, 1, 1))
    matrices[:, columns[:, None], columns] = dense(state.covariances) * np.outer(scale, scale)
    return matrices if kind == "full" else matrices[0]
