"""What can be measured of each candidate without knowing the truth: (13) to (17)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from copulavb.arrays import Array
from copulavb.components.posterior import first_posterior
from copulavb.inference.candidates import Candidate
from copulavb.inference.optimising import ROUGH_PASS, Fit, optimise
from copulavb.inference.partitions import agreements, key_of
from copulavb.inference.ruler import Ruler
from copulavb.inference.spaces import Space, main_of

MOST_FULL = 50  # columns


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
    rulers = {s.name: (s, Ruler(s.points, s.weights, s.links[1])) for s in spaces}
    seen: dict[tuple[int, str], Array] = {}  # many candidates are the same partition
    refitted: dict[tuple[int, bytes], float] = {}
    sizes, shapes, bounds = [], [], []
    for candidate in candidates:
        labels, names = candidate.labels, (candidate.space.name, main.name, fisher.name)
        key = key_of(labels)
        for name in (name for name in names if (key, name) not in seen):
            space, ruler = rulers[name]
            seen[key, name] = ruler.measured(labels[space.rows])
        shapes.append([seen[key, name] for name in names])
        if (both := (key, candidate.outlying.tobytes())) not in refitted:
            refitted[both] = _refitted(main, candidate)
        single = len(candidate.clusters) == candidate.clusters.max() + 1
        own = candidate.bound if single and candidate.space.comparable else -np.inf
        bounds.append([refitted[both], own])
        count = np.bincount(labels, weights)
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
        agreements([candidate.labels for candidate in candidates], weights),
        (float(weights.sum()), main.points.shape[1], categories),
    )


def _refitted(space: Space, candidate: Candidate) -> float:
    """The bound after one pass of full components from the partition."""
    view = space.view
    family = view.family("full" if view.margins.D <= MOST_FULL else "diag", guarded=True)
    family = replace(family, boxes=view.boxes) if candidate.outlying.any() else family
    q = first_posterior(family, view.summary(candidate.inliers, candidate.K, family))
    objective = optimise(view.sample, Fit(q), ROUGH_PASS).objective
    return objective + view.sample_log_jacobian - view.margins.cost
