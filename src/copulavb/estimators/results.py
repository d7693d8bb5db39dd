"""What every estimator says for a paper: parameters, outcomes and residuals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from copulavb.data.census import take_census
from copulavb.data.coding import as_frame
from copulavb.data.subjects import subjects_of
from copulavb.data.weighting import weighting_of
from copulavb.estimators.base import Estimator
from copulavb.estimators.inputs import beside
from copulavb.estimators.validation import check_number
from copulavb.model import format_2_intervals
from copulavb.model.outcomes import outcomes
from copulavb.model.parameters import Intervals, intervals, parameters, tails_of
from copulavb.model.record import Model
from copulavb.model.residuals import bivariate_residuals


class ReportingEstimator(Estimator):
    @property
    def _column_names(self) -> Any:
        return self._names or range(self.n_features_in_)

    def parameters(self, level: float = 0.95) -> pd.DataFrame:
        """Each cluster's parameters, with standard errors that allow for the unknown labels.

        Returns
        -------
        data frame
            `cluster`, `column`, `term`, `estimate`, `se`, the interval from `low` to `high`, and a
            `note`. A term is the "share", a "mean", "variance" or "rate", a level's probability
            such as "P(yes)", or the "intercept" and "log odds" of covariates against cluster 0.
            A parameter that is "on the boundary" or "not identified" has that note, and no error.
        """
        check_is_fitted(self)
        with self._working("Tabulating the parameters"):
            return parameters(self.model_, self._column_names, level)

    def outcomes(
        self, X: Any, Y: Any, *, sample_weight: Any = None, level: float = 0.95, **given: Any
    ) -> pd.DataFrame:
        """Each cluster's mean of columns that were not clustered, corrected for misclassification.

        Y has a row for each of X. Its text and categories get their levels' shares, and its empty
        cells are skipped. Further keywords, such as `covariates`, go to `predict_proba`. The result
        has the columns of `parameters`, and `p_equal`: Wald's test that the clusters are alike.
        Give the fit's `sample_weight` again, since the model does not keep it.
        """
        r, rows = (
            np.asarray(self.predict_proba(X, **given)),
            self._rows(X, sample_weight, counted=True),
        )
        weighting = weighting_of(rows, take_census(rows, self._names), self.weighting)
        weights = (
            np.ones(len(r)) if rows.weights is None else np.asarray(rows.weights) / weighting.unit
        )
        Y, errors = as_frame(Y, len(r), "Y"), self.model_.errors
        if given.get("subjects") is not None:  # each counts once
            subjects = subjects_of(given["subjects"], len(r))
            first = np.unique(subjects.numbers, return_index=True)[1]
            r, Y, weights = r[first], subjects.of(Y, "The outcome {}"), weights[first]
        elif self.model_.labelling.margins.within is not None:
            raise ValueError("This model's clusters are of subjects. Give subjects too.")
        with self._working("Relating the outcomes to the clusters"):
            sampled = weighting.kind == "sampling"
            return outcomes(r, Y, weights, sampled, level, errors.value if errors else None)

    def bivariate_residuals(
        self, X: Any, *, sample_weight: Any = None, **given: Any
    ) -> pd.DataFrame:
        """How far each pair of columns that the model takes as independent is related in a cluster.

        `residual` is a chi-square for each degree of freedom, and the largest come first. From
        about 4, the pair breaks local independence. Further keywords go to `predict_proba`.
        """
        r, rows = self.predict_proba(X, **given), self._rows(X, sample_weight, counted=True)
        if self.model_.labelling.margins.within is not None:
            raise ValueError("Bivariate residuals are for independent rows, and not for subjects.")
        if rows.weights is not None:
            unit = weighting_of(rows, take_census(rows, self._names), self.weighting).unit
            rows = replace(rows, weights=rows.weights / unit)
        with self._working("Looking for columns that are related within clusters"):
            return bivariate_residuals(
                self.model_, beside(rows, r=np.asarray(r)), self._column_names
            )


class BayesianEstimator(ReportingEstimator):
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

        They are those of `parameters`; the manual gives their measured coverage.
        """
        check_is_fitted(self)
        tails_of(level)
        with self._working("Tabulating the parameters"):
            of = format_2_intervals.intervals if self.model_.errors is None else intervals
            return of(self.model_, level)
