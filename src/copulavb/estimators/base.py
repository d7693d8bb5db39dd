"""What the three estimators share: checks, fitted attributes and prediction."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from copulavb.arrays import Array
from copulavb.compiling import announce_compiling
from copulavb.components.kernels import sweep
from copulavb.data.census import column_name, refuse_infinite, take_census
from copulavb.data.frames import Vocabulary, with_levels
from copulavb.data.rows import Batch, Rows
from copulavb.data.stream import Stream
from copulavb.data.table import Table, prepare
from copulavb.data.weighting import WEIGHTINGS, Weighting, continued, weighting_of
from copulavb.estimators.conventions import Conventions
from copulavb.estimators.inputs import as_rows, as_table, given_row, is_dask
from copulavb.estimators.mistakes import notice_neighbours_as_y, notice_other_units
from copulavb.estimators.units import Units
from copulavb.estimators.validation import check_number, check_option, generator
from copulavb.inference.found import Found
from copulavb.inference.optimising import Stopping
from copulavb.labels.shares import SharesState
from copulavb.model import imputing, predicting, sampling, streaming, thresholds
from copulavb.model.building import model_of
from copulavb.model.changes import changes_of, losses
from copulavb.model.moments import with_encoded
from copulavb.model.record import Lineage, Mixture, Model
from copulavb.model.renumbering import renumbered
from copulavb.model.succession import succession
from copulavb.progress import expect, report, warn, working
from copulavb.wording import listed


class Weighed(NamedTuple):
    weighting: Weighting = Weighting()
    untrimmed: Any = None  # the rows' weights, if the fit's are trimmed


class Estimator(DensityMixin, Conventions):
    """A subclass supplies `__init__`, `_check_parameters` and `_find`."""

    model_: Model
    n_components: Any
    covariance_type: str
    weighting: str
    tol: float
    random_state: Any
    n_jobs: int | None
    warm_start: bool = False
    _stream: Stream | None = None
    _sample: Stream | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels, the sample and the stream are left out: each would carry rows of X."""
        state = super().__getstate__().items()
        return {name: v for name, v in state if not (is_dask(v) or isinstance(v, Stream))}

    # Fitting

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array, memory map or data frame of shape (N, D), which may be Dask's
            NaN, pandas NA and masked cells are missing, and are integrated out.
        y : ignored
        sample_weight : array of shape (N,), optional
            Copies of each row, or a survey's weights: see `weighting`.
        """
        with self._fitting():
            rng = generator(self.random_state)
            table, vocabulary, weighed = self._prepare(X, sample_weight, rng)
            notice_neighbours_as_y(y, len(table.rows))
            self._adopt(self._find(table, vocabulary, rng), table, vocabulary, weighed)
        return self

    def _adopt(self, found: Found, table: Table, vocabulary: Vocabulary, weighed: Weighed) -> None:
        self._publish_found(found, vocabulary, weighed)
        self._sample = streaming.sample_of(table) if weighed.untrimmed is None else None
        self._label(with_encoded(found.view))
        self._warn_of_faults()

    def _publish_found(self, found: Found, vocabulary: Vocabulary, weighed: Weighed) -> Found:
        """Every `fit` ends here. Returns `found` with the numbers that its clusters were given."""
        expect("Describing the clusters")
        found, lineage = self._succeeding(found, vocabulary) if self._warm else (found, None)
        self._publish(replace(self._model_of(found, vocabulary, weighed), lineage=lineage))
        self._warn_of_losses()
        return found

    @property
    def _warm(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "model_")

    def _succeeding(
        self, found: Found, vocabulary: Vocabulary, gaps: bool = True
    ) -> tuple[Found, Lineage]:
        """With the present model's numbers. Only plain shares allow a cluster with no component."""
        gaps = gaps and self.n_components == "auto" and isinstance(found.label_state, SharesState)
        given = self.model_, found, vocabulary, gaps, np.random.default_rng(0)
        numbers, lineage = succession(*given)
        return renumbered(found, numbers), lineage

    def _warn_of_losses(self) -> None:
        if self.model_.lineage and (lost := losses(self.model_)):
            more = f" changes_ has {len(lost) - 5} more." if len(lost) > 5 else ""
            warn(" ".join(lost[:5]) + more)

    @property
    def changes_(self) -> pd.DataFrame:
        """What became of each cluster in a warm refit, or in the last of several batches."""
        check_is_fitted(self)
        if self.model_.lineage is None:
            raise AttributeError("changes_ is set by a refit with warm_start, or a further batch.")
        return changes_of(self.model_)

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Update the fit with one more batch of rows, in bounded memory.

        The result is close to that of `fit` on all batches so far, in whatever order the rows
        come. `labels_` and `outliers_` are those of this batch. Clusters keep their numbers, as
        under `warm_start`.
        """
        with self._fitting():
            rng, model = generator(self.random_state), getattr(self, "model_", None)
            X = as_table(self, X, reset=model is None)
            earlier = {} if model is None else model.labelling.margins.codes
            vocabulary = self._vocabulary(X, None if model is None else model.vocabulary)
            batch = as_rows(X, sample_weight, vocabulary, self.n_jobs, counted=True)
            census = take_census(batch, self._names)  # so that an error names a row of the batch
            weighting = weighting_of(batch, census, self.weighting)
            weighting = continued(model.weighting, weighting) if model else weighting
            X = np.array(batch.X[:], dtype=float)
            weights = np.full(len(X), weighting.unit) if batch.weights is None else batch.weights
            stream = Stream(X[:0], np.empty(0))
            if model is not None:
                stream = self._stream or self._sample or streaming.stream_of(model, rng)
            stream, weighting = streaming.joined(stream, weighting, X, np.array(weights))
            # Constant columns and empty components are to be expected early in a stream.
            rows = Rows(stream.X, batch.scaling, stream.weights, self.n_jobs)
            table = self._table(rows, rng, weighting)

            def afresh(table: Table) -> Model:
                found, lineage = self._find(table, vocabulary, rng), None
                if hasattr(self, "model_"):
                    # No rows have gone, so `n_components_` still counts the clusters.
                    found, lineage = self._succeeding(found, vocabulary, gaps=False)
                return replace(self._model_of(found, vocabulary, Weighed()), lineage=lineage)

            given = table, vocabulary, self._stopping(table), afresh, rng
            model, stream = streaming.refit(model, stream, len(X), *given)
            self._publish(replace(model, weighting=weighting))
            self._stream = stream
            self._warn_of_codes(earlier)
            self._warn_of_losses()
            self._label(batch)
        return self

    def fit_predict(self, X: Any, y: Any = None, **fit_parameters: Any) -> Array:
        """Fit, with the keyword arguments of `fit`, and return `labels_`."""
        return self.fit(X, **fit_parameters).labels_

    def _check_parameters(self) -> None:
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", self.tol, 0)
        check_option("weighting", self.weighting, WEIGHTINGS)
        if not isinstance(self.warm_start, bool | np.bool_):
            raise ValueError(f"warm_start must be True or False, not {self.warm_start!r}.")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")

    def _vocabulary(self, X: Any, earlier: Vocabulary | None) -> Vocabulary:
        """The levels of the columns that are to be read as categories."""
        return {}

    def _declared(self, vocabulary: Vocabulary) -> dict[int, str]:
        """The kinds of column that are settled."""
        return {}

    def _prepare(
        self, X: Any, weights: Any, rng: np.random.Generator
    ) -> tuple[Table, Vocabulary, Weighed]:
        rows, vocabulary, weighed = self._rows_to_fit(X, weights)
        return self._checked_table(rows, vocabulary, weighed, rng), vocabulary, weighed

    def _rows_to_fit(
        self, X: Any, weights: Any, units: Units | None = None
    ) -> tuple[Rows, Vocabulary, Weighed]:
        expect("Reading the rows")
        X = as_table(self, X, reset=not self._warm)
        vocabulary = self._vocabulary(X, None)
        rows, weighed = as_rows(X, weights, vocabulary, self.n_jobs, counted=True), Weighed()
        if units:
            rows = units.rows(rows, self._declared(vocabulary), self._names)
        if weights is not None:
            rows, weighed = self._weighed(rows)
        return rows, vocabulary, weighed

    def _checked_table(
        self, rows: Rows, vocabulary: Vocabulary, weighed: Weighed, rng: np.random.Generator
    ) -> Table:
        table = self._table(rows, rng, weighed.weighting)
        expect("Fitting")
        census, named = table.census, [d for d in vocabulary if not vocabulary[d]]
        empty = np.setdiff1d(np.flatnonzero(census.observed == 0), named)
        for columns, state in (
            (np.flatnonzero(census.low == census.high), "constant"),
            (empty, "empty"),
        ):
            if len(columns):
                names = listed((column_name(column, self._names) for column in columns), 5)
                verbs = ("is", "it plays") if len(columns) == 1 else ("are", "they play")
                warn(f"{names} {verbs[0]} {state}, so {verbs[1]} no part in the clusters.")
        if self.n_components != "auto" and len(table.weights) < self.n_components:
            warn(
                f"Only {len(table.weights)} distinct rows exist, so some of the "
                f"{self.n_components} components will be empty."
            )
        return table

    def _weighed(self, rows: Rows) -> tuple[Rows, Weighed]:
        """With weights that count rows."""
        weighting = weighting_of(rows, take_census(rows, self._names), self.weighting)
        if weighting.unit != 1:
            rows = replace(rows, weights=rows.weights / weighting.unit)
        return rows, Weighed(weighting)

    def _table(self, rows: Rows, rng: np.random.Generator, weighting: Weighting) -> Table:
        K = 1 if self.n_components == "auto" else self.n_components
        return prepare(rows, K, rng, self._names, weighting.kind == "sampling")

    def _model_of(self, found: Found, vocabulary: Vocabulary, weighed: Weighed) -> Model:
        return replace(model_of(found, vocabulary, weighed.untrimmed), weighting=weighed.weighting)

    def _stopping(self, table: Table) -> Stopping:
        return Stopping(self.max_iter, self.tol * table.census.weight)

    def _find(self, table: Table, vocabulary: Vocabulary, rng: np.random.Generator) -> Found:
        raise NotImplementedError

    def _publish(self, model: Model) -> None:
        """Set every fitted attribute that does not have an entry for each row."""
        self.model_ = model
        self._stream = self._sample = None
        self.n_components_ = len(model.moments.weights)
        self.covariance_type_ = model.moments.covariance_type
        self.df_ = model.labelling.terms.gaussian.tails
        self.weights_ = model.moments.weights
        self.means_ = model.moments.means
        self.covariances_ = model.moments.covariances
        self.converged_ = model.converged
        self.n_iter_ = len(model.trace)
        self.weighting_ = model.weighting.kind

    def _label(self, rows: Rows) -> None:
        report("Labelling the rows")
        self.labels_, self.outliers_ = _decode(self._strays(rows))

    def _warn_of_codes(self, earlier: Mapping[int, tuple[float, ...]]) -> None:
        found = [
            f"{code:g} in {column_name(column, self._names)}"
            for column, codes in self.model_.labelling.margins.codes.items()
            for code in codes
            if code not in earlier.get(column, ())
        ]
        if found:
            warn(
                "These values look like codes for 'no answer', and were taken as missing: "
                f"{listed(found)}. To keep them, give the column as 'linear' in margins."
            )

    def _warn_of_faults(self) -> None:
        self._warn_of_codes({})
        if not self.converged_ and self.tol > 0:
            self._warn_of_max_iter()
        count = self.model_.labelling.by_cluster(self.model_.summary.count)
        if not is_dask(self.labels_):  # lazy labels are not computed for a warning's sake
            count = np.bincount(self.labels_, minlength=len(count))
        empty = np.intersect1d(np.flatnonzero(count < 0.5), self.model_.labelling.clusters)
        if len(empty):
            warn(
                f"{'Components' if len(empty) > 1 else 'Component'} {', '.join(map(str, empty))} "
                f"ended empty: the data support fewer than {len(count)} clusters."
            )

    # Predicting

    def _rows(
        self, X: Any, weights: Any = None, judged: bool = False, counted: bool = False
    ) -> Rows:
        """An unseen level is a missing cell, unless the rows are to be `judged` by the support."""
        check_is_fitted(self)
        X, vocabulary = as_table(self, X, reset=False), self.model_.vocabulary
        if judged:
            vocabulary = vocabulary | {d: [*vocabulary[d], ...] for d in self.model_.support.text}
        return as_rows(X, weights, vocabulary, self.n_jobs, counted or weights is not None)

    def _new_rows(self, X: Any, counted: bool = False) -> Rows:
        rows = self._rows(X, counted=counted)
        notice_other_units(self.model_, rows, self._names)
        return rows

    def _visit(self, rows: Rows, function: Callable[..., Array], mixture: Mixture) -> Array:
        names = self._names

        def visit(batch: Batch) -> Array:
            refuse_infinite(batch, names)
            known = batch.sides.keys() & {"errors", "encoded"}
            return function(mixture, batch.X, **{name: batch.sides[name] for name in known})

        announce_compiling(sweep)
        with self._working("Going through the rows"):
            return rows.collect(visit, mixture.cost_of(rows))

    def _by_labelling(self, rows: Rows, function: Callable[..., Array], mixture: Mixture) -> Array:
        """As `_visit`, for a function that needs no density, and so can read compact rows."""
        return self._visit(mixture.margins.reading(rows), function, mixture)

    def _strays(self, rows: Rows) -> Array:
        judge = partial(predicting.strays, self.model_.support)
        return self._by_labelling(rows, judge, predicting.guarded(self.model_))

    def _density(self) -> Mixture:
        with working("Refining the density", self.verbose):
            return self.model_.density.value

    def _scores(self, rows: Rows) -> Array:
        judge = partial(predicting.scores, self.model_.support)
        return self._visit(rows, judge, self._density())

    def predict(self, X: Any) -> Array:
        """The most probable cluster of each row, (N,). An outlier gets the nearest."""
        rows, mixture = self._new_rows(X), predicting.guarded(self.model_)
        return _decode(self._by_labelling(rows, predicting.assignments, mixture))[0]

    def is_outlier(self, X: Any, *, share: float | None = None) -> Array:
        """Whether each row has an impossible value, or is likelier to be stray clutter, (N,).

        With `share`, whether its density is lower than that of all but this share of ordinary new
        rows. The threshold comes from the fit, so each row's answer is its own.
        """
        return self._flags(self._rows(X, judged=True), share)

    def _flags(self, rows: Rows, share: float | None) -> Array:
        if share is None:
            return self._strays(rows) < 0
        if not (isinstance(share, Real) and 0 < float(share) < 1):
            raise ValueError(f"share must lie between 0 and 1, as 0.01 does, not {share!r}.")
        if "errors" in rows.sides:
            raise ValueError("share has no threshold for rows with errors. Leave out one of them.")
        model = self.model_
        scores = partial(predicting.scores, model.support)
        judge = partial(thresholds.comparable, scores, thresholds.missing_scores(model))
        with self._working("Setting the threshold"):
            least = thresholds.threshold(model, share)
        return self._visit(rows, judge, self._density()) < least

    def predict_proba(self, X: Any) -> Array:
        """The probability of each cluster for each row, (N, K)."""
        return self._by_labelling(self._new_rows(X), predicting.memberships, self.model_.labelling)

    def score_samples(self, X: Any) -> Array:
        """The log predictive density of each row's observed cells, (N,)."""
        return self._scores(self._rows(X, judged=True))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, weighted if `sample_weight` is given."""
        rows = self._rows(X, sample_weight, judged=True)
        return self._mean(self._scores(rows), rows)

    def _mean(self, scores: Array, rows: Rows) -> float:
        if rows.weights is None:
            return float(scores.mean())
        if not take_census(rows, self._names).rows:
            raise ValueError("Every sample_weight is zero, so there are no rows to score.")
        return float((scores * rows.weights).sum() / rows.weights.sum())

    def impute(self, X: Any, return_std: bool = False, *, as_frame: bool = False) -> Any:
        """X with each missing cell replaced by its conditional mean, (N, D).

        `CopulaMixture` moves it to the nearest possible value, and gives a category its most
        probable level. With `return_std`, also each cell's conditional standard deviation, 0
        where observed. The results are arrays, of objects if there is text, or frames with
        `as_frame`.
        """
        rows, fill = self._new_rows(X), partial(imputing.possible_imputations, self.model_.support)
        both = self._visit(rows, fill, self._density())
        return self._filled(both, X, return_std, as_frame)

    def _filled(self, both: Any, X: Any, return_std: bool, as_frame: bool) -> Any:
        filled, deviations, vocabulary = both[:, 0], both[:, 1], self.model_.vocabulary
        if is_dask(filled):
            filled = self._lazily(filled, as_frame)
            deviations = deviations.to_dask_dataframe(self._names) if as_frame else deviations
            return (filled, deviations) if return_std else filled
        X = as_table(self, X, reset=False)
        filled, deviations[:, list(vocabulary)] = with_levels(filled, vocabulary, X), np.nan
        if as_frame:
            filled, deviations = (
                self._frame(a, getattr(X, "index", None)) for a in (filled, deviations)
            )
        return (filled, deviations) if return_std else filled

    def sample(
        self, n_samples: int = 1, *, given: Mapping[Any, Any] | None = None, as_frame: bool = False
    ) -> tuple[Any, Array]:
        """New rows, (n_samples, D), and the cluster of each, drawn with `random_state`.

        `given` maps columns, by name or number, to the values that the rows are to have. The rows
        are an array, of objects if there is text, or a frame with `as_frame`.
        """
        check_is_fitted(self)
        check_number("n_samples", n_samples, 1, whole=True)
        X, labels = self._drawn(n_samples, given or {}, generator(self.random_state))
        X = with_levels(X, self.model_.vocabulary)
        return self._frame(X) if as_frame else X, labels

    def _drawn(
        self, n: int, given: Mapping, rng: np.random.Generator, clusters: Array | None = None
    ) -> tuple[Array, Array]:
        density = self._density()
        row = given_row(given, density.margins, self.model_.vocabulary, self._names)
        X, labels = sampling.draw_rows(density, n, rng, row, clusters)
        self.model_.support.confine(X, np.broadcast_to(np.isnan(row), X.shape))
        return X, labels

    def _lazily(self, X: Any, as_frame: bool) -> Any:
        """A Dask array of rows, with level numbers as the levels again."""
        X = X.to_dask_dataframe(self._names) if as_frame else X
        if not (vocabulary := self.model_.vocabulary):
            return X
        if as_frame:  # of an array of objects, Dask would turn the numbers into text too
            return X.map_partitions(_levels_in, vocabulary, meta=_levels_in(X._meta, vocabulary))
        return X.map_blocks(with_levels, vocabulary, meta=np.empty((0, 0), object))

    def _frame(self, X: Array, index: Any = None) -> pd.DataFrame:
        return pd.DataFrame(X, index, self._names).infer_objects()


def _levels_in(frame: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    values, frame = with_levels(frame.to_numpy(), vocabulary), frame.copy()
    for d in vocabulary:
        frame.isetitem(d, pd.Series(values[:, d], frame.index, object))
    return frame


def _decode(assignments: Array) -> tuple[Array, Array]:
    """Labels and outlier flags. -1 - label is the label with every bit flipped."""
    outlying = assignments < 0
    if is_dask(assignments):
        return np.where(outlying, ~assignments, assignments), outlying
    return np.invert(assignments, out=assignments, where=outlying), outlying
