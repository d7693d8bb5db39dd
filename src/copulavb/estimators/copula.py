"""Copula variational Bayes."""

from dataclasses import replace
from typing import Any

import numpy as np

from copulavb.components.family import COVARIANCE_TYPES
from copulavb.data.table import Table
from copulavb.estimators.base import BayesianMixture
from copulavb.estimators.model import Model, model_of
from copulavb.estimators.validation import check_number, check_option
from copulavb.inference.search import Settings, search


class CopulaMixture(BayesianMixture):
    """A mixture by copula variational Bayes, with nothing that has to be tuned.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
    max_components : int, default 200
        The most components that "auto" considers.
    covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default "auto"
        "auto" lets the bound choose between full and tied. The learned prior draws either
        towards a shared diagonal as far as the data warrant.
    df : float or "auto", default "auto"
        Degrees of freedom of Student-t components; `inf` is Gaussian.
    search_effort : float, default 1.0
        Scales the number of starts and anchors tried.
    weight_concentration_prior, max_iter, tol, random_state, n_jobs, verbose
        As for `VariationalMixture`.

    Attributes
    ----------
    labels_, outliers_, weights_, means_, covariances_, elbo_, elbo_trace_, converged_, n_iter_
        As for `VariationalMixture`, from the best optimum. With Student-t components,
        `covariances_` holds their scale matrices.
    n_components_, covariance_type_, df_
        What was chosen.
    elbo_by_k_ : dict
        The best bound seen for each number of components visited.
    branch_weights_ : array
        The weights of the distinct optima that predictions average over.

    References
    ----------
    V. H. Tran (2018), Copula variational Bayes inference via information geometry,
    arXiv:1803.10998.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from copulavb import CopulaMixture
    >>> X, _ = make_blobs(300, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    >>> CopulaMixture(random_state=0).fit(X).n_components_
    3
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        max_components: int = 200,
        covariance_type: str = "auto",
        df: float | str = "auto",
        search_effort: float = 1.0,
        weight_concentration_prior: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-6,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.covariance_type = covariance_type
        self.df = df
        self.search_effort = search_effort
        self.weight_concentration_prior = weight_concentration_prior
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("n_components", self.n_components, 1, whole=True, auto=True)
        check_number("max_components", self.max_components, 1, whole=True)
        check_option("covariance_type", self.covariance_type, ("auto", *COVARIANCE_TYPES))
        check_number("df", self.df, 0, exclusive=True, auto=True)
        check_number("search_effort", self.search_effort, 0)

    def _settings(self, table: Table) -> Settings:
        return Settings(
            None if self.n_components == "auto" else int(self.n_components),
            self.max_components,
            ("full", "tied") if self.covariance_type == "auto" else (self.covariance_type,),
            None if self.df == "auto" else float(self.df),
            self.weight_concentration_prior,
            self.search_effort,
            self._stopping(table),
        )

    def _fit_table(self, table: Table, rng: np.random.Generator) -> Model:
        found = search(table, self._settings(table), rng)
        by_k = {K: bound + table.rows.log_jacobian for K, bound in found.bound_by_k.items()}
        return replace(model_of(table, found.best, found.branches), bound_by_k=by_k)

    def _publish(self, model: Model) -> None:
        super()._publish(model)
        self.elbo_by_k_ = dict(model.bound_by_k)
        self.branch_weights_ = np.array([branch.weight for branch in model.branches])
