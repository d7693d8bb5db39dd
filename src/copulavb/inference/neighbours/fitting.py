"""From the independent fit and the user's neighbours to the last pass with a copula."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.components.learning import first_posterior
from copulavb.components.passes import log_densities
from copulavb.components.posterior import Posterior
from copulavb.data.graph import shuffled_order
from copulavb.inference.climbing import Fit, Stopping, climb
from copulavb.inference.found import Found, found_by
from copulavb.inference.neighbours import finishing, tiles
from copulavb.inference.neighbours.annotated import from_known
from copulavb.inference.neighbours.features import spectral_start
from copulavb.inference.neighbours.field import FieldSearch, Sites
from copulavb.inference.neighbours.finishing import Finished, Reading, announce, climbed
from copulavb.inference.neighbours.links import Links
from copulavb.inference.neighbours.neighbourhood import Neighbourhood, beliefs_of, graph_and_order
from copulavb.inference.neighbours.patches import Patches, patches_of, taken
from copulavb.inference.neighbours.regions import Regions, tame_points
from copulavb.inference.neighbours.search import RegionSearch
from copulavb.inference.neighbours.trials import FEW, Choice, Trials
from copulavb.inference.partitions import hard_labels, order_by_weight
from copulavb.inference.search import Search, Settings
from copulavb.inference.view import KEPT_CELLS, View, view_of
from copulavb.labels.chain import ChainCopula
from copulavb.labels.dependence import Dependence
from copulavb.labels.field import Field
from copulavb.labels.pair import lam_of, rho_of
from copulavb.labels.prototypes import prototypes_of
from copulavb.margins.encoding import Margins

WHOLE_UP_TO = 30_000  # rows. A larger graph is searched in patches
CURVED_LAM = 0.95  # for neighbours in feature space, which must outvote the components' shapes
LOOSER = 20  # than `tol`: boundaries creep long after the clusters have settled


class Options(NamedTuple):
    field: bool
    in_features: bool
    rho: float | None  # None to choose it
    n_neighbors: int | None
    rank: int | None


def fit_with_neighbours(
    alone: Found,
    margins: Margins,
    links: Links,
    names: list,
    options: Options,
    settings: Settings,
    rng: np.random.Generator,
    places: Callable[[], Array],
) -> Found | None:
    """None if labels show no dependence.

    `names` are those of the known labels, and `places` gives the rows' positions in feature space.
    With a field or neighbours in feature space, the table must be one shard in this process.
    """
    view, rho, n_neighbors = view_of(alone.view.table, margins), *options[2:4]
    census, N, by_k = view.table.census, len(view.table.rows), dict[int, float]()
    unit = census.weight / census.rows  # copies of a row share its noise, so only ratios can count
    stopping = replace(settings.stopping, nats=LOOSER * settings.stopping.nats / unit)
    log_jacobian = view.log_jacobian / unit

    if options.in_features:
        Z, (shard,) = places(), links.members
        layout = shard.layout._replace(positions=Z)
        limits = settings.K, int(alone.clusters.max()) + 1, settings.max_K
        labels, K, n_neighbors = spectral_start(Z, shuffled_order(Z), *limits, n_neighbors, rng)
        graph, order = graph_and_order(layout, Z, n_neighbors, shard.rows.n_jobs)
        links = replace(links, members=[replace(shard, layout=layout, graph=graph, order=order)])
    if not links.outline.linked:
        return None
    room = N * view.sample.X.shape[1] <= KEPT_CELLS
    reading = Reading(margins, unit, links.outline.is_forest, room)
    if options.in_features:
        if K == 1:
            return None
        near, index = reading.near(links.members[0]), np.sort(order[:WHOLE_UP_TO])
        trials = _trials(view, reading, taken(links.members[0], index), settings, rho)
        q = trials.components(labels[index], K, trials.family("full"))
        lam = CURVED_LAM if rho is None else float(lam_of(rho, K))
        choice: Choice | None = Choice(Fit(q, near.copula(beliefs_of(labels, K), lam, lam)))
    else:
        small = len(links.shards) == 1 and N <= WHOLE_UP_TO
        patches = links.fetch(taken)[0] if small else patches_of(links, margins, rng)
        trials = _trials(view, reading, patches, settings, rho)
        (choice, by_k), near = _start_regions(trials, view, alone, rng), trials.near
    if choice is None:
        return None
    tau, rule = choice.tau, choice.discriminant
    fit, memberships = _finished(view, links, reading, near, choice, stopping)
    r = links.shards.joined(memberships, fit.q.K)

    if options.field:
        (shard,) = links.members
        layout = shard.layout
        assert layout.positions is not None
        sites = Sites(reading.rows(shard.rows), layout.positions, layout.groups, shard.order)
        fields = FieldSearch(sites, fit.q, r, options.rank, rng)
        copula, basis = fields.imposed(rho) if options.in_features else fields.chosen(rho)
        copula.known = shard.known
        fit = fields.finish(copula, replace(stopping, updates=np.inf), announce)
        r = fit.labels.r
    ranking, labelling = order_by_weight(fit.q), fit.labels
    r, scores = _ranked(r, ranking), np.array(fit.trace) + log_jacobian
    by_k = {K: N * score + log_jacobian for K, score in sorted(by_k.items())}
    by_k = by_k or {fit.q.K: float(scores[-1])}
    dependence = Dependence(0.0, scores, by_k, in_features=options.in_features, tau=tau)
    if options.field:
        field = Field(basis, np.ascontiguousarray(labelling.v[:, ranking]), layout.group_names)
        dependence = replace(dependence, rho=rho or basis.dependence, field=field)
    else:
        table = None
        if isinstance(labelling, ChainCopula):
            table = np.ascontiguousarray(labelling.table[np.append(ranking, -1)][:, ranking])
        dependence = replace(
            dependence,
            rho=rho or rho_of(labelling.lam, fit.q.K),
            offsets=labelling.offsets[ranking] if table is None else np.zeros(fit.q.K),
            n_neighbors=n_neighbors,
            prototypes=prototypes_of(Z, r, order) if options.in_features else None,
            table=table,
            discriminant=rule and rule.take(ranking),
        )
    names = [names[k] if k < len(names) else None for k in ranking]
    # The model adds the Jacobian of the user's own weights.
    fit = fit._replace(trace=tuple(scores - view.log_jacobian))
    return replace(
        found_by(view, fit),
        bound_by_k={fit.q.K: float(scores[-1])} if labelling.bounded else {},
        dependence=dependence,
        responsibilities=r,
        names=names,
    )


def _ranked(r: Array, ranking: Array) -> Array:
    if not isinstance(r, np.ndarray):  # Dask's
        return r[:, ranking]
    for start in range(0, len(r), 1 << 16):  # in place, since r may be the largest array of all
        r[start : start + (1 << 16)] = r[start : start + (1 << 16), ranking]
    return r


def _one_for_each_cluster(
    alone: Found, view: View, settings: Settings, rng: np.random.Generator
) -> Posterior:
    """The independent fit, without blur, and with at least two components."""
    if not alone.clusters.any():  # regions that differ only in spread make a single peak
        return Search(view, replace(settings, K=2), rng).run().q
    q = alone.q
    if not alone.blurred and view.margins is alone.view.margins and alone.clusters.max() + 1 == q.K:
        return q
    labels, outlying = hard_labels(alone.view.on(view.table).sample, q)
    family = view.family(settings.covariance_types[0], q.family.df)
    family = replace(family, boxes=view.boxes) if q.family.has_background else family
    labels = np.where(outlying, -1, alone.clusters[labels])
    summary = view.summary(labels, alone.clusters.max() + 1, family)
    start = Fit(first_posterior(family, summary, settings.a0))
    return climb(view.sample, start, Stopping(3, 1.0)).q


def _trials(
    view: View, reading: Reading, patches: Patches, settings: Settings, rho: float | None
) -> Trials:
    X, weights, graph, order, known = patches
    part = view.on(replace(view.table, X=X, weights=np.ones(len(X)), whole=False))
    sample = (
        part.sample if weights is None else replace(part.sample, weights=weights / reading.unit)
    )
    part = replace(part, sample=sample, boxes=view.boxes, has_gross=view.has_gross)
    return Trials(part, Neighbourhood(sample, graph, reading.exact, order, known), settings, rho)


def _start_regions(
    trials: Trials, view: View, alone: Found, rng: np.random.Generator
) -> tuple[Choice | None, dict[int, float]]:
    """A start, and the score a row by K."""
    part = trials.near
    Z = part.rows.collect(partial(tame_points, view.margins, view.boxes), 20)
    if not len(part.graph.weights):
        return None, {}
    regions = Regions(part.graph, Z, part.order, rng)
    if part.known is not None:
        choice, by_k = from_known(trials, regions), dict[int, float]()
    else:
        search = RegionSearch(
            trials, regions, _one_for_each_cluster(alone, view, trials.settings, rng)
        )
        choice, by_k = search.run(), search.score_by_k
    return choice, by_k


def _finished(
    view: View,
    links: Links,
    reading: Reading,
    near: Neighbourhood,
    choice: Choice,
    stopping: Stopping,
) -> Finished:
    """On all the rows, from what the search chose on those of `near`."""
    start, rule, rows = choice.start, choice.discriminant, view.table.rows
    points, copula = partial(tame_points, view.margins, view.boxes), start.labels
    stopping = replace(stopping, updates=FEW if choice.held else np.inf)
    copula.told = tiles.told_by(rule, points, near).told
    if len(links.shards) == 1 and len(near.rows) == len(rows):
        fit = climbed(near.rows, [start], stopping)
        return Finished(fit, [fit.labels.r])
    if near.exact:
        return finishing.chained(links, reading, rows, start, stopping)
    densities = copula.evidence(log_densities(near.rows, start.q.terms), None)
    steps = near.best_steps(densities, copula.lam, copula.offsets)
    coupling = tiles.Coupling(copula.lam, copula.offsets, choice.tau, steps, rule, points)
    if len(links.shards) == 1 and len(rows) <= 2 * tiles.TILE_ROWS:
        return finishing.whole(links, reading, start.q, coupling, stopping)
    q, copula = climbed(near.rows, [start], stopping)[:2]
    coupling = coupling._replace(lam=copula.lam, offsets=copula.offsets)
    return finishing.held(links, reading, q, coupling)
