"""Progress messages, which go to the logger "copulavb" at level INFO."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("copulavb")
_verbose = ContextVar("verbose", default=False)  # per thread, so one fit's setting stays its own


def report(message: str) -> None:
    """Say what a long piece of work is doing now."""
    logger.info(message)
    if _verbose.get():
        print(message, file=sys.stderr)


@contextmanager
def verbosity(verbose: int) -> Iterator[None]:
    """Also print reports to standard error, if `verbose`."""
    token = _verbose.set(bool(verbose))
    try:
        yield
    finally:
        _verbose.reset(token)
