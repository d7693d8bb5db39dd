"""One pool of plain threads, shared by every fit in the process.

Sharing it keeps concurrent fits from oversubscribing the cores. Numba's own `prange` is avoided:
it kills forked children under OpenMP and aborts on concurrent calls under its workqueue.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import cache, cached_property
from itertools import chain
from typing import Any, TypeVar

import joblib
import psutil
import scipy.linalg  # noqa: F401  (loads the BLAS that the controller has to find)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
_NAME = "copulavb-pool"


def _environment() -> Mapping[str, str]:
    """The environment, or the one at this process's start if Dask has since written over it.

    A `LocalCluster` sets the variables meant for its workers in the parent too, and leaves them.
    """
    if "distributed" in sys.modules:
        for_workers = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ", {})
        if all(v is None or os.environ.get(name) == str(v) for name, v in for_workers.items()):
            with suppress(psutil.Error):
                return psutil.Process().environ()
    return os.environ


@cache
def _cores() -> int:
    # joblib and Dask tell each worker process its share of the cores through this variable.
    share = _environment().get("OMP_NUM_THREADS", "")
    return int(share) if share.isdigit() and int(share) > 0 else joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """Threads to use: all cores for None or -1, all but one for -2, and so on."""
    if n_jobs is None:
        return _cores()
    return min(n_jobs, _cores()) if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), _NAME)


def _threads_here(n_jobs: int | None) -> int:
    """Work in the pool stays on its thread, or it could wait for the pool that it is occupying."""
    return 1 if threading.current_thread().name.startswith(_NAME) else thread_count(n_jobs)


def at_once(jobs: Sequence[Callable[[], Result]], n_jobs: int | None) -> list[Result]:
    """The results of jobs of any lengths. Each thread takes the next, and the caller the first."""
    helpers = min(_threads_here(n_jobs), len(jobs)) - 1
    if helpers < 1:
        return [job() for job in jobs]
    numbers, results = iter(range(1, len(jobs))), dict[int, Result]()

    def work(*first: int) -> None:
        try:
            for number in chain(first, numbers):
                results[number] = jobs[number]()
        finally:
            deque(numbers, 0)  # after an error or Ctrl-C, no more are begun

    with serial_blas():
        others = [_pool().submit(copy_context().run, work) for _ in range(helpers)]
        work(0)
        for other in others:
            if not other.cancel():
                other.result()
    return [results[number] for number in range(len(jobs))]


class unshared_property(cached_property[Result]):
    """Without the lock by which Python 3.11 works out only one instance's at a time."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, with few results in memory at a time."""
    threads = _threads_here(n_jobs)
    if threads == 1 or len(items) == 1:
        yield from map(function, items)
        return
    # With the whole pool ours, queued items keep it busy while a result is being consumed.
    window = 2 * threads if threads == _cores() else threads
    pending: deque[Future[Result]] = deque()
    try:
        with serial_blas():
            for item in items:
                if len(pending) == window:
                    yield pending.popleft().result()
                pending.append(_pool().submit(function, item))
            while pending:
                yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _blas_owner() -> threading.Lock:
    return threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, because the pool already runs one call per core.

    The limit is process-wide, and threadpoolctl lets only the thread that set it lift it. So one
    caller owns it at a time, and a fit that outlasts the owner takes over at its next pass.
    """
    owner = _blas_owner()
    if not owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        owner.release()


def _forget_threads() -> None:
    """A forked child inherits the pool and the lock, but not the threads behind them."""
    for inherited in (_pool, _cores, _blas_owner):
        inherited.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
