"""`copulavb.tl.cluster`, and .h5ad files in the command."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from copulavb import tl

ROW, COLUMN = np.divmod(np.arange(400), 20)
TRUTH = (COLUMN >= 10).astype(int)


def slide(gap):
    X = np.random.default_rng(0).normal(size=(400, 2)) + gap * TRUTH[:, None]
    obs = pd.DataFrame({"counts": ROW * 3.5, "kind": "spot"}, [f"s{i}" for i in range(400)])
    return anndata.AnnData(sparse.csr_matrix(X), obs)


def test_results_follow_scanpy_and_can_be_saved():
    adata = slide(gap=9)
    assert tl.cluster(adata, 2, key_added="mix", covariance_type="diag") is None
    adata.write_h5ad("a.h5ad")
    saved = anndata.read_h5ad("a.h5ad")
    assert list(saved.obs["mix"].cat.categories) == ["0", "1"]
    assert adjusted_rand_score(TRUTH, saved.obs["mix"]) == 1
    assert saved.obsm["mix_probabilities"].shape == (400, 2)
    assert saved.uns["mix"]["params"]["covariance_type"] == "diag"


def test_copy_leaves_the_original():
    adata = slide(gap=9)
    assert "copulavb" in tl.cluster(adata, 2, copy=True).obs
    assert "copulavb" not in adata.obs


def test_positions_help():
    adata = slide(gap=1.2)
    adata.obsm["spatial"] = np.c_[COLUMN, ROW]
    tl.cluster(adata, 2, spatial=False, key_added="alone")
    tl.cluster(adata, 2)
    assert adjusted_rand_score(TRUTH, adata.obs["alone"]) < 0.5
    assert adjusted_rand_score(TRUTH, adata.obs["copulavb"]) > 0.8


def test_refusals():
    with pytest.raises(ValueError, match="1,000 variables"):
        tl.cluster(anndata.AnnData(np.ones((5, 1000))))
    adata = slide(gap=9)
    with pytest.raises(ValueError, match="no matrix 'X_umap'"):
        tl.cluster(adata, use_rep="X_umap")
    adata.obsm["spatial"], adata.uns["spatial"] = np.c_[COLUMN, ROW], {"one": {}, "two": {}}
    with pytest.raises(ValueError, match="library_key"):
        tl.cluster(adata)


def test_command_reads_h5ad(run):
    adata = slide(gap=9)
    adata.obsm["X_pca"] = adata.X.toarray()[:, :1].astype("float32")
    adata.write_h5ad("a.h5ad")
    assert "Using 2 columns: 0, 1" in run("fit a.h5ad -k 2 --method vb --use-rep X").stdout
    assert "Using 1 column: X_pca_0" in run("fit a.h5ad -k 2 --method vb --out out").stdout
    result = pd.read_csv("out/clusters.csv")
    assert result["obs_names"].tolist() == adata.obs_names.tolist()
    assert adjusted_rand_score(TRUTH, result["cluster"]) == 1


def test_damaged_sparse_matrix_is_refused(run):
    adata = slide(gap=9)
    adata.X.indices[5] = 10**9
    adata.write_h5ad("a.h5ad")
    assert "damaged" in run("fit a.h5ad -k 2", status=1).stderr
