"""The `copulavb` command. Numeric libraries are imported only once a command runs."""

import gc
import io
import sys
from typing import Annotated

import typer

from copulavb.cli.compare import compare
from copulavb.cli.fit import fit
from copulavb.cli.predict import predict
from copulavb.cli.reproduce import reproduce

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(fit)
app.command()(predict)
app.command()(compare)
app.command()(reproduce)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"copulavb {version('copulavb')}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Cluster the rows of a table with a Gaussian mixture, by copula variational Bayes."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    # Imports and rows of text make millions of objects that are in no cycle. Searching them
    # as often as Python would by default, and once more at exit, takes a tenth of a short run.
    gc.set_threshold(200_000)
    try:
        app()
    finally:
        gc.freeze()
