"""Frames, masked arrays and sparse matrices as blocks of numbers, a block at a time.

Text becomes the number of its level. A missing cell, or a level that is not known, becomes NaN.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from copulavb.arrays import Array
from copulavb.data.compact import FEWEST_COLUMNS, compact_rows
from copulavb.data.rows import Rows

# The levels of each column of categories, by its position. One without levels is left out.
# A last level of `...` stands for all that are not listed.
Vocabulary: TypeAlias = dict[int, list[Any]]


class Blocks(NamedTuple):
    """Stands for a matrix of floats that is never whole."""

    shape: tuple[int, int]
    rows: Callable[[Any], Array]
    stored: sparse.csr_array | None = None  # the same, if it is kept without its zeros

    def __getitem__(self, index: Any) -> Array:  # type: ignore[override]
        return self.rows(index)


def as_blocks(X: Any, vocabulary: Vocabulary) -> Any:
    """X itself where it is an array of numbers already."""
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        try:
            X.check_format()  # SciPy trusts the indices, and a damaged file's would crash it
        except ValueError as error:
            raise ValueError(f"The sparse matrix is damaged: {error}.") from None
        return Blocks(X.shape, lambda index: X[index].toarray(), X)
    if isinstance(X, np.ma.MaskedArray):
        return Blocks(X.shape, lambda index: X[index].astype(float).filled(np.nan))
    if not isinstance(X, pd.DataFrame) and not vocabulary:
        return X
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    numbers = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(X.dtypes))
    # One row of a frame that is a single array is a view of it, and then so is the whole.
    if numbers and not vocabulary and np.may_share_memory(*(X.iloc[:1].to_numpy() for _ in "ab")):
        return X.to_numpy()
    X = X.copy(deep=False)
    for d in vocabulary:  # a byte or two for each cell saves hashing the text in every pass
        X.isetitem(d, X.iloc[:, d].astype("category") if vocabulary[d] else np.float32(np.nan))
    return Blocks(X.shape, partial(_numbered_rows, X, vocabulary))


def compactly(rows: Rows) -> Rows:
    """For a visit that can read compact rows: with each batch as such, if it can be."""
    if type(rows) is not Rows or rows.X.shape[1] <= FEWEST_COLUMNS:  # Dask's blocks stay dense
        return rows
    stored = getattr(rows.X, "stored", None)
    X = rows.X if stored is None else stored
    return replace(rows, X=Blocks(X.shape, partial(compact_rows, X)))


def _numbered_rows(frame: pd.DataFrame, vocabulary: Vocabulary, index: Any) -> Array:
    return numbered(frame.iloc[index], vocabulary)


def numbered(frame: pd.DataFrame, vocabulary: Vocabulary) -> Array:
    out = np.empty(frame.shape)
    plain = np.array([isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes])
    plain[list(vocabulary)] = False
    out[:, plain] = frame.loc[:, plain].to_numpy(float)
    for d in np.flatnonzero(~plain).tolist():
        column = frame.iloc[:, d]
        if d in vocabulary:
            codes, found = pd.factorize(column)
            known = pd.Index(vocabulary[d], dtype=object).get_indexer(found.astype(object))
            other = len(vocabulary[d]) - 1 if vocabulary[d][-1:] == [...] else np.nan
            out[:, d] = np.append(np.where(known < 0, other, known), np.nan)[codes]
        else:
            out[:, d] = as_numbers(column)
    return out


def as_numbers(column: pd.Series) -> Array:
    if column.dtype.kind not in "biuf":
        column = column.astype(object)
    try:
        if column.dtype == object:  # `astype` would turn a date into nanoseconds
            return np.array(column.where(column.notna(), np.nan).to_list(), dtype=float)
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        odd = isinstance(error, TypeError) and pd.api.types.infer_dtype(column).startswith("mixed")
        raise (TypeError if odd else ValueError)(
            f"Column {column.name!r} does not hold numbers ({error}). Convert it or leave it out."
        ) from None


def levels_of(column: pd.Series, insist: bool = False) -> list[Any] | None:
    """The levels of a column of text or of pandas' categories, in order. None for any other.

    Text that spells numbers is numbers, unless the user should `insist`.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.remove_unused_categories().cat.categories.tolist()
        return levels
    if column.dtype.kind not in "OSU":
        return None
    cells = column.dropna()
    kind = pd.api.types.infer_dtype(cells)
    if kind != "string" and not (
        kind.startswith("mixed") and all(isinstance(cell, str | int | float) for cell in cells)
    ):
        return None
    found = pd.Series(cells.unique(), dtype=object)
    numbers = pd.to_numeric(found, errors="coerce").notna()
    # If a few cells spoil a column of numbers, `as_numbers` names one.
    if not insist and (numbers.all() or (numbers.sum() > 12 and numbers.mean() > 0.8)):
        return None
    return sorted(found.tolist(), key=str)


def with_levels(X: Array, vocabulary: Vocabulary, given: Any = None) -> Array:
    """Level numbers as the levels again. The cells that a `given` frame has stay as they were."""
    if not vocabulary:
        return X
    out = X.astype(object)
    for d, levels in vocabulary.items():
        out[:, d] = np.array([*levels, None], object)[np.nan_to_num(X[:, d], nan=-1).astype(int)]
        if isinstance(given, pd.DataFrame):
            out[:, d] = np.where(
                given.iloc[:, d].isna(), out[:, d], given.iloc[:, d].astype(object)
            )
    return out
