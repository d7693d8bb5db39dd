"""Copula variational Bayes."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from copulavb.arrays import Array
from copulavb.components.covariance import COVARIANCE_TYPES
from copulavb.data.frames import Vocabulary
from copulavb.data.rows import Rows
from copulavb.data.table import Table
from copulavb.data.weighting import trimmed
from copulavb.estimators import neighbours as near
from copulavb.estimators.base import Weighed
from copulavb.estimators.covariates import with_covariates
from copulavb.estimators.inputs import (
    as_table,
    known_classes,
)
from copulavb.estimators.mistakes import notice_neighbours_as_y
from copulavb.estimators.placed import PlacedEstimator
from copulavb.estimators.units import Units
from copulavb.estimators.validation import check_number, check_option, generator
from copulavb.inference.clustering import cluster
from copulavb.inference.found import Alternative, Found, Placing
from copulavb.inference.neighbours.field import refuse_oversized_field
from copulavb.inference.neighbours.fitting import Job, Options, independent
from copulavb.inference.neighbours.links import links_of
from copulavb.inference.neighbours.proposing import Task
from copulavb.inference.noisy import deconvolve
from copulavb.inference.search import Settings
from copulavb.labels.markov import HiddenMarkovState
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES
from copulavb.margins.choosing import KINDS
from copulavb.margins.plain import declared_margins, two_valued
from copulavb.model import predicting
from copulavb.model.record import Model
from copulavb.model.support import support_of
from copulavb.progress import report, warn

MOST_COMPONENTS = 200


class CopulaMixture(PlacedEstimator):
    """A mixture by copula variational Bayes, with nothing that has to be tuned.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
    max_components : int, default 200
        The most components that "auto" considers.
    margins : "auto", "linear", "categorical" or mapping, default "auto"
        "auto" reads each column as skewed, rounded, clipped, circular or categorical, as its values
        suggest. "linear" and "categorical" say what all numbers are. A mapping gives some columns,
        by name or number, as either, or as "skewed", "ordinal", "circular", or "count" for
        one that is Poisson within a cluster.
    selection : {"agreement", "bound"}, default "agreement"
        "agreement" scores many candidates, and takes the one that is expected to agree best with
        the truth. "bound" takes the fit with the best bound, with one component for each cluster.
    covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default "auto"
        "auto" chooses between full and tied. The learned prior draws either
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
    adjust : "auto" or False, default "auto"
        "auto" removes offsets between `groups`, and a smooth trend over `coords`, where the rows
        ask for it. False never does.
    n_neighbors : int, optional
        How many nearest rows each row is linked to. By default the positions decide.
    rank : int, optional
        The number of landmarks of a field, 200 by default. N gives the dense kernel.
    search_effort : float, default 1.0
        Scales the number of starts and anchors tried.
    weight_concentration_prior, weighting, max_iter, tol, warm_start, random_state, n_jobs, verbose
        As for `VariationalMixture`.

    Attributes
    ----------
    labels_, outliers_, weights_, elbo_, elbo_trace_, converged_, n_iter_, weighting_, changes_
        As for `VariationalMixture`, from the fit that was chosen.
    means_, covariances_ : arrays in scikit-learn's shapes
        Of each cluster's rows, outliers aside, in the units of X. NaN for a column of text.
    margins_ : dict
        How each column was read: one of the kinds above, "constant" or "unused".
    cluster_names_ : list
        The `known` label of each cluster, or None.
    alternatives_ : data frame
        For each number of clusters from 1, whatever number was asked for: its probability and, of
        its best mixture, the expected agreement with the candidates, the bound, the entropy of
        the memberships from 0 to 1, and the share of the smallest cluster.
    stability_ : array of shape (K,)
        How well each cluster recurs when rows are resampled, as a mean Jaccard index. It is worked
        out on first use.
    n_components_, covariance_type_, df_
        What was chosen.
    elbo_by_k_ : dict
        The best bound seen for each number of components visited.
    branch_weights_ : array
        [1.0]. A model from an earlier release may average over several optima, with these weights.
    dependence_ : float
        The copula's correlation, 0 if rows are independent.
    transitions_ : array of shape (K, K)
        The chance of each cluster, by column, in the row after one of each cluster. Set only by a
        fit with one column of `coords`, or with a `graph` that has no cycles.
    adjustments_ : list of str
        What was removed from the rows, in plain words. `means_` are of the rows without it.
    pseudo_likelihood_ : float
        How well each row is predicted from the others, in nats. Every fit has it, whereas
        `elbo_` is NaN on a graph with cycles.
    responsibilities_ : array of shape (N, K)
        The memberships of the training rows. Set only by a fit with neighbours, groups, `known` or
        covariates.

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
        max_components: int = MOST_COMPONENTS,
        margins: str | Mapping[Any, str] = "auto",
        selection: str = "agreement",
        covariance_type: str = "auto",
        df: float | str = "auto",
        copula: str = "graph",
        neighbors: str = "auto",
        dependence: float | str = "auto",
        adjust: str | bool = "auto",
        n_neighbors: int | None = None,
        rank: int | None = None,
        search_effort: float = 1.0,
        weight_concentration_prior: float = 1.0,
        weighting: str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.margins = margins
        self.selection = selection
        self.covariance_type = covariance_type
        self.df = df
        self.copula = copula
        self.neighbors = neighbors
        self.dependence = dependence
        self.adjust = adjust
        self.n_neighbors = n_neighbors
        self.rank = rank
        self.search_effort = search_effort
        self.weight_concentration_prior = weight_concentration_prior
        self.weighting = weighting
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("n_components", self.n_components, 1, whole=True, auto=True)
        check_number("max_components", self.max_components, 1, whole=True)
        self._check_margins(("linear", "categorical"), KINDS)
        check_option("selection", self.selection, ("agreement", "bound"))
        check_option("covariance_type", self.covariance_type, ("auto", *COVARIANCE_TYPES))
        check_number("df", self.df, 0, exclusive=True, auto=True)
        check_number("search_effort", self.search_effort, 0)
        check_option("copula", self.copula, ("graph", "field"))
        check_option("neighbors", self.neighbors, ("auto", "features"))
        check_number("dependence", self.dependence, 0, auto=True)
        if self.dependence != "auto" and not float(self.dependence) < 1:
            raise ValueError(f"dependence is a correlation below 1, not {self.dependence!r}.")
        if self.adjust not in ("auto", False):
            raise ValueError(f"adjust must be 'auto' or False, not {self.adjust!r}.")
        for name in ("n_neighbors", "rank"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, whole=True)

    def _refuse_idle(self, linked: bool, by_graph: bool) -> None:
        """Refuse an option that could have no effect."""
        self._check_parameters()
        field, near = self.copula == "field", "needs neighbours. Give coords or graph to fit"
        K = 0 if self.n_components == "auto" else int(self.n_components)
        counted, tied = self.n_neighbors is not None, self.dependence not in ("auto", 0)
        shaped = (
            "neighbors='features'" if self.neighbors == "features" else "copula='field'" * field
        )
        for idle, option, cause in (
            (field and not linked, "copula='field'", near),
            (tied and not linked, "dependence", near),
            (counted and not linked, "n_neighbors", near),
            (counted and by_graph, "n_neighbors", "cannot change a graph's links. Give coords"),
            (shaped and self.dependence == 0, shaped, "does nothing at dependence=0. Raise that"),
            (
                self.max_components != MOST_COMPONENTS and self.max_components < K,
                f"max_components={self.max_components}",
                f"is below n_components={K}. Raise it",
            ),
            (self.rank is not None and not field, "rank", "is a field's. Give copula='field'"),
            (
                self.weighting == "frequency" and linked,
                "weighting='frequency'",
                "cannot hold with neighbours, where only ratios matter. Use 'sampling'",
            ),
        ):
            if idle:
                raise ValueError(f"{option} {cause}, or leave it out.")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        known: Any = None,
        coords: Any = None,
        graph: Any = None,
        groups: Any = None,
        covariates: Any = None,
        errors: Any = None,
        subjects: Any = None,
    ) -> Self:
        """Fit the mixture, letting neighbouring rows inform each other if there are any.

        Parameters
        ----------
        X : array, memory map, sparse matrix or data frame of shape (N, D)
            Text is read as categories. NaN, pandas NA and masked cells are missing, and are
            integrated out. It may be Dask's, and then so may `coords` and `groups`.
        y : ignored
        sample_weight : array of shape (N,), optional
            Copies of each row, or a survey's weights: see `weighting`. With `coords` or `graph`
            only their ratios matter, and a row of weight 0 is labelled by its neighbours.
        known : array of shape (N,), optional
            A label for some rows, and None, NaN or -1 for the rest. Each label becomes a cluster,
            and new clusters may appear beside them.
        coords : array or data frame of shape (N,) or (N, P), optional
            Positions in one common unit, or times, which may be dates.
        graph : sparse matrix of shape (N, N), optional
            Links between rows in place of `coords`, in either direction. Heavier is closer.
        groups : array of shape (N,), optional
            Slides, recordings, batches or people. Each may have its own offset, and without
            neighbours its own shares of the clusters. Neighbours never cross groups.
        covariates : array or data frame of shape (N,) or (N, P), optional
            Columns that predict each row's cluster, as for `EMMixture.fit`.
        errors, subjects : arrays, optional
            Each cell's known standard deviation, or each row's subject, as for `EMMixture.fit`.
            Numbers are then taken as they are, each cluster is one Gaussian, and the bound decides.
        """
        linked = coords is not None or graph is not None or self.neighbors != "auto"
        self._refuse_idle(linked, graph is not None)
        if units := Units(errors, subjects):
            if linked or groups is not None or known is not None:
                raise ValueError(
                    "errors and subjects cannot go with coords, graph, neighbours, groups or known "
                    "labels. Leave out one of them."
                )
            return self._fit_units(X, sample_weight, covariates, units)
        if covariates is not None and (linked or groups is not None):
            raise ValueError(
                "covariates cannot go with neighbours or groups, which also say how likely each "
                "cluster is. Leave out one of them. A few groups can be one of the covariates."
            )
        if not linked and groups is None and known is None and covariates is None:
            return super().fit(X, y, sample_weight=sample_weight)
        with self._fitting():
            rng = generator(self.random_state)
            K = None if self.n_components == "auto" else self.n_components
            rho = None if self.dependence == "auto" else float(self.dependence)
            field, features = self.copula == "field" and linked, self.neighbors == "features"
            options = Options(field, features, self.n_neighbors, self.rank)
            divided = near.divisible(X, graph, known, features, field)
            if field and graph is None:
                N = as_table(self, X, reset=not self._warm).shape[0]
                refuse_oversized_field(N, K or 2, self.rank)
            table, vocabulary, weighed = self._prepare(X, sample_weight, rng)
            N, declared = len(table.rows), self._declared(vocabulary)
            notice_neighbours_as_y(y, N)
            classes, names = (np.empty(0), []) if known is None else known_classes(known, N, K)
            shards = near.shards_of(table.rows, coords, graph, groups, features, divided, kept=True)
            layout = shards.layout
            near.refuse_unfit(layout, options, bool(names))
            near.refuse_oversized_group(table.rows, shards, K)

            task = Task(declared, self._settings(table), rho, self.selection == "agreement")
            if layout.linked:
                report("Finding each row's neighbours")
            if linked or groups is not None:
                links = links_of(table, shards, self.n_neighbors, classes if names else None)
                job = Job(table, links, task, options, classes, names, rng)
                found, rows = near.fitted(job, bool(self.adjust))
                del links, job  # the graph is as large as the results
            else:
                rows, prior = table.rows, cast(LabelPrior, SHARES)
                if covariates is not None:
                    rows, prior = with_covariates(rows, covariates, bayesian=True)
                found = independent(replace(table, rows=rows), task, classes, names, rng, prior)
            if linked and weighed.weighting.kind:  # only their ratios have counted
                weighed = weighed._replace(weighting=replace(weighed.weighting, kind="sampling"))
            found = self._publish_found(found, vocabulary, weighed)
            self._label(rows)
            r = found.responsibilities
            if covariates is not None:  # a known row's label is sure
                sure = r is not None and classes[:, None] >= 0
                r = (
                    self.responsibilities_
                    if r is None
                    else np.where(sure, r, self.responsibilities_)
                )
            elif r is None:
                r = self._by_labelling(rows, predicting.memberships, self.model_.labelling)
            self.responsibilities_, self.labels_ = r, r.argmax(1)
            self._warn_of_faults()
        return self

    def _fit_units(self, X: Any, weights: Any, covariates: Any, units: Units) -> Self:
        if self.df not in ("auto", np.inf):
            raise ValueError("With errors or subjects, clusters are Gaussian. Leave out df.")
        with self._fitting():
            rng = generator(self.random_state)
            table, vocabulary, weighed, prior = self._prepare_with(
                X, weights, covariates, units, rng
            )
            declared, varying = two_valued(table) | self._declared(vocabulary), set(table.varying)
            declared |= {d: "categorical" for d in range(table.X.shape[1]) if d not in varying}
            margins = declared_margins(table, declared, self.covariance_type == "spherical")
            given = replace(margins, within=units.within), self._settings(table), rng, prior
            self._adopt(deconvolve(table, *given), table, vocabulary, weighed)
            self._label_rows(units)
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """Update the fit with one more batch of independent rows, in bounded memory."""
        if self.neighbors == "features" or getattr(self, "dependence_", 0) > 0:
            raise ValueError("partial_fit is for independent rows. With neighbours, use fit.")
        if getattr(self, "adjustments_", None):
            raise ValueError(f"partial_fit cannot remove {self.adjustments_[0]}. Use fit.")
        if hasattr(self, "model_") and self._fitted.group_names:
            raise ValueError("partial_fit would lose the groups of this model. Use fit.")
        if any(name is not None for name in getattr(self, "cluster_names_", ())):
            raise ValueError("partial_fit would lose the known labels of this model. Use fit.")
        self._refuse_batches()
        self._refuse_idle(linked=False, by_graph=False)
        return super().partial_fit(X, sample_weight=sample_weight)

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

    def _weighed(self, rows: Rows) -> tuple[Rows, Weighed]:
        rows, weighed = super()._weighed(rows)
        if weighed.weighting.kind != "sampling":
            return rows, weighed
        lighter, weighting = trimmed(rows, weighed.weighting)
        return lighter, Weighed(weighting, None if lighter is rows else rows.weights)

    def _model_of(self, found: Found, vocabulary: Vocabulary, weighed: Weighed) -> Model:
        margins, declared = found.direct or found.view.margins, self._declared(vocabulary)
        support = support_of(margins, found.view.table, declared, vocabulary)
        if "errors" in found.view.table.sides:  # an error can take a cell to any value
            support = replace(
                support,
                domains=tuple(d for d in support.domains if d.column not in margins.columns),
            )
        return replace(super()._model_of(found, vocabulary, weighed), support=support)

    def _find(self, table: Table, vocabulary: Vocabulary, rng: np.random.Generator) -> Found:
        given = self._declared(vocabulary), self._settings(table), self.selection == "agreement"
        return cluster(table, *given, rng)

    def _warn_of_faults(self) -> None:
        super()._warn_of_faults()
        found = len(np.unique(self.model_.labelling.clusters))
        if self.n_components == "auto" and found == self.max_components:
            warn(
                f"The search stopped at its limit of {self.max_components} clusters; there may be "
                "more."
            )

    def _publish(self, model: Model) -> None:
        super()._publish(model)
        self.elbo_by_k_ = dict(model.bound_by_k)
        self.branch_weights_ = model.labelling.optimum_weights
        self.dependence_ = model.label_state.dependence
        self.pseudo_likelihood_ = model.pseudo_likelihood
        self.cluster_names_ = list(model.names)
        self.__dict__.pop("transitions_", None)
        placing = model.placing or Placing()
        self.adjustments_ = placing.adjustment.phrases if placing.adjustment else []
        if isinstance(model.label_state, HiddenMarkovState):
            self.transitions_ = model.label_state.table[:-1]
        elif placing.n_positions == 1 and not self.dependence_:
            self.transitions_ = np.tile(self.weights_, (self.n_components_, 1))

    @property
    def alternatives_(self) -> pd.DataFrame:
        check_is_fitted(self)
        with self._working("Weighing other numbers of clusters"):
            rows = {K: asdict(row) for K, row in self.model_.alternatives.value.items()}
        columns = [field.name for field in fields(Alternative)]
        return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("K")

    @property
    def stability_(self) -> Array:
        check_is_fitted(self)
        with self._working("Refitting resampled rows"):
            return self.model_.stability.value
