"""Telling titles, names and units from data, by how a row's cells differ from the body's."""

import re
from collections import Counter
from functools import partial
from itertools import accumulate, dropwhile, zip_longest
from statistics import median
from typing import NamedTuple

import numpy as np

from copulavb.io.cells import any_number, common_unit, is_missing, tidy
from copulavb.io.source import numbered_names
from copulavb.wording import counted, listed

HEADER_ROWS = 3  # that may have the same name in a column
JUDGED_COLUMNS = 40  # enough to tell a row's role in a table of any width
_UNIT = re.compile(r"|-+|%|[(\[].*[)\]]|°\w?|pp[mb]|[kcmµμn]?([mgslLVAWM]|Hz|Pa|mol)(/\w+|[23²³])?")
# What instruments and spreadsheets write in place of a measurement.
_FAILED = re.compile(
    r"(?i)[<>≤≥=].*|#[\w/]+[!?]|[#*?]{2,}|-?1\.#\w+|n\.?d\.?|b[dq]l|blq|lo[dq]|tntc|err(or|:.*)?"
    r"|ove?r(flo?w)?|invalid|undetermined"
)


class Row(NamedTuple):
    number: int  # from 1, counting empty rows, as in a spreadsheet
    cells: list[str]
    numbers: dict[int, float]  # by column, where the body has numbers
    names: list[str]  # its words in those columns
    usual: int  # how many other cells are like the body's text, or like "<0.1" among numbers
    strange: bool  # whether some text is spelled as none of the body's is
    fit: int  # how many cells speak for its being data


def spelling(cell: str) -> str:
    """Return the pattern of a cell's letters, digits and signs: "a-9" for "Lot-12"."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", tidy(cell)))


def _judge(head: dict[int, list[str]]) -> tuple[list[Row], list[Row]]:
    """Compare each row with the body, which is late enough to be past any title. Return both."""
    body = list(head)[len(head) // 2 :][-30:]
    late = zip_longest(*(head[number][:JUDGED_COLUMNS] for number in body), fillvalue="")
    units, levels = {}, {}
    for j, column in enumerate(late):
        cells = [c for c in map(tidy, column) if not is_missing(c) and not _FAILED.fullmatch(c)]
        unit = common_unit(cells)
        if cells and 2 * sum(any_number(cell, unit) is not None for cell in cells) >= len(cells):
            units[j] = unit
        else:
            # In a sorted table the first rows have levels of their own, and names do not recur so.
            all_rows = Counter(tidy(cells[j]) for cells in head.values() if j < len(cells))
            recurring = {cell: count for cell, count in all_rows.items() if count > HEADER_ROWS}
            levels[j] = (
                Counter([*map(tidy, column)]) + Counter(recurring),
                set(map(spelling, column)),
            )

    # Beside text alone, an index with no name leaves the header nothing among the numbers.
    indexed = list(units) == [0] and not tidy(next(iter(head.values()))[0])

    def judge(number: int) -> Row:
        numbers, names, texts, usual, strange = {}, [], [], 0, False
        for j, cell in enumerate(map(tidy, head[number][:JUDGED_COLUMNS])):
            if j in levels:
                counts, spellings = levels[j]
                known = spelling(cell) in spellings
                strange |= not known
                if (known and "9" in spelling(cell)) or counts[cell] > (number in body):
                    usual += not is_missing(cell)
                elif cell:
                    texts.append(cell)
            elif j in units and not is_missing(cell):
                if (value := any_number(cell, units[j])) is not None:
                    numbers[j] = value
                elif _FAILED.fullmatch(cell):
                    usual += 1
                else:
                    names.append(cell)
        names, fit = (names, len(numbers)) if units else (texts, usual)
        names = texts if indexed and not tidy(head[number][0]) else names
        return Row(number, head[number], numbers, names, usual, strange, fit)

    return list(map(judge, head)), list(map(judge, body))


def find_layout(head: dict[int, list[str]], given: int | None) -> tuple[list[str], int, list[str]]:
    """Return the names, the first row of data, and notes. `given` is --header."""
    if not head:
        raise ValueError("There are no rows: the file is empty, or --header is past its end.")
    rows, body = _judge(head)
    if given and rows[0].number != given:
        raise ValueError(f"Row {given}, given as --header, is empty.")
    header = _find_header(rows, body) if given is None else rows[0] if given else None
    if header:
        levels = [r for r in rows if r.number == header.number - 1 and not is_lone_text(r.cells)]
        levels.append(header)
        data = [row for row in rows if row.number > header.number]
        while data and median(row.fit for row in body) and _continues(levels, data, body):
            levels.append(data.pop(0))
    else:
        data = rows if given == 0 else list(dropwhile(partial(_is_title, head, body), rows))
    if not data:
        raise ValueError("The table has a header but no rows of data.")
    notes = [] if header else ["There is no header, so the columns are numbered."]
    if header and header.numbers and not given:
        notes.append(f"The numbers in row {header.number} are names; --header 0 makes them data.")
    if above := [str(r.number) for r in rows if r.number < data[0].number and r is not header]:
        notes.append(f"Skipped above the data, as a title, names or units: row {listed(above)}.")
    width = int(np.ceil(median(len(row.cells) for row in data)))
    return _names(header, levels, data) if header else numbered_names(width), data[0].number, notes


def _find_header(rows: list[Row], body: list[Row]) -> Row | None:
    """Return the row with the most names among those above the first plain row of data."""
    typical, candidates = median(row.fit for row in body), list[tuple[int, Row]]()
    width = max(len(row.cells) for row in body)
    for i, row in enumerate(rows if typical else rows[:10]):
        named = any(2 * len(r.names) > typical and not is_lone_text(r.cells) for _, r in candidates)
        if len(row.names) > row.fit or (not named and _numbers_are_names(row, body)):
            candidates.append((row.number - i, row))
        elif 2 * row.fit > typical and not _is_comment(row) and not (row.numbers and row.names):
            break

    def merit(candidate: tuple[int, Row]) -> tuple[int, ...]:
        # Among equals, the first after the last empty row; but "Operator,Ann" above is a setting.
        gaps, row = candidate
        distinct = len({tidy(row.cells[0]), *filter(None, map(tidy, row.cells[:width]))})
        later = len(row.names) == len(row.cells) == typical == 2 and not _spells_units(row)
        return distinct, not _is_comment(row), len(row.cells) == width, gaps, later * row.number

    best = max(candidates, key=merit)[1] if candidates else None
    if best and is_lone_text(best.cells) and any(tidy(c) for row in body for c in row.cells[1:]):
        # A title, unless it may name one column that was split at its decimal commas.
        touches = any(row.number == best.number + 1 for row in rows) and not _is_comment(best)
        return best if touches and (len(best.cells), width) == (1, 2) else None
    return best


def _numbers_are_names(row: Row, body: list[Row]) -> bool:
    """Whether the numbers in `row` are years, wavelengths or a count that label the columns."""
    others = [r.numbers for r in body if r.number != row.number and {*r.numbers} >= {*row.numbers}]
    if not row.numbers or len(others) < 2:
        return False
    table = np.array([[cells[j] for j in row.numbers] for cells in (row.numbers, *others)])
    table = np.clip(table, -1e300, 1e300)
    own, rest, steps, n = table[0], table[1:], np.diff(table), table.shape[1]
    whole = (table % 1 == 0).all(axis=1)
    ordered = (abs(np.sign(steps).sum(axis=1)) == n - 1) & (n > 2)
    series = ordered & ((steps == steps[:, :1]).all(axis=1) | (n >= 8))
    series |= whole & (abs(table - 2000) <= 200).all(axis=1)  # years, in any order
    series |= (table == range(n)).all(axis=1) & (n > 1)  # pandas' own names
    is_series, is_sorted, is_whole = (x[0] and x[1:].mean() < 0.5 for x in (series, ordered, whole))
    margin = np.ptp(rest, axis=0) / 4 + 1
    far = np.mean((own < rest.min(axis=0) - margin) | (own > rest.max(axis=0) + margin)) > 0.5
    signs = sum(map(bool, [is_series or is_sorted, is_whole, far, row.strange or row.names]))
    if is_series and (signs > 1 or n >= 8):
        return True
    is_full = len(set(own)) == len(others[0]) > 1
    if is_full and (signs > 1 or (is_series and n > 3)):
        raise ValueError(
            f"Row {row.number} ({listed(row.cells, 5)}) could be column names or data. Give "
            f"--header {row.number} if it holds names, or --header 0 if there is no header."
        )
    return False


def _continues(levels: list[Row], data: list[Row], body: list[Row]) -> bool:
    """Whether the first row of `data` holds more names or units, like the header's `levels`."""
    row = data[0]
    if row.numbers:
        unlabelled = not tidy(row.cells[0]) and all(tidy(other.cells[0]) for other in body)
        return _repeats(levels[-1].cells) and (unlabelled or _numbers_are_names(row, body))
    if row.usual:
        return False
    # Under several levels, pandas names its index in a row of its own.
    above_index = row.names and any(is_lone_text(r.cells) and r.strange for r in data[1:2])
    if above_index or (len(levels) > 1 and not tidy(row.cells[-1])):
        return True
    if _spells_units(row):
        return bool(row.names) or not "".join(row.cells).strip("- ")
    fills_gap = any(b and not a for a, b in zip(levels[-1].cells[1:], row.cells[1:], strict=False))
    if fills_gap or not tidy(row.cells[0]) or _repeats(levels[-1].cells):
        return bool(row.names)
    # Names differ. A word or two, repeated, may be faults in the first row, to be reported.
    return len({*row.names}) > max(0.7 * len(row.names), 1) or any(map(_UNIT.fullmatch, row.names))


def _is_title(head: dict[int, list[str]], body: list[Row], row: Row) -> bool:
    set_apart = len(row.cells) < max(len(r.cells) for r in body) or row.number + 1 not in head
    return _is_comment(row) or (is_lone_text(row.cells) and set_apart)


def _names(header: Row, levels: list[Row], data: list[Row]) -> list[str]:
    names = list(header.cells)
    if len(levels) > 1:
        padded = ([*map(tidy, row.cells), *[""] * len(names)][: len(names)] for row in levels)
        cells = [[cell if cell.strip(":-") else "" for cell in row] for row in padded]
        # A name above several columns is repeated, or stands above the first of them alone.
        if _repeats(names) or (_repeats(cells[-1]) and not all(cells[0][1:])):
            cells[0] = [*accumulate(cells[0], lambda last, cell: cell or last, initial="")][1:]
            names = [" ".join(filter(None, dict.fromkeys(c))) for c in zip(*cells, strict=True)]
        names = [name or lowest for name, lowest in zip(names, cells[-1], strict=True)]
    if names[0] == "#" and len(names) > len(data[0].cells):  # numpy.savetxt, with spaces
        del names[0]
    elif names[0].startswith("# ") and not names[0].startswith("# of"):
        names[0] = names[0][2:]
    if all(len(r.cells) == len(names) + 1 for r in data) and any(tidy(r.cells[-1]) for r in data):
        if len(names) == 1 or len({row.cells[0] for row in data}) < len(data):
            raise ValueError(
                f"Row {header.number} has {counted(len(names), 'name')}, but the rows below have "
                f"{len(names) + 1} cells. Name every column, or give --separator: ';' for one "
                "column with decimal commas."
            )
        names.insert(0, "")  # R's write.table gives the row names no heading
    return names


def _repeats(names: list[str]) -> bool:
    return any(name and count > 1 for name, count in Counter(map(tidy, names)).items())


def _spells_units(row: Row) -> bool:
    return all(_UNIT.fullmatch(tidy(cell)) for cell in row.names or row.cells)


def _is_comment(row: Row) -> bool:
    lone = row.cells[0][:1] == "#" and is_lone_text(row.cells)
    return lone or row.cells[0].startswith(("# ", "##", "```", "sep="))


def is_lone_text(cells: list[str]) -> bool:
    first, *rest = cells
    return not any(map(str.strip, rest)) and any_number(first) is None and not is_missing(first)
