"""Finding the image files that a table names."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from hypmetric.datamodules.readers.column_names import part_in
from hypmetric.errors import listing, require
from hypmetric.files.folders import SUFFIXES, holds_image, subfolders, walk

DEPTH = 3  # Folders below the table that are searched.
_FOREIGN = re.compile(r"/|[A-Za-z]:/|\w+://")  # A path on another machine or server.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts one before each name.
Names = tuple[str, ...]


def _as_written(home: Path, name: str) -> Path | None:
    spellings = dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))])
    for place in (start / spelt for start in (home, home / "images") for spelt in spellings):
        with suppress(OSError):  # A name may be too long to ask for.
            if place.is_file():
                return place
    return None


def _names(path: str) -> Names:
    """A path's folders and its file's name, without case or extension."""
    pure = PurePosixPath(unicodedata.normalize("NFC", path).casefold())
    return (*pure.parent.parts, pure.stem if pure.suffix in SUFFIXES else pure.name)


def _images_near(home: Path) -> dict[str, list[tuple[Names, Path]]]:
    """The name of each image under ``home`` → the images of that name."""
    found: dict[str, list[tuple[Names, Path]]] = {}
    for start, depth in ((home, 0), *((folder, DEPTH - 1) for folder in subfolders(home))):
        with suppress(PermissionError):  # A table may lie beside other people's folders.
            for path in filter(holds_image, walk(start, depth)):
                names = _names(path.relative_to(home).as_posix())
                found.setdefault(names[-1], []).append((names, path))
    return found


def _search(home: Path, written: Sequence[str], parts: Sequence[str]) -> list[Path | None]:
    """For ids, names with no folder, and paths from elsewhere: the one image whose path ends alike."""
    images, found = _images_near(home), []
    wanted = [_names(unquote(name.rpartition("?d=")[2]) if _FOREIGN.match(name) else name) for name in written]
    name_tells = len({names[-1] for names in wanted}) == len(set(wanted))  # No two rows differ only in their folder.
    for name, names, part in zip(written, wanted, parts, strict=True):
        foreign = bool(_FOREIGN.match(name))
        named = images.get(names[-1]) or (images.get(_UPLOAD_PREFIX.sub("", names[-1]), []) if foreign else [])
        alike = [(at, path) for at, path in named if at[-len(names) :] == names[-len(at) :]]
        alike = alike or (named if foreign and name_tells else [])
        # Each split may count its ids from 0, in a folder of its own.
        split_of = {path: next(filter(None, map(part_in, at[:-1])), "") for at, path in alike}
        paths = [path for path in split_of if split_of[path] == (part or "train")] or list(split_of)
        paths = [path for path in paths if path.suffix == PurePosixPath(name).suffix] or paths
        require(len(paths) < 2, f"'{name}' could be {listing(paths, 3)}. Write the paths with their folders.")
        found.append(paths[0] if paths else None)
    return found


def locate(home: Path, written: Sequence[str], parts: Sequence[str]) -> list[Path | None]:
    """The file of each of a table's paths, or ``None``. They start from ``home``, or from ``images`` there.

    Only if most are not found so are they searched for. Where most are, the others are really missing.
    """
    written = [name.replace("\\", "/") for name in written]
    found = [_as_written(home, name) for name in written]
    if 2 * found.count(None) <= len(found):
        return found
    return [path or searched for path, searched in zip(found, _search(home, written, parts), strict=True)]
