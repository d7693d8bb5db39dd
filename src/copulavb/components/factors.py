"""One shrunk Student-t of many columns, which describes what leading directions leave out: (11)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh, qr
from scipy.optimize import isotonic_regression
from scipy.special import gammaln
from sklearn.utils import gen_batches

from copulavb.arrays import Array
from copulavb.columnar import ragged_field_of
from copulavb.data.compact import Matrix
from copulavb.margins.encoding import Margins
from copulavb.progress import still

HELD_OUT, FOLDS = 300, 8  # so many rows are held out in turn, an eighth of them at a time
MOST_CELLS, FEWEST_AXES = 1_000_000, 100  # of the axes, which are saved
FLAT = 1.1  # times the least variance, up to which an axis gains nothing
GROSS = 10.0  # cells are scaled by their ordinary range, or are normal scores
FEW_AXES = 8  # with fewer than one in so many wanted, it is faster to find only those
BLOCK_COLUMNS = 1024  # so that no copy of all the cells is made
DF_GRID = (np.inf, 300.0, 100.0, 30.0, 15.0, 8.0, 5.0, 3.0)


@dataclass(frozen=True)
class Factors:
    """Cells over their `deviations` have these `variances` along the `axes`, and 1 across them."""

    deviations: Array  # (D,)
    axes: Array  # (D, r), orthonormal
    variances: Array  # (r,)
    df: float = np.inf

    @cached_property
    def _loadings(self) -> Array:
        return self.deviations[:, None] * self.axes * np.sqrt(self.variances - 1)

    def times(self, V: Array) -> Array:
        """V times the scale matrix."""
        return V * self.deviations**2 + V @ self._loadings @ self._loadings.T

    def draws(self, n: int, given: int, rng: np.random.Generator) -> Array:
        """(n, D), with the tails that remain once so many ordinary directions are `given`."""
        Z = self.deviations * rng.standard_normal((n, len(self.deviations)))
        Z += rng.standard_normal((n, len(self.variances))) @ self._loadings.T
        df = self.df + given
        return Z * np.sqrt(df / rng.chisquare(df, (n, 1))) if df < np.inf else Z

    def completed(self, Z: Array) -> tuple[Array, Array, Array]:
        """Each cell's conditional mean and variance, and the log density of the seen cells."""
        holes, B = np.isnan(Z), self.axes * np.sqrt(1 - 1 / self.variances)  # precision: I - B B'
        Y, variances = Z.clip(-1e50, 1e50), holes * 1.0
        Y[holes] = 0
        Y /= self.deviations
        log_det, along = np.log(self.variances).sum() + ~holes @ np.log(self.deviations) * 2, Y @ B
        for n in np.flatnonzero(holes.any(1)):
            P, s, Qt = np.linalg.svd(B[holes[n]], full_matrices=False)
            Y[n, holes[n]] = P @ (s / (1 - s**2) * (Qt @ along[n]))
            variances[n, holes[n]] += P**2 @ (s**2 / (1 - s**2))
            log_det[n] += np.log1p(-(s**2)).sum()
        along = Y @ self.axes
        across = Y - along @ self.axes.T
        distances = np.vecdot(across, across) + along**2 @ (1 / self.variances)
        seen = (~holes).sum(1)
        if self.df < np.inf:
            variances *= ((self.df + distances) / (self.df + seen - 2))[:, None]
        logs = _log_t(distances, seen, self.df) - log_det / 2
        return Y * self.deviations, variances * self.deviations**2, logs

    def log_density_along(self, directions: Array, scores: Array) -> Array:
        """Of the `scores`, which are cells times `directions`."""
        S = self.times(directions.T) @ directions
        distances = (scores * np.linalg.solve(S, scores.T).T).sum(1)
        return _log_t(distances, len(S), self.df) - np.linalg.slogdet(S)[1] / 2


def _log_t(distances: Array, D: Array | int, df: float) -> Array:
    if df == np.inf:
        return -(distances + D * np.log(2 * np.pi)) / 2
    constant = gammaln((df + D) / 2) - gammaln(df / 2) - D / 2 * np.log(df * np.pi)
    return constant - (df + D) / 2 * np.log1p(distances / df)


class Spectrum:
    """Of the cells before `margins` project them. The `score` is held-out rows' mean log density.

    The axes are the principal ones. Each one's variance is what held-out rows have along the axis
    of the same rank, which shrinks each as far as it needs (Bartz 2016).
    """

    def __init__(self, margins: Margins, X: Matrix, weights: Array) -> None:
        assert margins.projection is not None
        rng, projection, Z = np.random.default_rng(0), margins.projection, margins.mapped(X)
        if (holes := np.isnan(Z)).any():
            guesses = projection.cells(np.nan_to_num(projection.scores(Z)))
            guesses += np.sqrt(projection.noise) * rng.standard_normal(Z.shape)
            Z = np.where(holes, guesses, Z)
        (n, D), Z = Z.shape, np.ascontiguousarray(Z)
        Z.clip(-GROSS, GROSS, out=Z)
        order, size = rng.permutation(n), max(n // FOLDS, 1)
        folds = [order[i : i + size] for i in range(0, min(n, HELD_OUT), size)]
        count = min(max(MOST_CELLS // D, FEWEST_AXES), n - size - 1, D - 1)
        parts = [_held_out(Z, weights, fold, count) for fold in folds]
        (squares, log_units), held = map(np.concatenate, zip(*parts, strict=True)), np.hstack(folds)
        share = weights[held] / weights[held].sum()
        score, self._df, self._variances = max(_spectrum(squares, share, D, df) for df in DF_GRID)
        score -= len(ragged_field_of(margins.maps, "x")[0]) / n  # knots saw the held-out rows too
        self.score = score + share @ (margins.log_slopes(X[held]) - log_units)
        self.margins, self._Z, self._weights = margins, Z, weights

    def factors(self) -> Factors:
        """With the axes of all the rows."""
        along, across = np.array(self._variances[:-1]), self._variances[-1]
        deviations, axes = _principal(self._Z, self._weights, int((along > FLAT * across).sum()))
        return Factors(deviations * across**0.5, axes, along[: axes.shape[1]] / across, self._df)


def _held_out(Z: Array, weights: Array, held: Array, count: int) -> tuple[Array, Array]:
    """Rows' squares along the other rows' axes and across them all, and the log of their units."""
    deviations, axes = _principal(Z, weights, count, held)
    Y = Z[held] / deviations
    along = (Y @ axes) ** 2
    across = np.maximum(np.vecdot(Y, Y) - along.sum(1), 0)
    return np.c_[along, across], np.full(len(Y), np.log(deviations).sum())


def _spectrum(squares: Array, share: Array, D: int, df: float) -> tuple[float, float, list[float]]:
    """The rows' mean log density, df, and the falling variances that make that highest, by EM."""
    sizes, u = np.append(np.ones(squares.shape[1] - 1), D + 1 - squares.shape[1]), share
    for _ in range(1 if df == np.inf else 8):
        falling = isotonic_regression(
            u @ squares / u.sum() / sizes, weights=sizes, increasing=False
        )
        variances = np.maximum(falling.x, 1e-10 * falling.x[0] + 1e-30)
        distances = squares @ (1 / variances)
        u = share / (1 + distances / df)
    return share @ _log_t(distances, D, df) - sizes @ np.log(variances) / 2, df, variances.tolist()


def _principal(
    Z: Array, weights: Array, count: int, held: Array | None = None
) -> tuple[Array, Array]:
    """Each column's deviation, and up to `count` principal axes in those units, of rows not `held`.

    Of many columns, only the rows' mixtures that make the axes are found in single precision.
    """
    still()
    rest = np.delete(np.arange(len(Z)), [] if held is None else held)
    share = np.zeros(len(Z))
    share[rest] = weights[rest] / weights[rest].sum()
    variances, root = np.einsum("n,nd,nd->d", share, Z, Z), np.sqrt(share)[:, None]
    # A few rows' worth of the common variance covers a column that has hardly varied so far.
    deviations = np.sqrt(variances + 3 / len(rest) * variances.mean() + 1e-300)
    if len(rest) > Z.shape[1]:
        Y = Z[rest] * root[rest] / deviations
        return deviations, _leading(Y.T @ Y, count)
    products = np.zeros((len(rest), len(rest)))
    for block in gen_batches(Z.shape[1], BLOCK_COLUMNS):
        Y = (Z[rest, block] * root[rest] / deviations[block]).astype("f4")
        products += Y @ Y.T
    mixtures = np.zeros((len(Z), count))
    mixtures[rest] = root[rest] * _leading(products, count)
    return deviations, np.ascontiguousarray(qr((mixtures.T @ Z / deviations).T, mode="economic")[0])


def _leading(products: Array, count: int) -> Array:
    n = len(products)
    few = (n - max(count, 1), n - 1) if FEW_AXES * count < n else None
    vectors = eigh(products, subset_by_index=few, driver="evr" if few else "evd")[1]
    return vectors[:, ::-1][:, :count].copy()
