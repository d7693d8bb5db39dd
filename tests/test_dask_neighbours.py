"""Groups are fitted in shards, which gives the same result here and on Dask's workers."""

import gc
import logging
import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from sklearn.metrics import adjusted_rand_score as ari

from copulavb import CopulaMixture
from copulavb.data import shards
from copulavb.inference.neighbours import patches

GROUPS, SIDE = 6, 24
N = GROUPS * SIDE**2


def study(kind, offsets=0.0, trend=0.0, interleaved=False, seed=0):
    """X, the keywords of `fit`, and the labels, for six slides, recordings or batches."""
    rng = np.random.default_rng(seed)
    groups, place = np.divmod(np.arange(N), SIDE**2)
    xy = np.column_stack(np.divmod(place, SIDE))
    truth = (xy[:, 0] // 6 + xy[:, 1] // 12 + groups) % 3
    if kind == "batches":
        truth = np.where(rng.random(N) < 0.4, groups % 3, truth)
    X = (2.5 + 2 * trend) * np.eye(3)[truth] + rng.normal(size=(N, 3))
    X += offsets * rng.normal(size=(GROUPS, 3))[groups] + trend * xy[:, 1:] / 2
    given = {"groups": np.array(list("fedcba"))[groups]}
    if kind != "batches":
        given["coords"] = xy if kind == "slides" else place
    index = rng.permutation(N) if interleaved else np.arange(N)
    return X[index], {name: values[index] for name, values in given.items()}, truth[index]


def fit(X, K=3, **given):
    return CopulaMixture(K, random_state=0, search_effort=0.3).fit(X, **given)


def assert_same(spread, local):
    assert dask.is_dask_collection(spread.labels_)
    assert spread.adjustments_ == local.adjustments_
    assert spread.dependence_ == pytest.approx(local.dependence_, abs=1e-9)
    assert spread.pseudo_likelihood_ == pytest.approx(local.pseudo_likelihood_, abs=1e-5)
    np.testing.assert_allclose(spread.means_, local.means_, atol=1e-8)
    labels, r, outliers = dask.compute(spread.labels_, spread.responsibilities_, spread.outliers_)
    np.testing.assert_allclose(r, local.responsibilities_, atol=1e-6)
    np.testing.assert_array_equal(labels, local.labels_)
    np.testing.assert_array_equal(outliers, local.outliers_)


def divide(monkeypatch):
    """Three shards, searched in patches of half the rows."""
    monkeypatch.setattr(shards, "SHARD_ROWS", N // 3)
    monkeypatch.setattr(patches, "WHOLE_UP_TO", N // 3)
    monkeypatch.setattr(patches, "PATCH_ROWS", N // 2)
    monkeypatch.setattr(patches, "PATCHES", 20)


@pytest.fixture
def divided(monkeypatch):
    divide(monkeypatch)


def test_groups_are_packed_whole(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 10)
    assert shards.packed(np.array([4, 6, 1, 30, 5, 5, 5])).tolist() == [0, 2, 3, 4, 6, 7]


@pytest.mark.parametrize("kind", ["slides", "recordings", "batches"])
def test_shards_change_little(kind, monkeypatch):
    X, given, _ = study(kind, offsets=2, interleaved=True)
    whole = fit(X, **given)
    divide(monkeypatch)
    model = fit(X, **given)
    assert model.adjustments_ == whole.adjustments_ == ["the offsets of 6 groups"]
    assert ari(model.labels_, whole.labels_) > 0.97
    assert model.pseudo_likelihood_ == pytest.approx(whole.pseudo_likelihood_, abs=30)


def test_the_bound_on_chains_counts_the_transitions_once(monkeypatch):
    X, given, _ = study("recordings")
    whole = CopulaMixture(3, covariance_type="tied", df=np.inf, random_state=0).fit(X, **given)
    monkeypatch.setattr(shards, "SHARD_ROWS", N // 6)
    model = CopulaMixture(**whole.get_params()).fit(X, **given)
    assert model.elbo_ == pytest.approx(whole.elbo_, abs=0.5)
    assert np.diff(model.elbo_trace_).min() > -1e-6


@pytest.mark.parametrize(
    ("kind", "effects", "chunks", "removed"),
    [
        ("slides", {"offsets": 2, "interleaved": True}, 1000, 1),
        ("slides", {"trend": 1}, ((5, 0, N - 5), 2), 1),
        ("recordings", {}, 700, 0),
        ("recordings", {"offsets": 2, "interleaved": True}, 2000, 1),
        ("batches", {"offsets": 2, "interleaved": True}, 1000, 1),
    ],
)
def test_any_chunking_gives_the_local_fit(divided, kind, effects, chunks, removed):
    X, given, truth = study(kind, **effects)
    X[::40, 1] = np.nan
    local = fit(X, **given)
    assert len(local.adjustments_) == removed and ari(local.labels_, truth) > 0.7
    lazy = {name: da.from_array(values, 900) for name, values in given.items()}
    spread = fit(da.from_array(X, chunks), **lazy)
    assert_same(spread, local)

    X, given, _ = study(kind, **effects, seed=1)
    given["groups"] = np.char.replace(given["groups"], "a", "new")
    for method in ("predict", "predict_proba", "adjusted") if removed else ("predict",):
        result = getattr(spread, method)(da.from_array(X, chunks), **given)
        np.testing.assert_allclose(result.compute(), getattr(local, method)(X, **given), atol=1e-6)


def test_frames_with_dates_weights_and_text_and_k_unknown(divided):
    X, given, truth = study("recordings")
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        d=np.where(np.arange(N) % 5, np.array(list("uvw"))[truth], "u"),
        time=pd.to_datetime(given["coords"], unit="s"),
        who=given["groups"],
        w=np.where(given["groups"] < "c", 0, np.arange(N) % 3),  # a whole shard has no weight
    )
    local, spread = (
        fit(f[list("abcd")], "auto", coords=f["time"], groups=f["who"], sample_weight=f["w"])
        for f in (frame, dd.from_pandas(frame, npartitions=4))
    )
    assert_same(spread, local)
    filled = spread.impute(dd.from_pandas(frame[list("abcd")], npartitions=4), as_frame=True)
    assert filled.compute().to_numpy().tolist() == frame[list("abcd")].to_numpy().tolist()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(spread)).transitions_, local.transitions_)


def test_some_columns_and_rows_of_a_parquet_file(tmp_path):
    """Dask fuses the partitions differently for each choice of columns."""
    X, given, _ = study("slides")
    frame = pd.DataFrame(np.c_[X, given["coords"]], columns=list("abcxy"))
    frame.assign(slide=given["groups"]).to_parquet(tmp_path / "t.parquet", row_group_size=N // 8)
    lazy = dd.read_parquet(tmp_path / "t.parquet", split_row_groups=True)
    lazy = lazy[lazy["slide"].isin(["a", "f"])]
    spread, local = (
        fit(f[list("abc")], coords=f[list("xy")], groups=f["slide"]) for f in (lazy, lazy.compute())
    )
    assert_same(spread, local)


def test_a_fit_to_the_patches_is_never_the_answer(divided):
    X, given, truth = study("slides")
    assert ari(fit(X, **given).labels_, truth) > 0.9
    X = np.random.default_rng(0).permutation(X)
    with pytest.warns(UserWarning, match="No dependence"):
        model = fit(X, coords=np.arange(N))
    np.testing.assert_allclose(model.means_, fit(X).means_, atol=1e-12)


@pytest.mark.parametrize("searched_whole", [True, False])
def test_positions_without_groups(monkeypatch, searched_whole):
    if not searched_whole:
        divide(monkeypatch)
    X, given, _ = study("slides")
    coords = given["coords"] + [SIDE, 0] * (np.arange(N) // SIDE**2)[:, None]
    assert_same(fit(da.from_array(X, 1000), coords=coords), fit(X, coords=coords))


def test_groups_of_one_row_may_fill_a_shard(divided):
    X, given, truth = study("slides")
    given["groups"] = np.where(np.arange(N) < N // 2, np.arange(N).astype(str), given["groups"])
    model = fit(X, **given)
    assert model.dependence_ > 0 and ari(model.labels_[N // 2 :], truth[N // 2 :]) > 0.9


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({"copula": "field"}, {}, "or use copula='graph'"),
        ({"neighbors": "features"}, {"coords": None}, "neighbors='features' needs all rows"),
        ({}, {"coords": None, "graph": np.eye(2)}, "or give coords"),
        ({}, {"coords": da.ones((N - 1, 2))}, rf"shape \({N - 1}, 2\), but X has {N} rows"),
        ({}, {"groups": da.ones((N, 2))}, "one group for each row"),
        ({}, {"coords": da.where(da.arange(N, chunks=99) > 699, np.nan, 1)}, r"row 700 \(2756 of"),
        ({}, {"groups": da.where(da.arange(N, chunks=99) > 699, np.nan, 1)}, "missing in row 700"),
    ],
)
def test_refusals(parameters, change, message):
    X, given, _ = study("slides")
    with pytest.raises(ValueError, match=message):
        CopulaMixture(3, **parameters).fit(da.from_array(X, 1000), **given | change)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="1GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("kind", ["slides", "recordings"])
def test_a_worker_killed_with_its_shards_changes_nothing(divided, client, caplog, kind):
    X, given, _ = study(kind, offsets=2)
    local, killed = fit(X, **given), []

    def kill_the_fullest():
        client.wait_for_workers(2, timeout=60)
        held = {
            w: sum("shard" in str(key) for key in keys) for w, keys in client.has_what().items()
        }
        assert max(held.values())
        killed.append(client.run(os.getpid)[max(held, key=held.get)])
        os.kill(killed[-1], signal.SIGKILL)

    def on_record(record):
        if "Passing messages" in record.getMessage() and not killed:
            kill_the_fullest()
        return True

    with client.as_current(), caplog.at_level(logging.INFO, "copulavb"):
        caplog.handler.addFilter(on_record)
        try:
            spread = fit(da.from_array(X, 1000), **given)
        finally:
            caplog.handler.removeFilter(on_record)
        assert killed
        if kind == "slides":  # and once more, with the finished beliefs
            wait(client.futures_of(spread.responsibilities_))
            kill_the_fullest()
        assert_same(spread, local)


def test_lazy_results_outlive_the_call_that_made_them(client):
    X, given, _ = study("recordings", offsets=2)
    frame = pd.DataFrame(X, columns=list("abc"))
    model, lazy = fit(frame, **given), dd.from_pandas(frame, npartitions=3)
    with client.as_current():
        for method in (model.predict_proba, model.adjusted):
            result = method(lazy, **given)
            gc.collect()
            client.submit(int, pure=False).result()  # by when the scheduler has heard of releases
            computed, expected = result.compute(), method(frame, **given)
            np.testing.assert_allclose(computed, expected, atol=1e-6)
        assert model.score(result) == pytest.approx(model.score(expected))


def test_a_group_too_large_for_a_worker_is_refused(client):
    X = da.random.default_rng(0).normal(size=(2_000_000, 2), chunks=(500_000, 2))
    rows = da.arange(len(X), chunks=500_000)
    given = {"coords": da.stack([rows // 2000, rows % 2000], 1), "groups": (rows > 99).astype(int)}
    message = r"Group '1' is too large .* 1,999,900 rows .* memory"
    with client.as_current(), pytest.raises(ValueError, match=message):
        fit(X, **given)


@pytest.mark.parametrize("kind", ["slides", "recordings"])
def test_threads_change_nothing(divided, kind):
    X, given, _ = study(kind)
    one, two = (CopulaMixture(random_state=0, n_jobs=n).fit(X, **given) for n in (1, 2))
    np.testing.assert_array_equal(one.responsibilities_, two.responsibilities_)
