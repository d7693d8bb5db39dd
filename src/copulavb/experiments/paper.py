"""The paper's second experiment: four clusters on a square, from a fixed and poor start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from copulavb.arrays import Array
from copulavb.data.threads import serial_blas, thread_map
from copulavb.experiments.paper_methods import Fit, anchored, mean_field
from copulavb.experiments.repeats import mean_over_runs, seeds
from copulavb.progress import report

RUNS = 100
RADII = (0.1, *(step / 2 for step in range(1, 17)))
_CORNERS = np.array([[-1.0, 1.0], [1.0, 1.0], [1.0, -1.0], [-1.0, -1.0]])
_ROWS = 100


class Square(NamedTuple):
    """One data set of the experiment."""

    x: Array  # (N, 2)
    labels: Array  # (N,)
    means: Array  # (K, 2)


def draw_square(radius: float, seed: int) -> Square:
    """100 rows from unit Gaussians at (1, 1) + radius * (+-1, +-1)."""
    rng = np.random.default_rng(seed)
    means = 1 + radius * _CORNERS
    labels = rng.integers(len(means), size=_ROWS)
    return Square(means[labels] + rng.standard_normal((_ROWS, 2)), labels, means)


def fit_all(x: Array, seed: int) -> dict[str, Fit]:
    """Every method's fit to the rows `x`, (N, 2). Only k-means++ is random."""
    spread_out, _ = kmeans_plusplus(x, len(_CORNERS), random_state=seed)
    return {
        "kmeans": mean_field(x, soft=False, bayesian=False),
        "em1": mean_field(x, soft=False, bayesian=True),
        "em2": mean_field(x, soft=True, bayesian=False),
        "vb": mean_field(x, soft=True, bayesian=True),
        **anchored(x),
        "kmeans++": mean_field(x, soft=False, bayesian=False, start=spread_out),
    }


def purity(labels: Array, true_labels: Array) -> float:
    """Percentage of rows that belong to the commonest true class of their cluster."""
    counts = np.zeros((labels.max() + 1, true_labels.max() + 1))
    np.add.at(counts, (labels, true_labels), 1)
    return float(100 * counts.max(axis=1).sum() / len(labels))


def matched_error(means: Array, true_means: Array) -> float:
    """Mean squared distance from each true mean to its estimate, under the best matching."""
    squares = cdist(means, true_means, "sqeuclidean")
    return float(squares[linear_sum_assignment(squares)].mean())


def _run(task: tuple[float, int]) -> list[tuple[float, str, float, float, float]]:
    radius, seed = task
    x, labels, means = draw_square(radius, seed)
    return [
        (radius, method, purity(fit.labels, labels), matched_error(fit.means, means), fit.elbo)
        for method, fit in fit_all(x, seed).items()
    ]


def mixture_experiment(
    runs: int = RUNS,
    *,
    radii: Sequence[float] = RADII,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Run the mixture experiment of Tran (2018), with aligned CVB and k-means++ added.

    Parameters
    ----------
    runs : int
        Data sets at each radius.
    radii : sequence of float
        The true means are (1, 1) + radius * (+-1, +-1). The default is 0.1, 0.5, 1, ... 8.
    random_state : int
        Seed of the first data set; the others count up from it.
    n_jobs : int, optional
        Threads; all cores by default. The result does not depend on it.

    Returns
    -------
    pandas.DataFrame
        One row for each `radius` and `method`: the means over runs of `purity` (percent), `mse`
        (of the means) and `elbo`, and their standard errors `purity_se`, `mse_se` and `elbo_se`.

    References
    ----------
    V. H. Tran, "Copula Variational Bayes inference via information geometry", arXiv:1803.10998.

    Examples
    --------
    >>> table = mixture_experiment(runs=20, radii=[8]).set_index("method")
    >>> bool(table.purity["cvb_aligned"] > table.purity["vb"])
    True
    """
    rows = []
    with serial_blas():
        for radius in radii:
            tasks = [(float(radius), seed) for seed in seeds(random_state, runs)]
            report(f"Mixture experiment at radius {radius:g}")
            rows += [row for run in thread_map(_run, tasks, n_jobs) for row in run]
    results = pd.DataFrame(rows, columns=["radius", "method", "purity", "mse", "elbo"])
    return mean_over_runs(results, by=["radius", "method"])
