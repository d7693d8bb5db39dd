"""CSV, TSV and the like, plain or gzipped."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from copulavb.io.header import find_layout
from copulavb.io.source import Block, ReadOptions, Source, block_rows, numbered_names

MAX_LINE = 1 << 24  # characters, and so also the most in one cell
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "cp932", "gbk", "cp949"]
_ENDINGS = "Other formats need their ending: .xlsx, .parquet, .npy, .h5ad, .fcs, .png, .tif or .gz."
_CELL_TEXT = re.compile(
    r'(\b\d+,\d+(?= -?\d+,)|(?<=[\d"] )-?\d+,\d+(?!\S)'  # decimal commas between spaces
    r'|(?<![\da-z" ]) | (?![-\d."])| (?=\d{3},)'  # the spaces of "USD 5", "5 €" and "1 004,5"
    r'|[^,;\t|"\r\n ])+'
)

# The csv module's limit on a cell is shared by the whole process. A second instance has its own.
_spec: Any = find_spec("_csv")
_spec.loader.exec_module(_csv := module_from_spec(_spec))
_csv.field_size_limit(MAX_LINE)


def read_text(path: Path, options: ReadOptions) -> Source:
    encoding = options.encoding or _detect_encoding(path)
    separator = options.separator or _detect_separator(path, encoding)
    head, size = {}, 0
    with open_text(path, encoding) as text:
        for number, cells in rows_of(lines_of(text), separator):
            if number >= (options.header or 0) and any(map(str.strip, cells)):
                head[number], size = cells, size + sum(map(len, cells)) + len(cells)
            if len(head) == 400 or (len(head) > 20 and size > 1_000_000):
                break
    names, first, notes = find_layout(head, options.header)
    if not options.encoding and not encoding.startswith("utf"):
        notes.append(f"The text is not UTF-8 and was read as {encoding}; --encoding names another.")

    def blocks() -> Iterator[Block]:
        # The first block is short, since it is read with more care than the others.
        start, rows, width = first, min(block_rows(len(names)), 5000), len(names)
        with open_text(path, encoding) as text:
            list(islice(rows_of(lines_of(text), separator), first - 1))
            while chunk := text.read(min(rows * size // len(head), 4 * MAX_LINE)):
                chunk += next(lines_of(text), "")
                block = _regular_block(chunk, separator, width, start)
                block = block or _ragged_block(chunk, text, separator, width, start)
                start, rows = start + len(block.rows), block_rows(width)
                yield _without_empty_rows(block)

    # Semicolons are the separator of countries where "1.234" is over a thousand.
    usual_mark = "" if separator == ";" else "."
    return Source(names, blocks, notes, usual_mark, dialect=(encoding, separator))


@contextmanager
def open_text(path: Path, encoding: str | None, errors: str = "strict") -> Iterator[Any]:
    """Open the file as text, or as bytes if there is no `encoding`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield io.TextIOWrapper(file, encoding, errors, newline="") if encoding else file
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except UnicodeError:
        hint = "Name its encoding, for example --encoding cp1252."
        raise ValueError(f"The file is not {encoding} text throughout. {hint} {_ENDINGS}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"The gzip file is damaged: {error}.") from None


def _detect_encoding(path: Path) -> str:
    # Numbers and repeats would drown the few letters that tell, so chardet gets each word once.
    # They are joined up, since it takes a lone accented letter for a Russian word.
    with open_text(path, None) as file:
        lines = [line for line in file.read(1 << 23).splitlines() if not line.isascii()]
    sample = b"_".join(dict.fromkeys(re.split(rb"[\d\s,;.]+", b" ".join(lines[:2000]))))
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if not found:
        raise ValueError(f"This is not text, or it needs --encoding. {_ENDINGS}")
    return found


def _detect_separator(path: Path, encoding: str) -> str:
    # CleverCSV holds each cell of a type that it does not know, such as a price, against the
    # separator. So it gets the lines with a plain number in place of the cells' text.
    with open_text(path, encoding, "replace") as text:
        sample = _CELL_TEXT.sub("1", text.read(20_000))
    dialect = clevercsv.Sniffer().sniff(sample, ",;\t|" + " " * (".csv" not in path.name.lower()))
    if dialect is None:
        raise ValueError("It is not clear what parts the cells. Give --separator.")
    return dialect.delimiter or "\x1f"  # "" means one column, and a parser needs some character


def lines_of(text: IO[str]) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise ValueError(f"A line is longer than the limit of {MAX_LINE:,} characters.")
        yield line


def rows_of(lines: Iterator[str], separator: str, number: int = 1) -> Iterator[tuple[int, Any]]:
    """Yield each row's number and its cells."""
    aligned = separator == " "  # columns lined up with runs of spaces
    try:
        for cells in _csv.reader(lines, delimiter=separator, skipinitialspace=aligned, strict=True):
            yield number, cells
            number += 1
    except _csv.Error as error:
        problem = "has a quotation mark that is not closed at the end of its cell"
        raise ValueError(f"Row {number} {problem} ({error}).") from None


def _regular_block(chunk: str, separator: str, width: int, start: int) -> Block | None:
    """Parse lines that are each one full row, many times quicker than Python can."""
    data, names = chunk.encode(), numbered_names(width)
    last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
    if last_line.count(b'"') % 2 or (separator == " " and "  " in chunk) or chunk[0] == "\ufeff":
        return None
    with suppress(ValueError):
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        ).combine_chunks()
        if b'"' not in data or len(table) == data.count(b"\n", 0, -1) + 1:
            return Block(table.to_batches()[0].columns, start + np.arange(len(table)))
    return None


def _ragged_block(chunk: str, rest: IO[str], separator: str, width: int, start: int) -> Block:
    """Parse any lines. A quoted cell that is open at the end of `chunk` goes on in `rest`."""
    lines, rows, short = io.StringIO(chunk, newline=""), [], []
    for number, cells in rows_of(chain(lines, lines_of(rest)), separator, start):
        if any(map(str.strip, cells[width:])):
            raise ValueError(
                f"Row {number} has {len(cells)} cells, but the table has {width}. Put quotes "
                "around any cell that holds the separator, or give --separator or --header."
            )
        short += [number] * (len(cells) < width)
        rows.append(cells[:width] + [""] * (width - len(cells)))
        if lines.tell() == len(chunk):
            break
    columns = [pa.array(cells, "string") for cells in zip(*rows, strict=True)]
    return Block(columns, start + np.arange(len(rows)), short)


def _without_empty_rows(block: Block) -> Block:
    filled = np.zeros(len(block.rows), bool)
    for cells in block.cells:
        if not filled.all():
            filled |= pc.binary_length(pc.utf8_trim_whitespace(cells)).to_numpy() > 0
    return block.only(filled)
