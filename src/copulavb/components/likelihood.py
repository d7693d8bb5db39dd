"""The interface of a likelihood. A component is a product of them, over blocks of columns."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from copulavb.arrays import Array
from copulavb.data.rows import Batch
from copulavb.tagged import Tagged

Statistics = TypeVar("Statistics")


class Likelihood(Tagged, Generic[Statistics]):
    """p(a block of cells | component) for K components, with q of its parameters. Immutable.

    Without a prior, q is the point of maximum likelihood.
    """

    @abstractmethod
    def log_density(self, batch: Batch) -> Array:
        """E log p, (n, K), with missing cells integrated out."""

    @abstractmethod
    def statistics(self, batch: Batch, r: Array) -> Statistics:
        """Sufficient ones, under responsibilities r, (n, K), that include the rows' weights."""

    def visit(self, batch: Batch) -> tuple[Array, Callable[[Array], Statistics]]:
        """The `log_density`, and the `statistics` of any r. It can share the work of the two."""
        return self.log_density(batch), partial(self.statistics, batch)

    @abstractmethod
    def update(self, statistics: Statistics) -> Self:
        """The best q under the same prior. K is that of the statistics."""

    @abstractmethod
    def bound(self) -> float:
        """sum r E log p - KL(q || prior), at the statistics of the last update."""

    @abstractmethod
    def sample(self, k: int, n: int, rng: np.random.Generator) -> Array:
        """The cells of n rows from component k."""

    @property
    def n_parameters(self) -> int:
        """That are free, in all the components."""
        return 0

    def learn(self, statistics: Statistics) -> Self:
        """With a prior under which the bound is no lower."""
        return self

    def predictive(self, statistics: Statistics) -> Self:
        """With log E p in place of E log p: a density that sums to 1."""
        return self


class ColumnLikelihood(Likelihood[Array]):
    """One that a user asks for by its tag, as in `margins={column: tag}`.

    Its batches hold its own columns alone, in the user's units. Its statistics are sums over the
    rows, (K, any), so they add, merge and extrapolate with no code of its own.
    """

    mean_name: ClassVar[str] = "mean"  # in the table of parameters

    @classmethod
    @abstractmethod
    def first(cls, batch: Batch, names: Sequence[str], bayesian: bool) -> Self:
        """One component for all the rows. It sets the prior, and describes outliers."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each column's mean and variance in each component, both (K, columns)."""

    @abstractmethod
    def natural(self) -> Array:
        """What each statistic is multiplied by in sum r E log p. Standard errors follow from it."""

    @property
    def n_parameters(self) -> int:
        return self.moments()[0].size
