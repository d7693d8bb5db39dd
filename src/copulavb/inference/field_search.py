"""A fit with the field copula, whose bound chooses the amplitude and the length scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import psutil

from copulavb.arrays import Array
from copulavb.components.passes import log_densities
from copulavb.components.posterior import Posterior
from copulavb.data.rows import Rows
from copulavb.inference.coupled import Coupled, climb_coupled
from copulavb.labels.basis import Basis, spread_out
from copulavb.labels.field import FieldCopula
from copulavb.progress import report

DEFAULT_RANK = 200
SEARCH_ROWS = 10_000
LANDMARK_POOL = 20_000
LENGTH_STEP, AMPLITUDE_STEP, FIRST_AMPLITUDE = 1.5, 2.0, 4.0
LENGTHS, AMPLITUDES = range(-2, 11), range(-4, 3)  # powers of those steps
FEATURE_LENGTH = 2.5  # in spacings of the landmarks
TRIAL_ROUNDS = 3
BOUND_DRAWS = 100_000  # rows times pairs of draws in the reported bound
LEAST_TOL = 1e-4  # below this, the draws' noise outweighs what is left to gain


class Sites(NamedTuple):
    positions: Array
    groups: Array
    are_features: bool  # then the bound uses the data twice, and cannot choose the field


def refuse_oversized_field(N: int, K: int, rank: int | None) -> None:
    L = min(rank or DEFAULT_RANK, N)
    needed, free = 8 * (N * (L + 20 * K) + (2 * K + 5) * L**2), psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"A field of rank {L} on {N} rows needs about {needed / 1e9:.0f} GB of memory, and "
            f"{free / 1e9:.0f} GB are free. Lower rank, or use copula='graph', whose memory is "
            "linear in the rows."
        )


def fit_field(
    rows: Rows,
    sites: Sites,
    order: Array,
    q: Posterior,
    r: Array,
    rank: int | None,
    rho: float | None,
    rounds: int,
    tol: float,
    rng: np.random.Generator,
) -> tuple[Coupled[FieldCopula], Basis]:
    """Start from the components q and memberships r of a fit with the graph."""
    refuse_oversized_field(len(rows), q.K, rank)

    def normal(pairs: int) -> Array:
        return rng.standard_normal((pairs, len(rows), q.K))[:, np.argsort(order)]

    noise = normal(1 + (len(rows) < 2000) * 3)

    def start(basis: Basis, index: Array | slice) -> FieldCopula:
        U = basis.features(sites.positions[index], sites.groups[index])
        f = np.hypot(1, basis.amplitude) * 2 * (r[index] - 1 / q.K)
        return FieldCopula(U, f, noise[:, index], rows.n_jobs)

    pool, few = order[: max(LANDMARK_POOL, rank or 0)], order[:SEARCH_ROWS]
    chosen, spacing = spread_out(sites.positions[pool], sites.groups[pool], rank or DEFAULT_RANK)
    length = spacing * (FEATURE_LENGTH if sites.are_features else LENGTH_STEP)
    amplitude = FIRST_AMPLITUDE if rho is None else np.sqrt(rho / (1 - rho))
    first = Basis(sites.positions[pool[chosen]], sites.groups[pool[chosen]], length, amplitude)
    densities = log_densities(rows.take(few), q.terms)

    def bound(basis: Basis) -> float:
        report(f"Trying a field of length {basis.length:.3g} and amplitude {basis.amplitude:.3g}")
        copula = start(basis, few)
        return [copula.update(densities) for _ in range(TRIAL_ROUNDS)][-1].bound

    amplitudes = AMPLITUDES if rho is None else range(1)
    basis = first if sites.are_features else _best_basis(first, bound, amplitudes)
    fit = climb_coupled(rows, q, start(basis, slice(None)), rounds, max(tol, LEAST_TOL), True)
    # The draws that were climbed on flatter the bound, so the reported one takes fresh draws.
    pairs = int(np.clip(BOUND_DRAWS // len(rows), 1, 200))
    beliefs = fit.copula.beliefs(log_densities(rows, fit.q.terms), normal(pairs))
    trace = (*fit.trace[:-1], beliefs.bound - fit.q.divergence)
    return replace(fit, beliefs=beliefs, trace=trace), basis


def _best_basis(first: Basis, bound: Callable[[Basis], float], amplitudes: range) -> Basis:
    """Walk uphill on a grid of lengths and amplitudes."""

    def basis(i: int, j: int) -> Basis:
        length, amplitude = first.length * LENGTH_STEP**i, first.amplitude * AMPLITUDE_STEP**j
        return replace(first, length=length, amplitude=float(amplitude))

    value = cache(lambda i, j: bound(basis(i, j)))
    i, j = 0, 0
    while True:
        before = i, j
        for di, dj in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            while (
                i + di in LENGTHS and j + dj in amplitudes and value(i + di, j + dj) > value(i, j)
            ):
                i, j = i + di, j + dj
        if (i, j) == before:
            return basis(i, j)
