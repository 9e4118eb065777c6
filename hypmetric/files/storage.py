"""The cache's folders and locks, atomic writing, and the hashes that name cached contents."""

import errno
import glob
import hashlib
import json
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from hypmetric.errors import require
from hypmetric.runtime import distributed
from hypmetric.runtime.console import log

LOCK_SECONDS = 2  # One attempt to take a lock waits this long.


def cache_root() -> Path:
    """Return the folder for cached features, pretrained encoders and unpacked data."""
    return Path(os.environ.get("HYPMETRIC_CACHE") or user_cache_path("hypmetric")).expanduser()


def data_root() -> Path:
    """Return the folder that holds one subfolder for each standard data set."""
    return Path(os.environ.get("HYPMETRIC_DATA") or user_cache_path("hypmetric") / "data").expanduser()


def cache_entry(kind: str, key: str, about: object = None) -> Path:
    """Return the folder of one cache entry. It is created if need be, and its time stamp records this use.

    ``about`` is what ``hypmetric cache`` is to say of the entry.
    """
    folder = cache_root() / kind / key
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # A cache may be read-only.
        folder.touch()
        if about is not None and not (folder / "about.json").exists():
            write_json(folder / "about.json", {"about": str(about)})
    return folder


@contextmanager
def locked(path: Path, seconds: float = -1, refusal: str = "") -> Iterator[None]:
    """Hold the lock file ``path``. The system frees it when the process ends, however it ends.

    If another process keeps it for so many seconds, this raises an ``InputError`` with the ``refusal``, or with none
    filelock's ``Timeout``. Some network disks have no locks. Files are written atomically all the same, so the work
    goes on without.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, seconds))
        except (OSError, NotImplementedError) as error:
            require(not (refusal and isinstance(error, Timeout)), refusal)
            if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOTSUP):
                raise
            _warn_of_no_locks()
        yield


@cache
def _warn_of_no_locks() -> None:
    log.warning("This disk has no locks, so do not let two commands write into one of its folders at once.")


def try_lock(path: Path, stack: ExitStack) -> bool:
    """Take the lock file ``path`` into ``stack`` if it is free, and return whether it was."""
    try:
        stack.enter_context(locked(path, 0))
    except Timeout:
        return False
    return True


def entry_lock(folder: Path, seconds: float = -1) -> AbstractContextManager[None]:
    """Return the lock that must be held to write or remove a cache entry."""
    return locked(folder.with_name(folder.name + ".lock"), seconds)


def _try_to_hold(folder: Path, stack: ExitStack, attempt: int) -> bool:
    """Try for ``LOCK_SECONDS`` to take the folder's lock into ``stack``, and return whether the caller may go on."""
    try:
        stack.enter_context(entry_lock(folder, LOCK_SECONDS))
    except Timeout:
        if attempt == 0:
            log.info("Waiting for another run, which is writing %s.", folder)
        return False
    except OSError as error:  # In a read-only cache there is nothing to guard.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    return True


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Hold a cache entry's lock, waiting for it if need be."""
    with ExitStack() as stack:
        next(attempt for attempt in count() if _try_to_hold(folder, stack, attempt))
        yield


def hold_together(folder: Path, stack: ExitStack) -> None:
    """Hold a cache entry's lock for all processes of a distributed run, until ``stack`` closes.

    Only the first process takes the lock. It tells the others the outcome of every attempt, so that they do not time
    out while it waits.
    """
    next(attempt for attempt in count() if distributed.on_first(partial(_try_to_hold, folder, stack, attempt)))


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file beside ``path``, with the permissions of any file that is there now.

    The caller fills it and moves it into place. If it is not moved, it is deleted.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")  # The target's own name may be as long as a name can be.
    try:
        temporary.touch(exist_ok=False)
        with suppress(OSError):  # There is no such file yet, or the disk or the user cannot set these.
            old = path.stat()
            temporary.chmod(old.st_mode | stat.S_IWUSR)
            if hasattr(os, "chown"):
                os.chown(temporary, -1, old.st_gid)
                os.chown(temporary, old.st_uid, -1)
        yield temporary
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Wait until the file's contents would outlast a power cut."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def behind_links(path: Path) -> Path:
    """Return the file that a symbolic link points to, or the path itself if it is not a link."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` if the block ends without an error.

    If ``durable``, the contents are flushed to disk first.
    """
    path = behind_links(path)
    with staged(path) as temporary:
        yield temporary
        if durable:
            flush_to_disk(temporary)
        temporary.replace(path)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files that killed processes left under the folder. The caller must hold its lock."""
    for name in glob.glob("**/.*.tmp", root_dir=folder, recursive=True):  # noqa: PTH207
        (folder / name).unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def json_text(value: object) -> str:
    """Return a value as the contents of a JSON file. NaN and infinity are refused, since JSON has neither."""
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def write_json(path: Path, value: object) -> None:
    """Write JSON atomically."""
    write_text(path, json_text(value))


def digest(*parts: object) -> str:
    """Return a hash of 20 hex digits for a sequence of byte strings and of values that JSON can hold."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes | memoryview) else json.dumps(part, sort_keys=True).encode()
        state.update(hashlib.sha256(data).digest())
    return state.hexdigest()[:20]


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    """Return the hash of one file's contents, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
