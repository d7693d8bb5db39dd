"""What can be measured of each candidate without knowing the truth: (13) to (17)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from copulavb.arrays import Array
from copulavb.components.posterior import first_posterior
from copulavb.data.threads import at_once
from copulavb.inference.candidates import Candidate
from copulavb.inference.optimising import ROUGH_PASS, Fit, optimise
from copulavb.inference.partitions import agreements
from copulavb.inference.spaces import Space, main_of

MOST_FULL = 50  # columns
PARTS = 8  # of the candidates, for the threads to share


class Measured(NamedTuple):
    """All that is measured on the rows. A subset of the candidates takes a subset of it."""

    K: Array  # (C,)
    sizes: Array  # (C, 3): the entropy of the clusters' shares, the rows in the least, outliers
    shapes: Array  # (C, 3, 2 + len(Shape)), after the cuts: in its own space, the main and Fisher's
    bounds: Array  # (C, 2): (16), and the candidate's own if it is a plain mixture's
    spaces: Array  # (C,) names
    methods: Array
    kinds: Array  # of covariance, or "" for a mere partition
    agreement: Array  # (C, C)
    table: tuple[float, float, float]  # rows, columns, and the share of them that are categories

    def take(self, kept: Array) -> "Measured":
        own = (values[kept] for values in self[:7])
        return Measured(*own, self.agreement[np.ix_(kept, kept)], self.table)  # type: ignore


def measure(candidates: Sequence[Candidate]) -> Measured:
    spaces = list({candidate.space.name: candidate.space for candidate in candidates}.values())
    main = main_of(spaces)
    fisher = next((space for space in spaces if space.whitened), main)
    weights, margins = main.view.sample.weights, spaces[0].view.margins
    read = [(c.space, main, fisher) for c in candidates]
    distinct = list({c.key: c for c in candidates}.values())

    def shapes_in(space: Space) -> None:
        for candidate, spaces in zip(candidates, read, strict=True):
            if any(space is other for other in spaces):
                _shape(space, candidate)

    def refit(part: int) -> None:
        for candidate in distinct[part::PARTS]:
            _refitted(main, candidate)

    jobs: list[Callable[[], Any]] = [partial(agreements, [c.labels for c in candidates], weights)]
    jobs += [partial(shapes_in, space) for space in spaces]
    agreement = at_once(jobs + [partial(refit, part) for part in range(PARTS)], main.n_jobs)[0]
    shapes, sizes, bounds = [], [], []
    for candidate, own_spaces in zip(candidates, read, strict=True):
        shapes.append([_shape(space, candidate) for space in own_spaces])
        single = len(candidate.clusters) == candidate.clusters.max() + 1
        own = candidate.bound if single and candidate.space.comparable else -np.inf
        bounds.append([_refitted(main, candidate), own])
        count = np.bincount(candidate.labels, weights)
        sizes.append([entr(count / count.sum()).sum(), count.min(), weights @ candidate.outlying])
    categories = len(margins.categories) / max(len(margins.categories) + len(margins.maps), 1)
    return Measured(
        np.array([candidate.K for candidate in candidates]),
        np.array(sizes),
        np.array(shapes),
        np.array(bounds),
        np.array([candidate.space.name for candidate in candidates]),
        np.array([candidate.method for candidate in candidates]),
        np.array([c.fit.q.family.covariance_type if c.fit else "" for c in candidates]),
        agreement,
        (float(weights.sum()), main.points.shape[1], categories),
    )


def measure_ahead(candidates: Sequence[Candidate], main: Space) -> None:
    """As much as needs no other candidates. The spaces keep it."""
    for candidate in candidates:
        _shape(candidate.space, candidate)
        _shape(main, candidate)
        _refitted(main, candidate)


def _shape(space: Space, candidate: Candidate) -> Any:
    if (key := candidate.key[0]) not in space.measured:
        space.measured[key] = space.ruler.measured(candidate.labels[space.rows])
    return space.measured[key]


def _refitted(space: Space, candidate: Candidate) -> Any:
    """The bound after one pass of full components from the partition."""
    if candidate.key not in space.measured:
        view = space.view
        family = view.family("full" if view.margins.D <= MOST_FULL else "diag", guarded=True)
        if not family.has_background and candidate.outlying.any():
            family = replace(family, boxes=view.boxes)
        q = first_posterior(family, view.summary(candidate.inliers, candidate.K, family))
        objective = optimise(view.sample, Fit(q), ROUGH_PASS).objective
        space.measured[candidate.key] = objective + view.sample_log_jacobian - view.margins.cost
    return space.measured[candidate.key]
