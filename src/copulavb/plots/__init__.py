"""Pictures of a fitted mixture. Each function draws on a Matplotlib `ax` and returns it."""

from copulavb.plots.ellipses import cluster_colors, draw_ellipse

__all__ = ["cluster_colors", "draw_ellipse"]
