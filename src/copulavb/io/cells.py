"""Numbers as people write them in cells: decimal commas, thousands, units, words for "missing"."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from copulavb.arrays import Array

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil"}
    | {"missing", "\\n", "?", ".", "..", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
)
_SAMPLE = 200  # cells that settle a column's unit or decimal mark
_PLAIN = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{FULLWIDTH HYPHEN-MINUS}": "-",
        "\N{FULLWIDTH FULL STOP}": ".",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)
_SIGNED = re.compile(r"\((?P<bracketed>[\d.].*)\)|(?P<trailing>[\d.].*)-")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}}(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}
_UNIT = re.compile(
    r"[-(]?([$€£¥]) ?-?[\d.][\d., ]*\)?|-?[\d.][\d., ]*?([%$€£¥]|°?[^\W\d_]{1,6}(?:/\w{1,4}|\d)?)"
)


class Notation(NamedTuple):
    """How one column writes its numbers."""

    mark: str = "."  # the decimal mark
    unit: str = ""  # written beside each number, as in "12 kg" or "$5"


def tidy(cell: str) -> str:
    """Drop the padding around a cell, and the quotes that padding hides from the CSV parser."""
    return cell.strip().strip('"')


def is_missing(cell: str, missing: frozenset[str] = MISSING) -> bool:
    return tidy(cell).casefold() in missing


def read_number(cell: str, notation: Notation) -> float | None:
    """Return the number in `cell`, or None if it holds anything else."""
    text = tidy(cell)
    if not text.isascii():
        text = text.translate(_PLAIN)
    if notation.unit:
        text = text.replace(notation.unit, "", 1).strip()
    if signed := _SIGNED.fullmatch(text):
        text = "-" + (signed["bracketed"] or signed["trailing"])
    thousands = "," if notation.mark == "." else "."
    if _GROUPED[notation.mark].fullmatch(text):
        text = re.sub(f"[{thousands} ']", "", text)
    if thousands in text or "_" in text:  # float() would take "1_2" for twelve
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str, unit: str = "") -> bool:
    """Whether `cell` is a number under either decimal mark."""
    return any(read_number(cell, Notation(mark, unit)) is not None for mark in ".,")


def read_numbers(cells: Array, notation: Notation, missing: frozenset[str]) -> tuple[Array, Array]:
    """Return the cells' values, NaN where there is none, and which cells are words instead."""
    if missing == MISSING and (values := _read_plain(cells, notation)) is not None:
        return values, np.zeros(len(cells), bool)
    codes, distinct = pd.factorize(cells)
    read = [math.nan if is_missing(c, missing) else read_number(c, notation) for c in distinct]
    is_word = np.array([value is None for value in read])
    return np.array(read, float)[codes], is_word[codes]


def _read_plain(cells: Array, notation: Notation) -> Array | None:
    """Convert a whole column at once, or return None if some cell needs more care."""
    if notation.mark != "." or "_" in "".join(cells):
        return None
    with suppress(ValueError):
        return cells.astype(float)
    with suppress(ValueError):
        return np.where((cells == "") | (cells == "NA"), "nan", cells).astype(float)
    return None


def common_unit(cells: Iterable[str]) -> str:
    """Return the unit that most of the distinct cells carry, or ""."""
    sample = {tidy(cell).translate(_PLAIN) for cell in islice(cells, _SAMPLE)}
    sample = {cell for cell in sample if not is_missing(cell)}
    matches = (_UNIT.fullmatch(cell) for cell in sample if not is_number(cell))
    units = Counter(match[1] or match[2] for match in matches if match)
    return next((unit for unit, n in units.items() if n > max(len(sample) / 2, 2)), "")


class MarkEvidence(NamedTuple):
    """What a column's cells say about its decimal mark."""

    mark: str  # the mark under which more of them are numbers, or "" for a tie
    doubtful: str  # a cell such as "1,234", which is a different number under each mark


def weigh_marks(cells: Array, unit: str) -> MarkEvidence:
    votes: list[int] = []
    doubtful = ""
    for cell in (cell for cell in cells if "." in cell or "," in cell):
        point, comma = (read_number(cell, Notation(mark, unit)) is not None for mark in ".,")
        if point and comma:
            doubtful = doubtful or cell
            continue
        votes.append(point - comma)
        if len(votes) == _SAMPLE:
            break
    return MarkEvidence("." if sum(votes) > 0 else "," if sum(votes) < 0 else "", doubtful)
