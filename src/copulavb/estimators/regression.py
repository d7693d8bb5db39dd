"""Mixtures of regressions, and of subjects' trajectories."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from copulavb.arrays import Array
from copulavb.components.regression import Regression
from copulavb.data.predictors import predictors_of
from copulavb.data.rows import Rows
from copulavb.data.subjects import subjects_of
from copulavb.estimators.conventions import Conventions
from copulavb.estimators.covariates import fitted_without, with_covariates, with_fitted
from copulavb.estimators.inputs import as_table, beside, is_dask
from copulavb.estimators.responses import random_terms, units_of, with_response, words_of
from copulavb.estimators.validation import check_number, generator
from copulavb.inference.regressions import best_regressions, lowest_bic, regression_in, sample_of
from copulavb.labels.covariates import Covariates
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES
from copulavb.model.record import Lazy
from copulavb.model.regressions import Regressions, bands, covariance_of, expected, parameters
from copulavb.progress import warn
from copulavb.wording import counted

ERRORS_SAMPLE = 50_000  # units from which the information is taken


class Curves(NamedTuple):
    """Each is (N, K)."""

    mean: Array
    low: Array
    high: Array


class RegressionMixture(RegressorMixin, Conventions):
    """A mixture of linear regressions, by maximum likelihood.

    With `subjects` it is a latent class growth model, and with `random_effects` too a growth
    mixture model. It searches for the maximum itself.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        "auto" chooses by BIC, which counts subjects if there are any.
    random_effects : list, optional
        "intercept" and columns of X, whose coefficients vary from subject to subject. The clusters
        share their covariance and, with subjects, the residual variance, as in lcmm.
    max_components : int, default 10
    max_iter, random_state, n_jobs, verbose
        As for `EMMixture`.

    Attributes
    ----------
    intercept_, coef_ : arrays of shape (K,) and (K, P)
        Text has a coefficient for each level but the first; `parameters` names them.
    weights_, variances_ : arrays of shape (K,)
        The clusters' shares, in falling order, and residual variances.
    random_covariance_ : array of shape (Q, Q)
    labels_, responsibilities_ : arrays of shape (N,) and (N, K)
    subject_coef_ : data frame
        Each subject's own intercept and coefficients. It is neither saved nor pickled.
    n_components_, log_likelihood_, n_parameters_, bic_by_k_, converged_, n_iter_

    Examples
    --------
    >>> import numpy as np
    >>> from copulavb import RegressionMixture
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(300, 1))
    >>> y = np.where(np.arange(300) < 200, 2, -1) * x[:, 0] + 0.2 * rng.normal(size=300)
    >>> RegressionMixture(random_state=0).fit(x, y).coef_.round(1).tolist()
    [[2.0], [-1.0]]
    """

    model_: Regressions

    def __init__(
        self,
        n_components: int | str = "auto",
        random_effects: Sequence[Any] | None = None,
        *,
        max_components: int = 10,
        max_iter: int = 1000,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.random_effects = random_effects
        self.max_components = max_components
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels would carry rows of X, and `subject_coef_` the subjects' ids."""
        state = super().__getstate__().items()
        return {name: v for name, v in state if not is_dask(v) and name != "subject_coef_"}

    @property
    def _names(self) -> list[Any]:
        return super()._names or list(range(self.n_features_in_))

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, 1, whole=True, auto=True)
        for name in ("max_components", "max_iter"):
            check_number(name, getattr(self, name), 1, whole=True)

    def fit(self, X: Any, y: Any, *, subjects: Any = None, covariates: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array, memory map or data frame of shape (N, D), which may be Dask's
            The predictors, without a constant. Text is read as categories.
        y : array of shape (N,)
            A row with a gap here or in X is left out, but still gets its subject's cluster.
        subjects : array of shape (N,), optional
            An id for each row. A subject's rows share a cluster, and need not be together.
        covariates : array or data frame, optional
            Columns that predict the cluster, as for `EMMixture.fit`. Each is one for a subject.
        """
        with self._fitting():
            self._fit(as_table(self, X, reset=True), y, subjects, covariates)
        return self

    def _fit(self, X: Any, y: Any, ids: Any, covariates: Any) -> None:
        if y is None:
            raise ValueError("RegressionMixture requires y to be passed, but the target y is None.")
        rng, names, vocabulary = generator(self.random_state), self._names, words_of(X)
        rows, lacking = with_response(X, y, vocabulary, names, self.n_jobs)
        predictors, whole = predictors_of(rows, vocabulary, names)
        if lacking:
            warn(f"X has gaps in {counted(lacking, 'row')} with a y, so those play no part.")
        random = random_terms(self.random_effects, predictors, names, ids is not None)
        units, subjects, covariates = units_of(rows, predictors, ids, covariates)
        count = int((units.X[:, 0] > 0).sum()) if subjects else whole
        if random and whole == count:
            raise ValueError(
                "No subject has two rows, so random effects cannot be told from the residuals. "
                "Leave out random_effects."
            )
        prior: LabelPrior = SHARES
        if covariates is not None:
            units, prior = with_covariates(units, covariates, bayesian=False)
        kind = Regression(predictors.random(random), shared=subjects is not None)
        shift = -whole * float(np.log(predictors.scale[-1]))
        asked = 0 if self.n_components == "auto" else int(self.n_components)
        most = asked or min(self.max_components, count)
        fits = best_regressions(units, count, kind, prior, most, self.max_iter, rng)
        fit, bic_by_k = lowest_bic(fits, units, count, asked, self.max_iter)
        bic_by_k = {K: bic - 2 * shift for K, bic in bic_by_k.items()}
        if not asked and self.max_components == fit.q.K:
            warn(f"The search stopped at its limit of {most} clusters; there may be more.")
        if not fit.converged:
            self._warn_of_max_iter()

        order, own = np.argsort(-fit.q.weights, kind="stable"), regression_in(fit.q)
        own = replace(own, coefficients=own.coefficients[order], variances=own.variances[order])
        state = fit.label_prior.state(order) if isinstance(fit.label_prior, Covariates) else None
        fitted: tuple = fit.q.weights[order], state, fit.objective + shift, count, fit.converged
        fitted += len(fit.trace), bic_by_k, None
        model, sample = (
            Regressions(predictors, own, random, *fitted),
            sample_of(units, count, ERRORS_SAMPLE, rng),
        )
        self._publish(replace(model, covariance=Lazy(partial(covariance_of, model, sample))))
        self.responsibilities_, each = self._posterior(units, subjects)
        self.labels_ = self.responsibilities_.argmax(1)
        if each is not None:
            self.subject_coef_ = each

    def _publish(self, model: Regressions) -> None:
        for name in ("subject_coef_", "covariate_names_"):
            self.__dict__.pop(name, None)
        own, predictors, self.model_ = model.likelihood, model.predictors, model
        coefficients = predictors.in_units(own.coefficients)
        self.intercept_, self.coef_ = coefficients[:, 0], coefficients[:, 1:]
        self.weights_, self.variances_ = model.weights, own.variances * predictors.scale[-1] ** 2
        self.random_covariance_, self.n_components_ = model.random_covariance, len(model.weights)
        self.log_likelihood_, self.n_parameters_ = model.log_likelihood, len(model.parameters)
        self.bic_by_k_ = dict(model.bic_by_k)
        self.converged_, self.n_iter_ = model.converged, model.passes
        if model.covariates:
            self.covariate_names_ = list(model.covariates.design.coding.names)

    def _posterior(self, units: Rows, subjects: Any) -> tuple[Array, pd.DataFrame | None]:
        """Each row's probabilities, and each subject's own coefficients."""
        unused: Any = None
        model, K = replace(self.model_, covariance=unused), self.n_components_
        if subjects is None:
            return units.collect(lambda batch: model.posterior(batch)[:, :K], 100 * K), None
        r, own = np.hsplit(units.collect(model.posterior, 200 * K), [K])
        terms = model.predictors.terms(self._names)
        columns = ["intercept", *(x if level is None else f"{x}: {level}" for x, level in terms)]
        frame = pd.DataFrame(model.predictors.in_units(own), subjects.names, columns)
        return r[subjects.numbers], frame

    def _rows(self, X: Any, y: Any) -> Rows:
        check_is_fitted(self)
        X, vocabulary = as_table(self, X, reset=False), self.model_.predictors.vocabulary
        return with_response(X, y, vocabulary, self._names, self.n_jobs)[0]

    def _seen(self, X: Any, y: Any, subjects: Any, covariates: Any) -> tuple[Array, Any]:
        rows = self._rows(X, y)
        if subjects is not None and not self.model_.likelihood.shared:
            raise fitted_without("subjects")
        with self._working("Going through the rows"):
            units, subjects, covariates = units_of(
                rows, self.model_.predictors, subjects, covariates
            )
            return self._posterior(with_fitted(units, covariates, self.model_.covariates), subjects)

    def memberships(self, X: Any, y: Any, *, subjects: Any = None, covariates: Any = None) -> Array:
        """The probability of each cluster for each row, (N, K), given all its subject's rows."""
        return self._seen(X, y, subjects, covariates)[0]

    def predict(
        self, X: Any, y: Any = None, *, subjects: Any = None, covariates: Any = None
    ) -> Array:
        """The expected response of each row, (N,), or NaN where X has a gap.

        With `subjects`, each follows its own curve, as at later times. That is the fit's, or with
        `y` it is estimated from these rows' responses, which are NaN where they are to be
        predicted. For any other row it is the clusters' mean, weighted by any `covariates`.
        """
        rows, model = self._rows(X, None), self.model_
        rows = with_fitted(rows, covariates, model.covariates)
        coefficients, each = (
            np.c_[self.intercept_, self.coef_],
            getattr(self, "subject_coef_", None),
        )
        if y is not None:
            if subjects is None:
                raise ValueError(
                    "y informs the predictions only of its own subject. Give subjects."
                )
            each = self._seen(X, y, subjects, covariates)[1]
        if subjects is not None:
            if each is None:
                raise ValueError(
                    "This model holds nothing of any subject. Give y too, with the responses that "
                    "are known."
                )
            ids = subjects_of(subjects, len(rows))
            rows = beside(rows, own=each.index.get_indexer(ids.names)[ids.numbers])
        unused: Any = None
        own = None if subjects is None or each is None else each.to_numpy()
        visit = partial(expected, replace(model, covariance=unused), coefficients, own)
        with self._working("Going through the rows"):
            return rows.collect(visit, 20 * coefficients.size)

    def curves(self, X: Any, level: float = 0.95) -> Curves:
        """Each cluster's `mean` response at each row of X, with a band from `low` to `high`."""
        rows = self._rows(X, None)
        predictors = self.model_.predictors
        W = predictors.matrix(np.asarray(rows.X[:]))[:, :-1]
        with self._working("Going through the rows"):
            ends = np.where(W[:, :1, None] > 0, bands(self.model_, W, level), np.nan)
        return Curves(ends.mean(2), ends[..., 0], ends[..., 1])

    def parameters(self, level: float = 0.95) -> pd.DataFrame:
        """As `EMMixture.parameters`.

        A term is the "share", a "coefficient", the "residual variance", a "random variance" or
        "random covariance", or the "intercept" and "log odds" of covariates against cluster 0.
        """
        check_is_fitted(self)
        with self._working("Tabulating the parameters"):
            return parameters(self.model_, self._names, level)
