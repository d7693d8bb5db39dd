"""A semi-supervised fit.

The bound alone would give up a few known rows to win on the many others. So fits are judged
by how well they predict the known rows, and by the bound only where that leaves them level.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.passes import all_logits
from copulavb.components.posterior import Posterior, first_posterior
from copulavb.inference.alternatives import with_known_labels
from copulavb.inference.finishing import Clustering, under
from copulavb.inference.found import Found, found_by
from copulavb.inference.kmeans import kmeans
from copulavb.inference.optimising import Fit, Stopping, hard_labels, optimise
from copulavb.inference.partitions import numbered_by_weight, order_by_weight, origins
from copulavb.inference.plain import on_sample
from copulavb.inference.search import Settings
from copulavb.inference.stability import recurrence
from copulavb.inference.view import View
from copulavb.labels.copula import Copula
from copulavb.labels.known import Known
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES
from copulavb.progress import report

MOST_ROWS = 10_000  # of the known, and of the others, on which fits are tried
FEW_PASSES = 3
STRAY = 0.15  # a class with less than this share of a component's known rows gets no part of it
LEVEL = 2.0  # nats


def semi_supervised(
    alone: Found,
    classes: Array,
    names: list,
    settings: Settings,
    by_score: bool,
    rng: np.random.Generator,
    prior: LabelPrior,
) -> Found:
    """`alone` is the fit without labels, with K unknown. `classes` is -1 where unknown."""
    report("Fitting the known labels")
    table, C = alone.view.table, len(names)
    halves = (
        rng.permutation(np.flatnonzero(mask))[:MOST_ROWS] for mask in (classes >= 0, classes < 0)
    )
    index = np.union1d(np.concatenate(list(halves)), np.unique(classes, return_index=True)[1])
    weights = np.ones(len(index)) if table.rows.weights is None else table.rows.weights[index]
    weights = weights / weights.mean() + 1e-9
    X = np.asarray(table.rows.X[index], dtype=float)
    view, own = alone.view.on(replace(table, cells=X, weights=weights, whole=False)), classes[index]

    q = alone.q
    components, outlying = hard_labels(view.sample, q)
    stopping = on_sample(view, settings.stopping)

    def fits_from(labels: Array, clusters: Array) -> Iterator[Fit]:
        for kind in settings.covariance_types:
            family = replace(view.family(kind, q.family.df), boxes=q.family.boxes)
            inliers = np.where(outlying & (own < 0), -1, labels)
            start = first_posterior(
                family, view.summary(inliers, len(clusters), family), settings.a0
            )
            # The other rows have not yet drawn this one away from the known ones.
            early = replace(stopping, max_iter=min(FEW_PASSES, stopping.max_iter))
            yield (
                fit := optimise(view.sample, Fit(start, SHARES.masked(Known(own, clusters))), early)
            )
            yield (fit := optimise(view.sample, fit, replace(stopping, nats=0.1)))
            converged.append(fit.converged)

    converged: list[bool] = []
    starts = [(components, alone.clusters), (0 * components, np.zeros(1, int))]
    best = best_at_predicting(view, view.points, fits_from, starts, own, settings.K, by_score, rng)
    stopping = settings.stopping if best.converged else replace(settings.stopping, max_iter=1)
    assert best.label_prior.known is not None
    rows, known = alone.view.rows, best.label_prior.known._replace(classes=classes)
    fit = optimise(rows, Fit(best.q, SHARES.masked(known)), stopping)
    if not best.converged:  # it was stopped on purpose, unless the limit stopped the others too
        fit = fit._replace(converged=len(best.trace) <= FEW_PASSES and any(converged))
    if prior is not SHARES:
        clustering = Clustering(alone.view, fit, known.clusters, supervised=not best.converged)
        fit = under(prior.masked(known), clustering, settings.stopping)
    found, before = found_by(alone.view, fit), known.clusters[order_by_weight(fit.q)]
    q = found.q
    clusters = numbered_by_weight(before, q.weights)
    order = origins(before, clusters)
    r = softmax(all_logits(rows, q.terms)[:, :-1], axis=1) @ np.eye(len(order))[clusters]
    r[classes >= 0] = classes[classes >= 0, None] == order
    light = replace(view, table=replace(view.table, rows=view.sample))
    later = light, q, Known(own, before), clusters
    final = Clustering(light, fit._replace(q=q), clusters)
    bound = fit.objective + alone.view.log_jacobian
    return replace(
        found,
        alternatives=partial(with_known_labels, alone.alternatives, final, bound, C),
        direct=alone.direct,
        parts=partial(alone.parts, final=final)
        if alone.parts and alone.view.margins.total
        else None,
        clusters=clusters,
        floored=alone.floored,
        bound_by_k={len(order): bound},
        label_state=fit.label_prior.state(order),
        order=order,
        optimum=best.converged,
        responsibilities=r,
        stability=partial(_stability, *later, int(rng.integers(2**63))),
        names=[names[c] if c < C else None for c in order],
    )


def best_at_predicting(
    view: View,
    points: Array,
    fits_from: Callable[[Array, Array], Iterable[Fit]],
    partitions: list[tuple[Array, Array]],
    classes: Array,
    K: int | None,
    by_score: bool,
    rng: np.random.Generator,
) -> Fit:
    """The best of the fits that `fits_from` makes, under any label prior, from each partition.

    A partition is each row's part and each part's cluster. Distances are between the `points`.
    """
    starts = (_start(view, points, *partition, classes, K, rng) for partition in partitions)
    fits = [fit for start in starts for fit in fits_from(*start)]
    scores = np.array([_label_likelihood(view, classes, fit) * by_score for fit in fits])
    level = (fit for fit, score in zip(fits, scores, strict=True) if score > scores.max() - LEVEL)
    return max(level, key=lambda fit: fit.objective)


def _stability(view: View, q: Posterior, known: Known, clusters: Array, seed: int) -> Array:
    """Known rows are resampled like the others, so a class that rests on a few may not recur."""

    def again(part: View, rows: Array) -> Array:
        start = Fit(q, SHARES.masked(known._replace(classes=known.classes[rows])))
        return clusters[
            hard_labels(part.sample, optimise(part.sample, start, Stopping(12, 1.0)).q)[0]
        ]

    labels = clusters[hard_labels(view.sample, q)[0]]
    return recurrence(view, labels, clusters.max() + 1, again, np.random.default_rng(seed))


def _label_likelihood(view: View, classes: Array, fit: Fit) -> float:
    """The log probability of the known labels, from the rows' values and any neighbours."""
    index, prior, terms = np.flatnonzero(classes >= 0), fit.label_prior, fit.q.terms
    logits = all_logits(view.sample.take(index), terms)[:, :-1]
    if isinstance(prior, Copula):
        logits = (logits - terms.log_weights) / prior.tau + prior.beliefs.log_prior[index]
    clusters = prior.known.clusters if prior.known else np.arange(fit.q.K)
    right = (softmax(logits, axis=1) * (classes[index, None] == clusters)).sum(1)
    return float(view.sample.weights[index] @ np.log(right + 0.01))  # any label may be a mistake


def _start(
    view: View,
    points: Array,
    parts: Array,
    groups: Array,
    classes: Array,
    K: int | None,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Each row's component and each component's cluster, from a partition into `parts`.

    A part is shared among the classes known in it. One with no known row goes to the nearest
    class, unless its whole cluster has none: that is a new cluster, as far as K allows.
    """
    Z, weights, C = points.clip(-1e6, 1e6), view.sample.weights, classes.max() + 1
    known = classes >= 0
    table = np.bincount(parts[known] * C + classes[known], minlength=len(groups) * C).reshape(-1, C)
    present = (table > STRAY * table.sum(1, keepdims=True)) | (table == table.max(0))
    present |= (table > 0) & (table == table.max(1, keepdims=True))
    sizes = np.bincount(groups[parts], weights, groups.max() + 1)
    unseen = np.setdiff1d(np.flatnonzero(sizes), groups[table.any(1)])
    new = unseen[np.argsort(-sizes[unseen])][: None if K is None else K - C].tolist()

    labels, clusters = np.empty(len(Z), int), list[int]()
    for part in np.unique(parts):
        rows, here = np.flatnonzero(parts == part), np.flatnonzero(present[part])
        labels[rows] = len(clusters)
        if len(here):
            centres = np.array([Z[rows][classes[rows] == c].mean(0) for c in here])
            labels[rows] += vq(Z[rows], centres)[0]
            for i, c in enumerate(here):
                labels[rows[classes[rows] == c]] = len(clusters) + i
            clusters += here.tolist()
        elif groups[part] in new:
            clusters.append(C + new.index(groups[part]))
        else:
            kin = known & (groups[parts] == groups[part])
            kin = kin if kin.any() else known
            clusters.append(classes[kin][vq(Z[rows].mean(0, keepdims=True), Z[kin])[0][0]])
    if (lacking := (K or 0) - C - len(new)) > 0:  # they begin where the known rows are farthest
        distances = vq(Z, Z[known][:1000])[1] * ~view.gross
        far = np.argsort(-distances)[: max(len(Z) * lacking // (2 * (C + lacking)), lacking)]
        labels[far] = len(clusters) + kmeans(Z[far], weights[far], lacking, rng)
        clusters += range(C + len(new), C + len(new) + lacking)
    return labels, np.array(clusters)
