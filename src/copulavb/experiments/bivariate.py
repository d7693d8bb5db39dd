"""The paper's first experiment: approximate a correlated bivariate Gaussian.

The approximation q = q(x) q(y | x) keeps its conditional while its marginal is improved, and then
x and y swap. Mean-field VB is the special case that starts, and so stays, at correlation 0.
"""

import numpy as np
import pandas as pd

from copulavb.arrays import Array


def _covariance(sd_x: float, sd_y: float, rho: float) -> Array:
    return np.array([[sd_x**2, rho * sd_x * sd_y], [rho * sd_x * sd_y, sd_y**2]])


TARGET = _covariance(2.0, 1.0, 0.8)


def kl_divergence(q: Array) -> float:
    """KL(q || target), for the centred Gaussian with covariance `q`."""
    ratio = np.linalg.solve(TARGET, q)
    return float(np.trace(ratio) - 2 - np.log(np.linalg.det(ratio))) / 2


def _conditional(covariance: Array) -> tuple[float, float]:
    """Slope and variance of y given x."""
    slope = covariance[0, 1] / covariance[0, 0]
    return slope, covariance[1, 1] - slope * covariance[0, 1]


def _half_step(q: Array, target: Array) -> Array:
    """Keep q(y | x) and choose the q(x) that brings q closest to the target."""
    t, v = _conditional(q)
    T, V = _conditional(target)
    var_x = 1 / (1 / target[0, 0] + (t - T) ** 2 / V)
    return np.array([[var_x, t * var_x], [t * var_x, v + t**2 * var_x]])


def approximate(rho_start: float) -> Array:
    """Covariance of q at the start and after each half-step, (steps, 2, 2).

    It stops after a pair whose second half lowers the divergence by 1% or less.
    """
    if not -1 < rho_start < 1:
        raise ValueError(f"rho_start must lie strictly between -1 and 1, not {rho_start}.")
    path = [_covariance(1.0, 1.0, rho_start)]
    while True:
        halfway = _half_step(path[-1], TARGET)
        q = np.flip(_half_step(np.flip(halfway), np.flip(TARGET)))  # flipping swaps x and y
        path += [halfway, q]
        if kl_divergence(q) >= 0.99 * kl_divergence(halfway):
            return np.array(path)


def bivariate_experiment() -> pd.DataFrame:
    """Run the bivariate Gaussian experiment of Tran (2018).

    The target has standard deviations (2, 1) and correlation 0.8. The approximation starts from
    standard deviations (1, 1) and each correlation from -0.99 to 0.99, in steps of 0.01.

    Returns
    -------
    pandas.DataFrame
        One row a start: `rho_start`, and KL(q || target) in nats as `kl_start` and `kl_end`.

    References
    ----------
    V. H. Tran, "Copula Variational Bayes inference via information geometry", arXiv:1803.10998.

    Examples
    --------
    >>> table = bivariate_experiment().set_index("rho_start")
    >>> table.loc[[0.0, 0.65], "kl_end"].round(4).tolist()  # mean-field VB, and the best start
    [0.5108, 0.0]
    """
    paths = {rho: approximate(rho) for rho in np.arange(-99, 100) / 100}
    rows = [(rho, kl_divergence(path[0]), kl_divergence(path[-1])) for rho, path in paths.items()]
    return pd.DataFrame(rows, columns=["rho_start", "kl_start", "kl_end"])
