"""Gaussian cells that are seen through known errors: extreme deconvolution (38).

A row's true cells are latent, as missing ones are. So its statistics are the Gaussian's own, in
expectation, and every covariance type and prior serves as it is.
"""

import numpy as np

from copulavb.arrays import Array
from copulavb.components.background import Background
from copulavb.components.covariance import dense, diagonal
from copulavb.components.gaussian import Gaussian, padded
from copulavb.components.inverses import invert
from copulavb.components.kernels import background_density
from copulavb.components.lanes import LOG_2PI
from copulavb.data.rows import Batch

LARGEST = 1e30  # scaled error, which says nothing of its cell and keeps determinants finite


def cost(gaussian: Gaussian, correlated: bool) -> int:
    """Roughly the nanoseconds that a row takes."""
    K, D = gaussian.means.shape
    d = D if correlated else gaussian.covariance.blocks[1]
    return K * (20 + D * d * (10 + d // 2))


def noise(batch: Batch, rng: np.random.Generator) -> Array:
    """A draw of each cell's error, in scaled units."""
    errors, correlation = batch.scaling.errors(batch.sides["errors"]), batch.scaling.correlation
    Y = rng.standard_normal(errors.shape)
    return errors * (Y if correlation is None else Y @ np.linalg.cholesky(correlation).T)


class Deconvolved:
    """One batch under each component. Arrays have the rows on their last axis."""

    def __init__(self, gaussian: Gaussian, batch: Batch) -> None:
        self.gaussian, self.covariances = gaussian, gaussian.covariances
        (K, D), correlation = gaussian.means.shape, batch.scaling.correlation
        if correlation is None:
            correlation = np.eye(gaussian.covariance.blocks[1])
        else:
            self.covariances = dense(self.covariances)[:, None]
        (_, B, d, _), n = self.covariances.shape, len(batch.X)
        Z = np.ascontiguousarray(batch.cells.T).reshape(B, d, n)
        errors = batch.scaling.errors(batch.sides["errors"]).clip(max=LARGEST)
        errors, seen = np.ascontiguousarray(errors.T).reshape(B, d, n), ~np.isnan(Z)
        A = (
            self.covariances[..., None]
            + correlation[..., None] * errors[:, None] * errors[:, :, None]
        )
        gaps = Z - gaussian.means.reshape(K, B, d, 1)
        if not (complete := seen.all()):  # a missing cell's row and column are the identity's
            both = seen[:, None] & seen[:, :, None]
            A, gaps = np.where(both, A, np.eye(d)[..., None]), np.where(seen, gaps, 0)
        logs = np.array([invert(block) for block in A.reshape(K * B, d, d, n)]).reshape(K, B, n)
        self.inverses = A if complete else A * both
        self.pulls = np.einsum("kbden,kben->kbdn", self.inverses, gaps)
        squares = np.einsum("kbdn,kbdn->kn", self.pulls, gaps)
        # The l of (2) less its log_norm, which the pass has among its constants
        exact = np.log(diagonal(gaussian.whitener)).sum((1, 2)) - D * LOG_2PI / 2
        self.relative = -(squares + logs.sum(1) + seen.sum((0, 1)) * LOG_2PI) / 2
        self.relative -= (exact + gaussian.spread / 2)[:, None]

    def moments(self, r: Array) -> tuple[Array, Array]:
        """The pass's `first` and `second`, of the true cells about the means, under r, (K, n)."""
        (K, D), S, weighted = (
            self.gaussian.means.shape,
            self.covariances,
            self.pulls * r[:, None, None],
        )
        inverses = self.inverses.reshape(K, -1, r.shape[1]) @ r[..., None]
        inner = weighted @ self.pulls.mT - inverses.reshape(S.shape)
        second = r.sum(1)[:, None, None, None] * S + S @ inner @ S
        d = self.gaussian.covariance.blocks[1]
        out = np.zeros((K, D, padded(d)))
        out[..., :d] = (diagonal(second) if d == 1 else second).reshape(K, D, d)
        return (S @ weighted.sum(-1)[..., None]).reshape(K, D), out


def stray_density(background: Background, batch: Batch) -> Array:
    """(n,). Its boxes are stretched until the first has its own variance plus each error's."""
    low, high = background.boxes[0]
    errors = batch.scaling.errors(batch.sides["errors"]).clip(max=LARGEST)
    stretch, cells = np.sqrt(1 + 12 * (errors / (high - low)) ** 2), batch.cells
    cells = np.where(stretch > 1, (low + high) / 2 + (cells - (low + high) / 2) / stretch, cells)
    logs = np.log(stretch, where=~np.isnan(cells), out=np.zeros(cells.shape)).sum(1)
    boxes = np.ascontiguousarray(background.boxes)
    return background_density(np.ascontiguousarray(cells), boxes) - logs
