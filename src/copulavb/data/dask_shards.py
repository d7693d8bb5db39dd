"""Shards on Dask's workers.

No task changes what another has made, so Dask can make again, from X, whatever a lost worker held.
"""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass, replace
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import psutil
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.utils import funcname

from copulavb.arrays import Array
from copulavb.data.dask_rows import unmasked
from copulavb.data.layout import Layout
from copulavb.data.rows import Rows
from copulavb.data.shards import Result, Shards, members_of
from copulavb.data.threads import serial_blas

USABLE = 0.8  # of a worker's memory limit: at this share Dask pauses it
IDLE_BYTES = 250e6  # of a worker that has loaded the library and holds nothing


class _Sealed:
    """A value that Dask does not search for tasks, and whose true size it is told.

    By that size it leaves a shard where it is, and spills it to disk if memory runs short.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return _bytes(self.value)


def _bytes(value: Any) -> int:
    if is_dataclass(value):
        value = tuple(vars(value).values())
    return sum(map(_bytes, value)) if isinstance(value, tuple) else sizeof(value)


def _run(function: Callable[..., Any], *entries: Any) -> _Sealed:
    with serial_blas():
        return _Sealed(function(*(e.value if isinstance(e, _Sealed) else e for e in entries)))


def _task(function: Callable[..., Any], *entries: Any) -> Delayed:
    sealed = (e if isinstance(e, Delayed) else _Sealed(e) for e in entries)
    key = f"shard_{funcname(function).strip('_')}-{uuid4().hex}"  # Dask times tasks by their names
    return dask.delayed(partial(_run, function))(*sealed, dask_key_name=key)


def _blocks(values: Any) -> Array:
    """Not optimised, which would let go of a persisted array while lazy results still need it."""
    return values.to_delayed(optimize_graph=False).ravel()


def _here(tasks: Sequence[Delayed]) -> list:
    return [result.value for result in dask.compute(*tasks)]


class DaskShards(Shards):
    """The layout's arrays are Dask's, in the same blocks as X. Lists hold delayed results."""

    def _count(self, layout: Layout) -> Array:
        self._groups = _blocks(layout.groups)
        self._tallies = _here([_task(np.unique_counts, block) for block in self._groups])
        groups, counts = map(np.concatenate, zip(*self._tallies, strict=True))
        return np.bincount(groups, counts).astype(int)

    @cached_property
    def _members(self) -> Any:
        """For each block."""
        return self.kept([_task(members_of, block, self.firsts) for block in self._groups])

    @cached_property
    def _overlaps(self) -> list[tuple[int, int, slice]]:
        """Each block and shard that have rows in common, and where those lie in the shard."""
        overlaps, filled = [], np.zeros(len(self), int)
        for b, (groups, counts) in enumerate(self._tallies):
            for s, own in members_of(groups, self.firsts).items():
                overlaps.append((b, s, slice(filled[s], filled[s] + counts[own].sum())))
                filled[s] += counts[own].sum()
        return overlaps

    def _cut(self, values: Any) -> list:
        if values is None:
            return [None] * len(self)
        blocks, pieces = _blocks(values), [list[Delayed]() for _ in self.sizes]
        for b, s, _ in self._overlaps:
            pieces[s].append(_task(_piece, blocks[b], self._members[b], s))
        return [_task(_stacked, *own) for own in pieces]

    def rows(self, rows: Rows) -> list:
        # One thread a shard, since the scheduler already runs a task on each core.
        like = Rows(None, rows.scaling, None, 1, rows.complete, rows.encode)
        return self.each(partial(_rows, like), self._cut(rows.X), self._cut(rows.weights))

    def layouts(self) -> list:
        return self._layouts()

    def each(self, function: Callable[..., Any], *lists: Sequence) -> list:
        return [_task(function, *entries) for entries in zip(*lists, strict=True)]

    def kept(self, results: list) -> list:
        return list(dask.persist(*results))

    def fetch(self, function: Callable[..., Result], *lists: Sequence) -> list[Result]:
        return _here(self.each(function, *lists))

    def joined(self, arrays: list, width: int) -> Any:
        """A lazy array, in the blocks of X."""
        arrays = [a if isinstance(a, Delayed) else _task(np.asarray, a) for a in arrays]
        pieces = [list[Delayed]() for _ in self._tallies]
        for b, s, span in self._overlaps:
            pieces[b].append(_task(_span, arrays[s], span))
        blocks = []
        for members, own, (_, counts) in zip(self._members, pieces, self._tallies, strict=True):
            shape = int(counts.sum()), width
            blocks.append(da.from_delayed(_task(_block, shape, members, *own).value, shape, float))
        return da.concatenate(blocks)


def _piece(block: Array, members: dict[int, Array], shard: int) -> Array:
    return unmasked(block)[members[shard]]


def _stacked(*pieces: Array) -> Array:
    return np.concatenate(pieces)


def _rows(like: Rows, X: Array, weights: Array | None) -> Rows:
    return replace(like, X=X, weights=None if weights is None else weights.astype(float))


def _span(values: Array, span: slice) -> Array:
    return values[span]


def _block(shape: tuple[int, int], members: dict[int, Array], *pieces: Array) -> Array:
    out = np.empty(shape)
    for index, piece in zip(members.values(), pieces, strict=True):
        out[index] = piece
    return out


def room_on_a_worker() -> float:
    """The bytes that one task may use on the smallest worker, since any may be given it."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    if not hasattr(client, "run_on_scheduler"):  # the tasks run on this machine
        return psutil.virtual_memory().available
    limits = client.run_on_scheduler(
        lambda dask_scheduler: [worker.memory_limit for worker in dask_scheduler.workers.values()]
    )
    return max(USABLE * min(filter(None, limits), default=np.inf) - IDLE_BYTES, 0)
