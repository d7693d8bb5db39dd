"""Long work says that it is going on, and brief work says nothing."""

import logging

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from copulavb import CopulaMixture, EMMixture, RegressionMixture, progress

X = make_blobs(300, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)[0]
USES = {
    "Going through the rows": lambda model: model.predict(np.tile(X, (300, 1))),
    "Refining the density": lambda model: model.sample(5),
    "Setting the thresholds": lambda model: model.is_outlier(X, share=0.1),
    "Working out the parameters' errors": lambda model: model.parameters(),
    "Refitting resampled rows": lambda model: model.stability_,
    "Weighing other numbers": lambda model: model.alternatives_,
}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0.0)


@pytest.mark.parametrize("stage", USES)
def test_a_long_use_of_a_model_names_its_stage(stage, impatient, capsys):
    model = CopulaMixture(3, random_state=0).fit(X)
    assert "so far" not in capsys.readouterr().err
    USES[stage](model.set_params(verbose=1))
    assert stage in capsys.readouterr().err


def test_a_brief_use_is_silent(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", np.inf)
    model = CopulaMixture(3, random_state=0).fit(X).set_params(verbose=1)
    capsys.readouterr()
    for use in USES.values():
        use(model)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("kind", [CopulaMixture, EMMixture, RegressionMixture])
def test_a_long_search_is_logged_without_verbose(kind, impatient, caplog):
    with caplog.at_level(logging.INFO, "copulavb"):
        kind(2, random_state=0).fit(X[:, :1], X[:, 1] if kind is RegressionMixture else None)
    assert any(message.endswith("s so far") for message in caplog.messages)


def test_a_repeat_keeps_the_bar_where_it_was(impatient, caplog):
    with caplog.at_level(logging.INFO, "copulavb"), progress.verbosity(0):
        progress.report("Testing", 0.25)
        with progress.working("A part", 0):
            assert list(progress.tracked("ab", 2)) == ["a", "b"]
    said = [(record.message, record.done) for record in caplog.records]
    assert said == [("Testing", 0.25), ("Testing: 0%", 0.25), ("Testing: 50%", 0.25)]
