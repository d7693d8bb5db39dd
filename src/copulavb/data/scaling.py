"""The change from the user's units to those of the fit."""

from dataclasses import dataclass

import numpy as np

from copulavb.arrays import Array


@dataclass(frozen=True)
class Scaling:
    """z = (x[columns] - centre) / scale."""

    columns: Array  # (D,): the columns in use; constant ones are left out
    centre: Array
    scale: Array

    def apply(self, X: Array) -> Array:
        return (X[:, self.columns] - self.centre) / self.scale


def unscaled(D: int) -> Scaling:
    return Scaling(np.arange(D), np.zeros(D), np.ones(D))
