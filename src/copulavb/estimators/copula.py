"""Copula variational Bayes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from copulavb.arrays import Array
from copulavb.components.family import COVARIANCE_TYPES
from copulavb.data.census import take_census
from copulavb.data.neighbours_input import Layout, as_layout
from copulavb.data.table import Table
from copulavb.data.threads import serial_blas
from copulavb.estimators import neighbour_predicting, predicting
from copulavb.estimators.base import BayesianMixture
from copulavb.estimators.coupling import Coupling
from copulavb.estimators.model import Model, model_of
from copulavb.estimators.neighbour_fitting import Options, fit_with_neighbours
from copulavb.estimators.validation import as_rows, check_number, check_option, generator, is_dask
from copulavb.inference.field_search import refuse_oversized_field
from copulavb.inference.search import Settings, search
from copulavb.progress import warn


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
    copula : {"graph", "field"}, default "graph"
        How neighbours' labels depend on each other: pair by pair along a graph, or through
        smooth fields over the positions.
    neighbors : {"auto", "features"}, default "auto"
        "auto" takes the `coords` or `graph` given to `fit`, if any. "features" links rows with
        similar values, for curved clusters.
    dependence : float in [0, 1) or "auto", default "auto"
        The copula's correlation. 0 is the independent fit.
    n_neighbors : int, optional
        How many nearest rows each row is linked to. By default the positions decide.
    rank : int, optional
        The number of landmarks of a field, 200 by default. N gives the dense kernel.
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
    dependence_ : float
        The copula's correlation, 0 if rows are independent.
    pseudo_likelihood_ : float
        How well each row is predicted from the others, in nats. Every fit has it, whereas
        `elbo_` is NaN on a graph with cycles.
    responsibilities_ : array of shape (N, K)
        The memberships of the training rows. Set only by a fit with neighbours.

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
        copula: str = "graph",
        neighbors: str = "auto",
        dependence: float | str = "auto",
        n_neighbors: int | None = None,
        rank: int | None = None,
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
        self.copula = copula
        self.neighbors = neighbors
        self.dependence = dependence
        self.n_neighbors = n_neighbors
        self.rank = rank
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
        check_option("copula", self.copula, ("graph", "field"))
        check_option("neighbors", self.neighbors, ("auto", "features"))
        check_number("dependence", self.dependence, 0, auto=True)
        if self.dependence != "auto" and not float(self.dependence) < 1:
            raise ValueError(f"dependence is a correlation below 1, not {self.dependence!r}.")
        for name in ("n_neighbors", "rank"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, whole=True)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        coords: Any = None,
        graph: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the mixture, letting neighbouring rows inform each other if there are any.

        Parameters
        ----------
        X : array, memory map or data frame of shape (N, D)
            NaN, pandas NA and masked cells are missing, and are integrated out. Without
            neighbours it may be Dask's.
        y : ignored
        sample_weight : array of shape (N,), optional
            Row counts, for independent rows only.
        coords : array or data frame of shape (N,) or (N, P), optional
            Positions in one common unit, or times, which may be dates.
        graph : sparse matrix of shape (N, N), optional
            Links between rows in place of `coords`, in either direction. Heavier is closer.
        groups : array of shape (N,), optional
            Rows of different groups, such as slides or wells, are never neighbours.
        """
        if coords is None and graph is None and groups is None and self.neighbors == "auto":
            super().fit(X, sample_weight=sample_weight)
            if self.copula == "field" or self.dependence not in ("auto", 0):
                warn("No coords or graph were given, so the rows were treated as independent.")
            return self
        with self._fitting():
            if sample_weight is not None:
                raise ValueError(
                    "sample_weight cannot be used with neighbours: a repeated row has no place of "
                    "its own among them. Leave out one or the other."
                )
            _refuse_dask(X)
            rng, rows = generator(self.random_state), as_rows(self, X, reset=True)
            layout = _layout(len(rows), coords, graph, groups, self.neighbors == "features")
            if self.copula == "field":
                if graph is not None:
                    raise ValueError("copula='field' needs coords. For a graph use copula='graph'.")
                K = 2 if self.n_components == "auto" else self.n_components
                refuse_oversized_field(len(rows), K, self.rank)
            self._fit_linked(self._prepare(rows, rng), layout, rng)
            self._warn_of_faults()
        return self

    def _fit_linked(self, table: Table, layout: Layout, rng: np.random.Generator) -> None:
        alone, found = self._fit_table(table, rng), None
        rho = None if self.dependence == "auto" else float(self.dependence)
        if rho != 0 and 1 not in (self.n_components, self.max_components):
            kinds = self.copula == "field", self.neighbors == "features"
            options = Options(*kinds, rho, self.n_neighbors, self.rank)
            start, settings = alone, self._settings(table)
            if alone.states[0].K == 1 and not options.in_features:
                # Regions that differ only in spread make a single peak.
                two = search(table, replace(settings, K=2), rng)
                start = model_of(table, two.best, two.branches)
            found = fit_with_neighbours(table, start, layout, options, settings, rng)
            if found is None:
                warn(
                    "No dependence was found between the labels of neighbouring rows, so the rows "
                    "were treated as independent."
                )
        self._publish(found[0] if found else replace(alone, coupling=Coupling()))
        self._label(table.rows)
        if found:
            self.responsibilities_, self.labels_ = found[1], found[1].argmax(1)
        else:
            self.responsibilities_ = self._visit(table.rows, predicting.memberships)

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Update the fit with one more batch of independent rows, in bounded memory."""
        if self.neighbors == "features" or getattr(self, "dependence_", 0) > 0:
            raise ValueError("partial_fit is for independent rows. With neighbours, use fit.")
        return super().partial_fit(X, sample_weight=sample_weight)

    def predict(
        self, X: Any, *, coords: Any = None, graph: Any = None, groups: Any = None
    ) -> Array:
        """The most probable cluster of each row, (N,). See `predict_proba` for neighbours."""
        r = self._linked_memberships(X, coords, graph, groups)
        return super().predict(X) if r is None else r.argmax(1)

    def predict_proba(
        self, X: Any, *, coords: Any = None, graph: Any = None, groups: Any = None
    ) -> Array:
        """The probability of each cluster for each row, (N, K).

        After a fit with `coords` or `graph`, give those of the new rows too, or else the rows are
        treated as independent.
        """
        r = self._linked_memberships(X, coords, graph, groups)
        return super().predict_proba(X) if r is None else r

    def _linked_memberships(self, X: Any, coords: Any, graph: Any, groups: Any) -> Array | None:
        """None if the rows are to be treated as independent."""
        check_is_fitted(self)
        coupling = self.model_.coupling
        in_features = coupling is not None and coupling.in_features
        if coords is None and graph is None and groups is None and not in_features:
            return None
        if coupling is None:
            raise ValueError(
                "This model was fitted without neighbours, so it cannot use coords, graph or "
                "groups. Leave them out, or give them to fit too."
            )
        _refuse_dask(X)
        rows = self._rows(X)
        features = in_features or self.neighbors == "features"
        layout = _layout(len(rows), coords, graph, groups, features)
        if coupling.dependence == 0:
            return None
        rows = replace(rows, complete=take_census(rows, self._names).missing == 0)
        with serial_blas():
            insist = self.dependence != "auto"
            return neighbour_predicting.memberships(self.model_, rows, layout, insist)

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

    def _warn_of_faults(self) -> None:
        super()._warn_of_faults()
        if self.n_components == "auto" and self.n_components_ == self.max_components:
            warn(
                f"The search stopped at its limit of {self.max_components} clusters; there may be "
                "more."
            )

    def _publish(self, model: Model) -> None:
        super()._publish(model)
        self.elbo_by_k_ = dict(model.bound_by_k)
        self.branch_weights_ = np.array([branch.weight for branch in model.branches])
        self.dependence_ = model.coupling.dependence if model.coupling else 0.0
        self.pseudo_likelihood_ = neighbour_predicting.pseudo_likelihood(model)
        self.__dict__.pop("responsibilities_", None)


def _refuse_dask(X: Any) -> None:
    if is_dask(X):
        raise ValueError(
            "Neighbours need all rows on one machine, so X cannot be a Dask collection. Pass "
            "X.compute(), or a memory map."
        )


def _layout(N: int, coords: Any, graph: Any, groups: Any, in_features: bool) -> Layout:
    given = coords is not None or graph is not None
    if given and in_features:
        raise ValueError(
            "neighbors='features' finds the neighbours in X. Leave out coords and graph."
        )
    if not given and not in_features:
        raise ValueError(
            "groups only says which rows are not neighbours. Give coords or graph too."
        )
    return as_layout(N, coords, graph, groups)
