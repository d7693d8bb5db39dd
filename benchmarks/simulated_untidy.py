"""More families of simulated tables, as in simulated.py: what everyday tables add to clusters."""

import numpy as np
import pandas as pd
from simulated import _labels, _means, _turn


def _size(r, low, high):
    return int(np.exp(r.uniform(np.log(low), np.log(high))))


def _blobs(r, low=4.5, high=12, rows=(30, 600)):
    K, D = r.integers(2, 6), r.integers(1, 7)
    y = _labels(r, K, K * _size(r, *rows))
    return _means(r, K, D, np.exp(r.uniform(np.log(low), np.log(high))))[y] + r.normal(
        size=(len(y), D)
    ), y


def separate(r):
    """Round clusters, some very far from the rest, beside noise. A third are rounded."""
    K, D = r.integers(2, 9), r.integers(1, 7)
    y = _labels(r, K, K * _size(r, 12, 500))
    means = _means(r, K, D, r.uniform(6, 14))
    means[0] += 10 ** r.uniform(1.5, 4) * _turn(r, D)[0] * (r.random() < 0.25)
    X = np.c_[means[y], np.zeros((len(y), r.integers(3)))]
    X += r.normal(size=X.shape)
    return X.round() if r.random() < 0.3 else X, y


def many(r):
    """Twelve to eighty clusters that hardly overlap."""
    K, D = _size(r, 12, 80), r.choice([2, 2, 3, 5, 8])
    y = _labels(r, K, K * r.integers(30, 80), 20)
    side = int(np.ceil((1.3 * K) ** (1 / D)))
    cells = np.indices((side,) * D).reshape(D, -1).T
    means = (r.permutation(cells)[:K] + r.normal(0, 0.07, (K, D))) * r.uniform(5, 9)
    return means[y] @ _turn(r, D) + r.normal(size=(len(y), D)), y


def peaked(r):
    """A crowd of overlapping clusters, each with a sharp peak or heavy tails."""
    side = r.integers(2, 5)
    y = _labels(r, side**2, side**2 * r.integers(200, 350), 50)
    noise = r.normal(size=(len(y), 2))
    if r.random() < 0.5:
        noise *= np.where(r.random((len(y), 1)) < 0.3, 0.2, 1.1)
    else:
        noise *= np.sqrt(2 / r.chisquare(4, (len(y), 1)))
    row, column = np.divmod(np.arange(side**2), side)
    return np.c_[row + column % 2 / 2, 0.87 * column][y] * r.uniform(2, 3.5) + noise, y


def derived(r):
    """Two or three lengths, and quantities that were computed from them."""
    K, D = r.integers(2, 5), r.integers(2, 4)
    y = _labels(r, K, _size(r, 300, 4000))
    Z = _means(r, K, D, r.uniform(4.5, 7))[y] + r.normal(size=(len(y), D))
    Z += r.uniform(2, 6) - Z.min(0)
    a, b = Z[:, 0], Z[:, -1]
    more = r.permutation([a * b, a / b, np.hypot(a, b), np.sqrt(a * b), a + b])[: r.integers(1, 6)]
    X = np.c_[Z, more.T]
    return X * r.normal(1, 0.002, X.shape), y


def clutter(r):
    """Clusters among stray rows, which have no label."""
    X, y = _blobs(r, 6, 9, (80, 400))
    count = max(int(len(y) * np.exp(r.uniform(np.log(0.002), np.log(0.13)))), 1)
    strays = r.uniform(-1, 1, (count, X.shape[1])) * np.abs(X).max() * 10 ** r.exponential(1.2)
    return np.r_[X, strays], np.r_[y, np.full(count, -1)]


def small_groups(r):
    """One or two large clusters, and up to three small ones far from them."""
    large, small, D = r.integers(1, 3), r.integers(1, 4), r.integers(1, 5)
    n = _size(r, 60, 4000)
    y = np.arange(large + small).repeat([n] * large + list(r.integers(5, 10 + n**0.5, small)))
    widths = np.r_[np.ones(large), r.uniform(0.2, 1, small)]
    means = _means(r, large + small, D, r.uniform(5.5, 10))
    means[-1] += 10 ** r.uniform(1.5, 5) * _turn(r, D)[0] * (r.random() < 0.3)
    return means[y] + widths[y, None] * r.normal(size=(len(y), D)), y


def close(r):
    """Two or three Gaussians with a shallow dip or none between them, yet far likelier than one."""
    K, D, n = r.choice([2, 2, 3]), r.integers(1, 5), _size(r, 800, 6000)
    share = np.exp(r.uniform(np.log(0.01), np.log(0.5)))
    y = (r.random(n) < share).astype(int) if K == 2 else _labels(r, K, n)
    gap = 2.1 - 0.5 * np.log(share if K == 2 else 0.2) + r.uniform(0.1, 0.7) + (share < 0.03)
    axis = np.eye(D)[0] if r.random() < 0.5 else _turn(r, D)[0]
    means = np.outer([0, gap], axis) if K == 2 else _means(r, K, D, gap)
    return means[y] + r.normal(size=(n, D)), y


def on_a_field(r):
    """A small, tight cluster on the flank of a broad population with heavy tails."""
    D, n, share = r.integers(2, 5), _size(r, 1000, 5000), r.uniform(0.03, 0.15)
    y, df = (r.random(n) < share).astype(int), r.uniform(3, 10)
    field = r.normal(size=(n, D)) / np.sqrt(r.chisquare(df, (n, 1)) / df)
    tight = r.uniform(0.7, 2) * _turn(r, D)[0] + r.uniform(0.04, 0.12) * r.normal(size=(n, D))
    return np.where(y[:, None], tight, field), y


def skewed(r):
    """Clusters that are each skewed or have heavy tails."""
    K, D = r.integers(2, 5), r.integers(1, 5)
    y = _labels(r, K, K * _size(r, 100, 1000))
    shape = r.uniform(1.5, 4)
    noise = r.gamma(shape, shape**-0.5, (len(y), D))
    if r.random() < 0.4:
        noise = r.normal(size=noise.shape) / np.sqrt(r.chisquare(3, (len(y), 1)) / 3)
    return _means(r, K, D, r.uniform(6, 10))[y] + noise, y


def _unrelated(r, n):
    """A column that is not Gaussian, and has no clusters."""
    return [
        lambda: r.random(n) < r.uniform(0.1, 0.5),
        lambda: r.integers(r.integers(3, 8), size=n),
        lambda: r.exponential(size=n) * (r.random(n) > r.uniform(0.1, 0.5)),
        lambda: r.random(n),
        lambda: r.poisson(r.uniform(0.3, 3), n),
        lambda: r.lognormal(0, r.uniform(0.5, 1.5), n),
        lambda: r.normal(85, 12, n).clip(0, 100),
        lambda: np.where(
            r.random(n) < 0.5, 5 * r.normal(14, 2, n).round(), r.normal(70, 10, n).round()
        ),
    ][r.integers(8)]().astype(float)


def nuisance(r):
    """Clusters beside unrelated columns: yes or no, codes, amounts with zeros, clipped marks."""
    X, y = _blobs(r, 4.5, 8, (100, 500))
    return np.column_stack([X, *(_unrelated(r, len(y)) for _ in range(r.integers(1, 4)))]), y


def shared_shape(r):
    """Clusters with one long, tilted shape, which lie side by side."""
    K, D = r.integers(2, 4), _size(r, 2, 24)
    y = _labels(r, K, max(_size(r, 300, 3000), 30 * D))
    Z = _means(r, K, D, r.uniform(3.5, 8))[y] + r.normal(size=(len(y), D))
    return Z @ _turn(r, D) * np.exp(r.uniform(0.2, 1.2) * r.normal(size=D)) @ _turn(r, D), y


def mixed(r):
    """Numbers and categories, some of them unrelated. Half of the tables have empty cells."""
    X, y = _blobs(r, 2.5, 6, (60, 400))
    frame = pd.DataFrame(X)
    for c in range(r.integers(1, 8)):
        chances = r.dirichlet(np.full(r.integers(2, 7), 0.5), y.max() + 1)[y * (r.random() < 0.7)]
        frame[f"c{c}"] = [f"v{v}" for v in (chances.cumsum(1) < r.random((len(y), 1))).sum(1)]
    return frame.mask(r.random(frame.shape) < r.uniform(0, 0.2) * (r.random() < 0.5)), y


def few_items(r):
    """Two or three classes that overlap, of unequal size, on four to six yes or no answers."""
    K, D = r.choice([2, 2, 3]), r.integers(4, 7)
    y = _labels(r, K, _size(r, 600, 3000), 3)
    low, gaps = r.uniform(0.03, 0.4, D), r.uniform(0.15, 0.75, (K, D))
    raised = np.c_[np.zeros(D), np.ones(D), np.arange(D) % 2].T[:K]
    return (r.random((len(y), D)) < (low + raised * gaps).clip(0, 0.97)[y]).astype(int), y


def few_genes(r):
    """Twelve to a hundred counts, in rows whose totals vary tenfold."""
    K, D = r.integers(2, 5), _size(r, 12, 100)
    y = _labels(r, K, _size(r, 120, 800))
    rates = r.lognormal(r.uniform(0.5, 2.5), 1, D) * np.exp(
        r.uniform(0.4, 0.9) * r.normal(size=(K, D))
    )
    return r.poisson(rates[y] * r.lognormal(0, r.uniform(0.4, 0.9), (len(y), 1))), y


def wide(r):
    """More than fifty columns, often more than there are rows, with a few shared factors."""
    K, D = r.integers(2, 7), _size(r, 60, 600)
    y = _labels(r, K, K * _size(r, 15, 150))
    means = r.normal(size=(K, D)) * (r.random(D) < r.uniform(0.1, 1))
    means *= r.uniform(7, 16) / np.sqrt(((means[0] - means[1]) ** 2).sum())
    factors = r.normal(size=(len(y), 3)) @ r.normal(size=(3, D)) * r.uniform(0, 0.3)
    return means[y] + factors + r.normal(size=(len(y), D)), y


def one_untidy(r):
    """No clusters, in one column or hundreds, in few rows, or among odd columns."""
    n, kind = _size(r, 20, 4000), r.integers(8)
    Z = r.normal(size=(n, _size(r, 1, 12)))
    if kind == 0:
        D = _size(r, 10, 400)
        Z = r.normal(size=(n, D)) + r.normal(size=(n, 3)) @ r.normal(size=(3, D)) * r.uniform(
            0, 0.7
        )
    elif kind == 1:
        Z = np.column_stack([Z[:, :2], *(_unrelated(r, n) for _ in range(r.integers(1, 5)))])
    elif kind == 2:
        Z = r.integers(r.integers(2, 5), size=(n, r.integers(3, 12)))
        return pd.DataFrame(Z).map("v{}".format), np.zeros(n, int)
    elif kind == 3:
        Z = np.c_[
            Z[:, 0], r.uniform(0.4, 1.2) * Z[:, 0] ** 2 + r.uniform(0.4, 1) * r.normal(size=n)
        ]
    elif kind == 4:
        Z = (
            _unrelated(r, n)[:, None]
            if r.random() < 0.3
            else r.gamma(r.uniform(1, 4), size=Z.shape)
        )
        Z = Z + r.normal(size=Z.shape) if len(np.unique(Z)) < 3 else Z
    elif kind == 5:  # measurements that failed, each by itself, and were written as 0
        Z = r.normal(50, 8, (max(n, 300), r.integers(3, 7)))
        Z = (r.poisson(8, Z.shape) if r.random() < 0.5 else Z) * (
            r.random(Z.shape) > r.uniform(0.05, 0.35)
        )
    elif kind == 6:  # most rows crowd against an end
        shape = np.exp(r.uniform(np.log(0.15), 0))
        Z = r.gamma(shape, size=Z.shape) if r.random() < 0.5 else r.beta(shape, 3, Z.shape)
    return Z, np.zeros(len(Z), int)


FAMILIES = {
    family.__name__: family
    for family in (
        *(separate, many, peaked, derived, clutter, small_groups, close, on_a_field, skewed),
        *(nuisance, shared_shape, mixed, few_items, few_genes, wide, one_untidy),
    )
}
