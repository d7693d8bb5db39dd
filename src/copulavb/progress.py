"""Warnings, and progress messages, which go to the logger "copulavb" at level INFO."""

import logging
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import takewhile
from traceback import walk_stack
from typing import TYPE_CHECKING, TypeVar

from copulavb.wording import printable

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger("copulavb")
_QUIET_SECONDS = 5.0  # between lines of progress, where they cannot overwrite each other
_SILENT_SECONDS = 3.0  # after which work says that it is still going on
Item = TypeVar("Item")


class Display:
    """Shows reports on standard error: in place on a terminal, and now and then in a log."""

    def __init__(self, live: bool = True) -> None:
        self._live, self._shown = live, time.monotonic()
        self._line: Progress | None = None
        self.measured = False  # whether a bar is under way

    def show(self, message: str, done: float | None = None) -> None:
        if done is None and self.measured:  # one of the many fits within the measured work
            return
        if self.measured != (done is not None):
            self.close()  # a spinner gives way to a bar
        self.measured = done is not None
        if line := self._started():
            line.update(line.task_ids[0], description=printable(message), completed=done or 0)
        elif time.monotonic() - self._shown > _QUIET_SECONDS:
            self._shown, share = time.monotonic(), "" if done is None else f" ({done:.0%})"
            print(printable(message) + share, file=sys.stderr, flush=True)
        if done is not None and done >= 1:
            self.close()

    def close(self) -> None:
        if self._line is not None:
            self._line.stop()
        self._line, self.measured = None, False

    def _started(self) -> "Progress | None":
        if self._line is None and self._live:
            from rich import progress as rich  # slow to import, and most fits show nothing
            from rich.console import Console

            console = Console(stderr=True)
            self._live = console.is_terminal
            if self._live:
                bar = rich.BarColumn(24), rich.TaskProgressColumn(), rich.TimeElapsedColumn()
                self._line = rich.Progress(
                    *(bar if self.measured else [rich.SpinnerColumn()]),
                    rich.TextColumn("{task.description}", markup=False),
                    console=console,
                    transient=True,
                    redirect_stdout=False,
                )
                self._line.add_task("", total=1)
                self._line.start()
        return self._line


@dataclass
class _Work:
    """One call of the user's, and the stage that it has reached."""

    display: Display | None
    message: str = "Working"
    done: float | None = None
    began: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)


# Per thread, so that one fit's setting stays its own
_work = ContextVar[_Work | None]("work", default=None)


def report(message: str, done: float | None = None) -> None:
    """Say what a long piece of work is doing now, and the share of it that is `done`."""
    expect(message, done)
    _say(message, done)


def expect(message: str, done: float | None = None) -> None:
    """Name a stage that is usually brief. It is reported only if it goes on, by `still`."""
    if work := _work.get():
        work.message, work.done = message, done


def still(detail: str = "") -> None:
    """Repeat the stage after a long silence. It is cheap enough for any loop that is in Python."""
    if (work := _work.get()) and (now := time.monotonic()) - work.heard >= _SILENT_SECONDS:
        _say(f"{work.message}: {detail or f'{now - work.began:.0f} s so far'}", work.done)


def tracked(items: Iterable[Item], count: int) -> Iterator[Item]:
    """The `count` items. Only a loop that is itself long says how far it is."""
    began = time.monotonic()
    for number, item in enumerate(items):
        still(f"{number / count:.0%}" * (time.monotonic() - began >= _SILENT_SECONDS))
        yield item


def _say(message: str, done: float | None) -> None:
    logger.info(message, extra={"done": done})
    if (work := _work.get()) is None:
        return
    work.heard = time.monotonic()
    if (display := work.display) is None:
        return
    if done is None and not display.measured:
        print(message, file=sys.stderr)
    else:
        display.show(message, done)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's own code, however deep in the package the cause lies."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    ours = takewhile(lambda name: name.startswith("copulavb."), names)
    warnings.warn(message, category, stacklevel=1 + len(list(ours)))


@contextmanager
def verbosity(verbose: int) -> Iterator[None]:
    """Also show reports on standard error, if `verbose`: as a bar if they say how much is done."""
    with closing(Display()) as display:
        token = _work.set(_Work(display if verbose else None))
        try:
            yield
        finally:
            _work.reset(token)


@contextmanager
def working(message: str, verbose: int) -> Iterator[None]:
    """A call of the user's that is silent unless it takes long, or else a part of another."""
    if _work.get():
        yield
        return
    with verbosity(verbose):
        expect(message)
        yield
