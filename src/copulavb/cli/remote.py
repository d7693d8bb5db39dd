"""Fitting a table on the workers of a Dask scheduler."""

import os
import warnings
from concurrent.futures import CancelledError
from typing import Any

import pandas as pd

from copulavb.cli.inputs import Inputs
from copulavb.extras import require
from copulavb.io.source import is_numeric
from copulavb.progress import logger, report

_PARTITION_CELLS = 4_000_000
_ATTEMPTS = 3


def fit_remotely(model: Any, inputs: Inputs, address: str) -> None:
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10)
    except OSError as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None
    with client, warnings.catch_warnings():
        # Positions and groups go inside the task graph on purpose: there they outlive a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        # Dask cannot compute again what it was sent, and its memory manager drops spare copies.
        # So the copy that outlives a worker is the one here.
        for attempt in range(_ATTEMPTS):
            try:
                client.wait_for_workers(1, timeout=30)
            except TimeoutError:
                raise ValueError(f"The Dask scheduler at {address} has no workers.") from None
            if attempt:
                logger.warning("A Dask worker was lost, so the fit is starting again.")
            try:
                shared = _workers_can_read(client, inputs)
                frame = _parquet(inputs) if shared else _sent(client, inputs.X)
                model.fit(frame, **inputs.keywords)
                if hasattr(model, "responsibilities_"):  # which only the workers can give
                    lazy = model.responsibilities_, model.outliers_
                    model.responsibilities_, model.outliers_ = client.compute(lazy, sync=True)
                    model.labels_ = model.responsibilities_.argmax(1)
                return
            except (CancelledError, distributed.comm.CommClosedError):
                frame = None  # frees the parts that the other workers hold
                if client.status != "running":
                    raise ValueError(f"The Dask scheduler at {address} was lost.") from None
    raise ValueError(
        f"Dask lost a worker in each of {_ATTEMPTS} attempts. Check the workers' memory, or give a "
        "Parquet file that they can all read, so that a lost worker costs only its own rows."
    )


def _workers_can_read(client: Any, inputs: Inputs) -> bool:
    """Whether the table is Parquet that needs no cleaning, at a path that all workers see."""
    table = inputs.table
    if table.path.suffix.lower() not in (".parquet", ".pq"):
        return False
    cells = next(table.source.blocks()).cells
    for column in inputs.choice.used:
        if column.name != column.heading or column.coded or not is_numeric(cells[column.position]):
            return False
    path = str(table.path.resolve())
    sizes = client.run(os.path.getsize, path, on_error="return").values()
    return all(size == os.path.getsize(path) for size in sizes)


def _parquet(inputs: Inputs) -> Any:
    frames = require("dask.dataframe", "dask")
    path, names = str(inputs.table.path.resolve()), list(inputs.X.columns)
    return frames.read_parquet(path, columns=names, index=False).astype(float)


def _sent(client: Any, X: pd.DataFrame) -> Any:
    """Send the rows to the workers a part at a time, so that this process never holds all."""
    size, parts = _PARTITION_CELLS // X.shape[1], []
    for start in range(0, len(X), size):
        part = X.iloc[start : start + size]
        parts.append(client.scatter(part.copy(), hash=False))
        report(f"Sending: {start + len(part):,} of {len(X):,} rows")
    meta = X.iloc[:0].copy()
    return require("dask.dataframe", "dask").from_delayed(parts, meta=meta)
