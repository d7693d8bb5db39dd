"""The learned prior (4): raise the bound over b0, C and nu0, with the summary held fixed."""

from dataclasses import replace

import numpy as np

from copulavb.arrays import Array
from copulavb.components.categories import USUAL_ALPHA
from copulavb.components.conjugate import best_b0_and_scale, best_nu0
from copulavb.components.family import Family, diagonal
from copulavb.components.posterior import Posterior, Prior, data_scatter
from copulavb.components.summary import Summary

LEAST_B0, MOST_NU0 = 1e-14, 1e6
# Multiples of the present nu0 to try. Repeated calls home in on the best.
_NU0_STEPS = np.exp([-10, -6, -3, -1.2, -0.5, -0.15, -0.04, 0, 0.04, 0.15, 0.5, 1.2, 3, 6, 14])


def first_posterior(family: Family, summary: Summary, a0: float = 1.0) -> Posterior:
    """The posterior of a start, under a prior learned from that start."""
    within = family.pool(diagonal(summary.scatter)).sum(0)
    C = _floored(family, within / (family.pool_counts(summary.count).sum(0)[:, None] + 1e-300))
    b0, alpha = 1e-3 * float(C.min(initial=1.0)), np.full(family.levels.count, USUAL_ALPHA)
    prior = Prior(float(a0), b0, family.blocks[1] + 2.0, C, alpha)
    return learn_prior(Posterior(family, prior, summary))


def learn_prior(q: Posterior) -> Posterior:
    """One round of (4). The bound never falls."""
    if len(q.prior.alpha):
        alpha = q.family.levels.best_alpha(q.prior.alpha, q.summary.tallies)
        q = Posterior(q.family, replace(q.prior, alpha=alpha), q.summary)
    if not q.D or q.summary.count.sum() < 1e-9:  # a background can take every row
        return q
    b0, C = best_b0_and_scale(
        q.summary.mass, q.m, q.nu, q.whitener, q.prior.b0, q.prior.nu0, q.prior.C
    )
    b0, C = max(b0, LEAST_B0), _floored(q.family, C)
    nu0 = _best_nu0(q, b0, C)
    # The three were improved one at a time, so together they can overshoot.
    for nu, scale in ((nu0, C), (q.prior.nu0, np.sqrt(C * q.prior.C))):
        candidate = Posterior(q.family, Prior(q.prior.a0, b0, nu, scale, q.prior.alpha), q.summary)
        if candidate.component_bound > q.component_bound:
            return candidate
    return q


def _floored(family: Family, C: Array) -> Array:
    """Nothing is tighter than the blur, which bounds the fit on dependent columns."""
    blur = family.blur.reshape(family.blocks)
    return np.maximum(C, blur if C.size == blur.size or not blur.size else blur.mean())


def _best_nu0(q: Posterior, b0: float, C: Array) -> float:
    options = (q.prior.nu0 * _NU0_STEPS).clip(q.family.blocks[1] + 1, MOST_NU0)
    return best_nu0(options, data_scatter(q.family, b0, q.summary), q.nu - q.prior.nu0, C)
