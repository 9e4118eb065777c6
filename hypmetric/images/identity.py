"""A photo's *key*: a hash of its picture, which no name, place, rating, tag or other metadata changes.

Classifiers, tables and projects of format 3 and earlier knew a photo by its *file hash*, that of all its bytes.
"""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from hypmetric.files.storage import cache_entry, file_hash
from hypmetric.images.decoding import UnreadableImage, stored_pixels
from hypmetric.runtime.loading import in_threads

JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
SCAN, COMMENT, APPLICATIONS = 0xDA, 0xFE, range(0xE0, 0xF0)  # Kinds of segment in a JPEG file.


def _coded_picture(jpeg: bytes) -> bytes | None:
    """Return a JPEG without its metadata, or ``None`` if it is malformed. Its pixels would depend on the decoder."""
    kept, at = list[bytes](), 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF:
        kind, end = jpeg[at + 1], at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        if kind == SCAN:  # Phones append previews and films after the picture's end.
            return b"".join([*kept, jpeg[at:].partition(JPEG_END)[0]])
        if kind != COMMENT and kind not in APPLICATIONS:
            kept.append(jpeg[at:end])
        at = end
    return None


def key_of(data: bytes) -> str:
    """Return the key of a file's contents. What is no readable image has its file hash."""
    picture = _coded_picture(data) if data.startswith(JPEG_START) else None
    with suppress(UnreadableImage):
        picture = picture or stored_pixels(data)
    return hashlib.sha256(picture or data).hexdigest()


def _hashes_of(path: Path) -> tuple[str, str]:
    """Return the file hash and the key, both from one reading."""
    with suppress(OSError):
        data = path.read_bytes()
        return hashlib.sha256(data).hexdigest(), key_of(data)
    return "", ""


def _in_cache(statement: str, arguments: Sequence[tuple[str, ...]]) -> list[tuple[str, str]]:
    """Run a statement on the table of known keys, for each tuple. The table only saves time, so this never fails."""
    with suppress(OSError, sqlite3.Error):
        file = cache_entry("digests", "photos", "the keys of photos") / "keys.sqlite"
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS keys (file TEXT PRIMARY KEY, key TEXT)")
            return [row for values in arguments for row in database.execute(statement, values)]
    return []


def hash_of_file(path: Path) -> str:
    """Return a file's hash, or a stand-in if it cannot be opened. Decoding it will report the reason."""
    try:
        return file_hash(path)
    except OSError:
        return f"unreadable: {path}"


def photo_keys(paths: Sequence[Path], hashes: Sequence[str] | None = None) -> list[str]:
    """Return the key of each file, given its hash if that is known. A file is decoded for this only once."""
    hashes = list(map(hash_of_file, paths)) if hashes is None else hashes
    known = dict(_in_cache("SELECT file, key FROM keys WHERE file = ?", [(one,) for one in set(hashes)]))
    lacking = {one: path for one, path in zip(hashes, paths, strict=True) if one not in known}
    if lacking:
        new = {one: key for one, key in in_threads(_hashes_of, list(lacking.values())) if key != one}
        _in_cache("INSERT OR REPLACE INTO keys VALUES (?, ?)", list(new.items()))
        known |= new
    return [known.get(one, one) for one in hashes]


def photo_key(path: Path) -> str:
    """Return the key of one file."""
    return photo_keys([path])[0]


def both_keys(path: Path) -> tuple[str, str]:
    """Return the file's key and its file hash. What an earlier format has stored may hold either."""
    former = hash_of_file(path)
    return photo_keys([path], [former])[0], former
