"""The evidence for each label where noise is more correlated in some directions than in others."""

from dataclasses import dataclass

from copulavb.arrays import Array
from copulavb.data.graph import Graph


@dataclass(frozen=True)
class Discriminant:
    """l of a tied mixture whose covariance is that of neighbourhood averages, and not of rows.

    Directions in which values drift within a region then count for little. Only models that were
    saved in format 2 have one.
    """

    slopes: Array  # (D, K)
    intercepts: Array  # (K,)
    steps: int  # of averaging. It is linear, and so can average its K logits in place of the rows

    def evidence(self, graph: Graph, points: Array) -> Array:
        """(N, K)."""
        logits = graph.filled(points) @ self.slopes
        logits += self.intercepts
        return graph.averaged(logits, self.steps) if self.steps else logits
