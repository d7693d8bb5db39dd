"""How far the rows decide each cluster: whether it recurs when they are resampled."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from copulavb.arrays import Array
from copulavb.inference.candidates import Candidate, joinings
from copulavb.inference.finishing import Clustering
from copulavb.inference.optimising import hard_labels
from copulavb.inference.partitions import cross_table
from copulavb.inference.search import FEW, Search, Settings
from copulavb.inference.view import View

RESAMPLES = 8
KEPT = 2 / 3  # about the share of the rows that a bootstrap sample has, but with no copies


def stability(winner: Candidate, final: Clustering, settings: Settings, seed: int) -> Array:
    """Each resample is clustered by the winner's own method, in the winner's own space."""
    rng, space, K = np.random.default_rng(seed), winner.space, final.K
    own = final.supervised and not final.rare  # rare clusters are in the final mixture alone
    view, fit = (space.view, winner.fit) if own else (final.view, final.fit)

    def again(part: View, rows: Array) -> Array:
        if fit is None:
            guess = space.guess[rows]
            if space.whitened:  # or the axes that were fitted to all rows would lead it back
                count = min(guess.max() + 1, len(rows))
                guess = hard_labels(
                    part.sample, Search(part, replace(settings, K=count), rng).quickly([]).q
                )[0]
            within = replace(space, view=part, guess=guess)
            return next(within.partitions("spectral", [min(K, len(rows))], 3, rng))
        q, effort = fit.q, settings.effort * (fit.q.K <= FEW)  # moves would take long
        like = replace(
            settings,
            K=q.K,
            covariance_types=(q.family.covariance_type,),
            df=q.family.df,
            effort=effort,
        )
        search = Search(part, like, rng)
        search.guarded = q.family
        other = search.quickly([hard_labels(part.sample, q)[0]]).q
        clusters = [np.arange(q.K), *islice(joinings(part, other), q.K - K)][-1]
        return clusters[hard_labels(part.sample, other)[0]]

    return recurrence(view, final.labels(view.table), K, again, rng)


def recurrence(
    view: View,
    labels: Array,
    K: int,
    again: Callable[[View, Array], Array],
    rng: np.random.Generator,
    blocks: Array | None = None,
) -> Array:
    """(K,): each cluster's mean Jaccard index with its best match in fits to resampled rows.

    `again` fits some rows of the sample, and labels them (Hennig 2007). Rows with the same
    number in `blocks`, which is that of a row, are drawn together.
    """
    weights, total, drawn_from = view.sample.weights, np.zeros(K), np.zeros(K)
    if K == 1:
        return np.ones(1)
    for _ in range(RESAMPLES):
        if blocks is None:
            drawn = rng.binomial(np.ceil(weights).astype(int), KEPT) * weights / np.ceil(weights)
        else:
            drawn = weights * (rng.random(len(weights)) < KEPT)[blocks]
        rows = np.flatnonzero(drawn) if np.count_nonzero(drawn) > 1 else np.arange(len(drawn))
        found = again(view.take(rows, drawn[rows] + 1e-9), rows)
        both = cross_table(labels[rows], found, weights[rows], K)
        either = both.sum(1, keepdims=True) + both.sum(0) - both
        total += (both / np.maximum(either, 1e-300)).max(1)[:K]
        drawn_from += both.sum(1)[:K] > 0
    return total / np.maximum(drawn_from, 1)
