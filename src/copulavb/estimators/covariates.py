"""The estimators' steps for rows that come with covariates, known errors or subjects."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from copulavb.arrays import Array
from copulavb.components.likelihood import ColumnLikelihood
from copulavb.data.census import refuse_infinite
from copulavb.data.coding import as_frame, design_of
from copulavb.data.frames import Vocabulary
from copulavb.data.rows import Batch, Rows
from copulavb.data.table import Table
from copulavb.estimators.base import Weighed
from copulavb.estimators.inputs import beside, declared_kinds, vocabulary_of
from copulavb.estimators.results import BayesianEstimator, ReportingEstimator
from copulavb.estimators.units import Units
from copulavb.estimators.validation import check_option
from copulavb.labels.covariates import Covariates, CovariatesState
from copulavb.labels.prior import LabelPrior, LabelState
from copulavb.labels.shares import SHARES
from copulavb.model import predicting
from copulavb.model.record import Model
from copulavb.tagged import by_tag


def with_covariates(rows: Rows, covariates: Any, bayesian: bool) -> tuple[Rows, Covariates]:
    """The rows with their design matrix, and the label prior that reads it."""
    frame = as_frame(covariates, len(rows), "covariates")
    design = design_of(frame, slice(None) if rows.weights is None else np.asarray(rows.weights) > 0)
    matrix = design.matrix(frame)
    return beside(rows, covariates=matrix), Covariates(design, np.abs(matrix).max(0), bayesian)


def with_fitted(rows: Rows, covariates: Any, state: LabelState | None) -> Rows:
    """New rows with the design matrix of any `covariates`, coded as the fit's were."""
    if covariates is None:
        return rows
    if not isinstance(state, CovariatesState):
        raise fitted_without("covariates")
    matrix = state.design.matrix(as_frame(covariates, len(rows), "covariates"))
    return beside(rows, covariates=matrix)


def fitted_without(name: str) -> ValueError:
    return ValueError(
        f"This model was fitted without {name}, so it cannot use them. Leave them out, or give "
        "them to fit too."
    )


class CovariateEstimator(ReportingEstimator):
    """It takes covariates, and columns of several kinds."""

    margins: str | Mapping[Any, str]

    def _vocabulary(self, X: Any, earlier: Vocabulary | None) -> Vocabulary:
        declared = declared_kinds(self.margins, self._names, self.n_features_in_)
        return vocabulary_of(X, declared, earlier, self._names)

    def _declared(self, vocabulary: Vocabulary) -> dict[int, str]:
        declared = declared_kinds(self.margins, self._names, self.n_features_in_)
        if isinstance(self.margins, str) and self.margins != "auto":
            declared = {d: self.margins for d in range(self.n_features_in_) if d not in vocabulary}
        return declared | dict.fromkeys(vocabulary.keys() - declared.keys(), "categorical")

    def _check_margins(self, wholes: tuple[str, ...], kinds: tuple[str, ...]) -> None:
        """What may be said of all the columns at once, and of one."""
        if not isinstance(self.margins, Mapping):
            return check_option("margins", self.margins, ("auto", *wholes))
        for column, kind in self.margins.items():
            check_option(f"margins[{column!r}]", kind, (*kinds, *by_tag(ColumnLikelihood)))

    def _publish(self, model: Model) -> None:
        super()._publish(model)
        kinds = model.labelling.margins.kinds()
        self.margins_ = {name: kinds.get(d, "unused") for d, name in enumerate(self._column_names)}
        for name in ("responsibilities_", "covariate_names_", "within_covariance_"):
            self.__dict__.pop(name, None)
        if model.labelling.margins.within is not None:
            self.within_covariance_ = model.labelling.margins.within
        if isinstance(model.label_state, CovariatesState):
            self.covariate_names_ = list(model.label_state.design.coding.names)

    def _prepare_with(
        self, X: Any, weights: Any, covariates: Any, units: Units, rng: np.random.Generator
    ) -> tuple[Table, Vocabulary, Weighed, LabelPrior]:
        rows, vocabulary, weighed = self._rows_to_fit(X, weights, units)
        prior: LabelPrior = SHARES
        if covariates is not None:
            covariates = units.of(covariates, "covariates", "The covariate {}")
            rows, prior = with_covariates(rows, covariates, isinstance(self, BayesianEstimator))
        return self._checked_table(rows, vocabulary, weighed, rng), vocabulary, weighed, prior

    def _label(self, rows: Rows) -> None:
        super()._label(rows)
        if "covariates" in rows.sides or "errors" in rows.sides:
            self.responsibilities_ = self._given_sides(rows)
            self.labels_ = self.responsibilities_.argmax(1)

    def _label_rows(self, units: Units) -> None:
        """Each row takes its subject's results."""
        if units:
            each = self.labels_, self.outliers_, self.responsibilities_
            self.labels_, self.outliers_, self.responsibilities_ = map(units.by_row, each)

    def _refuse_batches(self) -> None:
        if hasattr(self, "covariate_names_"):
            raise ValueError("partial_fit would lose the covariates of this model. Use fit.")
        if hasattr(self, "model_") and self.model_.noisy:
            raise ValueError("partial_fit would lose this model's errors or subjects. Use fit.")

    def _as_units(self, rows: Rows, errors: Any, subjects: Any = None) -> tuple[Rows, Units]:
        margins = self.model_.labelling.margins
        if (errors is not None and not self.model_.noisy) or (
            subjects is not None and margins.within is None
        ):
            raise fitted_without("subjects" if errors is None else "errors")
        units = Units(errors, subjects, margins.within)
        kinds = {d: kind for d, kind in margins.kinds().items() if d not in margins.columns}
        kinds = {d: kind for d, kind in kinds.items() if kind != "constant"}
        return units.rows(rows, kinds, self._names), units

    def _rows_with(self, X: Any, covariates: Any, errors: Any, subjects: Any) -> tuple[Rows, Units]:
        """New units with their side arrays."""
        rows = self._new_rows(X, counted=True) if errors is None else self._rows(X, counted=True)
        rows, units = self._as_units(rows, errors, subjects)
        if isinstance(state := self.model_.label_state, CovariatesState):
            covariates = units.of(covariates, "covariates", "The covariate {}")
        return with_fitted(rows, covariates, state), units

    def _given(self, X: Any, covariates: Any, errors: Any, subjects: Any) -> Array | None:
        """Each row's probabilities. None if it comes with none of the three."""
        if covariates is None and errors is None and subjects is None:
            return None
        rows, units = self._rows_with(X, covariates, errors, subjects)
        return units.by_row(self._given_sides(rows))

    def _judged(self, X: Any, errors: Any, counted: bool = False) -> Rows:
        rows = self._rows(X, judged=True, counted=counted or errors is not None)
        return rows if errors is None else self._as_units(rows, errors)[0]

    def _given_sides(self, rows: Rows) -> Array:
        visit = partial(_visit, self.model_.light, self._names)
        with self._working("Going through the rows"):
            return rows.collect(visit, self.model_.labelling.cost_of(rows))


def _visit(model: Model, names: list | None, batch: Batch) -> Array:
    refuse_infinite(batch, names)
    return predicting.given_sides(model, batch)
