"""The Bayesian fit of rows with known errors.

A curve would change a cell's error, and a partition of noisy rows says little of their true values.
So numbers stay as they are, each cluster is one Gaussian, and the bound decides.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import gammaln, softmax

from copulavb.arrays import Array
from copulavb.components.posterior import Posterior
from copulavb.data.table import Table
from copulavb.inference.alternatives import alternative_of, with_probabilities
from copulavb.inference.finishing import Clustering, on_all_rows, under
from copulavb.inference.found import Alternative, Found, found_by
from copulavb.inference.optimising import hard_labels
from copulavb.inference.search import Search, Settings
from copulavb.inference.stability import recurrence
from copulavb.inference.view import View, view_of
from copulavb.labels.prior import LabelPrior
from copulavb.labels.shares import SHARES
from copulavb.margins.encoding import Margins
from copulavb.progress import report

SAMPLE_ROWS, ROWS_EACH = 6000, 200
ROUGH_TOL = 1e-4  # nats a row, in the search


def deconvolve(
    table: Table, margins: Margins, settings: Settings, rng: np.random.Generator, prior: LabelPrior
) -> Found:
    report("Searching for the best fit")
    sample = table.thinned(max(SAMPLE_ROWS, ROWS_EACH * (settings.K or 0)), rng)
    nats = max(settings.stopping.nats, ROUGH_TOL * table.census.weight)
    rough = replace(settings, df=np.inf, stopping=replace(settings.stopping, nats=nats))
    optima = Search(view := view_of(sample, margins), rough, rng).run()
    chosen = Clustering(view, optima.best, np.arange(optima.q.K))
    whole, fit = on_all_rows(chosen, table, settings.stopping)
    if prior is not SHARES:
        fit = under(prior, chosen._replace(view=whole, fit=fit), settings.stopping)

    # Bounds on the sample are carried to all the rows through the fit that has both.
    ratio, bound = table.census.weight / sample.weights.sum(), fit.objective + whole.log_jacobian
    gaps = {K: other.objective - optima.best.objective for K, other in sorted(optima.by_k.items())}
    by_k = {K: bound + ratio * gap for K, gap in gaps.items()} | {fit.q.K: bound}
    rows: dict[int, Alternative] = {
        K: alternative_of(Clustering(view, other, np.arange(K)), K, np.nan, by_k[K])
        for K, other in (optima.by_k | {fit.q.K: fit}).items()
    }
    # A bound counts one of the K! orders of the components.
    chances = softmax([gap + gammaln(K + 1) for K, gap in gaps.items()])
    rows = with_probabilities(rows, dict(zip(gaps, chances.tolist(), strict=True)))
    found, light = found_by(whole, fit), replace(view, table=sample.bare)
    again = partial(_stability, light, found.q, rough, int(rng.integers(2**63)))
    return replace(found, bound_by_k=by_k, alternatives=partial(dict, rows), stability=again)


def _stability(view: View, q: Posterior, settings: Settings, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    like = replace(settings, K=q.K, covariance_types=(q.family.covariance_type,))

    def again(part: View, rows: Array) -> Array:
        other = Search(part, like, rng).quickly([hard_labels(part.sample, q)[0]]).q
        return hard_labels(part.sample, other)[0]

    return recurrence(view, hard_labels(view.sample, q)[0], q.K, again, rng)
