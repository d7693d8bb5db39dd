"""A default fit of raw single-cell counts, beside scanpy: python benchmarks/cells.py [CELLS...]

The counts are sparse, with 15,000 genes. scanpy's time is that of its tutorial from normalising to
Leiden, on one thread or on all, whichever is faster. It is left out if scanpy or igraph is absent.
Everything is compiled before it is timed.
"""

import argparse
import time
import warnings
from importlib.util import find_spec
from operator import itemgetter

import numpy as np
import pandas as pd
from fair import at_its_best
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_info

from copulavb import CopulaMixture

# The shares of the cell types in each lineage. Those of one lineage differ in few genes.
LINEAGES = ((0.27, 0.16, 0.08), (0.18, 0.07), (0.11, 0.05), (0.06,), (0.02,))


def counts(cells, genes=15_000, seed=0):
    """Negative binomial counts as a CSR matrix, a tenth of them not zero, and each cell's type."""
    rng = np.random.default_rng(seed)

    def changes(share, size):
        return (rng.random(genes) < share) * rng.normal(0, size, genes)

    common, types = rng.normal(0, 1.8, genes), []
    for shares in LINEAGES:
        lineage = common + changes(0.08, 1.2)
        types += [lineage + changes(0.03, 1.0) for _ in shares]
    states = np.array([changes(0.02, 0.3) for _ in range(3)])  # such as the cell cycle
    labels = rng.choice(len(types), cells, p=np.concatenate(LINEAGES))
    depths = 2500 * rng.lognormal(0, 0.2, len(types))[labels] * rng.lognormal(0, 0.4, cells)
    shapes, blocks = 1 / rng.uniform(0.1, 0.6, genes), []
    for rows in np.array_split(np.arange(cells), -(-cells // 500)):
        means = np.exp(np.array(types)[labels[rows]] + rng.normal(size=(len(rows), 3)) @ states)
        means *= depths[rows, None] / means.sum(1, keepdims=True)
        drawn = rng.negative_binomial(shapes, shapes / (shapes + means))
        blocks.append(sparse.csr_matrix(drawn, dtype=np.float32))
    return sparse.vstack(blocks, "csr"), labels


def ours(X):
    began = time.perf_counter()
    labels = CopulaMixture(random_state=0).fit(X).labels_
    return time.perf_counter() - began, labels


def leiden(X):
    import scanpy as sc

    adata = sc.AnnData(X.copy())
    sc.settings.n_jobs = max(pool["num_threads"] for pool in threadpool_info())
    began = time.perf_counter()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata)
    sc.pp.neighbors(adata)
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    return time.perf_counter() - began, adata.obs["leiden"].to_numpy()


def scanpy(X):
    return at_its_best(lambda: leiden(X), itemgetter(0))


def compared(cells, seed, methods):
    X, truth = counts(cells, seed=seed)
    line = {"cells": cells, "not zero": X.nnz / np.prod(X.shape)}
    for method in methods:
        line[f"{method.__name__} s"], labels = method(X)
        line[f"{method.__name__} ARI"] = adjusted_rand_score(truth, labels)
    return line | ({"times faster": line["scanpy s"] / line["ours s"]} if scanpy in methods else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=int, nargs="*", default=[500, 5000, 50_000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    methods = [ours, scanpy] if find_spec("scanpy") and find_spec("igraph") else [ours]
    # From 8,192 cells scanpy finds neighbours in another way, which has its own loops to compile.
    compared(min(max(options.cells), 9000), options.seed + 1, methods)
    lines = [compared(cells, options.seed, methods) for cells in options.cells]
    print(pd.DataFrame(lines).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
