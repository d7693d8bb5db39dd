"""The scenarios: their data, their measures and the claims that the manual makes of them."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from copulavb.experiments.methods import METHODS, fit, log_density_given
from copulavb.experiments.repeats import mean_over_runs
from copulavb.experiments.scenario_data import SCENARIOS, draw_scenario
from copulavb.experiments.scenarios import scenario_experiment


@pytest.fixture(scope="module")
def table():
    return scenario_experiment(1, scenarios=["B", "C", "D"]).set_index(["scenario", "method"])


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_is_seeded_and_its_test_rows_are_new(name):
    sample = draw_scenario(name, seed=3)
    assert np.array_equal(sample.X, draw_scenario(name, seed=3).X)
    assert sample.X_test.shape == sample.X.shape
    assert not np.isin(sample.X_test, sample.X).any()
    assert sample.labels.max() + 1 == sample.n_components


def test_rows_follow_their_components():
    truth = draw_scenario("B", seed=0).truth
    for k in range(3):
        X = truth.rows(np.full(50_000, k), np.random.default_rng(k))
        np.testing.assert_allclose(X.mean(axis=0), truth.means[k], atol=0.03)
        np.testing.assert_allclose(np.cov(X.T), truth.covariances[k], atol=0.03)


def test_an_unknown_scenario_is_refused():
    with pytest.raises(ValueError, match="no scenario 'F'"):
        draw_scenario("F", seed=0)


def test_cvb_ties_with_vb_on_overlapping_independent_rows(table):
    assert table["ari"]["B", "cvb"] >= table["ari"]["B", "vb"] - 0.03
    assert table["elbo"]["B", "cvb"] == pytest.approx(table["elbo"]["B", "vb"], abs=5)


def test_only_the_copula_finds_moons_and_regions(table):
    ari = table["ari"].unstack()
    assert ari["cvb_graph"]["C"] >= 0.95
    assert ari["cvb_graph"]["D"] >= 0.90 and ari["cvb_field"]["D"] >= 0.85
    assert ari.loc[["C", "D"], ["kmeans", "em", "vb", "cvb"]].to_numpy().max() < 0.65


def test_cvb_reaches_the_limit_with_many_clusters():
    sample = draw_scenario("E", seed=0)
    limit = adjusted_rand_score(sample.labels, sample.truth.log_joint(sample.X).argmax(axis=1))
    labels = fit("cvb", sample.X, sample.n_components, 0, {}).labels
    assert adjusted_rand_score(sample.labels, labels) >= limit - 0.01


def test_a_measure_is_empty_exactly_where_it_does_not_apply(table):
    def having(measure, scenario):
        return set(table.loc[scenario, measure].dropna().index)

    assert having("ari", "B") == {*METHODS, "limit"}
    assert having("ari", "C") == having("ari", "D") == having("seconds", "B") == set(METHODS)
    assert having("test_loglik", "B") == {*METHODS, "limit"} - {"kmeans"}
    assert having("elbo", "B") == {"vb", "cvb"}
    assert having("elbo", "D") == {"vb", "cvb", "cvb_field"}


def test_the_limits_density_is_the_true_one(table):
    sample = draw_scenario("B", seed=0)
    density = sum(
        weight * multivariate_normal(mean, covariance).pdf(sample.X_test)
        for weight, mean, covariance in zip(*sample.truth, strict=True)
    )
    assert table["test_loglik"]["B", "limit"] == pytest.approx(np.log(density).mean())


def test_the_density_with_a_rows_own_weights_integrates_to_one():
    sample = draw_scenario("D", seed=0)
    mixture = fit("cvb_graph", sample.X, 3, 0, {"coords": sample.coords}).mixture
    step = 0.1
    grid = np.mgrid[-10:10:step, -10:10:step].reshape(2, -1).T
    weights = np.array([0.05, 0.15, 0.8])
    mass = np.exp(log_density_given(mixture, grid, np.tile(weights, (len(grid), 1)))) * step**2
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(mass @ grid, weights @ mixture.means_, atol=1e-2)


def test_standard_errors_are_those_of_the_mean():
    runs = pd.DataFrame({"method": ["b", "b", "a"], "ari": [1.0, 3.0, 5.0]})
    expected = pd.DataFrame({"method": ["b", "a"], "ari": [2.0, 5.0], "ari_se": [1.0, np.nan]})
    pd.testing.assert_frame_equal(mean_over_runs(runs, by=["method"]), expected)
