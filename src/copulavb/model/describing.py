"""What sets each cluster apart, in any columns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.special import ndtri

from copulavb.arrays import Array
from copulavb.data.frames import as_numbers
from copulavb.margins.choosing import most_levels
from copulavb.progress import still, working

_FIELDS = ["cluster", "column", "level", "statistic", "value", "overall", "effect"]
_BLOCK_CELLS = 1_000_000


@working("Describing the clusters", verbose=0)
def describe(frame: Any, labels: Any, *, sample_weight: Any = None) -> pd.DataFrame:
    """Rank what sets each cluster apart from the other rows.

    There are no p-values: clusters always differ in the columns that made them.

    Parameters
    ----------
    frame : data frame, array or sparse matrix of shape (N, D)
        Any columns, clustered or not. Empty cells are skipped. Dates, and text with about as many
        levels as rows, are left out.
    labels : array of shape (N,)
        Each row's cluster, as a number or a name, in the rows' order. Rows with none are skipped.
    sample_weight : array of shape (N,), optional
        How much each row counts.

    Returns
    -------
    data frame
        A row for each `cluster` and `column`, with each cluster's largest effects first.
        `statistic` is "mean", "median" for a skewed column, or "share" for a category or a column
        with just two numbers. The share is of the `level` that is most typical of the cluster.
        Where a median would hide the difference, as in counts that are mostly 0, the mean is given.
        `value` is the statistic in the cluster, and `overall` in all rows. `effect` compares the
        cluster with the other rows: Cohen's h for a share, and otherwise Cohen's d. For a skewed
        column d is of normal scores, unless those contradict the mean that is given. About 0.2 is
        small and 0.8 is large.

    Examples
    --------
    >>> from copulavb import describe
    >>> frame = pd.DataFrame({"dose": [10, 10, 10, 20], "cm": [10, 11, 20, 21]})
    >>> describe(frame, [0, 0, 1, 1])[["cluster", "column", "level", "statistic", "value"]]
       cluster column level statistic  value
    0        0     cm   NaN      mean   10.5
    1        0   dose    10     share    1.0
    2        1     cm   NaN      mean   20.5
    3        1   dose    20     share    0.5
    """
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if sparse.issparse(frame):
        frame = sparse.csc_array(frame)
    elif not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(frame).infer_objects()
    N, D = frame.shape
    weights = np.ones(N) if sample_weight is None else np.asarray(sample_weight, float)
    for name, given in (("labels", labels), ("sample_weight", weights)):
        if np.shape(given) != (N,):
            raise ValueError(f"{name} has shape {np.shape(given)}, but the frame has {N:,} rows.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative.")
    codes, clusters = pd.factorize(pd.Series(labels), sort=True)
    rows = np.flatnonzero((codes >= 0) & (weights > 0))
    if not len(rows):
        raise ValueError("No row has both a label and a weight above zero.")
    K = len(clusters)
    members = sparse.csr_array((weights[rows], (codes[rows], np.arange(len(rows)))), (K, len(rows)))

    dense = isinstance(frame, pd.DataFrame)
    kinds = [_kind(frame, d, t) for d, t in enumerate(frame.dtypes)] if dense else ["number"] * D
    numeric, parts = np.flatnonzero([kind == "number" for kind in kinds]), []
    size = max(_BLOCK_CELLS // N, 1)
    for block in (numeric[i : i + size] for i in range(0, len(numeric), size)):
        still()
        X = _numbers(frame.iloc[:, block]) if dense else frame[:, block].toarray().astype(float)
        X = X[rows]
        X[np.isinf(X)] = np.nan
        low, high = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
        two = (low < high) & ~((low < X) & (high > X)).any(axis=0)
        for which, summarise in ((two, _of_two_numbers), (~two, _of_numbers)):
            if which.any():
                part = summarise(X if which.all() else X[:, which], members)
                parts.append(part.assign(column=np.tile(block[which], K)))
    for d in np.flatnonzero([kind == "category" for kind in kinds]):
        still()
        cells, levels = pd.factorize(frame.iloc[rows, d])
        if 0 < len(levels) <= most_levels(len(rows)):
            parts.append(_of_levels(cells, levels.astype(object), members).assign(column=d))
    if not parts:
        return pd.DataFrame(columns=_FIELDS)
    table = pd.concat(parts).reindex(columns=_FIELDS).dropna(subset="value")
    table = table.iloc[np.lexsort((table["column"], -table["effect"].abs(), table["cluster"]))]
    names = frame.columns if dense else np.arange(D)
    table["cluster"] = np.asarray(clusters)[table["cluster"]]
    table["column"] = list(names[table["column"].to_numpy()])
    return table.reset_index(drop=True)


def _kind(frame: pd.DataFrame, d: int, dtype: Any) -> str:
    if dtype.kind in "iuf":
        return "number"
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    inferred = pd.api.types.infer_dtype(frame.iloc[:, d].dropna())
    if inferred in ("floating", "integer", "mixed-integer-float", "decimal"):
        return "number"
    return "category" if inferred in ("string", "boolean", "mixed-integer") else ""


def _numbers(frame: pd.DataFrame) -> Array:
    if all(dtype.kind in "iuf" for dtype in set(frame.dtypes)):
        return frame.to_numpy(float, na_value=np.nan)
    return np.column_stack([as_numbers(column) for _, column in frame.items()])


@np.errstate(all="ignore")  # a cluster may have no value in a column, and then gets NaN
def _of_numbers(X: Array, members: sparse.csr_array) -> pd.DataFrame:
    """`members` is (K, n), with each row's weight in its cluster."""
    weights = members.sum(axis=0)
    value, overall, effect, residuals = _cohens_d(X, members)
    (K, D), by_median = value.shape, np.zeros(value.shape, bool)
    overall = np.tile(overall, (K, 1))
    count = weights @ ~np.isnan(X)
    squares = residuals**2  # NumPy is slow at any higher power
    third, fourth = weights @ (squares * residuals) / count, weights @ squares**2 / count
    skewed = (abs(third) > 1) | (fourth > 9)  # within the clusters, or with far outliers
    if skewed.any():
        Y = X[:, skewed]
        ranks = stats.rankdata(Y, axis=0, nan_policy="omit")
        ranked = _cohens_d(ndtri(ranks / (1 + (ranks > 0).sum(axis=0))), members)[2]
        medians, middle = np.full(ranked.shape, np.nan), _medians(Y, weights)
        for k, rows in enumerate(np.split(members.indices, members.indptr[1:-1])):
            medians[k] = _medians(Y[rows], weights[rows]) if len(rows) else np.nan
        # The statistic must lie on the side that the effect says, and a tied median does not.
        by_median[:, skewed] = shows = np.sign(medians - middle) == np.sign(ranked)
        value[:, skewed] = np.where(shows, medians, value[:, skewed])
        overall[:, skewed] = np.where(shows, middle, overall[:, skewed])
        plain = effect[:, skewed]
        effect[:, skewed] = np.where(shows | (plain * ranked > 0), ranked, plain)
    return pd.DataFrame(
        {
            "cluster": np.arange(K).repeat(D),
            "statistic": np.where(by_median, "median", "mean").ravel(),
            "value": value.ravel(),
            "overall": overall.ravel(),
            "effect": effect.ravel(),
        }
    )


def _cohens_d(X: Array, members: sparse.csr_array) -> tuple[Array, Array, Array, Array]:
    """The means (K, D) and (D,), d (K, D), and the standardised residuals (n, D)."""
    seen, origin = ~np.isnan(X), np.fmin.reduce(X, axis=0)
    X = np.where(seen, X - origin, 0)
    counts = members @ seen
    total = counts.sum(axis=0)
    means = members @ X / counts
    overall = np.nansum(counts * means, axis=0) / total
    residuals = np.where(seen, X - means[members.tocsc().indices], 0)
    within = members.sum(axis=0) @ residuals**2 / total
    whole = within + np.nansum(counts * (means - overall) ** 2, axis=0) / total
    gap = np.where(counts < total, (means - overall) * total / (total - counts), 0)
    pooled = whole - gap**2 * counts * (total - counts) / total**2
    effect = np.nan_to_num(gap / np.sqrt(np.maximum(pooled, 1e-4 * whole)))
    return means + origin, overall + origin, effect, np.nan_to_num(residuals / np.sqrt(within))


def _medians(X: Array, weights: Array) -> Array:
    order = np.argsort(X, axis=0)
    X = np.take_along_axis(X, order, axis=0)
    upto = np.cumsum(weights[order] * ~np.isnan(X), axis=0)
    low, high = (upto >= upto[-1] / 2).argmax(axis=0), (upto > upto[-1] / 2).argmax(axis=0)
    return X[[low, high], np.arange(X.shape[1])].mean(axis=0)


def _of_two_numbers(X: Array, members: sparse.csr_array) -> pd.DataFrame:
    ends = np.stack([np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)], axis=-1)
    counts = np.stack([members @ (end == X) for end in ends.T], axis=-1)
    levels, whole = ends.astype(object), (ends % 1 == 0) & (abs(ends) < 2**53)
    levels[whole] = ends[whole].astype(np.int64)  # 1, not 1.0
    return _of_shares(counts, levels)


def _of_levels(cells: Array, levels: pd.Index, members: sparse.csr_array) -> pd.DataFrame:
    rows = np.flatnonzero(cells >= 0)
    ticks = sparse.csr_array((np.ones(len(rows)), (rows, cells[rows])), (len(cells), len(levels)))
    return _of_shares((members @ ticks).toarray()[:, None], levels.to_numpy()[None])


@np.errstate(all="ignore")
def _of_shares(counts: Array, levels: Array) -> pd.DataFrame:
    """`counts` is (K, D, L), for the `levels` (D, L) of D columns."""
    total = counts.sum(axis=0)
    own, others, overall = (
        c / c.sum(axis=-1, keepdims=True) for c in (counts, total - counts, total)
    )
    effect = np.nan_to_num(2 * (np.arcsin(np.sqrt(own)) - np.arcsin(np.sqrt(others))))
    best = (effect + 1e-9 * np.nan_to_num(own)).argmax(axis=-1).ravel()
    k, d = np.indices(counts.shape[:2]).reshape(2, -1)
    return pd.DataFrame(
        {
            "cluster": k,
            "level": pd.Series(levels[d, best], dtype=object),
            "statistic": "share",
            "value": own[k, d, best],
            "overall": overall[d, best],
            "effect": effect[k, d, best],
        }
    )
