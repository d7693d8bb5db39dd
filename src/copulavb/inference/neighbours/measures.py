"""What can be measured of each candidate with neighbours, without knowing the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import entr

from copulavb.arrays import Array
from copulavb.inference.neighbours.averages import Averages
from copulavb.inference.neighbours.correlation import whitener_of
from copulavb.inference.neighbours.proposing import Candidate
from copulavb.inference.partitions import agreements
from copulavb.inference.ruler import Ruler

ROWS = 2000


class Measured(NamedTuple):
    values: dict[str, Array]  # each (C,)
    agreement: Array  # (C, C)

    @property
    def K(self) -> Array:
        return self.values["K"]

    def take(self, kept: Array) -> "Measured":
        values = {name: own[kept] for name, own in self.values.items()}
        return Measured(values, self.agreement[np.ix_(kept, kept)])


def measure(candidates: Sequence[Candidate]) -> Measured:
    near = candidates[0].trials.near
    N, gauges, rows = len(near.rows), dict[int, _Gauge](), []
    for c in candidates:
        if (key := id(c.trials)) not in gauges:
            gauges[key] = _Gauge(c.trials.averages)
        adjustment = c.version.adjustment
        rows.append(
            gauges[key].measures(c.labels.astype(int))
            | {"pseudo": c.pseudo / N, "unlinked": c.unlinked / N}
            | {"K": c.K, "space": c.space, "method": c.method, "tau": c.tau, "rows": N}
            | {"learned": c.learned, "coupled": c.coupled, "series": near.is_series}
            | {"tied": c.q.family.covariance_type == "tied"}
            | {"offsets": bool(adjustment and adjustment.offsets)}
            | {"trend": bool(adjustment and adjustment.trend)}
        )
    some = near.order[: 3 * ROWS]
    agreement = agreements([c.labels[some] for c in candidates], np.ones(len(some)))
    return Measured({name: np.array([row[name] for row in rows]) for name in rows[0]}, agreement)


class _Gauge:
    """Measures partitions in one space."""

    def __init__(self, averages: Averages) -> None:
        graph, self.Z, self.some = averages.near.graph, averages.Z, averages.sample[:ROWS]
        narrow, spread = (averages.points(what, "narrow") for what in ("columns", "spread"))
        points = {"rows": averages.points("columns", "rows"), "means": narrow, "spreads": spread}
        self.rulers = {name: _ruler(own[self.some]) for name, own in points.items()}
        self.ends = a, b = np.ascontiguousarray(graph.ends.T)
        points["spreads"] = averages.points("spread", "near")[:, self.Z.shape[1] :]
        self.jumps = {name: _sizes(own[a] - own[b]) for name, own in points.items()}

    def measures(self, labels: Array) -> dict[str, float]:
        (a, b), N = self.ends, len(labels)
        shares, cut = np.bincount(labels) / N, labels[a] != labels[b]
        kept = sparse.coo_array((np.ones((~cut).sum()), (a[~cut], b[~cut])), (N, N))
        pieces = np.bincount(connected_components(kept, directed=False)[1]) / N
        found = {
            "entropy": entr(shares).sum(),
            "smallest": shares.min(),
            "cut": cut.mean() / max(1 - shares @ shares, 1e-9),
            "tied fit": self._fit(labels),
            "columns": self.Z.shape[1],
            "pieces": entr(pieces).sum() - entr(shares).sum(),
        }
        own = np.unique(labels[self.some], return_inverse=True)[1]
        for name, ruler in self.rulers.items():
            found |= {f"{name} {part}": v for part, v in ruler.shape(own)._asdict().items()}
            found[f"{name} jump"] = self.jumps[name][cut].sum() / (cut.sum() + 2)
        return found

    def _fit(self, labels: Array) -> float:
        """A row's log-likelihood about its own cluster's mean, up to a constant."""
        r = np.eye(labels.max() + 1)[labels]
        left = (self.Z - r @ (r.T @ self.Z / r.sum(0)[:, None]))[self.some]
        return -np.linalg.slogdet(left.T @ left / len(left) + 1e-6 * np.eye(left.shape[1]))[1] / 2


def _ruler(points: Array) -> Ruler:
    points = points - points.mean(0)
    return Ruler(points / np.sqrt(points.var(0).mean() + 1e-30), np.ones(len(points)))


def _sizes(steps: Array) -> Array:
    """Of each step along an edge, on a log scale and about their mean."""
    white = steps @ whitener_of(steps)
    sizes = np.log((white**2).sum(1) / max(white.shape[1], 1) + 0.05)
    return sizes - sizes.mean()
