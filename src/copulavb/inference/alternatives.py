"""How the other numbers of clusters fared."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from copulavb.components.passes import all_logits
from copulavb.data.table import Table
from copulavb.inference.candidates import Candidate
from copulavb.inference.choice import Choice
from copulavb.inference.finishing import Clustering
from copulavb.inference.found import Alternative
from copulavb.inference.optima import Optima
from copulavb.inference.optimising import ONE_PASS, Fit, optimise
from copulavb.inference.partitions import agreements
from copulavb.inference.spaces import Space
from copulavb.inference.view import View
from copulavb.labels.shares import Shares


class AnyK(NamedTuple):
    """The choice with K unknown."""

    candidates: Sequence[Candidate]
    choice: Choice
    rare: int  # clusters that the candidates' sample did not show


def _carrier(final: Clustering, sample: Table, bound: float) -> Callable[[Fit, View], float]:
    """Carries bounds on the `sample` to all rows, through the fit that has `bound` on those."""
    view, own = final.view.on(sample), bound
    if not sample.whole or type(final.fit.label_prior) is not Shares:
        own = optimise(view.sample, Fit(final.fit.q), ONE_PASS).objective + view.sample_log_jacobian
    ratio = sample.census.weight / sample.weights.sum()
    return lambda fit, of: float(bound + ratio * (fit.objective + of.sample_log_jacobian - own))


def _comparable(space: Space, final: Clustering) -> bool:
    """Whether its bounds are of the same rows as the final fit's."""
    own = space.view.margins is final.view.margins
    return own or (space.comparable and not final.view.margins.total)


def bounds_by_k(
    candidates: Sequence[Candidate], optima: Optima, final: Clustering, bound: float
) -> dict[int, float]:
    """The best for each number of components, among the candidates and the first one's `optima`."""
    fits = [(fit, candidates[0].space) for fit in optima.by_k.values()]
    fits += [(c.fit, c.space) for c in candidates if c.fit]
    carried, by_k = _carrier(final, optima.view.table, bound), dict[int, float]()
    for fit, space in fits:
        if _comparable(space, final):
            by_k[fit.q.K] = max(by_k.get(fit.q.K, -np.inf), carried(fit, space.view))
    K = final.fit.q.K  # a supervised mixture is no optimum, so another may be better
    by_k[K] = max(bound, by_k.get(K, bound)) if final.supervised else bound
    return dict(sorted(by_k.items()))


def alternatives(
    any_k: Callable[[], AnyK], final: Clustering, bound: float
) -> dict[int, Alternative]:
    """For each K, the mixture that is expected to agree best. The `final` fit stands for its K."""
    candidates, choice, rare = any_k()
    sample = candidates[0].space.view.table
    carried, rows = _carrier(final, sample, bound), dict[int, Alternative]()
    # Candidates that never saw the rare clusters stand for no K of the whole table.
    for i in [] if rare else np.argsort(-choice.expected, kind="stable").tolist():
        c = candidates[i]
        if c.fit and c.K not in rows:
            own = carried(c.fit, c.space.view) if _comparable(c.space, final) else np.nan
            mixture = Clustering(c.space.view, c.fit, c.clusters)
            rows[c.K] = alternative_of(mixture, c.K, float(choice.expected[i]), own)
    labels = [final.labels(sample), *(c.labels for c in candidates)]
    expected = agreements(labels, sample.weights, first=1)[0, 1:] @ choice.probability
    rows[final.K] = alternative_of(final, final.K, float(expected), bound)

    return with_probabilities(rows, dict(enumerate(choice.probability_of_k.tolist(), 1 + rare)))


def with_probabilities(
    rows: dict[int, Alternative], probability: dict[int, float], fewest: int = 0
) -> dict[int, Alternative]:
    """A row for each K from 1. There are at least as many clusters as the `fewest` known labels."""
    unfitted, counts = Alternative(np.nan, np.nan, np.nan, np.nan), max(*probability, *rows)
    chances = np.array([probability.get(K, 0.0) for K in range(1, counts + 1)])
    if fewest > 1:
        chances[: fewest - 1], chances[fewest - 1] = 0, chances[:fewest].sum()
    return {
        K: replace(rows.get(K, unfitted), probability=p) for K, p in enumerate(chances.tolist(), 1)
    }


def with_known_labels(
    alone: Callable[[], dict[int, Alternative]], final: Clustering, bound: float, fewest: int
) -> dict[int, Alternative]:
    """Those of the fit `alone`, which never saw the labels. The `final` fit stands for its K."""
    rows = alone()
    probability = {K: row.probability for K, row in rows.items()}
    return with_probabilities(
        rows | {final.K: alternative_of(final, final.K, np.nan, bound)}, probability, fewest
    )


def alternative_of(mixture: Clustering, K: int, agreement: float, bound: float) -> Alternative:
    """K counts the clusters that have rows."""
    sample, q = mixture.view.sample, mixture.fit.q
    r = softmax(all_logits(sample, q.terms)[:, :-1], axis=1) @ np.eye(mixture.K)[mixture.clusters]
    entropy = sample.weights @ entr(r).sum(1) / sample.weights.sum() / np.log(max(K, 2))
    smallest = np.sort(np.bincount(mixture.clusters, q.weights))[-K]
    return Alternative(float(agreement), bound, float(entropy), float(smallest))
