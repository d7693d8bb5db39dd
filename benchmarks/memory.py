"""Memory and time on a memory map of 50,000,000 rows by 8, and on a tenth of it.

    python benchmarks/memory.py [--rows N]

It writes 64 bytes a row to the temporary folder. Memory is the peak of what the fit allocates, by
`tracemalloc`, in a second fit; pages of the map belong to the system's file cache.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from synthetic import clusters

from copulavb import CopulaMixture

D, K, PART = 8, 8, 1_000_000


def write(path, N):
    """One draw of the clusters, repeated with fresh noise so that no two rows are equal."""
    X, rng = clusters(PART, D, np.ones(K))[0], np.random.default_rng(1)
    with path.open("wb") as file:
        for start in range(0, N, PART):
            (X + 0.5 * rng.standard_normal(X.shape))[: N - start].tofile(file)
    return np.memmap(path, float, "r", shape=(N, D))


def measure(X):
    began = time.perf_counter()
    model = CopulaMixture(K, random_state=0).fit(X)
    seconds = time.perf_counter() - began
    tracemalloc.start()
    CopulaMixture(K, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    results = model.labels_.nbytes + model.outliers_.nbytes
    line = {"rows": len(X), "seconds": seconds, "passes": model.n_iter_, "peak MB": peak / 1e6}
    return line | {"of which labels and flags": results / 1e6}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    N = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        X = write(Path(folder, "rows"), N)
        CopulaMixture(K).fit(X[:1000])  # loads the compiled loops
        print(pd.DataFrame([measure(X[: N // 10]), measure(X)]).round(1).to_string(index=False))


if __name__ == "__main__":
    main()
