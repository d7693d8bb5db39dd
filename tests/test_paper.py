"""The paper's two experiments, against what its published program returns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from copulavb.experiments.bivariate import approximate, bivariate_experiment, kl_divergence
from copulavb.experiments.paper import (
    draw_square,
    fit_all,
    matched_error,
    mixture_experiment,
    purity,
)

PUBLISHED = Path(__file__).parent / "data" / "paper"
DATA_SETS = [json.loads(line) for line in (PUBLISHED / "mixture.jsonl").read_text().splitlines()]


def test_bivariate_divergences_match_the_published_program():
    expected = pd.read_csv(PUBLISHED / "bivariate.csv")
    pd.testing.assert_frame_equal(bivariate_experiment(), expected, rtol=0, atol=1e-8)


def test_a_start_without_correlation_is_mean_field_vb():
    end = approximate(0.0)[-1]
    assert end[0, 1] == 0
    assert kl_divergence(end) == pytest.approx(-np.log(1 - 0.8**2) / 2)


@pytest.mark.parametrize("rho", [-0.99, -0.3, 0.65, 0.99])
def test_no_half_step_raises_the_divergence(rho):
    assert np.diff([kl_divergence(q) for q in approximate(rho)]).max() <= 1e-12


def test_a_degenerate_start_is_refused():
    with pytest.raises(ValueError, match="rho_start"):
        approximate(1.0)


@pytest.mark.parametrize("data", DATA_SETS, ids=lambda data: f"radius {data['radius']}")
def test_mixture_methods_match_the_published_program(data):
    fits = fit_all(np.array(data["x"]), seed=0)
    for method, expected in data["results"].items():
        fit = fits[method]
        assert fit.elbo == pytest.approx(expected["elbo"], abs=1e-6), method
        if method not in ("cvb1", "cvb2"):  # their labels hinge on exact ties
            assert fit.labels.tolist() == expected["labels"], method
        if method != "cvb2":
            distances = cdist(fit.means, expected["means"], "chebyshev")
            allowed = 0.02 if method.startswith("cvb") else 1e-8  # it reports the pass before
            assert distances[linear_sum_assignment(distances)].max() < allowed, method


def test_a_vanishing_component_leaves_every_result_finite():
    # At this radius some branches' counts fall below the smallest normal number.
    for seed in range(12):
        for fit in fit_all(draw_square(8.0, seed).x, seed).values():
            assert np.isfinite(fit.means).all() and np.isfinite(fit.elbo)


def test_purity_counts_each_cluster_for_its_commonest_class():
    assert purity(np.array([0, 0, 0, 0, 3]), np.array([1, 1, 2, 0, 0])) == 60


def test_the_error_of_the_means_ignores_their_order():
    true_means = np.array([[0.0, 0.0], [10.0, 0.0]])
    assert matched_error(np.array([[10.0, 2.0], [0.0, 0.0]]), true_means) == 2


def test_purity_is_near_the_papers_and_alignment_removes_the_rest_of_the_error():
    table = mixture_experiment(200, radii=[8]).set_index("method")
    for method, published in {"vb": 80, "cvb1": 54, "cvb3": 89}.items():
        assert table["purity"][method] == pytest.approx(published, abs=3.5), method
    assert table["purity"][["cvb_aligned", "kmeans++"]].min() >= 99


def test_the_result_does_not_depend_on_threads():
    tables = [mixture_experiment(3, radii=[3], n_jobs=n_jobs) for n_jobs in (1, 2)]
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_no_runs_is_refused():
    with pytest.raises(ValueError, match="runs"):
        mixture_experiment(0)
