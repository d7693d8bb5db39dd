"""Files whose columns have types of their own: Parquet and NumPy."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, parquet

from copulavb.io.source import Block, Source, block_rows, is_numeric, numbered_names, refusing
from copulavb.wording import quoted


def read_parquet(path: Path) -> Source:
    """Read one file or a folder of parts. A column of vectors becomes a column for each element."""
    problem = "is a folder, but not of Parquet" if path.is_dir() else "is damaged or is not Parquet"
    with refusing(f"{path} {problem}"):
        whole = dataset.dataset(path, partitioning="hive" if path.is_dir() else None)
        parts = list(whole.get_fragments())
        parts.sort(key=lambda part: re.sub(r"\d+", lambda number: number[0].zfill(20), part.path))
        schemas = [whole.schema, *(part.physical_schema for part in parts)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        keys = dataset.get_partition_keys(parts[0].partition_expression)
        lengths = list(map(_vector_length, next(_batches(parts, schema, 256), ())))
    fields = list(zip(schema.names, lengths, strict=False))
    header = [f"{name}_{i}" if n else name for name, n in fields for i in range(n or 1)]

    def spread(cells: pa.Array, name: str, n: int) -> list[pa.Array]:
        if n and _vector_length(cells) != n and len(cells.drop_null()):
            raise ValueError(f"The vectors in column {quoted(name)} differ in length.")
        return [pc.list_element(cells, i) for i in range(n)] or [cells]

    def read() -> Iterator[list[pa.Array]]:
        with refusing(f"{path} cannot be read"):
            for batch in _batches(parts, schema, block_rows(len(header))):
                pairs = zip(batch, fields, strict=True)
                yield [column for cells, field in pairs for column in spread(cells, *field)]

    roles = {j: "the index" for j, name in enumerate(header) if name in index or name in keys}
    return _source(header, read)._replace(roles=roles, renamed=any(lengths))


def _batches(parts: list[Any], schema: pa.Schema, size: int) -> Iterator[list[pa.Array]]:
    # Buffered, so that a row group larger than memory is read in parts. A dataset's is not.
    for part in parts:
        keys = dataset.get_partition_keys(part.partition_expression)
        with parquet.ParquetFile(part.path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(size, use_threads=False):
                own = dict(zip(batch.schema.names, batch.columns, strict=True))
                own |= {n: pa.repeat(keys.get(n), len(batch)) for n in {*schema.names} - {*own}}
                columns = (own[field.name].cast(field.type) for field in schema)
                yield [c.storage if isinstance(c, pa.FixedShapeTensorArray) else c for c in columns]


def _vector_length(cells: pa.Array) -> int:
    """Return the one length of a column's lists of numbers, or 0 if it holds anything else."""
    if "list<" not in str(cells.type).partition(":")[0] or not is_numeric(pc.list_flatten(cells)):
        return 0
    lengths = pc.list_value_length(cells).drop_null().unique().to_pylist()
    return lengths[0] if len(lengths) == 1 else 0


def read_npy(path: Path) -> Source:
    with refusing("The file is damaged or is not a .npy array of numbers"):
        array = np.lib.format.open_memmap(path, "r")
    if array.ndim not in (1, 2) or (array.dtype.names and array.ndim != 1):
        raise ValueError(f"The array has shape {array.shape}. Give it one row an observation.")
    if names := array.dtype.names:
        return matrix_source(list(names), *(array[name][:, None] for name in names))
    matrix = array[:, None] if array.ndim == 1 else array
    return matrix_source(numbered_names(matrix.shape[1]), matrix)


def matrix_source(header: list[str], *matrices: Any, size: int = 0) -> Source:
    """Lay matrices or frames with the same rows side by side, `size` rows at a time."""
    size = size or block_rows(len(header))

    def read() -> Iterator[list[pa.Array]]:
        for start in range(0, matrices[0].shape[0], size):
            with refusing("A column is damaged, or holds neither real numbers nor text"):
                parts = (_columns_of(matrix[start : start + size]) for matrix in matrices)
                yield [pa.array(column, from_pandas=True) for part in parts for column in part]

    return _source(header, read)


def _columns_of(part: Any) -> Any:
    if hasattr(part, "columns"):
        return (column for _, column in part.items())
    part = part.toarray() if hasattr(part, "toarray") else part
    return part.astype(part.dtype.newbyteorder("="), copy=False).T


def _source(header: list[str], read: Callable[[], Iterator[list[pa.Array]]]) -> Source:
    def blocks() -> Iterator[Block]:
        start = 1
        for cells in filter(None, read()):
            yield Block(cells, start + np.arange(len(cells[0])))
            start += len(cells[0])

    return Source(header, blocks, has_footer=False)
