"""The three estimators on independent rows: conventions, invariances and bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import TYPES, blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

from copulavb import CopulaMixture, EMMixture, VariationalMixture

ESTIMATORS = [CopulaMixture, VariationalMixture, EMMixture]
X, LABELS = blobs(240, 3, 3, apart=2.5)


def checks_for_classifiers(estimator):
    reason = "It reads a classifier's tags from anything that has predict_proba."
    return {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [CopulaMixture(), VariationalMixture(2), EMMixture(2)],
    expected_failed_checks=checks_for_classifiers,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("passes", [1, 12])
@pytest.mark.parametrize("kind", TYPES)
def test_em_equals_scikit_learn_from_the_same_start(kind, passes):
    data = X * [1, 30, 0.1] + 7
    precisions = 1 / data.var(0)
    options = {
        "covariance_type": kind,
        "reg_covar": 1e-3,
        "tol": 0,
        "max_iter": passes,
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": data[:3],
        "precisions_init": {
            "full": np.tile(np.diag(precisions), (3, 1, 1)),
            "tied": np.diag(precisions),
            "diag": np.tile(precisions, (3, 1)),
            "spherical": np.full(3, precisions.min()),
        }[kind],
    }
    ours, theirs = EMMixture(3, **options).fit(data), GaussianMixture(3, **options).fit(data)
    order = np.argsort(-theirs.weights_)
    covariances = theirs.covariances_ if kind == "tied" else theirs.covariances_[order]
    np.testing.assert_allclose(ours.weights_, theirs.weights_[order], rtol=1e-8)
    np.testing.assert_allclose(ours.means_, theirs.means_[order], rtol=1e-8)
    np.testing.assert_allclose(ours.covariances_, covariances, rtol=1e-7)
    np.testing.assert_allclose(ours.score_samples(data), theirs.score_samples(data), rtol=1e-8)
    for name in ("bic", "aic"):
        assert getattr(ours, name)(data) == pytest.approx(getattr(theirs, name)(data))
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_)
    assert ours.n_iter_ == passes


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_units_offsets_and_row_order_do_not_matter(estimator):
    units, order = np.array([1e-6, 1, 1e5]), np.random.default_rng(0).permutation(len(X))
    other = ((X + 100) * units)[order]
    a, b = (estimator(3, random_state=0).fit(data) for data in (X, other))
    np.testing.assert_array_equal(a.labels_[order], b.labels_)
    np.testing.assert_allclose(a.means_ + 100, b.means_ / units, rtol=1e-9)
    assert a.score(X) == pytest.approx(b.score(other) + np.log(units).sum(), abs=1e-8)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_integer_weights_equal_repeated_rows(estimator):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    a = estimator(3, random_state=0).fit(X, sample_weight=weights)
    b = estimator(3, random_state=0).fit(X.repeat(weights, 0))
    np.testing.assert_array_equal(a.labels_.repeat(weights), b.labels_)
    np.testing.assert_allclose(a.covariances_, b.covariances_, rtol=1e-12)


def test_a_sampled_search_does_not_depend_on_the_threads():
    data, _ = blobs(100_000, 3, 4)
    a, b = (CopulaMixture(4, random_state=0, n_jobs=n).fit(data) for n in (1, 2))
    assert a.elbo_ == b.elbo_
    np.testing.assert_array_equal(a.labels_, b.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_iteration_limit_is_not_convergence(estimator):
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = estimator(3, max_iter=3, random_state=0).fit(blobs(500, 2, 3, apart=0.7)[0])
    assert not model.converged_
    assert model.n_iter_ == 3


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_components_fall_in_weight_and_samples_follow_the_fit(estimator):
    model = estimator(3, random_state=0).fit(X[(LABELS == 0) | (np.arange(240) < 150)])
    assert np.all(np.diff(model.weights_) <= 0)
    rows, labels = model.sample(30_000)
    np.testing.assert_allclose(np.bincount(labels) / 30_000, model.weights_, atol=0.01)
    np.testing.assert_allclose(rows[labels == 0].mean(0), model.means_[0], atol=0.05)
    np.testing.assert_allclose(np.cov(rows[labels == 0].T), model.covariances_[0], atol=0.2)


def test_every_spelling_of_missing_gives_the_same_fit():
    holes = np.random.default_rng(0).random(X.shape) < 0.1
    plain = np.where(holes, np.nan, X)
    frame = pd.DataFrame(plain, columns=list("abc"))
    forms = [np.ma.array(X, mask=holes), frame.astype("Float64"), pl.from_pandas(frame)]
    forms.append(frame.astype(object).where(~holes, pd.NA))
    expected = VariationalMixture(3, random_state=0).fit(plain)
    for form in forms:
        model = VariationalMixture(3, random_state=0).fit(form)
        assert model.elbo_ == expected.elbo_
        np.testing.assert_array_equal(model.predict(form), expected.labels_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components must be .* not 0"),
        ({"n_components": 2.5}, "n_components must be .* not 2.5"),
        ({"covariance_type": "round"}, "covariance_type must be .* not 'round'"),
        ({"df": -1}, "df must be .* not -1"),
        ({"tol": np.nan}, "tol must be .* not nan"),
        ({"n_jobs": 0}, "n_jobs must be .* not 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        CopulaMixture(**options).fit(X)


def test_bad_input_is_named_and_leaves_the_earlier_fit_whole():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = VariationalMixture(3, random_state=0).fit(frame)
    with pytest.raises(ValueError, match="Column 'name' does not hold numbers"):
        model.fit(frame.assign(name="Ada"))
    with pytest.raises(ValueError, match=r"sample_weight is -1\.0 at row 5"):
        model.fit(X, sample_weight=np.where(np.arange(240) == 5, -1, 1))
    np.testing.assert_array_equal(model.predict(frame), model.labels_)
    frame.loc[9, "b"] = -np.inf
    with pytest.raises(ValueError, match="row 9, column 'b'"):
        model.predict(frame)
