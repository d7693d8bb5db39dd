"""The pass in plain NumPy, one row and one component at a time, and data to run it on."""

import numpy as np
from scipy.special import digamma, gammaln, logsumexp, xlogy

from copulavb.components.covariance import dense
from copulavb.components.family import Family
from copulavb.components.posterior import first_posterior
from copulavb.components.summary import summary_of_labels
from copulavb.data.rows import Batch, Rows
from copulavb.data.scaling import unscaled

TYPES = ["full", "tied", "diag", "spherical"]


def blobs(N, D, K, seed=0, apart=2.0):
    """Correlated clusters, and the label of each row."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(N) % K)
    shapes = np.eye(D) + rng.normal(size=(K, D, D)) * 0.5 / np.sqrt(D)
    noise = np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(N, D)))
    return apart * rng.normal(size=(K, D))[labels] + noise, labels


def problem(N, D, K, kind, df=np.inf, missing=0.0, background=False, weighted=False):
    """Rows, and a posterior that is near an optimum but not at it."""
    X, labels = blobs(N, D, K)
    rng = np.random.default_rng(1)
    boxes = np.array([[[-5.0] * D, [6.0] * D], [[-20.0] * D, [30.0] * D]])[: 2 * background]
    family = Family(kind, np.linspace(0.01, 0.05, D), df, boxes)
    weights = rng.uniform(0.5, 3, N) if weighted else None
    q = first_posterior(family, summary_of_labels(Batch(X, unscaled(D)), labels, K, family))
    X[0] += 9 * background
    X[:, 1:][rng.random((N, D - 1)) < missing] = np.nan
    return Rows(X, unscaled(D), weights), q


def log_background(x, boxes):
    seen = ~np.isnan(x)
    logs = []
    for low, high in boxes[:, :, seen]:
        tail = 0.05 * (high - low)
        beyond = np.maximum(np.maximum(low - x[seen], x[seen] - high), 0)
        logs.append(-np.log((high - low + 2 * tail) * (1 + beyond / tail) ** 2).sum())
    return logsumexp(logs) - np.log(len(boxes))


def local_factors(x, q, k):
    """q(u, missing cells | z = k) for one row, and the logit of (2) without the weights."""
    family, D = q.family, q.D
    precision = np.linalg.inv(dense(q.gaussian.covariances)[k])
    nu, d = (
        family.covariance.unpool(q.gaussian.nu(q.summary.count), q.K)[k],
        family.covariance.blocks[1],
    )
    log_det = digamma((nu[:, None] - np.arange(d)) / 2).sum() + D * np.log(2)
    log_det += np.linalg.slogdet(precision)[1] - d * np.log(nu).sum()

    holes = np.isnan(x)
    A = precision[np.ix_(holes, holes)]
    y = np.where(holes, 0, x - q.gaussian.means[k])
    y[holes] = -np.linalg.solve(A, precision[holes] @ y)
    covariance = np.zeros((D, D))
    covariance[np.ix_(holes, holes)] = np.linalg.inv(A)
    distance = (
        y @ precision @ y
        + D / (q.gaussian.prior.b0 + q.summary.mass[k])
        + np.diag(precision) @ family.floor
    )

    # What the row adds to the bound apart from the parameters: here, the missing cells' entropy.
    local = (holes.sum() * np.log(2 * np.pi * np.e) - np.linalg.slogdet(A)[1]) / 2
    u, shape, rate = 1.0, None, None
    if family.df < np.inf:
        half, seen = family.df / 2, D - holes.sum()
        shape, rate = half + seen / 2, half + distance / 2
        u = shape / rate
        kl = (shape - half) * digamma(shape) - gammaln(shape) + gammaln(half)
        kl += half * np.log(rate / half) + shape * (half - rate) / rate
        local += seen / 2 * (digamma(shape) - np.log(rate)) - kl
    logit = (log_det - D * np.log(2 * np.pi) - u * distance - holes.sum()) / 2 + local
    return {
        "logit": logit,
        "local": local,
        "u": u,
        "gamma": (shape, rate),
        "row": q.gaussian.means[k] + y,
        "covariance": covariance,
    }


def responsibilities(X, q):
    """r with the background last, and the factors for each row and component."""
    factors = [[local_factors(x, q, k) for k in range(q.K)] for x in X]
    logits = np.array([[f["logit"] for f in row] for row in factors])
    logits += digamma(q.a) - digamma(q.a.sum())
    outer = np.full(len(X), -np.inf)
    if q.family.has_background:
        logits += digamma(1 + q.summary.count.sum())
        outer = np.array([log_background(x, q.family.boxes) for x in X])
        outer += digamma(1 + q.summary.outliers)
    logits = np.c_[logits, outer]
    return np.exp(logits - logsumexp(logits, axis=1, keepdims=True)), factors


def summarise(X, weights, q):
    """Count, mass, mean, dense scatter, outliers and the local part of the bound."""
    r, factors = responsibilities(X, q)
    w = np.ones(len(X)) if weights is None else weights

    def gather(name):
        return np.array([[f[name] for f in row] for row in factors])

    wr = w[:, None] * r[:, :-1]
    wru = wr * gather("u")
    mass = wru.sum(0)
    mean = np.einsum("nk,nkd->kd", wru, gather("row")) / mass[:, None]
    Y = gather("row") - mean
    scatter = np.einsum("nk,nkd,nke->kde", wru, Y, Y)
    scatter += np.einsum("nk,nkde->kde", wr, gather("covariance"))
    scatter += mass[:, None, None] * np.diag(q.family.floor)
    local = (wr * gather("local")).sum() - w @ xlogy(r, r).sum(1)
    if q.family.has_background:
        local += (w * r[:, -1]) @ [log_background(x, q.family.boxes) for x in X]
    return wr.sum(0), mass, mean, scatter, w @ r[:, -1], local


def rate(succeeds, draws=12):
    """The share of some draws of a kind of table on which a check succeeds."""
    return np.mean([succeeds(np.random.default_rng(seed)) for seed in range(draws)])
