"""Maximum likelihood: its value, mclust's families, the table's figures and the bootstrap test."""

from functools import cache
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import rate
from scipy import stats
from scipy.linalg import expm
from scipy.special import entr, logsumexp

from copulavb import EMMixture, fit_table

# The covariances' parameters for K = 3 and D = 3, by the table of Celeux and Govaert (1995).
FAMILIES = {"EII": 1, "VII": 3, "EEI": 3, "VEI": 5, "EVI": 7, "VVI": 9, "EEE": 6}
FAMILIES |= {"VEE": 8, "EVE": 10, "VVE": 12, "EEV": 12, "VEV": 14, "EVV": 16, "VVV": 18}


def answers(N=400, items=5, seed=0):
    rng = np.random.default_rng(seed)
    yes = rng.random((N, items)) < np.where(rng.random((N, 1)) < 0.35, 0.8, 0.2)
    return pd.DataFrame(np.where(yes, "yes", "no")).add_prefix("q")


def profiles(N=300, seed=0):
    rng = np.random.default_rng(seed)
    return 1.5 * rng.integers(2, size=(N, 1)) + rng.normal(size=(N, 4))


def table_of(X, K, **options):
    return fit_table(X, K, random_state=0, **options)


def test_latent_classes_by_enumeration():
    X = answers(items=4)
    model = table_of(X, 2).model[0]
    yes = model.parameters().query("term == 'P(yes)'").estimate.to_numpy().reshape(2, 1, 4)
    patterns = np.array(list(product([False, True], repeat=4)))
    chances = model.weights_ @ np.where(patterns, yes, 1 - yes).prod(2)
    counts = ((X == "yes").to_numpy()[:, None] == patterns).all(2).sum(0)
    assert chances.sum() == pytest.approx(1)
    assert model.log_likelihood_ == pytest.approx(counts @ np.log(chances), abs=1e-3)
    assert model.n_parameters_ == 9

    # A table of the patterns with their counts is the same sample.
    short = table_of(patterns, 2, sample_weight=counts, weighting="frequency")
    assert short.bic[0] == pytest.approx(model.bic(X), abs=0.01)


def test_a_mixed_table_with_gaps_by_scipy():
    rng, z = np.random.default_rng(0), np.arange(300) % 3 == 0
    X = pd.DataFrame(rng.normal(size=(300, 2)) @ [[1, 5], [0, 9]] + 3 * z[:, None]).add_prefix("x")
    X = X.assign(visits=rng.poisson(1 + 4 * z), yes=1.0 * (rng.random(300) < 0.2 + 0.6 * z))
    X = X.mask(rng.random(X.shape) < 0.15)
    model = table_of(X, 2, margins={"visits": "count"}).model[0]
    logs, rows = np.tile(np.log(model.weights_), (300, 1)), model.parameters()
    rates, yes = (rows.estimate[rows.term == term].to_numpy() for term in ("rate", "P(1)"))
    logs += np.nan_to_num(stats.poisson.logpmf(X[["visits"]], rates))
    logs += np.nan_to_num(stats.bernoulli.logpmf(X[["yes"]], yes))
    for (n, x), k in product(enumerate(X.to_numpy()[:, :2]), range(2)):
        if (seen := np.flatnonzero(~np.isnan(x))).size:
            law = model.means_[k, seen], model.covariances_[k][np.ix_(seen, seen)]
            logs[n, k] += stats.multivariate_normal.logpdf(x[seen], *law)
    assert model.log_likelihood_ == pytest.approx(logsumexp(logs, 1).sum(), abs=0.01)
    assert model.n_parameters_ == 1 + 2 * (2 + 3 + 1 + 1)


@cache
def all_families():
    rng = np.random.default_rng(1)
    centres, sizes = 7 * np.eye(3), (150, 100, 70)
    shapes = np.eye(3) + 0.4 * rng.normal(size=(3, 3, 3))
    X = np.vstack([centres[k] + rng.normal(size=(n, 3)) @ shapes[k] for k, n in enumerate(sizes)])
    X = X * [1, 2, 0.5] + 10
    return X, table_of(X, 3, covariance_type=list(FAMILIES)).set_index("covariance_type")


def gaussian_likelihood(X, weights, means, covariances):
    logs = [stats.multivariate_normal.logpdf(X, means[k], covariances[k]) for k in range(3)]
    return logsumexp(np.transpose(logs) + np.log(weights / weights.sum()), 1).sum()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_a_maximum_under_its_constraint(family):
    X, table = all_families()
    model, (volume, shape, orientation) = table.model[family], family
    assert model.n_parameters_ == 2 + 9 + FAMILIES[family]
    S = model.covariances_
    S = S if S.ndim == 3 else S[..., None] * np.eye(3)
    axes = np.linalg.eigh(S)[1] if orientation == "V" else np.linalg.eigh(S[[0, 0, 0]])[1]
    axes = np.eye(3)[None] if orientation == "I" else axes
    logs = np.log((axes.mT @ S @ axes).diagonal(0, 1, 2))
    volumes, shapes = logs.mean(1, keepdims=True), logs - logs.mean(1, keepdims=True)
    assert_allclose(axes * np.exp(logs)[:, None] @ axes.mT, S, atol=1e-8)
    assert (np.ptp(volumes) < 1e-6) == (volume == "E")
    assert (np.ptp(shapes, axis=0).max() < 1e-6) == (shape != "V")
    assert (np.abs(shapes).max() < 1e-6) == (shape == "I")

    def moved(step, seed):
        """The log-likelihood after a random change that keeps the constraint."""
        rng = np.random.default_rng(seed)

        def change(letter, *size):
            return step * (letter != "I") * rng.normal(size=(3 if letter == "V" else 1, *size))

        turn, form = change(orientation, 3, 3), change(shape, 3)
        turned = expm(turn - turn.mT) @ axes
        variances = np.exp(logs + change(volume, 1) + form - form.mean(1, keepdims=True))
        weights, means = model.weights_ * np.exp(change("V")), model.means_ + change("V", 3)
        return gaussian_likelihood(X, weights, means, turned * variances[:, None] @ turned.mT)

    top = moved(0, 0)
    assert model.log_likelihood_ == pytest.approx(top, abs=0.05)  # the floor costs a little
    for seed in range(6):
        ahead, behind = moved(1e-4, seed) - top, moved(-1e-4, seed) - top
        assert ahead + behind < 0
        assert (ahead - behind) ** 2 / (-8 * (ahead + behind)) < 1e-3  # what Newton would gain


def test_a_freer_family_fits_no_worse():
    likelihoods = all_families()[1].log_likelihood
    for a, b in product(FAMILIES, repeat=2):
        if all("IEV".index(x) <= "IEV".index(y) for x, y in zip(a, b, strict=True)):
            assert likelihoods[a] < likelihoods[b] + 0.01, (a, b)


def test_the_figures_follow_their_formulas():
    X = profiles()
    table = table_of(X, [3, 1, 2], covariance_type=["EEI", "full"])
    assert list(table.n_components) == [3, 1, 2] * 2
    assert list(table.covariance_type) == ["EEI"] * 3 + ["full"] * 3
    assert table.p_bootstrap.isna().all()
    for row in table.itertuples():
        r, K, p = row.model.predict_proba(X), row.n_components, row.n_parameters
        deviance = -2 * row.model.score_samples(X).sum()
        expected = {
            "log_likelihood": -deviance / 2,
            "aic": deviance + 2 * p,
            "bic": deviance + p * np.log(300),
            "sabic": deviance + p * np.log(302 / 24),
            "icl": deviance + p * np.log(300) - 2 * np.log(r.max(1)).sum(),
            "relative_entropy": 1 - entr(r).sum() / (300 * np.log(K)) if K > 1 else np.nan,
            "smallest": r.mean(0).min(),
        }
        for name, value in expected.items():
            near = 0.1 if abs(value) > 1 else 1e-3
            assert getattr(row, name) == pytest.approx(value, abs=near, nan_ok=True), name


@pytest.mark.parametrize("X", [answers(), pd.DataFrame(profiles())], ids=["text", "numbers"])
def test_empty_rows_and_dask_change_no_figure(X):
    def figures(X):
        return table_of(X, [1, 2]).loc[:, "log_likelihood":"smallest"]

    assert_allclose(figures(X.reindex(range(-30, len(X)))), figures(X), rtol=1e-3)
    assert_allclose(figures(dd.from_pandas(X, 3)), figures(X), rtol=1e-3)


def test_numbers_with_two_values_are_items():
    text, coded = (table_of(X, 2) for X in (answers(), 1 + (answers() == "yes")))
    assert coded.log_likelihood[0] == pytest.approx(text.log_likelihood[0], abs=1e-3)
    assert coded.covariance_type[0] is None


@pytest.mark.filterwarnings("ignore:Every fit collapsed")
@pytest.mark.parametrize("family", ["VVI", "VVV", "EVI"])
@pytest.mark.parametrize("kind", ["tied values", "few rows"])
def test_no_component_has_collapsed(kind, family):
    X = profiles(25)[:, :2] if kind == "few rows" else profiles(200)[:, :2].round().clip(-1, 2)
    models = table_of(X, range(1, 6), covariance_type=family).model.dropna()
    assert len(models) >= 2
    for model in models:
        r = model.predict_proba(X)
        for own in r.T:
            assert np.cov(X.T, aweights=own, ddof=0).diagonal().min() > 1e-4
        assert r.sum(0).min() > 3


def test_where_every_fit_collapses_it_is_said():
    X = profiles(13)
    with pytest.warns(UserWarning, match="collapsed .* 3 clusters"):
        table = table_of(X, [1, 3])
    assert table.model[1] is None and table.bic.isna().tolist() == [False, True]
    with pytest.raises(ValueError, match="collapsed"):
        EMMixture(3, n_init="search").fit(X)


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match="7 rows with 28 values are too few for the 44 parameters"):
        table_of(profiles(7), [1, 3])


@pytest.mark.filterwarnings("ignore:.*constant")
def test_a_constant_column_plays_no_part():
    with_it, without = (
        table_of(X, 2, covariance_type="EEI") for X in (np.c_[profiles(), np.ones(300)], profiles())
    )
    assert with_it.bic[0] == pytest.approx(without.bic[0], abs=0.01)


def test_the_bootstrap_test_stops_at_the_true_number():
    table = table_of(profiles(500), [1, 2, 3], covariance_type="EEI", bootstrap=199)
    assert np.isnan(table.p_bootstrap[0])
    assert table.p_bootstrap[1] == 1 / 200 and table.p_bootstrap[2] > 0.01
    assert 0.6 < table.relative_entropy[1] < 0.95


def test_the_bootstrap_takes_items_with_gaps_and_fits_the_smaller_model_itself():
    X = answers().mask(np.random.default_rng(1).random((400, 5)) < 0.1)
    assert table_of(X, 2, bootstrap=9).p_bootstrap[0] == 0.1
    first, again = (table_of(X, 4, bootstrap=9).p_bootstrap[0] for _ in "ab")
    assert first == again > 0.1


def test_a_needless_class_gains_as_much_in_a_replicate_as_in_the_table():
    options = {"covariance_type": "VVI", "bootstrap": 3}
    tables = (fit_table(profiles(150, n), 3, random_state=1000 + n, **options) for n in range(150))
    # The mean is 0.625, give or take 0.023, if the table's gain has each of the four ranks alike.
    assert 0.555 < np.mean([table.p_bootstrap[0] for table in tables]) < 0.695


@pytest.mark.parametrize(
    ("X", "K", "options", "cause"),
    [
        (answers(), 2, {"covariance_type": "EEI"}, "'EEI' constrains columns of numbers"),
        (profiles(), 2, {"covariance_type": ["EEI", "XYZ"]}, "covariance_type.*XYZ"),
        (profiles(3), 4, {}, "4 components in 3 rows"),
        (profiles(), [], {}, "at least one value"),
        (profiles(), [0, 1], {}, "n_components"),
        (profiles(), 2, {"bootstrap": -1}, "bootstrap"),
        (profiles(), 2, {"bootstrap": 9, "sample_weight": np.linspace(1, 9, 300)}, "sampling"),
        (profiles(), 2, {"margins": {"age": "count"}}, "column 'age'"),
        (profiles(3000), 2, {"margins": "categorical"}, "too many to be categorical"),
    ],
)
def test_bad_input_names_its_cause(X, K, options, cause):
    with pytest.raises(ValueError, match=cause):
        table_of(X, K, **options)


def test_a_number_asked_for_alone_reaches_the_maximum_of_a_whole_table():
    def reached(rng):
        X = np.exp(profiles(150, rng) / 2)
        alone, among = (
            fit_table(X, counts, covariance_type="VEV", random_state=0).log_likelihood.iloc[-1]
            for counts in ([3], [1, 2, 3])
        )
        return alone > among - 0.05

    assert rate(reached, 40) >= 0.75
