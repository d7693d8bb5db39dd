"""A default fit's time on the numeric real tables, K unknown: python benchmarks/everyday.py DATA

We get every core, and `GaussianMixture`'s loop over K = 1 to 9 with BIC gets whichever of one
thread and every core is faster. Both are warm, and take the faster of two runs. With --rscript,
our processor time on one thread is also set against `Mclust`'s. That has a limit, and a table on
which it runs out counts as if it had just finished. One on which it fails is left out.
"""

import argparse
import warnings
from pathlib import Path
from time import perf_counter, process_time

import corpus
import numpy as np
import pandas as pd
from fair import at_its_best
from tables import Task, gaussian_mixture, mclust

from copulavb import CopulaMixture


def ours(frame, clock, n_jobs=None):
    began = clock()
    CopulaMixture(random_state=0, n_jobs=n_jobs).fit(frame)
    return clock() - began


def times(source, options):
    frame, _ = source.read()
    task = Task(frame, "numeric", 0, False, 0, options)
    line = {"rows": len(frame), "columns": frame.shape[1]}
    line["ours"] = min(ours(frame, perf_counter) for _ in range(2))
    line["scikit-learn"] = min(at_its_best(lambda: gaussian_mixture(task)[2]) for _ in range(2))
    line["times scikit-learn"] = line["scikit-learn"] / line["ours"]
    if options.rscript:
        line["ours, one thread"] = ours(frame, process_time, 1)
        try:
            line["Mclust"] = mclust(task)[1]
        except TimeoutError:
            line["Mclust"] = options.limit
        except RuntimeError:
            line["Mclust"] = np.nan
        line["times Mclust"] = line["Mclust"] / line["ours, one thread"]
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rscript", help="the path of one that has mclust")
    parser.add_argument("--limit", type=float, default=60, help="seconds for a peer's fit")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sources = [source for source in corpus.real(options.data) if source.kind == "numeric"]
    table = pd.DataFrame({source.name: times(source, options) for source in sources}).T
    print(table.sort_values("times scikit-learn").round(3).to_string())
    both = table.iloc[:, 2:]
    summary = both.quantile([0, 0.1, 0.5, 0.9, 1]).T.assign(geometric=np.exp(np.log(both).mean()))
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
