"""The maps that a column may get, and the choice among them by (6).

A new margin is one more entry in `candidates`: its name and its knots.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.margins.columns import Column
from copulavb.margins.maps import TRANSFORM_COST, Encoder, Map

BEND = 0.1  # the most by which log g' changes at a knot
SHIFTS = np.geomspace(0.003, 8, 9)  # c, in standard deviations


def identity(column: Column) -> Map:
    if column.ranked:  # the distances between codes mean nothing
        return column.by_rank(np.arange(len(column.values) - 1.0))
    if not (any(column.censored) or column.heaps):
        return column.base
    ends = column.values[[0, -1]]
    return column.mapped(column.base.kind, ends, ends - ends[0])


def normal_scores(column: Column) -> Map:
    return column.by_rank(ndtri(column.shares[:-1]))


def arcsinh(column: Column, ion: float) -> Map:
    """For amounts that are often 0: linear up to c, and logarithmic beyond.

    The zeros then stay beside the small amounts, from which (6) would part them. If their spread
    shows the size of an `ion`, c is five of those, as in mass cytometry. Else it is a quartile.
    """
    values, positive, c = column.values, column.values > 0, 5 * ion
    if not ion:
        if positive.sum() < 20:
            return column.base
        weights = column.weights[positive]
        c, top = np.quantile(values[positive], [0.25, 0.95], weights=weights, method="inverted_cdf")
        if top < 5 * c:
            return column.base
    low, high = np.arcsinh(values[[0, -1]] / c)
    g = np.linspace(low, high, min(int((high - low) / BEND), 200) + 3)
    return replace(column.base, kind="skewed", x=c * np.sinh(g), g=g)


def candidates(column: Column, low: float, high: float, lean: float, skewed: bool) -> Iterator[Map]:
    """Maps that stretch an end of the ordinary values: the low one if `lean` is positive."""
    if column.ranked and not skewed:
        yield normal_scores(column)
        return
    values, step = column.values, column.base.step
    inside = values[(values >= low) & (values <= high)]
    if len(inside) < 4 or column.base.turn:
        return
    deciles = values[np.searchsorted(column.shares, [0.1, 0.9])].clip(low, high)
    deviation = (deciles[1] - deciles[0]) / 2.56 or (high - low) / 6
    low, high = low - step / 2, high + step / 2
    near, far = (1.0, 0.0) if lean > 0 else (0.0, 1.0)
    # Below the gaps among the last few values, (6) would gain without limit from those alone.
    gaps = (inside[3] - inside[0]) / 3, (inside[-1] - inside[-4]) / 3
    # Where a tenth of the rows crowd against the end, it needs stretching further.
    crowd = (deciles[0] - low if lean > 0 else high - deciles[1]) / deviation
    finer = crowd * np.array([1e-6, 1e-3, 1]) if 0 < crowd < 0.01 else SHIFTS[:0]
    for weights, power, shifts in (
        ((near, far), 0.0, np.append(finer, SHIFTS)),
        ((near, far), 0.06, finer[:2]),
        ((near, far), 0.12, finer[:2]),
        ((near, far), 0.25, np.append(finer[:1], SHIFTS[:3:2])),
        ((near, far), 0.5, SHIFTS[:3:2]),
        ((1.0, 1.0), 0.0, SHIFTS[3:6]),  # both ends, as for a proportion
    ):
        least = max(weights[0] * gaps[0], weights[1] * gaps[1]) / 2
        for c in sorted({max(deviation * shift, least) for shift in shifts.tolist()}):
            ends = (low if weights[0] else values[0]), (high if weights[1] else values[-1])
            yield column.mapped("skewed", *_stretched(*ends, c, power, *weights))


@kernel
def _stretched(
    low: float, high: float, c: float, power: float, left: float, right: float
) -> tuple[Array, Array]:
    """Knots of left B(x - low) - right B(high - x), for Box and Cox's B(1 + distance / c)."""
    reach = math.log1p((high - low) / c / (left + right))
    count, kept = int(min(reach * (1 - power) / BEND, 200.0)) + 3, 0
    x, g = np.zeros(2 * count), np.zeros(2 * count)
    # Up from the low end, then up to the high one
    for i in range(0 if left else count - 1, 2 * count - 1 if right else count):
        falling = i >= count - 1 and right > 0
        distance = c * math.expm1((2 * count - 2 - i if falling else i) * (reach / (count - 1)))
        x[kept] = low + (high - low - distance if falling else distance)
        for weight, gap in ((left, x[kept] - low), (-right, high - x[kept])):
            logarithm = math.log1p(max(gap, 0.0) / c) if weight else 0.0
            g[kept] += weight * (math.expm1(power * logarithm) if power else logarithm)
        if kept and x[kept] <= x[kept - 1]:
            g[kept] = 0.0
        else:
            kept += 1
    return x[:kept], g[:kept]


def best_map(column: Column, x: Array, weights: Array, labels: Array, insist: bool) -> Map:
    """The map under which these cells are most probable, if each cluster's are normal.

    Gross cells take no part. With `insist`, the identity is the last resort.
    """
    ends = column.ordinary
    keep = (x >= ends[0]) & (x <= ends[1]) & (labels >= 0)
    if column.base.holes:
        keep &= column.base.atom_of(x) == len(column.base.atoms)
    if keep.sum() < 8:
        return identity(column)
    x, members = x[keep], (labels[keep] == np.unique(labels[keep])[:, None]) * weights[keep]
    count = members.sum(1, keepdims=True)

    def centred(cells: Array) -> Array:
        cells = cells - cells[0]
        return cells - (members > 0).T @ (members @ cells / count)

    lean = weights[keep] @ (centred(x[:, None])[:, 0] / (ends[1] - ends[0] or 1)) ** 3
    maps = [identity(column), *candidates(column, *ends, float(lean), insist)]
    X = np.zeros((len(x), 1))
    X[:, 0] = x
    encoder = Encoder(maps)
    encoder.records["column"] = 0
    cells = encoder.cells(X)
    squares = members @ (centred(cells.mean) ** 2 + cells.variance)
    # A few rows' worth of the common variance keeps a small cluster from deciding.
    variances = (squares + 5 * squares.sum(0) / count.sum()) / (count + 5)
    bounds = weights[keep] @ cells.log_jacobian - (count * np.log(variances + 1e-300)).sum(0) / 2
    bounds[0] += -1e300 if insist else TRANSFORM_COST
    return maps[bounds.argmax()]
