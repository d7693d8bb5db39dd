"""The pass over the rows. Gaussians, categories and the background share one compiled loop.

Any other likelihood, and any label prior, adds to its logits and gets r back.
"""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from copulavb.arrays import Array
from copulavb.components import deconvolution
from copulavb.components.deconvolution import Deconvolved, stray_density
from copulavb.components.gaussian import Sums
from copulavb.components.summary import Summary
from copulavb.components.terms import Terms
from copulavb.data.rows import Batch, Rows

Correction = Callable[[Batch], Array | None]  # to each row's logits, (n, K)
Tally = Callable[[Batch, Array], Any]  # of a batch and its weighted r: anything that adds


class _Pass(NamedTuple):
    terms: Terms
    constant: Array
    correction: Correction | None
    tally: Tally | None

    def visit(self, batch: Batch) -> tuple:
        """The `Sums`, the tally, sum r l of the other likelihoods, and their statistics."""
        terms, K = self.terms, self.terms.K
        extra = self.correction(batch) if self.correction else None
        fused = terms.background.boxes, terms.log_levels
        noisy = _is_noisy(batch)
        if not (terms.others or self.tally or noisy):
            return *terms.gaussian.sweep(batch, self.constant, extra, *fused), 0, 0.0
        r, (others, statistics) = np.zeros((len(batch.X), K + 1)), _of_others(batch, terms)
        both = others if extra is None else others.copy()
        if extra is not None:
            both[:, :K] += extra
        if noisy:
            sums, r = _noisy_sums(batch, terms, self.constant + both)
        else:
            sums, r = terms.gaussian.sweep(batch, self.constant, both, *fused, r=r), r[:, :K]
        of_others = np.einsum("nk,nk->", r, others[:, :K]) if statistics else 0.0
        tallied = self.tally(batch, r) if self.tally else 0
        return *sums, tallied, of_others, *(under(r) for under in statistics)


def _is_noisy(batch: Batch) -> bool:
    return "errors" in batch.sides and len(batch.scaling.columns) > 0


def _noisy_logits(batch: Batch, terms: Terms, rest: Array) -> tuple[Array, Deconvolved]:
    """(K + 1, n). The compiled loop knows no errors, so its three parts are added up here."""
    seen, values = Deconvolved(terms.gaussian, batch), np.ascontiguousarray(rest.T)
    values[:-1] += seen.relative
    values[-1] += stray_density(terms.background, batch) if terms.has_background else -np.inf
    if terms.log_levels is not None:
        levels = np.nan_to_num(batch.levels, nan=-1).astype(int)
        values += terms.log_levels[levels, : terms.K + 1].sum(1).T
    return values, seen


def _noisy_sums(batch: Batch, terms: Terms, rest: Array) -> tuple[Sums, Array]:
    values, seen = _noisy_logits(batch, terms, rest)
    weights, top = batch.row_weights * ~empty_rows(batch), values.max(0)
    total = (r := np.exp((values - top).clip(-600))).sum(0)
    r *= weights / total
    tallies, count = np.zeros((len(terms.categorical.levels.shares) + 1, terms.K)), r.sum(1)
    if len(tallies) > 1:
        tallies[:-1] = terms.categorical.statistics(batch, r[:-1].T).T
    evidence = float(weights @ (top + np.log(total)))
    return Sums(evidence, count, count[:-1], *seen.moments(r[:-1]), tallies), r[:-1].T


def empty_rows(batch: Batch) -> Array:
    columns = batch.scaling.columns
    if len(columns) and not np.isnan(batch.X[:, columns[0]]).any():
        return np.zeros(len(batch.X), bool)
    empty: Any = np.isnan(batch.X[:, columns]).all(1)
    return (
        empty & np.isnan(batch.X[:, 2 * len(columns) :]).all(1) if batch.scaling.encoded else empty
    )


def _of_others(batch: Batch, terms: Terms) -> tuple[Array, list[Callable[[Array], Any]]]:
    """Of the likelihoods that the compiled loop does not know: l, (n, K + 1), and statistics."""
    total, statistics = np.zeros((len(batch.X), terms.K + 1)), []
    for part, block, whole in zip(terms.others, batch.blocks, terms.background.others, strict=True):
        log_density, under = part.visit(block)
        total[:, :-1] += log_density
        if terms.has_background:
            total[:, -1:] += whole.log_density(block)
        statistics.append(under)
    return total, statistics


def _add(left: tuple, right: tuple) -> tuple:
    return tuple(map(add, left, right))


def cost_of(rows: Rows, terms: Terms) -> int:
    if "errors" not in rows.sides:
        return terms.cost
    return terms.cost + deconvolution.cost(terms.gaussian, rows.scaling.correlation is not None)


def summarise_with(
    rows: Rows, terms: Terms, weighted: bool, correction: Correction | None, tally: Tally | None
) -> tuple[Summary, Any]:
    """One pass: responsibilities by (2), reduced to a summary and to the sum of the `tally`.

    Unless it is `weighted`, the correction takes the place of the mixture's weights.
    """
    constant, K = terms.constant(weighted), terms.K
    totals = rows.reduce(
        _Pass(terms, constant, correction, tally).visit, _add, cost_of(rows, terms)
    )
    sums, (tallied, of_others, *others) = Sums(*totals[:6]), totals[6:]
    s, fitted = terms.gaussian.centred(sums, constant)
    tallies = sums.tallies[:-1, :K].T.copy()
    # logsumexp = sum_k r_k logit_k + H. Taking away the part of the logits that involves the
    # parameters leaves the local part, with no logarithm per responsibility.
    local = sums.evidence - fitted - of_others
    local -= np.vdot(tallies, terms.categorical.log_levels) if tallies.size else 0
    totals = float(sums.weight[-1]), float(local), sums.evidence
    return Summary(s.count, s.mass, s.mean, s.scatter, tallies, tuple(others), *totals), tallied


def summarise(rows: Rows, terms: Terms, log_prior: Array | None = None) -> Summary:
    """`log_prior`, (N, K), has each row's own normalised log label probabilities, if any."""
    correction = None if log_prior is None else partial(_of_batch, log_prior)
    return summarise_with(rows, terms, log_prior is None, correction, None)[0]


def _of_batch(values: Array, batch: Batch) -> Array:
    return values[batch.span]


def logits(batch: Batch, terms: Terms, weighted: bool = True) -> Array:
    """(n, K + 1), with the background's last."""
    constant, out = terms.constant(weighted), np.empty((len(batch.X), terms.K + 1))
    if _is_noisy(batch):
        out[:] = _noisy_logits(batch, terms, constant + _of_others(batch, terms)[0])[0].T
    else:
        others = _of_others(batch, terms)[0] if terms.others else None
        terms.gaussian.sweep(batch, constant, others, terms.background.boxes, terms.log_levels, out)
    # A wholly empty row has density 1 under every component, which (2) only approaches.
    out[empty_rows(batch), :-1] = constant[:-1] - terms.gaussian.log_norm
    return out


def all_logits(rows: Rows, terms: Terms) -> Array:
    """The logits of rows that fit in memory, (N, K + 1)."""
    return rows.collect(partial(logits, terms=terms), cost_of(rows, terms))


def log_densities(rows: Rows, terms: Terms) -> Array:
    """l_nk of (2) for all rows, (N, K), where any row may be an outlier whatever its label."""

    def visit(batch: Batch) -> Array:
        both = logits(batch, terms, weighted=False)
        return np.logaddexp(both[:, :-1], both[:, -1:]) if terms.has_background else both[:, :-1]

    return rows.collect(visit, terms.cost)
