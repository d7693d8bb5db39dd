"""Telling names, units and titles from data, among the first rows of a sheet."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from copulavb.io.cells import Notation, common_unit, is_missing, is_number, read_number, tidy
from copulavb.wording import listed

_UNIT = re.compile(r"|-+|%|\(.*\)|\[.*\]|°\w?|[kcmµμn]?(m|g|s|l|L|V|A|W|Hz|Pa|mol)(/\w+|[23²³])?")


class Row(NamedTuple):
    number: int  # from 1, counting empty rows, as in a spreadsheet
    cells: list[str]


class Shape(NamedTuple):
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


def find_shape(head: list[Row]) -> Shape:
    body = head[len(head) // 2 :][-30:]  # late enough to be past any title
    units = {}
    for j in range(max(len(row.cells) for row in body)):
        cells = [r.cells[j] for r in body if j < len(r.cells) and not is_missing(r.cells[j])]
        unit = common_unit(cells)
        if cells and 2 * sum(is_number(cell, unit) for cell in cells) >= len(cells):
            units[j] = unit
    return Shape(body, units)


def find_header(head: list[Row], shape: Shape) -> Row | None:
    """Return the row with the most names among those above the first plain row of data."""
    if not shape.units:
        return max(head[:10], key=_distinct_cells)
    usual = np.median([len(shape.numbers(row)) for row in shape.body])
    candidates, named = [], False
    for row in head:
        numbers, words = shape.numbers(row), shape.words(row)
        if words > len(numbers) or (not named and _numbers_are_names(row, head, shape)):
            candidates.append(row)
            named = named or (2 * words > len(shape.units) and not is_lone_text(row))
        elif numbers and 2 * len(numbers) > usual and not is_comment(row):
            break
    if not candidates:
        return None
    if not any(tidy(cell) for row in shape.body for cell in row.cells[1:]):
        return _name_of_one_column(candidates)

    def merit(row: Row) -> tuple[int, bool, int]:
        # Among equals the later row is the header, unless it may be units or a faulty datum.
        later = shape.words(row) > 1 and not _spells_units(row)
        return _distinct_cells(row), not is_comment(row), row.number if later else -row.number

    best = max(candidates, key=merit)
    return None if is_lone_text(best) else best


def _name_of_one_column(candidates: list[Row]) -> Row:
    """Over a single column a title looks like a name; only an empty row sets it apart."""
    plain = [row for row in candidates if not is_comment(row)] or candidates[-1:]
    after_gaps = [row for above, row in pairwise(plain) if row.number > above.number + 1]
    return after_gaps[-1] if after_gaps else plain[0]


def _numbers_are_names(row: Row, head: list[Row], shape: Shape) -> bool:
    """Whether the numbers in `row` are years, wavelengths or a count that label the columns."""
    numbers = shape.numbers(row)
    others = [shape.numbers(other) for other in shape.body if other is not row]
    if not numbers or not others or not _is_sorted(numbers):
        return False
    values = np.concatenate(others)
    if all(_is_year(number) for number in numbers) and (len(numbers) > 1 or shape.words(row)):
        return not any(_is_year(value) for value in values)
    if len(numbers) > 1 and numbers == list(range(len(numbers))):
        return _is_pandas_header(row, head, shape)
    unsorted = sum(not _is_sorted(other) for other in others)
    return len(numbers) >= (2 if shape.words(row) > 1 else 8) and 2 * unsorted > len(others)


def _is_pandas_header(row: Row, head: list[Row], shape: Shape) -> bool:
    """Whether a row that counts 0, 1, 2, ... is the names that pandas gives to an array."""
    if not all(tidy(cell).isdigit() for cell in row.cells if is_number(cell)):
        return False
    others = [shape.numbers(other) for other in (*head[:30], *shape.body) if other is not row]
    values = np.concatenate(others)
    if not row.cells[0] or (values % 1 != 0).any() or (abs(values) > 10 + len(row.cells)).all():
        return True
    if len(row.cells) > 3 and row.number == 1:
        raise ValueError(
            f"Row 1 ({listed(row.cells, 5)}) could be column names or data. "
            "Give --header 1 if it holds names, or --header 0 if there is no header."
        )
    return False


def _is_sorted(numbers: list[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))


def _is_year(number: float) -> bool:
    return 1800 <= number <= 2200 and number % 1 == 0


def _distinct_cells(row: Row) -> int:
    return len({tidy(cell) for cell in row.cells} - {""})


def is_comment(row: Row) -> bool:
    first = row.cells[0]
    return first.startswith(("# ", "##", "```", "sep=")) or (first[:1] == "#" and is_lone_text(row))


def _spells_units(row: Row) -> bool:
    return all(_UNIT.fullmatch(tidy(cell)) for cell in row.cells)


def is_units(row: Row, shape: Shape) -> bool:
    """Whether `row`, which follows the header, holds units rather than data."""
    if shape.numbers(row):
        return False
    if _spells_units(row) and (shape.words(row) or not "".join(row.cells).strip("- ")):
        return True
    filled = {j for j, cell in enumerate(row.cells) if tidy(cell)}
    # A single word could as well be a mistake in the first row of data, which must be reported.
    has_empty_text = len(row.cells) > len(shape.units) and filled <= shape.units.keys()
    return shape.words(row) >= (1 if has_empty_text else 2)


def is_lone_text(row: Row) -> bool:
    first, *rest = row.cells
    return not any(map(str.strip, rest)) and not is_number(first) and not is_missing(first)
