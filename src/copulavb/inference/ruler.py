"""The shape of a partition of some points: (13) to (15).

The tied mixture here is not the engine's. It has no prior, no gaps and no background, and takes two
steps whatever they gain.
"""

import math
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.conjugate import whitening
from copulavb.components.lanes import add_products, buffer, multiply, softmax
from copulavb.data.rows import frozen
from copulavb.native import LANES

BINS = 16  # along the line between two means, of which 8 lie between them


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


class Ruler:
    """Measures partitions of some points, each of which may have links to some `others`."""

    def __init__(self, points: Array, weights: Array, others: Array | None = None) -> None:
        (n, d), share, points = points.shape, weights / weights.sum(), points.clip(-50, 50)
        Z = np.zeros((d + 3, -(-n // LANES) * LANES))  # the shares, the squares, 1, and the points
        Z[3:, :n] = (points - share @ points).T
        Z[0, :n], Z[1], Z[2] = share, (Z[3:] ** 2).sum(0), 1
        total = (Z[3:] * Z[0]) @ Z[3:].T
        total += np.eye(d) * (1e-3 * total.trace() / d + 1e-12)
        others = np.empty((n, 0)) if others is None else others
        self.given = (
            Z,
            total,
            float(np.linalg.slogdet(total)[1]),
            frozen(weights),
            frozen(others, np.uint32),
        )

    def measured(self, labels: Array) -> Array:
        """(13), of all the links and of the cluster that has the highest. Then the `Shape`."""
        return _measured(*self.given, frozen(labels, np.uint32))

    def shape(self, labels: Array) -> Shape:
        return Shape(*self.measured(labels)[2:].tolist())


@kernel
def _measured(
    Z: Array, total: Array, log_det: float, weights: Array, others: Array, labels: Array
) -> Array:
    n, d, size, K, rows, out = len(labels), len(total), Z.shape[1], 1, 0.0, np.zeros(10)
    for i in range(n):
        K, rows = max(K, labels[i] + 1), rows + weights[i]
    out[0], out[1] = _cuts(labels, K, weights, others) if K > 1 else (1.0, 1.0)
    if K == 1:
        return out
    share, R, logits, work = Z[0], buffer(K, size), buffer(K, size), buffer(2, size)
    for i in range(n):
        R[labels[i], i] = share[i]
    means, slopes, between, within, _ = _discriminant(Z, total, R)
    trace = 0.0
    for a in range(d):
        trace += total[a, a]
    explained, silhouette = 1 - within / trace, _silhouette(Z, means, labels, logits)
    multiply(slopes, Z[2:], R, d + 1, size, False, False)
    out[7], out[8], out[9] = _dips(R, slopes, between, labels, weights)
    softmax(R, size, Z[:1], buffer(K, LANES), work)
    missed = 1.0
    for i in range(n):
        missed -= R[labels[i], i]

    means, slopes, between, _, own_log_det = _discriminant(Z, total, R)
    multiply(slopes, Z[2:], R, d + 1, size, False, False)
    multiply(slopes, Z[2:], logits, d + 1, size, False, False)
    evidence = entropy = softmax(R, size, Z[:1], buffer(K, LANES), work)
    gain = evidence + (log_det - own_log_det - (K - 1) * (d + 1) * math.log(rows) / rows) / 2
    for k in range(K):
        gain -= means[k, 0] * between[k, k] / 2
        for i in range(n):
            entropy -= R[k, i] * logits[k, i]
    out[2], out[3], out[4], out[5], out[6] = gain, entropy, missed, explained, silhouette
    return out


@kernel
def _discriminant(Z: Array, total: Array, R: Array) -> tuple[Array, Array, Array, float, float]:
    """For weighted memberships R, with the covariance S within clusters:

    each share and mean m; each logit's constant and slopes; m' S^-1 m; S's trace and log|S|.
    """
    K, d = len(R), len(total)
    sums, means, within = np.zeros((d + 3, K + 1)), np.zeros((K, d + 1)), np.zeros((1, 1, d, d))
    add_products(Z[2:], R, sums, Z.shape[1], False)
    for k in range(K):
        means[k, 0] = sums[0, k] + 1e-12
        for a in range(d):
            means[k, 1 + a] = sums[1 + a, k] / means[k, 0]
            for b in range(a + 1):
                within[0, 0, a, b] -= sums[1 + a, k] * means[k, np.uint64(1 + b)]
    trace = 0.0
    for a in range(d):
        for b in range(a + 1):
            within[0, 0, a, b] = within[0, 0, b, a] = total[a, b] + within[0, 0, a, b]
        trace += within[0, 0, a, a]
    (W, log_norm), slopes, between = whitening(within), np.zeros((K, d + 1)), np.zeros((K, K))
    for k in range(K):
        mean, slope = means[k, 1:], slopes[k, 1:]
        for a in range(d):
            white = 0.0
            for b in range(a + 1):
                white += W[0, 0, a, b] * mean[b]
            for b in range(a + 1):
                slope[b] += W[0, 0, a, b] * white
        for other in range(K):
            for a in range(d):
                between[k, other] += slope[a] * means[other, 1 + a]
        slopes[k, 0] = math.log(means[k, 0]) - between[k, k] / 2
    return means, slopes, between, trace, -2 * log_norm[0] - d * math.log(2 * math.pi)


@kernel
def _silhouette(Z: Array, means: Array, labels: Array, distances: Array) -> float:
    """By the distances to the means."""
    (K, columns), n, total = means.shape, len(labels), 0.0
    coefficients, near, far = np.zeros((K, columns + 1)), np.zeros(n), np.zeros(n)
    for k in range(K):
        coefficients[k, 0] = 1.0
        for a in range(1, columns):
            coefficients[k, 1] += means[k, a] ** 2
            coefficients[k, 1 + a] = -2 * means[k, a]
    multiply(coefficients, Z[1:], distances, columns + 1, n, False, False)
    for i in range(n):
        near[i], far[i], distances[labels[i], i] = distances[labels[i], i], np.inf, np.inf
    for k in range(K):
        for i in range(n):
            far[i] = distances[k, i] if distances[k, i] < far[i] else far[i]
    for i in range(n):
        own, other = math.sqrt(abs(near[i])), math.sqrt(abs(far[i]))
        total += Z[0, i] * (other - own) / ((own if own > other else other) + 1e-9)
    return total


@kernel
def _dips(
    logits: Array, slopes: Array, between: Array, labels: Array, weights: Array
) -> tuple[float, float, float]:
    """From a histogram of each pair's rows on Fisher's line, where the means are 0 and 1."""
    K = len(logits)
    counts, line = np.zeros((K, K, BINS + 2)), np.zeros((K, K, 2))
    for own in range(K):
        for k in range(K):
            line[own, k, 0] = (
                BINS / 2 / (between[k, k] + between[own, own] - 2 * between[k, own] + 1e-9)
            )
            at_mean = slopes[k, 0] - slopes[own, 0] + between[k, own] - between[own, own]
            line[own, k, 1] = BINS / 4 + 1 - at_mean * line[own, k, 0]
    for i in range(len(labels)):
        label = labels[i]
        for k in range(K):
            place = (logits[k, i] - logits[label, i]) * line[label, k, 0] + line[label, k, 1]
            place = place if place > 0 else 0.0
            counts[label, k, np.uint64(place if place < BINS + 1 else BINS + 1.0)] += weights[i]
    both, right, mean, least, level = np.zeros(BINS - 1), np.zeros(BINS), 0.0, np.inf, 0.0
    for own in range(K):
        shallowest = np.inf
        for k in range(K):
            left, deepest, lowest = 0.0, 0.0, 1.0
            for b in range(BINS - 2, -1, -1):  # each two bins in a row
                both[b] = counts[own, k, 1 + b] + counts[own, k, 2 + b]
                both[b] += counts[k, own, BINS - b] + counts[k, own, BINS - 1 - b]
                right[b] = max(right[b + 1], both[b])
            for b in range(BINS - 1):
                left = max(left, both[b])
                short = min(left, right[b]) - both[b]  # of the lower mode beside it
                deepest = max(deepest, short / math.sqrt(short + 2 * both[b] + 1))
                lowest = min(lowest, (both[b] + 1) / (both[b] + short + 1))
            if k != own:
                shallowest, level = min(shallowest, deepest), max(level, lowest)
        mean, least = mean + math.log1p(shallowest) / K, min(least, math.log1p(shallowest))
    return mean, least, level


@kernel
def _cuts(labels: Array, K: int, weights: Array, others: Array) -> tuple[float, float]:
    ends, cut, total = np.zeros(K), np.zeros(K), 1e-300
    for i in range(len(labels)):
        own, total = labels[i], total + 2 * others.shape[1] * weights[i]
        ends[own] += 2 * others.shape[1] * weights[i]
        for c in range(others.shape[1]):
            label = labels[others[i, c]]
            if label != own:
                ends[own], ends[label] = ends[own] - weights[i], ends[label] + weights[i]
                cut[own], cut[label] = cut[own] + weights[i], cut[label] + weights[i]
    all_cut = all_by_chance = worst = 0.0
    for k in range(K):
        by_chance = ends[k] / total * (1 - ends[k] / total) + 1e-300
        all_cut, all_by_chance = all_cut + cut[k] / total, all_by_chance + by_chance
        worst = max(worst, cut[k] / total / by_chance)
    return all_cut / all_by_chance, worst
