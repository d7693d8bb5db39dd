"""Hard cases among rows with positions."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture


def sticky(rng, n, K, stay):
    z = np.zeros(n, int)
    for i in range(1, n):
        z[i] = z[i - 1] if rng.random() < stay else (z[i - 1] + rng.integers(1, K)) % K
    return z


def cycle(K, turns):
    z = np.arange(K * turns) % K
    X = (100 * z + np.random.default_rng(0).normal(size=len(z)))[:, None]
    return z, CopulaMixture(random_state=0).fit(X, coords=np.arange(len(z)))


def test_times_do_not_merge_states_that_are_100_deviations_apart():
    z, model = cycle(14, 100)
    assert ari(z, model.labels_) > 0.99


def test_a_fixed_cycle_of_many_states_is_not_independent():
    _, model = cycle(16, 60)
    assert model.transitions_.max(axis=1).min() > 0.9


def test_steps_and_turns_of_an_animal_have_three_states():
    rng = np.random.default_rng(1)
    z = sticky(rng, 2000, 3, 0.93)
    step = rng.gamma(np.array([1, 2, 5])[z], np.array([0.01, 0.08, 0.2])[z])
    angle = rng.vonmises(np.array([np.pi, 0, 0])[z], np.array([0.7, 0.4, 6])[z])
    step[(z == 0) & (rng.random(2000) < 0.15)] = 0
    angle[step == 0] = np.nan
    X = pd.DataFrame({"step": step, "angle": angle})
    assert CopulaMixture(random_state=0).fit(X, coords=np.arange(2000)).n_components_ == 3


def stripes(seed=1):
    z = np.tile(np.arange(60) // 20, (40, 1))
    colours = np.array([[200, 40, 40], [40, 180, 60], [60, 60, 220]])
    return (colours[z] + np.random.default_rng(seed).normal(0, 8, (40, 60, 3))).astype("u1"), z


@pytest.mark.parametrize("seed", [0, 6, 9])
def test_three_flat_stripes_are_no_trend(seed):
    image, z = stripes(seed)
    y, x = np.indices(z.shape).reshape(2, -1)
    model = CopulaMixture(random_state=0).fit(image.reshape(-1, 3), coords=np.c_[x, y])
    assert ari(z.ravel(), model.labels_) > 0.99


def fitted(X, K="auto", options=(), **given):
    return CopulaMixture(K, random_state=0, **dict(options)).fit(X, **given)


def grid(*shape):
    return np.indices(shape).reshape(len(shape), -1).T


def blobs(shares, n, seed, gap=6):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return gap * np.eye(len(shares))[y] + rng.normal(size=(n, len(shares))), y


def test_centring_the_columns_changes_nothing():
    xy = grid(40, 40)
    y = xy[:, 0] // 14
    X = np.exp(1.2 * (np.random.default_rng(0).normal(size=(1600, 3)) + np.eye(3)[y]))
    assert ari(y, fitted(X - X.mean(0), 3, coords=xy).labels_) > 0.95


def test_many_clear_regions_are_not_capped():
    rng, xy = np.random.default_rng(0), grid(72, 72)
    y = xy[:, 0] // 12 * 6 + xy[:, 1] // 12
    drift = gaussian_filter(rng.normal(size=(72, 72, 8)), (1.2, 1.2, 0)).reshape(-1, 8)
    X = 4 * rng.normal(size=(36, 8))[y] + drift / drift.std() + 0.3 * rng.normal(size=drift.shape)
    assert ari(y, fitted(X, coords=xy).labels_) > 0.9


def test_the_iteration_limit_is_no_convergence_with_known_labels():
    X, y = blobs([1 / 3] * 3, 900, 0, gap=1.5)
    assert not fitted(X, 3, {"max_iter": 2}, known=np.where(np.arange(900) < 30, y, -1)).converged_
