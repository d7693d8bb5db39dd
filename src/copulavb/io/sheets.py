"""Files laid out for people: delimited text and Excel workbooks."""

import csv
import datetime
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from copulavb.io.cells import is_number
from copulavb.io.layout import find_table
from copulavb.io.source import ReadOptions, Source
from copulavb.wording import listed, quoted

MAX_LINE = 1 << 24  # characters, and so also the most in one cell
MAX_WORKBOOK = 4 << 30  # bytes, unpacked
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "cp932", "gbk", "cp949"]
_ENCODING_SAMPLE = 1 << 23  # bytes
_DIALECT_SAMPLE = 20_000  # characters


def read_text(path: Path, options: ReadOptions) -> Source:
    """Read CSV, TSV and the like, plain or gzipped."""
    try:
        encoding = options.encoding or _detect_encoding(path)
        separator = options.separator or _detect_separator(path, encoding)
    except LookupError:
        raise ValueError(f"--encoding {options.encoding} is not a known text encoding.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"The gzip file is damaged: {error}.") from None
    source = find_table(partial(_text_rows, path, encoding, separator), options.header)
    if not options.encoding and not encoding.startswith("utf"):
        note = f"The text is not UTF-8 and was read as {encoding}; --encoding names another."
        source = source._replace(notes=[note, *source.notes])
    # Semicolons are the separator of countries where "1.234" is over a thousand.
    return source._replace(usual_mark="" if separator == ";" else ".")


def _open(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _detect_encoding(path: Path) -> str:
    import chardet

    with _open(path) as file:
        sample = file.read(_ENCODING_SAMPLE)
    found = chardet.detect(
        sample, max_bytes=_ENCODING_SAMPLE, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    return found if found and found != "ascii" else "utf-8"


def _detect_separator(path: Path, encoding: str) -> str:
    import clevercsv

    with _open(path) as file:
        sample = io.TextIOWrapper(file, encoding, "replace").read(_DIALECT_SAMPLE)
    delimiters = ",;\t|" if ".csv" in path.name.lower() else ",;\t| "
    dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), delimiters)
    return (dialect and dialect.delimiter) or ","


def _text_rows(path: Path, encoding: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_LINE)
    done = 0
    with io.TextIOWrapper(_open(path), encoding, newline="") as text:
        aligned = separator == " "  # columns lined up with runs of spaces
        rows = csv.reader(_lines(text), delimiter=separator, skipinitialspace=aligned, strict=True)
        try:
            for row in rows:
                done += 1
                yield row
        except csv.Error as error:
            raise ValueError(
                f"Row {done + 1} has a quotation mark that is not closed at the end of its cell "
                f"({error})."
            ) from None
        except UnicodeError:
            raise ValueError(
                f"The file is not {encoding} text throughout. Name its encoding, for example "
                "--encoding cp1252. Other formats need their ending: .xlsx, .parquet, .npy, "
                ".h5ad or .gz."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"The gzip file is damaged: {error}.") from None


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise ValueError(f"A line is longer than the limit of {MAX_LINE:,} characters.")
        yield line


def read_workbook(path: Path, options: ReadOptions, scratch: Path) -> Source:
    """Read one sheet of an .xlsx file. It is copied to CSV, which is far quicker to read again."""
    import openpyxl

    copy = scratch / "sheet.csv"
    try:
        with path.open("rb") as file, copy.open("w", encoding="utf-8", newline="") as text:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK:
                raise ValueError("The workbook unpacks to over 4 GB. Save the sheet as CSV.")
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            sheet = _choose_sheet(sheets, options.sheet)
            csv.writer(text).writerows(_sheet_rows(sheet))
    except (zipfile.BadZipFile, zlib.error, KeyError, ParseError) as error:
        raise ValueError(f"The file is damaged or is not an .xlsx workbook: {error}.") from None
    source = find_table(partial(_text_rows, copy, "utf-8", ","), options.header)
    if len(sheets) > 1 and not options.sheet:
        note = f"Of {len(sheets)} sheets, {quoted(sheet.title)} was read; --sheet names another."
        source = source._replace(notes=[note, *source.notes])
    return source


def _choose_sheet(sheets: list[Any], name: str | None) -> Any:
    """Return the named sheet, or else the first visible one with a few rows of numbers."""
    for sheet in sheets:
        if name is not None:
            if sheet.title.strip().casefold() == name.strip().casefold():
                return sheet
        elif sheet.sheet_state == "visible":
            rows = islice(_sheet_rows(sheet), 200)
            if sum(any(map(is_number, row)) for row in rows) > 2:
                return sheet
    if name is None and sheets:
        return sheets[0]
    titles = listed(quoted(sheet.title) for sheet in sheets)
    raise ValueError(f"There is no sheet {quoted(name or '')}. The workbook has {titles}.")


def _sheet_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong size
    width = 0
    for row in sheet.iter_rows():
        cells = [_cell_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        width = max(width, len(cells))
        yield cells + [""] * (width - len(cells)) if cells else []


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
