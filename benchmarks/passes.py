"""The time of one pass, beside scikit-learn, mclust and pomegranate: python benchmarks/passes.py

Float64, full covariances. We get every core, and scikit-learn one if that is faster.
A pass is the difference between a long fit and a short
one, over the difference in passes, so that no one's set-up counts; each fit is the fastest of
three. mclust needs Rscript with that package, and pomegranate must be importable; a peer that is
absent is left out.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from fair import at_its_best
from sklearn.mixture import GaussianMixture
from synthetic import clusters

from copulavb import CopulaMixture, VariationalMixture

SIZES = [(1_000_000, 2, 8), (500_000, 10, 16), (100_000, 32, 16), (20_000, 128, 10)]
MCLUST = """
suppressMessages(library(mclust))
given <- commandArgs(TRUE); N <- as.integer(given[2]); D <- as.integer(given[3])
cells <- matrix(readBin(given[1], "double", N * (D + 1)), N, byrow = TRUE)
X <- cells[, 1:D]; z <- unmap(sample(cells[, D + 1]))  # shuffled, or it may converge and stop early
fit <- function(passes) min(replicate(3, {
    control <- emControl(tol = c(0, 0), itmax = c(passes, passes))
    seconds <- system.time(result <- meVVV(X, z, control = control))[["elapsed"]]
    stopifnot(abs(attr(result, "info")[["iterations"]]) == passes)
    seconds
}))
cat((fit(3) - fit(1)) / 2)
"""


def fastest(run, *arguments):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - began)
    return min(times)


def per_pass(fit, extra):
    fit(2)
    return (fastest(fit, 2 + extra) - fastest(fit, 2)) / extra


def ours(X, K, extra=100):
    def fit(passes):
        assert (
            VariationalMixture(K, tol=0, max_iter=passes, random_state=0).fit(X).n_iter_ == passes
        )

    return per_pass(fit, extra)


def student(X, K):
    """`VariationalMixture` is Gaussian, so this is `CopulaMixture` with no search."""
    settings = {"df": 5, "covariance_type": "full", "search_effort": 0, "random_state": 0}
    settings |= {"selection": "bound", "margins": "linear"}

    def fit(passes):
        assert CopulaMixture(K, tol=0, max_iter=passes, **settings).fit(X).n_iter_ == passes

    return per_pass(fit, 40)


def scikit_learn(X, labels, K):
    means = [X[labels == k].mean(0) for k in range(K)]
    start = {"init_params": "random_from_data", "means_init": means, "random_state": 0}
    start["precisions_init"] = np.tile(np.eye(X.shape[1]), (K, 1, 1))
    start["weights_init"] = np.full(K, 1 / K)

    def fit(passes):
        GaussianMixture(K, tol=0, max_iter=passes, **start).fit(X)

    return at_its_best(lambda: per_pass(fit, 3))


def mclust(X, labels, K):
    with tempfile.TemporaryDirectory() as folder:
        np.c_[X, labels].tofile(path := Path(folder, "cells"))
        Path(folder, "time.R").write_text(MCLUST)
        command = ["Rscript", Path(folder, "time.R"), path, *map(str, X.shape)]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def pomegranate(X, labels, K):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    rows, identity = torch.from_numpy(X), torch.eye(X.shape[1], dtype=torch.float64)

    def fit(passes):
        parts = [Normal(rows[labels == k].mean(0), identity.clone()) for k in range(K)]
        model = GeneralMixtureModel(parts, check_data=False).double()
        for _ in range(passes):
            model.summarize(rows)
            model.from_summaries()

    return per_pass(fit, 4)


def matrix_rate():
    """Floating-point operations a second in a large matrix product."""
    A = np.random.default_rng(0).random((3000, 3000))
    return 2 * len(A) ** 3 / fastest(np.matmul, A, A.T.copy())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="scikit-learn only, and no variants")
    quick = parser.parse_args().quick
    warnings.simplefilter("ignore")
    peers = [scikit_learn]
    peers += [mclust] if shutil.which("Rscript") and not quick else []
    peers += [pomegranate] if find_spec("pomegranate") and not quick else []
    rate, lines = matrix_rate(), {}
    for N, D, K in SIZES:
        X, labels = clusters(N, D, np.ones(K))
        seconds = ours(X, K)
        line = {"ms": 1000 * seconds}
        line |= {peer.__name__: peer(X, labels, K) / seconds for peer in peers}
        # A multiply and an add for each monomial and component, in the logits and in the moments.
        line["% of rate"] = 100 * 2 * N * K * (D + 1) * (D + 2) / seconds / rate
        if not quick:
            holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
            line["Student-t"] = student(X, K) / seconds
            line["10% missing"] = ours(holed, K, 6) / seconds
            line["float32"] = ours(X.astype(np.float32), K) / seconds
        lines[f"{N:,} x {D}, K {K}"] = line
    print(f"Matrix multiplication: {rate / 1e9:.0f} GFLOP/s. Peers and variants: times our pass.")
    print(pd.DataFrame(lines).T.round(1).to_string())


if __name__ == "__main__":
    main()
