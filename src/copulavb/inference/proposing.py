"""Propose candidates, from anything that can find a partition. None is rejected here."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
from numpy.random import Generator

from copulavb.arrays import Array
from copulavb.components.family import Family
from copulavb.components.posterior import first_posterior
from copulavb.data.table import Table
from copulavb.data.threads import at_once, unshared_property
from copulavb.inference.candidates import Candidate, joined, of_fit, of_partition
from copulavb.inference.margin_options import MarginOptions
from copulavb.inference.measures import measure_ahead
from copulavb.inference.optima import Optima
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.inference.plain import on_sample
from copulavb.inference.search import FEW, Search, Settings
from copulavb.inference.spaces import Space, main_of
from copulavb.inference.view import View, view_of
from copulavb.margins.choosing import Choices
from copulavb.margins.encoding import Margins

LADDER = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 26)  # the K that are tried when it is unknown
MOST_EIGENVECTORS = 40
FLOOR = 0.05  # of a column's variance within clusters
# Nats that the first search may leave to gain: for each number in up to so many columns, or in all.
# The other fits may leave twice as much.
ROUGH_TOL, COLUMNS, ROUGH = 2.5e-4, 8, 0.5
QUICK_PASSES = 40
SEEDED = 5  # clusters, past which a quick search starts from the first fit

Job = Callable[[Generator], Iterable[Candidate]]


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
        self._unparted = np.zeros(len(sample.weights), int)
        self._own = self._space("untransformed", self.margin_options.first())

    @unshared_property
    def optima(self) -> Optima:
        return Search(self._own.view, self.settings, self.rng).run()

    @unshared_property
    def first(self) -> Candidate:
        return of_fit(self._own, "search", self.optima.best)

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
        """In three rounds of jobs. Each has its own random numbers, so threads change nothing."""
        spaces, few = dict[str, Space](), self._ladder(0)
        _, early = self._at_once([lambda _: [self.first], partial(self._meanwhile, spaces, few)])
        first, late = self.first, [s for s in spaces.values() if not s.view.sample.complete]
        main = main_of(list(spaces.values()))
        late += [replace(main, name="fisher")] * (first.K > 1 and main.view.margins.D > 1)
        late = [replace(space, guess=first.labels) for space in late]
        spaces |= {space.name: space for space in late}
        first = self.first = replace(first, space=spaces[first.space.name])

        jobs: list[Job] = [
            partial(self._searched, space, method)
            for space in spaces.values()
            for method in self._methods(space, space.name == main.name)
        ]
        made = self._at_once([*jobs, *(partial(self._along, few, space) for space in late)])
        fits = [first, *chain(*made[: len(jobs)])]
        ladder = self._ladder(max(fit.K for fit in fits))
        last: list[Job] = [partial(self._along, ladder[len(few) :], s) for s in spaces.values()]
        if self.settings.K:  # one set of parts for each space that was searched
            last = [
                partial(self._parts, fit) for fit in {c.space.name: c for c in fits[::-1]}.values()
            ]
        else:
            last += [partial(self._joined, ladder, fit) for fit in fits]
        return [*fits, *early, *chain(*made[len(jobs) :], *self._at_once(last))]

    def _meanwhile(
        self, spaces: dict[str, Space], ladder: list[int], rng: Generator
    ) -> list[Candidate]:
        """What need not wait for the first fit, within whose clusters gaps are filled.

        That includes making the `spaces`.
        """
        spaces |= {space.name: space for space in self._spaces()}
        complete = [space for space in spaces.values() if space.view.sample.complete]
        candidates = [c for space in complete for c in self._along(ladder, space, rng)]
        if (main := main_of(list(spaces.values()))).view.sample.complete:
            measure_ahead(candidates, main)
        return candidates

    def _at_once(self, jobs: list[Job]) -> list[list[Candidate]]:
        seeds = self.rng.integers(2**63, size=len(jobs)).tolist()

        def run(job: Job, seed: int) -> list[Candidate]:
            return list(job(np.random.default_rng(seed)))

        return at_once(
            [partial(run, *both) for both in zip(jobs, seeds, strict=True)], self._own.n_jobs
        )

    def through(self, margins: Margins, labels: Array | None = None) -> Candidate:
        """One optimisation from the `labels`, or else one quick search.

        It leaves the other candidates' random numbers as they are.
        """
        space = self._space("other", margins)
        if labels is None:
            return next(self._searched(space, "moved", deepcopy(self.rng)))
        return self._optimised(space, self._guarded(space.view), labels, "once")

    def _space(self, name: str, margins: Margins, home: View | None = None) -> Space:
        return Space(name, view_of(self.sample, margins), self._unparted, home)

    def _spaces(self) -> Iterator[Space]:
        choices, margin_options, untransformed = self.choices, self.margin_options, self._own
        yield (main := untransformed)
        if margin_options.transforms:
            if (margins := margin_options.transformed()).cost > untransformed.view.margins.cost:
                yield (main := self._space("transformed", margins))
            if raw := margin_options.raw(main.view.margins):
                yield self._space("raw", raw)
        if totals := margin_options.totals():
            yield self._space("totals", totals)
        if choices.categories and len(choices.numeric) and not margin_options.named:
            yield self._space(
                "numbers", replace(main.view.margins, categories=(), others=()), main.view
            )

    def _methods(self, space: Space, main: bool) -> list[str]:
        """The quick searches in a space. Fisher's has none, since its cells are the main one's."""
        numbers, named = space.view.margins.D > 0, self.margin_options.named
        wanted = {
            "quick": space.name != self._own.name,
            "floored": main and numbers,
            "quick tied": self.settings.K and numbers and not named,
        }
        return [method for method in wanted if wanted[method] and not space.whitened]

    def _searched(self, space: Space, method: str, rng: Generator) -> Iterator[Candidate]:
        """It chooses its own K if that is unknown.

        It then makes no moves unless they are asked for, since the ladder and the joins reach each
        K anyway.
        """
        q, kinds, first = self.optima.q, self.settings.covariance_types, self.first
        view = _floored(space.view, first.inliers) if method == "floored" else space.view
        # Where shapes of their own do not pay, full components would find too few clusters.
        kind = q.family.covariance_type if q.K > 1 and not self.settings.K else kinds[0]
        settings = replace(
            self.settings,
            max_K=min(max(FEW, first.K) + 2, self.settings.max_K),
            covariance_types=(kinds[-1] if method == "quick tied" else kind,),
            df=self.settings.df or np.inf,
            stopping=self._loosely,
        )
        search = Search(view, settings, rng)
        search.guarded = replace(search.guarded, boxes=self._guarded(view).boxes)
        moving = bool(settings.K) or method == "moved"
        yield of_fit(space, method, search.quickly([first.inliers] * (q.K > SEEDED), moving).best)

    def _ladder(self, found: int) -> list[int]:
        """The K at which partitions are made, given the most that a search `found`."""
        K, rows = self.settings.K, len(self.sample.weights)
        top = K or min(max(8, 1.5 * found), self.settings.max_K, self.sample.weights.sum() / 4)
        return [k for k in ([K] if K else LADDER) if k <= min(top, rows) and (k > 1 or not K)]

    def _along(self, ladder: list[int], space: Space, rng: Generator) -> Iterator[Candidate]:
        view, given, kinds = space.view, bool(self.settings.K), self.settings.covariance_types
        full, tied = (view.family(kinds[i], self.settings.df or np.inf, True) for i in (0, -1))
        if 1 in ladder and space.name in ("untransformed", "transformed"):
            yield self._optimised(space, full, self._unparted, "one")
        few = [K for K in ladder if 1 < K <= MOST_EIGENVECTORS]
        for labels in space.partitions("spectral", few, 2 + given, rng):
            yield of_partition(space, "spectral", labels)
        for labels in space.partitions(
            "kmeans", [K for K in ladder if K > 1], 5 if given else 2, rng
        ):
            yield self._optimised(space, tied, labels, "tied")

    def _joined(self, ladder: list[int], fit: Candidate, _: Generator) -> Iterator[Candidate]:
        """Clusters of several components."""
        wanted = ladder if self.settings.K else {*ladder, fit.K - 1, fit.K - 2} - {1}
        return (c for c in joined(fit) if c.clusters.max() + 1 in wanted)

    def _parts(self, fit: Candidate, rng: Generator) -> Iterator[Candidate]:
        """With K given, the components that are joined come from a fit with 3 K."""
        space, K = fit.space, self.settings.K or 0
        if space.view.margins.D and 3 < 3 * K < len(self.sample.weights):
            (labels,) = space.partitions("kmeans", [3 * K], 1, rng)
            family = self._guarded(_floored(space.view, fit.inliers))
            yield from self._joined([K], self._optimised(space, family, labels, "parts"), rng)

    def _guarded(self, view: View) -> Family:
        """With a background also if the first fit has one."""
        family = view.family(self.settings.covariance_types[0], self.settings.df or np.inf, True)
        return replace(family, boxes=view.boxes) if self.optima.q.family.has_background else family

    @cached_property
    def _loosely(self) -> Stopping:
        """On all the rows."""
        total = self.sample.census.weight
        nats = 2 * max(rough_nats(self.choices), ROUGH * total / self.sample.weights.sum())
        return replace(self.settings.stopping, nats=nats)

    def _optimised(self, space: Space, family: Family, labels: Array, method: str) -> Candidate:
        """One optimisation from a partition."""
        view, stopping = space.view, on_sample(space.view, self._loosely)
        K, passes = (
            max(int(labels.max()) + 1, self.settings.K or 0),
            min(QUICK_PASSES, stopping.max_iter),
        )
        summary = view.summary(np.where(view.gross & ~view.gross.all(), -1, labels), K, family)
        goes_on = method == "tied" and 2 * passes < stopping.max_iter  # if it is chosen
        stopping = Stopping(passes, stopping.nats, scatters=not goes_on)
        start = Fit(first_posterior(family, summary, self.settings.a0))
        return of_fit(space, method, optimise(view.sample, start, stopping))


def rough_nats(choices: Choices) -> float:
    """Categories add nothing: classes that they do not support fade by small gains."""
    columns = min(max(len(choices.numeric), 2), COLUMNS)
    return max(ROUGH_TOL * choices.table.census.weight * columns, ROUGH)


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
