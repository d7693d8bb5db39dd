"""Finding the totals, means and notes under a table."""

import math
import re
from collections.abc import Sequence

import numpy as np

from copulavb.arrays import Array
from copulavb.io.cells import any_number, tidy
from copulavb.io.header import JUDGED_COLUMNS, is_lone_text, spelling
from copulavb.io.scan import Column
from copulavb.io.source import Block, as_text

_FOOT = 25  # rows searched
_TOTAL = re.compile(r"(?i)\b((grand |sub)?totals?|sum|(geo)?mean|average|avg|median)\b\W*")
# These may also be a name or a state, so the row's numbers must bear them out.
_STATISTIC = re.compile(rf"{_TOTAL.pattern}|\b(m(in|ax)(imum)?|count|n|st?d|sem?|cv)\b")


def find_footer(last: Sequence[Block], values: Array, columns: list[Column]) -> list[int]:
    """Return the numbers of the rows that are not data, given the `last` blocks and all numbers."""
    rows, short = np.concatenate([b.rows for b in last]), {row for b in last for row in b.short}
    ends = ([as_text(c[-2 * _FOOT :]).to_pylist() for c in b.cells[:JUDGED_COLUMNS]] for b in last)
    cells = [list(map(tidy, row)) for end in ends for row in zip(*end, strict=True)]
    measured = [c for c in columns if c.numbers and not c.is_text][:JUDGED_COLUMNS]
    footer, matched = list[int](), list[int]()  # counted from the end
    follows = False  # whether the row above is a summary
    for i in range(-min(_FOOT, len(values) - 1), 0):
        j, label = next(((j, cell) for j, cell in enumerate(cells[i]) if cell), (0, ""))
        if any_number(label) is not None or [row[j] for row in cells].count(label) > 1:
            label = ""
        above = [spelling(cells[k][0]) for k in range(-len(cells), i) if k not in footer]
        odd = spelling(cells[i][0]) not in above and len(set(above)) < 5  # in prose, all are odd
        foreign = label and (odd or "9" not in spelling(label))  # unlike "s61" under "s60"
        set_apart = i - 1 in footer or rows[i] in short or rows[i] > rows[i - 1] + 1
        own = [column for column in measured if np.isfinite(values[i, column.position])]

        # A word inside a label like those above, such as the initial in "Lee, N", says nothing.
        labelled = follows or bool(
            (_STATISTIC.search if odd or set_apart else _STATISTIC.match)(label)
        )
        expected = labelled or ((odd or set_apart) and len(values) < 100_000)  # quantiles copy
        allowed = 1 if labelled else 0.01 if odd or set_apart or j else 1e-4
        matches = (chance := _chance_of_match(values, i, footer, own, expected)) <= allowed
        named = _TOTAL.fullmatch(label) or (_TOTAL.search(label) and (odd or set_apart or not own))
        follows = bool(matches or named or (follows and foreign and (odd or i > -5)))
        is_note = foreign and set_apart and (not own if measured else is_lone_text(cells[i]))
        # Above more data, only a match counts; and in the midst of them it may be chance.
        matched += [i] * bool(matches and (labelled or i > -5 or (label and chance < 1e-4)))
        footer = [*footer, i] if follows or (is_note and len(columns) > 1) else matched.copy()
    return rows[footer].tolist()


def _chance_of_match(
    values: Array, i: int, footer: list[int], columns: list[Column], expected: bool
) -> float:
    """How likely a row of data is to match statistics of the rows above as row `i` does.

    Infinite if it does not. Data often equal a median or an extreme, so those must be `expected`.
    """
    positions = [column.position for column in columns]
    if not columns or len(values) + i < 4:
        return np.inf
    own, rest = values[i, positions], values[np.ix_([*footer, *range(i, 0)], positions)]
    with np.errstate(all="ignore"):
        sums = np.array([[c.numbers, c.total, c.squares] for c in columns]).T
        n, total, squares = sums - np.nansum([rest == rest, rest, rest**2], axis=1)
        mean, scatter = total / n, squares - total**2 / n
        sd = np.sqrt(scatter / (n - 1))
        decimals = [len(np.format_float_positional(value).partition(".")[2]) for value in own]
        rounding = 0.6 * 0.1 ** np.array(decimals) + 1e-6 * abs(own)
        statistics = total, mean, sd, sd**2, np.sqrt(scatter / n), sd / np.sqrt(n), 100 * sd / mean
        matches = (abs(own - statistics) <= rounding).any(axis=0) | np.isclose(own, total, 1e-3, 0)
        # A whole number near the mean of some ratings shows nothing.
        matches &= (rounding < 0.1 * sd) | (abs(own - mean) > 4 * sd)
        if matches.sum() > np.sum(sd != 0) / 2:
            each = (rounding / sd * np.exp(-abs(own - mean) / sd))[matches & (sd > 0)]
            return np.prod(each) * math.comb(int(np.sum(sd != 0)), len(each))  # any of the columns
        if expected and n.all():
            above = values[: min([*footer, i]), positions]
            ranks = np.nanquantile(above, [0, 0.25, 0.5, 0.75, 1], axis=0)
            if (abs(own - [*ranks, ranks[4] - ranks[0], n]) <= rounding).mean(axis=1).max() > 0.9:
                return max(np.mean(abs(above - own) <= rounding), 1 / len(above)) ** min(len(n), 2)
    return np.inf
