"""What the command loads, and running where nothing can be cached."""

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
    assert doubled(21) == 42 and doubled.stats.cache_path is None
