"""Other uses of neighbours: python benchmarks/neighbours.py DATA [--parts known shapes scenario]

DATA holds `tables/` (see tables.py) and the sets with positions (see choice_places.py, which has
the default fit's accuracy). The figure is the adjusted Rand index at the true K, beside that of
scikit-learn's `GaussianMixture`. "known" gives five labelled rows of each class, and scores the
others. "field" is `copula="field"` on the slices of cortex. "scenario" draws its own data.
"""

import argparse
import re
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import places
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from copulavb import CopulaMixture
from copulavb.experiments.scenario_data import draw_scenario

SHAPES = ("spiral", "jain", "chainlink", "aggregation")


class Case(NamedTuple):
    group: str
    name: str
    X: np.ndarray
    truth: np.ndarray  # -1 where unknown
    parameters: dict[str, Any]
    neighbours: dict[str, Any]


def known(data: Path, seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for place in places.real(data):
        X, truth, given = place.read()
        classes = (np.flatnonzero(truth == k) for k in range(truth.max() + 1))
        rows = np.concatenate([rng.permutation(own)[: min(5, len(own) - 1)] for own in classes])
        told = np.isin(np.arange(len(X)), rows)
        given["known"], kind = np.where(told, truth, -1), place.kind
        kind = "cortex" if place.study == "dlpfc" else kind
        yield Case(f"known, {kind}", place.name, X, np.where(told, -1, truth), {}, given)


def field(data: Path, seed: int) -> Iterator[Case]:
    for place in (place for place in places.real(data) if place.study == "dlpfc"):
        X, truth, given = place.read()
        yield Case("field", place.name, X, truth, {"copula": "field"}, given)


def shapes(data: Path, seed: int) -> Iterator[Case]:
    for name in SHAPES:
        table = pd.read_csv(data / "tables" / f"{name}.csv.gz")
        truth = pd.factorize(table.pop("label"))[0]
        yield Case("shapes", name, table.to_numpy(), truth, {"neighbors": "features"}, {})


def scenario(data: Path, seed: int) -> Iterator[Case]:
    drawn = draw_scenario("D", seed)
    for copula in ("graph", "field"):
        given = {"copula": copula}, {"coords": drawn.coords}
        yield Case(f"scenario D, {copula}", "D", drawn.X, drawn.labels, *given)


def measure(case: Case, seed: int, options: dict[str, Any]) -> dict[str, Any]:
    K, known = int(case.truth.max()) + 1, case.truth >= 0

    def ari(labels: np.ndarray) -> float:
        return adjusted_rand_score(case.truth[known], labels[known])

    began = time.perf_counter()
    model = CopulaMixture(K, random_state=seed, **case.parameters).set_params(**options)
    model.fit(case.X, **case.neighbours)
    row = {"group": case.group, "set": case.name, "seconds": time.perf_counter() - began}
    row |= {"K": K, "K used": model.n_components_}
    row |= {"dependence": model.dependence_, "copulavb": ari(model.labels_)}
    row["scikit-learn"] = ari(GaussianMixture(K, random_state=seed).fit_predict(case.X))
    return row


def main() -> None:
    parts = {part.__name__: part for part in (known, field, shapes, scenario)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--find-k", action="store_true", help="let copulavb choose K")
    parser.add_argument("--only", default="", help="a pattern for GROUP/SET")
    arguments = parser.parse_args()
    options = {"n_components": "auto"} if arguments.find_k else {}
    warnings.filterwarnings("ignore", "No dependence was found")
    warm = np.random.default_rng(0).normal(size=(200, 2)) + 3 * (np.arange(200) // 100)[:, None]
    CopulaMixture(2).fit(warm, coords=np.arange(200))  # loads the loops
    results = pd.DataFrame(
        measure(case, seed, options)
        for part in arguments.parts
        for seed in range(arguments.seeds)
        for case in parts[part](arguments.data, seed)
        if re.search(arguments.only, f"{case.group}/{case.name}")
    )
    by_set = results.groupby(["group", "set"]).mean()
    for table in (by_set, by_set.groupby("group").mean()):
        print(table.round(3).to_string(na_rep=""), end="\n\n")


if __name__ == "__main__":
    main()
