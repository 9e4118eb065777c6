"""Refusing, before any work, an output that would overwrite an input or that cannot be written."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from hypmetric.errors import InputError, require
from hypmetric.files.folders import SUFFIXES


def _identity(path: Path) -> object:
    """What two names of one file have in common, also through links and on a disk that ignores case."""
    try:
        found = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return found.st_dev, found.st_ino


def require_writable_folder(flag: str, folder: Path) -> None:
    """Files can be made in the folder, or it can be made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    remedy = f"Give {flag} another place."
    require(nearest.is_dir(), f"{nearest} is not a folder. {remedy}")
    require(bool(nearest.stat().st_mode & 0o222), f"{nearest} is read-only. {remedy}")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write in {nearest}: {error.strerror}. {remedy}") from error


def require_safe_files(targets: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """``targets`` maps each flag to the file that it would write, if it was given."""
    taken = dict.fromkeys(map(_identity, inputs), "one of the inputs")
    for flag, target in targets.items():
        if target is None:
            continue
        require(not target.is_dir(), f"{target} is a folder. Give {flag} a file name.")
        what = taken.get(_identity(target)) or (
            "an image" if target.suffix.lower() in SUFFIXES and target.exists() else ""
        )
        require(not what, f"{target} is {what}, and would be lost. Give {flag} another name.")
        if target.exists():
            require(target.is_file(), f"{target} is no ordinary file. Give {flag} another name.")
            require(bool(target.stat().st_mode & 0o222), f"{target} is read-only. Give {flag} another name.")
        require_writable_folder(flag, target.parent)
        taken[_identity(target)] = f"also the file of {flag}"
