"""Let the bound choose the kind of component: background, tails and covariance type."""

from dataclasses import replace

import numpy as np

from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.posterior import Posterior
from copulavb.data.table import Table
from copulavb.inference.optima import Optima

DF_GRID = (np.inf, 30.0, 15.0, 8.0, 5.0, 3.0, 2.0, 1.0)


def adapt(optima: Optima, table: Table, covariance_types: tuple[str, ...], tails: bool) -> None:
    """Offer the best fit with each choice changed in turn."""
    before = optima.q.family
    if not before.has_background:
        optima.offer(_switched(optima.q, replace(before, boxes=table.boxes)))
    if tails:
        _walk_df(optima, +1)
        if optima.q.family.df == before.df:
            _walk_df(optima, -1)
    family = optima.q.family
    # A sample may hold none of the table's gross rows, and then cannot judge the background.
    fair = table.whole or not table.has_gross
    if family.has_background and fair and (before.has_background or family.df != before.df):
        optima.offer(_switched(optima.q, replace(family, boxes=table.boxes[:0])))
        if tails and not optima.q.family.has_background:  # tails now have more to explain
            _walk_df(optima, +1)
    for other in covariance_types:
        if other != before.covariance_type:
            optima.offer(_switched(optima.q, replace(optima.q.family, covariance_type=other)))


def _switched(q: Posterior, family: Family) -> Posterior:
    outliers = q.summary.outliers or q.summary.count.sum() / 100
    summary = replace(q.summary, outliers=outliers * family.has_background)
    if family.covariance_type != q.family.covariance_type:
        return first_posterior(family, summary, q.prior.a0)
    return Posterior(family, q.prior, summary)


def _walk_df(optima: Optima, direction: int) -> None:
    """Step along the grid while the bound rises."""
    q = optima.q
    position = DF_GRID.index(q.family.df) + direction
    while 0 <= position < len(DF_GRID):
        result = optima.offer(_switched(q, replace(q.family, df=DF_GRID[position])))
        if result.state.objective <= q.objective or result.state.K != q.K:
            return
        q, position = result.state, position + direction
