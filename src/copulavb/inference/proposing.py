"""Propose candidates, from anything that can find a partition. None is rejected here."""

from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.posterior import first_posterior
from copulavb.data.table import Table
from copulavb.inference.candidates import Candidate, joined, of_fit, of_partition
from copulavb.inference.margin_options import MarginOptions
from copulavb.inference.optimising import Fit, optimise
from copulavb.inference.search import FEW, Search, Settings
from copulavb.inference.spaces import Space, main_of
from copulavb.inference.view import View, view_of
from copulavb.margins.choosing import Choices
from copulavb.margins.encoding import Margins

LADDER = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 26)  # the K that are tried when it is unknown
MOST_EIGENVECTORS = 40
FLOOR = 0.05  # of a column's variance within clusters
QUICK_TOL = 1e-3  # nats a row, or one in all, that all fits but the first may leave to gain
QUICK_PASSES = 40


class Proposer:
    """Candidates for one sample. The first is the whole search's, through untransformed margins."""

    def __init__(
        self,
        choices: Choices,
        sample: Table,
        settings: Settings,
        rng: np.random.Generator,
        by_score: bool = False,
    ) -> None:
        self.choices, self.sample, self.settings, self.rng = choices, sample, settings, rng
        self.margin_options = MarginOptions(choices, sample, settings, by_score)
        rows = len(sample.weights)
        view = view_of(sample, self.margin_options.first())
        self.optima = Search(view, settings, rng).run()
        first = of_fit(
            Space("untransformed", view, np.zeros(rows, int)), "search", self.optima.best
        )
        self.first = replace(first, space=replace(first.space, guess=first.labels))

    def by_bound(self) -> Iterator[Candidate]:
        """The whole search, also through the maps for one cluster and for the first fit's."""
        yield self.first
        if self.margin_options.transforms and not self.margin_options.wide:
            for labels in (np.minimum(self.first.inliers, 0), self.first.inliers):
                if (margins := self.choices.transformed(self.sample, labels)).cost:
                    space = self._space("transformed", margins)
                    yield of_fit(
                        space, "search", Search(space.view, self.settings, self.rng).run().best
                    )

    def widely(self) -> list[Candidate]:
        spaces, candidates = list(self._spaces()), list[Candidate]()
        searched = [list(self._searched(space, space is main_of(spaces))) for space in spaces]
        ladder = self._ladder(max(fit.K for fits in searched for fit in fits))
        for space, fits in zip(spaces, searched, strict=True):
            candidates += [*fits, *self._along(ladder, space), *self._joined(ladder, space, fits)]
        return candidates

    def through(self, margins: Margins, labels: Array | None = None) -> Candidate:
        """One optimisation from the `labels`, or else one quick search.

        It leaves the other candidates' random numbers as they are.
        """
        aside, space = copy(self), self._space("other", margins)
        aside.rng = deepcopy(self.rng)
        if labels is None:
            return aside._quick(space, space.view, "quick")
        return aside._optimised(space, space.view, labels, "once")

    def _space(self, name: str, margins: Margins, home: View | None = None) -> Space:
        return Space(name, view_of(self.sample, margins), self.first.labels, home)

    def _spaces(self) -> Iterator[Space]:
        choices, margin_options, untransformed = self.choices, self.margin_options, self.first.space
        yield (main := untransformed)
        if margin_options.transforms:
            if (margins := margin_options.transformed()).cost > untransformed.view.margins.cost:
                yield (main := self._space("transformed", margins))
            if raw := margin_options.raw(main.view.margins):
                yield self._space("raw", raw)
        if self.first.K > 1 and main.view.margins.D > 1:
            yield replace(main, name="fisher")
        if totals := margin_options.totals():
            yield self._space("totals", totals)
        if choices.categories and len(choices.numeric) and not margin_options.named:
            yield self._space(
                "numbers", replace(main.view.margins, categories=(), others=()), main.view
            )

    def _searched(self, space: Space, main: bool) -> Iterator[Candidate]:
        """Fits that make moves, and so choose their own K if it is unknown."""
        if space.whitened:  # its cells are the main space's
            return
        view, own = space.view, self.first
        yield (own := own if space is own.space else self._quick(space, view, "quick"))
        if main and view.margins.D:
            yield self._quick(space, _floored(view, own.inliers), "floored")
        if self.settings.K and view.margins.D and not self.margin_options.named:
            yield self._quick(space, view, "quick tied")

    def _ladder(self, found: int) -> list[int]:
        """The K at which partitions are made, given the most that a search `found`."""
        K, rows = self.settings.K, len(self.sample.weights)
        top = K or min(max(8, 1.5 * found), self.settings.max_K, self.sample.weights.sum() / 4)
        return [k for k in ([K] if K else LADDER) if 1 < k <= min(top, rows)]

    def _along(self, ladder: list[int], space: Space) -> Iterator[Candidate]:
        view, given = space.view, bool(self.settings.K)
        if not given and space.name in ("untransformed", "transformed"):
            yield self._optimised(space, view, 0 * space.guess, "one")
        few = [K for K in ladder if K <= MOST_EIGENVECTORS]
        for labels in space.partitions("spectral", few, 2 + given, self.rng):
            yield of_partition(space, "spectral", labels)
        for labels in space.partitions("kmeans", ladder, 5 if given else 2, self.rng):
            yield self._optimised(space, view, labels, "tied")

    def _joined(
        self, ladder: list[int], space: Space, fits: list[Candidate]
    ) -> Iterator[Candidate]:
        """Clusters of several components. With K given, they come from a fit with 3 K."""
        if K := self.settings.K:
            if not (fits and space.view.margins.D and 3 < 3 * K < len(self.sample.weights)):
                return
            (labels,) = space.partitions("kmeans", [3 * K], 1, self.rng)
            fits = [self._optimised(space, _floored(space.view, fits[0].inliers), labels, "parts")]
        for fit in fits:
            wanted = ladder if K else {*ladder, fit.K - 1, fit.K - 2} - {1}
            yield from (c for c in joined(fit) if c.clusters.max() + 1 in wanted)

    def _search(self, view: View, kind: str) -> Search:
        """For Gaussians, to a loose tolerance."""
        settings, total = self.settings, view.table.census.weight
        nats = max(QUICK_TOL * total, total / view.sample.weights.sum())
        settings = replace(
            settings,
            max_K=min(max(FEW, self.first.K) + 2, settings.max_K),
            covariance_types=(kind,),
            df=settings.df or np.inf,
            stopping=replace(settings.stopping, nats=nats),
        )
        search = Search(view, settings, self.rng)
        if self.optima.q.family.has_background:
            search.guarded = replace(search.guarded, boxes=view.boxes)
        return search

    def _quick(self, space: Space, view: View, method: str) -> Candidate:
        """It starts afresh, unless clusters are too many for that."""
        q, kinds = self.optima.q, self.settings.covariance_types
        # Where shapes of their own do not pay, full components would find too few clusters.
        kind = q.family.covariance_type if q.K > 1 and not self.settings.K else kinds[0]
        search = self._search(view, kinds[-1] if method == "quick tied" else kind)
        return of_fit(space, method, search.quickly([self.first.inliers] * (q.K > FEW)).best)

    def _optimised(self, space: Space, view: View, labels: Array, method: str) -> Candidate:
        """One optimisation from a partition."""
        search = self._search(view, self.settings.covariance_types[-1 if method == "tied" else 0])
        family, K = search.guarded, max(int(labels.max()) + 1, self.settings.K or 0)
        summary = view.summary(np.where(view.gross & ~view.gross.all(), -1, labels), K, family)
        start = Fit(first_posterior(family, summary, self.settings.a0))
        passes = min(QUICK_PASSES, search.stopping.max_iter)
        goes_on = method == "tied" and 2 * passes < search.stopping.max_iter  # if it is chosen
        stopping = replace(search.stopping, max_iter=passes, scatters=not goes_on)
        return of_fit(space, method, optimise(view.sample, start, stopping))


def _floored(view: View, labels: Array) -> View:
    """With a share of each cell's variance within clusters added to it, the farthest rows aside."""
    inside = (labels >= 0) & ~view.gross
    inside |= not inside.any()
    Z, labels = view.Z[inside, : view.margins.D], labels[inside]
    weights = view.sample.weights[inside]
    members = (labels == np.unique(labels)[:, None]) * weights
    squares = (Z - (members > 0).T @ (members @ Z / members.sum(1, keepdims=True))) ** 2
    within = weights @ np.minimum(squares, np.quantile(squares, 0.95, axis=0)) / weights.sum()
    return replace(view, floor=view.floor + FLOOR * within)
