"""The `compare` and `reproduce` commands."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from copulavb.experiments import scenarios


@pytest.fixture
def table():
    """Two plain clusters. The truth is a number, so that it could pass for a measurement."""
    kind = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 2)) + 12 * kind[:, None]
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(kind=kind + 0.5)
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def figures(monkeypatch):
    """The figures that the command saves, in order."""
    saved, savefig = [], Figure.savefig

    def record(figure, *arguments, **keywords):
        saved.append(figure)
        savefig(figure, *arguments, **keywords)

    monkeypatch.setattr(Figure, "savefig", record)
    return saved


def assert_drawn(path):
    with Image.open(path) as picture:
        assert len(picture.getcolors(1 << 24)) > 10


def assert_plotted(figures, values):
    """Some line or row of bars shows these values."""
    series = []
    for ax in (ax for figure in figures for ax in figure.axes):
        series += [data for line in ax.lines for data in line.get_xydata().T]
        series.append([bar.get_width() for bar in ax.patches])
    assert any(
        len(data) == len(values) and np.allclose(data, values, rtol=1e-4, equal_nan=True)
        for data in series
    ), values.name


def assert_no_panel_is_empty(figures):
    assert figures and all(figure.axes for figure in figures)
    assert all(ax.has_data() for figure in figures for ax in figure.axes)


def test_compare_prints_and_writes_every_method(run, table, figures):
    result = run("compare table.csv --truth kind --runs 2 --out out")
    assert "Using 2 columns: a, b" in result.stdout and "kind: the truth" in result.stdout
    written = pd.read_csv("out/compare.csv", index_col="method")
    assert list(written.index) == ["kmeans", "em", "vb", "cvb"]
    np.testing.assert_allclose(written["ari"], 1)
    assert f"{written['test_loglik']['cvb']:.3f}" in result.stdout
    assert_drawn("out/compare.png")
    assert_no_panel_is_empty(figures)
    for measure in ("gap", "ari", "seconds"):
        assert_plotted(figures, written[measure])


def test_compare_scores_only_rows_with_a_known_class(run, table):
    kind = ["NA", "", "unsure", "?", *["none", "some"] * 28]
    table.assign(kind=kind).to_csv("table.csv", index=False)
    result = run("compare table.csv -k 2 --truth kind --missing unsure --runs 2 --out out")
    assert "56 rows, in 2 classes" in result.stdout
    np.testing.assert_allclose(pd.read_csv("out/compare.csv")["ari"], 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--truth sort", "no column 'sort'"),
        ("--truth kind --columns a,kind", "no method may see"),
        ("--truth kind --coords kind", "no method may see"),
        ("--groups kind", "--groups needs"),
        ("--coords a --edges table.csv", "--coords cannot go with --edges"),
        ("--out table.csv", "needs a folder"),
    ],
)
def test_compare_refuses(run, table, arguments, message):
    assert message in run("compare table.csv", arguments, status=1).stderr


def test_compare_never_overwrites_its_input(run, table):
    before = Path("table.csv").rename("compare.csv").read_bytes()
    assert "overwrite the input" in run("compare compare.csv --out .", status=1).stderr
    assert Path("compare.csv").read_bytes() == before


def test_reproduce_paper(run, figures):
    result = run("reproduce paper --runs 1 --out out")
    assert list(pd.read_csv("out/bivariate.csv")) == ["rho_start", "kl_start", "kl_end"]
    mixture = pd.read_csv("out/mixture.csv")
    assert list(mixture)[:5] == ["radius", "method", "purity", "mse", "elbo"]
    assert len(mixture) == 17 * 9
    assert "0.5108" in result.stdout and "cvb_aligned" in result.stdout
    for name in ("bivariate", "mixture", "mixture_example"):
        assert_drawn(f"out/{name}.png")
    assert_no_panel_is_empty(figures)
    assert_plotted(figures, pd.read_csv("out/bivariate.csv")["kl_end"])
    for _, rows in mixture.groupby("method"):
        for measure in ("purity", "mse", "elbo"):
            assert_plotted(figures, rows[measure])


def test_reproduce_scenarios(run, monkeypatch):
    monkeypatch.setattr(scenarios, "run_trials", partial(scenarios.run_trials, scenarios="AD"))
    result = run("reproduce scenarios --runs 1 --out out")
    written = pd.read_csv("out/scenarios.csv")
    measures = ["ari", "nmi", "test_loglik", "elbo", "iterations", "seconds"]
    assert list(written) == ["scenario", "method", *measures, *(f"{m}_se" for m in measures)]
    assert f"{written['ari'].iloc[-1]:.3f}" in result.stdout and "nan" not in result.stdout
    assert_drawn("out/scenarios.png")
