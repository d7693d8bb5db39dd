"""The tables on which speed is measured."""

import numpy as np


def clusters(N, D, shares, seed=0, apart=2.0):
    """Rows and labels. Means have standard deviation `apart`; covariances are full, and near I."""
    K, rng = len(shares), np.random.default_rng(seed)
    means = apart * rng.standard_normal((K, D))
    shapes = np.eye(D) + rng.standard_normal((K, D, D)) * 0.5 / np.sqrt(D)
    labels = rng.choice(K, N, p=np.divide(shares, np.sum(shares)))
    X = rng.standard_normal((N, D))
    for k in range(K):
        X[labels == k] = means[k] + X[labels == k] @ shapes[k]
    return X, labels
