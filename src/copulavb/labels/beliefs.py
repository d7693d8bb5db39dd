"""What every copula over the labels offers to the driver."""

from typing import NamedTuple, Protocol

from copulavb.arrays import Array


class Beliefs(NamedTuple):
    """q(Z), given the log densities l."""

    r: Array  # (N, K): softmax(l + log_prior)
    log_prior: Array  # (N, K): log softmax of the correction
    pseudo: float  # (9) before the components' KL is subtracted
    bound: float  # the ELBO before that KL is subtracted; NaN if there is none


class Copula(Protocol):
    """A prior over the labels with its working state, which is too large to copy at each step."""

    def update(self, densities: Array) -> Beliefs:
        """Improve q(Z) and the prior's own parameters, given l, (N, K)."""
