"""The numbers that the score reads: each candidate's measures, set against the others'."""

import numpy as np
from scipy.special import softmax

from copulavb.arrays import Array
from copulavb.inference.choice import Pool
from copulavb.inference.measures import Measured
from copulavb.inference.ruler import Shape

FREE = ("search", "quick", "floored", "quick tied")  # methods that search


def small(share: Array | float) -> Array:
    """A share on a log scale, on which the least ones are all alike."""
    return np.log(0.003 + np.clip(share, 0, 1))


def pool_of(m: Measured) -> Pool:
    (n, columns, categories), K, A = m.table, m.K, m.agreement
    own, main, fisher = (Shape(*m.shapes[:, i, 2:].T) for i in range(3))
    cut, worst_cut, main_cut = m.shapes[:, 0, 0], m.shapes[:, 0, 1], m.shapes[:, 1, 0]
    joined, free = np.char.startswith(m.methods, "joined"), np.isin(m.methods, FREE)
    refitted = m.bounds[:, 0]
    bound = m.bounds.max(1)
    one = bound[K.min() == K].max()
    fewer = np.array([bound[k > K].max(initial=one) for k in K])

    def bic(shape: Shape) -> Array:
        return n * np.asarray(shape.gain)

    def icl(shape: Shape) -> Array:
        """As a share of the best."""
        value = bic(shape) - n * shape.entropy
        return (value / max(value.max(), 20)).clip(-1)

    values = {
        "one cluster": K == 1,
        "log K": np.log(K),
        "evenness": m.sizes[:, 0] / np.log(np.maximum(K, 2)),
        "smallest cluster": np.log(m.sizes[:, 1].clip(0.1, 30)),
        "outliers": np.sqrt(m.sizes[:, 2] / n),
        "cut": small(cut),
        "worst cut": small(worst_cut),
        "cut, main": small(main_cut),
        "dip": own.dip,
        "least dip": own.least_dip,
        "level": own.level,
        "dip, Fisher": fisher.dip,
        "tied gain": np.arcsinh(10 * np.asarray(own.gain)),
        "tied misses": small(own.missed),
        "tied BIC, main": np.log1p((bic(main).max() - bic(main)) / 10),
        "tied ICL, main": icl(main),
        "tied ICL, Fisher": icl(fisher),
        "silhouette, main": main.silhouette,
        "silhouette, Fisher": fisher.silhouette,
        "explained, main": main.explained,
        "refitted bound": np.log1p((refitted.max() - refitted) / 10),
        "bound": np.log1p((bound.max() - bound) / 3),
        "gain": np.arcsinh(10 * (bound - one) / n),
        "gain over fewer": np.arcsinh((bound - fewer) / 10),
        "agreement, best bound": A @ softmax(bound / 5),
        "agreement, searches": A[:, free].mean(1),
        "agreement, nearest": np.sort(A)[:, -6:].mean(1) * (K > 1),
        "shared shape": (m.kinds == "tied") & free & (K > 1),
        "as they are": m.spaces == "untransformed",
        "joined": joined,
        "searched": free,
        "numbers alone": m.spaces == "numbers",
        "totals": m.spaces == "totals",
        "raw": m.spaces == "raw",
        "table: rows": np.log(n),
        "table: columns": np.log(columns),
        "table: categories": categories,
        "table: gain": np.log(0.01 + (bound.max() - one) / n),
        "table: dip": np.max(own.least_dip),
        "table: cut": small(np.min(cut)),
    }
    merits = np.c_[m.bounds[:, 1], m.kinds != ""]
    return Pool(K, A, values, int(bound.argmax()), merits)
