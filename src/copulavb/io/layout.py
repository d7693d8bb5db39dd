"""Finding the table among the rows of a sheet: titles, the header, units, totals and notes."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd

from copulavb.io.cells import Notation, common_unit, is_missing, is_number, read_number, tidy
from copulavb.io.source import Block, Source, block_rows, numbered_names
from copulavb.wording import counted, listed, quoted

_HEAD = 400  # rows searched for the header
_FOOT = 20  # rows searched for totals and notes
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average)\W*", re.IGNORECASE)
_UNIT = re.compile(r"|-+|%|\(.*\)|\[.*\]|°\w?|[kcmµμn]?(m|g|s|l|L|V|A|W|Hz|Pa|mol)(/\w+|[23²³])?")


class Row(NamedTuple):
    number: int  # from 1, counting empty rows, as in a spreadsheet
    cells: list[str]


class _Shape(NamedTuple):
    """What the body of the table looks like."""

    body: list[Row]
    units: dict[int, str]  # for each column of numbers, its unit or ""

    def numbers(self, row: Row) -> list[float]:
        """Return the numbers that `row` has in the columns of numbers."""
        cells = [(row.cells[j], unit) for j, unit in self.units.items() if j < len(row.cells)]
        read = [[read_number(c, Notation(mark, unit)) for mark in ",."] for c, unit in cells]
        found = (comma if point is None else point for comma, point in read)
        return [value for value in found if value is not None and value == value]

    def words(self, row: Row) -> int:
        """Count the words that `row` has in the columns of numbers."""
        cells = [(row.cells[j], unit) for j, unit in self.units.items() if j < len(row.cells)]
        return sum(not is_missing(cell) and not is_number(cell, unit) for cell, unit in cells)


def find_table(read_rows: Callable[[], Iterator[list[str]]], header_row: int | None) -> Source:
    """Find the header and the data in rows of text. `header_row` is the user's word, if any."""

    def rows(after: int) -> Iterator[tuple[int, list[str]]]:
        for row in islice(enumerate(read_rows(), 1), after, None):
            if row[1] and (row[1][0].strip() or any(map(str.strip, row[1]))):
                yield row

    head = _take_head(starmap(Row, rows((header_row or 1) - 1)))
    shape = _find_shape(head)
    if header_row is None:
        header = _find_header(head, shape)
    elif header_row and head[0].number != header_row:
        raise ValueError(f"Row {header_row}, given as --header, is empty.")
    else:
        header = head[0] if header_row else None

    if header:
        below = [row for row in head if row.number > header.number]
        data = below[1:] if below and _is_units(below[0], shape) else below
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


def _find_shape(head: list[Row]) -> _Shape:
    body = head[len(head) // 2 :][-30:]  # late enough to be past any title
    units = {}
    for j in range(max(len(row.cells) for row in body)):
        cells = [r.cells[j] for r in body if j < len(r.cells) and not is_missing(r.cells[j])]
        unit = common_unit(cells)
        if cells and 2 * sum(is_number(cell, unit) for cell in cells) >= len(cells):
            units[j] = unit
    return _Shape(body, units)


def _find_header(head: list[Row], shape: _Shape) -> Row | None:
    """Return the row with the most names among those above the first plain row of data."""
    if not shape.units:
        return max(head[:10], key=_distinct_cells)
    usual = np.median([len(shape.numbers(row)) for row in shape.body])
    candidates, named = [], False
    for row in head:
        numbers, words = shape.numbers(row), shape.words(row)
        if words > len(numbers) or (not named and _numbers_are_names(row, shape)):
            candidates.append(row)
            named = named or (2 * words > len(shape.units) and not _is_lone_text(row))
        elif numbers and 2 * len(numbers) > usual and not _is_comment(row):
            break
    if not candidates:
        return None
    if not any(tidy(cell) for row in shape.body for cell in row.cells[1:]):
        return _name_of_one_column(candidates)

    def merit(row: Row) -> tuple[int, bool, int]:
        # Among equals the later row is the header, unless it may be units or a faulty datum.
        later = shape.words(row) > 1 and not _spells_units(row)
        return _distinct_cells(row), not _is_comment(row), row.number if later else -row.number

    best = max(candidates, key=merit)
    return None if _is_lone_text(best) else best


def _name_of_one_column(candidates: list[Row]) -> Row:
    """Over a single column a title looks like a name; only an empty row sets it apart."""
    plain = [row for row in candidates if not _is_comment(row)] or candidates[-1:]
    after_gaps = [row for above, row in pairwise(plain) if row.number > above.number + 1]
    return after_gaps[-1] if after_gaps else plain[0]


def _numbers_are_names(row: Row, shape: _Shape) -> bool:
    """Whether the numbers in `row` are years, wavelengths or a count that label the columns."""
    numbers = shape.numbers(row)
    others = [shape.numbers(other) for other in shape.body if other is not row]
    if not numbers or not others or not _is_sorted(numbers):
        return False
    values = np.concatenate(others)
    if all(_is_year(number) for number in numbers) and (len(numbers) > 1 or shape.words(row)):
        return not any(_is_year(value) for value in values)
    if len(numbers) > 1 and numbers == list(range(len(numbers))):  # as pandas writes them
        if (values % 1 != 0).any():
            return all(tidy(cell).isdigit() for cell in row.cells if is_number(cell))
        if len(numbers) > 3 and row.number == 1:
            raise ValueError(
                f"Row 1 ({listed(row.cells, 5)}) could be column names or data. "
                "Give --header 1 if it holds names, or --header 0 if there is no header."
            )
    unsorted = sum(not _is_sorted(other) for other in others)
    return len(numbers) >= (2 if shape.words(row) > 1 else 8) and 2 * unsorted > len(others)


def _is_sorted(numbers: list[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))


def _is_year(number: float) -> bool:
    return 1800 <= number <= 2200 and number % 1 == 0


def _distinct_cells(row: Row) -> int:
    return len({tidy(cell) for cell in row.cells} - {""})


def _is_comment(row: Row) -> bool:
    first = row.cells[0]
    return first.startswith(("# ", "##", "```", "sep=")) or (
        first[:1] == "#" and _is_lone_text(row)
    )


def _spells_units(row: Row) -> bool:
    return all(_UNIT.fullmatch(tidy(cell)) for cell in row.cells)


def _is_units(row: Row, shape: _Shape) -> bool:
    """Whether `row`, which follows the header, holds units rather than data."""
    if shape.numbers(row):
        return False
    if _spells_units(row):
        return True
    filled = {j for j, cell in enumerate(row.cells) if tidy(cell)}
    # A single word could as well be a mistake in the first row of data, which must be reported.
    has_empty_text = len(row.cells) > len(shape.units) and filled <= shape.units.keys()
    return shape.words(row) >= (1 if has_empty_text else 2)


def _below_titles(head: list[Row], shape: _Shape) -> list[Row]:
    """Return the rows of a table without a header, from the first that is not a title."""
    width = max(len(row.cells) for row in shape.body)
    numbers = {row.number for row in head}
    for start, row in enumerate(head):
        set_apart = len(row.cells) < width or row.number + 1 not in numbers
        if _is_comment(row) or (_is_lone_text(row) and set_apart):
            continue
        above = head[start - 1] if start else None
        if above and width == 2 and above.number + 1 == row.number and not _is_comment(above):
            raise ValueError(
                f"Row {above.number} has one name, {quoted(above.cells[0])}, but the rows below "
                "have two cells. For one column with decimal commas give --separator ';'. "
                "Otherwise name both columns."
            )
        return head[start:]
    return []


def _is_lone_text(row: Row) -> bool:
    first, *rest = row.cells
    return not any(map(str.strip, rest)) and not is_number(first) and not is_missing(first)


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
    if _is_lone_text(row) and width > 1:
        notes = [row, *reversed(above)]
        after_gap = next(
            (a.number > b.number + 1 for a, b in pairwise(notes) if not _is_lone_text(b)), False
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
