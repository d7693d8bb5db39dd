"""The part of a fitted model that comes from a fit with neighbours."""

import dataclasses

from copulavb.arrays import Array
from copulavb.labels.field import Field
from copulavb.labels.prototypes import Prototypes


@dataclasses.dataclass(frozen=True)
class Coupling:
    dependence: float = 0.0  # rho. At 0 the model is the independent fit, and the rest is unset
    pseudo_likelihood: float = 0.0  # (9), in the user's units
    scores: Array | None = None  # after each round: the bound if there is one, or else (9)
    score_by_k: dict[int, float] = dataclasses.field(default_factory=dict)  # of the search's starts
    offsets: Array | None = None  # (K,): w of (7)
    n_neighbors: int | None = None
    in_features: bool = False  # whether the rows' own values are their positions
    field: Field | None = None
    prototypes: Prototypes | None = None
