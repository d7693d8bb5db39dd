"""Mean-field variational Bayes."""

from typing import Any

import numpy as np

from copulavb.components.covariance import COVARIANCE_TYPES
from copulavb.components.posterior import first_posterior
from copulavb.data.frames import Vocabulary
from copulavb.data.table import Table
from copulavb.estimators.results import BayesianEstimator
from copulavb.estimators.validation import check_number, check_option
from copulavb.inference.found import Found, found_by
from copulavb.inference.optimising import Fit
from copulavb.inference.plain import kmeans_start, mean_field
from copulavb.inference.view import view_of
from copulavb.margins.plain import plain_margins


class VariationalMixture(BayesianEstimator):
    """A Gaussian mixture by mean-field variational Bayes, with a prior learned from the data.

    Parameters
    ----------
    n_components : int, default 1
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
    n_init : int, default 1
        The number of k-means++ starts. The one with the highest bound is kept.
    weight_concentration_prior : float, default 1.0
        The Dirichlet prior's count for each component.
    weighting : {"auto", "frequency", "sampling"}, default "auto"
        Whether `sample_weight` counts copies of each row, or says whom a row stands for, as a
        survey's weights do. The scale of those changes nothing. "auto" takes small whole numbers
        and tables of frequencies as copies, unless rows are listed twice.
    max_iter : int, default 1000
        The most passes over the rows from one start.
    tol : float, default 1e-6
        Stop when less than this much of the bound per row is left to gain. 0 runs every pass.
    warm_start : bool, default False
        Whether a refit, also of a loaded model, keeps each cluster's number. New clusters come
        last. The search is the same, so the earlier fit has no say in which clusters are found.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads; all cores by default. The result does not depend on it.
    verbose : int, default 0
        If not 0, print progress to standard error: of the fit, and of any use that takes long.

    Attributes
    ----------
    labels_, outliers_ : arrays of shape (N,)
    weights_, means_, covariances_ : arrays in scikit-learn's shapes, by falling weight
    elbo_ : float
        The bound on the log evidence, with all constants. `elbo_trace_` has it for each pass.
    converged_ : bool
    n_iter_ : int
    weighting_ : "frequency", "sampling" or None
        How `sample_weight` was taken.
    changes_ : data frame
        After a warm refit or a further batch: each `cluster`, its number `before`, the `change`,
        the `other` cluster of a split or merger, `share_before`, `share` and a `description`. A
        change is "kept", "grew", "shrank", "split", "new", "merged" or "vanished".

    Examples
    --------
    >>> from copulavb import VariationalMixture
    >>> X = [[0.0], [0.3], [0.1], [9.0], [9.2]]
    >>> VariationalMixture(2, random_state=0).fit_predict(X).tolist()
    [0, 0, 0, 1, 1]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        n_init: int = 1,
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
        self.covariance_type = covariance_type
        self.n_init = n_init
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
        check_number("n_components", self.n_components, 1, whole=True)
        check_option("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        check_number("n_init", self.n_init, 1, whole=True)

    def _find(self, table: Table, vocabulary: Vocabulary, rng: np.random.Generator) -> Found:
        # If each row can be a cluster, nothing is gained by rounding them together.
        rounded, one_unit = len(table.X) > self.n_components, self.covariance_type == "spherical"
        view = view_of(table, plain_margins(table, table.varying, one_unit, rounded))
        family = view.family(self.covariance_type)
        summaries = (kmeans_start(view, family, self.n_components, rng) for _ in range(self.n_init))
        starts = (first_posterior(family, s, self.weight_concentration_prior) for s in summaries)
        fits = (mean_field(view, Fit(start), self._stopping(table)) for start in starts)
        return found_by(view, max(fits, key=lambda fit: fit.objective))
