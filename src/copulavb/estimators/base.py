"""What the three estimators share: checks, fitted attributes and prediction."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from copulavb.arrays import Array
from copulavb.components.posterior import Posterior
from copulavb.data.census import refuse_infinite, take_census
from copulavb.data.rows import Chunk, Rows
from copulavb.data.stream import Stream
from copulavb.data.table import Table, prepare
from copulavb.data.threads import serial_blas
from copulavb.estimators import predicting, reporting, streaming
from copulavb.estimators.intervals import Intervals, intervals
from copulavb.estimators.model import Model
from copulavb.estimators.validation import as_rows, check_number, generator, is_dask
from copulavb.inference.climbing import Stopping
from copulavb.progress import report, verbosity, warn


class Mixture(DensityMixin, BaseEstimator):
    """A subclass supplies `__init__`, `_check_parameters` and `_fit_table`."""

    n_components: Any
    covariance_type: str
    max_iter: int
    tol: float
    random_state: Any
    n_jobs: int | None
    verbose: int
    _stream: Stream | None
    _keeps_constant_columns = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are left out of a pickle, which would otherwise carry all of X."""
        return {name: v for name, v in super().__getstate__().items() if not is_dask(v)}

    # Fitting

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array, memory map or data frame of shape (N, D), which may be Dask's
            NaN, pandas NA and masked cells are missing, and are integrated out.
        y : ignored
        sample_weight : array of shape (N,), optional
            Row counts: weight 2 is the same as the row appearing twice.
        """
        with self._fitting():
            rng = generator(self.random_state)
            table = self._prepare(as_rows(self, X, sample_weight, reset=True), rng)
            self._publish(self._fit_table(table, rng))
            self._label(table.rows)
            self._warn_of_faults()
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Update the fit with one more batch of rows, in bounded memory.

        The result is close to that of `fit` on all batches so far, in whatever order the rows
        come. `labels_` and `outliers_` are those of this batch.
        """
        with self._fitting():
            rng, model = generator(self.random_state), getattr(self, "model_", None)
            batch = as_rows(self, X, sample_weight, reset=model is None)
            take_census(batch, self._names)  # so that an error names a row of the batch
            X = np.array(batch.X, dtype=float)
            weights = np.ones(len(X)) if batch.weights is None else np.array(batch.weights)
            if model is None:
                stream = Stream(X, weights)
            else:
                stream = (self._stream or streaming.stream_of(model, rng)).extended(X, weights)
            # Constant columns and empty components are to be expected early in a stream.
            table = self._table(Rows(stream.X, batch.scaling, stream.weights, self.n_jobs), rng)
            afresh, stopping = partial(self._fit_table, rng=rng), self._stopping(table)
            model, stream = streaming.refit(model, stream, len(X), table, stopping, afresh, rng)
            self._publish(model)
            self._stream = stream
            self._label(batch)
        return self

    def fit_predict(self, X: Any, y: Any = None, **fit_parameters: Any) -> Array:
        """Fit, with the keyword arguments of `fit`, and return `labels_`."""
        return self.fit(X, **fit_parameters).labels_

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters, and leave an earlier fit whole if this one fails."""
        self._check_parameters()
        before = dict(self.__dict__)
        try:
            with serial_blas(), verbosity(self.verbose):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_parameters(self) -> None:
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", self.tol, 0)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")

    def _prepare(self, rows: Rows, rng: np.random.Generator) -> Table:
        table = self._table(rows, rng)
        for caution in table.cautions:
            warn(caution)
        return table

    def _table(self, rows: Rows, rng: np.random.Generator) -> Table:
        K = 1 if self.n_components == "auto" else self.n_components
        spherical = self.covariance_type == "spherical"
        return prepare(rows, K, rng, self._names, spherical, self._keeps_constant_columns)

    def _stopping(self, table: Table) -> Stopping:
        return Stopping(self.max_iter, self.tol * table.census.weight)

    def _fit_table(self, table: Table, rng: np.random.Generator) -> Model:
        raise NotImplementedError

    def _publish(self, model: Model) -> None:
        """Set every fitted attribute that does not have an entry for each row."""
        self.model_ = model
        self._stream = None
        self.n_components_ = model.states[0].K
        self.covariance_type_ = model.family.covariance_type
        self.df_ = model.family.df
        self.weights_ = model.states[0].weights
        self.means_ = reporting.means(model)
        self.covariances_ = reporting.covariances(model)
        self.converged_ = model.converged
        self.n_iter_ = len(model.trace)

    def _label(self, rows: Rows) -> None:
        report("Labelling the rows")
        self.labels_, self.outliers_ = _decode(self._visit(rows, predicting.assignments))

    def _warn_of_faults(self) -> None:
        if not self.converged_ and self.tol > 0:
            warn(
                f"The fit was still improving after max_iter={self.max_iter} passes. Raise it.",
                ConvergenceWarning,
            )
        count = self.model_.states[0].summary.count
        if not is_dask(self.labels_):  # lazy labels are not computed for a warning's sake
            count = np.bincount(self.labels_, minlength=len(count))
        empty = np.flatnonzero(count < 0.5)
        if len(empty):
            warn(
                f"{'Components' if len(empty) > 1 else 'Component'} {', '.join(map(str, empty))} "
                f"ended empty: the data support fewer than {len(count)} clusters."
            )

    # Predicting

    @property
    def _names(self) -> list[str] | None:
        return list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _rows(self, X: Any, sample_weight: Any = None) -> Rows:
        check_is_fitted(self)
        return as_rows(self, X, sample_weight, reset=False)

    def _visit(self, rows: Rows, function: Callable[[Model, Array], Array]) -> Array:
        model, names = self.model_, self._names

        def visit(chunk: Chunk) -> Array:
            refuse_infinite(chunk, names)
            return function(model, chunk.X)

        with serial_blas():
            return rows.collect(visit, 3 * model.states[0].terms.cost)

    def predict(self, X: Any) -> Array:
        """The most probable cluster of each row, (N,). An outlier gets the nearest."""
        return _decode(self._visit(self._rows(X), predicting.assignments))[0]

    def is_outlier(self, X: Any) -> Array:
        """Whether each row is better explained as stray clutter than by any cluster, (N,)."""
        return self._visit(self._rows(X), predicting.assignments) < 0

    def predict_proba(self, X: Any) -> Array:
        """The probability of each cluster for each row, (N, K)."""
        return self._visit(self._rows(X), predicting.memberships)

    def score_samples(self, X: Any) -> Array:
        """The log predictive density of each row's observed cells, (N,)."""
        return self._visit(self._rows(X), predicting.log_density)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def impute(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """X with each missing cell replaced by its conditional mean, (N, D).

        With `return_std`, also each cell's conditional standard deviation, 0 where observed.
        """
        both = self._visit(self._rows(X), predicting.imputations)
        return (both[:, 0], both[:, 1]) if return_std else both[:, 0]

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """New rows, (n_samples, D), and the cluster of each, drawn with `random_state`."""
        check_is_fitted(self)
        check_number("n_samples", n_samples, 1, whole=True)
        return predicting.draw_rows(self.model_, n_samples, generator(self.random_state))

    def save(self, path: str | PathLike[str], metadata: Mapping[str, Any] | None = None) -> None:
        """Write the model as JSON for `copulavb.load`, which returns `metadata` as `metadata_`.

        `metadata` should hold plain JSON values. Results for the training rows, such as
        `labels_`, are not part of the model.
        """
        from copulavb.estimators.saving import write

        check_is_fitted(self)
        metadata = getattr(self, "metadata_", {}) if metadata is None else metadata
        write(path, type(self).__name__, self.get_params(), self._names, self.model_, metadata)


class BayesianMixture(Mixture):
    weight_concentration_prior: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(
            "weight_concentration_prior", self.weight_concentration_prior, 0, exclusive=True
        )

    def _publish(self, model: Model) -> None:
        super()._publish(model)
        self.elbo_trace_ = model.trace
        self.elbo_ = float(model.trace[-1])

    def credible_intervals(self, level: float = 0.95) -> Intervals:
        """Intervals for `weights_` and `means_`, as `.weights` (K, 2) and `.means` (K, D, 2).

        They allow for overlap and missing cells; the manual gives their measured coverage.
        """
        check_is_fitted(self)
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, not {level!r}.")
        q = self.model_.states[0]
        assert isinstance(q, Posterior)
        with serial_blas():
            return intervals(self.model_, q, level)


def _decode(assignments: Array) -> tuple[Array, Array]:
    """Labels and outlier flags. -1 - label is the label with every bit flipped."""
    outlying = assignments < 0
    if is_dask(assignments):
        return np.where(outlying, ~assignments, assignments), outlying
    return np.invert(assignments, out=assignments, where=outlying), outlying
