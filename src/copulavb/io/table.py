"""A user's table, read once into a temporary file of numbers so that memory stays bounded."""

import errno
import io
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from copulavb.arrays import Array
from copulavb.io import sheets, typed
from copulavb.io.cells import tidy
from copulavb.io.scan import Column, scan_block
from copulavb.io.source import ReadOptions, Source, as_text, numbered_names
from copulavb.progress import report
from copulavb.wording import counted, listed, quoted

_IN_MEMORY = 1 << 26  # bytes of numbers; more than this stay on disk
_UNREAD = {".xls": ".xlsx", ".ods": ".xlsx", ".mat": "CSV", ".rds": "CSV", ".zip": "CSV"}


class Table(NamedTuple):
    path: Path
    source: Source
    columns: list[Column]
    n_rows: int
    notes: list[str]
    has_gaps: bool  # whether empty rows were skipped between rows of data
    scratch: Path
    modified: int  # when the file had last changed as reading began

    def check_unchanged(self) -> None:
        if self.path.stat().st_mtime_ns != self.modified:
            raise ValueError(f"{self.path} changed while it was in use. Run the command again.")

    def numbers(self, columns: Sequence[Column]) -> Array:
        """Return these columns, (rows, columns), with NaN for empty cells; on disk if large."""
        for column in columns:
            if column.fault:
                raise ValueError(column.fault)
        shape = (self.n_rows, len(columns))
        blocks = (block[[column.position for column in columns]].T for block in self._spooled())
        if 8 * self.n_rows * len(columns) <= _IN_MEMORY:
            return np.concatenate(list(blocks), out=np.empty(shape))
        with _room_in(self.scratch), tempfile.TemporaryFile(dir=self.scratch) as file:
            for block in blocks:
                file.write(block.tobytes())
            file.flush()
            return np.memmap(file, float, "r", shape=shape)

    def text(self, column: Column) -> pd.Series:
        """Return a column's cells without padding, indexed by the rows' numbers in the file."""
        parts = (block.cells[column.position] for block in self.source.blocks())
        return pd.concat(pd.Series(map(tidy, as_text(part)), part.index, object) for part in parts)

    def _spooled(self) -> Iterator[Array]:
        with (self.scratch / "numbers").open("rb") as file:
            while file.peek(1):
                yield np.load(file)


@contextmanager
def open_table(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read the table at `path`, or on standard input if that is "-"."""
    with tempfile.TemporaryDirectory(prefix="copulavb-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        with _room_in(scratch):
            path = _rereadable(path, scratch)
            table = _scan(path, _open_source(path, options, scratch), options, scratch)
        yield table


@contextmanager
def _room_in(scratch: Path) -> Iterator[None]:
    """Say which disk is full, since it need not be the one that holds the user's files."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"The table's numbers do not fit in the temporary folder {scratch.parent} "
            f"({error.strerror}). Set TMPDIR to a folder with more room."
        ) from None


def _rereadable(path: Path, scratch: Path) -> Path:
    """Return `path`, or a copy if it is a stream that can be read only once."""
    is_stdin = str(path) == "-"
    if not is_stdin:
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Name one file.")
        if path.is_file():
            return path
    copy = scratch / f"input{path.suffix}"
    with sys.stdin.buffer if is_stdin else path.open("rb") as stream, copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def _open_source(path: Path, options: ReadOptions, scratch: Path) -> Source:
    if options.sheet and path.suffix.lower() not in (".xlsx", ".xlsm", ".h5ad"):
        raise ValueError("--sheet and --use-rep apply only to .xlsx and .h5ad files.")
    match path.suffix.lower():
        case ".xlsx" | ".xlsm":
            return sheets.read_workbook(path, options, scratch)
        case ".parquet" | ".pq":
            return typed.read_parquet(path)
        case ".npy":
            return typed.read_npy(path)
        case ".h5ad":
            return typed.read_h5ad(path, options)
        case suffix if suffix in _UNREAD:
            raise ValueError(f"{suffix} files are not read. Save the table as {_UNREAD[suffix]}.")
        case _:
            return sheets.read_text(path, options)


def _scan(path: Path, source: Source, options: ReadOptions, scratch: Path) -> Table:
    names = _unique_names(source.header)
    columns = [Column(j, name, source.header[j]) for j, name in enumerate(names)]
    n_rows = n_short = first_row = last_row = first_short = 0
    notes, modified = list(source.notes), path.stat().st_mtime_ns
    with (scratch / "numbers").open("wb") as spool:
        for cells, skipped, short in source.blocks():
            packed = io.BytesIO()  # writing to a file, NumPy would not say why it had failed
            np.save(packed, scan_block(cells, columns, options, source.usual_mark))
            spool.write(packed.getbuffer())
            first_row, last_row = first_row or cells.index[0], cells.index[-1]
            first_short = first_short or next(iter(short), 0)
            n_rows, n_short = n_rows + len(cells), n_short + len(short)
            if skipped:
                rows = listed(map(str, skipped))
                notes.append(f"Skipped below the data, as a total or a note: row {rows}.")
            report(f"Reading: {n_rows:,} rows")
    if not n_rows:
        raise ValueError("The table has no rows of data.")
    if n_short:
        notes.append(
            f"{counted(n_short, 'row')} ended early (the first is row {first_short}); "
            "the absent cells count as empty."
        )
    if comma := [quoted(c.name) for c in columns if c.mark == "," and not c.is_text]:
        notes.append(f"The decimal mark is a comma in {listed(comma, 4)}.")
    if gaps := int(last_row - first_row + 1 - n_rows):
        notes.append(f"Skipped among the data: {counted(gaps, 'empty row')}.")
    return Table(path, source, columns, n_rows, notes, gaps > 0, scratch, modified)


def _unique_names(header: list[str]) -> list[str]:
    numbered = numbered_names(len(header))
    names = [tidy(heading) or number for heading, number in zip(header, numbered, strict=True)]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({numbered[j]})" for j, name in enumerate(names)]
