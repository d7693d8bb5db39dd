"""The search for the maximum of the likelihood, for several K and covariance types at once.

It uses the starts and moves of the Bayesian search. Besides, the models start each other.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from copulavb.arrays import Array
from copulavb.components.covariance import diagonal
from copulavb.components.family import Family
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.components.summary import Summary, side_by_side
from copulavb.inference.anchors import ANCHOR_KINDS, Estimates, Moves
from copulavb.inference.optimising import Fit, Stopping, hard_labels, optimise, start_under
from copulavb.inference.partitions import key_of
from copulavb.inference.starts import KINDS, Starts
from copulavb.inference.view import View
from copulavb.labels.prior import LabelPrior
from copulavb.progress import report
from copulavb.wording import counted

ROUGH, FINE = 0.1, 1e-4  # nats left to gain, in a start and in a maximum that may be the best
NEAR = 1.0  # nats below the best, within which a rough maximum may yet be the best
RANDOM_STARTS = 12  # where there are categories or counts, whose maxima distances tell little of
MANY = 8  # families, which start each other so well that each needs a third of the starts
FEW_ROWS, THIN = 4, 0.01  # for each dimension and one more; a variance over the pooled one


class Model(NamedTuple):
    view: View
    family: Family


def refuse_too_few(model: Model, K: int) -> None:
    (view, family), census = model, model.view.table.census
    each = 1 + view.margins.D + len(family.levels.shares) - len(family.levels.firsts)
    p = K * (each + len(view.margins.others)) - 1 + family.covariance.n_parameters(K)
    if p >= (cells := census.observed[view.table.varying].sum()):
        raise ValueError(
            f"{counted(census.rows, 'row')} with {cells:,.0f} values are too few for the {p:,} "
            f"parameters of {counted(K, 'cluster')}. Ask for fewer, or a simpler covariance_type."
        )


def start_of(family: Family, summary: Summary) -> Posterior:
    return first_posterior(family, _softened(summary), None)


def _softened(summary: Summary) -> Summary:
    """Each component gets a trace of all rows, or a level that it lacks could never return."""
    sums = (own + own.mean(0) / 1000 if own.size else own for own in summary.arrays[4:])
    return summary.like([*summary.arrays[:4], *sums])


class Partition:
    """A start that several families share."""

    def __init__(self, labels: Array, K: int) -> None:
        self.labels, self.K, self.key = labels, K, key_of(labels)
        self._summaries: dict[tuple, Summary] = {}

    def summary(self, model: Model) -> Summary:
        view, family = model
        if (
            key := (id(view), family.covariance.blocks, family.floor.tobytes())
        ) not in self._summaries:
            self._summaries[key] = _softened(view.summary(self.labels, self.K, family))
        return self._summaries[key]


def collapsed(q: Posterior) -> bool:
    """Whether a component is empty, or owes its likelihood to a few rows or to ties: (32)."""
    count, covariance = q.summary.count, q.family.covariance
    if count.min() < 0.5 or not q.D or q.K == 1:
        return bool(count.min() < 0.5)
    d, own, pooled = covariance.blocks[1], q.gaussian.covariances, q.summary.merged()
    few = count < FEW_ROWS * (d + 1)
    if "V" in covariance.code and few.any():
        whitener = np.linalg.inv(np.linalg.cholesky(np.tensordot(q.weights, own, 1)))
        thin = np.linalg.eigvalsh(whitener @ own[few] @ whitener.mT).min() < THIN
        if thin or count.min() < d + 2.5:
            return True
    # Under a common volume a variance stays above the floor, though the rows' own is at it.
    own = q.summary.scatter / count[:, None, None, None] if covariance.code[1] == "V" else own
    both = np.concatenate([pooled.scatter / pooled.count[0], own])
    diagonal(both)[...] -= 1.05 * np.maximum(covariance.floor, 1e-14).reshape(covariance.blocks)
    flat = ((both if d == 1 else np.linalg.eigvalsh(both)) <= 0).reshape(len(both), -1).sum(1)
    return bool(flat[1:].max() > flat[0])


class Maxima:
    """Those that were found for one K and one family."""

    def __init__(self, model: Model, K: int, prior: LabelPrior, max_iter: int) -> None:
        self.model, self.K, self.prior = model, K, prior
        self.stopping, self.fits = Stopping(max_iter, ROUGH), list[Fit]()
        self._tried: set[int] = set()
        self.needed = -np.inf  # a start is given up if it will not reach this

    @property
    def best(self) -> float:
        return self.fits[0].objective if self.fits else -np.inf

    def offer(self, start: Summary) -> bool:
        """Optimise for as long as it might matter. True if the result is clearly the best."""
        (view, family), before = self.model, self.best
        least = max(before - NEAR, self.needed)
        with suppress(np.linalg.LinAlgError):  # which is a collapse
            q, stopping = (
                first_posterior(family, start, None),
                Stopping(self.stopping.max_iter, ROUGH, least),
            )
            fit = optimise(view.sample, start_under(self.prior, view.sample, q), stopping)
            if (
                not fit.abandoned
                and fit.objective > least
                and abs(fit.objective - before) > ROUGH / 10
            ):
                self._enter(fit)
        return self.best > before + 2 * ROUGH

    def _enter(self, fit: Fit) -> None:
        if not collapsed(fit.q):
            self.fits = sorted([*self.fits, fit], key=lambda fit: -fit.objective)

    def offer_all(self, partitions: Iterable[Partition]) -> None:
        """But for those that were tried."""
        for partition in partitions:
            if partition.key not in self._tried:
                self._tried.add(partition.key)
                self.offer(partition.summary(self.model))

    def move(self, rng: np.random.Generator) -> None:
        """Splits and merges from the best, until none of the promising ones wins."""
        estimates: Estimates = {}
        while self.fits and self.K > 2:
            q = self.fits[0].q
            with suppress(np.linalg.LinAlgError):
                ranked = Moves(self.model.view, q, rng, estimates).ranked(ANCHOR_KINDS, None)
                if any(self.offer(move.applied(q.summary)) for move in ranked):
                    continue
            return

    def grow(self, fewer: Posterior, rng: np.random.Generator, crowd: Array | None) -> None:
        """From a fit with one component fewer: split each of its own, or give a crowd its own."""
        view, family = self.model
        if crowd is not None and family.covariance.code[0] == "V":
            self.offer(_softened(side_by_side([fewer.summary, view.summary(crowd, 1, family)])))
        with suppress(np.linalg.LinAlgError):
            for split in Moves(self.model.view, fewer, rng, {}).splits(0):
                self.offer(split.applied(fewer.summary))

    def search(self, fewer: Posterior, rng: np.random.Generator) -> None:
        """All that `best_fits` does for one family."""
        view = self.model.view
        starts = _partitions(Starts(view, rng), self.model, self.K, rng)
        self.offer_all(Partition(labels, self.K) for labels in starts)
        self.grow(fewer, rng, _crowd(view))
        self.move(rng)
        self.finished()

    def partition(self) -> Partition:
        return Partition(hard_labels(self.model.view.sample, self.fits[0].q)[0], self.K)

    def finished(self) -> Fit | None:
        """The best once all that are near it have converged. None if every one collapses."""
        rough, self.fits, seen = self.fits, [], list[Array]()
        for fit in rough:
            shares = np.sort(fit.q.weights)
            if fit.objective < self.best - NEAR or any(abs(shares - s).max() < 0.005 for s in seen):
                continue
            with suppress(np.linalg.LinAlgError):
                stopping = replace(self.stopping, nats=FINE)
                self._enter(optimise(self.model.view.sample, Fit(*fit[:2]), stopping))
            seen.append(shares)
        return self.fits[0] if self.fits else None


def best_fits(
    models: Mapping[str, Model],
    counts: Sequence[int],
    prior: LabelPrior,
    max_iter: int,
    rng: np.random.Generator,
    share: float = 1.0,
) -> dict[tuple[int, str], Fit | None]:
    """On the sample, by K and covariance type. This is that `share` of the user's wait."""
    view = min((model.view for model in models.values()), key=_has_common_scale)
    starts, found = Starts(view, rng), dict[tuple[int, str], Fit | None]()
    many, crowd = len(models) >= MANY, _crowd(view)
    searched = sorted({*counts, *(K - 1 for K in counts if K > 1)})  # each grows from the last
    for K in searched:
        report(
            f"Searching with {counted(K, 'cluster')}",
            share * sum(k * k for k in searched if k < K) / sum(k * k for k in searched),
        )
        maxima = {kind: Maxima(model, K, prior, max_iter) for kind, model in models.items()}
        first = next(iter(models.values()))
        partitions = [Partition(labels, K) for labels in _partitions(starts, first, K, rng)]
        for number, (kind, own) in enumerate(maxima.items()):
            own.offer_all(partitions[number % 3 :: 3] if many else partitions)
            if fewer := found.get((K - 1, kind)):
                own.grow(fewer.q, rng, crowd)
            if not own.fits:
                own.offer_all(partitions)
            if not many:
                own.move(rng)
        shared = [own.partition() for own in maxima.values() if own.fits and len(models) > 1 < K]
        for kind, own in maxima.items():
            own.offer_all(shared)
            found[K, kind] = own.finished()
    return {key: fit for key, fit in found.items() if key[0] in counts}


def _crowd(view: View) -> Array | None:
    """Labels of 0 for the most crowded neighbourhood, and -1 for the rest.

    A small, tight component could hold those rows, and no split of a wide one would find it.
    """
    Z, weights = view.Z[:, : view.margins.D], view.sample.weights
    size, labels = max(FEW_ROWS * (Z.shape[1] + 1), len(Z) // 40), np.full(len(Z), -1)
    if not Z.size or len(Z) < 4 * size:
        return None
    distances = cdist(Z[:: 1 + len(Z) // 300], Z)
    near = np.argpartition(distances, size, axis=1)[:, :size]
    reach = np.take_along_axis(distances, near, 1).max(1)
    labels[near[(reach / weights[near].sum(1) ** (1 / Z.shape[1])).argmin()]] = 0
    return labels


def _has_common_scale(view: View) -> bool:
    return len({m.scale for m in view.margins.maps}) == 1


def _partitions(starts: Starts, model: Model, K: int, rng: np.random.Generator) -> Iterator[Array]:
    n, discrete = len(model.view.Z), model.family.others or len(model.family.levels.shares)
    for number in range(len(KINDS) if K > 1 else 1):
        yield np.maximum(starts.partition(K, number), 0)
    for _ in range(RANDOM_STARTS if discrete and K > 1 else 0):
        yield rng.integers(K, size=n)
