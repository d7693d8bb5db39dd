"""The distinct optima that carry weight, aligned so that they can be averaged."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from copulavb.arrays import Array
from copulavb.components.passes import logits
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Chunk, Rows
from copulavb.inference.climbing import State

WEIGHTLESS = 4.6  # an optimum this many nats below the best has under 1% of its weight
MOST_BRANCHES = 6
SAME = 0.99  # optima that agree on this share of the rows count once


def hard_labels(rows: Rows, q: Posterior) -> tuple[Array, Array]:
    """Each row's most probable component, and whether the background is more probable still."""

    def visit(chunk: Chunk) -> Array:
        values = logits(chunk.X, rows.scaling, q.terms)
        labels = values[:, :-1].argmax(1)
        return np.c_[labels, values[:, -1] > values[np.arange(len(labels)), labels]]

    labels, outlying = rows.collect(visit, q.terms.cost).T
    return labels, outlying.astype(bool)


def reordered(state: State, order: Array) -> State:
    """The same fit, with component k taken from `order[k]`."""
    s = state.summary
    return state.updated(replace(s.take(order), local=s.local, evidence=s.evidence))


def by_weight(state: State) -> State:
    """Number components by falling weight. Equal weights go by the means, not by rounding error."""
    return reordered(state, np.lexsort([*state.m.round(6).T[::-1], -state.weights.round(6)]))


def same_model(a: Posterior, b: Posterior) -> bool:
    def kind(q: Posterior) -> tuple[object, ...]:
        return q.K, q.family.covariance_type, q.family.df, q.family.has_background

    return kind(a) == kind(b)


def _match(reference: Array, labels: Array, weights: Array, K: int) -> tuple[Array, float]:
    """The order of `labels`' components that overlaps `reference` most, and the share agreeing."""
    overlap = np.bincount(reference * K + labels, weights, K * K).reshape(K, K)
    own, order = linear_sum_assignment(overlap, maximize=True)
    return order, float(overlap[own, order].sum() / weights.sum())


def distinct_optima(sample: Rows, optima: list[Posterior]) -> list[int]:
    """Which of `optima` to keep: the first of each group that labels the sample alike."""
    if len(optima) == 1:
        return [0]
    kept: dict[int, Array] = {}
    for i, q in enumerate(optima):
        labels = hard_labels(sample, q)[0]
        if not any(
            same_model(q, optima[j]) and _match(other, labels, sample.weights, q.K)[1] >= SAME
            for j, other in kept.items()
        ):
            kept[i] = labels
        if len(kept) == MOST_BRANCHES:
            break
    return list(kept)


def average(
    sample: Rows, best: Posterior, others: list[Posterior]
) -> list[tuple[float, Posterior]]:
    """`best` and its close rivals, aligned to it and weighted by the softmax of their bounds."""
    near = [
        q for q in others if same_model(q, best) and abs(best.objective - q.objective) < WEIGHTLESS
    ]
    optima = [by_weight(best), *sorted(near, key=lambda q: -q.objective)]
    optima = [optima[i] for i in distinct_optima(sample, optima)]
    if len(optima) > 1:
        reference = hard_labels(sample, optima[0])[0]
        for i, q in enumerate(optima[1:], 1):
            order, _ = _match(reference, hard_labels(sample, q)[0], sample.weights, q.K)
            optima[i] = reordered(q, order)
    weights = np.exp(np.array([q.objective for q in optima]) - best.objective)
    return list(zip((weights / weights.sum()).tolist(), optima, strict=True))
