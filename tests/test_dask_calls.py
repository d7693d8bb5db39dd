"""Our tasks on Dask: how they are made of calls, and how they leave a worker's allocator."""

from operator import add

import dask.array as da
import numpy as np
import pytest

from copulavb.data import dask_memory, shards
from copulavb.data.dask_calls import Call, array_of, fetched
from copulavb.data.dask_layout import as_dask_layout
from copulavb.data.dask_shards import DaskShards


def test_nested_calls_are_one_task():
    first = Call(np.arange, 3).task()
    call = Call(add, Call(np.negative, first), Call(np.multiply, first, 3))
    assert len(call.task().dask) == 2
    assert fetched([call])[0].tolist() == [0, 2, 4]
    assert array_of([call, Call(np.ones, 2, int)], [3, 2], (), int)[2:].compute().tolist() == [
        4,
        1,
        1,
    ]


def test_values_are_not_taken_for_tasks_or_keys():
    first = Call(int).task()
    value = (len, first.key)
    assert fetched([Call(lambda *entries: entries, value, first)]) == [(value, 0)]


@pytest.mark.parametrize(("chunks", "tasks"), [((4, 4, 4), 0), ((2, 0, 2, 4, 4), 0), ((6, 6), 4)])
def test_only_a_parted_block_is_cut_by_tasks(monkeypatch, chunks, tasks):
    monkeypatch.setattr(shards, "SHARD_ROWS", 4)
    own = DaskShards(as_dask_layout(chunks, None, np.arange(12) // 4, kept=True))
    X = np.arange(24.0).reshape(12, 2)
    joined = own.joined(cut := own._cut(da.from_array(X, (chunks, 2))), 2)
    assert sum("shard_piece" in str(key) for key in joined.dask) == tasks
    np.testing.assert_array_equal(fetched(cut), X.reshape(3, 4, 2))
    np.testing.assert_array_equal(joined.compute(), X)


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"MALLOC_TRIM_THRESHOLD_": "-1"},
        {"MALLOC_TRIM_THRESHOLD_": "1000000000"},
        {"MALLOC_TRIM_THRESHOLD_": "65536", "MALLOC_MMAP_THRESHOLD_": "4096"},
    ],
)
def test_an_allocator_that_dask_did_not_set_is_left_alone(environment):
    assert not dask_memory.thresholds_in(environment)


def test_a_task_that_fails_still_restores_the_thresholds(monkeypatch):
    own, now = dask_memory.thresholds_in({"MALLOC_TRIM_THRESHOLD_": "65536"}), {}
    monkeypatch.setattr(dask_memory, "_own_thresholds", lambda: own)
    monkeypatch.setattr(dask_memory, "_mallopt", lambda: now.__setitem__)
    assert min(fetched([Call(lambda: dict(now))])[0].values()) > 1e7
    with pytest.raises(ZeroDivisionError):
        fetched([Call(divmod, 1, 0)])
    assert now == own and min(own.values()) == 65536
