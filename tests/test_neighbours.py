"""`CopulaMixture` with neighbours, as users call it."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.ndimage import gaussian_filter
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture, load
from copulavb.inference.neighbours import patches, tiles

MEANS = np.array([[0, 0], [1.8, 0.4], [0.5, 2.0]])


def section(N=900, seed=0):
    """Three wavy layers that single rows tell apart poorly."""
    rng = np.random.default_rng(seed)
    xy = rng.random((N, 2))
    labels = np.digitize(xy[:, 1] + 0.08 * np.sin(6 * xy[:, 0]), [0.4, 0.72])
    return MEANS[labels] + rng.normal(size=(N, 2)), xy, labels


def series(N=900):
    labels = np.arange(N) // 60 % 3
    return MEANS[labels] + np.random.default_rng(0).normal(size=(N, 2)), np.arange(N), labels


X, XY, LABELS = section()


def fit(X=X, K=3, *, coords=None, graph=None, groups=None, **options):
    model = CopulaMixture(K, random_state=0, **options)
    return model.fit(X, coords=coords, graph=graph, groups=groups)


@pytest.fixture(scope="module", params=["graph", "field"])
def model(request):
    return fit(coords=XY, copula=request.param)


def test_regions_are_found(model):
    assert ari(LABELS, model.labels_) > 0.85 and 0.5 < model.dependence_ < 1
    assert (model.responsibilities_.argmax(1) == model.labels_).all()
    assert (np.diff(model.weights_) <= 0).all()
    assert np.isnan(model.elbo_) == (model.copula == "graph")
    assert model.pseudo_likelihood_ > fit().pseudo_likelihood_ + 100


def test_new_rows_use_their_positions_only_if_given(model):
    X, xy, labels = section(seed=1)
    assert ari(labels, model.predict(X, coords=xy)) > 0.8
    assert ari(labels, model.predict(X)) < 0.5


def test_row_order_rotation_and_scale_do_not_matter(model):
    order = np.random.default_rng(0).permutation(len(X))
    moved = XY @ [[0.6, 0.8], [-0.8, 0.6]] * 1e4 + 3e6
    other = fit(X[order], coords=moved[order], copula=model.copula)
    np.testing.assert_allclose(other.responsibilities_, model.responsibilities_[order], atol=1e-3)


@pytest.mark.parametrize("data", [section, series])
def test_k_is_found_where_single_rows_hide_it(data):
    X, coords, labels = data()
    model = fit(X, "auto", coords=coords)
    assert model.n_components_ == 3 and ari(labels, model.labels_) > 0.85
    assert fit(X, "auto").n_components_ < 3


def test_regions_that_differ_in_spread_are_found_under_correlated_noise():
    rng, xy = np.random.default_rng(0), np.indices((50, 50)).reshape(2, -1).T
    smooth = gaussian_filter(rng.normal(size=(2, 50, 50)), 2, axes=(1, 2)).reshape(2, -1).T
    labels = xy[:, 0] // 25
    X = (smooth / smooth.std() + rng.normal(size=(2500, 2))) * (1 + 2 * labels[:, None])
    assert ari(labels, fit(X, 2, coords=xy).labels_) > 0.9


def test_a_strong_dependence_gives_regions_where_kinds_of_row_mingle():
    rng, side = np.random.default_rng(0), (XY[:, 0] > 0.5).astype(int)
    kind = rng.random(len(XY)) < np.where(side, 0.8, 0.2)
    mingled = rng.normal(size=X.shape) + 8 * kind[:, None]
    assert ari(kind, fit(mingled, 2, coords=XY).labels_) == 1
    assert ari(side, fit(mingled, 2, coords=XY, dependence=0.9).labels_) > 0.5


def test_thin_lines_are_kept_and_no_component_is_left_empty():
    xy = np.indices((36, 36)).reshape(2, -1).T
    labels = (xy[:, 0] % 9 == 0).astype(int)
    X = 2 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(len(xy), 3))
    model = fit(X, "auto", coords=xy)
    assert model.n_components_ == 2 and ari(labels, model.labels_) > 0.85


@pytest.mark.parametrize("K", [2, "auto"])
def test_regions_with_equal_means_and_variances(K):
    side, (a, b) = (XY[:, 0] > 0.5).astype(int), np.random.default_rng(0).normal(size=(2, 900))
    crossed = np.c_[a, 0.6 * b + 0.8 * a * (2 * side - 1)]
    assert ari(side, fit(crossed, K, coords=XY).labels_) > 0.85


def test_salt_and_pepper_takes_no_region():
    spoiled = X.copy()
    spoiled[:20], spoiled[20:40] = -4, 6
    model = fit(spoiled, coords=XY)
    assert model.outliers_[:40].all() and ari(LABELS, model.labels_) > 0.85


def test_scattered_new_rows_do_not_drag_each_other():
    X, times, labels = series()
    model = fit(X, coords=times)
    assert ari(labels[::50], model.predict(X[::50], coords=times[::50])) >= ari(
        labels[::50], model.predict(X[::50])
    )


def test_a_chain_has_a_bound_that_never_falls():
    X, times, _ = series()
    model = fit(X, coords=times)
    assert np.diff(model.elbo_trace_).min() > -1e-6 and model.elbo_ > fit(X).elbo_ + 100


def test_the_user_can_fix_the_dependence():
    alone, off = fit(), fit(coords=XY, dependence=0)
    assert off.elbo_ == alone.elbo_ and (off.responsibilities_ == alone.predict_proba(X)).all()
    weak, strong = (fit(coords=XY, dependence=rho) for rho in (0.1, 0.8))
    assert (weak.dependence_, strong.dependence_) == (0.1, 0.8)
    assert ari(LABELS, strong.labels_) > ari(LABELS, weak.labels_) + 0.2


@pytest.mark.parametrize("share", [0.5, 0.15])
@pytest.mark.parametrize("copula", ["graph", "field"])
def test_unrelated_positions_do_no_harm(copula, share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2)) + 2.2 * (rng.random((900, 1)) < share)
    with pytest.warns(UserWarning, match="No dependence was found"):
        model = fit(X, 2, coords=XY, copula=copula)
    assert model.dependence_ == 0 and (model.labels_ == fit(X, 2).labels_).all()


def test_a_graph_with_one_way_links_lone_rows_and_a_hub():
    rng = np.random.default_rng(0)
    chance = np.where(LABELS[:, None] == LABELS, 0.012, 0.0003)
    links = (rng.random(chance.shape) < chance) * rng.uniform(1, 2, chance.shape)
    links[:3] = 1
    links[-10:] = links[:, -10:] = 0
    model = fit(graph=sparse.csr_array(links))
    assert ari(LABELS, model.labels_) > 0.85
    assert ari(model.labels_, model.predict(X, graph=sparse.csr_array(links))) > 0.95


def test_gaps_and_a_gross_row_work_with_neighbours():
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    holed[0] = 1e6
    empty, model = np.isnan(holed).all(1), fit(holed, coords=XY)
    assert model.outliers_[0] and model.outliers_.sum() < 5
    assert ari(LABELS, model.labels_) > 0.8
    assert empty.sum() > 20 and ari(LABELS[empty], model.labels_[empty]) > 0.7


def test_heavy_tails_work_with_neighbours():
    """About one draw in four ends in a poor optimum."""
    found = []
    for seed in range(5):
        stretch = np.sqrt(np.random.default_rng(seed).chisquare(3, (len(X), 1)) / 3)
        model = fit(MEANS[LABELS] + (X - MEANS[LABELS]) / stretch, coords=XY)
        found.append(model.df_ < 10 and ari(LABELS, model.labels_) > 0.8)
    assert sum(found) >= 3


@pytest.mark.parametrize("K", [2, "auto"])
def test_neighbours_in_feature_space_follow_rings(K):
    (X, labels), (new, new_labels) = (
        make_circles(400, noise=0.04, factor=0.5, random_state=seed) for seed in (0, 1)
    )
    model = fit(X, K, neighbors="features")
    assert ari(labels, model.labels_) > 0.98 and ari(new_labels, model.predict(new)) > 0.98


def test_only_the_ratios_of_weights_matter_and_weight_zero_hides_a_row():
    def weighted(X, weights):
        return CopulaMixture(3, random_state=0).fit(X, coords=XY, sample_weight=weights)

    plain, heavy = fit(coords=XY), weighted(X, np.full(900, 50))
    np.testing.assert_allclose(heavy.means_, plain.means_, atol=0.05)
    assert ari(plain.labels_, heavy.labels_) > 0.95
    hidden = np.arange(900) % 5 == 0
    model = weighted(X + 7 * hidden[:, None], ~hidden)
    np.testing.assert_allclose(np.sort(model.means_, 0), np.sort(MEANS, 0), atol=0.3)
    assert ari(LABELS[hidden], model.labels_[hidden]) > 0.7


def test_the_background_never_takes_over_a_quarter():
    rng = np.random.default_rng(0)
    clutter = rng.random(900) < 0.39
    table = np.where(clutter[:, None], rng.uniform(-40, 40, X.shape), X)
    table[0] = 1e4  # so that the fit starts with a background
    assert fit(table, coords=XY, df=np.inf, dependence=0.8).outliers_.mean() <= 0.25


@pytest.mark.parametrize("kind", ["skewed", "categorical", "wide"])
def test_every_kind_of_table_works_with_neighbours_and_groups(kind):
    rng, slide = np.random.default_rng(0), np.arange(900) % 2
    table = np.exp(X)
    if kind == "categorical":
        answers = np.where(rng.random((3, 900)) < 0.4, LABELS, rng.integers(3, size=(3, 900)))
        table = np.array(["a", "b", "c"], object)[answers.T]
    if kind == "wide":
        table = X @ rng.normal(size=(2, 120)) + 2 * rng.normal(size=(900, 120))
    model = fit(table, coords=XY, groups=slide)
    assert ari(LABELS, model.labels_) > 0.7 and model.adjustments_ == []


def test_many_columns_of_noise_cost_little():
    noisy = np.c_[X, np.random.default_rng(0).normal(size=(900, 46))]
    assert ari(LABELS, fit(noisy, coords=XY).labels_) > 0.75


def test_clear_clusters_that_mingle_survive_a_wandering_column():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=1500)
    wander = gaussian_filter(rng.normal(size=1500), 10)
    table = np.c_[8 * kind + rng.normal(size=1500), wander / wander.std()]
    with pytest.warns(UserWarning, match="No dependence was found"):
        assert ari(kind, fit(table, 2, coords=np.arange(1500)).labels_) > 0.99


@pytest.mark.parametrize("smooth", [0, 2], ids=["white noise", "correlated noise"])
@pytest.mark.parametrize(("K", "classes"), [(3, 3), (3, 2), ("auto", 3), ("auto", 2)])
def test_known_labels_name_regions_and_leave_room_for_new_ones(K, classes, smooth, tmp_path):
    rng, xy = np.random.default_rng(0), np.indices((45, 40)).reshape(2, -1).T
    layer, names = xy[:, 0] // 15, np.array(["top", "middle", "bottom"], object)
    drift = gaussian_filter(rng.normal(size=(45, 40, 3)), (2, 2, 0)).reshape(-1, 3)
    table = 2 * np.eye(3)[layer] + rng.normal(size=(1800, 3)) + 2.5 * smooth * drift
    known = np.where((rng.random(1800) < 0.01) & (layer < classes), names[layer], None)
    model = CopulaMixture(K, random_state=0).fit(table, coords=xy, known=known)
    names[classes:] = None
    assert (np.array(model.cluster_names_)[model.labels_] == names[layer]).mean() > 0.85
    assert all(model.cluster_names_[model.labels_[n]] == known[n] for n in np.flatnonzero(known))
    model.save(tmp_path / "model.json")
    assert (load(tmp_path / "model.json").predict(table, coords=xy) == model.labels_).mean() > 0.97


def test_new_positions_must_be_of_the_same_kind(model):
    with pytest.raises(ValueError, match="coords has 1 columns, but this model was fitted with 2"):
        model.predict(X, coords=XY[:, 0])


@pytest.mark.parametrize("data", [section, series])
def test_searching_in_patches_and_finishing_in_tiles_changes_little(data, monkeypatch):
    X, coords, _ = data(3000)
    whole = fit(X, coords=coords)
    monkeypatch.setattr(patches, "WHOLE_UP_TO", 2000)
    monkeypatch.setattr(patches, "PATCH_ROWS", 1500)
    monkeypatch.setattr(patches, "PATCHES", 15)
    for rows in (3000, 700):
        monkeypatch.setattr(tiles, "TILE_ROWS", rows)
        model = fit(X, coords=coords)
        assert ari(whole.labels_, model.labels_) > 0.95
        np.testing.assert_allclose(np.sort(model.means_, 0), np.sort(whole.means_, 0), atol=0.05)
        np.testing.assert_allclose(model.weights_, model.responsibilities_.mean(0), atol=2e-3)
        assert model.pseudo_likelihood_ == pytest.approx(whole.pseudo_likelihood_, abs=40)


def test_a_later_fit_without_neighbours_keeps_nothing_of_them():
    model = fit(coords=XY).fit(X)
    assert model.dependence_ == 0 and not hasattr(model, "responsibilities_")
    with pytest.raises(ValueError, match="fitted without neighbours"):
        model.predict(X, coords=XY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coords": XY[1:]}, r"coords has shape \(899, 2\), but X has 900 rows"),
        ({"coords": np.where(np.arange(900)[:, None] == 7, np.nan, XY)}, "position in row 7"),
        ({"coords": ["here"] * 900}, "numbers or dates"),
        ({"graph": sparse.eye_array(900, 800)}, r"graph has shape \(900, 800\)"),
        ({"graph": -2 * sparse.eye_array(900, k=1)}, "negative weight -2 between rows 0 and 1"),
        ({"coords": XY, "graph": sparse.eye_array(900)}, "Give only one"),
        ({"coords": XY, "groups": [None] * 900}, "groups is missing in row 0"),
        ({"groups": LABELS[1:]}, r"groups has shape \(899,\)"),
        ({"known": np.zeros(len(X)), "X": da.from_array(X)}, "cannot be a Dask collection"),
    ],
)
def test_bad_neighbours_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        CopulaMixture(3).fit(**{"X": X} | arguments)


def test_a_dense_field_too_large_for_memory_is_refused():
    N = 1_000_000
    with pytest.raises(ValueError, match="Lower rank"):
        fit(np.zeros((N, 1)), coords=np.arange(N), copula="field", rank=N)


@pytest.mark.parametrize("data", [section, series])
@pytest.mark.parametrize("given", ["nothing", "K", "labels"])
def test_other_numbers_and_stability_are_weighed(data, given):
    X, coords, labels = data()
    known = np.where(np.arange(900) % 40 == 0, labels, -1) if given == "labels" else None
    model = CopulaMixture(5 if given == "K" else "auto", random_state=0)
    probability = model.fit(X, coords=coords, known=known).alternatives_.probability
    assert probability.sum() == pytest.approx(1) and probability.idxmax() == 3
    assert probability[:2].any() == (given != "labels")
    assert model.alternatives_.loc[model.n_components_].notna().all()
    assert (model.stability_.min() > 0.85) == (given != "K")


def test_selection_by_bound_takes_the_best_score_even_if_it_slices_a_drift():
    rng, xy = np.random.default_rng(0), np.indices((30, 30)).reshape(2, -1).T
    drift = gaussian_filter(rng.normal(size=(30, 30, 2)), (1.5, 1.5, 0)).reshape(-1, 2)
    X = drift / drift.std() + 5 * (xy[:, :1] > 14)
    default, bound = (fit(X, "auto", coords=xy, selection=way) for way in ("agreement", "bound"))
    assert bound.n_components_ > default.n_components_ == 2
    assert bound.pseudo_likelihood_ > default.pseudo_likelihood_
