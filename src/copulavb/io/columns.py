"""Finding columns by name, and choosing those that are measurements."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from copulavb.io.scan import Column
from copulavb.io.table import Table
from copulavb.wording import listed, quoted

MAX_MEASUREMENTS = 2_000

# Matched against a name's words, in lower case and joined by spaces, if all values are whole.
_IDENTIFIER = re.compile(r"|unnamed \d+|index level \d+|id .*|(.* )?(ids?|code|zip|postcode)")
_IDENTIFIER_IF_DISTINCT = re.compile(
    r".*(id|index|idx|number)|(.* )?(no|nr|num|key)|row ?(names?)?|subject|patient|sample|case"
)
_LABEL = re.compile(r"(true )?(labels?|class|cluster|target|group|batch|truth|category)( \d+)?")
_CALENDAR = re.compile(r"month|day|weekday|(.* )?(date|timestamp)")
_YEAR = re.compile(r"(.* )?(year|yr)( .*)?")


class Choice(NamedTuple):
    used: list[Column]
    left_out: dict[str, list[str]]  # names of columns, by reason


def name_key(name: str) -> str:
    """Return what is left of a name when case, spaces and punctuation do not count."""
    return re.sub(r"""[\s_.'"()\[\]]|(?<=\w)-(?=\w)""", "", _folded(name))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def match_columns(table: Table, names: Sequence[str]) -> list[Column | None]:
    """Return the column with each name, or None. An exact match wins over a loose one."""
    exact = {column.name: column for column in table.columns}
    loose = defaultdict(list)
    for column in table.columns:
        loose[name_key(column.name)].append(column)
    found = []
    for name in names:
        matches = [exact[name]] if name in exact else loose[name_key(name)]
        matches = matches or loose[f"column{name.strip()}"]  # a table without a header
        if len(matches) > 1:
            options = listed(quoted(column.name) for column in matches)
            raise ValueError(f"{quoted(name)} could be any of the columns {options}.")
        found.append(matches[0] if matches else None)
    return found


def find_columns(table: Table, names: Sequence[str], wanted_by: str) -> list[Column]:
    """Return the columns with these names, or name all that are missing."""
    found = match_columns(table, names)
    if missing := [quoted(name) for name, c in zip(names, found, strict=True) if c is None]:
        raise ValueError(
            f"The table has no column {listed(missing, 30)}, which {wanted_by} names. "
            f"Its columns are {listed(quoted(column.name) for column in table.columns)}."
        )
    columns = [column for column in found if column]
    if len({column.position for column in columns}) < len(columns):
        raise ValueError(f"{wanted_by.capitalize()} names a column twice: {listed(names)}.")
    return columns


def named_columns(table: Table, value: str | None, option: str) -> list[Column]:
    """Return the columns in an option's value: names parted by commas, which may hold commas."""
    parts, names = value.split(",") if value else [], []
    keys = {name_key(column.name) for column in table.columns if "," in column.name}
    while parts:
        lengths = range(len(parts) if keys else 1, 1, -1)
        length = next((n for n in lengths if name_key(",".join(parts[:n])) in keys), 1)
        names.append(",".join(parts[:length]))
        del parts[:length]
    return find_columns(table, [name for name in names if name.strip()], option)


def choose_columns(
    table: Table, columns: str | None, ignore: str | None, roles: Mapping[str, Sequence[Column]]
) -> Choice:
    """Choose the measurements, given --columns, --ignore and the columns with other roles."""
    asked = named_columns(table, columns, "--columns")
    wanted = {column.position for column in asked}
    ignored = {column.position for column in named_columns(table, ignore, "--ignore")}
    role_of = {column.position: role for role, holders in roles.items() for column in holders}
    used, left_out = [], defaultdict(list)
    for column in table.columns:
        if column.position in ignored:
            reason = "named in --ignore"
        elif column.position in wanted:
            reason = "" if column.numbers or column.words else "empty"
        elif column.position in role_of:
            reason = role_of[column.position]
        else:
            reason = "not in --columns" if asked else _why_not_measured(column, table)
        if not reason:
            used.append(column)
        elif column.heading.strip() or column.numbers or column.words:
            left_out[reason].append(column.name)
    if not used:
        reasons = "; ".join(f"{listed(names, 6)} ({why})" for why, names in left_out.items())
        raise ValueError(
            f"No numeric column is left to cluster. Left out: {reasons}. "
            "Name the measurements with --columns, or check --separator and --header."
        )
    if len(used) > MAX_MEASUREMENTS:
        raise ValueError(
            f"{len(used):,} columns are measurements and the limit is {MAX_MEASUREMENTS:,}. "
            "Choose some with --columns, or reduce them to principal components first."
        )
    return Choice(used, dict(left_out))


def _why_not_measured(column: Column, table: Table) -> str:
    """Return why a column is plainly not a measurement, or "" if it may be one."""
    if column.position < table.source.annotations:
        return "annotation"
    if column.is_text:
        return "text"
    if not column.numbers:
        return "empty"
    words = _words(column.heading)
    if column.whole and (reason := _why_not_a_quantity(column, words)):
        return reason
    before = _words(table.columns[column.position - 1].heading)
    if words.startswith("probability") and before == words.replace("probability", "cluster"):
        return "an earlier result"
    if column.fault:  # to be reported, not hidden by what the other cells look like
        return ""
    if column.lowest == column.highest:
        return "constant"
    return "a row counter" if _counts_rows(column, table.n_rows) else ""


def _words(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=I[Dd]$|No$|Year|Code$)", " ", heading.strip())
    return " ".join(re.findall(r"[^\W_]+", _folded(spaced)))


def _why_not_a_quantity(column: Column, words: str) -> str:
    """Return what a column of whole numbers stands for, if its name or its values show that."""
    if column.zero_padded or _IDENTIFIER.fullmatch(words):
        return "an identifier"
    if column.distinct and _IDENTIFIER_IF_DISTINCT.fullmatch(words):
        return "an identifier"
    if _LABEL.fullmatch(words):
        return "a label"
    if _CALENDAR.fullmatch(words):
        return "a date"
    first, last = (1000, 2200) if _YEAR.fullmatch(words) else (1950, 2050)
    return "calendar years" if first <= column.lowest and column.highest <= last else ""


def _counts_rows(column: Column, n_rows: int) -> bool:
    """Whether a column moves in equal steps, or holds each of a run of whole numbers once."""
    if column.numbers < max(n_rows, 5):
        return False
    even = column.greatest_step - column.least_step <= 1e-6 * abs(column.greatest_step)
    shuffled = column.whole and column.distinct and column.highest - column.lowest + 1 == n_rows
    return bool(even or (shuffled and n_rows >= 20))
