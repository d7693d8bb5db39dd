"""The shape of a fitted mixture, as summaries and pictures need it."""

from typing import Any

import numpy as np
from scipy import linalg

from copulavb.arrays import Array


def column_names(model: Any) -> list[str]:
    numbered = (f"column {j}" for j in range(model.means_.shape[1]))
    return list(map(str, getattr(model, "feature_names_in_", numbered)))


def full_covariances(model: Any) -> Array:
    """Return the covariances as (K, D, D), whatever their type."""
    K, D = model.means_.shape
    if model.covariance_type_ in ("full", "tied"):
        return np.broadcast_to(model.covariances_, (K, D, D))
    return np.reshape(model.covariances_, (K, -1, 1)) * np.eye(D)


def centre_and_spread(model: Any) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation under the whole mixture."""
    centre = model.weights_ @ model.means_
    within = np.einsum("kdd->kd", full_covariances(model))
    return centre, np.sqrt(model.weights_ @ (within + (model.means_ - centre) ** 2))


def telling_columns(model: Any, count: int) -> Array:
    """Return the `count` columns whose variance the clusters explain best, in the table's order."""
    centre, spread = centre_and_spread(model)
    explained = model.weights_ @ ((model.means_ - centre) / spread) ** 2
    return np.sort(np.argsort(-explained, kind="stable")[:count])


def separating_directions(model: Any) -> Array:
    """Return Fisher's two directions, (D, 2), for columns in standard deviations."""
    centre, spread = centre_and_spread(model)
    means = (model.means_ - centre) / spread
    between = means.T * model.weights_ @ means
    within = np.tensordot(model.weights_, full_covariances(model), 1) / np.outer(spread, spread)
    within += 1e-6 * np.eye(len(within))
    # Two clusters give only one direction; the small term makes the next one the widest left.
    directions = linalg.eigh(between + 1e-4 * within @ within, within)[1][:, :-3:-1]
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
