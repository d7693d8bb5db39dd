"""A Potts model on a graph with cycles, by loopy belief propagation (23) and (24).

A sweep has two halves: every edge renews its two messages from the beliefs, then every row renews
its belief from the messages. Neither half reads what it writes, so the result depends on neither
the order of the rows nor the number of threads.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.passes import log_densities
from copulavb.data.graph import Graph
from copulavb.data.threads import thread_map
from copulavb.labels.copula import Beliefs, Copula, tempering
from copulavb.labels.forest import beliefs_on, rooted
from copulavb.labels.logs import exponentiate, maxima, normalise
from copulavb.labels.pair import edge_lams, lam_of, rho_of
from copulavb.labels.prior import LabelState, NewRows

DAMPING = 0.25  # the share of the old message that is kept
SWEEPS = 3  # for each update of the components
LEAST_LAM, MOST_LAM = 1e-3, 0.98
SPREAD_STEPS, TRIAL_ROUNDS = (0, 1, 4), 4
MOST_EVIDENCE = 10.0  # nats that one row may contribute to an average over its neighbourhood
LABELLING_ROUNDS, LABELLING_TOL = 201, 2.5e-7
_BLOCK_CELLS = 1 << 17
_SAFE_FACTORS = 16  # so many factors of (23) can be multiplied without leaving float64


@kernel
def _send(
    start: int, stop: int, ends: Array, lams: Array, r: Array, keep: float, M: Array
) -> float:
    """The second line of (23). M[2e + i] is the message that arrives at row ends[e, i]."""
    K = r.shape[1]
    forward, backward = np.empty(K), np.empty(K)
    for e in range(start, stop):
        n, m, floor, slope = ends[e, 0], ends[e, 1], 1 - lams[e], lams[e] * K
        forward_sum = backward_sum = 0.0
        for k in range(K):
            forward[k] = r[n, k] / (floor + slope * M[2 * e, k])
            backward[k] = r[m, k] / (floor + slope * M[2 * e + 1, k])
            forward_sum += forward[k]
            backward_sum += backward[k]
        forward_share, backward_share = (1 - keep) / forward_sum, (1 - keep) / backward_sum
        for k in range(K):
            # The constant keeps float32 clear of subnormal numbers, which are slow.
            M[2 * e + 1, k] = keep * M[2 * e + 1, k] + forward_share * forward[k] + 1e-30
            M[2 * e, k] = keep * M[2 * e, k] + backward_share * backward[k] + 1e-30
    return 0.0


@kernel
def _receive(
    start: int,
    stop: int,
    starts: Array,
    slots: Array,
    lams: Array,
    M: Array,
    exp_w: Array,
    likelihood: Array,
    opinion: Array,
    r: Array,
) -> float:
    """The first line of (23), as opinion = softmax(correction), and r. Returns the sum in (25)."""
    K = r.shape[1]
    product, logs, total = np.empty(K), np.empty(K), 0.0
    for n in range(start, stop):
        hub = starts[n + 1] - starts[n] > _SAFE_FACTORS
        for k in range(K):
            product[k], logs[k] = exp_w[k], 0.0
        for i in range(starts[n], starts[n + 1]):
            slot = slots[i]
            floor, slope = 1 - lams[slot >> 1], lams[slot >> 1] * K
            for k in range(K):
                product[k] *= floor + slope * M[slot, k]
            if hub and (starts[n + 1] - 1 - i) % _SAFE_FACTORS == 0:
                for k in range(K):
                    logs[k] += math.log(product[k])
                    product[k] = 1.0
        if hub:
            top = logs[0]
            for k in range(K):
                top = max(top, logs[k])
            for k in range(K):
                product[k] = math.exp(max(logs[k] - top, -600.0))
        mass = evidence = 0.0
        for k in range(K):
            mass += product[k]
            evidence += product[k] * likelihood[n, k]
        for k in range(K):
            opinion[n, k] = product[k] / mass
            r[n, k] = product[k] * likelihood[n, k] / evidence
        total += math.log(evidence / mass)
    return total


class Potts(Copula):
    """Pair copulas on the edges of any graph.

    The messages start from `r`. The strength starts at `lam` and moves towards `target`, or to
    the maximum of (25) if that is None. The external field w is learned unless it is given.
    """

    bounded = False

    def __init__(
        self,
        graph: Graph,
        r: Array,
        lam: float,
        target: float | None,
        n_jobs: int | None,
        external: Array | None = None,
    ) -> None:
        self.graph, self.lam, self.target, self.n_jobs = graph, lam, target, n_jobs
        self.K = r.shape[1]
        self.learns_external = external is None
        self.external = np.zeros(self.K) if external is None else external
        self.lams = edge_lams(lam, graph.weights, self.K)
        self.messages = r.astype(np.float32, order="C").take(graph.ends[:, ::-1].ravel(), 0)

    def _from(self, r: Array) -> Self:
        return type(self)(self.graph, r, self.lam, self.target, self.n_jobs)

    def state(self, order: Array) -> "PottsState":
        return PottsState(rho_of(self.lam, len(order)), self.external[order], 1.0)

    def _update(self, densities: Array) -> Beliefs:
        self.messages = self.messages.copy()
        N, graph = len(self.graph), self.graph
        likelihood, opinion, r = (np.empty((N, self.K)) for _ in range(3))
        top = exponentiate(densities, likelihood)

        def receive(lams: Array) -> float:
            given = *graph.incidence, lams, self.messages, np.exp(self.external), likelihood
            return self._in_blocks(_receive, N, *given, opinion, r)

        lam = self._next_lam(lambda lam: receive(edge_lams(lam, graph.weights, self.K)))
        if lam != self.lam:
            self.lam, self.lams = lam, edge_lams(lam, graph.weights, self.K)
        for _ in range(SWEEPS):
            pseudo = top + receive(self.lams)
            sent = graph.ends, self.lams, r, DAMPING, self.messages
            self._in_blocks(_send, len(graph.ends), *sent)
        if self.learns_external:  # (24), with one row added so that an empty component stays finite
            ones = np.ones(N)
            external = self.external + np.log((ones @ r + 1) / (ones @ opinion + 1))
            self.external = np.maximum(external - external.max(), -50)
        return Beliefs(r, np.log(opinion, out=opinion), pseudo, np.nan)

    def _next_lam(self, pseudo: Callable[[float], float]) -> float:
        """Anneal towards the target, or take a Newton step on (25) with the messages fixed."""
        if self.target is not None:
            return min(self.target, 1.5 * self.lam)
        x, h, longest = logit(self.lam), 0.05, 0.5
        below, here, above = (pseudo(float(expit(x + shift))) for shift in (-h, 0, h))
        slope, bend = (above - below) / (2 * h), (2 * here - above - below) / h**2
        step = slope / max(bend, abs(slope) / longest, 1e-9)
        return float(np.clip(expit(x + step), LEAST_LAM, MOST_LAM))

    def _in_blocks(self, function: Callable[..., float], count: int, *arguments: Any) -> float:
        size = max(_BLOCK_CELLS // self.K, 1)

        def run(start: int) -> float:
            return function(start, min(start + size, count), *arguments)

        return sum(thread_map(run, range(0, count, size), self.n_jobs))


def first_beliefs(graph: Graph, densities: Array, steps: int) -> Array:
    """(N, K): the label that the rows within `steps` of each row favour as a whole."""
    evidence = np.maximum(densities - maxima(densities), -MOST_EVIDENCE)
    logs = (1 + 4 * steps) * graph.averaged(evidence, steps)
    normalise(logs)
    return np.exp(logs, out=logs)


def best_steps(
    graph: Graph, densities: Array, lam: float, external: Array, n_jobs: int | None
) -> int:
    """By (25). Wide regions want a wide start, which erases thin ones and floods a network."""

    def score(steps: int) -> float:
        potts = Potts(graph, first_beliefs(graph, densities, steps), lam, lam, n_jobs, external)
        return potts.settled(densities, TRIAL_ROUNDS, 0.0).beliefs.pseudo

    return max(SPREAD_STEPS, key=score)


@dataclass(frozen=True)
class PottsState(LabelState, tag="Potts"):
    """New rows inform each other along their own graph, with every parameter fixed."""

    rho: float
    external: Array  # (K,): w of (23)
    tau: float  # by which the evidence is tempered, (29)
    by_cluster = ("external",)

    @property
    def dependence(self) -> float:
        return self.rho

    def predict(self, new: NewRows) -> Array:
        if not new.layout.linked:
            return new.alone()
        densities, graph, logs = (
            log_densities(new.rows, new.terms),
            new.graph(),
            new.terms.log_weights,
        )
        if len(graph.weights):
            evidence = self.evidence(new, graph, densities)
            beliefs = self.beliefs(graph, evidence, new.rows.n_jobs)
            # A few scattered rows are each other's nearest, yet too far apart to share labels.
            if new.insist or beliefs.pseudo > logsumexp(evidence + logs, axis=1).sum():
                return beliefs.r
        return softmax(densities + logs, axis=1)

    def evidence(self, new: NewRows, graph: Graph, densities: Array) -> Array:
        return densities / tempering(self.tau, graph.is_forest)

    def beliefs(self, graph: Graph, evidence: Array, n_jobs: int | None) -> Beliefs:
        K, external = len(self.external), self.external
        lam = float(lam_of(self.rho, K))
        if graph.is_forest:  # (22) is a table that copies the label with chance lam
            forest, table = rooted(graph), np.vstack([K * np.eye(K), np.ones(K)])
            exact = beliefs_on(
                forest, edge_lams(lam, forest.weights, K), table, evidence + external
            )[0]
            log_prior = exact.log_prior + external
            return Beliefs(exact.r, log_prior, exact.pseudo - normalise(log_prior).sum(), np.nan)
        r = first_beliefs(graph, evidence, best_steps(graph, evidence, lam, external, n_jobs))
        potts = Potts(graph, r, lam, lam, n_jobs, external)
        return potts.settled(evidence, LABELLING_ROUNDS, LABELLING_TOL * len(r)).beliefs
