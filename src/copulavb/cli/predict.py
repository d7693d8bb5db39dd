"""`copulavb predict`: its options."""

from pathlib import Path
from typing import Annotated

import typer

from copulavb.cli import options, terminal


def predict(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The model.json of a fit, or its folder.")
    ],
    table: options.TablePath,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .csv or .parquet file. Without it, CSV is printed."),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="The model's columns in its order, if named otherwise."),
    ] = None,
    coords: options.Coords = None,
    edges: options.Edges = None,
    edges_from: options.EdgesFrom = None,
    groups: options.Groups = None,
    independent: Annotated[
        bool, options.neighbours_option("Use no neighbours, even if the fit did.")
    ] = False,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    date_format: options.DateFormat = None,
) -> None:
    """Assign new rows to the clusters of a saved model."""
    with terminal.plain_messages():
        if independent and (coords or edges or groups):
            raise ValueError("--independent contradicts --coords, --edges and --groups.")
        if str(out) in ("-", "/dev/stdout"):  # as a file, this would replace a redirected log
            out = None
        if model.is_dir():
            model /= "model.json"

        from copulavb.cli.inputs import Roles
        from copulavb.cli.predicting import run
        from copulavb.io.source import ReadOptions

        reading = ReadOptions(encoding, separator, decimal, header, missing, sheet)
        roles = Roles(columns, None, coords, groups, None, edges, edges_from, date_format)
        run(model, table, reading, roles, independent, out)
