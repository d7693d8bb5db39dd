"""A bounded set of weighted rows that stands for every row of a stream.

Summaries alone cannot do this: when a batch brings a new cluster, the components are dealt out
afresh, and the summaries of earlier batches no longer belong to them.
"""

from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.data.compact import Matrix, stacked

MOST_ROWS, KEPT_ROWS = 20_000, 12_000


@dataclass(frozen=True)
class Stream:
    X: Matrix  # compact only until it is extended
    weights: Array
    exact: bool = True  # whether these are still all the rows
    searched_at: float = 0.0  # the total weight when a fit last started afresh

    def extended(self, X: Array, weights: Array) -> "Stream":
        return replace(self, X=stacked([self.X, X]), weights=np.append(self.weights, weights))

    def thinned(self, Z: Array, groups: Array, rng: np.random.Generator) -> "Stream":
        """Fewer rows, reweighted so that each group keeps its count, mean and covariance.

        Z is X scaled and without missing cells. Small groups keep more than their share.
        """
        members = [np.flatnonzero(groups == g) for g in np.unique(groups)]
        quotas = np.sqrt([self.weights[index].sum() for index in members])
        kept, weights = [], []
        for index, quota in zip(members, KEPT_ROWS * quotas / quotas.sum(), strict=True):
            drawn, weight = _thin_group(Z[index], self.weights[index], quota, rng)
            kept.append(index[drawn])
            weights.append(weight)
        X = self.X[np.concatenate(kept)]
        return replace(self, X=X, weights=np.concatenate(weights), exact=False)


def _thin_group(
    Z: Array, weights: Array, quota: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    if len(Z) <= max(quota, 20):
        return np.arange(len(Z)), weights
    chance = np.minimum(max(quota, 20) * weights / weights.sum(), 1)
    drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(np.append(rng.random(), chance)))))
    kept = weights[drawn] / chance[drawn]

    # Linear calibration (Deville and Sarndal 1992) of as many moments as the kept rows can bear.
    Y = Z - weights @ Z / weights.sum()
    Y /= np.maximum(np.abs(Y).max(0), 1e-300)
    D = Y.shape[1]
    pairs = np.triu_indices(D) if len(drawn) > 5 * D * D else np.diag_indices(D)

    def moments(Y: Array) -> Array:
        return np.c_[np.ones(len(Y)), Y, Y[:, pairs[0]] * Y[:, pairs[1]]]

    target = np.concatenate([[weights.sum()], weights @ Y, ((Y.T * weights) @ Y)[pairs]])
    used = max(len(drawn) // 10, 1)
    P = moments(Y[drawn])[:, :used]
    tilt = np.linalg.lstsq((P.T * kept) @ P, target[:used] - kept @ P, rcond=1e-10)[0]
    kept = kept * np.maximum(1 + P @ tilt, 0.05)
    return drawn, kept * weights.sum() / kept.sum()
