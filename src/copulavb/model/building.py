"""From what a fit found to its record."""

from collections.abc import Callable
from functools import partial

import numpy as np

from copulavb.arrays import Array
from copulavb.data.frames import Vocabulary
from copulavb.inference.found import Found, Parts
from copulavb.inference.view import View
from copulavb.labels.prior import Copula
from copulavb.model.moments import moments_of_components, moments_of_rows
from copulavb.model.record import Lazy, Mixture, Model


def mixture_of(found: Found, predictive: bool = False) -> Mixture:
    terms = found.q.predictive if predictive else found.q.terms
    return Mixture(found.view.margins, (terms,), np.ones(1), found.clusters)


def _density(undivided: Mixture, divide: Callable[[], Parts | None] | None) -> Mixture:
    parts = divide() if divide else None
    if parts is None:
        return undivided
    return Mixture(parts.margins, (parts.q.predictive,), np.ones(1), parts.clusters)


def _ranges(view: View) -> Array:
    X = view.margins.without_codes(view.table.X)
    ordered = np.sort(X[:: 1 + X.size // 100_000], axis=0)
    small = ordered[(~np.isnan(ordered)).sum(0) // 100, np.arange(X.shape[1])]
    return np.array([np.fmin.reduce(X), small, np.fmax.reduce(X)])


def model_of(found: Found, vocabulary: Vocabulary) -> Model:
    view, fit, q = found.view, found.fit, found.q
    labelling, census = mixture_of(found), view.table.census
    K = int(found.clusters.max()) + 1
    direct = view.margins.plain and q.family.df == np.inf and K == q.K and not found.blurred
    if direct and all(vocabulary.values()) and found.covariance_type is None:
        moments = moments_of_components(view.margins, q)
    else:
        moments = moments_of_rows(found, labelling, list(vocabulary))

    trace = np.array(fit.trace) + view.log_jacobian
    pseudo = np.nan
    if isinstance(fit.labels, Copula):
        beliefs = fit.labels.beliefs
        pseudo = trace[-1] + (beliefs.pseudo - beliefs.bound if fit.labels.bounded else 0)
    elif hasattr(q, "prior"):  # (9) is then (3) with the weights in place of their Dirichlet
        own = q.summary.local + q.component_bound + q.summary.count @ np.log(q.weights)
        pseudo = own + view.log_jacobian
    unknown: Callable[[], Array] = partial(np.full, K, np.nan)
    return Model(
        labelling,
        Lazy(partial(_density, mixture_of(found, predictive=True), found.parts)),
        moments,
        view.boxes,
        q.summary,
        getattr(q, "prior", None),
        census.observed / census.weight,
        _ranges(view),
        found.names or [None] * K,
        fit.converged,
        trace if fit.labels.bounded else np.full(len(trace), np.nan),
        float(pseudo),
        Lazy(found.stability or unknown),
        Lazy(found.alternatives),
        vocabulary,
        found.bound_by_k,
        found.dependence,
    )
