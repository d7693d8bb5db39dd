"""`describe`, against the textbook formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from copulavb import CopulaMixture, describe

RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 3
FRAME = pd.DataFrame(
    {
        "noise": RNG.normal(size=300),
        "size": RNG.normal(size=300) + 4 * (LABELS == 1) + 1e9,
        "spent": RNG.lognormal(3 * (LABELS == 2), 1.2),
        "kind": np.where(RNG.random(300) < np.where(LABELS == 0, 0.9, 0.1), "a", "b"),
        "name": [f"row {i}" for i in range(300)],
        "day": pd.date_range("2024-01-01", periods=300),
    }
)


def test_each_cluster_leads_with_its_own_trait():
    table = describe(FRAME, np.array(["x", "y", "z"])[LABELS])
    first = table.groupby("cluster").head(1)
    assert first[["cluster", "column", "statistic"]].to_numpy().tolist() == [
        ["x", "kind", "share"],
        ["y", "size", "mean"],
        ["z", "spent", "median"],
    ]
    assert set(table["column"]) == {"noise", "size", "spent", "kind"}


def test_statistics_and_effects_with_gaps():
    frame = FRAME.mask(RNG.random(FRAME.shape) < 0.1)
    table = describe(frame, LABELS).set_index(["cluster", "column"])
    own, rest = frame[LABELS == 1], frame[LABELS != 1]
    squares = sum(part["size"].var(ddof=0) * part["size"].count() for part in (own, rest))
    d = (own["size"].mean() - rest["size"].mean()) / np.sqrt(squares / frame["size"].count())
    assert table.loc[(1, "size"), "effect"] == pytest.approx(d, rel=1e-5)
    assert table.loc[(1, "spent"), "value"] == own["spent"].median()
    assert table.loc[(1, "spent"), "overall"] == frame["spent"].median()
    p, q = (part["kind"].value_counts(normalize=True)["b"] for part in (own, rest))
    h = 2 * np.arcsin(np.sqrt(p)) - 2 * np.arcsin(np.sqrt(q))
    assert table.loc[(1, "kind"), ["level", "value", "effect"]].tolist() == pytest.approx(
        ["b", p, h]
    )


def test_a_weight_is_that_many_copies():
    weights, frame = RNG.integers(0, 4, 300), FRAME[["noise", "kind"]]
    rows = np.arange(300).repeat(weights)
    pd.testing.assert_frame_equal(
        describe(frame, LABELS, sample_weight=weights), describe(frame.iloc[rows], LABELS[rows])
    )


def test_sparse_constant_and_empty_columns():
    X = np.c_[FRAME["noise"].clip(0), np.ones(300), np.full(300, np.nan)]
    table = describe(sparse.csr_array(X), LABELS)
    pd.testing.assert_frame_equal(table, describe(X, LABELS))
    assert set(table["column"]) == {0, 1} and not table.query("column == 1")["effect"].any()


@pytest.mark.parametrize("levels", [(0, 1), (10, 20), (-0.5, 2.5)])
def test_two_numbers_are_described_as_a_category_is(levels):
    cells = pd.Series(np.where(FRAME["kind"] == "a", *levels)).mask(np.arange(300) % 7 == 0)
    frame, weights = FRAME[["noise", "spent"]].assign(item=cells), np.arange(300) % 4
    table = describe(frame, LABELS, sample_weight=weights)
    expected = describe(frame.astype({"item": "category"}), LABELS, sample_weight=weights)
    pd.testing.assert_frame_equal(table, expected)
    assert set(map(str, table["level"].dropna())) == set(map(str, levels))


def test_sparse_items_in_several_blocks(monkeypatch):
    monkeypatch.setattr("copulavb.model.describing._BLOCK_CELLS", 300 * 7)
    X = 1.0 * (np.random.default_rng(1).random((300, 20)) < 0.1 + 0.3 * (LABELS == 1)[:, None])
    X[:, 3] = FRAME["noise"]
    own = describe(sparse.csr_array(X), LABELS).query("cluster == 1").sort_values("column")
    assert own["statistic"].tolist() == ["share"] * 3 + ["mean"] + ["share"] * 16
    assert np.allclose(own["value"], X[LABELS == 1].mean(axis=0))


@pytest.mark.parametrize("far", [0, 1e6])
def test_a_median_that_hides_the_difference_gives_way_to_the_mean(far):
    rng = np.random.default_rng(1)
    amounts = rng.lognormal(size=300) * (rng.random(300) < np.array([0.02, 0.4, 0.8])[LABELS])
    amounts[0] = far  # which sets the means against the ranks
    table = describe(amounts[:, None], LABELS)
    assert table["statistic"].tolist() == ["mean", "mean", "median"]
    assert table.loc[1, "value"] == pytest.approx(amounts[LABELS == 1].mean())
    assert np.allclose(table["overall"], [amounts.mean(), amounts.mean(), 0])
    assert ((table["value"] - table["overall"]) * table["effect"] > 0).all()


def test_labels_of_the_wrong_length():
    with pytest.raises(ValueError, match="the frame has 300 rows"):
        describe(FRAME, LABELS[1:])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_categories_alone_have_no_spherical_variance():
    answers = pd.DataFrame(np.random.default_rng(0).choice(["yes", "no"], (60, 3)))
    model = CopulaMixture(2, covariance_type="spherical", random_state=0).fit(answers)
    assert np.isnan(model.covariances_).all()
