"""`copulavb.tl.cluster`, and .h5ad files in the command."""

import anndata
import dask.array
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import radius_neighbors_graph

from copulavb import CopulaMixture, plots, tl
from copulavb.estimators import inputs

ROW, COLUMN = np.divmod(np.arange(400), 20)
TRUTH = (COLUMN >= 10).astype(int)


def slide(gap):
    X = np.random.default_rng(0).normal(size=(400, 2)) + gap * TRUTH[:, None]
    obs = pd.DataFrame({"counts": ROW * 3.5, "kind": "spot"}, [f"s{i}" for i in range(400)])
    return anndata.AnnData(X, obs)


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


def found(adata):
    return adjusted_rand_score(adata.obs["region"], adata.obs["copulavb"])


def placed(region=TRUTH, gap=1.2, shift=0.0):
    """A slide whose regions show only with the help of the right neighbours."""
    X = np.random.default_rng(0).normal(size=(400, 2)) + gap * region[:, None]
    obs = pd.DataFrame({"region": region}, [f"s{i}" for i in range(400)])
    return anndata.AnnData(X, obs, obsm={"spatial": np.c_[COLUMN, ROW] + shift})


def two_slides(label, shift):
    slides = {"a": placed(), "b": placed(1 - TRUTH, shift=shift)}
    slides["b"].X = slides["a"].X[::-1].copy()
    return anndata.concat(slides, label=label, index_unique="-")


def test_library_key_keeps_slides_apart():
    adata = two_slides("glass", shift=0.3)  # at each place the two slides disagree
    tl.cluster(adata, 2, library_key="glass")
    assert found(adata) > 0.8


def test_library_key_removes_the_offsets_of_batches_without_positions():
    kind, batch = np.random.default_rng(0).integers(3, size=(2, 900))
    noise = np.random.default_rng(1).normal(size=(900, 6))
    adata = anndata.AnnData(noise + 5 * np.eye(3, 6)[kind] + 7 * np.eye(3, 6, 3)[batch])
    adata.obs["run"] = batch
    tl.cluster(adata, library_key="run")
    assert adata.obs["copulavb"].nunique() == 3
    assert pd.crosstab(kind, adata.obs["copulavb"].to_numpy()).max(axis=1).sum() > 890
    assert adata.uns["copulavb"]["adjustments"] == "the offsets of 3 groups"


def test_a_graph_in_obsp_comes_before_the_positions():
    adata = placed()
    adata.obsp["spatial_connectivities"] = radius_neighbors_graph(adata.obsm["spatial"], 1.5)
    adata.obsm["spatial"] = np.random.default_rng(0).random((400, 2))
    tl.cluster(adata, 2)
    assert found(adata) > 0.8


@pytest.mark.parametrize(("label", "shift"), [("library_id", 0), ("sample", 0.3), (None, 0)])
def test_concatenated_slides_are_not_overlaid(label, shift):
    with pytest.raises(ValueError, match="library_key"):
        tl.cluster(two_slides(label, shift), 2)


def test_the_command_points_out_overlaid_slides_and_describes_numbers_in_obs(run):
    adata = two_slides("library_id", 0)
    adata.obs["counts"] = np.random.default_rng(0).normal(900 + 200 * adata.X[:, 0], 20)
    adata.write_h5ad("a.h5ad")
    result = run("fit a.h5ad -k 2 --method vb")
    assert "--groups" in result.stderr and "high counts" in result.stdout


def test_known_labels_name_the_clusters():
    adata = placed(gap=3)
    layers = np.array(["cortex", "white matter"])[TRUTH]
    adata.obs["few"] = pd.Series(layers, adata.obs_names, "category")[::37]
    tl.cluster(adata, 2, known="few")
    assert (adata.obs["copulavb"] == layers).mean() > 0.95
    adata.write_h5ad("a.h5ad")
    with pytest.raises(ValueError, match="known must name a column of obs: 'region', 'few'"):
        tl.cluster(adata, known="layer")


def test_a_flag_beside_the_slide_is_no_second_slide():
    adata = placed()
    adata.uns["spatial"] = {"is_single": True, "slide_a": {"scalefactors": {}}}
    tl.cluster(adata, 2)
    assert found(adata) > 0.8


def test_a_view_of_a_backed_file():
    placed(gap=9).write_h5ad("a.h5ad")
    view = anndata.read_h5ad("a.h5ad", backed="r")[:300]
    assert found(tl.cluster(view, 2, spatial=False, copy=True)) == 1
    with pytest.raises(ValueError, match="copy=True"):
        tl.cluster(view, 2)


def test_a_lazy_matrix():
    adata = placed(gap=9)
    adata.X = dask.array.from_array(adata.X, (100, 2))
    tl.cluster(adata, 2, spatial=False)
    assert found(adata) == 1


@pytest.mark.parametrize("lazy", [False, True])
def test_a_sparse_matrix_of_genes_stays_sparse(monkeypatch, lazy):
    rates = 0.1 + 2 * (np.arange(300) // 40 == TRUTH[:, None])
    counts = np.random.default_rng(0).poisson(rates).astype(float)
    parts = dask.array.from_array(counts, (100, 300)).map_blocks(sparse.csr_matrix)
    adata = anndata.AnnData(parts if lazy else sparse.csr_matrix(counts), placed().obs)
    given, fit = [], CopulaMixture.fit
    monkeypatch.setattr(CopulaMixture, "fit", lambda self, X: given.append(X) or fit(self, X))
    tl.cluster(adata, 2)
    assert sparse.issparse(given[0]) and found(adata) == 1


def test_results_can_be_drawn_and_written():
    adata = placed(gap=9)
    tl.cluster(adata, 2, random_state=np.random.RandomState(0))
    adata.write_h5ad("a.h5ad")
    ax = plots.plot_map(adata.obsm["spatial"], adata.obs["copulavb"], ax=Figure().add_subplot())
    assert len(np.unique(ax.images[0].get_array().reshape(400, 4), axis=0)) == 2
    ax = plots.plot_timeline(ROW, adata.obs["copulavb"], ax=Figure().add_subplot())
    assert len(np.unique(ax.collections[0].get_edgecolors(), axis=0)) == 2


def test_refusals():
    adata = slide(gap=9)
    with pytest.raises(ValueError, match="no matrix 'X_umap'"):
        tl.cluster(adata, use_rep="X_umap")
    adata.obsm["spatial"], adata.uns["spatial"] = np.c_[COLUMN, ROW], {"one": {}, "two": {}}
    with pytest.raises(ValueError, match="library_key"):
        tl.cluster(adata)


def test_command_reads_h5ad(run):
    adata = slide(gap=9)
    adata.obsm["X_pca"] = adata.X[:, :1].astype("float32")
    adata.X = sparse.csr_matrix(adata.X)
    adata.write_h5ad("a.h5ad")
    assert "Using 2 columns: 0, 1" in run("fit a.h5ad -k 2 --method vb --use-rep X").stdout
    assert "Using 1 column: X_pca_0" in run("fit a.h5ad -k 2 --method vb --out out").stdout
    result = pd.read_csv("out/clusters.csv")
    assert result["obs_names"].tolist() == adata.obs_names.tolist()
    assert adjusted_rand_score(TRUTH, result["cluster"]) == 1


def test_the_command_keeps_a_matrix_of_genes_sparse(run, monkeypatch):
    rates = 0.1 + 2 * (np.arange(300) // 40 == TRUTH[:, None])
    adata = placed()
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(rates))
    genes = pd.DataFrame(index=[f"g{j}" for j in range(300)])
    adata = anndata.AnnData(counts, adata.obs, genes, obsm=dict(adata.obsm))
    adata.write_h5ad("a.h5ad")
    adata[:, ::-1].write_h5ad("reversed.h5ad")
    given, as_blocks = [], inputs.as_blocks
    monkeypatch.setattr(inputs, "as_blocks", lambda X, v: given.append(X) or as_blocks(X, v))
    assert "299 columns" in run("fit a.h5ad -k 2 --ignore g7 --out out").stdout
    result = pd.read_csv("out/clusters.csv")
    assert sparse.issparse(given[0]) and "g0" not in result
    assert adjusted_rand_score(TRUTH, result["cluster"]) == 1
    run("predict out reversed.h5ad --out again.csv")
    assert pd.read_csv("again.csv")["cluster"].equals(result["cluster"])
    assert "zeros" in run("impute out a.h5ad", status=1).stderr
    assert "no categories" in run("fit a.h5ad --categories g1", status=1).stderr


def test_damaged_sparse_matrix_is_refused(run):
    adata = slide(gap=9)
    adata.X = sparse.csr_matrix(adata.X)
    adata.X.indices[5] = 10**9
    adata.write_h5ad("a.h5ad")
    assert "damaged" in run("fit a.h5ad -k 2", status=1).stderr
