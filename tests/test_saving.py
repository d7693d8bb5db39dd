"""Saved models open whole, and damaged ones are refused."""

import dataclasses
import json
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec import Struct
from reference import TYPES
from scipy import sparse
from sklearn.base import clone

from copulavb import CopulaMixture, EMMixture, VariationalMixture, load
from copulavb.model import format_3
from copulavb.model.saving import Saved

FORMAT_1 = Path(__file__).parent / "data" / "format_1"
ROWS = pd.read_csv(FORMAT_1 / "rows.csv")
X = ROWS[["a", "b", "constant"]]
PLACES = {"coords": ROWS[["x", "y"]], "groups": ROWS["group"]}
CASES = {
    "em": (EMMixture(2, means_init=[[0, 0, 7], [3, 3, 7]]), {}),
    "vb": (VariationalMixture(2, covariance_type="diag"), {}),
    "cvb": (CopulaMixture(), {}),
    "student": (CopulaMixture(3, df=4.0), {}),
    "graph": (CopulaMixture(2, df=np.inf), PLACES),
    "field": (CopulaMixture(2, copula="field", rank=12), PLACES),
    "chain": (CopulaMixture(2), {"coords": ROWS["x"]}),
    "links": (CopulaMixture(2), {"graph": sparse.eye_array(len(X), k=1)}),
    "features": (CopulaMixture(2, neighbors="features"), {}),
}
CASES |= {kind: (EMMixture(2, covariance_type=kind), {}) for kind in TYPES}
CASES["features field"] = (CopulaMixture(2, neighbors="features", copula="field", rank=20), {})
ROW_RESULTS = {"labels_", "outliers_", "responsibilities_"}

pytestmark = pytest.mark.filterwarnings("ignore:.*(is constant|ended empty)")


def answers(model, neighbours):
    memberships = model.predict_proba(X, **neighbours)[:, 0]
    return np.c_[memberships, model.score_samples(X), model.is_outlier(X), model.impute(X)[:, 0]]


@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, tmp_path):
    estimator, neighbours = CASES[name]
    model = clone(estimator).set_params(random_state=0).fit(X, **neighbours)
    model.save(tmp_path / "model.json", metadata={"source": "Zoë's table"})
    loaded = load(tmp_path / "model.json")
    np.testing.assert_array_equal(answers(loaded, neighbours), answers(model, neighbours))
    np.testing.assert_equal(loaded.sample(5), model.sample(5))
    assert loaded.get_params() == model.get_params()
    assert loaded.metadata_ == {"source": "Zoë's table"}
    for attribute in {a for a in vars(model) if a.endswith("_")} - ROW_RESULTS - {"model_"}:
        np.testing.assert_equal(getattr(loaded, attribute), getattr(model, attribute))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "damaged or is not a saved model"),
        (lambda text: "[1, 2]", "not a model saved by copulavb"),
        (lambda text: text.replace('"weight": 1.0', '"weight": 0.9'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "Upgrade copulavb"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(damage, message, tmp_path):
    (tmp_path / "model.json").write_text(damage((FORMAT_1 / "vb.json").read_text()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "model.json")


def test_a_file_that_an_editor_has_tidied_still_opens(tmp_path):
    text = json.dumps(json.loads((FORMAT_1 / "vb.json").read_text()), indent=2, sort_keys=True)
    (tmp_path / "model.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load(tmp_path / "model.json").elbo_ == load(FORMAT_1 / "vb.json").elbo_


def fields(kind):
    """The names in a record and in all that it holds, as a tree."""
    if dataclasses.is_dataclass(kind) or (isinstance(kind, type) and issubclass(kind, Struct)):
        return {name: fields(inner) for name, inner in typing.get_type_hints(kind).items()}
    return next(filter(None, map(fields, typing.get_args(kind))), None)


def test_the_records_have_exactly_the_fields_of_the_newest_format():
    """If this fails, a saved model would lose something. Add a format, and a migration to it."""
    assert "whitener" in fields(format_3.File)["model"]["density"]["branches"]
    assert fields(Saved) == fields(format_3.File)
