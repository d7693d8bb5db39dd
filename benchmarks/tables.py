"""Accuracy on labelled tables, beside scikit-learn: python benchmarks/tables.py FOLDER

FOLDER holds NAME.csv.gz files with a `label` column, and peers.csv, whose columns `dataset` and
`kind` mark each NAME as "real" or "many".
Every figure is a mean adjusted Rand index over the seeds, with default settings.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from copulavb import CopulaMixture, VariationalMixture
from copulavb.components.family import Family
from copulavb.components.learning import first_posterior
from copulavb.components.summary import summary_of_labels
from copulavb.data.rows import Rows
from copulavb.data.scaling import unscaled
from copulavb.data.table import filled, prepare
from copulavb.inference.climbing import Stopping, climb


def bound_from_labels(X, labels, like):
    """The bound of a fit started from the true labels, with the components that `like` chose."""
    K = labels.max() + 1
    table = prepare(Rows(X, unscaled(X.shape[1])), K, np.random.default_rng(0))
    family = Family(like.covariance_type_, table.noise, like.df_)
    summary = summary_of_labels(filled(table.rows.scaling, X), np.ones(len(X)), labels, K, family)
    fit = climb(table.rows, first_posterior(family, summary), Stopping(5000, 1e-3))
    return fit.state.objective + table.rows.log_jacobian


def by_bic(X, seed):
    fits = [GaussianMixture(K, random_state=seed).fit(X) for K in range(1, 10)]
    return min(fits, key=lambda fit: fit.bic(X))


def measure(X, labels, kind, seed):
    K, known = labels.max() + 1, labels >= 0

    def score(found):
        return adjusted_rand_score(labels[known], found[known])

    given = CopulaMixture(K, random_state=seed).fit(X)
    chosen = CopulaMixture(random_state=seed).fit(X)
    peak = max(chosen.elbo_by_k_, key=chosen.elbo_by_k_.get)
    unjoined = (
        chosen if peak == chosen.n_components_ else CopulaMixture(peak, random_state=seed).fit(X)
    )
    row = {
        "sklearn": score(GaussianMixture(K, random_state=seed).fit_predict(X)),
        "sklearn 10 starts": score(GaussianMixture(K, n_init=10, random_state=seed).fit_predict(X)),
        "VB": score(VariationalMixture(K, random_state=seed).fit_predict(X)),
        "CVB": score(given.labels_),
        "CVB, K unknown": score(chosen.labels_),
        "at the bound's K": score(unjoined.labels_),
        "K found": chosen.n_components_,
    }
    if kind == "many":
        return row | {"bound gap": given.elbo_ - bound_from_labels(X, labels, given)}
    holed = np.where(np.random.default_rng(seed).random(X.shape) < 0.2, np.nan, X)
    mean_filled = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    return row | {
        "sklearn by BIC": score(by_bic(X, seed).predict(X)),
        "20% missing": score(CopulaMixture(K, random_state=seed).fit_predict(holed)),
        "mean-filled": score(CopulaMixture(K, random_state=seed).fit_predict(mean_filled)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    peers = pd.read_csv(arguments.folder / "peers.csv")
    for kind in ("real", "many"):
        lines, scores = {}, []
        for name in peers.dataset[peers.kind == kind]:
            frame = pd.read_csv(arguments.folder / f"{name}.csv.gz")
            labels = pd.factorize(frame.pop("label"))[0]
            X = frame.to_numpy(float)
            runs = pd.DataFrame(measure(X, labels, kind, seed) for seed in range(arguments.seeds))
            line = {"K": labels.max() + 1, "K found": " ".join(map(str, runs.pop("K found")))}
            if kind == "many":
                line["worst bound gap"] = f"{runs.pop('bound gap').min():+.1f}"
            scores.append(runs.mean())
            lines[name] = line | scores[-1].map("{:.3f}".format).to_dict()
        lines["mean"] = pd.DataFrame(scores).mean().map("{:.3f}".format).to_dict()
        print(pd.DataFrame.from_dict(lines, orient="index", dtype=object).fillna("").to_string())


if __name__ == "__main__":
    main()
