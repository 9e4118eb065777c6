"""Listing and removing the entries of the cache. An entry is a folder ``KIND/KEY`` under the cache's root."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import Timeout

from hypmetric.errors import listing, require
from hypmetric.files.storage import cache_root, entry_lock, locked
from hypmetric.runtime.console import log

REBUILT_QUICKLY = ("features", "photos", "controls", "images", "digests", "jobs")
KINDS = (*REBUILT_QUICKLY, "encoders")


def _name(entry: Path) -> str:
    return f"{entry.parent.name}/{entry.name}"


def _megabytes(entry: Path) -> float:
    return sum(path.stat().st_size for path in entry.iterdir() if path.suffix != ".lock") / 1e6


def _days_unused(entry: Path) -> float:
    return (time.time() - entry.stat().st_mtime) / 86400


def _about(entry: Path) -> str:
    """Return the entry's description of itself, with a mark if its writer has not finished."""
    try:
        about = str(json.loads((entry / "about.json").read_text(encoding="utf-8"))["about"])
    except (OSError, ValueError, KeyError):
        about = ""
    return about + (" (unfinished)" if any(entry.glob("*.ckpt")) else "")


def find_entries(names: Sequence[str], older_than: float | None) -> list[Path]:
    """Return the entries whose name or kind is in ``names``, and which have been unused for ``older_than`` days."""
    entries = [entry for kind in KINDS for entry in sorted((cache_root() / kind).glob("*")) if entry.is_dir()]
    unknown = set(names) - {*KINDS, *map(_name, entries)}
    require(not unknown, f"The cache has no {listing(sorted(unknown))}. `hypmetric cache list` shows what it has.")
    named = [entry for entry in entries if entry.parent.name in names or _name(entry) in names]
    return [entry for entry in named if older_than is None or _days_unused(entry) >= older_than]


def describe(entries: list[Path]) -> str:
    """Return a line for each entry, with its size and when it was last used, and then their total size."""
    lines = [f"{_name(e):30} {_megabytes(e):9,.1f} MB {_days_unused(e):4.0f} days unused  {_about(e)}" for e in entries]
    return "\n".join([*lines, f"{len(entries)} entries, {sum(map(_megabytes, entries)):,.1f} MB in {cache_root()}"])


def prune(entries: list[Path]) -> str:
    """Remove the entries, except those that are being written, and return a sentence on the space that was freed."""
    freed = 0.0
    for entry in entries:
        try:
            with entry_lock(entry, 0):
                for block in entry.glob("*.lock"):  # Features are written under the locks of single blocks.
                    with locked(block, 0):
                        pass
                freed += _megabytes(entry)
                shutil.rmtree(entry)
        except Timeout:
            log.warning("%s is being written, and was kept.", _name(entry))
    return f"Freed {freed:,.1f} MB in {cache_root()}"
