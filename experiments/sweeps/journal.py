"""Optuna's storage in a file, which processes on many machines can share with no database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage


def open_journal(path: Path) -> JournalStorage:
    """Open the storage, or begin it. Optuna's default lock is a symbolic link, which not every disk has."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


@contextmanager
def one_at_a_time(path: Path) -> Iterator[None]:
    """Hold Optuna's lock for a few steps. Unlike the system's locks, it holds across the nodes of any shared disk.

    One that a killed process has left behind is broken after half a minute.
    """
    lock = JournalFileOpenLock(str(path))
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
