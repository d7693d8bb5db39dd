"""The six synthetic scenarios, each drawn as a training and an equally large test sample."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons

from copulavb.arrays import Array


class Gaussians(NamedTuple):
    """A Gaussian mixture with known parameters."""

    weights: Array  # (K,)
    means: Array  # (K, D)
    covariances: Array  # (K, D, D)

    def rows(self, labels: Array, rng: np.random.Generator) -> Array:
        """One row from each label's component, (N, D)."""
        noise = rng.standard_normal((len(labels), self.means.shape[1]))
        factors = np.linalg.cholesky(self.covariances)
        return self.means[labels] + np.einsum("nij,nj->ni", factors[labels], noise)

    def log_joint(self, X: Array) -> Array:
        """log p(x_n, z_n = k), (N, K)."""
        components = zip(self.means, self.covariances, strict=True)
        densities = [multivariate_normal(mean, cov).logpdf(X) for mean, cov in components]
        return np.column_stack(densities) + np.log(self.weights)


class Sample(NamedTuple):
    """One draw of a scenario."""

    X: Array  # (N, 2) training rows
    labels: Array  # (N,) their true labels
    X_test: Array  # (N, 2)
    n_components: int
    coords: Array | None = None  # (N, 2) positions, shared by the training and the test rows
    truth: Gaussians | None = None  # given when the rows are independent draws from it


_WEIGHTS = np.array([0.4, 0.35, 0.25])
_EXAMPLE = Gaussians(
    _WEIGHTS,
    np.array([[2.0, 2.0], [-1.0, -1.0], [3.0, -2.0]]),
    np.array([[[1, 0.5], [0.5, 1]], [[0.8, -0.3], [-0.3, 0.8]], [[1.2, 0], [0, 0.5]]]),
)
_SEPARATED = Gaussians(
    _WEIGHTS,
    np.array([[0.0, 0.0], [6.0, 0.0], [3.0, 5.0]]),
    np.tile(0.5 * np.eye(2), (3, 1, 1)),
)
_OVERLAPPING = Gaussians(
    _WEIGHTS,
    np.array([[0.0, 0.0], [1.5, 1.0], [1.5, -1.0]]),
    np.array([[[1, 0.7], [0.7, 1]], [[1, -0.6], [-0.6, 1]], [[1.2, 0], [0, 0.5]]]),
)


def _grid(side: int) -> Array:
    """The points of a square grid of spacing 1, in the order of an image's pixels, (side^2, 2)."""
    return np.indices((side, side), dtype=float).reshape(2, -1).T.copy()


_MANY = Gaussians(np.full(49, 1 / 49), 5 * _grid(7), np.tile(np.eye(2), (49, 1, 1)))


def _independent(truth: Gaussians, n_rows: int, rng: np.random.Generator) -> Sample:
    n_components = len(truth.weights)
    labels, test_labels = rng.choice(n_components, size=(2, n_rows), p=truth.weights)
    X, X_test = truth.rows(labels, rng), truth.rows(test_labels, rng)
    return Sample(X, labels, X_test, n_components, truth=truth)


def _moons(rng: np.random.Generator) -> Sample:
    (X, labels), (X_test, _) = (
        make_moons(500, noise=0.08, random_state=seed) for seed in rng.integers(2**31, size=2)
    )
    return Sample(X, labels, X_test, n_components=2)


def _regions(rng: np.random.Generator) -> Sample:
    """The test sample measures the same map of regions a second time."""
    side = 50
    fields = gaussian_filter(rng.standard_normal((3, side, side)), sigma=4, axes=(1, 2))
    labels = fields.argmax(axis=0).ravel()
    X, X_test = _OVERLAPPING.rows(labels, rng), _OVERLAPPING.rows(labels, rng)
    return Sample(X, labels, X_test, n_components=3, coords=_grid(side))


class Scenario(NamedTuple):
    """What a scenario's data is like, in a word, and how to draw it."""

    title: str
    draw: Callable[[np.random.Generator], Sample]


SCENARIOS = {
    "example": Scenario("ellipses", partial(_independent, _EXAMPLE, 500)),
    "A": Scenario("separated", partial(_independent, _SEPARATED, 500)),
    "B": Scenario("overlapping", partial(_independent, _OVERLAPPING, 500)),
    "C": Scenario("two moons", _moons),
    "D": Scenario("regions", _regions),
    "E": Scenario("49 clusters", partial(_independent, _MANY, 5000)),
}


def draw_scenario(name: str, seed: int) -> Sample:
    """Draw scenario "example", "A", "B", "C", "D" or "E".

    Examples
    --------
    >>> sample = draw_scenario("D", seed=0)
    >>> sample.X.shape, sample.coords.shape, sample.n_components
    ((2500, 2), (2500, 2), 3)
    """
    if name not in SCENARIOS:
        raise ValueError(f"There is no scenario {name!r}. Choose from {', '.join(SCENARIOS)}.")
    return SCENARIOS[name].draw(np.random.default_rng(seed))
