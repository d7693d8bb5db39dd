"""All of a table's margins: how a row becomes the cells that the pass reads."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from copulavb.arrays import Array
from copulavb.columnar import field_of, spelled_out
from copulavb.data.compact import Matrix, dense, is_compact, narrowed
from copulavb.data.frames import compactly
from copulavb.data.rows import Batch, Rows, frozen
from copulavb.data.scaling import Scaling, unscaled
from copulavb.margins.categories import Category, level_numbers
from copulavb.margins.departures import Departures
from copulavb.margins.levelling import levelled
from copulavb.margins.lookup import Lookup
from copulavb.margins.maps import TRANSFORM_COST, Encoder, Map
from copulavb.margins.projection import Projection

MOST_DUMMIES = 300  # levels that steer the starts


@dataclass(frozen=True)
class Margins:
    constants: Array  # (n_features,): the one value of each column that has just one, or NaN
    maps: Sequence[Map]
    categories: tuple[Category, ...] = ()
    projection: Projection | None = None
    # If positive, each row's counts x are first made log(1 + total x / their sum). The mixture is
    # then one of such rows, and gives no density of the counts.
    total: float = 0.0
    # Columns that a further likelihood reads as they are, in the order of their `kind`, its tag
    others: tuple[Map, ...] = ()
    # If the mixture is one of subjects' levels: the covariance of a subject's rows about its own
    within: Array | None = None

    @property
    def D(self) -> int:
        """The number of cells that the Gaussians describe."""
        return len(self.maps) if self.projection is None else self.projection.axes.shape[1]

    @cached_property
    def special(self) -> Collection[Map]:
        """The maps that can be more than a rising line through knots."""
        return list(spelled_out(self.maps).values())

    @cached_property
    def with_atoms(self) -> tuple[Map, ...]:
        return tuple(m for m in self.special if m.shares)

    @cached_property
    def shares(self) -> list[Array]:
        """Of the levels of each category, and then of each column that has atoms."""
        return [c.shares for c in self.categories] + [np.array(m.shares) for m in self.with_atoms]

    def of_atoms(self, values: Array) -> list[Array]:
        """Split the last axis, which runs over all levels, and keep the parts for `with_atoms`."""
        ends = np.cumsum(list(map(len, self.shares)), dtype=int)
        return np.split(values, ends, axis=-1)[len(self.categories) : -1]

    @cached_property
    def plain(self) -> bool:
        """Whether scaling is all there is to do, which the pass does itself."""
        return not (self.categories or self.projection or self.others) and all(
            m.plain for m in self.maps
        )

    @cached_property
    def has_intervals(self) -> bool:
        return any(m.has_intervals for m in self.special)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.maps)

    @cached_property
    def columns(self) -> Array:
        return field_of(self.maps, "column", int)

    @cached_property
    def blocks(self) -> dict[str, list[int]]:
        """The columns of each further likelihood, by its tag."""
        return {tag: [m.column for m in own] for tag, own in groupby(self.others, lambda m: m.kind)}

    @cached_property
    def scaling(self) -> Scaling:
        """How the pass reads the result of `encode`."""
        centre, scale = field_of(self.maps, "centre"), field_of(self.maps, "scale")
        correlation = None
        if self.within is not None:
            own = self.within[np.ix_(self.columns, self.columns)]
            spread = np.sqrt(own.diagonal()) + 1e-300
            correlation = np.where(np.eye(len(own)), 1, own / spread / spread[:, None])
        if self.plain:
            return Scaling(self.columns, centre, scale, correlation=correlation)
        widths = tuple(map(len, self.blocks.values()))
        layout = replace(unscaled(self.D), encoded=True, categories=len(self.shares), blocks=widths)
        return replace(layout, units=(self.columns, scale), correlation=correlation)

    def encode(self, X: Matrix, completed: Array | None = None) -> Array:
        """Leading directions are taken of the `completed` cells, if they are given."""
        X, Z = self._read(X)
        if self.plain:
            return X
        D = self.D
        out = np.zeros((X.shape[0], 2 * D + len(self.shares) + len(self.others)))
        for c, m in enumerate(self.others, 2 * D + len(self.shares)):
            out[:, c] = m.possible(X[:, m.column]) if m.unit else X[:, m.column]
        if self.projection is None:
            self.encoder.fill(X, out)
        elif Z:
            out[:, :D] = self.projection.scores(Z)
        elif completed is not None:
            out[:, :D] = self.projection.scores(completed)
        else:
            cells, variances = self._moments(X)
            out[:, :D] = self.projection.scores(cells)
            if self.has_intervals:
                out[:, D : 2 * D] = variances @ (self.projection.axes / self.projection.scale) ** 2
        level_numbers(self.categories, X, out[:, 2 * D :])
        first = sum(len(category.values) for category in self.categories)
        for c, m in enumerate(self.with_atoms, 2 * D + len(self.categories)):
            out[:, c], first = first + m.atom_of(X[:, m.column]), first + len(m.shares)
        return out

    def _read(self, X: Matrix) -> tuple[Matrix, Departures | None]:
        """Compact rows and their mapped cells, or an array if these margins need all its cells."""
        needs_all = self.projection is None or self.others or self.with_atoms or self.has_intervals
        if needs_all or not is_compact(X):
            return dense(X), None
        Z = self._lookup.cells(self._own_cells(X))
        # A code is missing, and the square of a huge value needs holding.
        ends = np.abs(Z.base).max(), Z.matrix.data.max(initial=0), -Z.matrix.data.min(initial=0)
        return (X, Z) if sum(ends) < 1e50 else (dense(X), None)

    def _own_cells(self, X: Matrix) -> Matrix:
        own = narrowed(X, self.columns)
        return levelled(own, self.total) if self.total else own

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.encoder)

    def reading(self, rows: Rows) -> Rows:
        """The user's rows in the form that `encode`, `batch` and `log_jacobian` read fastest."""
        return rows if self.projection is None else compactly(rows)

    def batch(
        self,
        X: Matrix,
        completed: Array | None = None,
        errors: Array | None = None,
        encoded: Array | None = None,
    ) -> Batch:
        """The user's rows as the likelihoods read them. Each may be the only one of a subject."""
        if errors is None and self.within is not None:
            errors = np.broadcast_to(np.sqrt(self.within.diagonal()), X.shape)
        sides = {} if errors is None else {"errors": errors}
        encoded = self.encode(X, completed) if encoded is None else encoded
        return Batch(frozen(encoded), self.scaling, sides=sides)

    @cached_property
    def codes(self) -> dict[int, tuple[float, ...]]:
        return {m.column: m.codes for m in self.special if m.codes} | {
            c.column: c.codes for c in self.categories if c.codes
        }

    def without_codes(self, X: Array) -> Array:
        """X with NaN for "no answer"."""
        X = X.copy() if self.codes else X
        for column, codes in self.codes.items():
            X[np.isin(X[:, column], codes), column] = np.nan
        return X

    def mapped(self, X: Matrix) -> Array:
        """(n, len(maps)): the cells before any projection."""
        X, Z = self._read(X)
        return Z.toarray() if Z else self._moments(X)[0]

    def _moments(self, X: Array) -> list[Array]:
        out = np.empty((len(X), 2 * len(self.maps)))
        self.encoder.fill(self._levelled(X), out)
        return np.hsplit(out, 2)

    def _levelled(self, X: Array) -> Array:
        if not self.total:
            return X
        return levelled(X, self.total, self.columns)

    def cells(self, X: Array) -> Array:
        """(n, D)."""
        return self.scaling.apply(self.encode(X))

    def points(self, encoded: Array) -> Array:
        """Encoded rows in a space where distances mean something: cells, then levels one-hot."""
        cells = self.scaling.apply(encoded)
        if self.others:
            centre, scale = np.array([(m.centre, m.scale) for m in self.others]).T
            cells = np.c_[cells, np.nan_to_num((encoded[:, -len(scale) :] - centre) / scale)]
        own = self.shares[: len(self.categories) if self.projection else None]
        if not own:
            return cells
        shares, owners = np.concatenate(own), np.arange(len(own)).repeat(list(map(len, own)))
        common = np.argsort(-shares * (1 - shares), kind="stable")[:MOST_DUMMIES]
        levels = encoded[:, 2 * self.D + owners[common]]
        return np.c_[cells, np.where(np.isnan(levels), 0, (levels == common) - shares[common])]

    def rows(self, rows: Rows) -> Rows:
        """The user's rows as the pass is to read them."""
        complete = rows.complete and not self.codes and not any(m.atoms for m in self.special)
        encode = None if self.plain else self.encode
        return replace(self.reading(rows), scaling=self.scaling, encode=encode, complete=complete)

    def log_jacobian(self, X: Matrix) -> Array:
        """(n,): the sum in (6) and (7), which puts a bound in the user's units."""
        X, Z = self._read(X)
        if Z and self.projection:
            return self._compact_slopes(X) + self.projection.log_density(Z)
        if self.plain:
            return -(~np.isnan(X[:, self.columns]) @ np.log(self.scaling.scale))
        rest = 0.0 if self.projection is None else self.projection.log_density(self.mapped(X))
        return self.log_slopes(X) + rest

    def _compact_slopes(self, X: Matrix) -> Array:
        return self._lookup.log_slopes(X if self._lookup.straight else self._own_cells(X))

    def log_slopes(self, X: Matrix) -> Array:
        """(n,): the maps' own part of that."""
        X, Z = self._read(X)
        if Z:
            return self._compact_slopes(X)
        return self.encoder.cells(self._levelled(X)).log_jacobian.sum(1) + self.log_widths(X)

    def log_widths(self, X: Array) -> Array:
        """(n,): what turns the probability of an atom into a density, as h does in (7)."""
        total = np.zeros(len(X))
        for m in self.with_atoms:
            widths = np.log([*(high - low or m.step or 1 for low, high in m.atoms), 1])
            total -= widths[np.nan_to_num(m.atom_of(X[:, m.column]), nan=-1).astype(int)]
        return total

    @cached_property
    def cost(self) -> float:
        """In nats, of having chosen the curves by the bound."""
        skewed = int((field_of(self.maps, "kind", object) == "skewed").sum())
        ordinal = sum(m.transformed for m in self.special if m.kind != "skewed")
        return TRANSFORM_COST * (skewed + ordinal)

    def kinds(self) -> dict[int, str]:
        constant = dict.fromkeys(np.flatnonzero(~np.isnan(self.constants)).tolist(), "constant")
        named = {c.column: "categorical" for c in self.categories}
        own = zip(self.columns.tolist(), field_of(self.maps, "kind", object), strict=True)
        return constant | dict(own) | {m.column: m.kind for m in self.others} | named
