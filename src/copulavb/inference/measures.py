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
from copulavb.inference.partitions import agreements, key_of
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
    keys = [key_of(candidate.labels) for candidate in candidates]  # many are the same partition
    read = [(c.space.name, main.name, fisher.name) for c in candidates]
    kept = [(key, c.outlying.tobytes()) for key, c in zip(keys, candidates, strict=True)]
    distinct = list(dict(zip(kept, candidates, strict=True)).items())

    def shapes_in(space: Space) -> dict[Any, Any]:
        each = zip(keys, read, candidates, strict=True)
        wanted = {(key, space.name): c.labels for key, names, c in each if space.name in names}
        return {key: space.ruler.measured(labels[space.rows]) for key, labels in wanted.items()}

    def refitted(part: int) -> dict[Any, Any]:
        return {key: _refitted(main, candidate) for key, candidate in distinct[part::PARTS]}

    def agreement() -> dict[Any, Any]:
        return {"agreement": agreements([c.labels for c in candidates], weights)}

    jobs: list[Callable[[], dict[Any, Any]]] = [
        agreement,
        *(partial(shapes_in, space) for space in spaces),
    ]
    jobs += [partial(refitted, part) for part in range(PARTS)]
    found = {key: value for part in at_once(jobs, main.n_jobs) for key, value in part.items()}
    shapes = [[found[key, name] for name in names] for key, names in zip(keys, read, strict=True)]
    sizes, bounds = [], []
    for candidate, key in zip(candidates, kept, strict=True):
        single = len(candidate.clusters) == candidate.clusters.max() + 1
        own = candidate.bound if single and candidate.space.comparable else -np.inf
        bounds.append([found[key], own])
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
        found["agreement"],
        (float(weights.sum()), main.points.shape[1], categories),
    )


def _refitted(space: Space, candidate: Candidate) -> float:
    """The bound after one pass of full components from the partition."""
    view = space.view
    family = view.family("full" if view.margins.D <= MOST_FULL else "diag", guarded=True)
    if not family.has_background and candidate.outlying.any():
        family = replace(family, boxes=view.boxes)
    q = first_posterior(family, view.summary(candidate.inliers, candidate.K, family))
    objective = optimise(view.sample, Fit(q), ROUGH_PASS).objective
    return objective + view.sample_log_jacobian - view.margins.cost
