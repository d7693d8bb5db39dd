"""A table's rows, visited batch by batch on threads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from copulavb.arrays import Array
from copulavb.data.compact import is_compact
from copulavb.data.scaling import Scaling, unscaled
from copulavb.data.threads import thread_map
from copulavb.progress import tracked

Result = TypeVar("Result")

# A batch should outlast the cost of handing it to a thread, yet leave Ctrl-C responsive.
SHORTEST_NS, LONGEST_NS = 600_000, 40_000_000
MOST_ROWS, MOST_CELLS = 1 << 16, 1 << 20


def frozen(values: Array, dtype: type = np.float64) -> Array:
    """A read-only, C-ordered view or copy: the one type of input that the kernels compile for."""
    view: Array = np.ascontiguousarray(values, dtype)
    if view.flags.writeable:
        (view := view.view()).setflags(write=False)
    return view


Sides: TypeAlias = dict[str, Any]  # by name, arrays with an entry for each row, such as its group


def sides_at(sides: Sides, index: Array | slice) -> Sides:
    return {name: values[index] for name, values in sides.items()}


class Batch(NamedTuple):
    """What a likelihood or a label prior sees of some rows. Each is one unit, with one label."""

    X: Array
    scaling: Scaling  # how X is laid out
    weights: Array | None = None
    start: int = 0  # the row number of X[0] in the whole table
    sides: Sides = {}  # noqa: RUF012

    def take(self, index: Array, weights: Array) -> "Batch":
        return Batch(self.X[index], self.scaling, weights, 0, sides_at(self.sides, index))

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.X.shape[0])

    @property
    def row_weights(self) -> Array:
        return np.ones(self.X.shape[0]) if self.weights is None else self.weights

    @property
    def cells(self) -> Array:
        """The Gaussians', scaled."""
        return self.scaling.apply(self.X)

    @property
    def levels(self) -> Array:
        first = 2 * len(self.scaling.columns)
        return self.X[:, first : first + self.scaling.categories]

    @property
    def blocks(self) -> Iterator["Batch"]:
        """For each further likelihood, its own columns."""
        first = self.X.shape[1] - sum(self.scaling.blocks)
        for width in self.scaling.blocks:
            yield self._replace(X=self.X[:, first : first + width], scaling=unscaled(width))
            first += width


@dataclass(frozen=True)
class Rows:
    """X is anything whose slices are matrices. It is never copied whole."""

    X: Any
    scaling: Scaling
    weights: Any = None
    n_jobs: int | None = None
    complete: bool = False  # whether the table is known to have no missing cell
    encode: Callable[[Array], Array] | None = None  # applied to each batch before it is visited
    start: int = 0  # where these rows begin, if they are one part of a larger table
    sides: Sides = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def take(self, index: Array | slice) -> Self:
        weights = None if self.weights is None else self.weights[index]
        return replace(self, X=self.X[index], weights=weights, sides=sides_at(self.sides, index))

    def encoded_once(self) -> Self:
        """With all the rows encoded and kept, so that no pass need encode them again."""
        if self.encode is None:
            return self
        return replace(
            self, X=self.collect(lambda batch: batch.X, 20 * self.X.shape[1]), encode=None
        )

    def reduce(
        self,
        visit: Callable[[Batch], Result],
        combine: Callable[[Result, Result], Result],
        cost: int,
    ) -> Result:
        """Combine `visit(batch)` in row order. `cost` is roughly nanoseconds per row."""
        if self.few(cost):
            return visit(self.as_batch)  # a search makes thousands of such passes
        return reduce(combine, self._map(visit, cost))

    def few(self, cost: int, longest: float = SHORTEST_NS) -> bool:
        """Whether a pass is one batch."""
        return len(self) * cost < longest and self.X.shape[0] * self.X.shape[1] < MOST_CELLS

    def collect(self, visit: Callable[[Batch], Array], cost: int) -> Array:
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

    def _map(self, visit: Callable[[Batch], Result], cost: int) -> Iterator[Result]:
        # The cuts depend on the work alone, so no sum depends on the number of threads.
        N = len(self)
        duration = min(max(N * cost // 16, SHORTEST_NS), LONGEST_NS)
        size = max(min(duration // cost, MOST_ROWS, MOST_CELLS // self.X.shape[1]), 256)
        size = -(-N // max(round(N / size), 1))

        def run(start: int) -> Result:
            return visit(self._batch(start, size))

        starts = range(0, max(N, 1), max(size, 1))
        return tracked(thread_map(run, starts, self.n_jobs), len(starts))

    def _batch(self, start: int, size: int) -> Batch:
        span = slice(start, start + size)
        weights = None if self.weights is None else frozen(self.weights[span])
        X = X if is_compact(X := self.X[span]) else frozen(X)
        X = X if self.encode is None else frozen(self.encode(X))
        return Batch(X, self.scaling, weights, self.start + start, sides_at(self.sides, span))

    @cached_property
    def kept(self) -> dict[Any, Any]:
        """For whatever is worked out from these rows alone, and would be again by every pass."""
        return {}

    @cached_property
    def as_batch(self) -> Batch:
        return self._batch(0, len(self))
