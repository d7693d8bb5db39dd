"""More families of simulated tables, as in simulated.py: values that recur too often."""

import numpy as np
from simulated import _labels, _means
from simulated_untidy import _blobs, _size


def _with_codes(r, K):
    D, y = r.integers(3, 13), _labels(r, K, _size(r, 400, 2000))
    X = r.normal(size=(len(y), D)) + (_means(r, K, D, r.uniform(4.5, 8))[y] if K > 1 else 0)
    X = (X - X.mean(0)) / X.std(0)
    if r.random() < 0.6:
        X = 1 + np.digitize(X, np.linspace(-1.2, 1.2, r.integers(3, 5)))
        codes = [[7, 8, 9], [8, 9], [9], [-1], [-2, -1], [98], [7, 9], [-9, -8]][r.integers(8)]
    else:
        X = (50 + r.uniform(5, 10) * X).round(r.integers(2))
        codes = [[0], [-1], [99], [98, 99]][r.integers(4)]
    return np.where(r.random(X.shape) < r.uniform(0.02, 0.15), r.choice(codes, X.shape), X), y


def coded(r):
    """Ratings or measurements, with one to three codes for "no answer" strewn among them."""
    return _with_codes(r, r.integers(2, 5))


def one_coded(r):
    """The same without clusters."""
    return _with_codes(r, 1)


def machines(r):
    """One to three machines, each on or off by itself, beside steady readings."""
    M, n = r.choice([1, 2, 2, 2, 3]), _size(r, 400, 2500)
    on = r.random((n, M)) < r.uniform(0.35, 0.65, M)
    levels = np.exp(r.uniform(3, 8, M)) * r.normal(1, r.uniform(0.02, 0.1, M), (n, M))
    return np.c_[on * levels, r.normal(size=(n, r.integers(1, 3)))], on @ 2 ** np.arange(M)


def sizes(r):
    """Clusters beside unrelated columns of a few uneven values, such as cylinders or prices."""
    X, y = _blobs(r, 4.5, 8, (100, 500))
    for _ in range(r.integers(1, 3)):
        values = np.cumsum(r.choice([1, 1, 1, 2, 2, 5], r.integers(3, 11)))
        X = np.c_[X, r.choice(values, len(y), p=r.dirichlet(np.full(len(values), 4)))]
    return X, y


def cytometry(r):
    """Types of cell that express some markers, over a background that is often no ions at all."""
    K, D, n = r.integers(3, 8), r.integers(7, 13), _size(r, 2000, 5000)
    y = _labels(r, K, n)
    expressed = r.permutation(np.unique(r.random((40, D)) < 0.3, axis=0))[:K]
    ions = (expressed * np.exp(r.uniform(3, 5.5, (K, D))))[y]
    ions *= r.lognormal(0, r.uniform(0.4, 0.8), (n, D))
    ions += (r.random((n, D)) < r.uniform(0.2, 0.6)) * r.exponential(r.uniform(2, 9), (n, D))
    noisy = ions + r.normal(0, r.uniform(0, 3), (n, D))
    return np.where(ions > 0, noisy, -r.random((n, D)) * (r.random() < 0.7)), y


FAMILIES = {f.__name__: f for f in (coded, one_coded, machines, sizes, cytometry)}
