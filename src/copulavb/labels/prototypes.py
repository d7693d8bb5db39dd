"""Neighbours in feature space for new rows: a few local averages stand for the training rows."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import vq

from copulavb.arrays import Array
from copulavb.labels.basis import spread_out

MOST_PROTOTYPES, POOL_ROWS = 1000, 20_000


@dataclass(frozen=True)
class Prototypes:
    centres: Array  # (L, D), in scaled units
    r: Array  # (L, K): the mean memberships of the rows around each

    def correction(self, Z: Array, lam: float, n_neighbors: int) -> Array:
        """(7) without the offsets, (N, K), if all neighbours are like the nearest prototype."""
        M = self.r[vq(Z, self.centres, check_finite=False)[0]]
        return n_neighbors * np.log(1 - lam + lam * M.shape[1] * M)


def prototypes_of(Z: Array, r: Array, order: Array) -> Prototypes:
    Z, r = Z[order[:POOL_ROWS]], r[order[:POOL_ROWS]]
    seeds, _ = spread_out(Z, np.zeros(len(Z)), min(len(Z) // 2, MOST_PROTOTYPES))
    cells = np.unique(vq(Z, Z[seeds], check_finite=False)[0], return_inverse=True)[1]

    def means(values: Array) -> Array:
        return np.column_stack([np.bincount(cells, v) / np.bincount(cells) for v in values.T])

    return Prototypes(means(Z), means(r))
