"""Rows with positions, where more than the labels depends on position."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture, load

pytestmark = pytest.mark.filterwarnings("ignore:No dependence was found")


def fit(X, K="auto", **given):
    return CopulaMixture(K, random_state=0).fit(X, **given)


def grid(*shape):
    return np.indices(shape).reshape(len(shape), -1).T


def chain(rng, transitions, n):
    states = [0]
    for _ in range(n - 1):
        states.append(rng.choice(len(transitions), p=transitions[states[-1]]))
    return np.array(states)


def test_slides_with_offsets():
    rng = np.random.default_rng(0)
    xy, slide = rng.uniform(0, 100, (3000, 2)), np.repeat(range(3), 1000)
    layer = np.digitize(xy[:, 1], [33, 66])
    X = rng.normal(size=(3000, 10)) + 1.2 * np.eye(3, 10)[layer] + 1.5 * np.eye(3, 10, 3)[slide]
    assert ari(layer, fit(X, 3, coords=xy, groups=slide).labels_) >= 0.85


def test_slides_that_hold_different_regions():
    """Subtracting each slide's mean would be wrong here."""
    rng = np.random.default_rng(0)
    xy, slide = rng.uniform(0, 100, (2000, 2)), np.repeat(range(2), 1000)
    region = slide + (xy[:, 0] > 50)
    X = rng.normal(size=(2000, 5)) + 2 * np.eye(3, 5)[region]
    assert ari(region, fit(X, 3, coords=xy, groups=slide).labels_) >= 0.9


def test_batches_without_positions():
    rng = np.random.default_rng(0)
    y, batch = rng.integers(3, size=(2, 1500))
    X = rng.normal(size=(1500, 6)) + 4 * np.eye(3, 6)[y] + 6 * np.eye(3, 6, 3)[batch]
    model = fit(X, groups=batch)
    assert model.n_components_ == 3
    assert ari(y, model.labels_) >= 0.95


def test_many_rows_from_each_person():
    """Two kinds of person, 60 people, 25 rows each. Offsets must not absorb the kinds."""
    rng = np.random.default_rng(0)
    kind, who = rng.integers(2, size=60), np.arange(60).repeat(25)
    X = (6 * kind[:, None] * [1, 1, 0] + rng.normal(size=(60, 3)))[who] + 0.3 * rng.normal(
        size=(1500, 3)
    )
    model = fit(X, groups=who)
    assert model.n_components_ == 2
    assert ari(kind[who], model.labels_) >= 0.95


def test_a_drifting_column_hides_no_classes():
    rng = np.random.default_rng(0)
    t, y = np.arange(3000), rng.integers(2, size=3000)
    X = rng.normal(size=(3000, 2)) + np.c_[6 * y, t / 500]
    assert ari(y, fit(X, coords=t).labels_) >= 0.95


def test_uneven_lighting():
    xy = grid(90, 90)
    tissue = xy[:, 0] // 10 % 3
    value = np.array([93, 167, 216])[tissue] * (0.8 + 0.4 * xy[:, 1] / 89)
    value += 7 * np.random.default_rng(0).normal(size=len(xy))
    assert ari(tissue, fit(value[:, None], 3, coords=xy).labels_) >= 0.95


def test_an_image_clipped_to_eight_bits():
    xy = grid(100, 100)
    disc = np.hypot(*(xy - 50).T) < 32
    value = 50 + 130 * disc + 80 * np.random.default_rng(0).normal(size=len(xy))
    assert ari(disc, fit(value.clip(0, 255).astype("uint8")[:, None], 2, coords=xy).labels_) >= 0.93


def test_thin_parts_of_a_large_shape():
    xy = grid(110, 130)
    body = (abs(xy[:, 0] - 35) < 22) & (abs(xy[:, 1] - 65) < 48)
    legs = (xy[:, 0] >= 57) & (xy[:, 0] < 105) & np.isin(xy[:, 1] // 4, (6, 11, 20, 25))
    found = []
    for seed in (0, 1, 2, 3, [2, 2], [2, 3]):  # in the last two, the search ends with lam near 0.8
        value = (body | legs) + np.random.default_rng(seed).normal(size=len(xy))
        model = fit(value[:, None], 2, coords=xy)
        found.append((model.labels_[legs] == model.means_.argmax()).mean())
    assert min(found) >= 0.6


@pytest.mark.parametrize(
    ("transitions", "gap", "least"),
    [
        ([[0.99, 0.01, 0], [0.02, 0.48, 0.5], [0, 0.5, 0.5]], 1.5, 0.8),
        ([[0.1, 0.9, 0], [0, 0.1, 0.9], [0.9, 0, 0.1]], 1.0, 0.7),
    ],
    ids=["one_lasting_two_brief", "cycle"],
)
def test_transitions_are_learned(transitions, gap, least):
    rng = np.random.default_rng(0)
    states = chain(rng, transitions, 4000)
    X = gap * np.array([[0, 0], [1.5, 0.5], [0.5, 1.8]])[states] + rng.normal(size=(4000, 2))
    model = fit(X, 3, coords=np.arange(4000))
    assert ari(states, model.labels_) >= least
    order = [np.bincount(model.labels_[states == k]).argmax() for k in range(3)]
    assert np.abs(model.transitions_[np.ix_(order, order)] - transitions).max() < 0.1


def test_activities_that_oscillate():
    rng = np.random.default_rng(0)
    t = np.arange(3600)
    activity = t // 600 % 3
    swing = np.array([[3, 0.5, 0], [0.5, 3, 0], [2, -2, 2]])[activity] * np.sin(t / 5)[:, None]
    model = fit(swing + 0.4 * rng.normal(size=(3600, 3)), 3, coords=t)
    assert ari(activity, model.labels_) >= 0.9
    assert np.count_nonzero(np.diff(model.labels_)) <= 10


@pytest.mark.parametrize("where", ["time", "space"])
def test_correlated_noise_has_no_states(where):
    rng = np.random.default_rng(0)
    if where == "time":
        X, coords = lfilter([1], [1, -0.8], rng.normal(size=(4000, 2)), axis=0), np.arange(4000)
    else:
        X, coords = (
            gaussian_filter(rng.normal(size=(60, 60, 2)), (1, 1, 0)).reshape(-1, 2),
            grid(60, 60),
        )
    assert fit(X, coords=coords).n_components_ == 1


def test_probabilities_allow_for_correlated_noise():
    rng = np.random.default_rng(0)
    region = gaussian_filter(rng.normal(size=(90, 90, 3)), (8, 8, 0)).argmax(2).ravel()
    noise = gaussian_filter(rng.normal(size=(90, 90, 3)), (1.5, 1.5, 0)).reshape(-1, 3)
    model = fit(1.8 * np.eye(3)[region] + noise / noise.std(), 3, coords=grid(90, 90))
    match = np.array(
        [np.bincount(region[model.labels_ == k], minlength=3).argmax() for k in range(3)]
    )
    right = match[model.labels_] == region
    assert right.mean() >= 0.85
    assert abs(model.responsibilities_.max(1).mean() - right.mean()) < 0.04


def test_intervals_allow_for_correlated_noise():
    """The variance of a mean of this noise is nine times that of independent rows."""
    rng, state = np.random.default_rng(0), np.arange(4000) // 500 % 2
    noise = lfilter([0.6], [1, -0.8], rng.normal(size=(4000, 2)), axis=0)
    model = fit(4 * state[:, None] + noise, 2, coords=np.arange(4000))
    widths = np.diff(model.credible_intervals().means) / (2 * 1.96 * (9 / 2000) ** 0.5)
    assert (widths > 0.7).all() and (widths < 1.3).all()


@pytest.mark.parametrize("where", ["time", "space"])
def test_states_are_counted_under_correlated_noise(where):
    rng = np.random.default_rng(0)
    if where == "time":
        coords, noise = np.arange(3600), lfilter([1], [1, -0.8], rng.normal(size=(3600, 3)), axis=0)
    else:
        coords, noise = grid(60, 60), gaussian_filter(rng.normal(size=(60, 60, 3)), (1, 1, 0))
    state = np.arange(3600) // 600 % 3
    model = fit(2.5 * np.eye(3)[state] + noise.reshape(-1, 3) / noise.std(), coords=coords)
    assert model.n_components_ == 3 and ari(state, model.labels_) > 0.8


@pytest.mark.parametrize("seed", [0, 1])
def test_drift_within_two_clear_regions_makes_no_more_of_them(seed):
    rng, xy = np.random.default_rng(seed), grid(50, 50)
    region = xy[:, 0] // 25
    drift = gaussian_filter(rng.normal(size=(50, 50, 8)), (1.5, 1.5, 0)).reshape(-1, 8)
    X = 2.5 * np.eye(8)[region] + drift / drift.std() + rng.normal(size=drift.shape)
    model = fit(X, coords=xy)
    assert model.n_components_ == 2 and ari(region, model.labels_) > 0.95


def batches(rng, groups, kinds):
    offsets = 6 * np.eye(6)[3:].repeat(2, 0) * [[1], [-1], [1], [-1], [1], [-1]]
    return rng.normal(size=(len(kinds), 6)) + 4 * np.eye(3, 6)[kinds] + offsets[groups]


def test_new_groups_get_offsets_and_old_ones_keep_theirs(tmp_path):
    rng = np.random.default_rng(0)
    kind, batch = rng.integers(3, size=1800), np.arange(1800) // 300
    X = batches(rng, batch, kind)
    fitted = fit(X[:1200], groups=batch[:1200])
    fitted.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert model.adjustments_ == ["the offsets of 4 groups"]
    assert ari(kind, model.predict(X, groups=batch)) > 0.95
    assert model.predict(X[:1], groups=batch[:1]) == fitted.labels_[0]
    with pytest.warns(UserWarning, match="Give groups"):
        model.predict(X)
    assert fit(X, 3, groups=batch).set_params(adjust=False).fit(X, groups=batch).adjustments_ == []


def test_a_group_of_one_row_is_not_centred_away():
    rng = np.random.default_rng(0)
    kind, batch = rng.integers(3, size=930), np.append(np.arange(900) // 300, np.arange(3, 33))
    X = rng.normal(size=(930, 6)) + 6 * np.eye(3, 6)[kind] + rng.normal(size=(33, 6))[batch]
    model = fit(X, 3, groups=batch)
    assert model.adjustments_ and ari(kind[900:], model.labels_[900:]) > 0.8


def test_groups_that_are_each_one_cluster_stay_apart():
    kind = np.arange(900) // 300
    X = np.random.default_rng(0).normal(size=(900, 3)) + 2 * np.eye(3)[kind]
    model = fit(X, 3, groups=kind)
    assert model.adjustments_ == [] and ari(kind, model.labels_) > 0.95 > ari(
        kind, fit(X, 3).labels_
    )


def test_a_trend_is_named_saved_and_continued(tmp_path):
    rng = np.random.default_rng(0)
    t, y = np.arange(2200), np.arange(2200) // 20 % 2
    X = (6 * y + t / 150 + rng.normal(size=2200))[:, None]
    fit(X[:2000], 2, coords=t[:2000]).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert model.adjustments_ == ["a trend over time"] and model.transitions_.trace() > 1.8
    assert ari(y, model.predict(X, coords=t)) > 0.98
    with pytest.warns(UserWarning, match="far outside"):
        model.predict(X, coords=t + 2000)


@pytest.mark.parametrize("gap", [1.0, 2.0, 6.0])
@pytest.mark.parametrize("K", [4, "auto"])
def test_layers_are_not_taken_for_a_trend(K, gap):
    xy = grid(40, 40)
    layer = xy[:, 0] // 10
    X = gap * layer[:, None] + np.random.default_rng(0).normal(size=(1600, 2))
    model = fit(X, K, coords=xy)
    assert model.adjustments_ == [] and ari(layer, model.labels_) > 0.8


def test_faint_layers_beside_a_clear_one_are_not_taken_for_a_trend():
    xy = grid(48, 40)
    layer = np.minimum(xy[:, 0] // 10, 3)
    X = np.array([0, 1.5, 3, 12])[layer, None] + np.random.default_rng(0).normal(size=(1920, 2))
    model = fit(X, coords=xy)
    assert model.adjustments_ == [] and ari(layer, model.labels_) > 0.9
    assert model.n_components_ == 4


def test_batches_that_multiply():
    rng = np.random.default_rng(0)
    kind, batch = rng.integers(3, size=(2, 1500))
    logs = rng.normal(size=(1500, 4)) + 5 * np.eye(3, 4)[kind] + 2 * rng.normal(size=(3, 4))[batch]
    assert ari(kind, fit(np.exp(0.4 * logs), 3, groups=batch).labels_) > 0.95
