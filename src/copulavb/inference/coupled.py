"""The driver for rows with neighbours: alternate the labels' update with the components' (1)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from copulavb.components.learning import learn_prior
from copulavb.components.passes import log_densities, summarise
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Rows
from copulavb.labels.beliefs import Beliefs, Copula
from copulavb.progress import report

Labels = TypeVar("Labels", bound=Copula)


@dataclass(frozen=True)
class Coupled(Generic[Labels]):
    """A fit with neighbours. Scores are in scaled units."""

    q: Posterior
    copula: Labels
    beliefs: Beliefs  # given q
    trace: tuple[float, ...]  # the ELBO after each round, NaN where there is none
    scores: tuple[float, ...]  # the ELBO if there is one, or else (9)
    converged: bool = False

    @property
    def pseudo_likelihood(self) -> float:
        """(9)."""
        return self.beliefs.pseudo - self.q.divergence

    @property
    def score(self) -> float:
        return self.scores[-1]


def climb_coupled(
    rows: Rows,
    q: Posterior,
    copula: Labels,
    rounds: int,
    tol: float,
    announce: bool = False,
    updates: int | None = None,
) -> Coupled[Labels]:
    """Stop when the score per row and the memberships have both settled.

    (9) need not rise, so it can stand still by chance while boundaries are on the move. After
    `updates` rounds, if given, the components stay as they are and only the labels settle.
    """

    def relabel(q: Posterior, trace: Sequence[float], scores: Sequence[float]) -> Coupled[Labels]:
        beliefs = copula.update(log_densities(rows, q.terms))
        bound = beliefs.bound - q.divergence
        score = beliefs.pseudo - q.divergence if np.isnan(bound) else bound
        return Coupled(q, copula, beliefs, (*trace, bound), (*scores, score))

    fit = relabel(q, (), ())
    while len(fit.trace) < rounds:
        before = fit
        if updates is None or len(fit.trace) <= updates:
            q = q.updated(summarise(rows, q.terms, fit.beliefs.log_prior))
            q = learn_prior(q) if len(fit.trace) % 4 == 1 else q
        fit = relabel(q, fit.trace, fit.scores)
        if announce and len(fit.trace) % 10 == 0:
            report(f"Passing messages between neighbours: round {len(fit.trace)}")
        steady = abs(fit.score - before.score) < tol * len(rows)
        if steady and np.abs(fit.beliefs.r - before.beliefs.r).sum() < tol**0.5 / 5 * len(rows):
            return replace(fit, converged=True)
    return fit
