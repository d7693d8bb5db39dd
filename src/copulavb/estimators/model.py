"""A fitted mixture as plain records: all that prediction needs, and all that is saved."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.likelihood import PointEstimate
from copulavb.components.posterior import Posterior, Prior
from copulavb.components.summary import Summary
from copulavb.data.scaling import Scaling
from copulavb.data.table import Table
from copulavb.estimators.coupling import Coupling
from copulavb.inference.climbing import Climb


@dataclass(frozen=True)
class Branch:
    """One optimum. Its parameters follow from the summary, by (1) or, without a prior, by EM."""

    weight: float
    summary: Summary
    prior: Prior | None


@dataclass(frozen=True)
class Model:
    scaling: Scaling
    constants: Array  # (n_features,): the value of each column that the scaling leaves out
    observed: Array  # (D,): the share of the rows that had a value, in each column that it keeps
    family: Family
    boxes: Array  # the background against which outliers are flagged, even if the fit had none
    branches: tuple[Branch, ...]  # aligned, the best first
    converged: bool
    trace: Array  # the objective after each pass, in the user's units
    bound_by_k: dict[int, float] = field(default_factory=dict)
    coupling: Coupling | None = None  # after a fit with neighbours

    @cached_property
    def states(self) -> list[Posterior | PointEstimate]:
        return [
            PointEstimate(self.family, branch.summary)
            if branch.prior is None
            else Posterior(self.family, branch.prior, branch.summary)
            for branch in self.branches
        ]


def model_of(table: Table, best: Climb[Any], branches: list[tuple[float, Any]]) -> Model:
    """The record of a fit whose best climb is `best`, given weights and aligned states."""
    return Model(
        table.rows.scaling,
        table.census.low * (table.census.low == table.census.high),
        table.census.observed[table.rows.scaling.columns] / table.census.weight,
        best.state.family,
        table.boxes,
        tuple(Branch(w, s.summary, getattr(s, "prior", None)) for w, s in branches),
        best.converged,
        np.array(best.trace) + table.rows.log_jacobian,
    )
