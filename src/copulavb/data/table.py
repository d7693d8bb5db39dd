"""From the user's rows to what a fit needs: scaled rows, a sample, and each column's resolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.data.background import boxes_for, stacks
from copulavb.data.census import Census, column_name, take_census
from copulavb.data.columns import NARROWEST, WIDEST, Profile, profile_columns
from copulavb.data.rows import Rows
from copulavb.data.sample import POOL_ROWS, SAMPLE_ROWS, distinct, draw_pool, thin
from copulavb.data.scaling import Scaling


@dataclass(frozen=True)
class Table:
    """Everything but `rows` is small. Arrays are in scaled units."""

    rows: Rows
    census: Census
    sample: Rows  # distinct rows with weights, in an order that does not depend on the table's
    whole: bool  # whether the sample is the whole table
    Z: Array  # the sample, scaled, with 0 in missing cells: for choosing starts only
    gross: Array  # which rows of the sample are far beyond the rest in some column, or a stack
    has_gross: bool  # whether any row of the whole table is
    noise: Array  # (D,): the variance to which a cell is known
    boxes: Array  # (J, 2, D): where a background would spread outliers
    cautions: list[str]  # what the user should be warned of


def prepare(
    rows: Rows,
    K: int,
    rng: np.random.Generator,
    names: Sequence[str] | None = None,
    common_scale: bool = False,
    keep_constant: bool = False,
) -> Table:
    """Check and measure unscaled `rows` for a fit of at least K components."""
    census = take_census(rows, names)
    _refuse_unusable(census, K, names)
    columns = np.flatnonzero(census.high > census.low)
    cautions = [
        f"{column_name(column, names)} is constant, so it plays no part in the clusters."
        for column in np.flatnonzero(census.high == census.low)
    ]
    if keep_constant:
        columns = np.arange(len(census.low))
    low, high = census.low[columns], census.high[columns]

    X, weights = draw_pool(rows, census, rng)
    size = min(max(SAMPLE_ROWS, 200 * K), POOL_ROWS)
    whole = census.rows <= size
    if not whole:
        few = rng.choice(len(X), min(2000, len(X)), replace=False)
        rough = profile_columns(X[few][:, columns], weights[few], low, high)
        Z = filled(Scaling(columns, rough.centre, rough.scale), X)
        drawn, weights = thin(Z, weights, size, rng)
        X = X[drawn]
    X, weights = distinct(X, weights)
    if len(X) < K:
        cautions.append(
            f"Only {len(X)} distinct rows exist, so some of the {K} components will be empty."
        )

    profile = profile_columns(X[:, columns], weights, low, high)
    if len(X) <= K:  # each row can be a cluster, so nothing is gained by blurring them together
        profile = profile._replace(resolution=np.minimum(profile.resolution, profile.scale / 1000))
    scale = profile.scale
    if common_scale:
        scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
    scaling = Scaling(columns, profile.centre, scale)
    log_jacobian = -float(census.observed[columns] @ np.log(scale))
    rows = replace(rows, scaling=scaling, complete=census.missing == 0, log_jacobian=log_jacobian)
    sample = Rows(X, scaling, weights, rows.n_jobs, not np.isnan(X).any(), log_jacobian)
    Z = filled(scaling, X)
    beyond = _beyond(X[:, columns], profile) | stacks(weights, len(columns))[:, None]
    gross = np.any(beyond, axis=1)
    has_gross = bool(gross.any() or _beyond(np.array([low, high]), profile).any())
    noise = np.maximum((profile.resolution / scale) ** 2, 1e-30)
    boxes = boxes_for(profile, scaling, Z[gross], weights[gross], beyond[gross], noise)
    return Table(rows, census, sample, whole, Z, gross, has_gross, noise, boxes, cautions)


def _refuse_unusable(census: Census, K: int, names: Sequence[str] | None) -> None:
    if census.rows == 0:
        raise ValueError("Every sample_weight is zero, so there are no rows to fit.")
    if max(census.rows, census.weight) < K:
        raise ValueError(
            f"Cannot find {K} components in {census.rows} rows. Ask for fewer components."
        )
    for column in np.flatnonzero(census.observed == 0):
        raise ValueError(f"{column_name(column, names)} has no values. Leave it out.")
    half_range = census.high / 2 - census.low / 2
    if not half_range.any():
        count = "there is only 1 sample" if census.rows == 1 else "all rows are equal"
        raise ValueError(f"There is nothing to cluster: {count}.")
    for column in np.flatnonzero(
        (half_range > WIDEST) | (half_range > 0) & (half_range < NARROWEST)
    ):
        raise ValueError(
            f"{column_name(column, names)} runs from {census.low[column]:g} to "
            f"{census.high[column]:g}, so its variances "
            f"{'overflow' if half_range[column] > 1 else 'underflow'} float64. Rescale it."
        )


def filled(scaling: Scaling, X: Array) -> Array:
    """Scaled rows with 0, the centre, in missing cells."""
    Z = scaling.apply(X).clip(-1e100, 1e100)
    Z[np.isnan(Z)] = 0
    return Z


def _beyond(X: Array, profile: Profile) -> Array:
    return (profile.fence_low > X) | (profile.fence_high < X)
