"""The offsets of groups, and the trend, that may be worth removing from the rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr

from copulavb.arrays import Array
from copulavb.data.frames import Blocks
from copulavb.data.layout import Layout, first_of_each, sums_by_group
from copulavb.data.rows import Batch, Rows, sides_at
from copulavb.data.shards import apportioned
from copulavb.data.spread import spread_of
from copulavb.data.table import Table
from copulavb.data.threads import at_once
from copulavb.inference.kmeans import kmeans
from copulavb.inference.margin_options import DIRECTIONS, WIDE
from copulavb.inference.neighbours.links import Links, Shard
from copulavb.inference.neighbours.pilot import Pilot, Sample, offsets_given, pilot_of
from copulavb.margins.choosing import Choices
from copulavb.margins.encoding import Margins
from copulavb.margins.shifts import Adjustment, Offsets, Trend
from copulavb.margins.wide import Projector

SAMPLE_ROWS, SAMPLE_GROUPS = 2000, 60
MOST_ROWS = 200_000  # from which offsets are finally estimated
SIZES = (1, 2, 3, 4, 6, 8)  # of the pilot models
STEPS = 3  # of averaging, which shows clusters that single rows hide
CLEAR = 10.0  # nats that offsets must gain, and two more for each column
LEAST_TREND = 0.05  # nats a row that a trend must gain
CLEAR_CUT = 0.2  # of their labels' entropy, that rows may leave once a trend is removed


def adjustments_for(
    table: Table, declared: Mapping[int, str], links: Links, K: int | None, rng: np.random.Generator
) -> list[Adjustment]:
    """The offsets, if they pay, and then a trend beside them, if it does."""
    small, layout = table.thinned(SAMPLE_ROWS, rng), links.shards.layout
    choices = Choices(small, declared, rounded=True)
    if not len(choices.numeric):
        return []
    if len(choices.numeric) > WIDE:
        options = [Projector(choices, small, DIRECTIONS).margins()]
    else:
        options = [choices.untransformed(False)]
        if layout.grouped and (table.census.low[choices.numeric] >= 0).any():
            options.append(
                choices.transformed(small, np.zeros(len(small.X), int))
            )  # batches multiply
    options = [replace(m, categories=(), others=()) for m in options]
    margins = options[0]
    if options[-1].cost > margins.cost:
        ((X, _, groups),) = _some_groups(links, [None] * len(links.shards))
        margins = max(options, key=lambda m: _bound_through(m, X, groups, rng))
    cells = links.keep(partial(_cells, margins))

    placed = layout.positions is not None and layout.positions.shape[1] <= 3
    sizes = apportioned(SAMPLE_ROWS, links.outline.rows)
    jobs: list[Callable[[], Any]] = [  # so that no worker is waited for
        lambda: _offsets(links, cells, K, rng) if layout.grouped else None,
        lambda: links.fetch(_first_rows, cells, sizes) if placed else None,
    ]
    offsets, drawn = at_once(jobs, table.rows.n_jobs)
    found = [Adjustment(margins, offsets, None)] if offsets else []
    if drawn and (trend := _trend(drawn, links.shards.firsts, offsets, K, rng)):
        found.append(Adjustment(margins, offsets, trend))
    return found


def shifted(rows: Rows, adjustment: Adjustment, offsets: Array | None, layout: Layout) -> Rows:
    """Without each group's `offsets`, and without the trend if there are positions."""
    sides, remove = layout.sides, partial(adjustment.removed, offsets)
    if adjustment.margins.projection and type(rows) is Rows:  # a dense copy may not fit

        def some(index: Any) -> Array:
            return remove(rows.X[index], **sides_at(sides, index))

        return replace(rows, X=Blocks(rows.X.shape, some))

    def visit(batch: Batch) -> Array:
        return remove(batch.X, **batch.sides)

    return replace(rows, X=replace(rows, sides=sides).collect(visit, 30 * rows.X.shape[1]))


def cells_of(margins: Margins, rows: Rows) -> Array:
    """(N, D), with gross cells taken as missing."""
    Y = rows.collect(lambda batch: margins.cells(batch.X), 20 * rows.X.shape[1])
    few = Y[:: 1 + len(Y) // 20_000]
    Y[spread_of(few, np.ones(len(few))).beyond(Y)] = np.nan
    return Y


def _cells(margins: Margins, shard: Shard) -> Array:
    return cells_of(margins, shard.rows)


def _averaged(steps: int, shard: Shard, Y: Array) -> Array:
    return shard.graph.averaged_seen(Y, steps)


def _taken(shard: Shard, Y: Array | None, index: Array) -> Sample:
    """Some rows of Y, or else of X."""
    weights = np.ones(len(index)) if shard.rows.weights is None else shard.rows.weights[index]
    return Sample(
        shard.values(index) if Y is None else Y[index], weights, shard.layout.groups[index]
    )


def _as_one(samples: Sequence[Sample], firsts: Any) -> Sample:
    """With a mean weight of 1, and the groups that it has numbered from 0."""
    Y, weights, groups = map(np.concatenate, zip(*samples, strict=True))
    groups = groups + np.repeat(firsts[: len(samples)], [len(sample.Y) for sample in samples])
    return Sample(Y, weights / weights.mean(), np.unique(groups, return_inverse=True)[1])


def _some_groups(links: Links, *versions: list) -> list[Sample]:
    """One sample of each version of the cells, with several rows from each group that it has."""
    N, groups = links.outline.rows.sum(), links.outline.groups
    count = min(max(SAMPLE_GROUPS, SAMPLE_ROWS * groups.sum() // N), groups.sum())
    draw = partial(_first_groups, -(-SAMPLE_ROWS // count))
    drawn = links.fetch(draw, apportioned(count, groups), *versions)
    return [_as_one(samples, links.shards.firsts) for samples in zip(*drawn, strict=True)]


def _first_groups(each: int, shard: Shard, count: int, *versions: Array | None) -> list[Sample]:
    groups, order = shard.layout.groups, shard.weighty
    present, first = np.unique(groups[order], return_index=True)
    some = order[np.isin(groups[order], present[np.argsort(first)[:count]])]
    index = first_of_each(groups, some, each)
    return [_taken(shard, Y, index) for Y in versions]


def _centred(sample: Sample) -> Array:
    Y, w, groups = sample
    return (
        Y - (sums_by_group(groups, w, np.nan_to_num(Y)) / np.bincount(groups, w)[:, None])[groups]
    )


def _bound_through(margins: Margins, X: Array, groups: Array, rng: np.random.Generator) -> float:
    """Of a pilot model with offsets, in the user's units."""
    sample = Sample(margins.cells(X).clip(-1e3, 1e3), np.ones(len(X)), groups)
    fit = _best(sample, _centred(sample), {max(SIZES)}, rng, offsets=True)
    return fit.bound + float(margins.log_jacobian(X).sum()) - margins.cost


def _best(
    sample: Sample,
    points: Array,
    sizes: set[int],
    rng: np.random.Generator,
    offsets: bool = False,
) -> Pilot:
    points = np.nan_to_num(points)
    starts = (kmeans(points, sample.weights, K, rng) for K in sorted(sizes))
    return max((pilot_of(sample, s, offsets) for s in starts), key=lambda s: s.bound)


def _offsets(links: Links, cells: list, K: int | None, rng: np.random.Generator) -> Offsets | None:
    """Offsets must beat a mixture that has as many more components as there are groups.

    So groups that merely hold different clusters keep them. Averages over neighbours are tried
    too.
    """
    G, sizes, found, most = len(links.shards.group_sizes), {*SIZES, K or 1}, None, 0.0
    versions = {0: cells}
    if links.outline.linked:
        versions[STEPS] = links.keep(partial(_averaged, STEPS), cells)
    samples = _some_groups(links, *versions.values())
    for (steps, seen), (Y, w, g) in zip(versions.items(), samples, strict=True):
        worth = min(links.outline.rows.sum() / len(Y) / (1 + links.outline.degree * steps), 1)
        sample = Sample(Y, worth * w, g)
        plain = _best(sample, Y, sizes | {max(sizes) + min(G - 1, max(SIZES))}, rng)
        fits = (_best(sample, points, sizes, rng, True) for points in (Y, _centred(sample)))
        fit = max(fits, key=lambda s: s.bound)
        gain = fit.bound - plain.bound
        if gain > CLEAR + 2 * Y.shape[1] and gain / worth > most:
            most, rest = gain / worth, (fit.lam / worth, fit.prior / worth, steps)
            found, chosen = Offsets(fit.offsets, fit.means, fit.whitener, *rest), seen
    if found is None:
        return None
    estimate = partial(_own_offsets, found, max(MOST_ROWS // G, 100))
    return replace(found, values=np.concatenate(links.fetch(estimate, chosen)))


def _own_offsets(model: Offsets, each: int, shard: Shard, Y: Array) -> Array:
    """Of a shard's groups, from up to `each` rows of each."""
    groups, order = shard.layout.groups, shard.weighty
    values = np.zeros((groups.max() + 1, Y.shape[1]))
    if len(order):
        sample = _taken(shard, Y, first_of_each(groups, order, each))
        values[np.unique(sample.groups)] = offsets_given(model, _as_one([sample], [0]))
    return values


def _first_rows(shard: Shard, Y: Array, count: int) -> tuple[Sample, Array, Array]:
    """With their positions, and the range of all the shard's positions."""
    positions, index = shard.layout.positions, shard.weighty[:count]
    assert positions is not None
    return _taken(shard, Y, index), positions[index], np.array([positions.min(0), positions.max(0)])


def _trend(
    drawn: list, firsts: Array, offsets: Offsets | None, K: int | None, rng: np.random.Generator
) -> Trend | None:
    """One that pays, and that leaves clear clusters. Layers may pass too: the score decides."""
    samples, places, corners = zip(*drawn, strict=True)
    if offsets:
        pairs = zip(samples, firsts, strict=False)
        samples = tuple(s._replace(Y=s.Y - offsets.values[first + s.groups]) for s, first in pairs)
    sample, positions = _as_one(samples, firsts), np.concatenate(places)
    n, P = positions.shape
    degree = 3 if P < 3 else 2
    count = math.comb(P + degree, degree) - 1
    if n < 10 * count:
        return None
    box = np.array([np.min(corners, axis=(0, 1)), np.max(corners, axis=(0, 1))])
    trend = Trend(box, degree, np.zeros(count), np.empty(0))
    trend = replace(trend, centre=trend.basis(positions).mean(0))
    basis, Y, fits = trend.basis(positions), np.nan_to_num(sample.Y), []
    for terms in (basis, basis[:, :P]):  # a cubic can follow the regions too
        level = Y - terms @ np.linalg.lstsq(terms, Y)[0]
        for size in [K] if K else SIZES[1:]:
            fits.append(pilot_of(sample, kmeans(level, sample.weights, size, rng), False, basis))
    fit = max(fits, key=lambda s: s.bound - n * s.entropy)  # slices of a cluster overlap
    if fit.entropy > CLEAR_CUT * entr(fit.r.mean(0)).sum() - 1e-3:
        return None
    plain = max(
        _best(sample, sample.Y, {len(fit.means)}, rng),
        pilot_of(sample, fit.r.argmax(1), False),
        key=lambda s: s.bound,
    )
    pays = fit.bound - plain.bound > LEAST_TREND * n
    return replace(trend, coefficients=fit.trend) if pays else None
