"""The checks of `layout.py` beside a Dask X, made a block at a time on the workers."""

from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from copulavb.arrays import Array
from copulavb.data import layout
from copulavb.data.dask_calls import Call, array_of, fetched
from copulavb.data.layout import Layout


def as_dask_layout(chunks: tuple[int, ...], coords: Any, groups: Any, kept: bool) -> Layout:
    """With Dask arrays in blocks of these lengths, whether or not the user's are Dask's.

    For a fit they are `kept` on the workers, lest they be sent with every pass. Not so for new
    rows: a frame that is made of an array loses its hold on what was persisted.
    """
    N, positions, names = sum(chunks), None, tuple[str, ...]()
    of_coords, of_groups = _blocks(coords), _blocks(groups)
    calls = [Call(_survey_coords, b) for b in of_coords] + [
        Call(_survey_groups, b) for b in of_groups
    ]
    surveys = fetched(calls)
    if groups is None:
        numbers = da.zeros(N, dtype=int, chunks=(chunks,))
    else:
        own = surveys[len(of_coords) :]
        numbers, names = _groups(of_groups, own, N) if own else layout.as_groups(groups, N)
        numbers = _in_blocks(numbers, chunks)
    if coords is not None:
        own = surveys[: len(of_coords)]
        positions = _positions(of_coords, own, N) if own else layout.as_positions(coords, N)
        positions = _in_blocks(positions, chunks)
    if kept:
        positions, numbers = dask.persist(positions, numbers)
    return Layout(positions, None, numbers, names)


def _in_blocks(values: Any, chunks: tuple[int, ...]) -> Any:
    shape = (chunks, *values.shape[1:])
    return values.rechunk(shape) if isinstance(values, da.Array) else da.from_array(values, shape)


def _blocks(values: Any) -> list:
    """Of whole rows, and none unless they are Dask's."""
    if isinstance(values, da.Array):
        return list(values.rechunk(dict.fromkeys(range(1, values.ndim), -1)).to_delayed().ravel())
    return list(values.to_delayed()) if dask.is_dask_collection(values) else []


def _shape(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    return sum(shape[0] for shape in shapes), *shapes[0][1:]


def _survey_coords(block: Any) -> tuple[tuple[int, ...], Array, int]:
    """The shape, the first row that has no position, and how many have none."""
    shape = np.shape(block)
    usable = len(shape) in (1, 2) and 0 not in shape  # or else the shape is what will be refused
    bad = layout.unplaced(layout.as_numbers(block)) if usable else np.empty(0, int)
    return shape, bad[:1], len(bad)


def _positions(blocks: list, surveys: list, N: int) -> Any:
    shapes, firsts, counts = zip(*surveys, strict=True)
    layout.refuse_shape_of_coords(_shape(shapes), N)
    sizes, P = [shape[0] for shape in shapes], (*shapes[0], 1)[1]
    if sum(counts):
        b = np.flatnonzero(counts)[0]
        layout.refuse_unplaced(sum(sizes[:b]) + firsts[b][0], sum(counts), N)
    return array_of([Call(layout.as_numbers, block) for block in blocks], sizes, (P,), float)


def _survey_groups(block: Any) -> tuple[tuple[int, ...], Array, Array]:
    """The shape, the distinct groups, and the first row that has none."""
    numbers, found = pd.factorize(layout.as_labels(block))
    return np.shape(block), found.astype(object), np.flatnonzero(numbers < 0)[:1]


def _numbered(block: Any, found: Array, numbers: Array) -> Array:
    own, present = pd.factorize(layout.as_labels(block))
    return numbers[pd.Index(found, dtype=object).get_indexer(present.astype(object))][own]


def _groups(blocks: list, surveys: list, N: int) -> tuple[Any, tuple[str, ...]]:
    shapes, found, missing = zip(*surveys, strict=True)
    layout.refuse_shape_of_groups(_shape(shapes), N)
    sizes = [shape[0] for shape in shapes]
    for b in np.flatnonzero(list(map(len, missing)))[:1]:
        layout.refuse_ungrouped(sum(sizes[:b]) + missing[b][0])
    numbers, names = layout.as_groups(np.concatenate(found), sum(map(len, found)))
    own = np.split(numbers, np.cumsum(list(map(len, found)))[:-1])
    calls = [Call(_numbered, *given) for given in zip(blocks, found, own, strict=True)]
    return array_of(calls, sizes, (), int), names
