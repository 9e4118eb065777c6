"""Messages and progress bars. Both go to standard error, which leaves standard output for results."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, TypeVar

from rich.console import Console, Group
from rich.live import Live
from rich.progress import track
from rich.progress_bar import ProgressBar
from rich.text import Text

T = TypeVar("T")

log = logging.getLogger("hypmetric")


class Messages(logging.Handler):
    """A logging handler that looks up ``sys.stderr`` for each message, since a progress bar replaces that stream."""

    def emit(self, record: logging.LogRecord) -> None:
        print(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@contextmanager
def speaking(verbose: bool) -> Iterator[None]:
    """If ``verbose`` is set, print hypmetric's messages within this context, as the command line does."""
    before = log.level, log.handlers, log.propagate
    if verbose:
        log.setLevel(logging.INFO)
        log.handlers, log.propagate = [Messages()], False
    try:
        yield
    finally:
        if verbose:
            level, log.handlers, log.propagate = before
            log.setLevel(level)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yield a list to which the text of every warning within this context is added, besides being printed."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage())

    collector = Collector(logging.WARNING)
    log.addHandler(collector)
    try:
        yield warnings
    finally:
        log.removeHandler(collector)


def progress(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield ``steps`` while showing a bar with the remaining time, if standard error is a terminal."""
    console = Console(stderr=True)
    return track(steps, description, total, console=console, transient=True, disable=not console.is_terminal)


class Status(NamedTuple):
    """How a long job stands, in words and in steps."""

    text: str
    done: int
    total: int


@contextmanager
def showing_status() -> Iterator[Callable[[Status], None]]:
    """Yield a function that shows a status: under a bar if standard error is a terminal, and else as a line if new."""
    console, said = Console(stderr=True), [""]
    with Live(console=console, transient=True) if console.is_terminal else nullcontext() as live:

        def show(status: Status) -> None:
            if live is not None:
                live.update(Group(ProgressBar(status.total, status.done), Text("\n" + status.text)))
            elif status.text != said[0]:
                log.info("%s", status.text)
            said[0] = status.text

        yield show
