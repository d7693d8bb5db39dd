"""Pictures of the paper's two experiments."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from copulavb.arrays import Array
from copulavb.experiments.bivariate import TARGET, approximate, kl_divergence
from copulavb.experiments.paper import draw_square, fit_all, purity
from copulavb.experiments.paper_methods import START

# Name, colour and line style. Several curves coincide, so each pair has a solid and a broken line.
_METHODS = {
    "kmeans": ("k-means", "#999999", "-"),
    "em1": ("EM1", "#333333", ":"),
    "em2": ("EM2", "#E69F00", "-"),
    "vb": ("VB", "#D55E00", "--"),
    "cvb1": ("CVB1", "#CC79A7", "-."),
    "cvb2": ("CVB2", "#56B4E9", "-"),
    "cvb3": ("CVB3", "#0072B2", "--"),
    "cvb_aligned": ("CVB aligned", "#009E73", "-"),
    "kmeans++": ("k-means++", "#000000", (0, (5, 5))),
}
_CONTOURS = {"target": ("#000000", "-"), "start": ("#999999", ":"), "end": ("#D55E00", "--")}


def _draw_contours(ax: Axes, covariance: Array, colour: str, style: str) -> None:
    """The contours at one and two standard deviations."""
    angle = np.linspace(0, 2 * np.pi, 200)
    x, y = np.linalg.cholesky(covariance) @ [np.cos(angle), np.sin(angle)]
    ax.plot(x, y, 2 * x, 2 * y, color=colour, linestyle=style)


def bivariate_figure(table: pd.DataFrame) -> Figure:
    """The KL curve of `bivariate_experiment`, and the contours from three of its starts."""
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    axes = figure.subplot_mosaic("kkk;abc", height_ratios=(3, 2))
    curve = axes.pop("k")
    for column, stage in (("kl_start", "start"), ("kl_end", "end")):
        colour, style = _CONTOURS[stage]
        curve.plot(table["rho_start"], table[column], color=colour, linestyle=style)
    curve.set(xlabel="starting correlation", ylabel="KL(q || target), nats", ylim=(0, None))

    best = table.set_index("rho_start")["kl_end"].idxmin()
    for ax, rho in zip(axes.values(), (-best, 0.0, best), strict=True):
        path = approximate(rho)
        for covariance, look in zip((TARGET, path[0], path[-1]), _CONTOURS.values(), strict=True):
            _draw_contours(ax, covariance, *look)
        name = "0 (mean-field VB)" if rho == 0 else f"{rho:g}"
        ax.set(aspect="equal", title=f"from {name}: KL {kl_divergence(path[-1]):.2g}")
        curve.plot(rho, kl_divergence(path[-1]), "o", color=_CONTOURS["end"][0], clip_on=False)
    figure.legend(ax.lines[::2], list(_CONTOURS), loc="outside lower center", ncols=len(_CONTOURS))
    return figure


def mixture_figure(table: pd.DataFrame) -> Figure:
    """Purity, error of the means and bound against radius, from `mixture_experiment`."""
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    axes = figure.subplots(1, 3)
    titles = {"purity": "Purity, %", "mse": "Squared error of the means", "elbo": "Bound, nats"}
    for ax, (measure, title) in zip(axes, titles.items(), strict=True):
        for method, rows in table.groupby("method", sort=False):
            name, colour, style = _METHODS[method]
            radius, mean, error = rows["radius"], rows[measure], rows[f"{measure}_se"]
            ax.plot(radius, mean, label=name, color=colour, linestyle=style)
            ax.fill_between(radius, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
        ax.set(title=title, xlabel="radius")
    axes[1].set_yscale("log")
    figure.legend(handles=axes[0].lines, loc="outside lower center", ncols=len(_METHODS))
    return figure


def example_figure(radius: float, seed: int) -> Figure:
    """Every method's clustering of one data set of the mixture experiment."""
    x, true_labels, true_means = draw_square(radius, seed)
    panels = {"truth (+ marks the start)": (true_labels, true_means)}
    for method, fit in fit_all(x, seed).items():
        title = f"{_METHODS[method][0]}: {purity(fit.labels, true_labels):.0f}%"
        panels[title] = fit.labels, fit.means

    figure = Figure(figsize=(11, 5), layout="constrained")
    axes = figure.subplots(2, 5, sharex=True, sharey=True).ravel()
    for ax, (title, (labels, means)) in zip(axes, panels.items(), strict=True):
        ax.scatter(*x.T, c=labels, cmap="tab10", vmin=0, vmax=10, s=10)
        ax.scatter(*means.T, marker="x", color="black")
        ax.set(title=title, aspect="equal")
    axes[0].scatter(*START.T, marker="+", color="black")
    figure.suptitle(f"One data set at radius {radius:g}: labels, means (x) and purity")
    return figure
