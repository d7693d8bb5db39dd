"""Time and memory for rows with positions, in 3 columns and 8 regions, at two sizes.

    python benchmarks/image.py [--kinds image volume cells slides recording] [--rows 1e5 1e6]
                               [--noise 1.0] [--no-peer] [--unknown]

Each fit runs in a process of its own, after a small fit that loads the compiled loops. Our time
includes building the graph. Memory is the peak of the whole process, data included. The peer is
scikit-learn's default `GaussianMixture(8)` with 5 starts, which ignores the positions.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from copulavb import CopulaMixture

K = 8
KINDS = ("image", "volume", "cells", "slides", "recording")
SMOOTHING = {1: 100, 2: 15, 3: 5}  # of the regions, in rows, by the number of dimensions
SLIDE_ROWS = 40_000


def regions(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Which of K smooth fields is highest at each point of a grid."""
    labels, top = np.zeros(shape, np.int8), np.full(shape, -np.inf, np.float32)
    for k in range(K):
        field = gaussian_filter(rng.standard_normal(shape, np.float32), SMOOTHING[len(shape)])
        labels[field > top], top = k, np.maximum(field, top)
    return labels.ravel()


def draw(kind: str, N: int, noise: float) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """About N rows, the keywords of `fit`, and the labels.

    The regions' means are the corners of a cube of side 3. Cells lie at random on an image's
    regions, and slides are such cells in groups.
    """
    rng, P = np.random.default_rng(0), {"volume": 3, "recording": 1}.get(kind, 2)
    shape = (round(N ** (1 / P)),) * P
    labels = regions(shape, rng)
    given = {"coords": np.indices(shape).reshape(P, -1).T}
    if kind in ("cells", "slides"):
        given["coords"] = rng.uniform(0, shape[0], (len(labels), P))
        labels = labels[np.ravel_multi_index(given["coords"].astype(int).T, shape)]
    if kind == "slides":
        given["groups"] = (given["coords"] // SLIDE_ROWS**0.5).astype(int) @ [shape[0], 1]
    X = noise * rng.standard_normal((len(labels), 3))
    X += 3.0 * np.indices((2, 2, 2)).reshape(3, K).T[labels]
    return X, given, labels


def segment(method: str, X: np.ndarray, given: dict[str, np.ndarray]) -> np.ndarray:
    if method == "scikit-learn":
        return GaussianMixture(K, n_init=5, random_state=0).fit_predict(X)
    count = K if method == "copulavb" else "auto"
    return CopulaMixture(count, random_state=0).fit_predict(X, **given)


def measure(method: str, kind: str, N: int, noise: float) -> dict[str, object]:
    segment(method, *draw(kind, 14_400, noise)[:2])
    X, given, truth = draw(kind, N, noise)
    wall, cpu = time.perf_counter(), time.process_time()
    labels = segment(method, X, given)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    row = {"method": method, "kind": kind, "rows": len(X), "seconds": wall, "CPU seconds": cpu}
    return row | {"GB": peak, "ARI": adjusted_rand_score(truth, labels)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--noise", type=float, default=1.0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["image"])
    parser.add_argument("--rows", type=float, nargs="+", default=[1e5, 1e6])
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--unknown", action="store_true", help="also fit without giving K")
    arguments = parser.parse_args()
    methods = ["copulavb", *["K unknown"] * arguments.unknown]
    methods += [] if arguments.no_peer else ["scikit-learn"]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [
            pool.submit(measure, method, kind, int(N), arguments.noise).result()
            for kind in arguments.kinds
            for N in arguments.rows
            for method in methods
        ]
    table = pd.DataFrame(rows).set_index(["method", "kind", "rows"])
    print(table.round(3).to_string(), end="\n\n")
    if arguments.no_peer:
        return
    ratio = table.loc["copulavb", "seconds"] / table.loc["scikit-learn", "seconds"]
    print("Our time as a share of scikit-learn's:", ratio.round(2).to_dict())


if __name__ == "__main__":
    main()
