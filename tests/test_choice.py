"""The choice among candidate fits, and what is said about it."""

import numpy as np
import pandas as pd
import pytest
from drawn import fit, gaussians, yes_no
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import f1_score

import copulavb
from copulavb import CopulaMixture
from copulavb.inference import clustering
from copulavb.inference.choice import choose
from copulavb.inference.partitions import agreements
from copulavb.report.words import verdict


@pytest.mark.parametrize("K", ["auto", 3])
@pytest.mark.parametrize(("n", "D", "gap"), [(200, 15, 8), (1000, 30, 20), (1000, 40, 8)])
def test_clusters_that_one_column_shows(n, D, gap, K):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n)
    X = rng.normal(size=(n, D))
    X[:, 0] += gap * y
    assert ari(y, fit(X, K).labels_) > 0.95


@pytest.mark.parametrize("wide", [3, 6])
def test_two_tight_clusters_on_a_broad_one_with_k_given(wide):
    X, y = gaussians([0.3, 0.3, 0.4], [[-3, 0], [3, 0], [0, 0]], [0.5, 0.5, wide], 2000)
    assert ari(y, fit(X, 3).labels_) > 0.75


@pytest.mark.parametrize(
    ("weights", "gap", "n"),
    [([0.8, 0.2], 3, 100_000), ([0.8, 0.2], 3.5, 1000), ([0.95, 0.05], 4, 1000)],
)
def test_unequal_gaussians_three_or_four_deviations_apart(weights, gap, n):
    X, _ = gaussians(weights, [[0, 0], [gap, 0]], [1, 1], n)
    assert fit(X).n_components_ == 2


def test_crossing_ellipses():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = rng.normal(size=(2000, 2)) * [3, 0.3]
    X[y == 1] = X[y == 1, ::-1]
    assert ari(y, fit(X).labels_) > 0.7


def test_many_rows_settle_k_whatever_the_seed():
    X, _ = gaussians([0.5, 0.3, 0.2], [[0, 0], [3.2, 0], [0, 3.2]], [1, 1, 1], 200_000)
    assert [fit(X, seed=seed).n_components_ for seed in range(3)] == [3, 3, 3]


def test_one_percent_six_deviations_away():
    X, y = gaussians([0.99, 0.01], [[0, 0], [6, 0]], [1, 1], 1000)
    model = fit(X)
    assert ari(y, np.where(model.outliers_, -1, model.labels_)) > 0.85


def ratings(seed):
    """Twelve ratings from 1 to 4 of two rivals: neutrals, and the fans of each."""
    rng = np.random.default_rng(seed)
    z = rng.choice(3, 1300, p=[0.42, 0.32, 0.26])
    lean = np.array([[0, 0], [0.8, -0.8], [-0.8, 0.8]])[z] + rng.normal(0, 0.5, (1300, 2))
    felt = np.repeat(lean, 6, axis=1) + rng.normal(0, 0.7, (1300, 12))
    return pd.DataFrame(np.digitize(felt, [-1.1, 0, 1.1]) + 1).add_prefix("q"), z


def two_profiles():
    rng = np.random.default_rng(0)
    z = rng.choice(2, 800, p=[0.75, 0.25])
    return 1.3 * z[:, None] + rng.normal(size=(800, 5)), z


def three_profiles():
    """Low, middle and high, 3.35 standard deviations apart."""
    rng = np.random.default_rng(0)
    z = rng.choice(3, 600, p=[0.3, 0.45, 0.25])
    return 1.5 * (z[:, None] - 1) + rng.normal(size=(600, 5)), z


def velocities():
    """A main body, and two small tight groups, each over five of its deviations away."""
    rng = np.random.default_rng(3)
    return np.r_[rng.normal(9.7, 0.45, 7), rng.normal(21.3, 2.2, 72), rng.normal(33, 1, 3)][:, None]


def test_three_segments_of_ratings_are_three_segments():
    X, z = ratings(2)
    labels = CopulaMixture(3, random_state=0).fit_predict(X)
    assert np.bincount(labels, minlength=3).min() > 130
    assert ari(z, labels) > 0.3


def test_rows_in_a_class_match_its_weight():
    chances = [[0.1, 0.35, 0.15, 0.12], [0.8, 0.95, 0.3, 0.35]]
    X, _ = yes_no(6, chances, [0.8, 0.2], 1200)
    model = CopulaMixture(2, random_state=0).fit(X)
    assert model.predict_proba(X).mean(axis=0) == pytest.approx(model.weights_, abs=0.02)
    assert np.mean(model.labels_ == 1) < 0.3


def test_the_bound_listed_for_one_component_is_that_of_one_component():
    X, _ = two_profiles()
    listed = CopulaMixture(random_state=0).fit(X).elbo_by_k_
    assert listed[1] == pytest.approx(CopulaMixture(1, random_state=0).fit(X).elbo_, abs=5)


def test_a_wrong_number_of_classes_is_not_called_clear():
    X, _ = yes_no(
        0, np.kron(np.eye(6), np.ones(3)) * 0.8 + 0.1, [0.4, 0.2, 0.1, 0.1, 0.1, 0.1], 1500
    )
    said = " ".join(verdict(fit(X, 2)))
    assert "The number is in doubt" in said and "-k 6 gives that" in said


def test_three_textbook_profiles_are_not_one_population():
    X, _ = three_profiles()
    assert CopulaMixture(random_state=0).fit(X).n_components_ == 3


def test_small_remote_groups_are_not_one_population():
    model = CopulaMixture(random_state=0).fit(velocities())
    assert model.n_components_ >= 2
    assert model.labels_[0] != model.labels_[40]


def best_f1(members, labels):
    return max(f1_score(members, labels == k) for k in np.unique(labels))


def star_field(seed=0):
    """250 stars that move together, on the flank of a heavy-tailed field of 5,000."""
    rng = np.random.default_rng(seed)
    field = rng.standard_normal((5000, 3)) / np.sqrt(rng.chisquare(3, (5000, 1)) / 3)
    cluster = [1.5, -0.3, 0] + 0.07 * rng.standard_normal((250, 3))
    return np.r_[field, cluster], np.arange(5250) >= 5000


def test_a_sharp_peak_on_a_broad_field_is_a_cluster():
    X, members = star_field()
    assert best_f1(members, CopulaMixture(random_state=0).fit_predict(X)) > 0.85


def gene_counts(seed=0, n=500, genes=1000):
    """Four cell types, with sequencing depths that vary about tenfold."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(4, size=n)
    rate = rng.lognormal(0, 1.2, genes) * np.exp(
        (rng.random((4, genes)) < 0.1) * rng.normal(0, 1, (4, genes))
    )
    return rng.poisson(
        rate[kind] * rng.lognormal(0, 0.6, (n, 1)) * rng.gamma(8, 1 / 8, (n, genes))
    ), kind


def test_raw_counts_in_anndata_are_not_clustered_by_depth():
    import anndata
    from scipy import sparse

    from copulavb import tl

    counts, kind = gene_counts()
    adata = anndata.AnnData(sparse.csr_matrix(counts.astype("float32")))
    tl.cluster(adata)
    assert ari(kind, adata.obs["copulavb"]) > 0.9


def blobs(shares, n, seed, gap=6):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return gap * np.eye(len(shares))[y] + rng.normal(size=(n, len(shares))), y


def test_agreement_is_measured_against_other_numbers_of_clusters():
    x = np.random.default_rng(0).normal(size=(10000, 2))
    banana = np.c_[x[:, 0], x[:, 0] ** 2 + 0.5 * x[:, 1]]
    assert fit(banana, 4).alternatives_.agreement[4] < 0.9


def test_alternatives_give_each_number_a_probability_whatever_k_was_asked_for():
    X, _ = blobs([0.4, 0.3, 0.2, 0.1], 800, 0)
    free, given = (fit(X, K).alternatives_.probability for K in ("auto", 2))
    assert free.index.tolist() == list(range(1, len(free) + 1))
    assert free.sum() == pytest.approx(1) and free[4] > 0.7
    np.testing.assert_allclose(given, free)


def test_rings_need_no_option_and_their_model_works(tmp_path):
    rng = np.random.default_rng(0)
    y, angle = rng.integers(2, size=2000), rng.uniform(0, 2 * np.pi, 2000)
    X = (1 + y)[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.06, (2000, 2))
    fit(X[:1000]).save(tmp_path / "model.json")
    model = copulavb.load(tmp_path / "model.json")
    assert ari(y[1000:], model.predict(X[1000:])) > 0.95
    assert model.score_samples([[0, 0]])[0] < model.score_samples(X[1000:]).min()


def test_counts_scaled_by_their_totals_still_have_a_density_and_are_saved(tmp_path, monkeypatch):
    def by_totals(pool, *given):
        number = np.flatnonzero(pool.features["totals"] & (pool.K == 4))[0]
        return choose(pool, *given)._replace(number=number)

    monkeypatch.setattr(clustering, "choose", by_totals)
    counts, kind = gene_counts(n=600, genes=300)
    fit(counts[:400]).save(tmp_path / "model.json")
    model, new = copulavb.load(tmp_path / "model.json"), counts[400:]
    assert model.model_.labelling.margins.total > 0
    assert ari(kind[400:], model.predict(new)) > 0.85
    assert ari(model.predict(new), model.predict(3 * new)) == 1
    assert model.sample(2000)[0].mean() == pytest.approx(counts.mean(), rel=0.25)
    shuffled = np.random.default_rng(0).permuted(new, axis=1)
    assert model.score(new) > model.score(shuffled)


@pytest.mark.parametrize("K", ["auto", 3])
def test_the_order_of_rows_and_the_units_of_a_wide_table_change_nothing(K):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3, 70))[rng.integers(3, size=240)] / 2 + rng.normal(size=(240, 70))
    order = rng.permutation(240)
    other = fit((X * 10 ** rng.uniform(-3, 3, 70))[order], K)
    np.testing.assert_array_equal(other.labels_, fit(X, K).labels_[order])


def test_agreement_is_the_adjusted_rand_index_of_many_rows():
    rng = np.random.default_rng(0)
    a, weights = rng.integers(4, size=60), rng.integers(1, 4, 60)
    partitions = [a, a // 2, np.where(rng.random(60) < 0.3, 4, a), 0 * a]
    copies = [labels.repeat(2000 * weights) for labels in partitions]
    expected = [[ari(left, right) for right in copies] for left in copies]
    np.testing.assert_allclose(agreements(partitions, weights * 1.0), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_small_rings_have_true_weights_and_survive_known_labels_and_a_batch(seed):
    X, y = make_circles(320, factor=0.4, noise=0.04, random_state=seed)
    model = fit(X[:300], 2)
    np.testing.assert_allclose(np.bincount(model.labels_) / 300, model.weights_, atol=0.03)
    assert ari(y, model.partial_fit(X[300:]).predict(X)) > 0.9
    assert ari(y, fit(X, known=np.where(np.arange(320) < 12, y, -1)).labels_) > 0.9
