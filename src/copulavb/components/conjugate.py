"""The Normal-Wishart part of (1) to (4), compiled, since a small fit runs it thousands of times.

Arrays of blocks are (K, B, d, d), or (G, H, d, d) once pooled. G is K or 1 and H is B or 1, so
block j of component k is pooled into [k % G, j % H]. Tied scatters may come pooled already.
A prior is one vector: b0, nu0, and the H by d typical variances C.
"""

import math

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.gammas import gammas, room_for
from copulavb.components.lanes import buffer, whole_vectors
from copulavb.native import LANES, fma, load, minus, store, times

LOG_PI = math.log(math.pi)
LEAST_B0, MOST_NU0 = 1e-14, 1e6
# Multiples of the present nu0 to try. Repeated calls home in on the best.
_NU0_STEPS = np.exp([-10, -6, -3, -1.2, -0.5, -0.15, -0.04, 0, 0.04, 0.15, 0.5, 1.2, 3, 6, 14])
Fitted = tuple[Array, Array, Array, Array, float]  # m, W of each g, log_norm, spread, and the bound
DEFINITE = 1 + 1e-13  # on the diagonal, it keeps Psi definite beside one enormous row


@kernel
def _eliminate(S: Array, diagonal: Array, A: Array) -> float:
    """Factor S + diag(diagonal) as L P L', and return its log determinant, or NaN.

    L has ones on its diagonal. A is left with L^-1 below the diagonal and P on it. Its rows are
    padded to whole vectors, and it has two to spare.
    """
    d = len(S)
    for i in range(d):
        for j in range(d):
            A[i, j] = S[i, j]
        A[i, i] = (A[i, i] + diagonal[i]) * DEFINITE
    log_det, product = 0.0, 1.0
    for p in range(d):
        pivot = A[p, p]
        product *= pivot
        if p == d - 1 or not 1e-50 < product < 1e50:
            log_det, product = log_det + (math.log(product) if pivot > 0 else math.nan), 1.0
        if p == d - 1:
            break
        # Once it is eliminated, column p is free to hold that of L^-1, which starts as I's.
        A[p, p], A[d, p] = 1.0, 1.0
        for i in range(np.uint64(p + 1), np.uint64(d)):
            A[d + 1, i] = -A[i, p] / pivot
        for j in range(0, d, LANES):
            row, kept = load(A, p, j), minus(1.0, load(A, d, j))
            for i in range(p + 1, d):
                store(A, i, j, fma(A[d + 1, np.uint64(i)], row, times(kept, load(A, i, j))))
        A[p, p], A[d, p] = pivot, 0.0
    return log_det


@kernel
def _room(d: int) -> Array:
    return buffer(d + 2, whole_vectors(d))


@kernel
def _pooled_counts(count: Array, B: int, G: int, H: int) -> Array:
    """nu - nu0 of (1)."""
    out = np.zeros((G, H))
    for k in range(len(count)):
        for j in range(B):
            out[k % G, j % H] += count[k]
    return out


@kernel
def _pooled_scatter(mass: Array, mean: Array, scatter: Array, b0: float, G: int, H: int) -> Array:
    """Psi - Psi0 of (1)."""
    _, B, d, _ = scatter.shape
    out = np.zeros((G, H, d, d))
    for k in range(len(mass)):
        pull = b0 * mass[k] / (b0 + mass[k])
        for j in range(B):
            g, h, x = k % G, j % H, mean[k, j * d :]
            for a in range(d):
                pulled = pull * x[a]
                for b in range(d):
                    out[g, h, a, b] += pulled * x[b]
                for b in range(d if k < len(scatter) else 0):
                    out[g, h, a, b] += scatter[k, j, a, b]
    return out


@kernel
def _wisharts(scatter: Array, counts: Array, prior: Array, W: Array) -> tuple[float, Array]:
    """Their part of (3), and each one's log_norm. The whiteners go into W, if it has room."""
    (G, H, d, _), nu0 = scatter.shape, prior[1]
    A, Psi0, constant, logs = _room(d), np.zeros(d), np.zeros((G, H)), room_for((G * H + 1) * d)
    for a in range(d):  # the terms of each log Gamma_d(nu / 2), with the prior's last
        logs[0, G * H * d + a] = (nu0 - a) / 2
        for g in range(G):
            for h in range(H):
                logs[0, (g * H + h) * d + a] = (nu0 + counts[g, h] - a) / 2
    gammas(logs)
    bound = 0.0
    for h in range(H):
        for a in range(d):
            Psi0[a] = nu0 * prior[2 + h * d + a]
            bound += G * nu0 * math.log(Psi0[a]) / 2
        for g in range(G):
            nu, log_det = nu0 + counts[g, h], _eliminate(scatter[g, h], Psi0, A)
            bound -= nu * log_det / 2
            constant[g, h] = -(log_det + d * LOG_PI) / 2
            for a in range(d):
                bound += logs[0, (g * H + h) * d + a] - logs[0, G * H * d + a]
                constant[g, h] += logs[1, (g * H + h) * d + a] / 2
            for a in range(d if len(W) else 0):
                W[g, h, a, a] = size = math.sqrt(nu / A[a, a])
                for b in range(a):
                    W[g, h, a, b] = size * A[a, b]
    return bound, constant


@kernel
def update(moments: tuple, G: int, H: int, prior: Array, floor: Array) -> Fitted:
    """(1), from a summary's count, mass, mean and scatter."""
    count, mass, mean, scatter = moments
    K, (_, B, d, _), b0 = len(count), scatter.shape, prior[0]
    W, Psi = np.zeros((G, B, d, d)), _pooled_scatter(mass, mean, scatter, b0, G, H)
    bound, constant = _wisharts(Psi, _pooled_counts(count, B, G, H), prior, W)
    m, log_norm, spread = np.zeros((K, B * d)), np.zeros(K), np.zeros(K)
    for g in range(G):
        for j in range(B):
            if j >= H:  # a spherical component's blocks are all one
                W[g, j, 0, 0] = W[g, 0, 0, 0]
            log_norm[g] += constant[g, j % H]
            own, total = floor[j * d :], 0.0
            for a in range(d):
                for b in range(a + 1):
                    total += W[g, j, a, b] ** 2 * own[b]
            spread[g] += total
    for k in range(K - 1, -1, -1):
        bound += B * d / 2 * (math.log(b0 / (b0 + mass[k])) - count[k] * LOG_PI)
        log_norm[k], spread[k] = log_norm[k % G], spread[k % G] + B * d / (b0 + mass[k])
        for j in range(B * d):
            m[k, j] = mass[k] / (b0 + mass[k]) * mean[k, j]
    return m, W, log_norm, spread, bound


@kernel
def whitening(covariances: Array) -> tuple[Array, Array]:
    """For each block S, lower triangular W with W'W = S^-1. And each log_norm, or NaN."""
    K, B, d, _ = covariances.shape
    W, log_norm, A, nothing = np.zeros((K, B, d, d)), np.zeros(K), _room(d), np.zeros(d)
    for k in range(K):
        for j in range(B):
            log_norm[k] -= (
                _eliminate(covariances[k, j], nothing, A) + d * math.log(2 * math.pi)
            ) / 2
            for a in range(d):
                W[k, j, a, a] = size = 1 / math.sqrt(A[a, a])
                for b in range(a):
                    W[k, j, a, b] = size * A[a, b]
    return W, log_norm


@kernel
def _floor(prior: Array, floor: Array) -> None:
    """The floor bounds the fit on dependent columns, so no prior may lie below it."""
    mean, common = 0.0, len(prior) - 2 < len(floor)
    for least in floor:
        mean += least / len(floor)
    for i in range(len(prior) - 2):
        prior[2 + i] = max(prior[2 + i], mean if common else floor[i])


@kernel
def first_prior(count: Array, scatter: Array, H: int, floor: Array) -> Array:
    """From the variances within the components of a start."""
    _, B, d, _ = scatter.shape
    prior, rows, least = np.zeros(2 + H * d), _pooled_counts(count, B, 1, H), 1.0
    for k in range(len(scatter)):
        for j in range(B):
            for a in range(d):
                prior[2 + j % H * d + a] += scatter[k, j, a, a] / (rows[0, j % H] + 1e-300)
    _floor(prior, floor)
    for i in range(2, len(prior)):
        least = min(least, prior[i])
    prior[0], prior[1] = 1e-3 * least, d + 2.0
    return prior


@kernel
def learn(
    moments: tuple, H: int, prior: Array, floor: Array, fitted: Fitted
) -> tuple[Array, Fitted]:
    """One round of (4): a prior, and what `update` gives under it. The bound is no lower."""
    (count, mass, mean, scatter), (m, W, _, _, bound), rows = moments, fitted, 0.0
    for own in count:
        rows += own
    if not len(floor) or rows < 1e-9:  # outliers can be all rows
        return prior, fitted
    G, counts = len(W), _pooled_counts(count, W.shape[1], len(W), H)
    new = _with_best_b0_and_scale(mass, m, counts, W, prior)
    _floor(new, floor)
    _set_best_nu0(_pooled_scatter(mass, mean, scatter, new[0], G, H), counts, new)
    for _ in range(2):
        tried = update(moments, G, H, new, floor)
        if tried[4] > bound:
            return new, tried
        # The three were improved one at a time, so together they can overshoot.
        new[1] = prior[1]
        for i in range(2, len(new)):
            new[i] = math.sqrt(new[i] * prior[i])
    return prior, fitted


@kernel
def _with_best_b0_and_scale(mass: Array, m: Array, counts: Array, W: Array, prior: Array) -> Array:
    """The update of b0 in (4), and a step towards its fixed point 1/C = mean E Lambda_dd.

    That update hardly moves when nu0 is large, because E Lambda is then mostly 1/C itself. With
    g the share of Psi_dd that the data supply, the same fixed point is sum nu g = sum n, whose
    update moves when nu0 is large and not when it is small. Their product takes the whole step.
    """
    (K, D), (G, H), d, b0, nu0 = m.shape, counts.shape, W.shape[2], prior[0], prior[1]
    informed = distances = 0.0
    for k in range(K):
        informed += D * mass[k] / (b0 + mass[k])
        for j in range(D // d):
            g, own = k % G, m[k, j * d :]
            for a in range(d):
                y = 0.0
                for b in range(a + 1):
                    y += W[g, j, a, b] * own[b]
                distances += y * y
    new = np.zeros(len(prior))
    new[0], new[1] = max(informed / max(max(distances, informed), 1e-300), LEAST_B0), nu0
    for h in range(H):
        for a in range(d):
            C, from_prior, from_data, rows = prior[2 + h * d + a], 0.0, 0.0, 0.0
            for g in range(G):
                nu, share = nu0 + counts[g, h], 0.0  # 1 - g
                for b in range(a, d):
                    share += nu0 * C * W[g, h, b, a] ** 2 / nu
                from_prior += nu * share
                from_data += nu * (1 - share)
                rows += counts[g, h]
            new[2 + h * d + a] = C * (G * nu0 / from_prior) * (from_data / max(rows, 1e-300))
    return new


@kernel
def _set_best_nu0(scatter: Array, counts: Array, prior: Array) -> None:
    """Walk from the present one for as long as (3) rises."""
    middle = at = best = len(_NU0_STEPS) // 2
    most, step, start, chosen = -np.inf, 1, prior[1], prior[1]
    while True:
        prior[1] = min(max(start * _NU0_STEPS[at], scatter.shape[2] + 1.0), MOST_NU0)
        bound = _wisharts(scatter, counts, prior, scatter[:0])[0]
        if bound > most:
            best, most, chosen = at, bound, prior[1]
        if best == at and 0 <= at + step < len(_NU0_STEPS):
            at += step
        elif best == middle and step > 0:
            at, step = middle - 1, -1
        else:
            break
    prior[1] = chosen
