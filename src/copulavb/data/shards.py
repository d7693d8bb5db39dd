"""A table divided into shards of whole groups, which no neighbour links to each other.

Which groups share a shard follows from their sizes alone. So one piece of code, written for a
shard, gives the same result here and on Dask, however the table is chunked there.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from copulavb.arrays import Array
from copulavb.data.frames import Blocks
from copulavb.data.layout import Layout
from copulavb.data.rows import Rows
from copulavb.data.threads import at_once

Result = TypeVar("Result")

SHARD_ROWS = 50_000  # or one group, if that is larger


def packed(sizes: Array) -> Array:
    """(S + 1,): the first group of each shard, and then the number of groups."""
    ends, firsts = np.cumsum(np.append(0, sizes)), [0]
    while (first := firsts[-1]) < len(sizes):
        firsts.append(max(int(ends.searchsorted(ends[first] + SHARD_ROWS, "right")) - 1, first + 1))
    return np.array(firsts)


def apportioned(count: int, sizes: Any) -> list[int]:
    """`count` shared out evenly in proportion to `sizes`."""
    ends = np.cumsum(np.append(0, sizes))
    return np.diff(np.rint(count * ends / ends[-1])).astype(int).tolist()


def members_of(groups: Array, firsts: Array) -> dict[int, Array]:
    """The numbers of the rows in each shard that has any, rising."""
    shards = firsts.searchsorted(groups, "right") - 1
    rows = np.argsort(shards, kind="stable")
    present, starts = np.unique(shards[rows], return_index=True)
    return dict(zip(present.tolist(), np.split(rows, starts)[1:], strict=True))


class Shards:
    """In this process. Every list that a method takes or returns has an entry for each shard."""

    def __init__(self, layout: Layout, divided: bool = True, n_jobs: int | None = 1) -> None:
        self.n_jobs = n_jobs
        self.layout, self.group_sizes = layout, self._count(layout)
        self.firsts = packed(self.group_sizes) if divided else np.array([0, len(self.group_sizes)])
        self.sizes = np.add.reduceat(self.group_sizes, self.firsts[:-1])

    def __len__(self) -> int:
        return len(self.sizes)

    def _count(self, layout: Layout) -> Array:
        return np.bincount(layout.groups)

    @cached_property
    def _members(self) -> Any:
        return members_of(self.layout.groups, self.firsts).values()

    def _cut(self, values: Any) -> list:
        return [values if values is None else values[index] for index in self._members]

    def rows(self, rows: Rows) -> list:
        """Each shard's rows, in the order of the table. X is not copied."""
        if len(self) == 1:
            return [rows]
        return [
            replace(
                rows, X=Blocks((len(i), rows.X.shape[1]), partial(_among, rows.X, i)), weights=w
            )
            for i, w in zip(self._members, self._cut(rows.weights), strict=True)
        ]

    def layouts(self) -> list:
        """Each shard's, with its own groups numbered from 0."""
        return [self.layout] if len(self) == 1 else self._layouts()

    def _layouts(self) -> list:
        positions, _, groups, names = self.layout
        own = [names[a:b] for a, b in zip(self.firsts, self.firsts[1:], strict=False)]
        return self.each(_layout, self._cut(positions), self._cut(groups), own)

    def each(self, function: Callable[..., Any], *lists: Sequence) -> list:
        """`function` of each shard's entries. The results stay where the shards are."""
        jobs = [partial(function, *entries) for entries in zip(*lists, strict=True)]
        # A larger shard keeps the threads busy by itself, and several might not fit in memory.
        return at_once(jobs, self.n_jobs if self.sizes.max() <= SHARD_ROWS else 1)

    def kept(self, results: list) -> list:
        """The results of `each`, which are to be used more than once."""
        return results

    def fetch(self, function: Callable[..., Result], *lists: Sequence) -> list[Result]:
        """The same as `each`, for results so small that they can be brought here."""
        return self.each(function, *lists)

    def joined(self, arrays: list, width: int) -> Any:
        """(N, width), in the order of the table. `arrays` is emptied, to free its memory."""
        if len(self) == 1:
            return arrays.pop()
        out = np.empty((self.sizes.sum(), width))
        for index in reversed(self._members):
            out[index] = arrays.pop()
        return out


def _among(X: Any, members: Array, index: Any) -> Array:
    return X[members[index]]


def _layout(positions: Array | None, groups: Array, names: tuple[str, ...]) -> Layout:
    return Layout(positions, None, groups - groups.min(), names)
