"""Fits from threads, joblib workers and forked children, and an interrupted one."""

import logging
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from reference import blobs
from threadpoolctl import threadpool_info

from copulavb import VariationalMixture
from copulavb.data.threads import thread_count

X, _ = blobs(60_000, 3, 3)


def bound(_=None):
    return VariationalMixture(3, random_state=0).fit(X).elbo_


def test_threads_share_one_pool_and_restore_blas():
    expected, before = bound(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bound, range(4))) == pytest.approx([expected] * 4, abs=1e-6)
    assert sum(t.name.startswith("copulavb") for t in threading.enumerate()) <= thread_count(None)
    assert threadpool_info() == before


def test_joblib_workers_take_only_their_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # joblib would pass it on

    def work():
        return VariationalMixture(3, random_state=0).fit(X).elbo_, thread_count(None)

    results = joblib.Parallel(2)(joblib.delayed(work)() for _ in range(2))
    assert results == [(pytest.approx(bound(), abs=1e-6), max(joblib.cpu_count() // 2, 1))] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit():
    expected = bound()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(bound).get(timeout=120) == expected


def test_an_interrupted_fit_leaves_the_earlier_one_whole(caplog):
    def interrupt(record):
        raise KeyboardInterrupt

    model = VariationalMixture(3, random_state=0).fit(X[:500])
    with caplog.at_level(logging.INFO, "copulavb"), pytest.raises(KeyboardInterrupt):
        caplog.handler.addFilter(interrupt)
        model.fit(X[:, :2])
    caplog.handler.removeFilter(interrupt)
    assert (model.predict(X[:500]) == model.labels_).all()
