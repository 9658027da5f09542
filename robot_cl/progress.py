"""Progress bars and log lines, all on stderr."""

import contextlib
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tqdm import tqdm

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} {remaining}{postfix}"
_COUNT = "{desc}: {n} {unit}, {elapsed}"
_line = 0
_listener: "Callable[[Progress], None] | None" = None

# tqdm's own lock is a system semaphore, which a killed worker would leak.
tqdm.set_lock(threading.RLock())


class Progress(NamedTuple):
    description: str
    done: int
    total: int | None
    unit: str
    note: str


def report_to(listener: Callable[[Progress], None]) -> None:
    """Makes this process's bars call `listener` a few times a second, instead of printing."""
    global _listener
    _listener = listener


def show_log(level: int = logging.INFO, edit: Callable[[str], str] = str) -> None:
    """Prints the package's log between the bars, each line as `edit` returns it."""
    log = logging.getLogger("robot_cl")
    log.handlers = [_BetweenBars(edit)]
    if not logging.root.handlers:  # Or a library would add one, which prints our lines again.
        logging.root.addHandler(logging.NullHandler())
    log.setLevel(logging.ERROR if is_follower() else level)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides bars and all log lines but errors, for a small step inside a job that has a bar."""
    global _listener
    log = logging.getLogger("robot_cl")
    listener, level = _listener, log.level
    _listener = lambda progress: None  # noqa: E731
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        _listener = listener
        log.setLevel(level)


def use_line(line: int) -> None:
    """Moves this process's bars down, so that processes working side by side do not overprint."""
    global _line
    _line = line


def is_follower() -> bool:
    """Whether this is one of several training processes, but not the one that reports."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK", "0") != "0"


def progress_bar(description: str, total: int | None, unit: str, done: int = 0) -> "tqdm[Any]":
    """On a terminal the bar is live. In a log it is a line every few seconds."""
    if _listener is not None:
        return _Reported(desc=description, total=total, initial=done, unit=unit, file=_Lines())
    live = sys.stderr.isatty()
    in_worker = multiprocessing.parent_process() is not None
    return tqdm(
        desc=description,
        disable=is_follower(),
        total=total,
        initial=done,
        unit=unit,
        bar_format=_COUNT if total is None else _BAR,
        file=sys.stderr if live else _Lines(),
        position=_line if live else 0,
        leave=not (live and in_worker),
        mininterval=0.2 if live else 5,
        maxinterval=3600,
        ncols=None if live else 100,
        ascii=None if live else True,
    )


class _Reported(tqdm):  # type: ignore[type-arg]
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if _listener is not None:
            total = None if self.total is None else int(self.total)
            _listener(Progress(self.desc, int(self.n), total, self.unit, str(self.postfix or "")))


class _Lines:
    """Turns each redrawing of a bar into a line of its own."""

    def write(self, text: str) -> None:
        if line := text.strip():
            sys.stderr.write(line + "\n")

    def flush(self) -> None:
        sys.stderr.flush()


class _BetweenBars(logging.Handler):
    def __init__(self, edit: Callable[[str], str]) -> None:
        super().__init__()
        self._edit = edit

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""
        sys.stderr.write(f"{clear_line}{prefix}{self._edit(record.getMessage())}\n")
