"""Families of simulated series, images and graphs. Each gives X, the truth and `fit`'s keywords."""

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from scipy.spatial import KDTree


def _between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _count(rng, low, high):
    return int(_between(rng, low, high + 1))


def _means(rng, K, D, gap):
    """The nearest two are `gap` apart."""
    if D == 1:
        return gap * rng.permutation(np.cumsum(rng.uniform(1, 1.5, K)))[:, None]
    tries = rng.normal(size=(20, K, D))
    least = [KDTree(means).query(means, 2)[0][:, 1].min() for means in tries]
    return gap * tries[np.argmax(least)] / max(least)


def _rows(rng, y, gap, D=None, noise=None):
    D = D or (_count(rng, 1, 12) if noise is None else noise.shape[1])
    noise = rng.normal(size=(len(y), D)) if noise is None else noise
    X = _means(rng, y.max() + 1, D, gap)[y] + noise
    return X @ (np.eye(D) + rng.choice([0, 0.5]) * rng.normal(size=(D, D)) / D**0.5)


def _shapes(rng, y, noise):
    """Each class has a covariance of its own, and no mean."""
    K, D = y.max() + 1, noise.shape[1]
    if D > 1 and rng.random() < 0.5:
        turns = np.linalg.qr(rng.normal(size=(D, D)))[0][:, :2]
        angles = np.pi * np.arange(K) / K
        axes = (np.c_[np.cos(angles), np.sin(angles)] @ turns.T)[y]
        return noise + rng.uniform(2, 4) * (noise * axes).sum(1, keepdims=True) * axes
    return noise * rng.uniform(2.2, 3.5) ** y[:, None]


def _numbered(y):
    return np.unique(y, return_inverse=True)[1]


def _grouped(rng, draw, offsets):
    """Several draws of the same classes, of which each may lack one."""
    G, K, D = _count(rng, 2, 8), _count(rng, 2, 5), _count(rng, 2, 10)
    ys, places = zip(*(draw(rng, K - (K > 2) * rng.integers(2)) for _ in range(G)), strict=True)
    groups = np.arange(G).repeat([len(y) for y in ys])
    y = _numbered(np.concatenate([rng.permutation(K)[y] for y in ys]))
    X = _rows(rng, y, rng.uniform(2, 5), D) + offsets * rng.normal(size=(G, D))[groups]
    return X, y, {"coords": np.concatenate(places), "groups": groups}


# Series


def _states(rng, K=None, N=None, length=None):
    K, N = K or _count(rng, 2, 7), N or _count(rng, 700, 4000)
    length = length or _between(rng, 12, N / K / 2)
    order = np.r_[rng.permutation(K), np.zeros(N, int)]
    order[K:] = (order[K - 1] + np.cumsum(rng.integers(1, K, N))) % K
    return _numbered(order.repeat(1 + (length * rng.gamma(3, 1 / 3, N + K)).astype(int))[:N])


def _timed(X, y):
    return X, y, {"coords": np.arange(len(y))}


def _wandering(rng, N, D, most=0.95):
    noise = lfilter([1], [1, -rng.uniform(0.5, most)], rng.normal(size=(N, D)), axis=0)
    noise = noise / noise.std() + rng.choice([0, 0.5, 1]) * rng.normal(size=(N, D))
    return noise / noise.std()


def _curve(rng, x, D):
    """A smooth trend of about unit range over x, (N, P), in one direction of the D."""
    x = (x - x.min(0)) / np.ptp(x, axis=0) - 0.5
    slope = rng.normal(size=x.shape[1])
    along = x @ slope / np.linalg.norm(slope) + rng.normal() * (x**2).sum(1) / 2
    direction = rng.normal(size=D)
    return along[:, None] * direction / np.linalg.norm(direction)


def lasting(rng):
    y = _states(rng)
    return _timed(_rows(rng, y, _between(rng, 1.3, 8)), y)


def cyclic(rng):
    K = _count(rng, 2, 20)
    y = np.cumsum(rng.random(_count(rng, 900, 3500)) < rng.choice([0.6, 0.9, 1, 1])) % K
    gap = _between(rng, 2 if K < 6 else 6, 100 if K > 5 else 6)
    if rng.random() < 0.4:
        return _timed(gap * y[:, None] + rng.normal(size=(len(y), 1)), y)
    return _timed(_rows(rng, y, gap, _count(rng, 1, 5)), y)


def brief(rng):
    K, N = _count(rng, 3, 5), _count(rng, 1500, 4000)
    stay = np.where(np.arange(K) == 0, 0.98, rng.uniform(0.3, 0.8, K))
    y, draws, others = np.zeros(N, int), rng.random(N), rng.integers(1, K, N)
    for n in range(1, N):
        back = draws[n] > 1 - (1 - stay[y[n - 1]]) / 15 and y[n - 1] > 0
        y[n] = y[n - 1] if draws[n] < stay[y[n - 1]] else 0 if back else others[n]
    return _timed(_rows(rng, _numbered(y), rng.uniform(2.3, 5)), _numbered(y))


def volatile(rng):
    y = _states(rng, _count(rng, 2, 3), length=_between(rng, 60, 300), N=_count(rng, 1500, 4000))
    return _timed(_shapes(rng, y, rng.normal(size=(len(y), _count(rng, 1, 5)))), y)


def oscillating(rng):
    K, D, N = _count(rng, 2, 7), _count(rng, 2, 6), _count(rng, 2500, 5000)
    y = _states(rng, K, N, N / K / rng.uniform(1, 2.5))
    phases = np.arange(N)[:, None] / rng.uniform(2, 8, K)[y, None] + rng.normal(size=(K, D))[y]
    X = 2 * rng.normal(size=(K, D))[y] * np.sin(phases) + rng.random() * rng.normal(size=(K, D))[y]
    return _timed(X + 0.4 * rng.normal(size=(N, D)), y)


def autoregressive(rng):
    y = _states(rng, _count(rng, 2, 6), _count(rng, 2000, 4500), _between(rng, 100, 500))
    noise = _wandering(rng, len(y), _count(rng, 1, 10))
    return _timed(_rows(rng, y, rng.uniform(3, 7), noise=noise), y)


def drifting(rng):
    y = _states(rng, _count(rng, 2, 4), length=_between(rng, 5, 60))
    y = rng.permutation(y) if rng.random() < 0.35 else y
    X = _rows(rng, y, rng.uniform(5, 8), _count(rng, 1, 5))
    return _timed(X + rng.uniform(6, 20) * _curve(rng, np.arange(len(y))[:, None], X.shape[1]), y)


def movement(rng):
    """An animal's steps and turns. At rest it may not move at all, and then has no heading."""
    y = _states(rng, K := _count(rng, 2, 3), _count(rng, 1200, 3000), _between(rng, 8, 40))
    kinds = np.linspace(0, 2, K).astype(int)[y]
    scales = np.array([0.01, 0.08, 0.2]) * rng.uniform(0.8, 1.25, 3)
    step = rng.gamma(np.array([1, 2, 5])[kinds], scales[kinds])
    step[(y == 0) & (rng.random(len(y)) < rng.uniform(0, 0.3))] = 0
    turn = rng.vonmises(np.pi * (kinds == 0), np.array([0.7, 0.4, 6])[kinds])
    return _timed(np.c_[step, np.where(step == 0, np.nan, turn)], y)


def recordings(rng):
    def draw(rng, K):
        y = _states(rng, K, _count(rng, 300, 600), _between(rng, 15, 50))
        return y, np.arange(len(y))

    return _grouped(rng, draw, rng.choice([0, 1, 2, 3]))


def one_series(rng):
    N = _count(rng, 800, 4000)
    return _timed(_wandering(rng, N, _count(rng, 1, 6)), np.zeros(N, int))


# Images, and scattered points


def _sites(rng, low=900, high=3600, scattered=0.35):
    N = _count(rng, low, high)
    height = int((N * rng.uniform(0.7, 1.4)) ** 0.5)
    xy = np.indices((height, N // height)).reshape(2, -1).T
    return rng.random(xy.shape) * xy.max(0) if rng.random() < scattered else xy


def _smooth(rng, xy, D, length):
    cells = np.rint(xy).astype(int)
    field = gaussian_filter(rng.normal(size=(*cells.max(0) + 1, D)), (length, length, 0))
    values = field[*cells.T]
    return (values - values.mean(0)) / values.std(0)


def _rough(rng, xy, D):
    noise = _smooth(rng, xy, D, rng.uniform(0.8, 2))
    noise += rng.choice([0, 0.3, 1, 1.5]) * rng.normal(size=noise.shape)
    return noise / noise.std()


def _bands(rng, xy, K):
    wave = rng.choice([0, 0.08]) * np.ptp(xy[:, 0]) * np.sin(6 * xy[:, 1] / np.ptp(xy[:, 1]))
    cuts = np.cumsum(rng.dirichlet(np.full(K, 12)))[:-1]
    return _numbered(np.digitize(xy[:, 0] + wave, np.quantile(xy[:, 0] + wave, cuts)))


def _map(rng, xy, K=None):
    K, kind = K or _count(rng, 2, 7), rng.integers(3)
    if kind == 0:
        return _bands(rng, xy, K)
    if kind == 1:
        return _numbered(_smooth(rng, xy, K, rng.uniform(4, 8)).argmax(1))
    seeds = rng.permutation(xy)[: K * rng.integers(1, 4)]
    return _numbered(KDTree(seeds).query(xy)[1] % K)


def regions(rng):
    y = _map(rng, xy := _sites(rng))
    X = _rows(rng, y, _between(rng, 1.5, 8))
    idle = rng.normal(size=(len(y), rng.choice([0, 0, 0, 10, 30])))
    return np.c_[X, idle], y, {"coords": xy}


def textured(rng):
    y = _map(rng, xy := _sites(rng, 1600, 5000))
    noise = _rough(rng, xy, _count(rng, 1, 12))
    return _rows(rng, y, rng.uniform(2.3, 6), noise=noise), y, {"coords": xy}


def layers(rng):
    """Their means lie in order along a line or far apart, which a trend could mimic."""
    y = _bands(rng, xy := _sites(rng), K := _count(rng, 2, 6))
    D, steps = _count(rng, 1, 4), np.exp(rng.choice([0, 0.8]) * rng.exponential(size=K))
    if rng.random() < 0.35:
        return _rows(rng, y, _between(rng, 8, 30), D).round(), y, {"coords": xy}
    means = _between(rng, 1.3, 10) * np.cumsum(steps)[:, None] / D**0.5
    return means[y] + rng.normal(size=(len(y), D)), y, {"coords": xy}


def lighting(rng):
    xy, K = _sites(rng, 2000, 6000, 0.1), _count(rng, 2, 4)
    stripes = (xy[:, 0] // rng.integers(4, 11) % K).astype(int)
    y = stripes if rng.random() < 0.5 else _smooth(rng, xy, K, 2.5).argmax(1)
    X = _rows(rng, y, rng.uniform(5, 9), _count(rng, 1, 3))
    return X + rng.uniform(7, 20) * _curve(rng, xy, X.shape[1]), y, {"coords": xy}


def thin(rng):
    xy, width = _sites(rng, 1200, 5000, 0), rng.integers(1, 5)
    y = (xy[:, 0] % (width + rng.integers(6, 14)) < width).astype(int)
    if rng.random() < 0.4:
        y |= xy[:, 1] < rng.uniform(0.2, 0.5) * xy[:, 1].max()
    return _rows(rng, y, rng.uniform(1, 1.6) * (1 + 1.5 / width**2)), y, {"coords": xy}


def many_regions(rng):
    K = _count(rng, 10, 45)
    xy = _sites(rng, 120 * K, 160 * K, 0.2)
    seeds = rng.permutation(xy)[:K] * 1.0
    for _ in range(3):  # which evens out their sizes
        y = _numbered(KDTree(seeds).query(xy)[1])
        seeds = np.array([xy[y == k].mean(0) for k in range(y.max() + 1)])
    D = _count(rng, 4, 12)
    noise = _rough(rng, xy, D) if rng.random() < 0.5 else rng.normal(size=(len(y), D))
    return _rows(rng, y, _between(rng, 3.5, 10), noise=noise), y, {"coords": xy}


def spreads(rng):
    y, D = _map(rng, xy := _sites(rng), _count(rng, 2, 3)), _count(rng, 2, 5)
    noise = rng.normal(size=(len(y), D)) + rng.choice([0, 1]) * _smooth(rng, xy, D, 2)
    return _shapes(rng, y, noise), y, {"coords": xy}


def amounts(rng):
    """Skewed, and perhaps centred afterwards."""
    y, D = _map(rng, xy := _sites(rng), _count(rng, 2, 5)), _count(rng, 2, 8)
    X = _rows(rng, y, rng.uniform(1.4, 3.5), D)
    X = np.exp(rng.uniform(0.7, 1.4) * X / X.std(0))
    return X - rng.integers(2) * X.mean(0), y, {"coords": xy}


def spoiled(rng):
    """By heavy tails, by salt and pepper, by clipping or by gaps."""
    y = _map(rng, xy := _sites(rng), _count(rng, 2, 4))
    kind, noise = rng.integers(4), rng.normal(size=(len(y), _count(rng, 1, 5)))
    noise /= np.sqrt(rng.chisquare(3, (len(y), 1)) / 3) if kind == 0 else 1
    X, hit = _rows(rng, y, rng.uniform(1.7, 3.5), noise=noise), rng.random(len(y))
    if kind == 1:
        X[hit < 0.02], X[hit > 0.98] = X.min() - 1, X.max() + 1
    if kind == 2:
        X = X.clip(*np.quantile(X, [0.12, 0.88]))
    if kind == 3:
        X[rng.random(X.shape) < 0.2] = np.nan
    return X, y, {"coords": xy}


def tissue(rng):
    """Counts in cells of many types and sizes. Regions differ in their mix of the types."""
    y = _map(rng, xy := _sites(rng, 1500, 3500, 1), _count(rng, 3, 7))
    T, D = _count(rng, 9, 16), _count(rng, 15, 45)
    shares = rng.dirichlet(np.full(T, 0.4), y.max() + 1).cumsum(1)
    types = (rng.random((len(y), 1)) > shares[y, :-1]).sum(1)
    logs = rng.normal(size=(T, D))[types] + 0.2 * rng.normal(size=(y.max() + 1, D))[y]
    logs += 0.4 * rng.normal(size=logs.shape) + 0.5 * rng.normal(size=(len(y), 1))
    return rng.poisson(np.exp(logs + rng.uniform(-1, 1))) * 1.0, y, {"coords": xy}


def slides(rng):
    def draw(rng, K):
        xy = _sites(rng, 400, 700)
        return _map(rng, xy, K), xy

    return _grouped(rng, draw, rng.choice([0, 1, 2, 3]))


def one_image(rng):
    xy = _sites(rng, 1600, 5000)
    return _rough(rng, xy, _count(rng, 1, 8)), np.zeros(len(xy), int), {"coords": xy}


def mingled(rng):
    """A few clear kinds of row, whose shares or whose other columns change with position."""
    K, xy = _count(rng, 2, 4), _sites(rng)
    if series := rng.random() < 0.5:
        xy = np.c_[np.arange(len(xy)), np.zeros(len(xy))]
    smooth, shares = _smooth(rng, xy, K + 2, 10 if series else 4), rng.choice([0, 0, 0.5, 1])
    y = (shares * smooth[:, :K] + rng.gumbel(size=(len(xy), K))).argmax(1)
    X = _rows(rng, y, rng.uniform(4.5, 9), _count(rng, 1, 5))
    X = np.c_[X, smooth[:, K : K + rng.integers(shares == 0, 3)]]
    return X, y, {"coords": xy[:, 0] if series else xy}


# Graphs


def _linked(N, i, j):
    return {"graph": sparse.coo_array((np.ones(len(i)), (i, j)), (N, N))}


def _partners(rng, y, classes, fame, alike):
    """A row of each of these classes, with chance `alike`, and otherwise any."""
    rows = rng.choice(len(y), len(classes), p=fame / fame.sum())
    for k in range(y.max() + 1):
        own, chances = (classes == k) & (rng.random(len(rows)) < alike), fame * (y == k)
        rows[own] = rng.choice(len(y), own.sum(), p=chances / chances.sum())
    return rows


def _classes(rng):
    K = _count(rng, 2, 7)
    return _numbered(rng.choice(K, _count(rng, 800, 3000), p=rng.dirichlet(np.full(K, 6))))


def communities(rng):
    y = _classes(rng)
    fame = np.exp(rng.uniform(0, 1.2) * rng.normal(size=len(y)))
    i = rng.choice(len(y), int(_between(rng, 1.5, 10) * len(y)), p=fame / fame.sum())
    j = _partners(rng, y, y[i], fame, rng.uniform(0.6, 0.95))
    return _rows(rng, y, rng.uniform(1.8, 4), _count(rng, 2, 20)), y, _linked(len(y), i, j)


def cliques(rng):
    """As among authors: all who share something are linked, though it may say little of them."""
    y, alike = _classes(rng), rng.choice([0, 0.3, 0.6, 0.9])
    fame, i, j = np.exp(rng.normal(size=len(y))), [], []
    sizes = (2 + rng.pareto(1.3, len(y) // _count(rng, 2, 20))).clip(2, rng.choice([20, 200]))
    for size in sizes.astype(int):
        members = _partners(rng, y, np.full(size, rng.choice(y)), fame, alike)
        i.append(members.repeat(size))
        j.append(np.tile(members, size))
    X = _rows(rng, y, rng.uniform(2.8, 5), _count(rng, 4, 20))
    return X, y, _linked(len(y), *np.unique([np.concatenate(i), np.concatenate(j)], axis=1))


def unrelated(rng):
    y, kind = _classes(rng), rng.integers(3)
    N = len(y)
    links = _linked(N, *rng.integers(N, size=(2, 3 * N)))
    given = [{"coords": np.arange(N)}, {"coords": rng.random((N, 2))}, links][kind]
    X = _rows(rng, y, rng.uniform(3, 6))
    if kind < 2 and rng.random() < 0.5:
        given["groups"] = groups = np.arange(N) * _count(rng, 2, 6) // N
        X += rng.uniform(1, 4) * rng.normal(size=(6, X.shape[1]))[groups]
    return X, y, given


SERIES = [lasting, cyclic, brief, volatile, oscillating, autoregressive, drifting, movement]
IMAGES = [regions, textured, layers, lighting, thin, many_regions, spreads, amounts, spoiled]
OTHERS = [recordings, tissue, slides, mingled, communities, cliques, unrelated]
FAMILIES = {f.__name__: f for f in [*SERIES, *IMAGES, *OTHERS, one_series, one_image]}
SINGLE = ("one_series", "one_image")
