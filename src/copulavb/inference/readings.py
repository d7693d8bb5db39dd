"""The readings of a table: choices of margins, of resolution and of covariance type.

Within a reading the bound finds the best fit. It cannot tell which reading shows the clusters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from copulavb.arrays import Array
from copulavb.components.posterior import Posterior
from copulavb.data.table import Table
from copulavb.inference.anchors import ANCHOR_KINDS, Moves
from copulavb.inference.climbing import Fit, Stopping
from copulavb.inference.optima import WEIGHTLESS, Optima, merit, swamped
from copulavb.inference.partitions import hard_labels
from copulavb.inference.peaks import NOISE, SURE, peaks_of
from copulavb.inference.search import FEW, Search, Settings
from copulavb.inference.view import View, view_of
from copulavb.margins.choosing import Choices
from copulavb.margins.encoding import Margins

BLUR = 0.05  # of a column's variance within clusters
WIDE = 50  # columns, past which the mixture is fitted in leading directions
WIDEST = 2000  # for which full or tied covariances can be had by name
DIRECTIONS = 20  # if K is unknown
ENOUGH_ROWS = 80  # for each component, to show whether it fits them
QUICK_TOL = 1e-3  # nats a row, or one in all, that a later reading may leave to gain
FEW_ROWS = 100
FEWEST_PARTS = 12  # components that a later reading may use, however few the first one needed


@dataclass(frozen=True)
class Answer:
    """The best fit in one reading."""

    optima: Optima
    judge: View  # a larger sample through the same margins, on which peaks are found
    joined: bool  # whether components on one peak are one cluster
    blurred: bool = False
    held: bool = False  # whether it won because the model holds
    errors: float = NOISE  # by which a valley must be clear of chance

    @property
    def view(self) -> View:
        return self.optima.view

    @cached_property
    def clusters(self) -> Array:
        q = self.optima.q
        return peaks_of(self.judge, q, self.errors) if self.joined else np.arange(q.K)

    @cached_property
    def several(self) -> bool:
        """Whether there is surely more than one cluster."""
        return bool(self.clusters.any() and replace(self, errors=SURE).clusters.any())

    @cached_property
    def _assigned(self) -> tuple[Array, Array]:
        return hard_labels(self.view.sample, self.optima.q)

    @property
    def labels(self) -> Array:
        """The cluster of each row of the sample."""
        return self.clusters[self._assigned[0]]

    @property
    def components(self) -> Array:
        """The component of each, or -1 for an outlier."""
        return np.where(self._assigned[1], -1, self._assigned[0])

    @property
    def has_halo(self) -> bool:
        """Whether several narrow clusters lie inside wide ones, which then take their rims."""
        q, terms = self.optima.q, self.optima.q.terms
        Y = (q.m - q.m[:, None]).reshape(q.K, q.K, *q.family.blocks, 1)
        inside = ((terms.whitener[:, None] @ Y) ** 2).sum((2, 3, 4)) < q.D + 2
        narrower = terms.log_norm - terms.log_norm[:, None] > q.D * np.log(2)
        others = self.clusters != self.clusters[:, None]
        return bool((inside & narrower & others).any(0).sum() > 1)

    @property
    def bound(self) -> float:
        """In the user's units, and so comparable across margins."""
        return merit(self.optima.best) + self.view.sample_log_jacobian - self.view.margins.cost


class Readings:
    """Fits of the `small` sample. Peaks are sought in the `medium` one, if there is one."""

    def __init__(
        self,
        choices: Choices,
        small: Table,
        medium: Table | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.choices, self.small, self.medium = choices, small, medium
        self.settings, self.rng = settings, rng
        self.named = len(settings.covariance_types) == 1
        D, kind = len(choices.free), settings.covariance_types[0]
        self.wide = D > WIDE or max(len(small.X), 10) < D
        if self.named:
            self.wide = kind in ("full", "tied") and len(choices.numeric) > WIDEST
        self.wide |= not self.named and len(choices.numeric) > WIDEST
        # So few rows show their leading directions poorly, unless the clusters are very clear.
        self.few_rows = bool(self.wide and settings.K and not self.named) and len(small.X) < min(
            D, FEW_ROWS
        )
        # Round components need one unit for all columns, and a curve has none.
        self.bends = kind != "spherical" and D > 0

    def first(self) -> Answer:
        """By the whole search, through straight margins."""
        if self.wide:
            margins = self._projected(ranks=False)
        else:
            margins = self.choices.straight(self.settings.covariance_types[0] == "spherical")
        return self.answer(Search(view_of(self.small, margins), self.settings, self.rng).run())

    def every_column(self, first: Answer) -> Answer:
        """For `few_rows`, with diagonal components and no leading directions."""
        view = view_of(self.small, replace(first.view.margins, projection=None))
        settings = replace(self.settings, covariance_types=("diag",), df=self.settings.df or np.inf)
        return self.answer(Search(view, settings, self.rng).run())

    def carried_on(self, first: Answer) -> Answer:
        """The `first` answer of a smaller sample, searched on from on this one."""
        search = Search(first.view.on(self.small), self.settings, self.rng)
        optima = search.starting(Fit(first.optima.q))
        search.move(optima)
        return self.answer(optima)

    def bent_too(self, first: Answer) -> Iterator[Answer]:
        """By the whole search, through the maps for one cluster and for the `first` answer's."""
        for labels in (
            (0 * first.components, first.components) if self.bends and not self.wide else ()
        ):
            if (margins := self._bent(labels)).cost:
                yield self.answer(
                    Search(view_of(self.small, margins), self.settings, self.rng).run()
                )

    def answer(self, optima: Optima, like: Answer | None = None, blurred: bool = False) -> Answer:
        judge = like.judge if like else optima.view.on(self.medium or self.small)
        # Components that ran out hold several clusters each, so valleys between them say nothing.
        joined = bool(self.medium) and not self.settings.K and self.settings.max_K > optima.q.K
        return Answer(optima, judge, joined, blurred)

    def _quick(
        self,
        first: Answer,
        view: View,
        kind: str = "",
        like: Answer | None = None,
        blurred: bool = False,
    ) -> Answer:
        """A Gaussian fit by a quick search. It starts afresh, or its vote would be no new one."""
        settings, clusters = self.settings, first.clusters.max() + 1
        settings = replace(
            settings,
            max_K=min(max(FEWEST_PARTS, clusters + 2), settings.max_K),
            covariance_types=(kind or self._usual(first),),
            df=settings.df or np.inf,
        )
        table, weights = view.table, view.sample.weights
        nats = max(QUICK_TOL * table.census.weight, table.census.weight / weights.sum())
        search = Search(
            view, replace(settings, stopping=replace(settings.stopping, nats=nats)), self.rng
        )
        if first.optima.q.family.has_background:
            search.guarded = replace(search.guarded, boxes=view.boxes)
        # A quick search is too weak for many clusters.
        seeds = [np.where(first.components < 0, -1, first.labels)] if clusters > FEW else []
        if not settings.K and kind == "diag":  # its parts are to be joined anyway
            seeds.append(search.starts.partition(min(settings.max_K, len(weights)), 5))
        elif not settings.K and blurred and like:
            seeds = [like.components]
        return self.answer(search.quickly(seeds, moves=kind != "diag"), like, blurred)

    def _usual(self, first: Answer) -> str:
        """Where shapes of their own do not pay, full components would find too few clusters."""
        q = first.optima.q
        follows = q.K > 1 and not self.settings.K
        return q.family.covariance_type if follows else self.settings.covariance_types[0]

    def as_one(self, first: Answer) -> Iterator[Answer]:
        """Through the maps that suit the table as a whole, if any column wants one."""
        if self.bends and (margins := self._bent(0 * first.labels)).cost > first.view.margins.cost:
            yield self._quick(first, view_of(self.small, margins))

    def others(self, first: Answer, mapped: list[Answer]) -> Iterator[Answer]:
        """With a resolution, and with other covariance types."""
        q, settings = first.optima.q, self.settings
        plain = (self._usual(first), settings.df or np.inf)
        same = (q.family.covariance_type, q.family.df) == plain and max(
            FEWEST_PARTS, first.clusters.max() + 3
        ) >= q.K
        yield (straight := first if same else self._quick(first, first.view, like=first))
        for base in [straight, *mapped] if q.D else ():
            blurred = _blurred(base)
            yield (answer := self._quick(first, blurred, "", base, True))
            if self.wide:  # among leading directions, clusters differ most in their shapes
                continue
            # If blur leaves no clusters, diagonal components would only cut it into slices.
            if not self.named and answer.optima.q.K > 1:
                yield self._quick(first, blurred, "diag", base, True)
            if not self.named and settings.K:  # with K free, it spends components on any shape
                yield self._quick(first, base.view, "tied", base)

    def refined(self, answer: Answer) -> Iterator[Answer]:
        """From the same clusters, with the maps that suit them, if any column wants one."""
        labels = np.where(answer.components < 0, -1, answer.labels)
        if self.bends and not self.wide and (margins := self._bent(labels)).cost:
            search = Search(view_of(self.small, margins), self.settings, self.rng)
            optima = search.from_partition(labels)
            search.adapt(optima)
            if not self.settings.K:
                search.move(optima, effort=1 / ANCHOR_KINDS)
            yield self.answer(optima)

    def holds(self, answer: Answer) -> bool:
        """Whether the model holds: each cluster is one component, and the rows ask for no more.

        With K unknown they have all that they ask for, but blurring them must not take any away.
        """
        q = answer.optima.q
        if q.K == 1:
            return True
        if q.summary.count.sum() < ENOUGH_ROWS * q.K or answer.has_halo:
            return False
        if not self.settings.K:
            if answer.clusters.max() + 1 < q.K:
                return False
            view = _blurred(answer)
            search = Search(view, self.settings, self.rng)
            optima = search.starting(
                Fit(Posterior(replace(q.family, blur=view.blur), q.prior, q.summary)),
                Stopping(8, 1.0),
            )
            search.move(optima, effort=1 / ANCHOR_KINDS)
            return optima.q.K == q.K and not swamped(optima.q)
        search = Search(answer.view, replace(self.settings, K=None), self.rng)
        optima = Optima(answer.view, answer.optima.best, search.stopping, keep_K=False)
        splits = (m for m in Moves(answer.view, q, self.rng, {}).ranked(2, 1, lambda split: True))
        return not any(
            optima.offer(move.apply(q)).objective > answer.optima.best.objective + WEIGHTLESS
            for move in splits
            if len(move.old) == 1
        )

    def _bent(self, labels: Array) -> Margins:
        return self._projected(ranks=True) if self.wide else self.choices.bent(self.small, labels)

    def _projected(self, ranks: bool) -> Margins:
        K = self.settings.K
        # A cluster needs about five rows for each direction in which it has a shape.
        rows = len(self.small.X)
        most = min(2 * K + 4, max(K, rows // (5 * K)), WIDE) if K else min(rows // 10, DIRECTIONS)
        return self.choices.projected(self.small, max(most, 2), ranks)


def _blurred(answer: Answer) -> View:
    """By a share of each cell's variance within clusters, with the farthest rows drawn in."""
    view, inside = answer.view, (answer.components >= 0) & ~answer.view.gross
    inside |= not inside.any()
    Z, labels = view.Z[inside, : view.margins.D], answer.labels[inside]
    weights = view.sample.weights[inside]
    members = (labels == np.unique(labels)[:, None]) * weights
    squares = (Z - (members > 0).T @ (members @ Z / members.sum(1, keepdims=True))) ** 2
    within = weights @ np.minimum(squares, np.quantile(squares, 0.95, axis=0)) / weights.sum()
    return replace(view, blur=view.blur + BLUR * within)
