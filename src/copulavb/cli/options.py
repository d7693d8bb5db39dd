"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _separator(value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise typer.BadParameter(f"{value!r} is not one character, 'tab' or 'space'.")
    return value


def _decimal(value: str | None) -> str | None:
    if value not in (None, ".", ","):
        raise typer.BadParameter(f"{value!r} is neither '.' nor ','.")
    return value


def _columns(help: str, metavar: str = "A,B") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Columns")


def neighbours_option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Neighbours", **settings)


def _reading(help: str, metavar: str, *names: str, **settings: Any) -> Any:
    panel = "Reading, where the file leaves doubt"
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **settings)


TablePath = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE",
        help="CSV or TSV (also gzipped), .xlsx, .parquet, .npy or .h5ad; - reads standard input.",
        allow_dash=True,
    ),
]
Clusters = Annotated[
    int | None,
    typer.Option(
        "-k", "--clusters", min=1, metavar="K", help="How many clusters. Found if not given."
    ),
]
Seed = Annotated[
    int,
    typer.Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same answer."),
]

Columns = Annotated[str | None, _columns("Cluster on exactly these columns.")]
Ignore = Annotated[str | None, _columns("Leave these columns out.")]
Weights = Annotated[str | None, _columns("How many times each row counts.", "COLUMN")]

Coords = Annotated[
    str | None, neighbours_option("Columns of positions, or one of times or dates.", "X,Y")
]
Edges = Annotated[
    Path | None, neighbours_option("A table of linked rows: two row numbers and a weight.", "FILE")
]
EdgesFrom = Annotated[
    int | None, neighbours_option("The first row's number in --edges.", "0|1", min=0, max=1)
]
Groups = Annotated[
    str | None, neighbours_option("Rows of different groups are never neighbours.", "COLUMN")
]

Encoding = Annotated[str | None, _reading("The text encoding, such as cp1250.", "NAME")]
Separator = Annotated[
    str | None, _reading("What parts the cells: a character, or tab.", "CHAR", callback=_separator)
]
Decimal = Annotated[str | None, _reading("The decimal mark, . or ,", "MARK", callback=_decimal)]
Header = Annotated[int | None, _reading("The row of column names; 0 for none.", "ROW", min=0)]
Missing = Annotated[
    list[str] | None, _reading("Another spelling of an empty cell. May be repeated.", "WORD")
]
Sheet = Annotated[
    str | None,
    _reading("The sheet of a workbook, or the matrix of an .h5ad.", "NAME", "--sheet", "--use-rep"),
]
DateFormat = Annotated[
    str | None, _reading("How dates in --coords are written, such as %d/%m/%Y.", "PATTERN")
]
