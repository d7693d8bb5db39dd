"""The time of a whole default fit, beside scikit-learn: python benchmarks/fits.py [FOLDER]

Large: 1,000,000 rows by 10 with 16 clusters, one of which holds 0.1% of the rows, against
`GaussianMixture(16)`. Small: the real tables under 1,000 rows in FOLDER (see tables.py), against
`GaussianMixture(K, n_init=10)`.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from synthetic import clusters

from copulavb import CopulaMixture


def timed(model, X):
    began = time.perf_counter()
    labels = model.fit_predict(X)
    return time.perf_counter() - began, labels


def rare_found(truth, labels):
    """The Jaccard index of the last true cluster and the cluster that holds most of it."""
    rare = truth == truth.max()
    found = labels == np.bincount(labels[rare]).argmax()
    return (rare & found).sum() / (rare | found).sum()


def large(apart, seed):
    X, truth = clusters(1_000_000, 10, [*np.full(15, 0.999 / 15), 0.001], seed, apart)
    line = {"apart": apart, "seed": seed}
    for name, kind in (("ours", CopulaMixture), ("sklearn", GaussianMixture)):
        line[f"{name} s"], labels = timed(kind(16, random_state=seed), X)
        line[f"{name} ARI"] = adjusted_rand_score(truth, labels)
        line[f"{name} rare"] = rare_found(truth, labels)
    return line | {"times faster": line["sklearn s"] / line["ours s"]}


def small(frame):
    K, X = frame.pop("label").nunique(), frame.to_numpy(float)
    ours = np.median([timed(CopulaMixture(K, random_state=s), X)[0] for s in range(9)])
    peer = np.median([timed(GaussianMixture(K, n_init=10, random_state=s), X)[0] for s in range(9)])
    return {"ours ms": 1000 * ours, "sklearn ms": 1000 * peer, "times as long": ours / peer}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    CopulaMixture(2).fit(clusters(100, 2, [1, 1])[0])  # loads the compiled loops
    if folder:
        peers = pd.read_csv(folder / "peers.csv")
        frames = {
            n: pd.read_csv(folder / f"{n}.csv.gz") for n in peers.dataset[peers.kind == "real"]
        }
        lines = {name: small(frame) for name, frame in frames.items() if len(frame) < 1000}
        print(pd.DataFrame(lines).T.round(2).to_string(), end="\n\n")
    lines = [large(apart, seed) for apart in (1.0, 2.0, 4.0) for seed in range(3)]
    print(pd.DataFrame(lines).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
