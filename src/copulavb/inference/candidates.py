"""A candidate: one partition of the sample, and the mixture that gave it if one did."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.passes import all_logits
from copulavb.components.posterior import Posterior
from copulavb.inference.optima import merit
from copulavb.inference.optimising import Fit, hard_labels
from copulavb.inference.partitions import key_of
from copulavb.inference.spaces import Space
from copulavb.inference.view import View


@dataclass(frozen=True)
class Candidate:
    space: Space
    method: str
    parts: Array  # of each row of the sample: its component, or its cluster if there is no fit
    clusters: Array  # of each part
    outlying: Array
    fit: Fit | None = None

    @cached_property
    def labels(self) -> Array:
        """Of each row, numbered without gaps."""
        labels = self.clusters[self.parts]
        return labels if (used := np.bincount(labels)).all() else ((used > 0).cumsum() - 1)[labels]

    @cached_property
    def K(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def key(self) -> tuple[int, int]:
        """Of its partition, which many candidates share, and of its outliers."""
        return key_of(self.labels), hash(self.outlying.tobytes())

    @property
    def inliers(self) -> Array:
        """The labels, with -1 for outliers."""
        some = 0 < np.count_nonzero(self.outlying) < len(self.outlying)
        return np.where(self.outlying, -1, self.labels) if some else self.labels

    @cached_property
    def bound(self) -> float:
        """In the user's units."""
        view = self.space.view
        if self.fit is None:
            return -np.inf
        return merit(self.fit) + view.sample_log_jacobian - view.margins.cost


def of_fit(space: Space, method: str, fit: Fit) -> Candidate:
    parts, outlying = hard_labels(space.view.sample, fit.q)
    return Candidate(space, method, parts, np.arange(fit.q.K), outlying, fit)


def of_partition(space: Space, method: str, labels: Array) -> Candidate:
    return Candidate(space, method, labels, np.arange(labels.max() + 1), space.view.gross)


def joined(candidate: Candidate) -> Iterator[Candidate]:
    """With the same components in ever fewer clusters."""
    assert candidate.fit is not None
    for clusters in joinings(candidate.space.view, candidate.fit.q):
        yield replace(candidate, method=f"joined {candidate.method}", clusters=clusters)


def joinings(view: View, q: Posterior) -> Iterator[Array]:
    """The cluster of each component, as the pair that overlaps most by (12) is joined in turn."""
    r = softmax(all_logits(view.sample, q.terms)[:, :-1], axis=1)
    overlap, clusters = (r.T * view.sample.weights) @ r + 1e-200, np.arange(q.K)
    while len(overlap) > 1:
        sizes = overlap.sum(1)
        a, b = divmod(np.triu(overlap / np.minimum.outer(sizes, sizes), 1).argmax(), len(sizes))
        overlap[a] += overlap[b]
        overlap[:, a] += overlap[:, b]
        overlap = np.delete(np.delete(overlap, b, 0), b, 1)
        clusters = np.where(clusters == b, a, clusters - (clusters > b))
        yield clusters
