"""On the first run, a second process compiles the loops that the fit reaches last.

Numba compiles on one core, and the two processes share its cache. The library does not do this,
since within another program `sys.executable` need not be Python.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from copulavb.compiling import awaits_cache
from copulavb.components.kernels import sweep
from copulavb.data.threads import thread_count
from copulavb.estimators.copula import CopulaMixture
from copulavb.inference import small


@contextmanager
def compiling_ahead() -> Iterator[subprocess.Popen[bytes] | None]:
    if thread_count(None) == 1 or not awaits_cache(sweep):
        yield None
        return
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.compile_the_rest()"
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, "-c", code, *sys.path], stdin=quiet, stdout=quiet, stderr=quiet
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def compile_the_rest() -> None:
    small.LONGEST_NS = 0  # the first process is compiling the small tables' optimiser
    CopulaMixture(2, margins="linear", n_jobs=1).fit(np.random.default_rng(0).normal(size=(40, 2)))
