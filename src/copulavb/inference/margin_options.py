"""The margins through which a sample can be read, for what the user asked."""

import numpy as np

from copulavb.data.compact import is_compact
from copulavb.data.table import Table
from copulavb.inference.search import Settings
from copulavb.margins.choosing import Choices
from copulavb.margins.encoding import Margins
from copulavb.margins.wide import Projector, are_counts

WIDE = 50  # columns, past which the mixture is fitted in leading directions
WIDEST = 2000  # for which full or tied covariances can be had by name
DIRECTIONS = 20  # if K is unknown


class MarginOptions:
    def __init__(
        self, choices: Choices, sample: Table, settings: Settings, by_score: bool = False
    ) -> None:
        self.choices, self.sample = choices, sample
        (kind, *others), K, rows = settings.covariance_types, settings.K, len(sample.weights)
        self.named, self.round, D = not others, kind == "spherical", len(choices.free)
        if self.named and len(choices.numeric) > WIDEST and kind in ("full", "tied"):
            raise ValueError(
                f"A {kind} covariance is for at most {WIDEST:,} columns, and X has "
                f"{len(choices.numeric):,}. Use 'diag', or leave covariance_type out."
            )
        self.wide = len(choices.numeric) > WIDEST and not self.named
        self.wide |= not self.named and (D > WIDE or max(rows, 10) < D)
        # A cluster needs about five rows for each direction in which it has a shape.
        most = min(2 * K + 4, max(K, rows // (5 * K)), WIDE) if K else min(rows // 10, DIRECTIONS)
        self._projected = Projector(choices, sample, max(most, 2)).margins
        # Round components need one unit for all columns, and a curve has none.
        self.transforms = not self.round and D > 0
        # Where most counts are 0, a row's total decides which are not, and a column's own range or
        # ranks make the rarest as loud as any. Such spaces would only mislead the score.
        self.by_totals = by_score and self.wide and is_compact(sample.cells) and are_counts(choices)
        self.transforms &= not self.by_totals

    def first(self) -> Margins:
        """Those through which the whole search is made."""
        return self._projected("totals") if self.by_totals else self.untransformed()

    def untransformed(self) -> Margins:
        return self._projected("ranges") if self.wide else self.choices.untransformed(self.round)

    def transformed(self) -> Margins:
        """With the curves that suit one cluster."""
        if self.wide:
            return self._projected("ranks")
        return self.choices.transformed(self.sample, np.zeros(len(self.sample.weights), int))

    def raw(self, main: Margins) -> Margins | None:
        if not self.wide:
            raw = self.choices.raw(main)  # in which categories may be numbers again
            return raw if raw and (self.named or raw.D <= WIDE) else None
        return self._projected("raw") if main.with_atoms else None

    def totals(self) -> Margins | None:
        """None if they are the `first`, if rows have none, or if a covariance was named."""
        further = not (self.named or self.by_totals) and are_counts(self.choices)
        return self._projected("totals") if further else None

    def contrasting(self) -> dict[str, Margins]:
        """Two that lie far apart: the numbers as they are, and with every guess and curve."""
        if not self.transforms:
            return {"linear": self.untransformed()}
        linear, transformed = (
            self._projected("raw") if self.wide else self.choices.linear(),
            self.transformed(),
        )
        differs = transformed.cost > linear.cost or (not self.wide and self.choices.guesses)
        return {"linear": linear} | ({"transformed": transformed} if differs else {})
