"""Cached machine code after an upgrade, and after damage."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import copulavb
from copulavb import compiling

OUTER = """
from copulavb.compiling import kernel
from toy import far
from toy.inner import doubled
from toy.settings import SHIFT

@kernel
def total(pair):
    return doubled(pair.a) + far.offset() + sum([SHIFT for _ in range(1)])
"""
FILES = {
    "__init__": "",
    "outer": OUTER,
    "inner": "from copulavb.compiling import kernel\nfrom toy.settings import FACTOR\n"
    "@kernel\ndef doubled(x):\n    return FACTOR * x + 0\n",
    "far": "from copulavb.compiling import kernel\n@kernel\ndef offset():\n    return 100\n",
    "settings": "from collections import namedtuple\nFACTOR = 2\nSHIFT = 1000\n"
    "Pair = namedtuple('Pair', 'a b')\n",
}


@pytest.fixture
def total(tmp_path, monkeypatch):
    """Import a small package afresh, and return its kernel's result and whether it was cached."""
    Path("toy").mkdir()
    for name, text in FILES.items():
        Path(f"toy/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def forget():
        compiling._digest.cache_clear()
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]

    def total():
        forget()
        loop = importlib.import_module("toy.outer").total
        return loop(sys.modules["toy.settings"].Pair(1, 5)), bool(loop.whole.stats.cache_hits)

    yield total
    forget()


def edit(name, old, new):
    path = Path(f"toy/{name}.py")
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("inner", "+ 0", "+ 10"), 1112),
        (("far", "100", "300"), 1302),
        (("settings", "1000", "3000"), 3102),
        (("settings", "FACTOR = 2", "FACTOR = 7"), 1107),
        (("settings", "a b", "b a"), 1110),
    ],
    ids=["callee", "through a module", "constant", "callee's constant", "fields"],
)
def test_a_change_in_another_file_takes_effect(total, change, expected):
    assert total() == (1102, False)
    edit(*change)
    assert [total(), total()] == [(expected, False), (expected, True)]


def test_an_unrelated_change_compiles_nothing(total):
    total()
    edit("settings", "FACTOR", "OTHER = 1\nFACTOR")
    assert total() == (1102, True)


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_again(total, ending):
    total()
    (path,) = Path("toy/__pycache__").glob(f"outer.*.{ending}")
    sound = path.read_bytes()
    half = len(sound) // 2
    for damaged in (b"", sound[:half], sound[:half] + b"\xff" * 64 + sound[half + 64 :]):
        path.write_bytes(damaged)
        assert [total(), total()] == [(1102, False), (1102, True)]


def test_old_code_is_not_run_after_the_new_could_not_be_saved(total, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    total()
    edit("far", "100", "300")
    monkeypatch.setattr(compiling._Files, "_save_data", full)
    assert [total(), total()] == [(1302, False)] * 2


def test_compiling_is_announced_after_an_upgrade(total, monkeypatch):
    said = []
    monkeypatch.setattr(compiling.logger, "warning", said.append)
    total()
    for count in (0, 1):
        compiling.announce_compiling(importlib.reload(sys.modules["toy.outer"]).total)
        assert len(said) == count
        edit("outer", "range(1)", "range(2)")


def test_an_upgrade_of_native_py_alone_takes_effect(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(copulavb.__file__).parent, tmp_path / "copulavb", ignore=ignored)
    (copy / "probe.py").write_text(
        "from copulavb.compiling import kernel\n"
        "from copulavb.native import LANES, plus, sum_of\n"
        "@kernel\ndef run():\n    return sum_of(plus(5.0, 3.0)) / LANES\n"
    )

    def run():
        command = [sys.executable, "-Bc", "from copulavb.probe import run; print(run())"]
        return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "."}))

    assert run() == 8
    with (copy / "native.py").open("a") as file:
        file.write("plus = minus\n")
    assert run() == 2


def test_a_second_process_compiles_only_for_a_first_run_and_ends_with_it(total, monkeypatch):
    from copulavb.cli import first_run

    monkeypatch.setattr(first_run, "thread_count", lambda n_jobs: 2)
    total()
    monkeypatch.setattr(first_run, "sweep", importlib.reload(sys.modules["toy.outer"]).total)
    with first_run.compiling_ahead() as process:
        assert process is None

    edit("outer", "range(1)", "range(2)")
    monkeypatch.setattr(first_run, "sweep", importlib.reload(sys.modules["toy.outer"]).total)
    with pytest.raises(KeyboardInterrupt), first_run.compiling_ahead() as process:
        raise KeyboardInterrupt
    assert process.returncode not in (None, 0)
    with first_run.compiling_ahead() as process:
        assert process.wait() == 0
