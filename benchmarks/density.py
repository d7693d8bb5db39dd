"""Density and outliers beside scikit-learn's: python benchmarks/density.py DATA

On each real table's columns of numbers, up to --rows complete rows are parted at random: 70% to
fit, and the rest to score. The detection of a withheld class is a second fit, without the class
whose size is the median, on the tables with three classes or more. The peers get standardised
columns. The report is Markdown.
"""

import argparse
import warnings
from pathlib import Path

import corpus
import numpy as np
import pandas as pd
from choice import each, show
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture

from copulavb import CopulaMixture

WIDE, MOST_FULL = 50, 200  # columns


def by_bic(Z):
    """Of K = 1 to 9 and all covariance types. Past 200 columns, whole matrices take too long."""
    kinds = ["diag", "spherical", *(["full", "tied"] if Z.shape[1] <= MOST_FULL else [])]
    models = (
        GaussianMixture(K, covariance_type=c, random_state=0) for K in range(1, 10) for c in kinds
    )
    return min((model.fit(Z) for model in models), key=lambda model: model.bic(Z))


def scorers(train):
    """For each method, a function from rows to their scores."""
    centre, scale = train.mean(0), train.std(0)
    Z = (train - centre) / scale
    mixture, forest, shrunk = by_bic(Z), IsolationForest(random_state=0).fit(Z), LedoitWolf().fit(Z)
    constant = np.linalg.slogdet(shrunk.covariance_ * 2 * np.pi)[1]

    def standardised(score):
        return lambda X: score((X - centre) / scale) - np.log(scale).sum()

    return {
        "copulavb": CopulaMixture(random_state=0, n_jobs=1).fit(train).score_samples,
        "GaussianMixture": standardised(mixture.score_samples),
        "Ledoit-Wolf": standardised(
            lambda Z: -(((Z @ shrunk.precision_) * Z).sum(1) + constant) / 2
        ),
        "IsolationForest": standardised(forest.score_samples),
    }


def dequantised(X, rng):
    """Tied values are spread over a typical gap, or a density could gain on them without limit."""
    X = X.copy()
    for x in X.T:
        values, places = np.unique(x, return_inverse=True)
        gap = np.median(np.diff(values))
        x += (np.bincount(places)[places] > 1) * gap * rng.uniform(-0.5, 0.5, len(x))
    return X


def measure(source, most_rows):
    warnings.simplefilter("ignore")
    (frame, truth), rng = source.read(), np.random.default_rng(0)
    frame = frame.select_dtypes("number")
    frame = frame.loc[:, (frame.nunique() > 2) & (frame.isna().mean() < 0.2)]
    rows = rng.permutation(np.flatnonzero(frame.notna().all(axis=1) & (truth >= 0)))[:most_rows]
    X, y, fitted = frame.to_numpy(float)[rows], truth[rows], np.arange(len(rows)) < 0.7 * len(rows)
    if X.shape[1] < 2:
        return []
    found, about = [], (source.name, "Over 50 columns" if X.shape[1] > WIDE else "Up to 50 columns")
    Y = dequantised(X[:, X[fitted].std(0) > 0], rng)
    for method, score in list(scorers(Y[fitted]).items())[:3]:
        found.append((*about, "density", method, score(Y[~fitted]).mean() / Y.shape[1]))
    sizes = pd.Series(y).value_counts()
    if len(sizes) > 2:
        withheld = y == sizes.index[len(sizes) // 2]
        fitted &= ~withheld
        Y = X[:, X[fitted].std(0) > 0]
        for method, score in scorers(Y[fitted]).items():
            area = roc_auc_score(withheld[~fitted], -score(Y[~fitted]))
            found.append((*about, "detection", method, area))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--each", action="store_true", help="also print each table's figures")
    options = parser.parse_args()
    results = each(measure, [(source, options.rows) for source in corpus.real(options.data)])
    columns = ["table", "width", "task", "method", "value"]
    results = pd.DataFrame([row for rows in results for row in rows], columns=columns)
    for task, title in (("density", "Nats a cell"), ("detection", "Area under the ROC curve")):
        table = results[results.task == task].pivot(
            index=columns[:2], columns="method", values="value"
        )
        lead = table.drop(columns="copulavb").rsub(table.copulavb, axis=0).groupby("width")
        if options.each:
            show(f"{title}, by table", table.droplevel(1))
        if task == "detection":
            show(f"{title}: mean", table.groupby("width").mean())
        show(f"{title}: copulavb's median lead", lead.median())
        ahead = lead.agg(lambda x: (x > 0).sum()).assign(tables=lead.size())
        show(f"{title}: tables on which it is ahead", ahead, ".0f")


if __name__ == "__main__":
    main()
