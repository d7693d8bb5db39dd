"""What is kept of the rows' results for the summary and the report, in bounded memory."""

from typing import NamedTuple

import numpy as np

from copulavb.arrays import Array

SURE = 0.8  # a row is uncertain if its cluster is less probable than this
_LISTED = 15


class Results(NamedTuple):
    """The results of some rows."""

    labels: Array
    probability: Array
    outlier: Array


class NotedRow(NamedTuple):
    score: float  # the lowest are kept
    position: int  # among the rows of data, from 0
    number: int  # as a spreadsheet shows it
    label: int
    probability: float


class Digest(NamedTuple):
    sizes: Array
    n_uncertain: int = 0
    n_outliers: int = 0
    uncertain: tuple[NotedRow, ...] = ()
    outlying: tuple[NotedRow, ...] = ()

    def add(self, results: Results, start: int, numbers: Array, densities: Array) -> "Digest":
        """Take in the block that begins at `start`. `densities` are those of its outliers."""
        labels, probability, outlier = results

        def lowest(kept: tuple[NotedRow, ...], rows: Array, scores: Array) -> tuple[NotedRow, ...]:
            best = np.argsort(scores, kind="stable")[:_LISTED]
            new = (
                NotedRow(score, start + i, numbers[i], labels[i], probability[i])
                for score, i in zip(scores[best], rows[best], strict=True)
            )
            return tuple(sorted([*kept, *new])[:_LISTED])

        unsure = np.flatnonzero(probability < SURE)
        return Digest(
            self.sizes + np.bincount(labels, minlength=len(self.sizes)),
            self.n_uncertain + len(unsure),
            self.n_outliers + int(outlier.sum()),
            lowest(self.uncertain, unsure, probability[unsure]),
            lowest(self.outlying, np.flatnonzero(outlier), densities),
        )
