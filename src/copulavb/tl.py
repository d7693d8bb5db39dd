"""Clustering an AnnData object, in the manner of `scanpy.tl`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import copulavb
from copulavb.arrays import Array
from copulavb.wording import listed

_MAX_VARIABLES = 200  # beyond this X is taken to be genes, which want reducing first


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
        A key of `obsm`, or "X". By default `obsm["X_pca"]` if it exists, and otherwise `X`
        if that has at most 200 variables.
    spatial : bool, optional
        Whether neighbours inform each other. They come from `obsp["spatial_connectivities"]`
        if it exists, and otherwise from `obsm["spatial"]`. By default they do if either exists.
    library_key : str, optional
        The column of `obs` that tells slides apart. Neighbours never cross slides.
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
    adata = adata.copy() if copy else adata
    key, matrix, _ = measurements(adata, use_rep)
    X = dense(matrix[:])
    neighbours = {} if spatial is False else _neighbours(adata, library_key)
    if spatial and not neighbours:
        raise ValueError("spatial=True needs obsm['spatial'] or obsp['spatial_connectivities'].")
    model = copulavb.CopulaMixture(n_components, random_state=random_state, **options)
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
        "spatial": bool(neighbours),
        "library_key": library_key,
        "random_state": random_state,
        **options,
    }
    adata.uns[key_added] = {
        "params": {name: value for name, value in params.items() if value is not None},
        "weights": model.weights_,
        "means": model.means_,
        "dependence": model.dependence_,
    }
    return adata if copy else None


def measurements(adata: Any, use_rep: str | None) -> tuple[str, Any, list[str]]:
    """Return the key, the matrix and the column names of what is to be clustered."""
    key = use_rep or ("X_pca" if "X_pca" in adata.obsm else "X")
    if key in adata.obsm:
        matrix = adata.obsm[key]
        return key, matrix, [f"{key}_{j}" for j in range(matrix.shape[1])]
    if key != "X" or adata.X is None:
        keys = listed(map(repr, adata.obsm)) or "nothing"
        raise ValueError(f"There is no matrix {key!r} to cluster; obsm holds {keys}.")
    if use_rep is None and adata.n_vars > _MAX_VARIABLES:
        raise ValueError(
            f"X has {adata.n_vars:,} variables and there is no obsm['X_pca']. Reduce it first, as "
            "with scanpy.pp.pca, or name the matrix with use_rep (--use-rep in the command)."
        )
    return key, adata.X, list(map(str, adata.var_names))


def dense(matrix: Any) -> Array:
    if not sparse.issparse(matrix):
        return np.asarray(matrix)
    if matrix.format in ("csr", "csc"):
        try:
            matrix.check_format()  # SciPy trusts the indices, and a damaged file's would crash it
        except ValueError as error:
            raise ValueError(f"The sparse matrix is damaged: {error}.") from None
    return matrix.toarray()


def _neighbours(adata: Any, library_key: str | None) -> dict[str, Any]:
    """Return the arguments of `fit` that say which observations are neighbours."""
    if "spatial_connectivities" in adata.obsp:
        found = {"graph": adata.obsp["spatial_connectivities"]}
    elif "spatial" in adata.obsm:
        found = {"coords": np.asarray(adata.obsm["spatial"])}
    else:
        return {}
    if library_key is not None:
        if library_key not in adata.obs:
            raise ValueError(f"library_key {library_key!r} is not a column of obs.")
        return {**found, "groups": np.asarray(adata.obs[library_key])}
    if "coords" in found and len(adata.uns.get("spatial", ())) > 1:
        raise ValueError(
            "uns['spatial'] lists several slides, whose positions would overlap. "
            "Name the column of obs that tells them apart with library_key."
        )
    return found
