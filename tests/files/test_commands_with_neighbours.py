"""The commands, when rows have neighbours."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

N = 300
STATE = np.arange(N) // 50 % 2


@pytest.fixture(autouse=True)
def series():
    """Two machines' shuffled logs. Alone, a reading gives its state three times in four."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"level": 1.5 * STATE + rng.normal(size=N), "label": STATE})
    frame["time"] = np.tile(pd.date_range("2024-01-10", periods=N // 2).strftime("%d.%m.%Y"), 2)
    frame["machine"] = np.repeat(["old", "new"], N // 2)
    frame.to_csv("sorted.csv", index=False)
    frame.sample(frac=1, random_state=0).to_csv("log.csv", index=False)


def agreement(path):
    result = pd.read_csv(path)
    return adjusted_rand_score(result["label"], result["cluster"])


def test_dates_and_groups_carry_over_to_predict(run):
    printed = run("fit log.csv -k 2 --coords time --groups machine --out out").stdout
    assert "2 groups" in printed and "dependence between neighbours" in printed
    assert 'id="positions"' in Path("out/report.html").read_text("utf-8")
    run("predict out/model.json sorted.csv --out linked.csv")
    run("predict out/model.json sorted.csv --out alone.csv --independent")
    assert min(agreement("out/clusters.csv"), agreement("linked.csv")) > 0.85
    assert agreement("alone.csv") < 0.5

    pd.read_csv("log.csv").drop(columns="time").to_csv("bare.csv", index=False)
    message = run("predict out/model.json bare.csv", status=1).stderr
    assert "no column 'time'" in message and "--independent" in message


def test_edges(run):
    np.savetxt("edges.txt", np.c_[1:N, 2 : N + 1], "%d")
    assert "299 edges" in run("fit sorted.csv -k 2 --edges edges.txt --out out").stdout
    assert agreement("out/clusters.csv") > 0.85
    assert "--edges" in run("predict out/model.json sorted.csv", status=1).stderr


def test_a_map_with_k_unknown_reports_how_the_fit_went(run):
    frame = pd.read_csv("sorted.csv").assign(x=np.arange(N) // 10, y=np.arange(N) % 10)
    frame.to_csv("map.csv", index=False)
    run("fit map.csv --coords x,y --out out")
    page = Path("out/report.html").read_text("utf-8")
    assert "each number of regions" in page and "after each pass" in page


def test_unrelated_positions_are_reported(run):
    frame = pd.read_csv("log.csv")
    frame[["x", "y"]] = np.random.default_rng(1).random((N, 2))
    frame.to_csv("log.csv", index=False)
    assert "Warning: No dependence" in run("fit log.csv -k 2 --coords x,y --out out").stderr
    assert "No dependence" in Path("out/report.html").read_text("utf-8")


def test_report_scores_a_fit_that_has_no_bound(run):
    frame = pd.read_csv("sorted.csv")
    frame["y"], frame["x"] = np.divmod(np.arange(N), 10)
    frame.to_csv("grid.csv", index=False)
    run("fit grid.csv -k 2 --coords x,y --out out")
    assert "pseudo-likelihood" in Path("out/report.html").read_text("utf-8")


def test_predict_asks_for_groups_only_without_them(run):
    rng = np.random.default_rng(0)
    batch, y = np.arange(900) % 3, rng.integers(2, size=(900, 1))
    X = rng.normal(size=(900, 2)) + y * [6, 0] + 10 * batch[:, None]
    pd.DataFrame(X, columns=["u", "v"]).assign(batch=batch).to_csv("lots.csv", index=False)
    run("fit lots.csv -k 2 --groups batch --out out")
    assert "Give groups" not in run("predict out/model.json lots.csv").stderr
    assert "Give groups" in run("predict out/model.json lots.csv --independent").stderr


def test_causal_labels_do_not_change_as_rows_arrive(run):
    run("fit log.csv -k 2 --coords time --groups machine --out out")
    pd.read_csv("sorted.csv")[:60].to_csv("early.csv", index=False)
    for name in ("sorted", "early"):
        run(f"predict out/model.json {name}.csv --causal --out {name}_live.csv")
    whole, early = (pd.read_csv(f"{name}_live.csv") for name in ("sorted", "early"))
    pd.testing.assert_frame_equal(whole[:60], early)
    run("fit log.csv -k 2 --columns level --out plain")
    assert "a series" in run("predict plain/model.json log.csv --causal", status=1).stderr


def test_impute_gives_a_cell_its_groups_offset(run):
    rng = np.random.default_rng(0)
    batch, y = np.arange(900) % 3, rng.integers(2, size=(900, 1))
    X = rng.normal(size=(900, 2)) + y * [6, 0] + 10 * batch[:, None]
    frame = pd.DataFrame(X, columns=["u", "v"]).assign(batch=batch)
    frame.assign(v=frame.v.mask(frame.index < 30)).to_csv("lots.csv", index=False)
    run("fit lots.csv -k 2 --groups batch --out out")
    run("impute out/model.json lots.csv --out filled.csv")
    assert abs(pd.read_csv("filled.csv").v - 10 * batch)[:30].max() < 0.5
