"""Each row's results, worked out and written a block at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from copulavb.arrays import Array
from copulavb.cli.inputs import Inputs
from copulavb.cli.shares import Shares
from copulavb.cli.units import first_rows, judged, subject_means
from copulavb.data.sparse_frame import SparseFrame
from copulavb.geometry import given_names
from copulavb.io.output import WriteBlock, result_names
from copulavb.io.source import Block, block_rows
from copulavb.progress import report
from copulavb.report.digest import Digest, Results


class Assigner(NamedTuple):
    """Gives the results of any rows."""

    model: Any
    inputs: Inputs
    probabilities: Array | None = None  # (N, K), where neighbours tie all the rows together
    outliers: Array | None = None
    in_full: bool = False  # whether every cluster's probability is written, and the log density
    adjusted: pd.DataFrame | None = None  # the rows without what the fit removed, if anything
    outlier_share: float | None = None  # of ordinary rows that are to be flagged
    densities: Array | None = None  # where they are given errors, or are the subjects'
    means: pd.DataFrame | None = None  # each row's subject's

    def with_units(self) -> "Assigner":
        """Judge the rows given any errors or subjects."""
        X, keywords = self.inputs.X, self.inputs.keywords
        if not keywords.keys() & {"errors", "subjects"}:
            return self
        outliers, densities = judged(self.model, X, keywords)
        means = subject_means(X, keywords["subjects"]) if "subjects" in keywords else None
        outliers = outliers if self.outliers is None else self.outliers
        return self._replace(outliers=outliers, densities=densities, means=means)

    @property
    def described(self) -> Inputs:
        """With the values that were clustered."""
        return self.inputs if self.means is None else self.inputs._replace(X=self.means)

    @property
    def counted(self) -> Array | None:
        """Whether each row stands for its subject, if there are any."""
        subjects = self.inputs.keywords.get("subjects")
        return None if subjects is None else first_rows(subjects)

    def log_density(self, rows: slice | Array) -> Array:
        if self.densities is not None:
            return self.densities[rows]
        return self.model.score_samples(self.X.iloc[rows])

    @property
    def X(self) -> pd.DataFrame:
        """The rows as the model's components describe them."""
        return self.inputs.X if self.adjusted is None else self.adjusted

    def results(self, rows: slice | Array) -> Results:
        given = self.probabilities
        if given is not None and self.outliers is not None:
            return Results(given[rows], self.outliers[rows])
        return self._results_of(self.X.iloc[rows], rows)

    def at_once(self) -> "Assigner":
        """With the results of a sparse matrix, which is in memory. Its blocks would be dense."""
        if not isinstance(self.X, SparseFrame):
            return self
        probabilities, outliers = self._results_of(self.X, slice(None))
        return self._replace(probabilities=probabilities, outliers=outliers)

    def _results_of(self, X: Any, rows: slice | Array) -> Results:
        given = self.probabilities
        probabilities = self.model.predict_proba(X) if given is None else given[rows]
        share = {"share": self.outlier_share} if self.outlier_share else {}
        outlier = (
            self.model.is_outlier(X, **share) if self.outliers is None else self.outliers[rows]
        )
        return Results(probabilities, outlier)

    @property
    def headings(self) -> list[str]:
        """Those of the columns that `added` returns."""
        names = given_names(self.model)
        headings = ["cluster", "probability", "outlier", *["cluster_name"] * any(names)]
        if self.in_full:
            headings += [f"p_cluster_{k}" + f"_{n}" * bool(n) for k, n in enumerate(names)]
            headings.append("log_density")
        return result_names(self.inputs.table.source.header, headings)

    def added(self, rows: slice, results: Results) -> list[Any]:
        labels, names = results.labels, given_names(self.model)
        added = [labels, results.probabilities.max(axis=1), results.outlier]
        if any(names):
            added.append(pa.array([name or None for name in names]).take(labels))
        if self.in_full:
            added += [*results.probabilities.T, self.log_density(rows)]
        return added


def adjusted_rows(model: Any, inputs: Inputs) -> pd.DataFrame | None:
    given = {
        name: inputs.keywords[name] for name in ("coords", "groups") if name in inputs.keywords
    }
    if not given or not model.adjustments_:
        return None
    return pd.DataFrame(model.adjusted(inputs.X, **given), columns=inputs.X.columns, copy=False)


@contextmanager
def blockwise() -> Iterator[None]:
    """Judge no block's units or offsets: in a sorted file, a block is not typical of the rows."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*another unit")
        warnings.filterwarnings("ignore", "The fit removed")  # `check_units` has said so
        yield


def check_units(model: Any, X: pd.DataFrame, adjusted: pd.DataFrame | None = None) -> None:
    """Let the model warn of another unit, once, on rows from all over the table."""
    with warnings.catch_warnings():
        if adjusted is not None:
            warnings.filterwarnings("ignore", "The fit removed")
        model.predict((X if adjusted is None else adjusted).iloc[:: len(X) // 200 + 1])


def assign(
    assigner: Assigner, write: WriteBlock | None, quota: int = 0, shares: Shares | None = None
) -> Digest:
    """Go through all rows, writing each with its results if there is somewhere to write."""
    model, inputs, assigner = assigner.model, assigner.inputs, assigner.at_once()
    counted = assigner.counted
    noun = "row" if counted is None else "subject"
    digest = Digest(np.zeros(model.n_components_, int), quota, noun=noun)
    start = 0
    for cells, numbers, _ in inputs.table.source.blocks() if write else _empty_blocks(inputs):
        rows = slice(start, start + len(numbers))
        results = assigner.results(rows)
        own = np.ones(len(numbers), bool) if counted is None else counted[rows]
        far = start + np.flatnonzero(results.outlier & own)
        densities = assigner.log_density(far) if len(far) and write else np.zeros(len(far))
        digest = digest.add(results, start, numbers, densities, own)
        if shares:
            shares.add(rows, results.labels)
        if write:
            write(cells, measured_values(inputs, rows), assigner.added(rows, results))
        start = rows.stop
        report(f"Assigning: {start:,} of {len(inputs.X):,} rows")
    return digest


def measured_values(inputs: Inputs, rows: slice) -> dict[int, Array]:
    """Return these rows of each used column of numbers, by its position in the table."""
    positions = np.array([column.position for column in inputs.choice.used])
    measured = (inputs.X.dtypes != "category").to_numpy()
    values = inputs.X.iloc[rows].loc[:, measured].to_numpy().T
    return dict(zip(positions[measured], values, strict=True))


def _empty_blocks(inputs: Inputs) -> Iterator[Block]:
    n_rows, size = len(inputs.X), block_rows(inputs.X.shape[1])
    return (Block([], np.arange(i, min(i + size, n_rows))) for i in range(0, n_rows, size))
