"""Which components lie on one peak of the rows' density.

The bound counts Gaussians, and a curved, skewed or flat cluster takes several. Two groups are one
cluster if their rows show no valley on the line that parts them best.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import dense, diagonal
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary
from copulavb.inference.partitions import hard_labels
from copulavb.inference.view import View

LEVEL = 0.85  # a valley that stays above this share of the lower peak is none
NOISE = 0.8  # as is one that is within so many standard errors of it
SURE = 2.0  # the same, for whether there is any valley at all
PLAIN = 3.0  # a valley of so many standard errors counts, however shallow
CLEAR = 3.0  # a gap between means that is plain to see, over the sum of the two deviations
SMOOTHING = 0.35  # of the rows' density, in deviations
RIDGE = 0.01  # of each variance, or the thinnest direction would decide the line
MOST_COLUMNS = 100  # for which the line allows for correlations
SMALL = 0.05  # of the other group
_RANGE = -2, 3  # along the line, on which the two means are 0 and 1
_PLACES = np.linspace(-0.3, 1.3, 33)
_SQUARES = (np.linspace(*_RANGE, 401)[1::2, None] - _PLACES) ** 2


class _Group(NamedTuple):
    rows: Array
    weight: float
    mean: Array
    covariance: Array  # (D, D), or (D,) for many columns


def peaks_of(view: View, q: Posterior, errors: float = NOISE) -> Array:
    """The peak of each component, (K,)."""
    peak = np.arange(q.K)
    if q.K == 1 or not q.D:
        return peak
    labels, outlying = hard_labels(view.sample, q)
    points, weights = _filled(view, q, labels), view.sample.weights

    def group(rows: Array) -> _Group:
        share = weights[rows] / weights[rows].sum()
        mean = share @ points[rows]
        Y = points[rows] - mean
        return _Group(
            rows,
            weights[rows].sum(),
            mean,
            (Y.T * share) @ Y if len(mean) <= MOST_COLUMNS else share @ Y**2,
        )

    def valleys(k: int, others: list[int]) -> dict[tuple[int, int], float]:
        """For the pairs that have none, how readily they are joined."""
        a, rest = groups[k], [groups[j] for j in others]
        found = {}
        for j, b, line, deviations in zip(others, rest, *_lines(a, rest), strict=True):
            sizes = np.array([a.weight, b.weight])
            if _gap(sizes, deviations) < CLEAR:
                rows = np.append(a.rows, b.rows)
                along = (points[rows] - a.mean) @ line
                count = np.histogram(along, len(_SQUARES), _RANGE, weights=weights[rows])[0]
                # Any thin tail has gaps by chance.
                doubt = errors * (3 if sizes.min() < SMALL * sizes.max() else 1)
                if (level := _level(count, sizes, deviations, doubt)) >= 1:
                    found[j, k] = level + deviations.sum() / 30
        return found

    members = (np.flatnonzero((labels == k) & ~outlying) for k in range(q.K))
    groups = {k: group(rows) for k, rows in enumerate(members) if len(rows)}
    for k in set(range(q.K)) - set(groups) if groups else ():  # it is nowhere the most probable
        peak[k] = min(groups, key=lambda j: np.linalg.norm(q.m[j] - q.m[k]))
    levels: dict[tuple[int, int], float] = {}
    for k in groups:
        levels |= valleys(k, [j for j in groups if j < k])
    while levels:
        j, k = max(levels, key=levels.__getitem__)
        peak[peak == j] = k
        groups[k] = group(np.append(groups.pop(j).rows, groups[k].rows))
        touched = {m for pair in levels if j in pair or k in pair for m in pair} - {j, k}
        levels = {pair: level for pair, level in levels.items() if j not in pair and k not in pair}
        # The tip of a curved cluster lies far from the whole, though it touched a part.
        levels |= {(m, k): 0.0 for m in touched if groups[m].weight < SMALL * groups[k].weight}
        levels |= valleys(k, [other for other in groups if other != k])
    return np.unique(peak, return_inverse=True)[1]


def _level(count: Array, sizes: Array, deviations: Array, errors: float) -> float:
    """How level the density is between two groups: below 1, it has a valley.

    Gaussians side by side always have one, so a flat cluster is told from two by whether its
    valley is half as deep as theirs would be.
    """

    def lower_peak(density: Array) -> Array:
        return np.minimum(
            np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
        )

    width = SMOOTHING * deviations.mean()
    density = count @ np.exp(-_SQUARES / (2 * width**2)) + 1e-300
    widths = np.hypot(deviations, width)
    theirs = np.exp(-(((_PLACES[:, None] - [0, 1]) / widths) ** 2) / 2) @ (sizes / widths) + 1e-300
    least, top = min(LEVEL, (1 + (theirs / lower_peak(theirs)).min()) / 2), lower_peak(density)
    noise = np.sqrt((top + density) / np.sqrt(2))
    deep = np.maximum(density / top / least, np.minimum((density + errors * noise) / top, 1))
    plain = (density + max(errors, PLAIN) * noise < top).any()
    return 0.0 if plain else float(deep.min())


def _gap(sizes: Array, deviations: Array) -> float:
    """The smaller counts as no narrower than the larger, or a few rows in a tail would pass."""
    return float(1 / np.maximum(deviations, deviations[sizes.argmax()]).sum())


def _filled(view: View, q: Posterior, labels: Array) -> Array:
    """The scattered points, with each missing cell drawn from its row's component."""
    points = view.scattered
    rows, holes = np.nonzero(np.isnan(points)) if not view.sample.complete else ((), ())
    if len(rows):
        points, deviations = (
            points.copy(),
            np.sqrt(diagonal(q.covariances.copy())).reshape(q.K, q.D),
        )
        noise = np.random.default_rng(0).standard_normal(len(rows))
        points[rows, holes] = q.m[labels[rows], holes] + noise * deviations[labels[rows], holes]
    return points


def _lines(a: _Group, others: list[_Group]) -> tuple[Array, Array]:
    """Fisher's direction from `a` to each other group, and the two deviations along it."""
    if not others:
        return np.empty(0), np.empty(0)
    shift = np.array([b.mean for b in others]) - a.mean
    own = np.array([b.covariance for b in others])
    both = own + a.covariance
    if a.covariance.ndim == 1:
        lines = shift / (both + 1e-12)
        variances = (lines**2 * own).sum(1), lines**2 @ a.covariance
    else:
        diagonal(both)[...] = (1 + RIDGE) * diagonal(both) + 1e-12
        lines = np.linalg.solve(both, shift[..., None])[..., 0]
        variances = (
            np.einsum("kd,kde,ke->k", lines, own, lines),
            (lines @ a.covariance * lines).sum(1),
        )
    length = (lines * shift).sum(1, keepdims=True) + 1e-300
    deviations = np.sqrt(np.abs(variances[::-1])).T / length
    return lines / length, deviations.clip(1e-12, 1e12)


def clearly_apart(pair: Summary, gap: float = CLEAR) -> bool:
    """Whether two components have such a gap between them."""
    if not pair.mean.shape[1] or pair.count.min() < 1:
        return False
    blocks = pair.scatter / pair.mass[:, None, None, None]
    covariances = dense(blocks) if blocks.shape[1] == 1 else blocks.reshape(2, -1)
    a, b = (
        _Group(pair.count, 0.0, *moments) for moments in zip(pair.mean, covariances, strict=True)
    )
    return _gap(pair.count, _lines(a, [b])[1][0]) > gap


def all_apart(summary: Summary) -> bool:
    """Whether every component has several rows, and a gap to each other that is nearly plain."""
    pairs = (summary.take(pair) for pair in combinations(range(len(summary.count)), 2))
    return summary.count.min() > 3 and all(clearly_apart(pair, CLEAR - 1) for pair in pairs)
