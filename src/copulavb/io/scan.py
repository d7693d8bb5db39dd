"""One pass over a table that reads every cell as a number and notes what each column holds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from copulavb.arrays import Array
from copulavb.io.cells import MISSING, Notation, common_unit, read_numbers, tidy, weigh_marks
from copulavb.io.source import ReadOptions, as_text, is_numeric
from copulavb.wording import quoted

_PLAINLY_TEXT = 1000  # more distinct words than distinct numbers
_PADDED = re.compile(r"0\d+")


@dataclass
class Column:
    """What the pass has seen of one column so far."""

    position: int
    name: str  # unique and never empty
    heading: str  # as in the file
    mark: str = ""  # the decimal mark, once known
    unit: str = ""
    numbers: int = 0
    words: int = 0
    variety: int = 0  # distinct numbers less distinct words, summed over blocks
    lowest: float = np.inf
    highest: float = -np.inf
    last: float = np.nan
    least_step: float = np.inf
    greatest_step: float = -np.inf
    whole: bool = True
    distinct: bool = True  # judged on the first block
    zero_padded: bool = False
    coded: bool = False  # whether a number such as -999 stood for an empty cell
    fault: str = ""  # the first reason why it cannot be used as numbers

    @property
    def is_text(self) -> bool:
        """A column is numeric, with stray words, unless words outnumber numbers both ways."""
        return self.words > self.numbers and (self.variety < 0 or not self.numbers)


def scan_block(
    cells: pd.DataFrame, columns: list[Column], options: ReadOptions, usual_mark: str
) -> Array:
    """Update `columns` from a block, and return its numbers, (columns, rows), NaN where none."""
    # Reading names or addresses as numbers is slow, and after so many there is no doubt.
    open_columns = [column for column in columns if column.variety > -_PLAINLY_TEXT]
    series = {column.position: cells[column.position] for column in open_columns}
    texts = {j: as_text(column) for j, column in series.items() if not is_numeric(column)}
    _settle_notation([(columns[j], text) for j, text in texts.items()], options, usual_mark)
    missing = MISSING | {tidy(word).casefold() for word in options.missing or ()}
    codes = [float(word) for word in options.missing or () if re.fullmatch(r"-?\d+\.?\d*", word)]

    values = np.full((len(columns), len(cells)), np.nan)
    for j, column in zip(series, open_columns, strict=True):
        if j in texts:
            notation = Notation(column.mark or ".", column.unit)
            values[j], is_word = read_numbers(texts[j], notation, missing)
            _note_words(column, texts[j], is_word, values[j], cells.index)
        else:
            values[j] = series[j].to_numpy(float, na_value=np.nan)
        if codes and (coded := np.isin(values[j], codes)).any():
            values[j, coded], column.coded = np.nan, True
        _note_numbers(column, values[j], cells.index)
    return values


def _settle_notation(
    texts: Iterable[tuple[Column, Array]], options: ReadOptions, usual_mark: str
) -> None:
    """Give each column a unit and a decimal mark, from its own cells or else from the others'."""
    doubts, marks = [], set()
    for column, cells in texts:
        if not column.numbers:
            column.unit = common_unit(cell for cell in cells if cell)
            column.zero_padded = any(_PADDED.fullmatch(tidy(cell)) for cell in cells[:2000])
        column.mark = column.mark or options.decimal or ""
        if not column.mark:
            column.mark, doubtful = weigh_marks(cells, column.unit)
            if doubtful and not column.mark:
                doubts.append((column, doubtful))
        marks.add(column.mark)
    marks.discard("")
    for column, cell in doubts:
        if len(marks) == 1:
            (column.mark,) = marks
        elif usual_mark and usual_mark in cell:
            column.mark = usual_mark
        elif not column.fault:
            column.fault = (
                f"Column {quoted(column.name)} has numbers like {quoted(cell)}, where the mark "
                "could part decimals or thousands. Give --decimal ',' or --decimal '.'."
            )


def _note_words(column: Column, cells: Array, is_word: Array, values: Array, rows: Array) -> None:
    words = cells[is_word]
    column.words += len(words)
    column.variety += len(pd.unique(values[~np.isnan(values)])) - len(pd.unique(words))
    if len(words) and not column.fault:
        hint = f" If that row holds the names, give --header {rows[0]}."
        above_numbers = is_word[0] and not column.numbers and not np.isnan(values).all()
        column.fault = (
            f"Row {rows[is_word.argmax()]}, column {quoted(column.name)}: {quoted(words[0])} is "
            "not a number. Correct it, give it to --missing, or leave the column out."
        ) + hint * bool(above_numbers)


def _note_numbers(column: Column, values: Array, rows: Array) -> None:
    infinite = np.isinf(values)
    if infinite.any() and not column.fault:
        column.fault = (
            f"Row {rows[infinite.argmax()]}, column {quoted(column.name)} is infinite. "
            "Correct it, or empty the cell."
        )
    numbers = values[~np.isnan(values)]
    if not len(numbers):
        return
    if not column.numbers:
        column.distinct = len(pd.unique(numbers)) == len(numbers)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(np.r_[column.last, numbers] if column.numbers else numbers)
    column.least_step = steps.min(initial=column.least_step)
    column.greatest_step = steps.max(initial=column.greatest_step)
    column.numbers += len(numbers)
    column.lowest = min(column.lowest, numbers.min())
    column.highest = max(column.highest, numbers.max())
    column.last = numbers[-1]
    column.whole = column.whole and bool((numbers == np.rint(numbers)).all())
