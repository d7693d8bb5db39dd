"""Columns whose values are only names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from copulavb.arrays import Array
from copulavb.data.compact import Matrix, columns_of
from copulavb.margins.maps import SINGLE

MOST_PAIRS = 3000  # of columns, that are searched for one that follows from the other


@dataclass(frozen=True)
class Category:
    column: int
    values: Array  # its levels, in rising order; for text, their numbers in the vocabulary
    shares: Array  # of the rows
    # Of columns that encode one choice, one-hot, each is asked only if those before said no.
    follows: bool = False
    derived: bool = False  # from another column, so that it has nothing to add to the clusters
    source: int | None = None  # that column. Where it is empty, the category speaks for it
    codes: tuple[float, ...] = ()  # values that mean "no answer"


def level_numbers(categories: Sequence[Category], X: Matrix, out: Array) -> None:
    """Set `out`, (n, C), to each cell's place among all levels, or NaN if it tells nothing."""
    first, answered = 0, np.zeros(len(out), bool)
    cells = columns_of(X, [d for c in categories for d in (c.column, c.source) if d is not None])
    for c, category in enumerate(categories):
        x, values = cells[category.column], category.values
        place = np.searchsorted((values[1:] + values[:-1]) / 2, x)
        known = np.abs(values[place] - x) <= SINGLE * np.abs(x)
        answered &= category.follows
        speaks = (
            not category.derived if category.source is None else np.isnan(cells[category.source])
        )
        out[:, c] = np.where(known & ~answered & speaks, first + place, np.nan)
        answered |= known & (place == len(values) - 1)
        first += len(values)


def ticks_of(categories: Sequence[Category], X: Matrix) -> Array:
    """(n, L): whether each cell has each level of its category, or NaN if it has none of them."""
    plain = [replace(category, follows=False) for category in underived(categories)]
    level_numbers(plain, X, numbers := np.empty((X.shape[0], len(plain))))
    owners = np.arange(len(plain)).repeat([len(category.values) for category in plain])
    numbers = numbers[:, owners]
    return np.where(np.isnan(numbers), np.nan, numbers == np.arange(len(owners)))


def underived(categories: Sequence[Category]) -> tuple[Category, ...]:
    return tuple(replace(category, derived=False, source=None) for category in categories)


def by_category(categories: Sequence[Category], values: Array) -> list[Array]:
    """Split the last axis, which runs over all levels."""
    ends = np.cumsum([len(category.values) for category in categories], dtype=int)
    return np.split(values, ends, axis=-1)[:-1]


def put_levels(categories: Sequence[Category], places: Array, X: Array) -> None:
    """Fill the empty cells of X with the levels at `places`, (n, C), within each category."""
    starts = [c for c, category in enumerate(categories) if not category.follows]
    for start, end in zip(starts, [*starts[1:], len(categories)], strict=False):
        group = list(enumerate(categories))[start:end]
        answered = np.any([X[:, c.column] == c.values[-1] for _, c in group], axis=0)
        for c, category in group:
            x = X[:, category.column]
            np.copyto(x, category.values[places[:, c] * ~answered], where=np.isnan(x))
            answered |= x == category.values[-1]


def with_one_hot_sets(categories: Sequence[Category], X: Array, weights: Array) -> list[Category]:
    """Put together yes/no columns that never say yes together, though they often would by chance.

    Taken as independent, such columns would make a cluster of each choice.
    """
    sets: list[tuple[list[Category], Array]] = []
    for category in categories:
        yes = (X[:, category.column] == category.values[-1]) & (len(category.values) == 2)
        for members, answered in reversed(sets):
            by_chance = (weights @ yes) * (weights @ answered) / weights.sum()
            if by_chance > (5 if members is sets[-1][0] else 15) and not (yes & answered).any():
                asked = np.array([weights @ (~yes & ~answered), weights @ yes]) + 0.01
                members.append(replace(category, shares=asked / asked.sum(), follows=True))
                answered |= yes
                break
        else:
            sets.append(([category], yes))
    return [category for members, _ in sets for category in members]


def with_derived(categories: Sequence[Category], X: Array, numeric: Array) -> list[Category]:
    """Mark each category that follows from one other column, as a state does from a city.

    It would be counted twice, and each of its levels would become a cluster.
    """
    categories, X = list(categories), X[:: 1 + len(X) // 2000]
    if not len(numeric) or len(categories) * (len(categories) + len(numeric)) > MOST_PAIRS:
        return categories
    sources = [*numeric.tolist(), *(c.column for c in categories)]
    orders = {d: np.argsort(X[:, d])[: (~np.isnan(X[:, d])).sum()] for d in sources}
    for i, category in reversed(list(enumerate(categories))):
        for d, order in orders.items():
            order = order[~np.isnan(X[order, category.column])]
            levels, changes = X[order, category.column], np.diff(X[order, category.column]) != 0
            if (
                d == category.column
                or not changes.any()
                or (np.diff(X[order, d])[changes] == 0).any()
            ):
                continue
            count = np.unique(levels, return_counts=True)[1]
            bands = d not in numeric or changes.sum() == len(count) - 1
            if bands and count.sum() - count.max() >= 10 and count.mean() >= 5:
                categories[i] = replace(category, derived=True, source=d)
                del orders[category.column]
                break
    return categories
