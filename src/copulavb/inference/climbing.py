"""The driver: repeat the pass until the objective has truly stopped rising."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from copulavb.arrays import Array
from copulavb.components.family import diagonal
from copulavb.components.learning import learn_prior
from copulavb.components.likelihood import PointEstimate
from copulavb.components.passes import summarise
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary
from copulavb.data.rows import Rows

State = TypeVar("State", Posterior, PointEstimate)

HOPE = 12  # a climb is given up when this many more rounds like its last would not reach a rival


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    nats: float  # stop when less than this is left to gain; 0 runs every pass, unaccelerated
    rival: float = -np.inf
    learn: bool = True  # whether to learn the prior on the way
    plain_passes: int = 0  # passes before any acceleration


@dataclass(frozen=True)
class Climb(Generic[State]):
    state: State
    trace: tuple[float, ...] = ()  # the objective after each pass
    converged: bool = False
    abandoned: bool = False  # because it would not reach its rival


def climb(
    rows: Rows,
    state: State,
    stopping: Stopping,
    trace: tuple[float, ...] = (),
    on_pass: Callable[[int], None] | None = None,
) -> Climb[State]:
    """Climb from `state`, whose earlier passes on these same rows gave `trace`.

    A round is two passes, a jump along their direction, and a step on the prior. Small gains
    alone prove nothing where components overlap, so the climb ends only when a whole round, jump
    included, and the geometric series of the gains still to come are both below the tolerance.
    """
    values = list(trace)

    def step(start: State, otherwise: State | None = None) -> State:
        new = start.updated(summarise(rows, start.terms))
        if otherwise is not None and not new.objective >= otherwise.objective:
            new = otherwise
        values.append(new.objective)
        if on_pass:
            on_pass(len(values))
        return new

    def passes_left() -> int:
        return stopping.max_iter - len(values)

    if not values:
        state = step(state)
    longest, prior_gain = 4.0, np.inf
    while passes_left() >= 2:
        before = state
        middle = step(before)
        state = step(middle)
        first = abs(middle.objective - before.objective)
        second = abs(state.objective - middle.objective)
        settled = max(first, second) < stopping.nats / 1000 or second < stopping.nats / 1e6
        to_come = second**2 / (first - second) if second < first else np.inf

        slow = second > first / 8 or first + second < stopping.nats
        may_jump = stopping.nats > 0 and len(values) > stopping.plain_passes and passes_left()
        if slow and may_jump and not settled:
            target, length = _extrapolate(before.summary, middle.summary, state.summary, longest)
            plain = state
            try:
                state = step(state.updated(target), otherwise=plain)
            except np.linalg.LinAlgError:  # the jump left the positive definite matrices
                state = plain
            longest = max(length / 4, 2) if state is plain else max(longest, 4 * length)

        gain = abs(state.objective - before.objective)
        done = settled or max(gain, to_come) < stopping.nats
        if stopping.learn and isinstance(state, Posterior) and (done or prior_gain > gain / 4):
            state = learn_prior(state)
            prior_gain, values[-1] = state.objective - values[-1], state.objective
            done = done and prior_gain < stopping.nats / 4
        if done:
            return Climb(state, tuple(values), converged=True)
        if state.objective + HOPE * (state.objective - before.objective) < stopping.rival:
            return Climb(state, tuple(values), abandoned=True)
    if passes_left() > 0:
        state = step(state)
    return Climb(state, tuple(values))


def _extrapolate(s0: Summary, s1: Summary, s2: Summary, longest: float) -> tuple[Summary, float]:
    """SQUAREM (Varadhan and Roland 2008) on three successive summaries, and its step length."""
    total = max(s2.count.sum(), 1e-300)
    root_share = np.sqrt(s2.count / total)[:, None]

    def vector(s: Summary) -> Array:
        return np.concatenate([s.count / total, root_share * s.mean, s.scatter / total], axis=None)

    x0, x1, x2 = vector(s0), vector(s1), vector(s2)
    step, bend = np.abs(x1 - x0), np.abs(x2 - 2 * x1 + x0)
    size = max(step.max(), bend.max(), 1e-300)  # keeps the squares finite
    ratio = np.linalg.norm(step / size) / (np.linalg.norm(bend / size) + 1e-12)
    length = min(max(float(ratio), 1.0), longest)

    def jump(a: Array, b: Array, c: Array) -> Array:
        return a + 2 * length * (b - a) + length**2 * (c - 2 * b + a)

    fields = [(s.count, s.mass, s.mean, s.scatter) for s in (s0, s1, s2)]
    count, mass, _, scatter = jumped = list(map(jump, *fields))
    # A component that the jump would all but empty or flatten stays where it was.
    stays = (count <= s2.count / 10) | (mass <= s2.mass / 10)
    stays |= (diagonal(scatter) <= diagonal(s2.scatter) / 10).any((1, 2))
    for new, old in zip(jumped, fields[2], strict=True):
        new[stays] = old[stays]
    return Summary(count, mass, jumped[2], scatter, s2.outliers), length
