"""Seeded tables, and the seeded fit, that the tests of hard cases share."""

import numpy as np
import pandas as pd

from copulavb import CopulaMixture


def fit(X, K="auto", seed=0, **keywords):
    return CopulaMixture(K, random_state=seed).fit(X, **keywords)


def gaussians(weights, means, deviations, n, seed=0):
    rng = np.random.default_rng(seed)
    means = np.array(means, float).reshape(len(weights), -1)
    y = rng.choice(len(weights), n, p=np.array(weights) / sum(weights))
    return means[y] + rng.normal(size=(n, means.shape[1])) * np.array(deviations)[y, None], y


def yes_no(seed, chances, shares, n):
    """An exact latent class model: yes/no answers, independent within a class."""
    rng = np.random.default_rng(seed)
    z = rng.choice(len(shares), n, p=shares)
    chances = np.array(chances)
    answers = rng.random((n, chances.shape[1])) < chances[z]
    return pd.DataFrame(answers.astype(int)).add_prefix("q"), z
