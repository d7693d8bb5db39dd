"""Propose candidates for rows with neighbours. None is rejected here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from copulavb.arrays import Array
from copulavb.components.passes import all_logits
from copulavb.components.posterior import Posterior
from copulavb.data.table import Table, prepare
from copulavb.data.threads import at_once
from copulavb.inference.clustering import choices_of, cluster
from copulavb.inference.found import Found
from copulavb.inference.margin_options import MarginOptions
from copulavb.inference.neighbours.patches import Patches
from copulavb.inference.neighbours.trials import Trials, trials_on
from copulavb.inference.optimising import Fit, hard_labels
from copulavb.inference.search import Settings
from copulavb.inference.view import view_of
from copulavb.margins.shifts import Adjustment
from copulavb.progress import report

LADDER = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15)  # the K that are tried when it is unknown
MANY = 60  # up to which one more K is sought in the averages
USUAL_K = 6  # at which tau is measured, if K is unknown
SLICES = 24
TRANSFORM_ROWS = 2000
PASSES, LEARNING_PASSES = 3, 7

# A method is: what is averaged, how far, how that is divided, and the components' covariance.
# Each kind of neighbours has some that always run, and more for when K is given.
IN_SPACE = (
    (
        "axes wide ward tied",
        "axes narrow ward full",
        "types narrow kmeans tied",
        "spread narrow ward full",
        "axes rows ward full",
    ),
    (
        "axes near ward tied",
        "axes narrow ward tied",
        "types wide kmeans tied",
        "axes narrow capped tied",
    ),
)
IN_TIME = (
    (
        "spread narrow ward full",
        "spread wide ward full",
        "spread wide kmeans full",
        "spread narrow kmeans full",
        "axes narrow ward tied",
        "types narrow kmeans full",
        "axes rows ward full",
    ),
    (
        "spread far kmeans full",
        "types wide kmeans full",
        "spread near ward full",
        "spread narrow ward full",
        "spread wide ward full",
    ),
)


class Task(NamedTuple):
    """What the user asked for."""

    declared: Mapping[int, str]
    settings: Settings
    rho: float | None  # None to choose it
    by_score: bool  # or else the best (25) wins


def margin_options_of(table: Table, task: Task, rng: np.random.Generator) -> MarginOptions:
    choices = choices_of(table, task.declared, task.settings)
    return MarginOptions(choices, choices.table.thinned(TRANSFORM_ROWS, rng), task.settings)


def _labels_of(found: Found) -> Array:
    labels = found.clusters[hard_labels(found.view.rows, found.q)[0]]
    return np.unique(labels, return_inverse=True)[1]


@dataclass(frozen=True)
class Version:
    """The rows of the search, as they are or after an adjustment."""

    adjustment: Adjustment | None
    patches: Patches
    table: Table
    task: Task
    rng: np.random.Generator

    @cached_property
    def alone(self) -> Found:
        declared, settings, _, by_score = self.task
        return cluster(self.table, declared, settings, by_score, deepcopy(self.rng))

    @cached_property
    def alone_as_labels(self) -> tuple[Array, str]:
        """Of each row, and the kind of covariance.

        The independent fit would go on slicing correlated noise for long, so it is first capped.
        """
        settings, found = self.task.settings, None
        if not settings.K and settings.max_K > SLICES:
            task = self.task._replace(settings=replace(settings, max_K=SLICES))
            found = replace(self, task=task).alone
            if found.q.K > SLICES - 4 and next(iter(self.spaces.values())).holds(_labels_of(found)):
                found = None
        found = found or self.alone
        return _labels_of(found), found.q.family.covariance_type

    @cached_property
    def margin_options(self) -> MarginOptions:
        return margin_options_of(self.table, self.task, deepcopy(self.rng))

    @cached_property
    def spaces(self) -> dict[str, Trials]:
        # At a dependence of 0, fits with the copula still show which version is right.
        rng, settings, rho = deepcopy(self.rng), self.task.settings, self.task.rho or None
        return {
            name: trials_on(self.patches, view_of(self.table, margins), settings, rho, rng)
            for name, margins in self.margin_options.contrasting().items()
        }

    def without(self, adjustment: Adjustment) -> "Version":
        patches, table = self.patches, self.table
        offsets = adjustment.offsets.values if adjustment.offsets else None
        X = adjustment.removed(offsets, patches.X, patches.groups, patches.positions)
        table = prepare(replace(table.rows, X=X), 1, deepcopy(self.rng), table.names, table.sampled)
        return Version(adjustment, patches._replace(X=X), table, self.task, self.rng)


@dataclass(frozen=True)
class Candidate:
    """What is kept of a rough fit: enough to judge it and to take it up again."""

    version: Version
    space: str
    method: str  # "alone" and "one" have no copula
    labels: Array  # numbered without gaps
    q: Posterior
    pseudo: float  # (25)
    unlinked: float  # (25) for the same components with independent labels
    entropy: float  # of a row's memberships, from 0 to 1
    tau: float = 1.0
    learned: bool = False  # whether lam was, with l as it is

    @property
    def trials(self) -> Trials:
        return self.version.spaces[self.space]

    @property
    def K(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def coupled(self) -> bool:
        return self.method not in ("alone", "one")


def proposed(versions: Sequence[Version]) -> list[Candidate]:
    return [c for version in versions for c in (*_uncoupled(version), *_coupled(version))]


def _uncoupled(version: Version) -> Iterator[Candidate]:
    alone, kind = version.alone_as_labels
    one = {} if version.task.settings.K or not alone.any() else {"one": 0 * alone}
    for method, labels in ({"alone": alone} | one).items():
        options = []
        for space, trials in version.spaces.items():
            q = trials.components(labels, labels.max() + 1, kind)
            score = trials.score_alone(q) + trials.log_jacobian
            r = softmax(all_logits(trials.near.rows, q.terms)[:, :-1], axis=1)
            given = labels, q, score, score, _entropy(r, trials.near.order)
            options.append(Candidate(version, space, method, *given))
        yield max(options, key=lambda c: c.pseudo)


def _coupled(version: Version) -> list[Candidate]:
    """Only the partitions draw random numbers, so the fits from them can run side by side."""
    spaces, settings, (alone, kind) = version.spaces, version.task.settings, version.alone_as_labels
    first = next(iter(spaces.values()))
    counts = [settings.K] if settings.K else _ladder(first, alone.max() + 1)
    always, more = IN_TIME if first.near.is_series else IN_SPACE
    methods: Sequence[str] = (*always, *more) if settings.K else always
    if version.adjustment and version.adjustment.trend:  # which is proposed only for clear rows
        methods = tuple(method for method in methods if "rows" in method)
    count = max(round(len(methods) * settings.effort * (2 if settings.K else 1)), 1)
    fits = {space: _fitter(version, space) for space in spaces}
    jobs = [
        partial(fit, method, alone, own)
        for fit in (fits.values() if alone.any() else ())
        for method, own in (("alone rows", kind), ("alone tidied", "tied"))
    ]
    from_alone = len(jobs)
    for number, method in enumerate(islice(cycle(methods), count)):
        report(f"Looking for {'states' if first.near.is_series else 'regions'}: {number + 1}")
        space = [*spaces][(number % len(methods) + number // len(methods)) % len(spaces)]
        what, reach, how, kind = method.split()
        for labels in spaces[space].averages.partitions(what, reach, how, counts):
            jobs.append(partial(fits[space], method, labels.astype(np.int16), kind))
    report(f"Fitting {len(jobs)} candidates")
    found = at_once(jobs, first.near.rows.n_jobs)
    return [c for i, c in enumerate(found) if i < from_alone or c.K > 1 or settings.K]


def _ladder(trials: Trials, found: int) -> list[int]:
    """With the K that the independent fit `found`, and any large one that stands out."""
    averages, most = trials.averages, min(trials.settings.max_K, max(trials.N // 10, 2))
    counts, top = {*LADDER, found}, min(MANY, most, trials.N // 50)
    if top > 9:
        counts.add(averages.clearest(9, top))
    return sorted(K for K in counts if 1 < K <= min(most, MANY))


def _fitter(version: Version, space: str) -> Callable[[str, Array, str], Candidate]:
    """Makes a candidate from a partition. All share one tau, so that they are smoothed alike."""
    trials = version.spaces[space]
    averages, K = trials.averages, trials.settings.K
    (usual,) = averages.partitions("columns", "narrow", "kmeans", [K or USUAL_K])
    shared = trials.tau(usual) if version.task.by_score else 1.0

    def fit(method: str, labels: Array, kind: str) -> Candidate:
        learned = "rows" in method or not version.task.by_score
        tau, labels = 1.0 if learned else shared, np.unique(labels, return_inverse=True)[1]
        q = trials.components(labels, K or max(labels.max() + 1, 2), kind)
        passes = LEARNING_PASSES if learned or trials.near.exact else PASSES
        fit = trials.optimised(trials.start(q, labels, tau, learned), passes)
        return replace(candidate_of(version, space, method, trials, fit), tau=tau, learned=learned)

    return fit


def candidate_of(version: Version, space: str, method: str, trials: Trials, fit: Fit) -> Candidate:
    pseudo, unlinked = np.add([trials.pseudo(fit), trials.score_alone(fit.q)], trials.log_jacobian)
    labels = np.unique(fit.copula.r.argmax(1), return_inverse=True)[1].astype(np.int16)
    given = pseudo, unlinked, _entropy(fit.copula.r, trials.near.order)
    return Candidate(version, space, method, labels, fit.q, *given)


def _entropy(r: Array, order: Array) -> float:
    return float(entr(r[order[:500]]).sum(1).mean() / np.log(max(r.shape[1], 2)))
