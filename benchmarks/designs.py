"""Default fits of tables of design variables: python benchmarks/designs.py [ROWS COLUMNS]

A design's settings are balanced and unrelated by construction, so they hold no clusters, and very
many partitions fit about equally well. Each kind is fitted alone, and beside three responses that
follow its first factors. Where runs are repeated and the responses tell the repeats apart, each run
is a tight cluster of its own. Those fits are the slow ones.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

from copulavb import CopulaMixture


def _balanced(N, levels, rng):
    """Each column has each of its levels equally often."""
    return np.column_stack([rng.permutation(N) % count for count in levels])


def _fraction(N, D, base, rng):
    """A regular fractional factorial, repeated: each factor is a sum of a few basic ones."""
    basic = int(np.ceil(np.log(2 * D) / np.log(base)))
    words = np.indices([base] * basic).reshape(basic, -1).T
    first = words[np.arange(len(words)), (words > 0).argmax(1)]
    return np.resize(words, (N, basic)) @ rng.permutation(words[first == 1])[:D].T % base


def _one_hot(N, D, rng, dropped):
    levels = rng.integers(3, 9, D)
    factors = _balanced(N, levels, rng).T
    return np.hstack([np.eye(n)[f, dropped:] for n, f in zip(levels, factors, strict=True)])[:, :D]


def _settings(N, D, rng):
    """Such as 150, 175 or 200 degrees."""
    steps = rng.choice([0.1, 0.5, 5, 25], D)
    return steps * (rng.integers(1, 9, D) + _balanced(N, rng.integers(2, 7, D), rng))


def _replicated(N, D, rng):
    """Factors of two and of three levels, in runs that are each made twelve times."""
    return np.resize(_balanced(-(-N // 12), np.resize([2, 3], D), rng), (N, D))


def _screening(N, D, rng):
    """Pairs of mirrored runs, with one factor at its centre in each."""
    half = rng.choice([-1, 1], (D, D)) * (1 - np.eye(D))
    return np.resize(np.vstack([half, -half, np.zeros(D)]), (N, D))


def _box_behnken(N, D, rng):
    """All but four factors are at their centres."""
    return rng.permuted(rng.choice([-1, 1], (N, D)) * (np.arange(D) < 4), axis=1)


KINDS = {
    "0/1": lambda N, D, rng: _balanced(N, [2] * D, rng),
    "-1/0/+1": lambda N, D, rng: _balanced(N, [3] * D, rng) - 1,
    "fraction, 2 levels": lambda N, D, rng: 2 * _fraction(N, D, 2, rng) - 1,
    "fraction, 3 levels": lambda N, D, rng: _fraction(N, D, 3, rng) - 1,
    "one-hot": lambda N, D, rng: _one_hot(N, D, rng, 0),
    "dummies": lambda N, D, rng: _one_hot(N, D, rng, 1),
    "settings": _settings,
    "replicated": _replicated,
    "screening": _screening,
    "Box-Behnken": _box_behnken,
}


def design(kind, N, D, responses=0, seed=0):
    """N runs of D design variables, and then the responses."""
    rng = np.random.default_rng(seed)
    X = KINDS[kind](N, D, rng).astype(float)
    effects = X[:, :6] / X[:, :6].std(0) @ rng.normal(size=(6, responses))
    return np.c_[X, effects + rng.normal(size=(N, responses))]


def timed(kind, N, D, responses):
    X, began = design(kind, N, D, responses), time.perf_counter()
    K = CopulaMixture(random_state=0).fit(X).n_components_
    return {"kind": kind, "responses": responses, "K": K, "s": time.perf_counter() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=1000)
    parser.add_argument("columns", type=int, nargs="?", default=80)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [(kind, responses) for kind in KINDS for responses in (0, 3)]
    for kind, responses in cases:  # to compile
        timed(kind, 30, options.columns, responses)
    lines = [timed(kind, options.rows, options.columns, responses) for kind, responses in cases]
    print(pd.DataFrame(lines).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
