"""Testing users' paths, and making them relative in shared files, where an absolute one would reveal too much."""

import os
import re
from pathlib import Path
from typing import Any

_IMAGE_KINDS = "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm avif heic heif"
SUFFIXES = frozenset(f".{kind}" for kind in _IMAGE_KINDS.split())  # The extensions of readable images.
ARCHIVES = frozenset({".zip", ".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz"})
UNPACK = "is an archive. Unpack it, and give what it holds."


def is_file(path: Path) -> bool:
    """Return whether there is a file at the path. ``Path.is_file`` raises on a closed folder or a long name."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """Return whether there is a folder at the path. ``Path.is_dir`` raises in the same cases."""
    return os.path.isdir(path)  # noqa: PTH112


def relative_path(path: str | Path, folder: Path) -> str:
    """Return the path from ``folder``, with forward slashes. For a file on another drive, return only its name."""
    path = Path(path)
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:
        return path.name


def with_relative_paths(value: Any, folder: Path) -> Any:
    """Return a copy of text, or of nested lists and dictionaries, with each absolute path relative to ``folder``."""
    above = (folder.resolve(), *folder.resolve().parents)
    steps_up = {str(place).rstrip(os.sep): steps for steps, place in enumerate(above)}
    places = "|".join(re.escape(place) for place in steps_up if place)
    # An absolute path starts with `folder` or one of its parents, or else with the root and at least two names.
    # The look-behind keeps it from matching in the middle of a word or a URL.
    start = re.compile(rf"(?<![^\s'\"(=,:\[])(?:({places or '(?!)'})(?:[/\\]|$)|/(?=[^\s/]+/))")

    def way(match: re.Match[str]) -> str:
        return "../" * steps_up.get(match[1] or "", 0) or ("./" if match.end() == len(match.string) else "")

    def changed(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: changed(inner) for key, inner in item.items()}
        if type(item) in (list, tuple):
            return type(item)(map(changed, item))
        return start.sub(way, item) if isinstance(item, str) else item

    return changed(value)
