"""Repeating an experiment over seeds, and summing up the repeats."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import pandas as pd
from sklearn.utils import check_scalar

from copulavb.progress import logger, report


def seeds(first: int, runs: int) -> range:
    """The seeds of `runs` repeats."""
    check_scalar(runs, "runs", Integral, min_val=1)
    check_scalar(first, "random_state", Integral, min_val=0, max_val=2**32 - runs)
    return range(first, first + runs)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Report `name` as the work in hand, in place of the reports of the many fits within it."""
    thread = threading.get_ident()

    def rename(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno == logging.INFO:
            record.msg, record.args = name, ()
        return True

    report(name)
    logger.addFilter(rename)
    try:
        yield
    finally:
        logger.removeFilter(rename)


def mean_over_runs(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Each measure's mean, then the standard errors as `<measure>_se` (empty for a single run)."""
    groups = results.groupby(by, sort=False)
    return groups.mean().join(groups.sem().add_suffix("_se")).reset_index()
