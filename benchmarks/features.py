"""The time of every feature, through every interface: python benchmarks/features.py [ROWS...]

Most tables have 8 columns and 6 clusters. The yardstick is one default `GaussianMixture(6)` fit on
the plain table, on one thread or two, whichever is faster. A job that is too slow for all the rows
takes fewer, which `rows` shows. `silent` is the longest time without a report of progress.
Everything is compiled before it is timed. The command's times include starting Python.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import anndata
import cells
import dask.array as da
import numpy as np
import pandas as pd
from designs import design
from fair import at_its_best
from PIL import Image
from scipy import sparse
from sklearn.mixture import GaussianMixture
from synthetic import clusters

import copulavb
from copulavb import CopulaMixture, EMMixture, RegressionMixture, VariationalMixture
from copulavb.io.source import ReadOptions
from copulavb.io.table import open_table

K, D, VISITS = 6, 8, 5
COMMAND = Path(sys.executable).with_name("copulavb")


class Tables:
    """The same N rows in many guises. From them, each group yields jobs: name, rows, function."""

    def __init__(self, N, folder):
        self.N, self.folder, self.rng = N, folder, np.random.default_rng(1)
        self.X, self.labels = X, labels = clusters(N, D, np.ones(K), seed=11)
        self.gaps = np.where(self.rng.random(X.shape) < 0.1, np.nan, X)
        self.amounts, self.ratings = np.exp(X / 2), (X / 2).round().clip(-2, 2)
        self.text = pd.DataFrame(np.array([*"abcde"])[self.ratings.astype(int) + 2]).add_prefix("q")
        self.counts = self.rng.poisson(np.exp(X / 3))
        self.covariates = self.rng.normal(size=(N, 2)) + labels[:, None] / 3
        self.errors = self.rng.uniform(0.1, 1, X.shape)
        self.noisy = self.rng.normal(X, self.errors)
        self.groups = self.rng.integers(4, size=N)
        self.known = np.where(self.rng.random(N) < 0.02, labels, -1)
        self.bands = np.argsort(labels, kind="stable")  # an order in which neighbours are alike
        self.subjects = self.bands.argsort() // VISITS
        self.visit = self.bands.argsort()[:, None] % VISITS
        self.repeated = X[self.bands[VISITS * self.subjects]] + self.rng.normal(size=X.shape)
        level = self.rng.normal(size=N)[self.subjects]
        self.response = (labels % 3 - 1) * 2 * self.visit[:, 0] + level + self.rng.normal(size=N)

    def few(self, most):
        return min(self.N, most)


def fit(X, k=K, options=None, **given):
    return CopulaMixture(k, random_state=0, **options or {}).fit(X, **given)


def command(*words):
    subprocess.run([COMMAND, *map(str, words)], check=True, capture_output=True)


def columns(t):
    """Fits of each kind of table."""
    N, X = t.N, t.X
    yield "fit, K given", N, partial(fit, X)
    yield "fit, K unknown", N, partial(fit, X, "auto")
    yield "fit, by the bound", N, partial(fit, X, K, {"selection": "bound"})
    for name in ("amounts", "ratings", "text", "gaps"):
        yield f"fit, {name}", N, partial(fit, getattr(t, name))
    yield "fit, tails", N, partial(fit, X + t.rng.standard_t(3, X.shape) / 2)
    yield "fit, exact zeros", N, partial(fit, t.amounts * (t.rng.random(X.shape) < 0.7))
    yield "fit, counts", N, partial(fit, t.counts, K, {"margins": dict.fromkeys(range(D), "count")})
    yield "fit, Dask", N, lambda: fit(da.from_array(X, max(N // 8, 1000))).labels_.compute()
    yield "fit, AnnData", N, lambda: copulavb.tl.cluster(anndata.AnnData(X), K, random_state=0)


def wide(t):
    n = t.few(20_000)
    rates = np.exp(t.X[:n] @ t.rng.normal(size=(D, 500)) / 12 - 2)
    yield "fit, sparse, 500 columns", n, partial(fit, sparse.csr_array(t.rng.poisson(rates)))
    n = min(t.N // 4, 5000)
    for kind in ("one-hot", "settings", "fraction, 2 levels", "replicated"):
        rows = min(n, 2000) if kind == "replicated" else n
        yield f"fit, design of 80, {kind}", rows, partial(fit, design(kind, rows, 80, 3), "auto")
    genes, model = cells.counts(n)[0], CopulaMixture(random_state=0)
    yield "fit, 15,000 genes", n, partial(model.fit, genes)
    yield "save, 15,000 genes", n, partial(model.save, t.folder / "genes.json")
    yield "load, 15,000 genes", n, partial(copulavb.load, t.folder / "genes.json")
    yield "score_samples, 15,000 genes", n, partial(model.score_samples, genes)


def sides(t):
    """Fits of rows that come with something more."""
    N, X = t.N, t.X
    yield "fit, weights", N, partial(fit, X, sample_weight=t.rng.lognormal(1, 0.5, N))
    yield "fit, known labels", N, partial(fit, X, known=t.known)
    yield "fit, covariates", N, partial(fit, X, covariates=t.covariates)
    yield "fit, subjects", N, partial(fit, t.repeated, subjects=t.subjects)
    yield "fit, groups", N, partial(fit, X + t.groups[:, None] / 2, groups=t.groups)
    n = t.few(20_000)
    yield "fit, errors", n, partial(fit, t.noisy[:n], errors=t.errors[:n])
    yield "fit, neighbours in features", n, partial(fit, X[:n], K, {"neighbors": "features"})
    X, xy = X[t.bands], np.c_[np.divmod(np.arange(N), int(N**0.5))]
    series, few = CopulaMixture(K, random_state=0), slice(None, None, -(-N // 20_000))
    yield "fit, chain", N, partial(series.fit, X, coords=np.arange(N))
    yield "predict, chain, causal", N, partial(series.predict, X, coords=np.arange(N), causal=True)
    yield "score, chain", N, partial(series.score, X, coords=np.arange(N))
    yield "sample, chain", N, partial(series.sample, N, coords=np.arange(N))
    yield "fit, graph", N, partial(fit, X, coords=xy)
    yield "fit, field", len(X[few]), partial(fit, X[few], K, {"copula": "field"}, coords=xy[few])


def uses(t):
    """Of a fitted model. What is worked out on first use is paid for by the first job to ask."""
    N, X, model = t.N, t.amounts, fit(t.amounts, K, {"warm_start": True})
    yield "predict", N, partial(model.predict, X)
    yield "predict_proba", N, partial(model.predict_proba, X)
    yield "sample", N, partial(model.sample, N)
    yield "score_samples", N, partial(model.score_samples, X)
    yield "is_outlier", N, partial(model.is_outlier, X)
    yield "is_outlier, share", N, partial(model.is_outlier, X, share=0.01)
    yield "impute", N, partial(model.impute, np.exp(t.gaps / 2))
    yield "describe", N, partial(copulavb.describe, pd.DataFrame(X), model.labels_)
    yield "parameters", N, model.parameters
    yield "outcomes", N, partial(model.outcomes, X, t.covariates)
    yield "stability_", N, lambda: model.stability_
    yield "alternatives_", N, lambda: model.alternatives_
    path = t.folder / "model.json"
    yield "save and load", N, lambda: (model.save(path), copulavb.load(path))
    yield "warm refit and changes_", N, lambda: model.fit(X[t.labels > 0]).changes_
    stream, batches = CopulaMixture(K, random_state=0), np.array_split(t.X, 5)
    yield "partial_fit, 5 batches", N, lambda: [stream.partial_fit(batch) for batch in batches]


def likelihoods(t):
    """Plain VB, maximum likelihood, and what a paper reports."""
    N, X, em = t.N, t.X, partial(EMMixture, K, random_state=0)
    yield "VariationalMixture", N, partial(VariationalMixture(K, random_state=0).fit, X)
    yield "EMMixture", N, partial(em().fit, X)
    yield "EMMixture, VEV", N, partial(em(covariance_type="VEV").fit, X)
    n, classes, predicted = t.few(20_000), em(), em()
    yield "EMMixture, classes", N, partial(classes.fit, t.text)
    yield "parameters, classes", N, classes.parameters
    yield "bivariate_residuals", N, partial(classes.bivariate_residuals, t.text)
    yield "EMMixture, covariates", N, partial(predicted.fit, X, covariates=t.covariates)
    yield "parameters, covariates", N, predicted.parameters
    tied = em(covariance_type="tied")
    yield "EMMixture, subjects", N, partial(tied.fit, t.repeated, subjects=t.subjects)
    poisson = em(margins=dict.fromkeys(range(D), "count"))
    yield "EMMixture, counts", n, partial(poisson.fit, t.counts[:n])
    yield "EMMixture, errors", n, partial(em().fit, t.noisy[:n], errors=t.errors[:n])
    table = partial(copulavb.fit_table, random_state=0)
    yield "fit_table, 1-6", N, partial(table, X, range(1, 7))
    yield "fit_table, 1-6, classes", n, partial(table, t.text[:n], range(1, 7))
    yield "fit_table, 2-3, 19 replicates", n, partial(table, t.text[:n], [2, 3], bootstrap=19)


def regressions(t):
    N, x, y, ids = t.N, t.visit, t.response, t.subjects
    yield "RegressionMixture, K given", N, partial(RegressionMixture(3, random_state=0).fit, x, y)
    yield "RegressionMixture, K unknown", N, partial(RegressionMixture(random_state=0).fit, x, y)
    growth = RegressionMixture(random_effects=["intercept", 0], random_state=0)
    yield "growth mixture, K unknown", N, partial(growth.fit, x, y, subjects=ids)
    yield "growth mixture, parameters", N, growth.parameters
    yield "growth mixture, predict", N, partial(growth.predict, x, y, subjects=ids)
    yield "growth mixture, curves", N, partial(growth.curves, x)


def commands(t):
    N, n, out = t.N, t.few(20_000), t.folder / "out"
    table, gaps, study = (t.folder / f"{name}.csv" for name in ("table", "gaps", "study"))
    frame = pd.DataFrame(t.X).add_prefix("x").round(5)
    frame.to_csv(table, index=False)
    frame.mask(np.isnan(t.gaps)).to_csv(gaps, index=False)
    more = {"age": t.covariates[:, 0], "id": t.subjects, "visit": t.visit[:, 0], "y": t.response}
    frame.assign(**more)[t.subjects % (N // n) == 0].to_csv(study, index=False)
    related = "--covariates", "age", "--outcomes", "y", "--ignore", "id,visit", "--out", out / "a"
    growth = "--response", "y", "--columns", "visit", "--subjects", "id", "--out", out / "b"
    for name, rows, *words in (
        ("fit", N, "fit", table, "-k", K),
        ("fit --out", N, "fit", table, "-k", K, "--out", out),
        ("fit, two files, --from", 2 * N, "fit", table, gaps, "-k", K, "--from", out),
        ("fit, covariates, outcomes", n, "fit", study, "-k", K, *related),
        ("fit, growth model", n, "fit", study, "-k", 3, *growth),
        ("predict --outlier-share", N, "predict", out, table, "--outlier-share", 0.01),
        ("impute", N, "impute", out, gaps),
        ("sample", N, "sample", out, "-n", N),
        ("table", N, "table", table),
        ("compare", n, "compare", study, "-k", K, "--runs", 2, "--columns", ",".join(frame)),
    ):
        yield f"command: {name}", rows, partial(command, *words)
    side = int(N**0.5)
    pixels = (128 + 12 * t.X[t.bands[: side**2], :3]).clip(0, 255).astype("u1")
    Image.fromarray(pixels.reshape(side, side, 3)).save(picture := t.folder / "picture.png")
    yield "command: fit, picture", side**2, partial(command, "fit", picture, "-k", K)


def formats(t):
    """The command's reader, without the fit or the start of Python."""
    frame = pd.DataFrame(t.X).add_prefix("x").round(5)
    writers = {
        "csv": lambda rows, path: rows.to_csv(path, index=False),
        "parquet": pd.DataFrame.to_parquet,
        "npy": lambda rows, path: np.save(path, rows),
        "h5ad": lambda rows, path: anndata.AnnData(rows.to_numpy()).write_h5ad(path),
        "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    }
    if find_spec("pyreadstat"):
        from pyreadstat import write_dta, write_sav

        writers |= {"sav": write_sav, "dta": write_dta}
    if find_spec("flowio"):
        writers["fcs"] = _write_fcs
    for suffix, write in writers.items():
        rows, path = frame[: 20_000 if suffix == "xlsx" else None], t.folder / f"read.{suffix}"
        write(rows, path)
        yield f"read .{suffix}", len(rows), partial(_read, path)


def _read(path):
    with open_table(path, ReadOptions()) as table:
        table.numbers(table.columns)


def _write_fcs(rows, path):
    from flowio import create_fcs

    with path.open("wb") as file:
        create_fcs(file, rows.to_numpy().ravel(), list(rows))


GROUPS = columns, wide, sides, uses, likelihoods, regressions, commands, formats


def timed(job):
    """Its seconds, and the most of them between two reports."""
    moments, logger = [time.perf_counter()], logging.getLogger("copulavb")
    logger.setLevel(logging.INFO)
    logger.filters = [lambda record: moments.append(time.perf_counter())]
    job()
    moments.append(time.perf_counter())
    return moments[-1] - moments[0], np.diff(moments).max()


def measured(N, groups):
    """Yield a line for each job, as it ends."""
    with tempfile.TemporaryDirectory() as folder:
        tables = Tables(N, Path(folder))
        yardstick = partial(GaussianMixture(K, random_state=0).fit, tables.X)
        unit, _ = at_its_best(partial(timed, yardstick))
        yield f"{'':38}{'rows':>9}{'s':>8}{'yardsticks':>12}{'silent':>8}"
        yield f"{'yardstick':38}{N:9,}{unit:8.2f}"
        for name, rows, job in (job for group in groups for job in group(tables)):
            seconds, silent = timed(job)
            ratio = f"{seconds / unit:.2f}" * (rows == N)
            unheard = name.startswith("command")  # its reports stay in its own process
            line = f"{name:38}{rows:9,}{seconds:8.2f}{ratio:>12}"
            yield line if unheard else f"{line}{silent:8.2f}"


def main():
    named = {group.__name__: group for group in GROUPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[2000, 200_000])
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    options = parser.parse_args()
    groups = [named[name] for name in options.only]
    warnings.simplefilter("ignore")
    list(measured(1000, [group for group in groups if group is not commands]))
    for N in options.rows:
        for line in measured(N, groups):
            print(line, flush=True)


if __name__ == "__main__":
    main()
