"""The checks of `layout.py` beside a Dask X, made a block at a time on the workers."""

from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from copulavb.arrays import Array
from copulavb.data import layout
from copulavb.data.layout import Layout


def as_dask_layout(chunks: tuple[int, ...], coords: Any, groups: Any, kept: bool) -> Layout:
    """With Dask arrays in blocks of these lengths, whether or not the user's are Dask's.

    For a fit they are `kept` on the workers, lest they be sent with every pass. Not so for new
    rows: a frame that is made of an array loses its hold on what was persisted.
    """
    N, positions, names = sum(chunks), None, tuple[str, ...]()
    if groups is None:
        numbers = da.zeros(N, dtype=int, chunks=(chunks,))
    else:
        numbers, names = (_groups if dask.is_dask_collection(groups) else layout.as_groups)(
            groups, N
        )
        numbers = _in_blocks(numbers, chunks)
    if coords is not None:
        check = _positions if dask.is_dask_collection(coords) else layout.as_positions
        positions = _in_blocks(check(coords, N), chunks)
    if kept:
        positions, numbers = dask.persist(positions, numbers)
    return Layout(positions, None, numbers, names)


def _in_blocks(values: Any, chunks: tuple[int, ...]) -> Any:
    shape = (chunks, *values.shape[1:])
    return values.rechunk(shape) if isinstance(values, da.Array) else da.from_array(values, shape)


def _blocks(values: Any) -> list:
    """Of whole rows."""
    if isinstance(values, da.Array):
        return list(values.rechunk(dict.fromkeys(range(1, values.ndim), -1)).to_delayed().ravel())
    return list(values.to_delayed())


def _shape(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    return sum(shape[0] for shape in shapes), *shapes[0][1:]


def _unplaced(positions: Array) -> tuple[Array, int]:
    bad = layout.unplaced(positions)
    return bad[:1], len(bad)


def _positions(coords: Any, N: int) -> Any:
    blocks = _blocks(coords)
    shapes = dask.compute(*map(dask.delayed(np.shape), blocks))
    layout.refuse_shape_of_coords(_shape(shapes), N)
    sizes, P = [shape[0] for shape in shapes], (*shapes[0], 1)[1]
    blocks = list(map(dask.delayed(layout.as_numbers), blocks))
    firsts, counts = zip(*dask.compute(*map(dask.delayed(_unplaced), blocks)), strict=True)
    if sum(counts):
        b = np.flatnonzero(counts)[0]
        layout.refuse_unplaced(sum(sizes[:b]) + firsts[b][0], sum(counts), N)
    pairs = zip(blocks, sizes, strict=True)
    return da.concatenate([da.from_delayed(block, (n, P), float) for block, n in pairs])


def _labels(block: Any) -> Array:
    return np.asarray(block, dtype=object).ravel()


def _survey(block: Any) -> tuple[tuple[int, ...], Array, Array]:
    """The shape, the distinct groups, and the first row that has none."""
    labels = _labels(block)
    return np.shape(block), pd.unique(labels), np.flatnonzero(pd.isna(labels))[:1]


def _numbered(block: Any, found: Array, numbers: Array) -> Array:
    return numbers[pd.Index(found, dtype=object).get_indexer(_labels(block))]


def _groups(groups: Any, N: int) -> tuple[Any, tuple[str, ...]]:
    blocks = _blocks(groups)
    shapes, found, missing = zip(*dask.compute(*map(dask.delayed(_survey), blocks)), strict=True)
    layout.refuse_shape_of_groups(_shape(shapes), N)
    sizes = [shape[0] for shape in shapes]
    for b in np.flatnonzero(list(map(len, missing)))[:1]:
        layout.refuse_ungrouped(sum(sizes[:b]) + missing[b][0])
    numbers, names = layout.as_groups(np.concatenate(found), sum(map(len, found)))
    own = np.split(numbers, np.cumsum(list(map(len, found)))[:-1])
    pairs = zip(map(dask.delayed(_numbered), blocks, found, own), sizes, strict=True)
    return da.concatenate([da.from_delayed(block, (n,), int) for block, n in pairs]), names
