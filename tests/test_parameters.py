"""`parameters()`: its errors against numerical Hessians, its notes, and what keeps it the same."""

import pickle
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit, logsumexp

from copulavb import CopulaMixture, EMMixture, VariationalMixture, fit_table, load

N, RNG = 600, np.random.default_rng(0)
AGE = RNG.normal(4, 1.5, (N, 1))
Z = RNG.random((N, 1)) < expit(0.7 * AGE - 3.4)
ITEMS = pd.DataFrame(1.0 * (RNG.random((N, 4)) < 0.25 + 0.5 * Z)).add_prefix("item")
SCORES = pd.DataFrame((1 + 0.3 * Z) * RNG.normal(size=(N, 3)) + 1.8 * Z).add_prefix("score")
COUNTS = pd.DataFrame(RNG.poisson(2 + 3 * Z, (N, 2))).add_prefix("count")
MIXED = pd.concat([ITEMS.iloc[:, :2], SCORES.iloc[:, :2], COUNTS.iloc[:, :1]], axis=1)
GAPS = MIXED.mask(RNG.random(MIXED.shape) < 0.2)
WEIGHTS = RNG.uniform(50, 150, N) * (1 + 0.5 * ITEMS.item0.to_numpy())

CASES = {
    "latent classes": (ITEMS, {}),
    "profiles": (SCORES, {"covariance_type": "VVI"}),
    "equal variances": (SCORES, {"covariance_type": "EEI"}),
    "counts": (COUNTS, {}),
    "gaps": (GAPS, {"covariance_type": "VVI"}),
    "covariates": (ITEMS, {"covariates": AGE}),
    "copies": (ITEMS, {"sample_weight": 1 + np.arange(N) % 3, "weighting": "frequency"}),
    "sampling weights": (GAPS, {"covariance_type": "VVI", "sample_weight": WEIGHTS}),
    "weights and covariates": (ITEMS, {"covariates": AGE, "sample_weight": WEIGHTS}),
}


def best(X, K=2, **options):
    margins = {name: "count" for name in X.columns if str(name).startswith("count")}
    return fit_table(X, K, margins=margins, random_state=0, **options).model[0]


@cache
def fitted(case):
    return best(CASES[case][0], **CASES[case][1])


def log_densities(X, at):
    """Of each row under two classes. `at` has the parameters by cluster, column and term."""
    logs = np.zeros((N, 2))
    if (1, "", "share") in at:
        share = at[1, "", "share"]
    else:
        share = expit(at[1, "", "intercept"] + at[1, 0, "log odds"] * AGE[:, 0])
    for k in range(2):
        logs[:, k] = np.log(share if k else 1 - share)
        for name, x in X.items():
            if name.startswith("item"):
                own = np.log(x * at[k, name, "P(1)"] + (1 - x) * (1 - at[k, name, "P(1)"]))
            elif name.startswith("count"):
                own = x * np.log(at[k, name, "rate"]) - at[k, name, "rate"]
            else:
                variance = at.get((k, name, "variance"), at[0, name, "variance"])
                own = -((x - at[k, name, "mean"]) ** 2 / variance + np.log(variance)) / 2
            logs[:, k] += np.nan_to_num(own)
    return logsumexp(logs, 1)


def slopes(function, x, step=1e-4):
    return np.array([function(x + h) - function(x - h) for h in step * np.eye(len(x))]) / (2 * step)


@pytest.mark.parametrize("case", CASES)
def test_errors_are_those_of_the_hessian_or_the_sandwich(case):
    (X, options), rows = CASES[case], fitted(case).parameters()
    assert (rows.note == "").all()
    rows = rows[rows.term != "P(0)"]
    rows = rows[(rows.term != "share") | ((rows.cluster == 1) & ("covariates" not in options))]
    rows = rows[(rows.term != "variance") | (rows.cluster == 0) | (case != "equal variances")]
    keys = list(zip(rows.cluster, rows.column.fillna(""), rows.term, strict=True))
    X, w = {name: x.to_numpy() for name, x in X.items()}, options.get("sample_weight", np.ones(N))

    def scores(theta):
        return slopes(lambda at: log_densities(X, dict(zip(keys, at, strict=True))), theta)

    theta = rows.estimate.to_numpy()
    covariance, each = np.linalg.inv(-slopes(lambda at: scores(at) @ w, theta)), scores(theta) * w
    assert np.abs(covariance @ each.sum(1) / rows.se).max() < 0.05  # it is the maximum
    if "weights" in case:
        covariance = covariance @ each @ each.T @ covariance
    assert_allclose(rows.se, np.sqrt(covariance.diagonal()), rtol=0.01)


def test_errors_allow_for_unknown_correlations():
    X = SCORES.to_numpy()[:, :2] @ [[1, 0.5], [0, 1]] + Z
    model = best(pd.DataFrame(X))

    def total(theta):
        laws = [(m[:2], m[[2, 4, 4, 3]].reshape(2, 2)) for m in theta[1:].reshape(2, 5)]
        first, second = (stats.multivariate_normal.pdf(X, *law) for law in laws)
        return np.log(theta[0] * first + (1 - theta[0]) * second).sum()

    own = np.c_[model.means_, model.covariances_[:, [0, 1, 0], [0, 1, 1]]]
    hessian = slopes(lambda at: slopes(total, at), np.append(model.weights_[0], own))
    se = np.sqrt(np.linalg.inv(-hessian).diagonal())
    assert_allclose(model.parameters().se, se[[0, 1, 3, 2, 4, 0, 6, 8, 7, 9]], rtol=0.01)


def test_one_cluster_has_the_textbook_errors_and_intervals():
    rows = best(MIXED, 1, covariance_type="VVI").parameters(0.9).set_index(["column", "term"])
    p, x, counts = MIXED.item0.mean(), MIXED.score0, MIXED.count0
    mean, level = rows.loc["score0", "mean"], rows.loc["item0", "P(1)"]
    assert_allclose(
        [mean.se, rows.se["score0", "variance"], rows.se["count0", "rate"], level.se],
        np.sqrt(np.array([x.var(ddof=0), 2 * x.var(ddof=0) ** 2, counts.mean(), p * (1 - p)]) / N),
        rtol=1e-3,
    )
    assert_allclose([mean.low, mean.high], stats.t.interval(0.9, N - 1, x.mean(), mean.se))
    jeffreys = stats.beta.interval(0.9, N * p + 0.5, N * (1 - p) + 0.5)
    assert_allclose([level.low, level.high], jeffreys, rtol=1e-4)


def test_intervals_of_latent_class_shares_cover():
    held, widths = 0, []
    for seed in range(100, 112):
        rng = np.random.default_rng(seed)
        X = rng.random((2000, 5)) < np.where(rng.random((2000, 1)) < 0.3, 0.7, 0.3)
        low, high = CopulaMixture(2, random_state=0).fit(X).credible_intervals().weights[1]
        held, widths = held + (low < 0.3 < high), [*widths, high - low]
    assert held >= 10 and np.mean(widths) < 0.2


@pytest.mark.parametrize("estimator", [CopulaMixture, VariationalMixture])
def test_bayesian_errors_are_near_those_of_the_likelihood(estimator):
    X = SCORES + 0.7 * Z
    model = estimator(2, covariance_type="diag", random_state=0).fit(X)
    rows, other = model.parameters(), best(X, covariance_type="VVI").parameters()
    assert_allclose(rows.se[rows.term != "variance"], other.se[other.term != "variance"], rtol=0.15)
    intervals = model.credible_intervals()
    for term, ends in (("share", intervals.weights), ("mean", intervals.means)):
        assert_allclose(rows[rows.term == term][["low", "high"]], ends.reshape(-1, 2))


def test_a_learned_prior_leaves_a_variance_its_error():
    X = np.random.default_rng(0).normal(size=(N, 3)) + 6 * Z
    rows = VariationalMixture(2, random_state=0).fit(X).parameters().query("term == 'variance'")
    assert (rows.se / rows.estimate).min() > 0.8 * np.sqrt(2 / N)


def test_levels_keep_their_own_order():
    levels = ["never", "sometimes", "often"]
    codes = (ITEMS.item0 + ITEMS.item1).astype(int)
    X = SCORES.assign(how=pd.Categorical.from_codes(codes, levels), code=10 - 4 * codes)
    model = EMMixture(margins={"code": "categorical"}).fit(X)
    rows, shares = model.parameters().set_index("column"), np.bincount(codes) / N
    assert rows.term["how"].tolist() == [f"P({level})" for level in levels]
    assert rows.term["code"].tolist() == ["P(2)", "P(6)", "P(10)"]
    assert_allclose([rows.estimate["how"], rows.estimate["code"][::-1]], [shares, shares])


def assert_noted(rows, which, note):
    assert which.any() and (rows.note[which] == note).all()
    assert rows[which][["se", "low", "high"]].isna().all(axis=None)
    assert (rows.se[~which] > 0).all() and (rows.note[~which] == "").all()


def test_a_probability_of_0_is_on_the_boundary():
    rows = best((SCORES + 9 * Z).assign(item=ITEMS.item0 * Z[:, 0])).parameters()
    assert_noted(rows, (rows.column == "item") & (rows.cluster == 0), "on the boundary")


def test_a_variance_at_its_floor_is_on_the_boundary():
    X = (SCORES + 9 * Z).assign(flat=SCORES.score0[::-1].to_numpy() * Z[:, 0])
    rows = EMMixture(2, covariance_type="diag", random_state=0).fit(X).parameters()
    assert_noted(rows, (rows.column == "flat") & (rows.cluster == 0), "on the boundary")


def test_two_items_do_not_identify_two_classes():
    with pytest.warns(UserWarning, match="not identified: it has 5 parameters.* 4 patterns"):
        rows = best(ITEMS.iloc[:, :2]).parameters()
    assert_noted(rows, rows.term != "", "not identified")


def test_four_items_do_not_identify_three_classes_though_the_patterns_suffice():
    """Goodman's (1974) example, with each pattern's expected count."""
    patterns = np.indices([2] * 4).reshape(4, -1).T
    yes = np.array([[0.2, 0.2, 0.25, 0.2], [0.8, 0.75, 0.3, 0.2], [0.8, 0.8, 0.8, 0.75]])[:, None]
    counts = (np.array([5000, 3000, 2000]) @ np.where(patterns, yes, 1 - yes).prod(2)).round()
    rows = best(pd.DataFrame(patterns), 3, sample_weight=counts, weighting="frequency").parameters()
    assert (rows.note == "not identified").any()


def test_errors_that_take_the_labels_as_known_say_so():
    order = np.argsort(Z[:, 0], kind="stable")
    model = CopulaMixture(2, random_state=0).fit(SCORES.iloc[order], coords=np.arange(N))
    assert set(model.parameters().note) == {"too narrow where clusters overlap"}


def test_known_labels_narrow_the_errors_to_the_binomial():
    model = CopulaMixture(2, random_state=0).fit(ITEMS, known=1 * Z[:, 0])
    assert model.parameters().se[0] == pytest.approx(Z.std() / N**0.5, rel=0.02)


def test_a_second_batch_narrows_the_errors():
    model = EMMixture(2, covariance_type="EEI", random_state=0).fit(SCORES)
    before = model.parameters().se
    assert_allclose(model.partial_fit(SCORES).parameters().se, before / 2**0.5, rtol=0.05)


@pytest.mark.parametrize("case", ["gaps", "weights and covariates"])
def test_saving_and_pickling_keep_the_parameters(case, tmp_path):
    model = best(CASES[case][0], **CASES[case][1])  # whose errors nobody has asked for yet
    copy = pickle.loads(pickle.dumps(model))
    model.save(tmp_path / "model.json")
    for other in (copy, load(tmp_path / "model.json")):
        assert_frame_equal(other.parameters(), model.parameters())
        assert other.log_likelihood_ == model.log_likelihood_
        assert other.n_parameters_ == model.n_parameters_


@pytest.mark.parametrize("convert", [lambda X: dd.from_pandas(X, 3), pl.from_pandas])
@pytest.mark.parametrize("case", ["sampling weights", "covariates"])
def test_dask_and_polars_give_the_same(case, convert):
    X, options = CASES[case]
    rows = best(convert(X), **options).parameters()
    assert_frame_equal(rows, fitted(case).parameters(), rtol=5e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["format_1/em", "format_1/cvb", "format_2/mixed"])
def test_an_older_file_has_estimates_and_says_why_no_errors(name):
    model = load(Path(__file__).parent / f"data/{name}.json")
    rows = model.parameters()
    assert_allclose(rows.estimate[rows.term == "share"], model.weights_)
    assert rows.se.isna().all() and rows.note.str.contains("fit it again").all()


@pytest.mark.parametrize("level", [0, 1, 95])
def test_the_level_is_a_share(level):
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        fitted("counts").parameters(level)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_rows_far_from_a_cluster_are_skipped_without_changing_its_errors(weights, monkeypatch):
    """Also of a column that the cluster's own rows lack."""
    X = SCORES + 6 * Z
    X.loc[Z[:, 0], "score2"] = np.nan

    def table():
        return CopulaMixture(2, random_state=0).fit(X, sample_weight=weights).parameters()

    skipping = table()
    monkeypatch.setattr("copulavb.model.errors.NEGLIGIBLE", 0)
    assert_frame_equal(skipping, table())
