"""Exact message passing on a forest: for a time series, the forward-backward algorithm."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.data.graph import Graph
from copulavb.labels.copula import Beliefs
from copulavb.labels.logs import exponentiate

_BLOCK_WORK = 1 << 24
_FLOOR = -300.0  # of l less its maximum: far below anything that counts, yet r / exp(l) is defined


class Forest(NamedTuple):
    """The rows in an order that puts each parent before its children. Indices refer to it."""

    rows: Array  # (N,)
    parent: Array  # (N,): a root is its own parent
    weights: Array  # (N,): of the edge to the parent, 0 for a root


def rooted(graph: Graph) -> Forest:
    """One search from an extra row, N, that is linked to the earliest row of each tree."""
    N, A = len(graph), graph.adjacency
    early = np.arange(N) if graph.ranks is None else np.argsort(graph.ranks)
    roots = early[np.unique(graph.pieces[early], return_index=True)[1]]
    indices, starts = np.append(A.indices, roots), np.append(A.indptr, A.nnz + len(roots))
    linked = sparse.csr_array((np.ones(len(indices)), indices, starts), shape=(N + 1, N + 1))
    order, parents = breadth_first_order(linked, N)
    rows = order[1:]
    parents[roots] = roots
    return Forest(rows, np.argsort(rows)[parents[rows]], A[rows, parents[rows]])


@kernel
def _upward(
    start: int, stop: int, parent: Array, w: Array, A: Array, fresh: Array, M: Array, up: Array
) -> float:
    """Gather each row's subtree in M_n, and send `up` to its parent. Returns part of log Z."""
    K, log_Z = M.shape[1], 0.0
    for n in range(stop - 1, start - 1, -1):
        anew = total = 0.0
        for b in range(K):
            anew += fresh[b] * M[n, b]
        for a in range(K):
            onward = 0.0
            for b in range(K):
                onward += A[a, b] * M[n, b]
            up[n, a] = w[n, 0] * onward + w[n, 1] * anew
            total += M[parent[n], a] * up[n, a]
        if parent[n] == n:
            log_Z += math.log(anew)
        else:  # rescaled after each child, and floored, so that a hub of any size is safe
            log_Z += math.log(total)
            for a in range(K):
                M[parent[n], a] = max(M[parent[n], a] * up[n, a] / total, 1e-250)
    return log_Z


@kernel
def _downward(
    start: int,
    stop: int,
    parent: Array,
    w: Array,
    A: Array,
    fresh: Array,
    M: Array,
    up: Array,
    counts: Array,
) -> None:
    """Turn M into marginals, and add up the expected moves. Row K of `counts` is fresh draws."""
    K = M.shape[1]
    down, r = np.empty(K), np.empty(K)
    for n in range(start, stop):
        mass = total = 0.0
        for a in range(K):
            mass += M[parent[n], a]
        for a in range(K):
            down[a] = M[parent[n], a] / (mass * up[n, a])
            total += down[a]
        for b in range(K):
            r[b] = w[n, 1] * total * fresh[b] * M[n, b]
            counts[K, b] += r[b]
        for a in range(K):
            for b in range(K):
                move = w[n, 0] * down[a] * A[a, b] * M[n, b]
                counts[a, b] += move
                r[b] += move
        for b in range(K):
            M[n, b] = r[b]


def sweep(forest: Forest, w: Array, table: Array, M: Array, up: Array) -> tuple[float, Array]:
    """log Z and the expected counts, where an edge's factor is w table[:K] + (1 - w) table[K].

    M, (N, K), holds each row's own factors, and is overwritten with the marginals. `up` is room
    for the messages.
    """
    N, K = M.shape
    size, counts = max(_BLOCK_WORK // K**2, 1), np.zeros((K + 1, K))
    blocks = [(start, min(start + size, N)) for start in range(0, N, size)]
    # Given only w, the compiler would rearrange the factor so that small entries cancel to 0.
    both = np.column_stack([w, 1 - w])
    given: tuple = (forest.parent, both, table[:K].copy(), table[K].copy(), M, up)
    log_Z: float = sum(_upward(*block, *given) for block in reversed(blocks))
    given += (counts,)
    for block in blocks:
        _downward(*block, *given)
    return log_Z, counts


@kernel
def _opinions(r: Array, values: Array) -> float:
    """Overwrite the likelihoods with r over them, normalised. Returns the sum of the log sums."""
    logs = 0.0
    for n in range(len(r)):
        total = 0.0
        for k in range(r.shape[1]):
            values[n, k] = max(r[n, k], 1e-300) / values[n, k]
            total += values[n, k]
        for k in range(r.shape[1]):
            values[n, k] = max(values[n, k] / total, 1e-300)
        logs += math.log(total)
    return logs


def beliefs_on(forest: Forest, w: Array, table: Array, densities: Array) -> tuple[Beliefs, Array]:
    """q(Z) with the factors of `sweep` fixed, whose bound is log Z, and the expected counts."""
    r = np.empty(densities.shape)  # with no more arrays than two, since a chain may be very long
    top = exponentiate(densities, r, _FLOOR)
    work = r.take(forest.rows, 0)
    log_Z, counts = sweep(forest, w, table, work, r)
    r[forest.rows] = work
    exponentiate(densities, work, _FLOOR)
    pseudo = top - _opinions(r, work)
    return Beliefs(r, np.log(work, out=work), pseudo, top + log_Z), counts


@kernel
def filtered(rows: Array, w: Array, table: Array, values: Array) -> Array:
    """(27), along `rows`. Each follows the one before it with its chance in w.

    `values` holds l, and is overwritten with the probabilities. Returns the log of each row's
    density given the earlier ones.
    """
    K = values.shape[1]
    logs, ahead = np.empty(len(rows)), np.empty(K)
    for i, n in enumerate(rows):
        top, total = values[n].max(), 0.0
        for b in range(K):
            ahead[b] = (1 - w[i]) * table[K, b]
            for a in range(K if i else 0):
                ahead[b] += w[i] * values[rows[i - 1], a] * table[a, b]
        for b in range(K):
            values[n, b] = ahead[b] * math.exp(max(values[n, b] - top, -300.0))
            total += values[n, b]
        for b in range(K):
            values[n, b] /= total
        logs[n] = top + math.log(total)
    return logs


@kernel
def drawn_chain(rows: Array, w: Array, cumulative: Array, uniform: Array) -> Array:
    """Labels by (26), from the table's cumulative sums and two uniform numbers for each row."""
    K, labels, state = cumulative.shape[1], np.empty(len(rows), np.int64), 0
    for i, n in enumerate(rows):
        before, state = state if uniform[i, 0] < w[i] else K, 0
        while state < K - 1 and cumulative[before, state] < uniform[i, 1]:
            state += 1
        labels[n] = state
    return labels
