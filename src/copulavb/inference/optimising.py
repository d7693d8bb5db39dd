"""The one optimiser: coordinate ascent with SQUAREM, until the objective has stopped rising."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import Twin, interpreted, kernel
from copulavb.components.passes import all_logits
from copulavb.components.posterior import Posterior
from copulavb.components.summary import Summary
from copulavb.data.rows import Rows
from copulavb.inference import small
from copulavb.inference.squarem import extrapolate
from copulavb.labels.copula import Copula
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES
from copulavb.progress import still

_NO_LABELS = np.empty((0, 0), int)
HOPE = 12  # give up when this many more rounds like the last would not reach `to_beat`


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    nats: float  # stop when less than this is left to gain; 0 runs every pass, unaccelerated
    to_beat: float = -np.inf
    learn: bool = True  # whether to learn the prior on the way
    plain_passes: int = 0  # passes before any acceleration
    updates: float = np.inf  # after so many passes the components are fixed, and the labels settle
    scatters: bool = True  # whether tied components' own are wanted, or only their sum


ONE_PASS, ROUGH_PASS = Stopping(1, 0.0), Stopping(1, 1.0)


class Fit(NamedTuple):
    """Without a trace it is a start."""

    q: Posterior
    label_prior: LabelPrior = SHARES
    trace: tuple[float, ...] = ()  # the objective after each pass
    converged: bool = False
    abandoned: bool = False  # because it would not reach `to_beat`

    @property
    def copula(self) -> Copula:
        """The label prior of a fit with neighbours."""
        assert isinstance(self.label_prior, Copula)
        return self.label_prior

    @property
    def objective(self) -> float:
        return self.trace[-1]


def optimise(
    rows: Rows, fit: Fit, stopping: Stopping, on_pass: Callable[[int], None] | None = None
) -> Fit:
    """Optimise from `fit`, whose trace, if it has one, is of passes on these same rows."""
    still()
    if fit.label_prior is SHARES and stopping.updates == np.inf:
        fit, finished = _optimise_small(rows, fit, stopping)
        if finished:
            return fit
    passes, trace = Passes(rows, fit, stopping.updates, on_pass), list(fit.trace)
    limits = _limits(stopping, fit.q, stopping.max_iter)
    del fit  # with neighbours, each label prior is large
    _, converged, abandoned = interpreted(ascend)(passes, None, trace, limits)
    return Fit(passes.q, passes.prior, tuple(trace), converged, abandoned)


def start_under(prior: LabelPrior, rows: Rows, q: Posterior) -> Fit:
    """With a label prior of this kind. The shares need nothing of q, which is then left undone."""
    return Fit(q, prior if prior is SHARES else prior.start(rows, q.terms))


def _limits(s: Stopping, q: Posterior, max_iter: int) -> tuple:
    """In the types that `ascend` is compiled for."""
    floats = float(s.nats), float(s.to_beat), float(s.updates)
    return int(max_iter), int(s.plain_passes), bool(s.learn and q.a0 is not None), *floats


class Passes:
    """Where an optimisation is, for any likelihoods, label prior and rows."""

    def __init__(
        self, rows: Rows, fit: Fit, updates: float, on_pass: Callable[[int], None] | None
    ) -> None:
        self.rows, self.q, self.prior, self.updates = rows, fit.q, fit.label_prior, updates
        self.earlier: list[tuple[Summary, Array]] = []  # before each of the last two passes
        self.count, self.on_pass = len(fit.trace), on_pass

    def _from(self, q: Posterior, prior: LabelPrior) -> tuple[Posterior, LabelPrior, float]:
        prior, summary = prior.step(self.rows, q.terms)
        objective = prior.bound(q := q.updated(summary))
        self.count += 1
        if self.on_pass:
            self.on_pass(self.count)
        still()
        return q, prior, objective

    def step(self, _: None, number: int) -> tuple[None, float, float]:
        """The objective after one pass, and the labels' movement or else NaN."""
        self.earlier = [*self.earlier[-1:], (self.q.summary, self.prior.parameters)]
        q, self.prior, objective = self._from(self.q, self.prior)
        self.q = q if number < self.updates else self.q
        return None, objective, math.nan if self.prior.movement is None else self.prior.movement

    def leap(self, _: None, longest: float, least: float) -> tuple[None, float, float]:
        """The objective, and SQUAREM's step length. The step stands if it reaches the `least`."""
        summaries, own = zip(*self.earlier, (self.q.summary, self.prior.parameters), strict=True)
        (target, length), ahead = extrapolate(summaries, longest), self.prior
        if own[0].size:
            rise, bend = own[1] - own[0], own[2] - 2 * own[1] + own[0]
            ahead = ahead.at(own[0] + length * (2 * rise + length * bend))
        try:
            q, prior, objective = self._from(self.q.updated(target), ahead)
        except np.linalg.LinAlgError:  # the step left the positive definite matrices
            return None, -np.inf, length
        if objective >= least:
            self.q, self.prior = q, prior
        return None, objective, length

    def learn(self, _: None) -> tuple[None, float]:
        self.q = self.q.learned()
        return None, self.prior.bound(self.q)


_step, _leap = Twin(small.step, Passes.step), Twin(small.leap, Passes.leap)
_learn = Twin(small.learn, Passes.learn)


@kernel
def ascend(passes: Any, state: Any, trace: list[float], limits: tuple) -> tuple[Any, bool, bool]:
    """It adds to the `trace`, and says whether it converged and whether it gave up.

    A round is two passes, a SQUAREM step, and a step on the priors. Small gains alone prove nothing
    where components overlap, so it ends only when a whole round, and the geometric series of the
    gains still to come, are both below the tolerance. Where the objective need not rise, there is
    no SQUAREM step, and the labels must be at rest instead.

    It is compiled for small tables, and for `Passes`, which keep their own state, it is Python.
    """
    max_iter, plain_passes, learn, nats, to_beat, updates = limits
    longest, learned_gain, movement, due = 4.0, np.inf, math.nan, 2 if len(trace) else 3
    while len(trace) < max(max_iter, 1):
        state, objective, movement = _step(passes, state, len(trace))
        trace.append(objective)
        if math.isnan(objective):
            break
        due -= 1
        if due:
            continue
        before, due = trace[-3], 2
        first, second = abs(trace[-2] - before), abs(trace[-1] - trace[-2])
        rises = math.isnan(movement)
        settled = rises and (first + second < nats / 500 or second < nats / 1e6)
        to_come = second**2 / (first - second) if second < first else np.inf

        slow = second > first / 8 or first + second < nats
        accelerated = nats > 0 and plain_passes < len(trace) < min(max_iter, updates)
        if rises and slow and accelerated and not settled:
            state, objective, length = _leap(passes, state, longest, trace[-1])
            longest = max(longest, 4 * length) if objective >= trace[-1] else max(length / 4, 2.0)
            if objective > -np.inf:
                trace.append(max(objective, trace[-1]))

        gain = abs(trace[-1] - before)
        done = settled or max(gain, to_come if rises else movement) < nats
        if learn and len(trace) <= updates and (done or learned_gain > gain / 4):
            state, objective = _learn(passes, state)
            learned_gain, trace[-1] = objective - trace[-1], objective
            done = done and learned_gain < nats / 4
        if done or trace[-1] + HOPE * (trace[-1] - before) < to_beat:
            return state, bool(done), not done
    return state, False, False


def _optimise_small(rows: Rows, fit: Fit, stopping: Stopping) -> tuple[Fit, bool]:
    """As far as the compiled steps can take it, and whether that is the end.

    Tied components' scatters are pooled, but for one last pass if the fit may be of use.
    """
    q, left = fit.q, stopping.max_iter - len(fit.trace)
    apart = stopping.scatters and q.K > 1
    pooled = small.can_pool(q) and (not apart or (stopping.nats > 0 and left > 3))
    if not (begun := small.begun(rows, q, pooled, stopping.nats)):
        return fit, False
    limits = _limits(stopping, q, stopping.max_iter - (pooled and apart))
    point, objectives, *ending = _ascend_small(*begun, np.array(fit.trace), limits, _NO_LABELS)
    trace = objectives.tolist()
    if math.isnan(trace[-1]):
        stuck = len(trace) == len(fit.trace) + 1
        return fit if stuck else Fit(
            small.posterior_at(q, *point), SHARES, tuple(trace[:-1])
        ), False
    fit = Fit(small.posterior_at(q, *point), SHARES, tuple(trace), *ending)
    if pooled and apart and not fit.abandoned and fit.objective > stopping.to_beat:
        last = optimise(rows, Fit(fit.q), Stopping(1, stopping.nats))
        fit = fit._replace(q=last.q, trace=fit.trace + last.trace)
    return fit, True


def hard_labels(rows: Rows, q: Posterior) -> tuple[Array, Array]:
    """Each row's most probable component, and whether the background is more probable still."""
    if begun := small.begun(rows, q, small.can_pool(q), np.inf):
        found = np.full((2, len(rows)), -1)
        _ascend_small(*begun, np.empty(0), _limits(ONE_PASS, q, 0), found)
        if found[0, 0] >= 0:
            return found[0], found[1] > 0
    values = all_logits(rows, q.terms)
    labels = values[:, :-1].argmax(1)
    return labels, values[:, -1] > values[np.arange(len(labels)), labels]


@kernel
def _ascend_small(
    passes: small.Passes, start: tuple, before: Array, limits: tuple, labels: Array
) -> tuple:
    """Or else it finds the `labels`, since a kernel for that alone would compile the pass again."""
    q, trace = small.first_point(passes[2], start), [objective for objective in before]  # noqa: C416
    converged = abandoned = False
    if len(labels):
        small.after_pass(passes, q, labels)
    else:
        (_, _, q), converged, abandoned = ascend(passes, (q.x, q.x, q), trace, limits)
    objectives = np.zeros(len(trace))
    for i in range(len(trace)):
        objectives[i] = trace[i]
    return (q.x, q.totals, q.prior, q.alpha), objectives, converged, abandoned
