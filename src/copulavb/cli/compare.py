"""`copulavb compare`: its options."""

from pathlib import Path
from typing import Annotated

import typer

from copulavb.cli import options, terminal


def compare(
    table: options.TablePath,
    k: options.Clusters = None,
    truth: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Score against these classes, which no method sees."),
    ] = None,
    runs: Annotated[int, typer.Option(min=2, metavar="N", help="Seeds for each method.")] = 5,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write compare.csv and compare.png here.")
    ] = None,
    seed: options.Seed = 0,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    coords: options.Coords = None,
    edges: options.Edges = None,
    edges_from: options.EdgesFrom = None,
    groups: options.Groups = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    date_format: options.DateFormat = None,
) -> None:
    """Run k-means, EM, VB and CVB side by side on a table."""
    with terminal.plain_messages():
        if coords and edges:
            raise ValueError("Give only one of --coords and --edges.")
        if groups and not (coords or edges):
            raise ValueError("--groups needs --coords or --edges.")

        from copulavb.cli.comparing import Job, run
        from copulavb.cli.inputs import Roles
        from copulavb.io.source import ReadOptions

        reading = ReadOptions(encoding, separator, decimal, header, missing, sheet)
        roles = Roles(columns, ignore, coords, groups, None, edges, edges_from, date_format)
        run(Job(table, reading, roles, truth, k, runs, seed, out))
