"""Gaussian cells that are seen through known errors: extreme deconvolution (38).

A row's true cells are latent, as missing ones are. So its statistics are the Gaussian's own, in
expectation, and every covariance type and prior serves as it is.
"""

import math

import numpy as np
import pandas as pd

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.background import Background
from copulavb.components.covariance import dense, diagonal
from copulavb.components.gaussian import Gaussian, padded
from copulavb.components.inverses import invert
from copulavb.components.kernels import background_density
from copulavb.components.lanes import LOG_2PI
from copulavb.data.rows import Batch

LARGEST = 1e30  # scaled error, which says nothing of its cell and keeps determinants finite
_BLOCK = 256  # rows, which stay in cache together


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


def _patterns(errors: Array) -> tuple[Array, Array]:
    """The distinct columns of `errors`, (D, n), and each column's place among them."""
    places, keys = pd.factorize(np.sin(np.arange(1, len(errors) + 1)) @ errors)
    if len(keys) < len(places):
        (examples := np.empty(len(keys), int))[places] = np.arange(len(places))
        distinct = errors.take(examples, 1)
        if np.array_equal(distinct.take(places, 1), errors):  # different errors can share a key
            return distinct, places
    return np.ascontiguousarray(errors), np.arange(len(places))


@kernel
def _pull(inverses: Array, pattern: Array, Z: Array, means: Array, pulls: Array) -> Array:
    """Add each row's inverse times its gap from the mean to `pulls`. Returns the squares."""
    (K, B, d, n), P = pulls.shape, inverses.shape[-1]
    squares, gaps = np.zeros((K, n)), np.zeros((d, _BLOCK))
    for start in range(0, n, _BLOCK):
        end = min(start + _BLOCK, n)
        m, places = end - start, pattern[start:end]
        for k in range(K):
            total = squares[k, start:end]
            for b in range(B):
                for a in range(d):
                    cells, gap, mean = Z[b, a, start:end], gaps[a], means[k, b, a]
                    for i in range(m):
                        gap[i] = 0.0 if math.isnan(cells[i]) else cells[i] - mean
                for a in range(d):
                    pull = pulls[k, b, a, start:end]
                    for e in range(d):
                        own, gap = inverses[k % len(inverses), b, a, e], gaps[e]
                        if P == 1:
                            only = own[0]
                            for i in range(m):
                                pull[i] += only * gap[i]
                        elif n == P:  # in the rows' order
                            own = own[start:end]
                            for i in range(m):
                                pull[i] += own[i] * gap[i]
                        else:
                            for i in range(m):
                                pull[i] += own[np.uint64(places[i])] * gap[i]
                    gap = gaps[a]
                    for i in range(m):
                        total[i] += pull[i] * gap[i]
    return squares


class Deconvolved:
    """One batch under each component. Arrays have the rows on their last axis.

    Rows with one pattern of errors and gaps, as subjects with equally many rows have, share their
    inverses. So do components with one covariance.
    """

    def __init__(self, gaussian: Gaussian, batch: Batch) -> None:
        self.gaussian, self.covariances = gaussian, gaussian.covariances
        (K, D), correlation = gaussian.means.shape, batch.scaling.correlation
        if correlation is None:
            correlation = np.eye(gaussian.covariance.blocks[1])
        else:
            self.covariances = dense(self.covariances)[:, None]
        (_, B, d, _), n = self.covariances.shape, len(batch.X)
        Z = np.array(batch.cells.T, order="C")
        errors = batch.scaling.errors(batch.sides["errors"]).clip(max=LARGEST).T
        errors, self.pattern = _patterns(np.where(np.isnan(Z), -1, errors))
        errors = errors.reshape(B, d, -1)
        tied, seen = (self.covariances == self.covariances[0]).all(), errors >= 0
        own = self.covariances[: 1 if tied else K, ..., None]
        A = np.add(own, correlation[..., None] * errors[:, None] * errors[:, :, None], order="C")
        if not (complete := seen.all()):  # a missing cell's row and column are the identity's
            both = seen[:, None] & seen[:, :, None]
            np.copyto(A, np.eye(d)[..., None], where=~both)
        logs = np.array([sum(map(invert, blocks)) for blocks in A])
        logs += seen.sum((0, 1)) * LOG_2PI
        self.inverses, self.pulls = A if complete else A * both, np.zeros((K, B, d, n))
        means = np.array(gaussian.means).reshape(K, B, d)
        squares = _pull(self.inverses, self.pattern, Z.reshape(B, d, n), means, self.pulls)
        # The l of (2) less its log_norm, which the pass has among its constants
        exact = np.log(diagonal(gaussian.whitener)).sum((1, 2)) - D * LOG_2PI / 2
        self.relative = -(squares + logs.take(self.pattern, 1)) / 2
        self.relative -= (exact + gaussian.spread / 2)[:, None]

    def moments(self, r: Array) -> tuple[Array, Array]:
        """The pass's `first` and `second`, of the true cells about the means, under r, (K, n)."""
        (K, D), S, weighted = (
            self.gaussian.means.shape,
            self.covariances,
            self.pulls * r[:, None, None],
        )
        by_pattern = np.array([np.bincount(self.pattern, own) for own in r])[..., None]
        inverses = self.inverses.reshape(len(self.inverses), -1, by_pattern.shape[1]) @ by_pattern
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
