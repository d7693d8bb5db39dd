"""Clustering an AnnData object, in the manner of `scanpy.tl`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

import copulavb
from copulavb.arrays import Array
from copulavb.io.annotated import loaded, measurements

_SLIDE = re.compile(r"(?i)(library|slide|section|slice|sample|batch|dataset)([ _.]?(id|key|name))?")


def cluster(
    adata: Any,
    n_components: int | str = "auto",
    *,
    use_rep: str | None = None,
    spatial: bool | None = None,
    library_key: str | None = None,
    key_added: str = "copulavb",
    random_state: int | None = 0,
    copy: bool = False,
    **options: Any,
) -> Any:
    """Cluster the observations of `adata` with `CopulaMixture`.

    Parameters
    ----------
    adata : anndata.AnnData
    n_components : int or "auto"
        The number of clusters.
    use_rep : str, optional
        A key of `obsm`, or "X". By default `obsm["X_pca"]` if it exists, and otherwise `X`.
        A sparse matrix stays sparse.
    spatial : bool, optional
        Whether neighbours inform each other. They come from `obsp["spatial_connectivities"]`
        if it exists, and otherwise from `obsm["spatial"]`. By default they do if either exists.
    library_key : str, optional
        The column of `obs` that tells slides or batches apart. Each may have its own offset, and
        neighbours never cross them.
    key_added : str
        Where the results go.
    random_state : int or None
    copy : bool
        Return a changed copy and leave `adata` as it is.
    **options
        Further parameters of `CopulaMixture`.

    Returns
    -------
    anndata.AnnData or None
        The copy, if `copy`. The results are `obs[key_added]` (categories "0", "1", ...),
        `obs[key_added + "_probability"]`, `obs[key_added + "_outlier"]`,
        `obsm[key_added + "_probabilities"]` of shape (N, K), and `uns[key_added]`.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [9]], 100, axis=0)
    >>> adata = anndata.AnnData(X)
    >>> cluster(adata)
    >>> adata.obs["copulavb"].value_counts().tolist()
    [100, 100]
    """
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    elif adata.isbacked and adata.is_view:
        raise ValueError("A view of a backed file cannot take results. Pass copy=True.")
    key, matrix, _ = measurements(adata, use_rep)
    neighbours = {} if spatial is False else _neighbours(adata, library_key)
    linked = bool(neighbours)
    if library_key is not None:
        if library_key not in adata.obs:
            raise ValueError(f"library_key {library_key!r} is not a column of obs.")
        neighbours["groups"] = np.asarray(adata.obs[library_key])
    if spatial and not linked:
        raise ValueError("spatial=True needs obsm['spatial'] or obsp['spatial_connectivities'].")
    model = copulavb.CopulaMixture(n_components, random_state=random_state, **options)
    X = loaded(matrix[:])
    X = X if sparse.issparse(X) or isinstance(X, pd.DataFrame) else np.asarray(X)
    model.fit(X, **neighbours)

    coupled = hasattr(model, "responsibilities_")
    probabilities = model.responsibilities_ if coupled else model.predict_proba(X)
    names = [str(k) for k in range(model.n_components_)]
    adata.obs[key_added] = pd.Categorical.from_codes(model.labels_, names)
    adata.obs[f"{key_added}_probability"] = probabilities.max(axis=1)
    adata.obs[f"{key_added}_outlier"] = model.outliers_
    adata.obsm[f"{key_added}_probabilities"] = probabilities
    params = {
        "n_components": n_components,
        "use_rep": key,
        "spatial": linked,
        "library_key": library_key,
        "random_state": random_state,
        **options,
    }
    adata.uns[key_added] = {
        "params": _storable({name: v for name, v in params.items() if v is not None}),
        "weights": model.weights_,
        "means": model.means_,
        "dependence": model.dependence_,
        "adjustments": "; ".join(model.adjustments_),
    }
    return adata if copy else None


def _storable(value: Any) -> Any:
    """Return a parameter in a form that AnnData can write to a file."""
    if isinstance(value, Mapping):
        return {str(key): _storable(item) for key, item in value.items()}
    return value if np.isscalar(value) or isinstance(value, np.ndarray) else str(value)


def _neighbours(adata: Any, library_key: str | None) -> dict[str, Any]:
    """Return the arguments of `fit` that say which observations are neighbours."""
    if "spatial_connectivities" in adata.obsp:
        found = {"graph": loaded(adata.obsp["spatial_connectivities"])}
    elif "spatial" in adata.obsm:
        found = {"coords": np.asarray(adata.obsm["spatial"])}
    else:
        return {}
    if library_key is not None:
        return found
    if "coords" in found and (sign := _sign_of_several_slides(adata, found["coords"])):
        raise ValueError(
            f"{sign}, so several slides seem to lie on top of each other. Name the column of obs "
            "that tells them apart with library_key; for one slide, a column with one value."
        )
    return found


def _sign_of_several_slides(adata: Any, coords: Array) -> str:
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
