"""CVB for independent rows: propose, measure and choose on a sample, then finish on all rows."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from copulavb.data.table import Table
from copulavb.inference.alternatives import AnyK, alternatives, bounds_by_k
from copulavb.inference.choice import choose
from copulavb.inference.counts import likely_counts
from copulavb.inference.features import pool_of
from copulavb.inference.finishing import as_mixture, on_all_rows, under
from copulavb.inference.found import Found
from copulavb.inference.measures import measure
from copulavb.inference.partitions import numbered_by_weight, order_by_weight, origins, reordered
from copulavb.inference.parts import divided
from copulavb.inference.proposing import Proposer, rough_nats
from copulavb.inference.rare import Hunt, hunt_in, with_rare_clusters, with_remotest
from copulavb.inference.search import Settings
from copulavb.inference.stability import stability
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES
from copulavb.margins.choosing import Choices
from copulavb.progress import report

# The sample: a row of few columns says less, and costs less.
FEWEST_ROWS, MOST_ROWS, CELLS, ROWS_EACH = 2000, 6000, 12_000, 100


def cluster(
    table: Table,
    declared: Mapping[int, str],
    settings: Settings,
    by_score: bool,
    rng: np.random.Generator,
    prior: LabelPrior = SHARES,
) -> Found:
    """Unless it is `by_score`, the best bound wins and each component is a cluster.

    The candidates see no side arrays, so the label `prior` comes in with all the rows.
    """
    choices, unspent = choices_of(table, declared, settings, by_score), deepcopy(rng)
    report("Searching for the best fit")
    if by_score:
        proposer = proposer_of(choices, settings, rng)
        candidates = proposer.widely()
        if counts := likely_counts(proposer, candidates):
            choices = Choices(choices.table, choices.declared, choices.rounded, counts)
            proposer = proposer_of(choices, settings, rng)
            candidates = proposer.widely()
        report("Comparing the candidates")
        choice = choose(pool_of(measure(candidates)), settings.K, "independent")
        winner = candidates[choice.number]
        report("Looking for rare clusters")
        chosen = as_mixture(winner, settings, rng)
        hunt = with_remotest(choices.table, table, proposer.first)
        chosen = with_rare_clusters(chosen, proposer.first, hunt, settings, rng)
    else:
        proposer, hunt = Proposer(choices, choices.table, settings, rng), hunt_in(choices.table)
        candidates = list(proposer.by_bound())
        winner = max(candidates, key=lambda candidate: candidate.bound)
        chosen = as_mixture(winner, settings, rng)
    view, fit = on_all_rows(chosen, table, settings.stopping)
    if prior is not SHARES:
        fit = under(prior, chosen._replace(view=view, fit=fit), settings.stopping)

    for candidate in candidates:  # they outlive the fit, and their expanded rows are large
        candidate.space.view.sample.kept.clear()
    view.sample.kept.clear()

    order = order_by_weight(fit.q)
    q = reordered(fit.q, order)
    # What is worked out later sees only the sample, so that it does not keep all of X alive.
    clusters = numbered_by_weight(chosen.clusters[order], q.weights)
    final = chosen._replace(fit=fit._replace(q=q), clusters=clusters)
    bound, seed = fit.objective + view.log_jacobian, int(rng.integers(2**63))
    any_k: Callable[[], AnyK] = partial(_any_k, choices, hunt, settings, unspent)
    if by_score and not settings.K:
        any_k = partial(AnyK, candidates, choice, chosen.rare)
    before = origins(chosen.clusters[order], clusters)
    indirect = view.margins.total or winner.space.name == "raw"
    return Found(
        view,
        fit,
        q,
        clusters,
        floored=final.floored,
        covariance_type=None if q.family.covariance_type in settings.covariance_types else "full",
        bound_by_k=bounds_by_k(candidates, proposer.optima, final, bound),
        label_state=fit.label_prior.state(before),
        order=before,
        optimum=not final.supervised,
        direct=proposer.first.space.view.margins if indirect else None,
        parts=partial(divided, proposer, settings, seed, final=final) if by_score else None,
        alternatives=partial(alternatives, any_k, final, bound),
        stability=partial(stability, winner, final, settings, seed),
    )


def choices_of(
    table: Table, declared: Mapping[int, str], settings: Settings, by_score: bool = True
) -> Choices:
    large = table.informative() if by_score or not settings.K else table
    if settings.K and len(table.weights) <= settings.K:  # each row can be a cluster
        declared = dict.fromkeys(table.varying.tolist(), "linear") | dict(declared)
    return Choices(large.bare, declared, rounded=len(table.weights) > (settings.K or 0))


def proposer_of(choices: Choices, settings: Settings, rng: np.random.Generator) -> Proposer:
    large = choices.table
    size = np.clip(CELLS // len(large.varying), FEWEST_ROWS, MOST_ROWS)
    sample = large.thinned(max(size, ROWS_EACH * (settings.K or 0)), rng)
    return Proposer(choices, sample, roughly(settings, choices), rng, by_score=True)


def roughly(settings: Settings, choices: Choices) -> Settings:
    """Enough to compare fits. With K unknown, other candidates make up for half of the effort."""
    stopping = replace(settings.stopping, nats=max(settings.stopping.nats, rough_nats(choices)))
    effort = settings.effort if settings.K else settings.effort / 2
    return replace(settings, stopping=stopping, effort=effort, sparing=True)


def _any_k(choices: Choices, hunt: Hunt, settings: Settings, rng: np.random.Generator) -> AnyK:
    """What the default fit would have chosen from."""
    settings = settings.with_any_k()
    proposer = proposer_of(choices, settings, rng)
    candidates = proposer.widely()
    choice = choose(pool_of(measure(candidates)), None, "independent")
    chosen = as_mixture(candidates[choice.number], settings, rng)
    return AnyK(
        candidates, choice, with_rare_clusters(chosen, proposer.first, hunt, settings, rng).rare
    )
