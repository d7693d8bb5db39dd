"""A peer at its best."""

import joblib
from threadpoolctl import threadpool_limits


def at_its_best(run, key=None):
    """The least of what `run` gives on one thread and on every core."""
    results = []
    for threads in sorted({1, joblib.cpu_count()}):
        with threadpool_limits(threads):
            results.append(run())
    return min(results, key=key)
