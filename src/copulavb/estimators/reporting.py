"""A fitted model's parameters in the user's units and scikit-learn's shapes."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from copulavb.arrays import Array
from copulavb.components.family import dense, diagonal
from copulavb.components.posterior import Posterior
from copulavb.estimators.model import Model

CONSTANT_VARIANCE = 1e-6  # reported for a constant column, to keep covariances invertible


class Intervals(NamedTuple):
    """Credible intervals, with the lower and upper end along the last axis."""

    weights: Array  # (K, 2)
    means: Array  # (K, n_features, 2)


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


def intervals(model: Model, q: Posterior, level: float) -> Intervals:
    """Equal-tailed intervals of q: a Beta for each weight and a Student-t for each mean."""
    tails = np.array([1 - level, 1 + level]) / 2
    weights = np.ones((1, 2))
    if q.K > 1:
        weights = betaincinv(q.a[:, None], (q.a.sum() - q.a)[:, None], tails)
    family, scaling = q.family, model.scaling
    df = family.unpool(q.nu, q.K)[:, :1] + 1 - family.blocks[1]
    variances = family.unpool(diagonal(q.Psi), q.K).reshape(q.K, q.D) / (df * q.b[:, None])
    if family.df < np.inf:  # q treats the weights u as known; Fisher's information does not
        variances *= (family.df + q.D + 2) / (family.df + q.D)
    margins = np.zeros((q.K, len(model.constants), 2))
    deviations = scaling.scale * np.sqrt(variances)
    margins[:, scaling.columns] = deviations[..., None] * stdtrit(df, tails)[:, None]
    return Intervals(weights, means(model)[..., None] + margins)
