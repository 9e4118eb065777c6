"""Writing the files that a command gives the user, without ever losing one that cannot be made again.

A hidden record in each folder holds the hash of every file that hypmetric wrote there. A file that still has its
recorded hash may be replaced. Any other file is first copied to a numbered name, such as ``labels.1.csv``.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from hypmetric.files.storage import behind_links, file_hash, flush_to_disk, holding, staged, write_json
from hypmetric.runtime.console import log

Contents = str | bytes | memoryview
Judge = Callable[[Path], bool]  # It returns whether nothing would be lost with a file.

RECORD = ".hypmetric"
LONGEST_NAME = 255  # Every common file system allows names of this many bytes.


def read_record(folder: Path) -> dict[str, Any]:
    """Return the folder's record. If it is absent or damaged, it is empty, so no file there counts as ours."""
    with suppress(OSError, ValueError):
        record = json.loads((folder / RECORD).read_bytes())
        if isinstance(record, dict):
            return record
    return {}


@contextmanager
def writing_in(folder: Path) -> Iterator[dict[str, Any]]:
    """Lock the folder against other writers, and yield its record. Changes to the record are saved on leaving."""
    folder.mkdir(parents=True, exist_ok=True)
    with holding(folder / RECORD):
        record = read_record(folder)
        try:
            yield record
        finally:
            save_record(folder, record)


def save_record(folder: Path, record: dict[str, Any]) -> None:
    """Write the record now, if it has changed. Call this only inside ``writing_in(folder)``."""
    if record != read_record(folder):
        write_json(folder / RECORD, record)


def numbered(path: Path, mark: str) -> Path:
    """Return the path with ``mark`` before its suffix. The stem is shortened if the name would be too long."""
    ending = mark + path.suffix[:16]
    stem = os.fsencode(path.stem)[: LONGEST_NAME - len(os.fsencode(ending))]
    return path.with_name(stem.decode(errors="ignore") + ending)


def free_numbered(path: Path) -> Path:
    """Return the first of ``name.1``, ``name.2`` and so on that does not exist."""
    return next(name for name in (numbered(path, f".{number}") for number in count(1)) if not os.path.lexists(name))


def write_output(path: Path, contents: Contents, is_superseded: Judge | None = None) -> None:
    """Write text or bytes as an ``output_file``."""
    with output_file(path, is_superseded) as temporary:
        temporary.write_bytes(contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents)


@contextmanager
def output_file(path: Path, is_superseded: Judge | None = None) -> Iterator[Path]:
    """Yield a temporary file to fill. It then becomes ``path``, and an earlier file that would be a loss is kept.

    Args:
        path: The file to write. A symbolic link is followed. A hard link keeps the earlier contents.
        is_superseded: For a kind of file that even untouched may hold what cannot be made again. It decides in the
            place of the record.
    """
    path = behind_links(path)
    with writing_in(path.parent) as record, staged(path) as temporary:
        yield temporary
        flush_to_disk(temporary)
        new, hashes = file_hash(temporary), record.get("files", {})
        if path.exists() and file_hash(path) != new:
            if is_superseded is None:
                _keep_unless_ours(path, hashes)
            elif not is_superseded(path):
                _keep(path, "has examples or contents that the new file lacks")
        temporary.replace(path)
        if is_superseded is None:
            record["files"] = hashes | {path.name: new}


def write_outputs(folder: Path, files: Mapping[str, Contents], stale: Iterable[str] = ()) -> None:
    """Write a set of files that belong together, given by name, as ``write_output`` does.

    ``stale`` names the files of an earlier set. Those that are not written again are removed, so that they cannot be
    taken for part of the new set. An edited one is kept under a numbered name.
    """
    for name, contents in files.items():
        write_output(folder / name, contents)
    for path in (folder / name for name in stale if name not in files and (folder / name).is_file()):
        with writing_in(folder) as record:
            hashes = record.get("files", {})
            _keep_unless_ours(path, hashes)
            path.unlink()
            hashes.pop(path.name, None)


def written_in(folder: Path) -> list[str]:
    """Return the names of the files that hypmetric has written in the folder."""
    return list(read_record(folder).get("files", ()))


def _keep_unless_ours(path: Path, hashes: dict[str, str]) -> None:
    """Keep a file that is about to be replaced, unless the record's ``hashes`` show it to be an untouched output."""
    if path.name not in hashes:
        _keep(path, "is not known to be an untouched file of hypmetric's")
    elif file_hash(path) != hashes[path.name]:
        _keep(path, "has been edited")


def _keep(path: Path, why: str) -> None:
    """Copy a file to a numbered name. It is not moved, so that an interruption never leaves it under neither name."""
    kept = free_numbered(path)
    with staged(path) as temporary:
        shutil.copy2(path, temporary)
        temporary.replace(kept)
    log.warning("%s %s, and is kept as %s", path, why, kept)
