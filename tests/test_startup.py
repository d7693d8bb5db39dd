"""What the command loads, and running where nothing can be cached."""

import os
import subprocess
import sys

import numba

from copulavb.compiling import kernel

HELP = """
import sys
from copulavb.cli import app
for command in ([], ["fit"], ["predict"], ["compare"], ["reproduce"]):
    app([*command, "--help"], standalone_mode=False)
sys.exit(", ".join({"numpy", "scipy", "pandas", "numba", "sklearn"} & set(sys.modules)) or 0)
"""


def test_help_imports_no_numeric_library():
    result = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True)
    assert result.returncode == 0 and "--coords" in result.stdout, result.stderr


def test_loops_compile_when_no_folder_is_writable(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)
    doubled = kernel(lambda x: 2 * x)
    assert doubled(21) == 42 and doubled.whole.stats.cache_path is None


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_other_numba_code_still_compiles():
    code = "from copulavb import CopulaMixture; import numba; s = {}; exec('def f(x): return x', s)"
    assert python(code + "; numba.njit(s['f'])(1)").returncode == 0


def test_a_cache_from_another_processor(tmp_path):
    """As in a container image built on one machine and run on another."""
    code = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = {wide}
binding.get_host_cpu_features = lambda: features
import numpy as np
from copulavb import EMMixture, native
X = np.random.default_rng(0).normal(size=(600, 4)) + 10 * np.eye(3, 4).repeat(200, 0)
X[::7, 3] = np.nan
print(native.LANES, round(EMMixture(3, random_state=0).fit(X).lower_bound_, 4))
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    built, run = (
        python(code.format(wide=wide), NUMBA_CACHE_DIR=str(tmp_path), **generic)
        for wide in (True, False)
    )
    assert built.returncode == run.returncode == 0
    assert built.stdout == run.stdout
    assert "compiling" in built.stderr and "compiling" not in run.stderr
