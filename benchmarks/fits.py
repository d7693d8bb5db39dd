"""The time of a whole default fit, beside scikit-learn: python benchmarks/fits.py

1,000,000 rows by 10 with 16 clusters, one of which holds 0.1% of the rows, against
`GaussianMixture(16)` on one thread or on every core, whichever is faster.
"""

import argparse
import time
import warnings
from operator import itemgetter

import numpy as np
import pandas as pd
from fair import at_its_best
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
    theirs = at_its_best(lambda: timed(GaussianMixture(16, random_state=seed), X), itemgetter(0))
    ours = timed(CopulaMixture(16, random_state=seed), X)
    for name, (seconds, labels) in (("ours", ours), ("sklearn", theirs)):
        line[f"{name} s"] = seconds
        line[f"{name} ARI"] = adjusted_rand_score(truth, labels)
        line[f"{name} rare"] = rare_found(truth, labels)
    return line | {"times faster": line["sklearn s"] / line["ours s"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    CopulaMixture(2).fit(clusters(30_000, 2, [1, 1])[0])  # loads the compiled loops
    lines = [large(apart, seed) for apart in (1.0, 2.0, 4.0) for seed in seeds]
    print(pd.DataFrame(lines).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
