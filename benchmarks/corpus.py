"""The tables on which the choice among candidates is fitted and judged."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import simulated
import simulated_untidy
import simulated_values

FAMILIES = simulated.FAMILIES | simulated_untidy.FAMILIES | simulated_values.FAMILIES
SINGLE = ("one_population", "one_untidy", "one_coded", "one_failing", "one_of_items")
TIMES = {"one_population": 10, "one_untidy": 8, "close": 7, "small_groups": 3, "few_items": 3}
TIMES |= {"few_values": 2, "one_failing": 2, "machines": 2, "sizes": 3, "cytometry": 3}
TIMES |= {"one_of_items": 3}
REAL = ["iris", "wine", "wdbc", "crabs", "penguins", "ecoli", "vehicle", "dlbcl"]  # of tables/
# Tables outside corpus/ that share their rows with another
STUDIES = {
    "ais_mixed": "ais",
    "hawks_mixed": "hawks",
    "penguins_mixed": "penguins",
    "wine27": "wine",
}


class Source(NamedTuple):
    """A real table has a path, and a simulated one a seed."""

    name: str
    kind: str  # numeric, mixed or wide; or the simulated family
    study: str  # tables of one study share a fold
    path: Path | None = None
    seed: int = 0

    def read(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The columns, and the classes from 0, with -1 where unknown."""
        if self.path:
            frame = pd.read_csv(self.path, keep_default_na=False, na_values=[""])
            truth = pd.factorize(frame.pop("label"))[0]
            frame, truth = _part(frame, truth, self.name) if self.seed else (frame, truth)
            return frame, truth
        rng = np.random.default_rng([zlib.crc32(self.kind.encode()), self.seed])
        X, truth = FAMILIES[self.kind](rng)
        return pd.DataFrame(X).add_prefix("f"), truth


def _part(frame: pd.DataFrame, truth: np.ndarray, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Some of the classes, rows and columns: another table of the same study."""
    rng, K = np.random.default_rng(zlib.crc32(name.encode())), truth.max() + 1
    classes = rng.permutation(K)[: rng.integers(min(max(K // 3, 2), K), K + 1)]
    rows = rng.permutation(np.flatnonzero(np.isin(truth, classes)))
    rows = rows[: max(min(int(len(rows) * rng.uniform(0.5, 1)), rng.integers(300, 1200)), 40)]
    D = frame.shape[1]
    columns = np.sort(rng.permutation(D)[: max(round(D * rng.uniform(0.6, 1)), 3)])
    return frame.iloc[rows, columns], pd.factorize(truth[rows])[0]


def parts(tables: list[Source], count: int) -> list[Source]:
    return [t._replace(name=f"{t.name}-{i}", seed=i) for t in tables for i in range(1, count + 1)]


def real(data: Path) -> list[Source]:
    studies = STUDIES | dict(pd.read_csv(data / "corpus/index.csv")[["name", "family"]].values)
    kinds = ("numeric", "mixed", "wide")
    paths = [
        (k, p) for k in kinds for f in (data, data / "corpus") for p in (f / k).glob("*.csv.gz")
    ]
    paths += [("numeric", data / f"tables/{name}.csv.gz") for name in REAL]
    named = ((path.name.removesuffix(".csv.gz"), kind, path) for kind, path in paths)
    return sorted(Source(name, kind, studies.get(name, name), path) for name, kind, path in named)


def drawn(first: int, count: int) -> list[Source]:
    """`count` seeds of each family, and more of those where the choice is close."""
    return [
        Source(f"{family}-{seed}", family, f"{family}-{seed}", seed=seed)
        for family in FAMILIES
        for seed in range(first, first + count * TIMES.get(family, 1))
    ]
