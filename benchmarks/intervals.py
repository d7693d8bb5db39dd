"""How often the 95% credible intervals hold the truth: python benchmarks/intervals.py

Each table has 1,000 rows from three Gaussians in two columns, with weights 0.5, 0.3 and 0.2, and
means on a triangle whose side is given in standard deviations.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from copulavb import CopulaMixture

WEIGHTS = np.array([0.5, 0.3, 0.2])
TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
CASES = {
    "side 8": {"side": 8},
    "side 4": {"side": 4},
    "side 3": {"side": 3},
    "side 2.5": {"side": 2.5},
    "side 4, 100 rows": {"side": 4, "N": 100},
    "side 4, Student-t with df 4": {"side": 4, "df": 4},
    "side 4, 20% of cells missing": {"side": 4, "missing": 0.2},
}


def coverage(seed, side, N=1000, df=None, missing=0.0):
    rng, means = np.random.default_rng(seed), side * TRIANGLE
    noise = rng.standard_normal((N, 2)) / (np.sqrt(rng.chisquare(df, (N, 1)) / df) if df else 1)
    X = means[rng.choice(3, N, p=WEIGHTS)] + noise
    X[rng.random(X.shape) < missing] = np.nan
    model = CopulaMixture(3, random_state=seed).fit(X)
    order = linear_sum_assignment(cdist(means, model.means_))[1]
    found = model.credible_intervals(0.95)
    return {
        name: np.mean((ends[order, ..., 0] <= truth) & (truth <= ends[order, ..., 1]))
        for name, ends, truth in (
            ("weights", found.weights, WEIGHTS),
            ("means", found.means, means),
        )
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    seeds = range(parser.parse_args().runs)
    warnings.simplefilter("ignore")
    lines = {
        n: pd.DataFrame(coverage(s, **case) for s in seeds).mean() for n, case in CASES.items()
    }
    print(pd.DataFrame(lines).T.round(2).to_string())


if __name__ == "__main__":
    main()
