"""The search for a mixture of regressions. Each K starts from the one before.

Distances between rows say nothing of which line they lie on, so the starts are parameters.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from copulavb.arrays import Array
from copulavb.components.categorical import NO_LEVELS, Categorical
from copulavb.components.family import Family
from copulavb.components.gaussian import Gaussian
from copulavb.components.posterior import Likelihoods, Posterior
from copulavb.components.regression import FLOOR, Regression
from copulavb.components.summary import Summary
from copulavb.data.rows import Batch, Rows, frozen, sides_at
from copulavb.data.sample import drawn
from copulavb.data.scaling import unscaled
from copulavb.inference.kmeans import kmeans
from copulavb.inference.maximising import FEW_ROWS, FINE, NEAR, ROUGH, THIN
from copulavb.inference.optimising import Fit, Stopping, optimise
from copulavb.labels.covariates import Covariates
from copulavb.labels.prior import LabelPrior
from copulavb.progress import report
from copulavb.wording import counted

SAMPLE, MOST_DRAWN = 2500, 100_000  # units with a response, and units among which they are sought
PATIENCE = 2  # further K whose BIC must be worse
FRESH = 2  # starts for each K that owe nothing to the one before
ANCHORS, BIRTHS = 100, 3  # new components that are tried in one pass, and then optimised


def regression_in(q: Posterior) -> Regression:
    own: Any = q.likelihoods.others[0]
    return own


def posterior_at(own: Any, weights: Array) -> Posterior:
    """The units have no columns but the regression's."""
    family, K = Family("diag", np.empty(0), others=(own,)), len(weights)
    summary = Summary(weights, weights, np.empty((K, 0)), np.empty((K, 0, 1, 1)), np.empty((K, 0)))
    gaussian = Gaussian(family.covariance, np.inf, None).update(summary)
    return Posterior.exactly(
        family, None, Likelihoods(gaussian, Categorical(NO_LEVELS, None), (own,)), summary
    )


def as_units(rows: Rows, width: int) -> Rows:
    """For rows that are, or are encoded as, each unit's M."""
    return replace(rows, scaling=replace(unscaled(0), encoded=True, blocks=(width,)))


def sample_of(rows: Rows, count: int, size: int, rng: np.random.Generator) -> Rows:
    """About `size` of the `count` units that have a response."""
    if len(rows) <= size and type(rows) is Rows:
        return rows.encoded_once()
    chance = min(size / count, max(MOST_DRAWN / len(rows), SAMPLE / 10 / count))
    batch = drawn(rows, chance if chance < 1 else np.inf, rng)
    seen = np.flatnonzero(batch.X[:, 0])
    sides = sides_at(batch.sides, seen)
    return Rows(frozen(batch.X[seen]), rows.scaling, None, rows.n_jobs, sides=sides)


def _collapsed(q: Posterior) -> bool:
    """As (32): a component is empty, or owes its likelihood to a few rows or to tied values."""
    own, count = regression_in(q), q.summary.count
    if own.shared or q.K == 1:
        return bool(count.min() < 0.5)
    P, variances = len(own.random), own.variances
    thin = (count < FEW_ROWS * (P + 1)) & (variances < THIN * q.weights @ variances)
    exact = variances < 10 * FLOOR
    return bool(count.min() < P + 1.5 or thin.any() or exact.any() > exact.all())


class _Search:
    def __init__(
        self, rows: Rows, prior: LabelPrior, max_iter: int, rng: np.random.Generator
    ) -> None:
        self.rows, self.prior, self.max_iter, self.rng = rows, prior, max_iter, rng
        self.batch: Batch = rows.as_batch

    def best(self, starts: Iterator[tuple[Regression, Array]]) -> Fit | None:
        fits, best = list[Fit](), -np.inf
        for own, weights in starts:
            with suppress(np.linalg.LinAlgError):
                q = posterior_at(own, weights / weights.sum())
                start = Fit(q, self.prior.start(self.rows, q.terms))
                fit = optimise(self.rows, start, Stopping(self.max_iter, ROUGH, best - NEAR))
                if not (fit.abandoned or _collapsed(fit.q)):
                    fits, best = [*fits, fit], max(best, fit.objective)
        finished, seen = list[Fit](), list[Array]()
        for fit in sorted(fits, key=lambda fit: -fit.objective):
            shares = np.sort(fit.q.weights)
            if finished and (
                fit.objective < best - NEAR or any(abs(shares - s).max() < 0.01 for s in seen)
            ):
                continue
            seen.append(shares)
            with suppress(np.linalg.LinAlgError):
                fit = optimise(self.rows, Fit(*fit[:2]), Stopping(self.max_iter, FINE))
                finished += [] if _collapsed(fit.q) else [fit]
        return max(finished, key=lambda fit: fit.objective, default=None)

    def _anchored(self, one: Regression, count: int) -> Array:
        """(count, P): least squares on a few random units, drawn a little towards `one`."""
        M, (b,) = self.batch.X, one.coefficients
        each = int(np.ceil(len(b) / M[:, 0].mean()))
        S = one.matrices(M[self.rng.integers(len(M), size=(count, each))].sum(1))
        # A subject says little of directions in which its visits hardly differ.
        pull = 0.3 * one.variances[0] if one.shared else 1e-6
        right = S[:, :-1, -1] + pull * b
        return np.linalg.solve(S[:, :-1, :-1] + pull * np.eye(len(b)), right[..., None])[..., 0]

    def starts(self, one: Regression, fewer: Posterior) -> Iterator[tuple[Regression, Array]]:
        own, K, weights = regression_in(fewer), fewer.K + 1, fewer.weights
        # Random effects that the components have left unused must be free to return.
        root = np.linalg.cholesky(own.root @ own.root.T + one.root @ one.root.T / 20)
        own = replace(own, root=root)

        def beside(b: Array, variance: float, b_of_others: Array = own.coefficients) -> Regression:
            variances = np.append(own.variances, variance)
            return replace(own, coefficients=np.vstack([b_of_others, b]), variances=variances)

        for k, shift in enumerate(self._splits(own, weights)):
            others, shares = own.coefficients.copy(), np.append(weights, weights[k] / 2)
            others[k], shares[k] = others[k] - shift, shares[-1]
            yield beside(own.coefficients[k] + shift, own.variances[k], others), shares
        for b, variance, share in self._births(one, own, weights):
            yield beside(b, variance), np.append(weights * (1 - share), share)
        if grouped := len(one.root) > 0:
            yield self._grouped(one, K)
        for _ in range(FRESH - grouped):
            b = (self._anchored(one, K) + one.coefficients) / 2
            yield replace(one, coefficients=b, variances=one.variances.repeat(K)), np.ones(K)

    def _grouped(self, one: Regression, K: int) -> tuple[Regression, Array]:
        """By k-means of the subjects' own effects. While those are wide they hide the classes."""
        _, (u,), unknown = one.effects(self.batch)
        effects, sure = (one.random @ one.root @ u).T, 1 / (0.1 + np.trace(unknown))
        # Distances are between the responses that the effects give.
        values, vectors = np.linalg.eigh(one.matrices(self.batch.X.mean(0))[:-1, :-1])
        labels = kmeans(effects @ vectors * np.sqrt(values.clip(0)), sure, K, self.rng, 3)
        members = (labels == np.arange(K)[:, None]) * sure + 1e-9
        b = one.coefficients + members @ effects / members.sum(1, keepdims=True)
        own = replace(one, coefficients=b, root=one.root / K, variances=one.variances.repeat(K))
        return own, members.sum(1) + sure.mean()

    def _splits(self, own: Regression, weights: Array) -> Iterator[Array]:
        """For each component, a step in the direction in which its units disagree most."""
        logits = own.log_density(self.batch) + np.log(weights)
        r, S = (
            np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True)),
            own.matrices(self.batch.X),
        )
        for k, b in enumerate(own.coefficients):
            scores = S[:, :-1, -1] - S[:, :-1, :-1] @ b
            gram = np.tensordot(r[:, k], S[:, :-1, :-1], 1) + 1e-9 * np.eye(len(b))
            # The covariance of the units' own coefficients, about the component's
            each = np.linalg.solve(gram / r[:, k].sum(), scores.T).T
            spread = (scores.T * r[:, k]) @ each / r[:, k].sum()
            values, vectors = np.linalg.eig(spread.T)
            direction = vectors[:, values.real.argmax()].real
            size = direction @ gram @ direction / r[:, k].sum()
            yield (
                0.6
                * direction
                * np.sqrt(values.real.max().clip(0) / size / self.batch.X[:, 0].mean())
            )

    def _births(
        self, one: Regression, own: Regression, weights: Array
    ) -> Iterator[tuple[Array, float, float]]:
        """The anchored lines that would gain most at once, and that take different units."""
        b = self._anchored(one, ANCHORS)
        narrower = 1 if own.shared else 10.0 ** -self.rng.uniform(0, 2.5, ANCHORS)
        variances = weights @ own.variances * narrower * np.ones(ANCHORS)
        old = np.logaddexp.reduce(own.log_density(self.batch) + np.log(weights), 1)
        new = replace(own, coefficients=b, variances=variances).effects(self.batch).log_density
        ratios, shares = np.exp((new - old).clip(-30, 30)), np.full((ANCHORS, 1), 0.1)
        for _ in range(4):
            r = shares * ratios / (total := 1 + shares * (ratios - 1))
            shares = r.mean(1, keepdims=True).clip(0.005, 0.5)
        gains = np.log(total).sum(1)
        r -= r.mean(1, keepdims=True)
        r /= np.linalg.norm(r, axis=1, keepdims=True) + 1e-300
        for _ in range(BIRTHS):
            j = gains.argmax()
            yield b[j], variances[j], max(shares[j, 0], 0.02)
            gains[r @ r[j] > 0.5] = gains[j] = -np.inf


def best_regressions(
    rows: Rows,
    count: int,
    kind: Regression,
    prior: LabelPrior,
    most: int,
    max_iter: int,
    rng: np.random.Generator,
) -> Iterator[Fit]:
    """On a sample of the `count` units, for K = 1 up to `most`, or until every fit collapses."""
    (P, Q), sample = kind.random.shape, sample_of(rows, count, SAMPLE, rng)
    search = _Search(sample, prior, max_iter, rng)
    start = replace(kind, coefficients=np.zeros((1, P)), root=np.eye(Q) / 2, variances=np.ones(1))
    first = fit = search.best(iter([(start, np.ones(1))]))
    while first and fit:
        yield fit
        if most == fit.q.K:
            return
        report(f"Searching with {counted(fit.q.K + 1, 'cluster')}")
        fit = search.best(search.starts(regression_in(first.q), fit.q))


def lowest_bic(
    found: Iterator[Fit], units: Rows, count: int, asked: int, max_iter: int
) -> tuple[Fit, dict[int, float]]:
    """On all the units, of which `count` have a response. If a K is `asked`, it is the only one."""
    if count < asked:
        raise ValueError(f"Cannot find {asked} components in {count} samples. Ask for fewer.")
    fits, bic = dict[int, Fit](), dict[int, float]()
    stopping = Stopping(max_iter, max(FINE, 1e-7 * count))
    for fit in found:
        if (K := fit.q.K) < asked:
            continue
        fits[K] = optimise(units, Fit(*fit[:2]), stopping) if len(units) > SAMPLE else fit
        terms = len(fit.label_prior.largest) if isinstance(fit.label_prior, Covariates) else 1
        p = regression_in(fit.q).n_parameters + (K - 1) * terms
        bic[K] = float(p * np.log(count) - 2 * fits[K].objective)
        if min(bic, key=bic.__getitem__) + PATIENCE <= K:
            break
    if not fits:
        raise ValueError(
            f"Every fit with {asked} components has collapsed on a few rows or on tied values. "
            "Ask for fewer."
        )
    return fits[min(bic, key=bic.__getitem__)], bic
