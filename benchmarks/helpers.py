"""Our own numerical helpers beside the library routines that could replace them."""

import timeit
import warnings

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import spectral_embedding
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from copulavb.data.spread import _deciles
from copulavb.inference.kmeans import STEPS, kmeans
from copulavb.inference.ruler import Ruler
from copulavb.inference.spectral import Spectrum, nearest, spectrum_of


def ratio(theirs, ours):
    seconds = [min(timeit.repeat(f, number=1, repeat=5)) for f in (theirs, ours)]
    return f"takes {seconds[0] / seconds[1]:.1f} times as long"


def quantiles(rng):
    for n, D in ((2000, 10), (200, 5000)):
        X, weights = rng.normal(size=(D, n)), rng.random(n)

        def ours(X=X, weights=weights):
            order = np.argsort(X)
            return _deciles(np.take_along_axis(X, order, 1), weights[order])

        def theirs(X=X, weights=weights):
            return np.nanquantile(
                X, np.r_[1:10] / 10, 1, weights=weights + 0 * X, method="inverted_cdf"
            )

        print(f"numpy.nanquantile on {n} by {D}", ratio(theirs, ours))


def discriminant(rng):
    y = rng.integers(6, size=2000)
    X = rng.normal(size=(2000, 10)) + y[:, None]
    ruler = Ruler(X, np.ones(2000))
    lda = LinearDiscriminantAnalysis("lsqr")
    both = lambda: lda.fit(X, y).decision_function(X), lambda: ruler.shape(y)
    print("LinearDiscriminantAnalysis", ratio(*both))


def neighbours(rng):
    for n, D in ((6000, 2), (2000, 7), (2000, 20)):
        X = rng.normal(size=(n, D))
        both = lambda X=X: KDTree(X).query(X, 11), lambda X=X: nearest(X, 10)
        print(f"KDTree on {n} by {D}", ratio(*both))


def k_means(rng):
    for n in (150, 2000):
        X, weights = rng.normal(size=(n, 10)), np.ones(n)
        theirs = KMeans(8, n_init=2, max_iter=STEPS)
        both = lambda X=X, m=theirs: m.fit(X), lambda X=X, w=weights: kmeans(X, w, 8, rng, 2)
        print(f"KMeans on {n} rows", ratio(*both))


def embedding(rng):
    y = np.arange(2000) % 12
    for apart in (1.5, 4, 20):
        X = apart * rng.normal(size=(12, 6))[y] + rng.normal(size=(2000, 6))
        lengths, others = links = nearest(X, 10)
        weights = np.exp(-np.minimum(lengths**2 / (lengths[:, -1:] * lengths[others, -1]), 4))
        A = sparse.csr_matrix((weights.ravel(), others.ravel(), 10 * np.arange(2001)))

        def theirs(A=A):
            vectors = spectral_embedding(A + A.T, n_components=12, drop_first=False, random_state=0)
            return Spectrum(np.empty(0), vectors)

        def ours(links=links):
            return spectrum_of(*links, 12)

        ari = [adjusted_rand_score(y, f().partition(12, 3, rng)) for f in (theirs, ours)]
        print(f"spectral_embedding, clusters {apart} apart,", ratio(theirs, ours), np.round(ari, 3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for run in (quantiles, discriminant, neighbours, k_means, embedding):
            run(np.random.default_rng(0))
