"""The search in a series that oscillates, as body movement does.

A state then shows in the spread of whole periods, not in the level of single rows. So the starts
come from windows of rows, each state has its own covariance, and the evidence is tempered.
"""

from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from copulavb.arrays import Array
from copulavb.inference.climbing import Fit
from copulavb.inference.neighbours.correlation import rows_worth_one, without_means
from copulavb.inference.neighbours.neighbourhood import beliefs_of
from copulavb.inference.neighbours.trials import Trials, last_slope, sizes_for
from copulavb.inference.starts import kmeans
from copulavb.progress import report

WIDTHS = (45, 15, 135, 5)  # of the windows, in rows
LEAST_SPREAD = 0.05  # of a scaled column, below which a window is simply still
USUAL_K = 6  # at which tau is measured, if K is unknown
LEAST_PRICE = 0.01  # nats a row
SLICES, SHARE = 2.5, 0.05  # a state must gain so many slices' worth, or this share of all


class Windows:
    """Partitions by the mean and spread around each row. Z has no gaps."""

    def __init__(self, trials: Trials, Z: Array, rng: np.random.Generator) -> None:
        self.trials, self.Z, self.rng = trials, Z, rng

    @cached_property
    def points(self) -> list[Array]:
        """For each width."""
        sequence = self.trials.near.sequence
        Z, back, points = self.Z[sequence], np.argsort(sequence), []
        for width in WIDTHS:
            mean, square = (uniform_filter1d(values, width, axis=0) for values in (Z, Z**2))
            spread = np.sqrt(np.maximum(square - mean**2, 0))
            points.append(np.hstack([mean, np.log(spread + LEAST_SPREAD)])[back])
        return points

    def partition(self, K: int, number: int) -> Array:
        return kmeans(self.points[number % len(WIDTHS)], np.ones(len(self.Z)), K, self.rng)

    def search(self, alone: Array) -> tuple[Fit | None, dict[int, float]]:
        """The best fit, or None for one state, and each K's score a row, after its price.

        `alone` is the independent fit's partition. Rivals are compared at one tau.
        """
        trials, K = self.trials, self.trials.settings.K
        labels = self.partition(K or USUAL_K, 0)
        residuals = without_means(self.Z, beliefs_of(labels, K or USUAL_K))
        tau, family = rows_worth_one(trials.near, residuals, labels), trials.family("full")

        def best(K: int, count: int, *more: Array) -> Fit:
            report(f"Looking for {K} states")
            starts = [*(self.partition(K, number) for number in range(count)), *more]
            fits = (trials.start(trials.components(s, K, family), s, tau) for s in starts)
            return max((trials.climbed(fit, 3) for fit in fits), key=lambda fit: fit.objective)

        scores = {}
        if not K:
            one = trials.score_alone(trials.components(0 * labels, 1, family))
            fits = {K: trials.climbed(best(K, 3), 7) for K in sizes_for(trials.N)[1:]}
            scores = {1: one / trials.N} | {K: f.objective / trials.N for K, f in fits.items()}
            whole = scores[max(scores)] - scores[1]
            price = max(min(SLICES * last_slope(scores), SHARE * whole), LEAST_PRICE)
            scores = {K: s - price * K for K, s in scores.items() if trials.settings.max_K >= K}
            if (K := max(scores, key=scores.__getitem__)) == 1:
                return None, scores
            alone = np.unique(fits[K].labels.r.argmax(1), return_inverse=True)[1]
            K = max(int(alone.max()) + 1, 2)
        count = max(round(3 * len(WIDTHS) * trials.settings.effort), 1)
        return best(K, count, *([alone] if alone.max() + 1 == K else [])), scores
