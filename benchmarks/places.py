"""The sets with positions on which the choice among candidates is fitted and judged."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from simulated_places import FAMILIES

FOLDERS = ("series", "regions", "neighbours", "places/series", "places/regions")
TIMES = {"thin": 3, "one_image": 2, "spreads": 2}  # more seeds, where the choice is close


class Place(NamedTuple):
    """A real set has a path, and a simulated one a seed. A part of a real one has both."""

    name: str
    kind: str  # series, space or graph; or the simulated family
    study: str  # sets of one study share a fold
    path: Path | None = None
    seed: int = 0

    def read(self) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """X, the classes from 0 with -1 where unknown, and the keywords of `fit`."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), self.seed])
        if not self.path:
            return FAMILIES[self.kind](rng)
        table = pd.read_csv(self.path)
        table = _part(table, rng) if self.seed else table
        if positions := [column for column in "xyzt" if column in table]:
            given = {"coords": table[positions], "groups": table.get("group")}
        else:
            i, j = pd.read_csv(str(self.path).replace(".csv", ".edges.csv")).to_numpy().T
            graph = sparse.csr_array((np.ones(len(i)), (i, j)), (10 * max(i.max(), j.max()),) * 2)
            given = {"graph": graph[table.index][:, table.index]}
        return table.filter(regex=r"^f\d").to_numpy(), pd.factorize(table["label"])[0], given


def _part(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """A window of the positions, or some classes of a graph, with some of the columns."""
    features, classes = table.filter(regex=r"^f\d").columns, table.label.dropna().unique()
    kept = max(round(len(features) * rng.uniform(0.6, 1)), 3)
    table = table.drop(columns=rng.permutation(features)[kept:])
    if not (positions := [column for column in "xyt" if column in table]):
        kept = rng.integers(2, len(classes) + 1)
        return table[table.label.isin(rng.permutation(classes)[:kept])]
    places = table.groupby(table.get("group", 0 * table.index))[positions].rank(pct=True)
    for share in np.linspace(min(rng.uniform(0.4, 0.8), 3500 / len(table)), 1, 30):
        side = share ** (1 / len(positions))
        low = rng.uniform(0, 1 - side, len(positions))
        part = table[((places >= low) & (places <= low + side)).all(axis=1)]
        # A class that the window only grazes would count in K, and could not be found.
        shares = part.label.value_counts(normalize=True)
        if len(shares) > 1 and shares.max() < 0.8:
            break
    return part.assign(label=part.label.where(part.label.map(shares) > 0.02))


def real(data: Path) -> list[Place]:
    studies = dict(pd.read_csv(data / "places/index.csv")[["name", "family"]].values)
    paths = [p for f in FOLDERS for p in (data / f).glob("*.csv.gz") if ".edges" not in p.name]
    found = []
    for path in paths:
        name, columns = path.name.removesuffix(".csv.gz"), pd.read_csv(path, nrows=0).columns
        kind = "series" if "t" in columns else "space" if "x" in columns else "graph"
        found.append(Place(name, kind, studies.get(name, name.split("_")[0]), path))
    return sorted(found)


def drawn(first: int, count: int) -> list[Place]:
    return [
        Place(f"{family}-{seed}", family, f"{family}-{seed}", seed=seed)
        for family in FAMILIES
        for seed in range(first, first + count * TIMES.get(family, 1))
    ]
