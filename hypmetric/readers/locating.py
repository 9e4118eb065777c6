"""Finding the image files that a table's rows name, even if the table was written on another machine."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from hypmetric.errors import listing, require
from hypmetric.files.paths import SUFFIXES
from hypmetric.images.folders import holds_image, subfolders, walk
from hypmetric.images.identity import both_keys
from hypmetric.readers.column_names import split_in
from hypmetric.runtime.console import log

DEPTH = 3  # Images are searched for down to this many folders below the table.
_FOREIGN = re.compile(r"/|[A-Za-z]:/|\w+://")  # A path on another machine or server.
_SERVED = re.compile(r"\w+://|/data/upload/")  # A server's folders say nothing of where the user keeps the files.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts such a prefix before each uploaded file's name.
_CHECKSUM = re.compile(r"sha256:([0-9a-f]{16,})")
NAMESAKES = "A file that only has the same name, under another folder or with another `checksum`, is not taken for one."
Names = tuple[str, ...]
Image = tuple[Names, Path]


class Listed(NamedTuple):
    """What a row says about its image. Only the tables that hypmetric writes have a full path and a checksum."""

    path: str
    full_path: str
    checksum: str
    split: str

    def may_be(self, file: Path) -> bool:
        """Return whether the file's contents match the row's checksum. A row with no checksum matches any file."""
        stated = _CHECKSUM.fullmatch(self.checksum)
        return stated is None or any(key.startswith(stated[1]) for key in both_keys(file))


def checksum(key: str) -> str:
    """Return the ``checksum`` cell for a photo's hash. The prefix keeps a spreadsheet from reading it as a number."""
    return f"sha256:{key[:16]}"


def _as_written(home: Path, name: str) -> Path | None:
    """Return the file at this path from ``home`` or ``home/images``, in any Unicode form, or ``None``."""
    # A backslash is part of a name on Linux and macOS, but separates folders in a table that was made on Windows.
    paths = (name, name.replace("\\", "/"))
    spellings = dict.fromkeys([*paths, *(unicodedata.normalize(form, p) for p in paths for form in ("NFC", "NFD"))])
    for place in (start / spelt for start in (home, home / "images") for spelt in spellings):
        with suppress(OSError, ValueError):  # A name may be too long to ask for, or no name at all.
            if place.is_file():
                return place
    return None


def _names(path: str) -> Names:
    """Split a path into its folders and its file name, all case-folded, and drop an image's extension."""
    pure = PurePosixPath(unicodedata.normalize("NFC", path).casefold())
    return (*pure.parent.parts, pure.stem if pure.suffix in SUFFIXES else pure.name)


class _Index:
    """The images under a folder, by the endings of their paths. Each is kept with its ``_names`` from the folder."""

    def __init__(self, home: Path) -> None:
        above = _names(f"{home.resolve().as_posix()}/_")[:-1]
        self._ending_in: dict[Names, list[Image]] = defaultdict(list)
        self._exactly: dict[Names, list[Image]] = defaultdict(list)
        self._hashed: dict[str, dict[str, list[Path]]] = {}
        for path in filter(holds_image, walk(home, DEPTH)):
            at = _names(path.relative_to(home).as_posix())
            known = (*above, *at)[-max(len(at), 2) :]  # If a written path has folders, at least the last must match.
            self._exactly[known].append((at, path))
            for start in range(len(known)):
                self._ending_in[known[start:]].append((at, path))

    def named(self, name: str) -> list[Image]:
        """Return the images with this file name, in any folder."""
        return self._ending_in.get((name,), [])

    def alike(self, names: Names) -> list[Image]:
        """Return the images that a written path can mean. It may start further in than theirs, or further out."""
        longer = (self._exactly.get(names[-count:], []) for count in range(2, min(len(names), DEPTH + 2)))
        return [*self._ending_in.get(names, []), *chain(*longer)]

    def with_checksum(self, name: str, stated: str) -> list[Path]:
        """Return the images with this file name whose hash starts as stated. Each is hashed only once."""
        if name not in self._hashed:
            self._hashed[name] = defaultdict(list)
            for _, path in self.named(name):
                for key in set(both_keys(path)):
                    self._hashed[name][checksum(key)].append(path)
        return self._hashed[name].get(stated[: len(checksum(stated))], [])


def _search(home: Path, rows: Sequence[Listed]) -> list[Path | None]:
    """Search under ``home`` for the one image whose path ends as each row's does.

    This finds ids with no extension, names with no folder, and paths from another machine. A row that could mean
    several files is an error.
    """
    rows = [row._replace(path=row.path.replace("\\", "/")) for row in rows]
    images, found = _Index(home), list[Path | None]()
    wanted = [_names(unquote(r.path.rpartition("?d=")[2]) if _FOREIGN.match(r.path) else r.path) for r in rows]
    name_tells = len({names[-1] for names in wanted}) == len(set(wanted))  # No two rows differ only in their folder.
    for row, names in zip(rows, wanted, strict=True):
        served = bool(_SERVED.match(row.path))
        name = _UPLOAD_PREFIX.sub("", names[-1]) if served and not images.named(names[-1]) else names[-1]
        if _CHECKSUM.fullmatch(row.checksum):
            same = images.with_checksum(name, row.checksum)
            alike = (path for _, path in images.alike(names) if row.may_be(path)) if len(same) > 1 else ()
            found.append(next(chain(alike, same), None))
            continue
        candidates = images.alike(names) or (images.named(name) if served and name_tells else [])
        # Each split may count its ids from 0, in a folder of its own.
        split_of = {path: next(filter(None, map(split_in, at[:-1])), "") for at, path in candidates}
        paths = [path for path in split_of if split_of[path] == (row.split or "train")] or list(split_of)
        paths = [path for path in paths if path.suffix == PurePosixPath(row.path).suffix] or paths
        remedy = "Write the paths with their folders, or put those in a column `folder`."
        require(len(paths) < 2, f"'{row.path}' could be {listing(paths, 3)}. {remedy}")
        found.append(paths[0] if paths else None)
    return found


def leading_to_images(home: Path, columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Return those of the columns, each given by some of its cells, whose cells name different images near ``home``."""
    images = _Index(home)
    found = {name: {cell for cell in cells if images.named(_names(cell)[-1])} for name, cells in columns.items()}
    return [name for name, cells in columns.items() if 2 * len(found[name]) > len(cells)]


def count_at_hand(home: Path, paths: Iterable[str]) -> int:
    """Return how many of the paths lead to a file just as they are written."""
    return sum(_as_written(home, path) is not None for path in paths)


def _under_one_folder(home: Path, rows: Sequence[Listed], found: list[Path | None]) -> list[Path | None]:
    """Fill in files that lie too deep for the search, if all that it found start from one folder below ``home``."""
    pairs = [(path.as_posix(), row.path) for row, path in zip(rows, found, strict=True) if path]
    starts = {whole.removesuffix(end) for whole, end in pairs if whole.endswith(f"/{end}")}
    if not pairs:  # All lie too deep.
        starts = {str(folder) for folder in subfolders(home) if _as_written(folder, rows[0].path)}
    if len(starts) != 1:
        return found
    start = Path(starts.pop())
    located = zip(rows, found, strict=True)
    return [path or (None if row.checksum else _as_written(start, row.path)) for row, path in located]


def locate(home: Path, rows: Sequence[Listed]) -> list[Path | None]:
    """Return the file of each row, or ``None`` where it is not found.

    Paths start from ``home`` or from ``home/images``. The folders below are searched only if most paths are not found
    that way, because otherwise the remaining files are really missing.
    """
    written = [filter(None, (row.full_path, row.path)) for row in rows]
    places = [[file for name in names if (file := _as_written(home, name))] for names in written]
    found = [next(filter(row.may_be, files), None) for row, files in zip(rows, places, strict=True)]
    if 2 * found.count(None) > len(found):
        found = [path or searched for path, searched in zip(found, _search(home, rows), strict=True)]
    if any(path is None and "/" in row.path for row, path in zip(rows, found, strict=True)):
        found = _under_one_folder(home, rows, found)
    replaced = [files[0] for files, path in zip(places, found, strict=True) if files and not path]
    if replaced:
        remedy = "If they are the same photos, clear their rows' `checksum`."
        log.warning("%d files have changed since they were listed: %s. %s", len(replaced), listing(replaced, 3), remedy)
    return found
