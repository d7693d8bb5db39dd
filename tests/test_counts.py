"""Poisson columns, through everything that a user does with a model."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.stats import poisson
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture, EMMixture, load

RATES = np.array([[0.5, 9], [6, 1], [14, 14]])
COUNTS = {"visits": "count", "calls": "count"}


def table(seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, 900, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(rng.poisson(RATES[y]), columns=list(COUNTS), dtype=float)
    return frame.assign(cm=rng.normal(2.0 * y), kind=np.array(list("abc"))[y]), y


@pytest.mark.parametrize("columns", [2, 3])
def test_counts_alone_and_in_a_mixed_table(columns, tmp_path):
    frame, y = table()
    X = frame.iloc[:, :columns].copy()
    X.iloc[::20, 0] = np.nan
    model = CopulaMixture(margins=COUNTS, random_state=0).fit(X)
    assert model.n_components_ == 3 and ari(y, model.labels_) > 0.9
    assert model.margins_["visits"] == "count"
    np.testing.assert_allclose(model.means_[:, :2], RATES, rtol=0.1, atol=0.2)
    chances = poisson.pmf(X.calls.to_numpy()[::20, None], RATES[:, 1]) * np.bincount(y)
    best = chances @ RATES[:, 0] / chances.sum(1) if columns == 2 else RATES[y[::20], 0]
    assert np.abs(model.impute(X)[::20, 0] - best).mean() < 0.5
    drawn, labels = model.sample(3000)
    assert not (drawn[:, :2] % 1).any()
    np.testing.assert_allclose(drawn[labels == 1, :2].var(0), RATES[1], rtol=0.25)
    assert (model.sample(200, given={"visits": 25})[1] == 2).all()
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(
        load(tmp_path / "model.json").score_samples(X), model.score_samples(X)
    )


def test_the_bound_of_one_component_is_its_evidence():
    x = np.array([0, 3, 1, 1, 7, 2, 2, 4.0])
    model = CopulaMixture(1, margins={0: "count"}).fit(x[:, None])

    def joint(rate):
        return stats.poisson.pmf(x, rate).prod() * stats.expon.pdf(rate, scale=x.mean())

    assert model.elbo_ == pytest.approx(np.log(quad(joint, 0, 30, epsabs=0)[0]))


def test_dask_gives_the_local_fit():
    X, settings = table()[0].iloc[:, :3].to_numpy(), {"margins": {0: "count"}, "random_state": 0}
    local, lazy = (CopulaMixture(3, **settings).fit(a) for a in (X, da.from_array(X, (200, 3))))
    np.testing.assert_array_equal(local.labels_, lazy.labels_)


@pytest.mark.parametrize("value", [-1, 2.5])
def test_a_value_that_is_no_count_is_refused(value):
    X = table()[0]
    model = CopulaMixture(3, margins=COUNTS, random_state=0).fit(X)
    X.loc[5, "calls"] = value
    for action in (model.predict, model.fit):
        with pytest.raises(
            ValueError, match=f"'calls' is given as 'count', but has the value {value}"
        ):
            action(X)


def test_counts_are_found_unasked_and_a_guess_refuses_no_later_cell():
    rng = np.random.default_rng(0)
    X = rng.poisson(np.array([[0.5, 4, 2], [4, 0.7, 2]])[rng.integers(2, size=1000)]).astype(float)
    model = CopulaMixture(random_state=0).fit(X)
    assert set(model.margins_.values()) == {"count"} and model.n_components_ == 2
    assert model.predict([[4.2, 0.9, 2]]) == model.predict([[4, 1, 2]])
    assert model.is_outlier([[4, 1, 2], [4, 1, -30]]).tolist() == [False, True]
    rounded = rng.multivariate_normal([20, 20], [[20, 15], [15, 20]], 1000).round()
    assert "count" not in CopulaMixture(random_state=0).fit(rounded).margins_.values()


@pytest.mark.parametrize("rate", [3, 9000])
def test_small_and_large_counts_have_their_poisson_likelihood(rate):
    x = np.random.default_rng(0).poisson(rate, (200, 1))
    model = EMMixture(1, margins={0: "count"}).fit(x)
    assert model.log_likelihood_ == pytest.approx(poisson.logpmf(x, x.mean()).sum())
