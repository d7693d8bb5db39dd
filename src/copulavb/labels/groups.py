"""Each group's own shares of the clusters, (21): Dirichlet(c times the overall shares)."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.components import dirichlet
from copulavb.components.passes import summarise_with
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary
from copulavb.components.terms import Terms
from copulavb.data.layout import Layout, sums_by_group
from copulavb.data.rows import Batch, Rows
from copulavb.labels.prior import (
    LabelPrior,
    LabelState,
    NewRows,
    bound_within,
    members_of,
    within_clusters,
)

CONCENTRATIONS = 10.0 ** np.arange(-1.5, 5.1, 0.5)  # the choices for c
ROUNDS = 15  # for the shares of a new group


def best_prior(counts: Array, *others: Array) -> Array:
    """(K,), for the counts (G, K) of each cluster in each group."""
    shares = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1])
    options = np.vstack([CONCENTRATIONS[:, None] * shares, *others])
    return options[dirichlet.evidence(options, counts).argmax()]


@dataclass(frozen=True)
class GroupsState(LabelState, tag="groups"):
    names: tuple[str, ...]
    prior: Array  # (K,)
    counts: Array  # (G, K)
    overall: Array  # (K,): the shares that the mixture's weights give the clusters
    by_cluster = ("prior", "counts", "overall")

    def predict(self, new: NewRows) -> Array:
        return self.given_groups(new.alone(), new.layout) if new.layout.group_names else new.alone()

    def given_groups(self, r: Array, layout: Layout) -> Array:
        """From the rows' probabilities under the overall shares."""
        densities, groups = np.log(np.maximum(r, 1e-300) / self.overall), layout.groups
        fitted = pd.Index(self.names).get_indexer(layout.group_names)
        counts = self.counts[fitted]
        if fitted.min() < 0:
            counts[fitted < 0] = self._counts(densities, groups)[fitted < 0]
        return softmax(densities + np.log(self.prior + counts)[groups], axis=1)

    def _counts(self, densities: Array, groups: Array) -> Array:
        """Each row is judged by the counts of the others, or a small group would confirm itself."""
        others = np.zeros(densities.shape)
        for _ in range(ROUNDS):
            r = softmax(densities + np.log(self.prior + others), axis=1)
            counts = sums_by_group(groups, np.ones(len(r)), r)
            others = np.maximum(counts[groups] - r, 0)
        return counts


class Groups(LabelPrior):
    """Rows have their group's number in the side array "groups".

    Within a cluster, the mixture's weights still choose the component.
    """

    members: Array  # (components, clusters): 1 where one belongs to the other
    prior: Array  # (clusters,)
    counts: Array  # (G, clusters)
    overall: Array

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def start(self, rows: Rows, terms: Terms, clusters: Array | None = None) -> Self:
        new = copy.copy(self)
        new.members = members_of(terms, clusters)
        new.prior = CONCENTRATIONS[-1] * softmax(terms.log_weights) @ new.members
        new.counts = np.zeros((len(self.names), len(new.prior)))
        return new

    def step(self, rows: Rows, terms: Terms) -> tuple[Self, Summary]:
        members, known, weights = self.members, self.known, softmax(terms.log_weights)
        within = within_clusters(terms.log_weights, members)
        logs = dirichlet.expected_logs(self.prior + self.counts)

        def correction(batch: Batch) -> Array:
            own = logs[batch.sides["groups"]] @ members.T + within
            return own + known.mask(batch.span) if known else own

        def tally(batch: Batch, r: Array) -> list[tuple[Array, Array]]:
            """Only of the groups that it has, since they may be very many."""
            present, groups = np.unique(batch.sides["groups"], return_inverse=True)
            return [(present, sums_by_group(groups, np.ones(len(r)), r @ members))]

        summary, tallies = summarise_with(rows, terms, False, correction, tally)
        new = copy.copy(self)
        new.counts, new.overall = np.zeros(logs.shape), weights @ members
        for present, counts in tallies:
            new.counts[present] += counts
        new.prior = best_prior(new.counts, self.prior)
        return new, summary.plus_local(-np.vdot(new.counts, logs) - summary.count @ within)

    def bound(self, q: Posterior) -> float:
        own = dirichlet.evidence(self.prior[None], self.counts).sum()
        return bound_within(q, self.members) + own

    def pseudo(self, q: Posterior) -> float:
        """Each row's cluster is predicted by its group's counts, less the most that it adds."""
        others = self.prior + np.maximum(self.counts - 1, 0)
        sizes = self.prior.sum() + np.maximum(self.counts.sum(1, keepdims=True) - 1, 0)
        within = within_clusters(np.log(q.weights), self.members)
        labels = np.vdot(self.counts, np.log(others / sizes)) + q.summary.count @ within
        return float(q.summary.local + q.component_bound + labels)

    def state(self, order: Array) -> LabelState:
        return GroupsState(
            self.names, self.prior[order], self.counts[:, order], self.overall[order]
        )
