"""The colours of clusters, and the ellipses that outline them."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.patches import Ellipse
from matplotlib.transforms import Affine2D

from copulavb.arrays import Array


def cluster_colors(n_components: int) -> Array:
    """Return RGB colours, (K, 3). A cluster's colour does not depend on how many there are."""
    paired = np.array(colormaps["tab20"](np.arange(20)))[:, :3]
    k = np.arange(max(n_components - 20, 0))
    hues = k * 0.618034 % 1  # the golden ratio keeps successive hues apart
    further = hsv_to_rgb(np.c_[hues, 0.85 - 0.3 * (k % 2), 0.9 - 0.2 * (k % 3)])
    return np.concatenate([paired[::2], paired[1::2], further])[:n_components]


def draw_ellipse(
    ax: Axes, mean: Array, covariance: Array, level: float = 0.95, **style: Any
) -> Ellipse:
    """Outline the region that holds `level` of a Gaussian with this mean (2,) and covariance."""
    # A unit circle under a square root of the covariance; unlike a width, a height and an
    # angle, that stays exact when the axes have very different units.
    scales = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    root = scales[:, None] * axes * np.sqrt(variances.clip(0))
    diameter = 2 * np.sqrt(-2 * np.log1p(-level))
    transform = Affine2D(np.block([[root, np.reshape(mean, (2, 1))], [np.array([[0, 0, 1]])]]))
    ellipse = Ellipse((0, 0), diameter, diameter, **{"fill": False, **style})
    ellipse.set_transform(transform + ax.transData)
    ax.add_patch(ellipse)
    ax.autoscale_view()
    return ellipse
