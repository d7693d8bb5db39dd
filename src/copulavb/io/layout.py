"""Finding the table among the rows of a sheet, and cutting it into blocks."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise, starmap

import numpy as np
import pandas as pd

from copulavb.io.cells import tidy
from copulavb.io.header import (
    Row,
    Shape,
    find_header,
    find_shape,
    is_comment,
    is_lone_text,
    is_units,
)
from copulavb.io.source import Block, Source, block_rows, numbered_names
from copulavb.wording import counted, listed, quoted

_HEAD = 400  # rows searched for the header
_FOOT = 20  # rows searched for totals and notes
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average)\W*", re.IGNORECASE)


def find_table(read_rows: Callable[[], Iterator[list[str]]], header_row: int | None) -> Source:
    """Find the header and the data in rows of text. `header_row` is the user's word, if any."""

    def rows(after: int) -> Iterator[tuple[int, list[str]]]:
        for row in islice(enumerate(read_rows(), 1), after, None):
            if row[1] and (row[1][0].strip() or any(map(str.strip, row[1]))):
                yield row

    head = _take_head(starmap(Row, rows((header_row or 1) - 1)))
    shape = find_shape(head)
    if header_row is None:
        header = find_header(head, shape)
    elif header_row and head[0].number != header_row:
        raise ValueError(f"Row {header_row}, given as --header, is empty.")
    else:
        header = head[0] if header_row else None

    if header:
        below = [row for row in head if row.number > header.number]
        data = below[1:] if below and is_units(below[0], shape) else below
    else:
        data = head if header_row == 0 else _below_titles(head, shape)
    if not data:
        raise ValueError("The table has a header but no rows of data.")
    names = _names(header, data)
    return Source(
        header=names,
        blocks=lambda: _blocks(rows(data[0].number - 1), len(names)),
        notes=_notes(head, header, data[0]),
    )


def _take_head(rows: Iterator[Row]) -> list[Row]:
    head = []
    for row in rows:
        head.append(row)
        if len(head) >= min(_HEAD, block_rows(len(row.cells))):
            break
    if not head:
        raise ValueError("There are no rows: the file is empty, or --header is past its end.")
    return head


def _below_titles(head: list[Row], shape: Shape) -> list[Row]:
    """Return the rows of a table without a header, from the first that is not a title."""
    width = max(len(row.cells) for row in shape.body)
    numbers = {row.number for row in head}
    for start, row in enumerate(head):
        set_apart = len(row.cells) < width or row.number + 1 not in numbers
        if is_comment(row) or (is_lone_text(row) and set_apart):
            continue
        above = head[start - 1] if start else None
        if above and width == 2 and above.number + 1 == row.number and not is_comment(above):
            raise ValueError(
                f"Row {above.number} has one name, {quoted(above.cells[0])}, but the rows below "
                "have two cells. For one column with decimal commas give --separator ';'. "
                "Otherwise name both columns."
            )
        return head[start:]
    return []


def _names(header: Row | None, data: list[Row]) -> list[str]:
    if header is None:
        return numbered_names(int(np.ceil(np.median([len(row.cells) for row in data]))))
    names = list(header.cells)
    if names[0] == "#" and len(names) > len(data[0].cells):  # numpy.savetxt, with spaces
        del names[0]
    elif names[0].startswith("# ") and not names[0].startswith("# of"):
        names[0] = names[0][2:]
    longer = [row for row in data if len(row.cells) == len(names) + 1]
    if len(longer) == len(data) and any(tidy(row.cells[-1]) for row in longer):
        if len(names) == 1 or len({row.cells[0] for row in data}) < len(data):
            raise ValueError(
                f"The header in row {header.number} has {counted(len(names), 'name')}, but the "
                f"rows below have {len(names) + 1} cells. Name every column, or give --separator."
            )
        names.insert(0, "")  # R's write.table gives the row names no heading
    return names


def _notes(head: list[Row], header: Row | None, first: Row) -> list[str]:
    notes = [] if header else ["There is no header, so the columns are numbered."]
    skipped = [str(row.number) for row in head if row.number < first.number and row is not header]
    if skipped:
        notes.append(f"Skipped above the data, as a title or units: row {listed(skipped)}.")
    return notes


def _blocks(rows: Iterator[tuple[int, list[str]]], width: int) -> Iterator[Block]:
    size = block_rows(width)
    held = list(islice(rows, size + _FOOT))
    while len(held) == size + _FOOT:
        yield _block(held[:size], width)
        held = held[size:] + list(islice(rows, size))
    last, skipped = list(starmap(Row, held[-_FOOT:])), []
    while len(last) > 1 and _is_footer(last[-1], last[:-1], width):
        skipped.append(last.pop().number)
    yield _block(held[: len(held) - len(skipped)], width)._replace(skipped=sorted(skipped))


def _is_footer(row: Row, above: list[Row], width: int) -> bool:
    """Whether `row`, with no data below it, is a total or a note."""
    if is_lone_text(row) and width > 1:
        notes = [row, *reversed(above)]
        after_gap = next(
            (a.number > b.number + 1 for a, b in pairwise(notes) if not is_lone_text(b)), False
        )
        return after_gap or len(row.cells) < width
    j, label = next((j, tidy(cell)) for j, cell in enumerate(row.cells) if tidy(cell))
    is_category = any(other.cells[j : j + 1] == [row.cells[j]] for other in above)
    return bool(_TOTAL.fullmatch(label)) and not is_category


def _block(rows: list[tuple[int, list[str]]], width: int) -> Block:
    short = []
    for number, cells in rows:
        if len(cells) < width:
            short.append(number)
            cells.extend([""] * (width - len(cells)))
        elif len(cells) > width:
            if any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"Row {number} has {len(cells)} cells, but the table has "
                    f"{counted(width, 'column')}. Put quotes around any cell that holds the "
                    "separator, or give --separator or --header."
                )
            del cells[width:]
    numbers, lists = zip(*rows, strict=True)
    return Block(
        pd.DataFrame(np.array(lists, object), np.array(numbers), dtype=object), short=short
    )
