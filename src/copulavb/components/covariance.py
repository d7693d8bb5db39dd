"""The constraints on the components' covariances.

Every type is stored as B blocks of size d along the diagonal, in arrays of shape (K, B, d, d): one
block of size D for "full" and "tied", D blocks of size 1 for "diag" and "spherical". A Gamma is a
Wishart of size 1, so one set of formulas serves all four. "tied" pools over the first axis and
"spherical" over the second, and broadcasting undoes the pooling. mclust's other families have no
conjugate prior, and are for maximum likelihood alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.components.decomposition import constrained

# mclust's names: volume, shape and orientation are each Equal, Varying, or the Identity.
_NAMES = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"
FAMILIES = tuple(_NAMES.split())
_CODES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
COVARIANCE_TYPES = tuple(_CODES)
_POOLED_AXIS = {"tied": 0, "spherical": 1}


@dataclass(frozen=True)
class Covariance:
    kind: str
    floor: Array  # (D,): a variance that is added to every cell of each column, in scaled units

    @cached_property
    def code(self) -> str:
        return _CODES.get(self.kind, self.kind)

    @property
    def needs_one_unit(self) -> bool:
        """Whether scaling one column alone would change the model."""
        return self.code in ("EII", "VII", "EVE", "VVE", "EEV", "VEV")

    def n_parameters(self, K: int) -> int:
        D, times = len(self.floor), ({"I": 0, "E": 1, "V": K}[letter] for letter in self.code)
        return int(np.dot(list(times), [1, D - 1, D * (D - 1) // 2])) if D else 0

    @cached_property
    def blocks(self) -> tuple[int, int]:
        """(B, d)."""
        D = len(self.floor)
        return (1, D) if D and self.code[2] != "I" else (D, 1)

    def pooled_shape(self, K: int) -> tuple[int, int]:
        """(K, B), with 1 along the axis that shares one covariance."""
        axis, B = _POOLED_AXIS.get(self.kind), self.blocks[0]
        return 1 if axis == 0 else K, min(B, 1) if axis == 1 else B

    def pool(self, values: Array) -> Array:
        """Sum (K, B, ...) over whichever components or columns share one covariance."""
        axis = _POOLED_AXIS.get(self.kind)
        return values if axis is None else values.sum(axis, keepdims=True)

    def pool_counts(self, count: Array) -> Array:
        """How many vectors of length d inform each pooled block."""
        return self.pool(count[:, None].repeat(self.blocks[0], 1))

    def unpool(self, values: Array, K: int) -> Array:
        """Copy pooled blocks back out to (K, B, ...)."""
        axis = _POOLED_AXIS.get(self.kind)
        return values if axis is None else values.repeat((K, self.blocks[0])[axis], axis)

    @cached_property
    def constraints(self) -> tuple[bool, int]:
        """Whether the volume is equal, and the kind of shape."""
        return self.code[0] == "E", "IEV".index(self.code[1])

    def first_axes(self, scatter: Array, before: Array) -> Array:
        """(G, d, d), for `constrained`. Shared ones go on from those `before`, if there are any."""
        if before.size and self.code[2] == "E":
            return before.copy()
        if not scatter.size or self.code[2] == "I" or self.code in ("EEE", "VVV"):
            return np.empty((0, 0, 0))
        return np.linalg.eigh(scatter[:, 0] if self.code[2] == "V" else scatter.sum(0))[1].copy()

    def update(self, scatter: Array, count: Array, axes: Array) -> tuple[Array, Array]:
        """The covariances of maximum likelihood, and their axes. Shared ones start from `axes`."""
        axes = self.first_axes(scatter, axes)
        flat = scatter.reshape(len(count), len(self.floor), self.blocks[1])
        covariances = constrained(flat, count, self.floor, *self.constraints, axes)
        return covariances.reshape(scatter.shape), axes


def diagonal(blocks: Array) -> Array:
    """A writable view of the diagonals of C-ordered square blocks, (..., d)."""
    d = blocks.shape[-1]
    return blocks.reshape(*blocks.shape[:-2], d * d)[..., :: d + 1]


def outer(vectors: Array, blocks: tuple[int, int]) -> Array:
    """The diagonal blocks of v v' for each row of `vectors`, (K, B, d, d)."""
    v = vectors.reshape(len(vectors), *blocks)
    return v[..., :, None] * v[..., None, :]


def dense(blocks: Array) -> Array:
    """Blocks (K, B, d, d) as whole matrices, (K, D, D)."""
    K, B, d, _ = blocks.shape
    return blocks[:, 0] if B == 1 else blocks.reshape(K, B, d) * np.eye(B)
