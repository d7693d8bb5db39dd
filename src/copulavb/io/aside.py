"""The columns that were not clustered, for some rows: they say what the clusters are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from copulavb.arrays import Array
from copulavb.io.categories import read_categories
from copulavb.io.scan import Column
from copulavb.io.source import Block, as_text
from copulavb.io.table import TableFile
from copulavb.io.unmeasured import why_not_measured

_MOST_COLUMNS = 40
_MOST_LEVELS = 60
_LONGEST_NAME = 40  # characters, on average; longer text is a remark
_NAMING = ("an identifier", "a row counter", "the index", "a serial number or a timestamp")


def read_aside(
    table: TableFile, columns: Sequence[Column], labelling: Sequence[Column], rows: Array
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return the categories and measurements among `columns`, and the rows' names if any.

    `labelling` are those that hold classes, whatever they look like. `rows` count from 0, rising.
    """
    reasons = why_not_measured(table) if columns else []
    for column in labelling:
        reasons[column.position] = "a label"
    for c in [c for c in columns if reasons[c.position] == "annotation" and not c.is_text]:
        if len(np.unique(_numbers(table, c, rows))) > min(_MOST_LEVELS, len(rows) / 2):
            reasons[c.position] = ""  # such as a cell's total count
    measured = [c for c in columns if not reasons[c.position] and not c.fault][:_MOST_COLUMNS]
    wordy = ("text", "a label", "annotation", *_NAMING)
    others = [c for c in columns if reasons[c.position] in wordy][:_MOST_COLUMNS]
    ids, blocks, start = [c.position for c in others], [], 0
    for block in table.source.blocks() if others else ():
        inside = rows[slice(*np.searchsorted(rows, [start, start + len(block.rows)]))] - start
        start += len(block.rows)
        cells = [_taken(c, inside) if j in ids else None for j, c in enumerate(block.cells)]
        blocks.append(Block(cells, block.rows[inside]))
    some = table._replace(source=table.source._replace(blocks=lambda: iter(blocks)))

    aside = {c.name: _numbers(table, c, rows) for c in measured}
    names = []
    for column, cells in zip(others, read_categories(some, others, {}, quiet=True), strict=True):
        levels, reason = cells.categories, reasons[column.position]
        if reason not in _NAMING and 1 < len(levels) <= min(_MOST_LEVELS, cells.notna().sum() / 2):
            aside[column.name] = cells
        elif (
            len(levels) > len(rows) / 2
            and (column.is_text or reason in _NAMING)
            and np.mean(levels.str.len()) <= _LONGEST_NAME
        ):
            names.append((reason == "a row counter", pd.Series(cells, name=column.name)))
    name = min(names, key=lambda pair: pair[0])[1] if names else None
    return pd.DataFrame(aside, index=range(len(rows))), name


def _numbers(table: TableFile, column: Column, rows: Array) -> Array:
    cells = table.values[rows, column.position]
    return cells.toarray().ravel() if table.source.sparse else cells


def _taken(cells: pa.Array, rows: Array) -> pa.Array:
    viewed = str(cells.type).endswith("_view")  # Arrow cannot take from these
    return (as_text(cells) if viewed else cells).take(rows)
