"""Ten slides or ten recordings on two Dask workers, against the same fit in one process.

    python benchmarks/workers.py [--kinds slides recordings] [--rows 5e3 4e4] [--repeats 3]
                                 [--unknown]

`--rows` are those of one group. Each worker is a process with one thread. X, coords and groups are
persisted there, a group to a block, and a small fit has loaded the compiled loops. Times include
computing `labels_`, and are the least of the repeats. Speed is the local time over Dask's.
"""

import argparse
import time
import warnings
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from image import K, draw
from sklearn.metrics import adjusted_rand_score

from copulavb import CopulaMixture

GROUPS = 10
KINDS = {"slides": "cells", "recordings": "recording"}  # with the kind in image.py that is cut up


def grouped(kind: str, rows: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The arguments of `fit`, and the labels. The groups are strips along the first position."""
    X, given, truth = draw(KINDS[kind], GROUPS * rows, 1.0)
    order = given["coords"][:, 0].argsort()
    groups = np.arange(len(X)) * GROUPS // len(X)
    return {"X": X[order], "coords": given["coords"][order], "groups": groups}, truth[order]


def persisted(client: Client, given: dict[str, np.ndarray]) -> dict[str, Any]:
    sizes = tuple(np.bincount(given["groups"]).tolist())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        arrays = client.persist([da.from_array(a, (sizes, *a.shape[1:])) for a in given.values()])
    wait(arrays)
    return dict(zip(given, arrays, strict=True))


def timed(count: int | str, given: dict[str, Any]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    labels = np.asarray(CopulaMixture(count, random_state=0).fit(**given).labels_)
    return time.perf_counter() - start, labels


def measure(client: Client, kind: str, rows: int, count: int | str, repeats: int) -> dict[str, Any]:
    given, truth = grouped(kind, rows)
    both = given, persisted(client, given)
    runs = [[timed(count, own) for own in both] for _ in range(repeats)]
    local, spread = (min(seconds for seconds, _ in own) for own in zip(*runs, strict=True))
    scores = [adjusted_rand_score(truth, labels) for _, labels in runs[0]]
    row = {"kind": kind, "rows": len(truth), "local seconds": local, "Dask seconds": spread}
    return row | {"speed": local / spread, "local ARI": scores[0], "Dask ARI": scores[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--rows", type=float, nargs="+", default=[5e3, 4e4])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--unknown", action="store_true", help="fit without giving K")
    arguments = parser.parse_args()
    count, rows = "auto" if arguments.unknown else K, []
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster) as client:
        for kind in arguments.kinds:
            measure(client, kind, 12_000, K, 1)  # enough shards for each worker to load the loops
            rows += [
                measure(client, kind, int(n), count, arguments.repeats) for n in arguments.rows
            ]
    print(pd.DataFrame(rows).set_index(["kind", "rows"]).round(3).to_string())


if __name__ == "__main__":
    main()
