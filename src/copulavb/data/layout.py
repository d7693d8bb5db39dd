"""Checks on the user's `coords`, `graph` and `groups`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from copulavb.arrays import Array


class Layout(NamedTuple):
    """What the user said about which rows are neighbours."""

    positions: Array | None  # (N, P)
    matrix: sparse.coo_array | None  # (N, N)
    groups: Array  # (N,), numbered from 0
    group_names: tuple[str, ...]  # empty if no groups were given

    @property
    def linked(self) -> bool:
        return self.positions is not None or self.matrix is not None

    @property
    def sides(self) -> dict[str, Any]:
        placed = {} if self.positions is None else {"positions": self.positions}
        return {"groups": self.groups, **placed}

    @property
    def grouped(self) -> bool:
        return len(self.group_names) > 1


def sums_by_group(groups: Array, weights: Array, values: Array) -> Array:
    """(G, D): the weighted sum of the rows of `values` in each group."""
    shape = groups.max() + 1, len(groups)
    return sparse.csc_array((weights, groups, np.arange(len(groups) + 1)), shape) @ values


def first_of_each(groups: Array, order: Array, count: int) -> Array:
    """Up to `count` rows of each group: those that come first in `order`."""
    ranked = order[np.argsort(groups[order], kind="stable")]
    return ranked[np.arange(len(ranked)) - groups[ranked].searchsorted(groups[ranked]) < count]


def as_layout(N: int, coords: Any, graph: Any, groups: Any) -> Layout:
    if coords is not None and graph is not None:
        raise ValueError("Both coords and graph say which rows are neighbours. Give only one.")
    numbers, names = (np.zeros(N, int), ()) if groups is None else as_groups(groups, N)
    positions = None if coords is None else as_positions(coords, N)
    return Layout(positions, None if graph is None else _as_matrix(graph, N), numbers, names)


def as_positions(coords: Any, N: int) -> Array:
    refuse_shape_of_coords(np.shape(coords), N, sparse.issparse(coords))
    positions = as_numbers(coords)
    if len(bad := unplaced(positions)):
        refuse_unplaced(bad[0], len(bad), N)
    return positions


def refuse_shape_of_coords(shape: tuple[int, ...], N: int, is_sparse: bool = False) -> None:
    if len(shape) not in (1, 2) or shape[0] != N or 0 in shape or is_sparse:
        raise ValueError(
            f"coords has shape {shape}, but X has {N} rows. Give a dense array of shape ({N},) "
            f"or ({N}, P), with one position for each row."
        )


def unplaced(positions: Array) -> Array:
    return np.flatnonzero(~np.isfinite(positions).all(1))


def refuse_unplaced(first: int, count: int, N: int) -> None:
    raise ValueError(
        f"coords has a missing or infinite position in row {first} ({count} of {N} rows "
        "have one). Give every row a position, or leave those rows out."
    )


def as_numbers(coords: Any) -> Array:
    """(N, P)."""
    if not isinstance(coords, pd.DataFrame | pd.Series | pd.Index | np.ndarray):
        coords = np.asarray(coords)
    columns = pd.DataFrame(coords).infer_objects().items()
    return np.column_stack([_column_as_numbers(column) for _, column in columns])


def _column_as_numbers(column: pd.Series) -> Array:
    """One column of positions. Dates and durations become seconds."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if pd.api.types.infer_dtype(column) in ("date", "datetime", "datetime64"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"coords must hold numbers or dates ({error}). Convert text to either first, for "
            "example with pandas.to_datetime."
        ) from None


def _as_matrix(graph: Any, N: int) -> sparse.coo_array:
    if np.shape(graph) != (N, N):
        raise ValueError(
            f"graph has shape {np.shape(graph)}, but X has {N} rows, so it must be a matrix of "
            f"shape ({N}, {N}). If you take some rows of X, take the same rows and columns of it."
        )
    matrix = sparse.csr_array(graph, dtype=float).tocoo()
    for bad in np.flatnonzero(~np.isfinite(matrix.data) | (matrix.data < 0))[:1]:
        weight = matrix.data[bad]
        raise ValueError(
            f"graph has the {'negative' if weight < 0 else 'non-finite'} weight {weight:g} "
            f"between rows {matrix.row[bad]} and {matrix.col[bad]}. Weights say how strongly "
            "rows are linked, from 0 up."
        )
    return matrix


def as_labels(groups: Any) -> Array:
    """As objects, so that each keeps its type, unless all are whole numbers, which hash faster."""
    whole = isinstance(kind := getattr(groups, "dtype", None), np.dtype) and kind.kind in "iu"
    return np.asarray(groups, dtype=None if whole else object).ravel()


def as_groups(groups: Any, N: int) -> tuple[Array, tuple[str, ...]]:
    refuse_shape_of_groups(np.shape(groups), N)
    numbers, names = pd.factorize(as_labels(groups), sort=True)
    if numbers.min() < 0:
        refuse_ungrouped(int(numbers.argmin()))
    return numbers, tuple(map(str, names))


def refuse_shape_of_groups(shape: tuple[int, ...], N: int) -> None:
    if shape not in ((N,), (N, 1)):
        raise ValueError(
            f"groups has shape {shape}, but X has {N} rows. Give one group for each row."
        )


def refuse_ungrouped(row: int) -> None:
    raise ValueError(f"groups is missing in row {row}. Give every row a group.")
