"""The picture grid of scenario by method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, confusion_matrix

from copulavb.arrays import Array
from copulavb.experiments.scenario_data import SCENARIOS, Sample
from copulavb.experiments.scenarios import Trial
from copulavb.plots import cluster_colors, draw_ellipse

_TITLES = {
    "kmeans": "k-means",
    "em": "EM",
    "vb": "VB",
    "cvb": "CVB",
    "cvb_graph": "CVB, graph copula",
    "cvb_field": "CVB, field copula",
}


def _colours(sample: Sample, labels: Array) -> Array:
    """Each row's RGB colour, which is that of the true class best matched to its cluster."""
    overlap = confusion_matrix(labels, sample.labels, labels=np.arange(sample.n_components))
    matched = linear_sum_assignment(overlap, maximize=True)[1]
    return cluster_colors(sample.n_components)[matched[labels]]


def _draw_rows(ax: Axes, sample: Sample, labels: Array) -> None:
    x, y = sample.X.T
    ax.scatter(x, y, c=_colours(sample, labels), s=100 / np.sqrt(len(labels)), linewidths=0)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # the same in every panel, whatever the ellipses


def _draw_map(ax: Axes, sample: Sample, labels: Array) -> None:
    side = round(np.sqrt(len(labels)))
    ax.imshow(_colours(sample, labels).reshape(side, side, 3), aspect="auto")


def _draw_ellipses(ax: Axes, means: Array, covariances: Array) -> None:
    matrices = np.broadcast_to(covariances, (len(means), 2, 2))  # a tied covariance is (2, 2)
    for mean, covariance in zip(means, matrices, strict=True):
        draw_ellipse(ax, mean, covariance, edgecolor="black", linewidth=0.6)


def _draw_clusterings(axes: Any, trial: Trial) -> None:
    sample = trial.sample
    _draw_rows(axes[0], sample, sample.labels)
    if sample.truth:
        _draw_ellipses(axes[0], sample.truth.means, sample.truth.covariances)
    axes[0].set_ylabel(f"{trial.scenario}: {SCENARIOS[trial.scenario].title}")
    for ax, method in zip(axes[1:], _TITLES, strict=True):
        fitted = trial.fits[method]
        _draw_rows(ax, sample, fitted.labels)
        if fitted.mixture:
            _draw_ellipses(ax, fitted.mixture.means_, fitted.mixture.covariances_)
        ax.set_xlabel(f"ARI {adjusted_rand_score(sample.labels, fitted.labels):.2f}", labelpad=2)


def _draw_maps(axes: Any, trial: Trial) -> None:
    labelings = [trial.sample.labels, *(trial.fits[method].labels for method in _TITLES)]
    for ax, labels in zip(axes, labelings, strict=True):
        _draw_map(ax, trial.sample, labels)
    axes[0].set_ylabel(f"{trial.scenario}: by position")


def scenario_figure(trials: Sequence[Trial]) -> Figure:
    """A row for each trial, with the components' 95% ellipses, and a map if it has positions."""
    rows = []
    for trial in trials:
        rows.append((_draw_clusterings, trial))
        if trial.sample.coords is not None:
            rows.append((_draw_maps, trial))
    figure = Figure(figsize=(11.5, 0.3 + 1.6 * len(rows)), layout="constrained")
    grid = figure.subplots(
        len(rows), 1 + len(_TITLES), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for axes, (draw, trial) in zip(grid, rows, strict=True):
        draw(axes, trial)
    for ax, title in zip(grid[0], ("truth", *_TITLES.values()), strict=True):
        ax.set_title(title, fontsize="medium")
    return figure
