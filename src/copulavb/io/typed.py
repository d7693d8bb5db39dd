"""Files whose columns have types of their own: Parquet, NumPy and AnnData."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from copulavb.extras import require
from copulavb.io.source import Block, ReadOptions, Source, block_rows, numbered_names


def read_parquet(path: Path) -> Source:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    try:
        header = parquet.read_schema(path).names
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"The file is damaged or is not Parquet: {error}") from None
    size = block_rows(len(header))

    def blocks() -> Iterator[Block]:
        start = 1
        # Buffered, so that a row group larger than memory is read in parts.
        with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(size, use_threads=False):
                columns = map(pd.arrays.ArrowExtensionArray, batch.columns)
                yield Block(
                    pd.DataFrame(dict(enumerate(columns)), range(start, start + len(batch)))
                )
                start += len(batch)

    return Source(header, blocks)


def read_npy(path: Path) -> Source:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(
            f"The file is damaged or is not a .npy array of numbers: {error}"
        ) from None
    if array.ndim not in (1, 2) or (array.dtype.names and array.ndim != 1):
        raise ValueError(
            f"The array has shape {array.shape}. Reshape it to one row for each observation."
        )
    header = list(array.dtype.names or numbered_names(array.shape[1] if array.ndim == 2 else 1))

    def read(rows: slice) -> pd.DataFrame:
        return pd.DataFrame(array[rows].astype(array.dtype.newbyteorder("=")))

    return _sliced(header, len(array), read)


def read_h5ad(path: Path, options: ReadOptions) -> Source:
    """Lay out the names, `obs`, `obsm["spatial"]` and one matrix of measurements side by side."""
    anndata = require("anndata", "anndata")
    from copulavb.tl import dense, measurements

    try:
        adata = anndata.read_h5ad(path, backed="r")
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"The file is damaged or is not AnnData: {error}") from None
    key, matrix, names = measurements(adata, options.sheet)
    obs = adata.obs.reset_index(drop=True)
    obs.insert(0, adata.obs_names.name or "obs_names", adata.obs_names, allow_duplicates=True)
    notes = [f"The measurements are those of {key}; --use-rep names another matrix."]
    if "spatial" in adata.obsm:
        positions = pd.DataFrame(np.asarray(adata.obsm["spatial"])).add_prefix("spatial_")
        obs = pd.concat([obs, positions], axis=1)
        notes.append(f"Positions are in the columns {','.join(positions.columns)}, for --coords.")

    def read(rows: slice) -> pd.DataFrame:
        values = pd.DataFrame(dense(matrix[rows]), obs.index[rows])
        return pd.concat([obs.iloc[rows], values], axis=1)

    source = _sliced([*map(str, obs.columns), *names], len(obs), read)
    return source._replace(notes=notes, annotations=obs.shape[1])


def _sliced(header: list[str], n_rows: int, read: Callable[[slice], pd.DataFrame]) -> Source:
    size = block_rows(len(header))

    def blocks() -> Iterator[Block]:
        for start in range(0, n_rows, size):
            stop = min(start + size, n_rows)
            cells = read(slice(start, stop)).set_axis(range(len(header)), axis=1)
            cells = cells.astype(dict.fromkeys(cells.columns[cells.dtypes == "object"], "string"))
            yield Block(cells.set_axis(range(start + 1, stop + 1)))

    return Source(header, blocks)
