"""The rows on which starts and moves are tried: a small table whole, or a weighted sample."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.cluster.vq import vq

from copulavb.arrays import Array
from copulavb.data.census import Census
from copulavb.data.compact import Matrix, is_compact, stacked
from copulavb.data.rows import Batch, Rows

_GOLDEN = (np.sqrt(5) - 1) / 2


def distinct(batch: Batch) -> Batch:
    """Distinct rows in sorted order, so that neither row order nor repetition can matter.

    Rows that differ in a side array stay apart.
    """
    X, weights = batch.X, batch.row_weights
    if is_compact(X):
        X = _ranks(X)[:, None]
    kept = np.flatnonzero((weights > 0) & ~np.isnan(X).all(1))
    keys = np.column_stack([X, *batch.sides.values()])[kept] if batch.sides else X[kept]
    keys[np.isnan(keys)] = np.inf
    order = np.argsort(keys[:, 0])
    if (keys[order[1:], 0] == keys[order[:-1], 0]).any():
        order = np.lexsort(keys.T[::-1])
    keys, kept = keys[order], kept[order]
    first = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(1)))
    return batch.take(kept[first], np.add.reduceat(weights[kept], first))


def _ranks(X: Matrix) -> Array:
    """Of compact rows in sorted order. Positive numbers sort as their big-endian bytes do."""

    def key(cells: slice) -> bytes:
        return np.array([X.shape[1] - X.indices[cells], X.data[cells]], ">f8").T.tobytes()

    for most in (32, X.shape[1]):  # the first few cells mostly settle it
        keys = [key(slice(a, min(a + most, b))) for a, b in pairwise(X.indptr.tolist())]
        if len(set(keys)) == len(keys):
            break
    return np.unique(np.array(keys, object), return_inverse=True)[1].astype(float)


def draw_pool(rows: Rows, census: Census, size: int, rng: np.random.Generator) -> Batch:
    """All rows if they are few, or else about `size`, weighted to stand for the table."""
    return drawn(rows, np.inf if census.rows <= size else size / census.weight, rng)


def drawn(rows: Rows, rate: float, rng: np.random.Generator) -> Batch:
    """Each row with the chance of `rate` times its weight."""
    parts = rows.reduce(partial(_draw, rate, rng.random()), list.__add__, 10)
    return concatenated(parts)


def concatenated(batches: Sequence[Batch]) -> Batch:
    X, weights = stacked([b.X for b in batches]), np.concatenate([b.row_weights for b in batches])
    sides = {name: np.concatenate([b.sides[name] for b in batches]) for name in batches[0].sides}
    return Batch(X, batches[0].scaling, weights, sides=sides)


def _draw(rate: float, phase: float, batch: Batch) -> list[Batch]:
    weights = batch.row_weights
    if rate == np.inf:
        return [batch.take(weights > 0, weights[weights > 0])]
    # A row's lot depends on its number alone, so the draw is the same for any chunking.
    lot = np.arange(batch.start, batch.start + len(weights)) * _GOLDEN + phase
    kept = np.flatnonzero(lot - np.floor(lot) < rate * weights)
    return [batch.take(kept, np.maximum(weights[kept], 1 / rate))]


def thin(Z: Array, weights: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Choose about `size` scaled rows, favouring rare and remote ones. Returns indices, weights.

    Half the sample is drawn evenly, and half by distance from the nearest of a few random rows.
    That finds a cluster too rare for any of those rows to fall in it.
    """
    share = weights / weights.sum()
    _, distance = vq(Z, Z[rng.choice(len(Z), 32, p=share)], check_finite=False)
    remote = np.minimum(distance, 30 * np.median(distance) + 1e-12) ** 2
    chance = size * share * (1 + remote / max(share @ remote, 1e-300)) / 2
    drawn = np.flatnonzero(rng.random(len(Z)) < chance)
    return drawn, effective(weights[drawn] / np.minimum(chance[drawn], 1))


def effective(weights: Array) -> Array:
    """A sample's weights, scaled down to its effective size.

    The bound reads weights as counts. These claim no more evidence than the sample holds, so its
    noise is not taken for structure.
    """
    return weights * min(weights.sum() / (weights @ weights), 1)
