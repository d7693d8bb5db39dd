"""Checks on parameters and input, whose messages name the value at fault."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from copulavb.data.rows import Rows
from copulavb.data.scaling import unscaled


def check_option(name: str, value: Any, options: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def check_number(
    name: str,
    value: Any,
    least: float,
    *,
    whole: bool = False,
    exclusive: bool = False,
    auto: bool = False,
) -> None:
    """Refuse anything but a number from `least` up, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (number and (value > least if exclusive else value >= least)):
        kind = "a whole number" if whole else "a number"
        limit = f"above {least:g}" if exclusive else f"of at least {least:g}"
        either = "'auto' or " if auto else ""
        raise ValueError(f"{name} must be {either}{kind} {limit}, not {value!r}.")


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, dtype=np.uint32))
    if not (random_state is None or isinstance(random_state, np.random.Generator)):
        check_number("random_state", random_state, 0, whole=True)
    return np.random.default_rng(random_state)


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def as_rows(estimator: Any, X: Any, sample_weight: Any = None, *, reset: bool) -> Rows:
    """Unscaled rows of X. An array of numbers is not copied, whatever its type and order."""
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise ValueError("X is a lazy polars frame. Pass X.collect().")
    if is_dask(X):
        from copulavb.data.dask_rows import DaskRows, as_dask_arrays

        header = X._meta if hasattr(X, "columns") else None
        for name in () if header is None else header.select_dtypes(exclude=["number", "bool"]):
            raise ValueError(f"Column {name!r} does not hold numbers. Convert it or leave it out.")
        X, weights = as_dask_arrays(X, sample_weight, counted=reset)
        header = np.empty((1, X.shape[1])) if header is None else header
        validate_data(estimator, header, reset=reset, skip_check_array=True)
        return DaskRows(X, unscaled(X.shape[1]), _as_counts(weights), estimator.n_jobs)

    _refuse_text(X)
    X = _with_nan_for_missing(X)
    numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
    dtype = None if numeric else [np.float64, np.float32]
    X = validate_data(estimator, X, reset=reset, dtype=dtype, ensure_all_finite=False)
    weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
    if weights is not None and weights.shape != (len(X),):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {len(X)} rows. Give one weight "
            "for each row."
        )
    return Rows(X, unscaled(X.shape[1]), _as_counts(weights), estimator.n_jobs)


def _as_counts(weights: Any) -> Any:
    """Weights that sum to 1 are shares. As counts they would make the whole table one row."""
    if weights is None or not abs(float(weights.sum()) - 1) < 1e-3:
        return weights
    return weights * int((weights > 0).sum())


def _with_nan_for_missing(X: Any) -> Any:
    """Masked cells, and pandas NA among Python objects, which scikit-learn does not convert."""
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray) and X.dtype == object:
        import pandas as pd

        return np.where(pd.isna(X), np.nan, X)
    if hasattr(X, "iloc") and X.ndim == 2 and (X.dtypes == np.dtype(object)).any():
        return X.astype(object).mask(X.isna(), np.nan)
    return X


def _refuse_text(X: Any) -> None:
    """Name the column of a data frame that does not hold numbers."""
    if not hasattr(X, "columns"):
        return
    for position, (name, dtype) in enumerate(zip(X.columns, X.dtypes, strict=True)):
        if getattr(dtype, "kind", "O") in "biuf":
            continue
        column = X.iloc[:, position].dropna() if hasattr(X, "iloc") else X[name].drop_nulls()
        try:
            np.asarray(column.to_list(), dtype=float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {name!r} does not hold numbers ({error}). Convert it or leave it out."
            ) from None
