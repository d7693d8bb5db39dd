"""What can be measured of each candidate without knowing the truth: (13) to (17)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from copulavb.arrays import Array
from copulavb.components.posterior import first_posterior
from copulavb.inference.candidates import Candidate
from copulavb.inference.optimising import ONE_PASS, Fit, optimise
from copulavb.inference.partitions import agreements
from copulavb.inference.spaces import Space, main_of

BINS = 16  # along the line between two means, of which 8 lie between them
MOST_FULL = 50  # columns


class Shape(NamedTuple):
    """Of one partition, in one space. With one cluster, nothing is apart from anything."""

    gain: float = 0.0  # (14), in nats a row
    entropy: float = 0.0  # of its memberships
    missed: float = 0.0  # the chance that it gives a row another label
    explained: float = 0.0  # the share of the variance that lies between clusters
    silhouette: float = 0.0
    dip: float = 0.0  # (15), log(1 + z), on average
    least_dip: float = 0.0
    level: float = 0.0  # the shallowest dip's floor, over its lower mode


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
    rulers = {s.name: (s, Ruler(s.points, s.weights)) for s in spaces}
    seen: dict[tuple[bytes, str], tuple[float, ...]] = {}  # many candidates are the same partition
    refitted: dict[bytes, float] = {}
    sizes, shapes, bounds = [], [], []
    for candidate in candidates:
        labels, names = candidate.labels, (candidate.space.name, main.name, fisher.name)
        key = np.unique(labels, return_index=True)[1][labels].tobytes()
        for name in (name for name in names if (key, name) not in seen):
            space, ruler = rulers[name]
            seen[key, name] = *_cuts(space, labels[space.rows]), *ruler.shape(labels[space.rows])
        shapes.append([seen[key, name] for name in names])
        if (key := key + candidate.outlying.tobytes()) not in refitted:
            refitted[key] = _refitted(main, candidate)
        single = len(candidate.clusters) == candidate.clusters.max() + 1
        own = candidate.bound if single and candidate.space.comparable else -np.inf
        bounds.append([refitted[key], own])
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
    objective = optimise(view.sample, Fit(q), ONE_PASS).objective
    return objective + view.sample_log_jacobian - view.margins.cost


def _cuts(space: Space, labels: Array) -> tuple[float, float]:
    """(13), of all the links and of the cluster that has the highest."""
    others, K = space.links[1], labels.max() + 1
    if K == 1:
        return 1.0, 1.0
    pairs = (labels[:, None] * K + labels[others]).ravel()
    links = np.bincount(pairs, space.weights.repeat(others.shape[1]), K * K).reshape(K, K)
    links = (links + links.T) / (2 * links.sum())
    ends = links.sum(1)
    cut, by_chance = ends - links.diagonal(), ends * (1 - ends) + 1e-300
    return cut.sum() / by_chance.sum(), (cut / by_chance).max()


class Ruler:
    """Measures partitions of some points.

    The tied mixture is not the engine's. Its one covariance is the total less that between the
    means, so a step costs n K d where a pass costs n K d^2.
    """

    def __init__(self, points: Array, weights: Array) -> None:
        self.weights, self.share = weights, weights / weights.sum()
        points = points.clip(-50, 50)
        self.points = np.ascontiguousarray((points - self.share @ points).T)  # (d, n)
        total = (self.points * self.share) @ self.points.T
        self.total = total + np.eye(len(total)) * (1e-3 * total.trace() / len(total) + 1e-12)
        self.squares = (self.points**2).sum(0)

    def shape(self, labels: Array) -> Shape:
        if not labels.any():
            return Shape()
        share, n = self.share, self.weights.sum()
        K, (d, _), own = labels.max() + 1, self.points.shape, (labels, np.arange(len(labels)))
        sizes, means, within, along, between = self._discriminant(labels == np.arange(K)[:, None])
        distances = self.squares - 2 * means @ self.points + (means**2).sum(1)[:, None]
        explained = 1 - within.trace() / self.total.trace()
        dips = self._dips(labels, along, between, sizes)
        r = softmax(along + (np.log(sizes) - between.diagonal() / 2)[:, None], axis=0)
        missed = 1 - share @ r[own]

        sizes, _, within, along, between = self._discriminant(r)
        logits = along + (np.log(sizes) - between.diagonal() / 2)[:, None]
        r = np.exp(logits - (top := logits.max(0)))
        evidence = top + np.log(total := r.sum(0))
        ratio = np.linalg.solve(within, self.total)
        gain = share @ evidence + (np.linalg.slogdet(ratio)[1] - ratio.trace() + d) / 2
        gain -= (K - 1) * (d + 1) * np.log(n) / (2 * n)
        entropy = share @ (evidence - (r * logits).sum(0) / total)

        near = np.sqrt(distances[own].clip(0))
        distances[own] = np.inf
        far = np.sqrt(distances.min(0).clip(0))
        silhouette = share @ ((far - near) / (np.maximum(near, far) + 1e-9))
        return Shape(gain, entropy, missed, explained, silhouette, *dips)

    def _discriminant(self, r: Array) -> tuple[Array, ...]:
        """Shares, means m, the covariance S within clusters, and m' S^-1 times points and means."""
        weighted = r * self.share
        sizes = weighted.sum(1) + 1e-12
        means = weighted @ self.points.T / sizes[:, None]
        within = self.total - (means.T * sizes) @ means
        slopes = np.linalg.solve(within, means.T).T
        return sizes, means, within, slopes @ self.points, slopes @ means.T

    def _dips(self, labels: Array, along: Array, between: Array, sizes: Array) -> tuple[float, ...]:
        """From a histogram of each pair's rows on Fisher's line, where the means are 0 and 1."""
        K, own = len(sizes), between.diagonal()
        squares = own[:, None] + own - 2 * between + 1e-9
        t = along - along[labels, np.arange(len(labels))] - (between - own)[:, labels]
        bins = ((t / squares[:, labels] + 0.5) * (BINS / 2) + 1).clip(0, BINS + 1).astype(int)
        bins += (labels * K + np.arange(K)[:, None]) * (BINS + 2)
        counts = np.bincount(bins.ravel(), np.tile(self.weights, K), K * K * (BINS + 2))
        counts = counts.reshape(K, K, -1)[..., 1:-1]
        counts = counts + counts.transpose(1, 0, 2)[..., ::-1]
        counts = counts[..., 1:] + counts[..., :-1]
        left, right = (np.maximum.accumulate(c, axis=2) for c in (counts, counts[..., ::-1]))
        short = np.minimum(left, right[..., ::-1]) - counts  # of the lower mode beside each bin
        z = np.log1p((short / np.sqrt(short + 2 * counts + 1)).max(2))
        level = ((counts + 1) / (counts + short + 1)).min(2)
        np.fill_diagonal(z, np.inf)
        np.fill_diagonal(level, 0)
        return z.min(1).mean(), z.min(), level.max()
