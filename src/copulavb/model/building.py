"""From what a fit found to its record."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components.categorical import LEAST_ALPHA
from copulavb.components.conjugate import whitening
from copulavb.components.covariance import Covariance, dense
from copulavb.components.factors import Spectrum
from copulavb.components.gaussian import Gaussian
from copulavb.components.passes import all_logits
from copulavb.components.posterior import Posterior, first_posterior, posterior_of
from copulavb.data.compact import Matrix, extremes, is_compact
from copulavb.data.frames import Vocabulary
from copulavb.data.table import Table, prepare
from copulavb.inference.found import Found, Parts, Placing
from copulavb.inference.view import View
from copulavb.labels.copula import Copula
from copulavb.labels.covariates import Covariates
from copulavb.labels.shares import SHARES
from copulavb.margins.categories import by_category
from copulavb.model.errors import Problem, errors_of
from copulavb.model.estimates import Moments, estimates_of
from copulavb.model.moments import moments_of_components, moments_of_rows
from copulavb.model.record import Lazy, Mixture, Model
from copulavb.model.thresholds import thresholds_of
from copulavb.progress import expect


def mixture_of(found: Found, predictive: bool = False) -> Mixture:
    terms = found.q.predictive if predictive else found.q.terms
    return Mixture(found.view.margins, (terms,), np.ones(1), found.clusters)


def _density(
    mixture: Mixture,
    divided: Lazy[Parts | None],
    sample: Table | None,
    shares: Array | None,
) -> Mixture:
    """A wide table gives its `sample`, and trimmed weights the clusters' true `shares`."""
    expect("Refining the density")
    if parts := divided.value:
        mixture = Mixture(parts.margins, (parts.q.predictive,), np.ones(1), *parts[2:])
    elif sample:
        factors = Spectrum(mixture.margins, sample.cells, sample.weights).factors()
        mixture = replace(mixture, factors=factors)
    if shares is None:
        return mixture
    (terms,) = mixture.optima
    fitted = mixture.by_cluster(np.exp(terms.log_weights))
    change = np.log(shares[mixture.clusters] / fitted[mixture.clusters])
    return replace(mixture, optima=(replace(terms, log_weights=terms.log_weights + change),))


def _of_single_rows(mixture: Mixture, q: Posterior) -> Mixture:
    """Where the mixture is one of subjects' levels, a row has its own spread too."""
    margins, gaussian, K, D = mixture.margins, q.gaussian, q.K, q.D
    covariances, own = gaussian.covariances, gaussian.covariance
    if margins.within is not None and D:
        scale = margins.encoder.records["scale"]
        within = margins.within[np.ix_(margins.columns, margins.columns)] / np.outer(scale, scale)
        covariances, own = (dense(covariances) + within)[:, None], Covariance("full", own.floor)
    fitted = gaussian.means, *whitening(covariances), np.zeros(K), gaussian.df
    terms = replace(q.predictive, gaussian=Gaussian(own, np.inf, None, *fitted))
    return replace(mixture, margins=replace(margins, within=None), optima=(terms,))


def _posterior(divided: Lazy[Parts | None], q: Posterior) -> Posterior:
    return divided.value.q if divided.value else q


def _with_derived_levels(found: Found) -> Found:
    """A derived category was silent wherever its source had a value, so it is tallied there now."""
    view, q = found.view, found.q
    if all(category.source is None for category in view.margins.categories):
        return found
    X, categories = view.table.X, view.margins.categories
    r = softmax(all_logits(view.sample, q.terms), axis=1)[:, :-1] * view.table.weights[:, None]
    tallies, alpha = q.summary.tallies.copy(), np.array(q.categorical.alpha)
    for c, (category, own) in enumerate(
        zip(categories, by_category(categories, tallies), strict=True)
    ):
        if category.source is not None:
            ticks = (X[:, [category.column]] == category.values) & ~np.isnan(
                X[:, [category.source]]
            )
            own[:], alpha[c] = r.T @ ticks, LEAST_ALPHA
    terms = replace(q.terms, categorical=replace(q.categorical, alpha=alpha))
    return replace(found, q=posterior_of(terms, replace(q.summary, tallies=tallies), q.a0))


def _ranges(view: View) -> Array:
    table, margins = view.table, view.margins
    X = margins.without_codes(table.X) if margins.codes else table.cells
    n, D = X.shape
    few: Matrix = X[:: 1 + n * D // 100_000]
    ordered = np.sort(few.toarray() if is_compact(few) else few, axis=0)
    small = ordered[(~np.isnan(ordered)).sum(0) // 100, np.arange(D)]
    if is_compact(X):
        low, high = extremes(X, np.ones(n, bool))
    else:
        low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    return np.array([low, small, high])


def _problem(found: Found, moments: Moments, untrimmed: Any) -> Problem:
    """What the errors need, which keeps no more of X than a sample."""
    table, prior, (q, clusters) = found.view.table, found.fit.label_prior, (found.q, found.clusters)
    order = np.arange(clusters.max() + 1) if found.order is None else found.order
    rows, own = table.rows, prior if isinstance(prior, Covariates) else SHARES
    sides = dict(rows.sides) if own is prior else {}
    if prior.known and not isinstance(prior, Copula):
        sides["known"] = prior.known.classes
    if table.sampled and not isinstance(prior, Copula):
        sides |= {"weight": rows.weights, "whole": rows.weights if untrimmed is None else untrimmed}
    if sides.keys() != table.sides.keys():
        table = prepare(replace(rows, sides=sides), 1, np.random.default_rng(0))
    if isinstance(own, Covariates):  # with the components in their new order
        own = own.start(rows, q.terms, order[clusters]).at(own.parameters)
    responds = found.optimum and not isinstance(prior, Copula)
    estimates, tau = estimates_of(moments, found.label_state), (found.placing or Placing()).tau
    # A learned prior would count as known, and make the variances seem far too sure.
    if q.a0 is not None and "errors" in sides:
        q = first_posterior(q.family, q.summary, None)
    of_rows = moments.of_rows or q.a0 is not None
    given = own.masked(None), responds, order, estimates, of_rows, moments.covariance_type, tau
    return Problem(table.bare, found.view.margins, q, clusters, *given)


def model_of(found: Found, vocabulary: Vocabulary, untrimmed: Any = None) -> Model:
    """If the fit's weights were trimmed, the shares and moments are by the `untrimmed` ones."""
    fitted, found = found, _with_derived_levels(found)
    view, fit, q = found.view, found.fit, found.q
    labelling, census = mixture_of(found), view.table.census
    K = int(found.clusters.max()) + 1
    direct = view.margins.plain and q.family.df == np.inf and not found.floored
    direct = direct and np.array_equal(found.clusters, np.arange(q.K))
    direct = direct and found.covariance_type is None and untrimmed is None
    noisy = "errors" in view.table.sides
    if (direct and census.observed.all()) or (q.a0 is None and not view.margins.plain) or noisy:
        moments = moments_of_components(view.margins, q)
    else:
        moments = moments_of_rows(found, labelling, list(vocabulary), untrimmed)

    trace = np.array(fit.trace) + view.log_jacobian
    prior = fit.label_prior
    pseudo = np.nan if q.a0 is None else trace[-1] + prior.pseudo(fit.q) - prior.bound(fit.q)
    unknown: Callable[[], Array] = partial(np.full, K, np.nan)
    sample = view.table.bare if view.margins.projection else None
    shares = None if untrimmed is None else moments.weights
    parts = Lazy(found.parts) if found.parts else Lazy[Parts | None].of(None)
    model = Model(
        labelling,
        Lazy(partial(_density, mixture_of(found, predictive=True), parts, sample, shares)),
        moments,
        view.boxes,
        q.summary,
        q.a0,
        census.observed / census.weight,
        _ranges(view),
        found.names or [None] * K,
        fit.converged,
        trace if prior.bounded else np.full(len(trace), np.nan),
        float(pseudo),
        Lazy(found.stability or unknown),
        Lazy(found.alternatives),
        vocabulary,
        found.bound_by_k,
        found.label_state,
        found.placing,
        errors=Lazy(partial(errors_of, _problem(fitted, moments, untrimmed))),
    )
    if noisy:
        return replace(model, density=Lazy(partial(_of_single_rows, labelling, q)), noisy=True)
    behind = Lazy(partial(_posterior, parts, q))
    return replace(model, thresholds=Lazy(partial(thresholds_of, model, behind, view.table.bare)))
