"""Shards on Dask's workers.

No task changes what another has made, so Dask can make again, from X, whatever a lost worker held.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import dask
import numpy as np
import psutil
from dask.base import get_scheduler
from dask.delayed import Delayed

from copulavb.arrays import Array
from copulavb.data.dask_calls import Call, array_of, fetched
from copulavb.data.dask_rows import unmasked
from copulavb.data.layout import Layout
from copulavb.data.rows import Rows
from copulavb.data.shards import Result, Shards, members_of

USABLE = 0.8  # of a worker's memory limit: at this share Dask pauses it
IDLE_BYTES = 250e6  # of a worker that has loaded the library and holds nothing


def _blocks(values: Any) -> Array:
    """Not optimised, which would let go of a persisted array while lazy results still need it."""
    return values.to_delayed(optimize_graph=False).ravel()


class DaskShards(Shards):
    """The layout's arrays are Dask's, in the same blocks as X. Lists hold calls or kept results."""

    def _count(self, layout: Layout) -> Array:
        self._groups = _blocks(layout.groups)
        self._tallies = fetched([Call(np.unique_counts, block) for block in self._groups])
        groups, counts = map(np.concatenate, zip(*self._tallies, strict=True))
        return np.bincount(groups, counts).astype(int)

    @cached_property
    def _spans(self) -> list[dict[int, slice]]:
        """For each block, the shards that it has rows of, and where those rows lie in the shard."""
        spans, filled = [dict[int, slice]() for _ in self._tallies], np.zeros(len(self), int)
        for own, (groups, counts) in zip(spans, self._tallies, strict=True):
            for s, index in members_of(groups, self.firsts).items():
                own[s] = slice(filled[s], filled[s] + counts[index].sum())
                filled[s] = own[s].stop
        return spans

    @cached_property
    def _members(self) -> Any:
        """For each block that is parted among shards."""
        parted = [b for b, spans in enumerate(self._spans) if len(spans) > 1]
        members = self.kept([Call(members_of, self._groups[b], self.firsts) for b in parted])
        return dict(zip(parted, members, strict=True))

    def _cut(self, values: Any) -> list:
        if values is None:
            return [None] * len(self)
        pieces = [list[Delayed]() for _ in self.sizes]
        for b, block in enumerate(_blocks(values)):
            for s in self._spans[b]:  # a piece is cut by a task of its own, lest the block travel
                parted = b in self._members
                pieces[s].append(
                    Call(_piece, block, self._members[b], s).task() if parted else block
                )
        return [Call(_stacked, *own) for own in pieces]

    def rows(self, rows: Rows) -> list:
        # One thread a shard, since the scheduler already runs a task on each core.
        like = Rows(None, rows.scaling, None, 1, rows.complete, rows.encode)
        return self.each(partial(_rows, like), self._cut(rows.X), self._cut(rows.weights))

    def layouts(self) -> list:
        return self._layouts()

    def each(self, function: Callable[..., Any], *lists: Sequence) -> list:
        return [Call(function, *entries) for entries in zip(*lists, strict=True)]

    def kept(self, results: list) -> list:
        return list(dask.persist(*(call.task() for call in results)))

    def fetch(self, function: Callable[..., Result], *lists: Sequence) -> list[Result]:
        return fetched(self.each(function, *lists))

    def joined(self, arrays: list, width: int) -> Any:
        """A lazy array, in the blocks of X."""
        arrays = [a if isinstance(a, Delayed) else Call(np.asarray, a).task() for a in arrays]
        blocks, sizes = [], [int(counts.sum()) for _, counts in self._tallies]
        for b, spans in enumerate(self._spans):
            pieces = [Call(_span, arrays[s], span) for s, span in spans.items()]
            if b in self._members:
                tasks = (piece.task() for piece in pieces)
                blocks.append(Call(_block, (sizes[b], width), self._members[b], *tasks))
            else:
                blocks.append(Call(_stacked, np.empty((0, width)), *pieces))
        return array_of(blocks, sizes, (width,), float)


def _piece(block: Array, members: dict[int, Array], shard: int) -> Array:
    return block[members[shard]]


def _stacked(*pieces: Array) -> Array:
    return np.concatenate([unmasked(piece) for piece in pieces])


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
