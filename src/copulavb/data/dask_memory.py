"""A worker's memory, while one of our tasks runs on it.

Dask starts its workers with glibc told to hand freed memory back at once. Every temporary array is
then paged in anew, which takes nearly as long as passing the messages between neighbours.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache

import psutil

_TRIM, _MMAP = -1, -3  # mallopt's numbers for the two thresholds
_USUAL = {_MMAP: 32 << 20, _TRIM: 64 << 20}  # up to which glibc raises them, if left to itself
_FIRST_MMAP = 128 << 10


def thresholds_in(environment: Mapping[str, str]) -> dict[int, int]:
    """Those of a process that started with these variables, if they are Dask's kind of setting."""
    trim = environment.get("MALLOC_TRIM_THRESHOLD_", "")
    tuned = "MALLOC_MMAP_THRESHOLD_" in environment or "GLIBC_TUNABLES" in environment
    eager = trim.isdigit() and int(trim) < _USUAL[_TRIM]
    return {_MMAP: _FIRST_MMAP, _TRIM: int(trim)} if eager and not tuned else {}


@cache
def _own_thresholds() -> dict[int, int]:
    with suppress(psutil.Error):
        # Not `os.environ`: a `LocalCluster` writes to its parent's too, after glibc has read it.
        if platform.libc_ver()[0] == "glibc":
            return thresholds_in(psutil.Process().environ())
    return {}


@cache
def _mallopt() -> Callable[[int, int], int]:
    return ctypes.CDLL(None).mallopt


@contextmanager
def reusing_memory() -> Iterator[None]:
    """With glibc's usual thresholds, and then the worker's own again.

    They are the whole process's, so a task that ends can slow one on another thread, but no more.
    """
    own = _own_thresholds()
    try:
        for threshold in own:
            _mallopt()(threshold, _USUAL[threshold])
        yield
    finally:
        for threshold, size in own.items():
            _mallopt()(threshold, size)
