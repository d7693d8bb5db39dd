"""Format 3 is format 2 with three more fields, whose defaults are what format 2 meant."""

import numpy as np

from copulavb.model import format_2


class Margins(format_2.Margins):
    total: float = 0.0


class Levels(format_2.Levels):
    even: float = 0.0


class Family(format_2.Family):
    levels: Levels


class Terms(format_2.Terms):
    family: Family


class Mixture(format_2.Mixture):
    margins: Margins
    branches: list[Terms]  # type: ignore[assignment]


class Adjustment(format_2.Adjustment):
    margins: Margins


class Dependence(format_2.Dependence):
    adjustment: Adjustment | None = None


class Alternative(format_2.Alternative):
    probability: float = np.nan


class Model(format_2.Model):
    labelling: Mixture
    density: Mixture
    alternatives: dict[int, Alternative]  # type: ignore[assignment]
    dependence: Dependence | None


class File(format_2.File):
    model: Model
