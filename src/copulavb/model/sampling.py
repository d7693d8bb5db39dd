"""New rows from the predictive mixture, perhaps given some of their cells."""

import numpy as np
from scipy.special import gammaln, softmax

from copulavb.arrays import Array
from copulavb.components.factors import Factors
from copulavb.components.family import dense
from copulavb.components.passes import Terms
from copulavb.margins.categories import by_category, put_levels
from copulavb.model.record import Mixture


def draw_rows(
    mixture: Mixture,
    size: int,
    rng: np.random.Generator,
    given: Array | None = None,
    clusters: Array | None = None,
) -> tuple[Array, Array]:
    """Rows without outliers, and the cluster of each. `given` is a row with NaN in free cells.

    The rows are of these `clusters`, if there are any.
    """
    margins, K = mixture.margins, len(mixture.clusters)
    given = np.full(len(margins.constants), np.nan) if given is None else given
    parts = [_Component(mixture, terms, k, given) for terms in mixture.branches for k in range(K)]
    chances = np.log(mixture.branch_weights).repeat(K) + [part.log_weight for part in parts]
    drawn = rng.choice(len(parts), size, p=softmax(chances))
    for k in () if clusters is None else np.unique(clusters):
        own = np.flatnonzero(np.tile(mixture.clusters, len(mixture.branches)) == k)
        drawn[clusters == k] = rng.choice(own, (clusters == k).sum(), p=softmax(chances[own]))
    Z, places = np.empty((size, len(margins.maps))), np.zeros((size, len(margins.shares)), int)
    for number in np.unique(drawn):
        rows, part = np.flatnonzero(drawn == number), parts[number]
        Z[rows] = part.cells(len(rows), rng)
        levels = by_category(margins.categories, part.log_levels)
        for c, logs in enumerate(levels + margins.of_atoms(part.log_levels)):
            places[rows, c] = rng.choice(len(logs), len(rows), p=softmax(logs))
    X = np.tile(margins.constants, (size, 1))
    for m, z in zip(margins.maps, Z.T, strict=True):
        X[:, m.column] = m.possible(m.inverse(z))
    for m, numbers in zip(margins.with_atoms, places[:, len(margins.categories) :].T, strict=True):
        for i, (low, high) in enumerate(m.atoms):
            X[numbers == i, m.column] = rng.uniform(low, high, (numbers == i).sum())
    X = np.where(np.isnan(given), X, given)
    put_levels(margins.categories, places, X)
    return X, mixture.clusters[drawn % K]


class _Component:
    """One component, conditioned on the given cells by Matheron's rule."""

    def __init__(self, mixture: Mixture, terms: Terms, k: int, given: Array) -> None:
        margins = mixture.margins
        self.projection, self.df, self.log_levels = (
            margins.projection,
            terms.df[k],
            terms.log_levels[k],
        )
        self.mean, self.root = terms.means[k], np.linalg.inv(dense(terms.whitener[k : k + 1])[0])
        cells = margins.encoder.cells(given[None])
        self.seen = seen = np.flatnonzero(~np.isnan(cells.mean[0]))
        if self.projection is not None:
            self.mean, self.root = (
                self.projection.cells(self.mean),
                self.projection.cells(self.root.T).T,
            )
            deviations = np.sqrt(self.projection.noise)
            self.noise = mixture.factors or Factors(deviations, self.root[:, :0], np.empty(0))
        across = self.root @ self.root[seen].T  # the covariance of every cell with the given ones
        if self.projection is not None:
            units = np.arange(len(across)) == seen[:, None]
            across += self.projection.rest(self.noise.times(self.projection.rest(units * 1.0))).T
        own = across[seen] + np.diag(cells.variance[0, seen])
        self.offset, self.gain = (
            cells.mean[0, seen] - self.mean[seen],
            np.linalg.solve(own, across.T),
        )
        self.distance = self.offset @ np.linalg.solve(own, self.offset)

        fit, half = -self.distance / 2, (self.df + len(seen)) / 2
        if self.df < np.inf:
            fit = gammaln(half) - gammaln(self.df / 2) - len(seen) / 2 * np.log(self.df / 2)
            fit -= half * np.log1p(self.distance / self.df)
        levels = margins.encode(given[None])[0, 2 * margins.D :] if margins.shares else given[:0]
        fit += self.log_levels[levels[~np.isnan(levels)].astype(int)].sum()
        self.log_weight = terms.log_weights[k] + fit - np.linalg.slogdet(own)[1] / 2

    def cells(self, n: int, rng: np.random.Generator) -> Array:
        Y = rng.standard_normal((n, self.root.shape[1])) @ self.root.T
        if self.df < np.inf:
            Y *= np.sqrt(
                (self.df + self.distance) / rng.chisquare(self.df + len(self.seen), (n, 1))
            )
        if self.projection is not None:
            Y += self.projection.rest(self.noise.draws(n, self.root.shape[1], rng))
        return self.mean + Y + (self.offset - Y[:, self.seen]) @ self.gain
