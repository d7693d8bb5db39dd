"""Columns whose cells name levels, such as the answers to a question."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from copulavb.io.cells import MISSING, tidy
from copulavb.io.scan import Column
from copulavb.io.source import as_text
from copulavb.io.table import TableFile
from copulavb.wording import listed, quoted

_FEW_LEVELS = 30


def level_key(cell: str) -> str:
    """Return what is left of a level but for case, stray spaces, a full stop and "1.0" for "1"."""
    words = unicodedata.normalize("NFKC", tidy(cell)).casefold().split()
    return re.sub(r"^(-?\d+)[.,]0$|(?<=\w\w)\.$", r"\1", " ".join(words))


def survey_answers(table: TableFile, reasons: list[str]) -> list[Column]:
    """Return the text columns with few levels, if they outnumber the measurements.

    Beside measurements, text is often the answer. `reasons` say why each column is left out.
    """
    texts = (column for column in table.columns if reasons[column.position] == "text")
    levels = ((c, len(set(map(level_key, c.spellings)))) for c in texts)
    few = [column for column, n in levels if 1 < n <= min(_FEW_LEVELS, column.words / 2)]
    return few if len(few) > max(reasons.count(""), 1 + ("" in reasons)) else []


def read_categories(
    table: TableFile,
    columns: Sequence[Column],
    fitted: Mapping[int, list[str]],
    quiet: bool = False,
) -> list[pd.Categorical]:
    """Read these columns in one pass. `fitted` has a model's own levels, by position."""
    if wrong := [quoted(c.name) for c in columns if c.position >= len(table.source.header)]:
        raise ValueError(f"A sparse matrix holds no categories, but {listed(wrong)} is in one.")
    missing, blocks = table.options.missing, table.source.blocks() if columns else ()
    parts = [[as_text(b.cells[c.position]).dictionary_encode() for c in columns] for b in blocks]
    read, remedies = [], defaultdict(list)
    for column, chunks in zip(columns, zip(*parts, strict=True), strict=True):
        encoded = pa.chunked_array(chunks).combine_chunks()
        cells, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        known, column.coded = fitted.get(column.position, []), True
        # Each level as the model spells it, or else as most rows do
        names, exact = {level_key(level): level for level in known}, set(known)
        for cell in (cells[i] for i in np.argsort(-np.bincount(codes), kind="stable")):
            names.setdefault(level_key(cell), " ".join(tidy(cell).split()))
        real = set(map(level_key, known)) if known else _real_levels(names)
        empty = MISSING - real if missing is None else {"", *map(level_key, missing)}
        if "na" in names and missing is None and not known and not quiet:
            remedies["a level; --missing NA" if "na" in real else "empty; --missing ''"].append(
                quoted(column.name)
            )
        keys = zip(cells, map(level_key, cells), strict=True)
        spelled = [None if key in empty else c if c in exact else names[key] for c, key in keys]
        read.append(pd.Categorical(spelled).take(codes))
    for how, holders in remedies.items():
        warnings.warn(f"NA in {listed(holders, 4)} is {how} says otherwise.", stacklevel=2)
    return read


def _real_levels(names: dict[str, str]) -> set[str]:
    """Return the words for "missing" that are answers here: "NA" beside "EU", or "-" beside "+"."""
    coded = all(re.fullmatch(r"[A-Z]{2,5}|[+-]*", name) for name in names.values())
    return (
        {"none", "nil"}
        | ({"na"} if coded or "" in names else set())
        | ({"-", "--"} if "+" in names else set())
    )
