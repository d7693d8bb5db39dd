"""What every file format is turned into: a header, and rows that can be read again in blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from copulavb.arrays import Array

MAX_COLUMNS = 20_000
_BLOCK_CELLS = 400_000


class ReadOptions(NamedTuple):
    """The user's answers to what a file may leave open. None means: find out from the file."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # the row of names, from 1; 0 if there is none
    missing: Sequence[str] | None = None  # more spellings of "missing"
    sheet: str | None = None  # a workbook's sheet, or an AnnData file's matrix


class Block(NamedTuple):
    """Consecutive rows of a table."""

    cells: pd.DataFrame  # indexed by the rows' numbers as a spreadsheet shows them
    skipped: Sequence[int] = ()  # numbers of the rows that held a total or a note, not data
    short: Sequence[int] = ()  # numbers of the rows that ended before the last column


class Source(NamedTuple):
    header: list[str]  # exactly as in the file
    blocks: Callable[[], Iterator[Block]]
    notes: Sequence[str] = ()  # what the user should know about how the file was read
    usual_mark: str = "."  # settles "1.234" when no other cell does; "" if nothing can
    annotations: int = 0  # how many leading columns the format itself marks as not measurements


def block_rows(width: int) -> int:
    """Return how many rows to hold at a time, and refuse a table that is too wide."""
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The table has {width:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Each row should be one observation; reduce wide data to principal components first."
        )
    return max(_BLOCK_CELLS // max(width, 1), 256)


def numbered_names(width: int) -> list[str]:
    return [f"column {number}" for number in range(1, width + 1)]


def is_numeric(column: pd.Series) -> bool:
    """Whether the file stores this column as real numbers rather than as text."""
    return pd.api.types.is_any_real_numeric_dtype(column.dtype)


def as_text(column: pd.Series) -> Array:
    """Return a column's cells as strings, empty where the file holds no value."""
    if column.dtype == object:  # sources use this type for strings only
        return column.to_numpy()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "iufU":
        return column.array.__arrow_array__().cast("string").fill_null("").to_numpy()
    if column.dtype == np.float32:  # widening would add false digits
        cells = column.to_numpy().astype(str).astype(object)
    else:
        cells = np.array(list(map(str, column.to_numpy(object))), object)
    cells[column.isna().to_numpy()] = ""
    return cells
