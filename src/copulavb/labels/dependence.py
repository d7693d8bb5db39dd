"""What a fit with neighbours or groups keeps, beside its components."""

import dataclasses

from copulavb.arrays import Array
from copulavb.labels.discriminant import Discriminant
from copulavb.labels.field import Field
from copulavb.labels.prototypes import Prototypes
from copulavb.labels.shares import Shares
from copulavb.margins.shifts import Adjustment


@dataclasses.dataclass(frozen=True)
class Dependence:
    rho: float = 0.0  # at 0 the labels of neighbours are independent
    scores: Array | None = None  # after each pass: the bound if there is one, or else (9)
    score_by_k: dict[int, float] = dataclasses.field(default_factory=dict)  # each K's best (9)
    offsets: Array | None = None  # (K,): w of (7)
    n_neighbors: int | None = None
    in_features: bool = False  # whether the rows' own values are their positions
    field: Field | None = None
    prototypes: Prototypes | None = None
    table: Array | None = None  # (K + 1, K): the transitions of (15), then a fresh draw's shares
    tau: float = 1.0  # so many rows are worth one, (13)
    n_positions: int | None = None  # the columns of `coords`
    group_names: tuple[str, ...] = ()
    adjustment: Adjustment | None = None
    discriminant: Discriminant | None = None
    shares: Shares | None = None
    tempered: bool = True  # whether tau discounts the evidence, beside widening the intervals

    @property
    def divisor(self) -> float:
        return self.tau if self.tempered else 1.0

    @property
    def in_time(self) -> bool:
        """Whether the fit was to a series, as a hidden Markov model."""
        return self.n_positions == 1 and self.field is None and not self.in_features
