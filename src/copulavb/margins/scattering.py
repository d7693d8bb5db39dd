"""Cells put somewhere in their intervals, so that no rounded or clipped value looks like a mode."""

import numpy as np
from scipy.special import ndtr, ndtri

from copulavb.arrays import Array
from copulavb.margins.maps import Cells

SWEEPS = 6
MOST_COLUMNS = 100


def scattered(cells: Cells, ordinary: Array) -> Array:
    """(n, D). A clipped cell is drawn given the rest of its row, as if all rows were one Gaussian.

    Drawn alone, the cells of rows that are clipped in several columns would form a clump.
    """
    rng, D = np.random.default_rng(0), cells.mean.shape[1]
    Z = cells.mean + np.sqrt(3 * cells.variance) * rng.uniform(-1, 1, cells.mean.shape)
    side = np.isinf(cells.low) * 1.0 - np.isinf(cells.high)
    if not side.any() or D > MOST_COLUMNS or ordinary.sum() <= D:
        return Z
    edge = np.where(side > 0, cells.high, cells.low)
    Y = np.asfortranarray(np.nan_to_num(Z).clip(-1e3, 1e3))
    clipped = {d: np.flatnonzero(side[:, d]) for d in np.flatnonzero(side.any(0))}
    for _ in range(SWEEPS):
        centred = Y[ordinary] - (mean := Y[ordinary].mean(0))
        precision = np.linalg.inv(centred.T @ centred / (len(centred) - 1) + 0.01 * np.eye(D))
        for d, rows in clipped.items():
            deviation = precision[d, d] ** -0.5
            centre = Y[rows, d] - (Y[rows] - mean) @ precision[d] / precision[d, d]
            room = ndtr((side[rows, d] * (edge[rows, d] - centre) / deviation).clip(-30))
            draws = ndtri(room * rng.uniform(1e-6, 1, len(rows)))
            Y[rows, d] = centre + side[rows, d] * deviation * draws
    return np.where(side != 0, Y, Z)
