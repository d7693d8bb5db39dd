"""A table's rows, visited chunk by chunk on threads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from copulavb.arrays import Array
from copulavb.data.scaling import Scaling
from copulavb.data.threads import thread_map

Result = TypeVar("Result")

# A chunk should outlast the cost of handing it to a thread, yet leave Ctrl-C responsive.
SHORTEST_NS, LONGEST_NS = 600_000, 40_000_000
MOST_ROWS, MOST_CELLS = 1 << 16, 1 << 20


def frozen(values: Array, dtype: type = np.float64) -> Array:
    """A read-only, C-ordered view or copy: the one type of input that the kernels compile for."""
    view: Array = np.ascontiguousarray(values, dtype).view()
    view.setflags(write=False)
    return view


class Chunk(NamedTuple):
    X: Array
    weights: Array | None
    start: int  # the row number of X[0] in the whole table
    beside: tuple[Array, ...] = ()  # these rows' entries in `Rows.beside`

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.X))


@dataclass(frozen=True)
class Rows:
    """X is anything whose slices are matrices. It is never copied whole."""

    X: Any
    scaling: Scaling
    weights: Any = None
    n_jobs: int | None = None
    complete: bool = False  # whether the table is known to have no missing cell
    encode: Callable[[Array], Array] | None = None  # applied to each chunk before it is visited
    start: int = 0  # where these rows begin, if they are one part of a larger table
    beside: tuple[Any, ...] = ()  # arrays with an entry for each row, which a visit needs too

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, index: Array | slice) -> Self:
        weights = None if self.weights is None else self.weights[index]
        beside = tuple(values[index] for values in self.beside)
        return replace(self, X=self.X[index], weights=weights, beside=beside)

    def encoded_once(self) -> Self:
        """With all the rows encoded and kept, so that no pass need encode them again."""
        if self.encode is None:
            return self
        return replace(
            self, X=self.collect(lambda chunk: chunk.X, 20 * self.X.shape[1]), encode=None
        )

    def reduce(
        self,
        visit: Callable[[Chunk], Result],
        combine: Callable[[Result, Result], Result],
        cost: int,
    ) -> Result:
        """Combine `visit(chunk)` in row order. `cost` is roughly nanoseconds per row."""
        if len(self) * cost < SHORTEST_NS and self.X.shape[0] * self.X.shape[1] < MOST_CELLS:
            return visit(self._whole)  # a search makes thousands of such passes
        return reduce(combine, self._map(visit, cost))

    def collect(self, visit: Callable[[Chunk], Array], cost: int) -> Array:
        """Join the results of a `visit` that returns one entry per row."""
        parts = self._map(visit, cost)
        first = next(parts)
        out = np.empty((len(self), *first.shape[1:]), first.dtype)
        end = len(first)
        out[:end] = first
        for part in parts:
            out[end : end + len(part)] = part
            end += len(part)
        return out

    def _map(self, visit: Callable[[Chunk], Result], cost: int) -> Iterator[Result]:
        # The cuts depend on the work alone, so no sum depends on the number of threads.
        N = len(self)
        duration = min(max(N * cost // 16, SHORTEST_NS), LONGEST_NS)
        size = max(min(duration // cost, MOST_ROWS, MOST_CELLS // self.X.shape[1]), 256)
        size = -(-N // max(round(N / size), 1))

        def run(start: int) -> Result:
            return visit(self._chunk(start, size))

        return thread_map(run, range(0, max(N, 1), max(size, 1)), self.n_jobs)

    def _chunk(self, start: int, size: int) -> Chunk:
        span = slice(start, start + size)
        weights = None if self.weights is None else frozen(self.weights[span])
        X = frozen(self.X[span])
        X = X if self.encode is None else frozen(self.encode(X))
        return Chunk(X, weights, self.start + start, tuple(a[span] for a in self.beside))

    @cached_property
    def _whole(self) -> Chunk:
        return self._chunk(0, len(self))
