"""Format 3 is format 2 with more fields, whose defaults are what format 2 meant, and with atoms."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from copulavb.arrays import Array
from copulavb.model import format_2


class Map(Struct, omit_defaults=True):
    column: int
    centre: float
    scale: float
    kind: str = "linear"
    x: Array = field(default_factory=lambda: np.empty(0))
    g: Array = field(default_factory=lambda: np.empty(0))
    step: float = 0.0
    below: tuple[float, ...] = ()
    above: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()
    atoms: tuple[tuple[float, float], ...] = ()
    shares: tuple[float, ...] = ()
    turn: float = 0.0
    cut: float = 0.0
    least: float = -np.inf
    most: float = np.inf
    unit: float = 0.0
    origin: float = 0.0


class Category(format_2.Category):
    source: int | None = None


class Margins(format_2.Margins):
    maps: list[Map]  # type: ignore[assignment]
    categories: list[Category] = field(default_factory=list)  # type: ignore[assignment]
    total: float = 0.0


class Levels(format_2.Levels):
    even: float = 0.0


class Family(format_2.Family):
    levels: Levels


class Terms(format_2.Terms):
    family: Family


class Factors(Struct):
    deviations: Array
    axes: Array
    variances: Array
    df: float


class Mixture(format_2.Mixture):
    margins: Margins
    branches: list[Terms]  # type: ignore[assignment]
    factors: Factors | None = None


class Adjustment(format_2.Adjustment):
    margins: Margins


class Dependence(format_2.Dependence):
    adjustment: Adjustment | None = None
    tempered: bool = True


class Alternative(format_2.Alternative):
    probability: float = np.nan


class Domain(Struct):
    column: int
    listed: Array
    least: float
    most: float
    scale: float
    novelty: float


class Support(Struct):
    domains: list[Domain] = []


class Weighting(Struct):
    kind: str | None = None
    unit: float = 1.0
    effect: float = 1.0


class Model(format_2.Model):
    labelling: Mixture
    density: Mixture
    alternatives: dict[int, Alternative]  # type: ignore[assignment]
    dependence: Dependence | None
    support: Support = field(default_factory=Support)
    weighting: Weighting = field(default_factory=Weighting)


class File(format_2.File):
    model: Model


def with_atoms(model: format_2.Model) -> None:
    """A value that format 2 set `aside` becomes an atom, with one probability in all clusters."""
    adjustment = model.dependence and model.dependence.adjustment
    owners: list[Any] = [model.labelling, model.density, adjustment]
    for owner in filter(None, owners):
        maps: list[Any] = owner.margins.maps
        for i, m in ((i, m) for i, m in enumerate(maps) if m.aside):
            (value, share), fields = m.aside, msgspec.structs.asdict(m)
            del fields["aside"]
            maps[i] = Map(**fields, atoms=((value, value),))
            if owner is model.density:
                maps[i].shares = share, 1 - share
                for terms in model.density.branches:
                    _add_levels(terms, np.array(maps[i].shares))


def _add_levels(terms: format_2.Terms, shares: Array) -> None:
    levels = terms.family.levels
    levels.category = np.append(levels.category, [levels.category.max(initial=-1) + 1] * 2)
    levels.shares = np.append(levels.shares, shares)
    terms.log_levels = np.c_[terms.log_levels, np.tile(np.log(shares), (len(terms.means), 1))]
