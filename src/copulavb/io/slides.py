"""Noticing slides of an AnnData object that lie on top of each other."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

_SLIDE = re.compile(r"(?i)(library|slide|section|slice|sample|batch|dataset)([ _.]?(id|key|name))?")


def sign_of_several_slides(adata: Any) -> str:
    """Say what shows that the positions are those of several slides, or return ""."""
    coords = np.asarray(adata.obsm["spatial"])
    # Beside the slides, uns["spatial"] may hold flags such as "is_single".
    slides = [s for s in dict(adata.uns.get("spatial", {})).values() if isinstance(s, Mapping)]
    named = [name for name in adata.obs.columns if _SLIDE.fullmatch(str(name))]
    if len(slides) > 1 and not named:
        return "uns['spatial'] lists several slides"
    if coords.ndim != 2 or len(coords) < 2 or not np.isfinite(coords).all():
        return ""  # fit says what is wrong with them
    distances, nearest = KDTree(coords).query(coords[:: len(coords) // 2000 + 1], k=2)
    for name in named:
        codes = pd.factorize(np.asarray(adata.obs[name]))[0]
        if np.mean(codes[nearest[:, 0]] != codes[nearest[:, 1]]) > 0.1:
            return f"Neighbours in space often differ in obs[{name!r}]"
    return "Many observations share a position" if np.mean(distances[:, 1] == 0) > 0.2 else ""
