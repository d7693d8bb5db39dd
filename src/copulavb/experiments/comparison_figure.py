"""The picture of a comparison on one table."""

import pandas as pd
from matplotlib.figure import Figure

_TITLES = {
    "gap": "Held-out log-likelihood,\nless the best (± 2 s.e.)",
    "ari": "ARI with the truth",
    "stability": "ARI between seeds",
    "seconds": "Seconds a fit",
}


def comparison_figure(table: pd.DataFrame) -> Figure:
    """A panel for each main measure of `compare`, with a lane for each method."""
    measures = [measure for measure in _TITLES if measure in table]
    figure = Figure(figsize=(0.6 + 2.5 * len(measures), 2.6), layout="constrained")
    axes = figure.subplots(1, len(measures), sharey=True)
    lanes = range(len(table))
    for ax, measure in zip(axes, measures, strict=True):
        if measure == "gap":
            ax.errorbar(table["gap"], lanes, xerr=2 * table["gap_se"], fmt="o")
            ax.axvline(0, color="gray", linewidth=0.5)
        else:
            ax.barh(lanes, table[measure], height=0.6)
        ax.set_title(_TITLES[measure], fontsize="medium")
    axes[0].set_yticks(lanes, table.index)
    axes[0].invert_yaxis()
    return figure
