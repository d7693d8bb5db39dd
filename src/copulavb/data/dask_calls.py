"""Calls that become Dask's tasks. Those nested in a call run in its task.

A task costs the client, the scheduler and the worker about a millisecond each, which is more than
most steps on a shard take. Dask fuses only chains, and only after it has made every task.
"""

from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from dask.utils import funcname

from copulavb.data.dask_memory import reusing_memory
from copulavb.data.threads import serial_blas


class _Sealed:
    """A result that Dask does not search for tasks, and whose true size it is told.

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


class Call:
    """Each entry is a value, another call, or a task's delayed result."""

    def __init__(self, function: Callable[..., Any], *entries: Any) -> None:
        self.function, self.entries = function, entries

    def task(self) -> Delayed:
        name = self._name()
        return Delayed(name, _graph(name, {name: self}, _sealed))

    def _name(self) -> str:
        return f"shard_{funcname(self.function).strip('_')}-{uuid4().hex}"  # Dask times by name


def _bound(entry: Any, needs: list[Delayed]) -> Callable[[Sequence], Any]:
    """A function of the results of `needs`, to which it adds. It holds none of Dask's graphs."""
    if isinstance(entry, Call):
        return partial(_called, entry.function, [_bound(e, needs) for e in entry.entries])
    if not isinstance(entry, Delayed):
        return partial(_given, entry)
    needs.append(entry)
    return partial(_result, len(needs) - 1)


def _called(function: Callable[..., Any], entries: list[Callable], results: Sequence) -> Any:
    return function(*(entry(results) for entry in entries))


def _given(value: Any, _results: Sequence) -> Any:
    return value


def _result(number: int, results: Sequence) -> Any:
    return results[number].value if isinstance(results[number], _Sealed) else results[number]


def _run(bound: Callable[[Sequence], Any], *results: Any) -> Any:
    with serial_blas(), reusing_memory():
        return bound(results)


def _sealed(bound: Callable[[Sequence], Any], *results: Any) -> _Sealed:
    return _Sealed(_run(bound, *results))


def _graph(name: str, calls: dict[Any, Call], run: Callable[..., Any]) -> HighLevelGraph:
    layer, every = {}, list[Any]()
    for key, call in calls.items():
        needs = list[Delayed]()
        layer[key] = Task(key, partial(run, _bound(call, needs)), *(TaskRef(n.key) for n in needs))
        every += needs
    return HighLevelGraph.from_collections(name, layer, every)


def fetched(calls: Sequence[Call]) -> list:
    """Their results, in one round trip."""
    return [result.value for result in dask.compute(*(call.task() for call in calls))]


def array_of(calls: Sequence[Call], sizes: Sequence[int], row: tuple[int, ...], dtype: type) -> Any:
    """A lazy array with a block from each call, of so many rows of the shape `row`."""
    name = calls[0]._name()
    graph = _graph(name, {(name, b, *[0] * len(row)): c for b, c in enumerate(calls)}, _run)
    chunks = tuple(map(int, sizes)), *((n,) for n in row)
    return da.Array(graph, name, chunks, meta=np.empty((0, *row), dtype))
