"""Below the clusters: as many components in each as the bound wants, for a good density."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from copulavb.components.factors import Spectrum
from copulavb.components.passes import all_logits
from copulavb.components.posterior import first_posterior
from copulavb.components.summary import side_by_side
from copulavb.inference.adapting import adapt
from copulavb.inference.finishing import Clustering
from copulavb.inference.found import Parts
from copulavb.inference.optima import Optima, merit
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.inference.proposing import Proposer
from copulavb.inference.search import Search, Settings
from copulavb.inference.view import View, view_of
from copulavb.margins.categories import underived

MOST_ROWS, MOST_PARTS = 3000, 16  # of one cluster
RANKED_ROWS = 100  # with fewer, normal scores follow the gaps between single rows
FEW_PASSES = Stopping(5, 1.0)  # so that each component stays with its cluster
WORTH = 10.0  # nats that the parts must gain, since the clusters were fitted to more rows


def divided(proposer: Proposer, settings: Settings, seed: int, final: Clustering) -> Parts | None:
    """None if the clusters' own components describe the rows as well."""
    rng, large, q, clusters = (
        np.random.default_rng(seed),
        proposer.choices.table,
        final.fit.q,
        final.clusters,
    )
    whole, untransformed = final.view.on(large), proposer.first.space.view.margins
    r = (
        softmax(all_logits(whole.sample, q.terms), axis=1)[:, :-1]
        @ np.eye(clusters.max() + 1)[clusters]
    )
    margins = untransformed if whole.margins.total else whole.margins
    if untransformed.total:  # the search had no margins that give a density of the counts
        untransformed = proposer.margin_options.untransformed()
        margins = proposer.margin_options.transformed()
    if proposer.margin_options.transforms and not proposer.margin_options.wide:
        few = np.unique(rng.integers(len(r), size=2 * MOST_ROWS))
        margins = proposer.choices.transformed(
            whole.take(few, large.weights[few]).table, r[few].argmax(1)
        )
    factors = None
    if (
        proposer.margin_options.wide
    ):  # normal scores suit skewed columns, but bend exact relations between columns
        transformed = margins.cost > untransformed.cost and len(r) >= RANKED_ROWS
        options = [untransformed] + [margins] * transformed
        spectra = (Spectrum(m, large.cells, large.weights) for m in options)
        best = max(spectra, key=lambda spectrum: spectrum.score)
        factors, margins = best.factors(), best.margins
    other_columns = whole.margins.total or (
        proposer.margin_options.wide and margins is not whole.margins
    )
    derived = any(category.derived for category in margins.categories)  # the density needs them
    margins = replace(margins, categories=underived(margins.categories))
    view = view_of(large, margins)

    own = replace(
        settings,
        K=None,
        max_K=MOST_PARTS,
        df=settings.df or np.inf,
        stopping=Stopping(100, 1e-4 * large.census.weight),
    )
    parts = []
    for share in r.T:
        weights = share * large.weights
        rows = np.flatnonzero(share > min(0.02, share.max() / 2)) if share.any() else np.arange(1)
        rows = np.sort(rng.permutation(rows)[:MOST_ROWS])
        search = Search(view.take(rows, weights[rows] + 1e-9), own, rng)
        grown = max(weights.sum() / (weights[rows].sum() + 1e-9), 1)
        parts.append(search.quickly([]).q.summary.times(grown))
    family = view.family(settings.covariance_types[0], own.df or np.inf, guarded=True)
    start = first_posterior(family, side_by_side(parts), settings.a0)
    optima = Optima(view, optimise(view.sample, Fit(start), FEW_PASSES), FEW_PASSES, keep_K=True)
    adapt(optima, (), tails=settings.df is None)

    def bound(fit: Fit, of: View) -> float:
        return merit(fit) + of.sample_log_jacobian - of.margins.cost

    undivided = optimise(whole.sample, Fit(q), Stopping(1, 0.0))
    if (
        not (final.floored or derived or other_columns)
        and bound(optima.best, view) < bound(undivided, whole) + WORTH
    ):
        return Parts(whole.margins, q, clusters, factors) if factors else None
    owners = np.arange(len(parts)).repeat([len(s.count) for s in parts])
    return Parts(margins, optima.q, owners, factors)
