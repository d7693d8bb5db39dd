"""The manual's examples run, a page at a time, and the manual keeps up with the command."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main
from matplotlib import pyplot
from typer.testing import CliRunner

from copulavb.cli import app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def examples(page):
    """Yield each block's language and code, with blank lines before it to keep line numbers."""
    text = page.read_text("utf-8")
    # Outside the tutorials, commands are benchmarks and experiments that take minutes.
    languages = "python|sh" if page.parent.name == "tutorials" else "python"
    for block in re.finditer(rf"^```({languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield block[1], "\n" * text.count("\n", 0, block.start(2)) + block[2]


PAGES = [page for page in sorted(DOCS.rglob("*.md")) if any(examples(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(DOCS).as_posix())
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for program, *arguments in map(shlex.split, code.strip().splitlines()):
            assert program == "copulavb"
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
    pyplot.close("all")


@pytest.mark.parametrize("name", ["fit", "predict"])
def test_every_option_is_in_the_reference(name):
    parameters = typer.main.get_command(app).commands[name].params
    options = {word for parameter in parameters for word in parameter.opts if word[0] == "-"}
    documented = set(re.findall(r"`(-[\w-]+)", (DOCS / "command.md").read_text("utf-8")))
    assert "--out" in options and options <= documented
