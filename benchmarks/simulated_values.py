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


def one_failing(r):
    """No clusters. Each measurement or count fails now and then, and is written as 0."""
    shape = _size(r, 400, 2500), r.integers(3, 7)
    X = r.poisson(r.uniform(6, 15), shape) if r.random() < 0.5 else r.normal(50, 8, shape)
    return X * (r.random(shape) > r.uniform(0.15, 0.35)), np.zeros(len(X), int)


def one_of_items(r):
    """No clusters. Yes or no to unrelated items, so few that whole rows recur."""
    n, D = _size(r, 200, 6000), r.integers(4, 16)
    chances = r.uniform(0.1, 0.6, D if r.random() < 0.5 else 1)
    return (r.random((n, D)) < chances) * 1, np.zeros(n, int)


def machines(r):
    """One to three machines, each on or off by itself, beside steady readings."""
    M, n = r.choice([1, 2, 2, 2, 3]), _size(r, 400, 2500)
    on = r.random((n, M)) < 0.5 + r.uniform(-0.3, 0.3, M) / M
    levels = np.exp(r.uniform(3, 8, M)) * r.normal(1, r.uniform(0.02, 0.1, M), (n, M))
    return np.c_[on * levels, r.normal(size=(n, r.integers(1, 3)))], on @ 2 ** np.arange(M)


def sizes(r):
    """Clusters beside unrelated columns of a few uneven values, such as cylinders or prices."""
    X, y = _blobs(r, 4.5, 8, (100, 500))
    for _ in range(r.integers(1, 3)):
        steps = r.choice([1, 1, 1, 2, 2, 5], r.integers(3, 11))
        far = np.append(np.ones(r.integers(3, 6)), r.integers(3, 9))
        values = np.cumsum([steps, far, 2 ** np.arange(len(steps))][r.integers(3)])
        X = np.c_[X, r.choice(values, len(y), p=r.dirichlet(np.full(len(values), 4)))]
    return X, y


def cytometry(r):
    """Types of cell, each a marker or a few from another, over a background that is often 0."""
    K, D, n = r.integers(3, 7), r.integers(8, 12), _size(r, 1800, 4000)
    y, expressed = _labels(r, K, n), np.tile(r.random(D) < 0.2, (K, 1))
    markers = np.array_split(r.permutation(D), K - 1)
    for k in range(1, K):
        expressed[k] = expressed[r.integers(k)]
        expressed[k, markers[k - 1][: r.integers(1, 4)]] ^= True
    levels = expressed * np.exp(r.uniform(3.8, 5, D) + r.normal(0, 0.25, (K, D)))
    ions = levels[y] * r.lognormal(0, r.uniform(0.5, 0.8), (n, D))
    ions += (r.random((n, D)) < r.uniform(0.25, 0.55)) * r.exponential(r.uniform(4, 10), (n, D))
    noisy = ions + r.normal(0, r.uniform(1, 4), (n, D))
    return np.where(ions > 0, noisy, -r.random((n, D)) * (r.random() < 0.7)), y


FAMILIES = {
    f.__name__: f for f in (coded, one_coded, one_failing, one_of_items, machines, sizes, cytometry)
}
