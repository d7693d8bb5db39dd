"""Pictures of the clusters themselves: where they lie, how large they are, how they differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from copulavb import geometry
from copulavb.arrays import Array
from copulavb.plots.canvas import axes_or_new, draw_points, name_axes, name_ticks, some_rows
from copulavb.plots.ellipses import cluster_colors, draw_ellipse
from copulavb.wording import printable

MOST_POINTS = 10_000
MOST_COLUMNS = 20
MOST_AS_DOTS = 10  # clusters; a profile of more is a heat map


def plot_clusters(
    model: Any,
    X: Any,
    labels: Array | None = None,
    *,
    columns: Sequence[int | str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows coloured by cluster, with an ellipse around each cluster.

    Parameters
    ----------
    model : a fitted estimator
    X : array or frame of shape (N, D)
        At most 10,000 rows are drawn. A projection takes empty cells at their expected value.
    labels : array of shape (N,), optional
        By default `model.predict(X)`. After a fit with neighbours, pass `model.labels_`.
    columns : one or two names or positions, optional
        By default a table of more than two columns is projected on the two directions
        that part the clusters best. One column gives a histogram.
    ax : matplotlib.axes.Axes, optional
    """
    ax = axes_or_new(ax)
    rows = some_rows(len(X), MOST_POINTS)
    X = X.iloc[rows] if hasattr(X, "iloc") else X[rows]
    labels = model.predict(X) if labels is None else np.asarray(labels)[rows]
    origin, basis, names = _view(model, columns)
    empty = np.isnan(np.asarray(X, float)[:, basis.any(axis=1)])
    drawn = ~(empty.all(axis=1) if empty.shape[1] > 2 else empty.any(axis=1))
    points, labels = (model.impute(X)[drawn] - origin) @ basis, labels[drawn]
    means = (model.means_ - origin) @ basis
    covariances = basis.T @ geometry.full_covariances(model) @ basis
    if len(names) == 1:
        _draw_histograms(ax, points[:, 0], labels, len(means))
        name_axes(ax, names[0], "rows")
        return ax

    draw_points(ax, points[:, 0], points[:, 1], labels, alpha=0.75)
    box = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "alpha": 0.85}
    for k, color in enumerate(cluster_colors(len(means))):
        draw_ellipse(ax, means[k], covariances[k], edgecolor=color, linewidth=1.2)
        if len(means) <= 30:
            x, y = means[k]
            ax.text(x, y, str(k), ha="center", va="center", bbox={**box, "edgecolor": color})
    name_axes(ax, *names)
    return ax


def _view(model: Any, columns: Sequence[int | str] | None) -> tuple[Array, Array, list[str]]:
    """Return the origin (D,), the basis (D, 1 or 2) and the axes' names."""
    names = geometry.column_names(model)
    if columns is None and len(names) > 2:
        centre, spread = geometry.centre_and_spread(model)
        directions = geometry.separating_directions(model)
        leading = np.argsort(-np.abs(directions), axis=0)[:2].T
        mostly = [" and ".join(printable(names[j], 18) for j in pair) for pair in leading]
        return centre, directions / spread[:, None], [f"mostly {pair}" for pair in mostly]
    columns = range(len(names)) if columns is None else columns
    if any(isinstance(c, str) and c not in names for c in columns) or len(columns) not in (1, 2):
        raise ValueError(f"columns must be one or two of the model's columns, not {columns}.")
    chosen = [names.index(c) if isinstance(c, str) else c for c in columns]
    return np.zeros(len(names)), np.eye(len(names))[:, chosen], [names[j] for j in chosen]


def _draw_histograms(ax: Axes, values: Array, labels: Array, n_components: int) -> None:
    edges = np.histogram_bin_edges(values, int(np.clip(2 * np.sqrt(len(values)), 10, 80)))
    below = np.zeros(len(edges) - 1)
    for k, color in enumerate(cluster_colors(n_components)):
        top = below + np.histogram(values[labels == k], edges)[0]
        ax.stairs(top, edges, baseline=below, fill=True, color=color, label=str(k))
        below = top


def plot_sizes(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's weight, with its 95% credible interval if the model is Bayesian."""
    ax = axes_or_new(ax)
    clusters = np.arange(model.n_components_)
    ax.bar(clusters, model.weights_, color=cluster_colors(len(clusters)))
    if hasattr(model, "credible_intervals"):
        ax.vlines(clusters, *model.credible_intervals().weights.T, color="black", linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    name_axes(ax, "cluster", "weight")
    return ax


def plot_profiles(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's means, in standard deviations from the overall mean.

    Shows the 20 columns that part the clusters best: as dots, with 95% credible intervals if
    the model is Bayesian, or as a heat map if there are more than 10 clusters.
    """
    ax = axes_or_new(ax)
    shown = geometry.telling_columns(model, MOST_COLUMNS)
    centre, spread = (values[shown] for values in geometry.centre_and_spread(model))
    means = (model.means_[:, shown] - centre) / spread
    K = len(means)
    if K > MOST_AS_DOTS:
        reach = np.abs(means).max()
        image = ax.imshow(means.T, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label="standard deviations")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        name_axes(ax, "cluster", "")
    else:
        lanes = np.arange(len(shown)) + np.linspace(-0.35, 0.35, K + 2)[1:-1, None]
        ends = model.credible_intervals().means if hasattr(model, "credible_intervals") else None
        ax.axvline(0, color="0.8", linewidth=1)
        ax.hlines(np.arange(1, len(shown)) - 0.5, 0, 1, "0.9", transform=ax.get_yaxis_transform())
        for k, color in enumerate(cluster_colors(K)):
            ax.plot(means[k], lanes[k], "o", color=color, markersize=4.5, label=str(k))
            if ends is not None:
                ax.hlines(lanes[k], *((ends[k, shown].T - centre) / spread), color=color)
        name_axes(ax, "standard deviations from the overall mean", "")
    names = geometry.column_names(model)
    name_ticks(ax, [names[j] for j in shown])
    return ax
