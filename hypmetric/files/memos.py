"""Remembering in the cache what was found out about each file, so that a new file costs only itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hypmetric.files.shards import Keys, Shards, as_keys, key_of
from hypmetric.files.storage import cache_entry, digest, file_hash
from hypmetric.runtime.loading import in_threads

T = TypeVar("T")

REHASH_LIMIT = 2**30  # Up to this many bytes in all, files are hashed again on every use.
BLOCK = 4096  # A disk reads at least so many bytes of any file.
SAMPLE = 32  # So many files show how large a set's are.
AT_A_TIME = 1024  # An interruption loses the work on at most so many files.


class Memo(NamedTuple, Generic[T]):
    """One kind of finding. A memo only saves time, so it does without a cache that cannot be used.

    Attributes:
        name: Its entry among the cache's ``digests``.
        about: What ``hypmetric cache`` is to say of it.
        width: The bytes of a stored finding.
        pack: A function that gives those bytes. A finding for which it gives any other number is not stored.
        unpack: Its inverse.
    """

    name: str
    about: str
    width: int
    pack: Callable[[T], bytes]
    unpack: Callable[[bytes], T]

    def recall(self, keys: Keys, find_out: Callable[[int], T], threads: bool) -> Iterator[T]:
        """Yield the finding of each key. ``find_out`` is called with the positions of new ones, perhaps on threads."""
        shards = self._open(keys)
        for start in range(0, len(keys), AT_A_TIME):
            positions = np.arange(start, min(start + AT_A_TIME, len(keys)))
            findings: dict[int, T] = {}
            if shards is not None:
                known = positions[shards.has(positions)]
                findings = dict(zip(known.tolist(), map(self.unpack, map(bytes, shards.read(known))), strict=True))
            lacking = [position for position in positions.tolist() if position not in findings]
            new = dict(zip(lacking, in_threads(find_out, lacking) if threads else map(find_out, lacking), strict=True))
            if shards is not None:
                self._store(shards, new)
            yield from map((findings | new).__getitem__, positions.tolist())

    def _open(self, keys: Keys) -> Shards | None:
        with suppress(OSError):
            shards = Shards(cache_entry("digests", self.name, self.about), keys, self.width)
            shards.drop_damaged()
            return shards
        return None

    def _store(self, shards: Shards, findings: dict[int, T]) -> None:
        packed = {position: row for position, one in findings.items() if len(row := self.pack(one)) == self.width}
        if packed:
            rows = np.frombuffer(b"".join(packed.values()), np.uint8).reshape(-1, self.width)
            with suppress(OSError):
                shards.add(np.array(list(packed)), rows)


HASHES = Memo[str]("files", "the hashes of files", 32, bytes.fromhex, bytes.hex)


def _size_and_key(path: Path) -> tuple[int, bytes]:
    """Return the bytes that reading a file takes, and a key that changes whenever it is written, replaced or moved."""
    try:
        found = path.stat()
    except OSError:
        return 0, key_of(b"absent")
    marks = (str(path), found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
    return max(found.st_size, BLOCK), key_of(ascii(marks).encode())


def keys_if_large(paths: Sequence[Path]) -> Keys | None:
    """Return keys that tell without reading whether each file has changed, unless all are quickly read again."""
    sizes_and_keys = list(map(_size_and_key, paths))
    is_large = sum(size for size, _ in sizes_and_keys) > REHASH_LIMIT
    return as_keys(key for _, key in sizes_and_keys) if is_large else None


def repay_threads(paths: Sequence[Path]) -> bool:
    """Return whether the files are large enough to be read on threads. Tiny ones take twice as long that way."""
    sample = paths[:: len(paths) // SAMPLE + 1]
    return sum(_size_and_key(path)[0] for path in sample) > BLOCK * len(sample)


def hash_or_blank(path: Path) -> str:
    """Return a file's SHA-256, or ``""`` if it cannot be opened."""
    try:
        return file_hash(path)
    except OSError:
        return ""


def file_hashes(paths: Sequence[Path]) -> list[str]:
    """Return the SHA-256 of each file's contents, or ``""`` for one that cannot be opened.

    If the files are larger than ``REHASH_LIMIT`` together, each one's hash is remembered until its path, size, inode,
    write time or change time differs.
    """
    keys = keys_if_large(paths)
    if keys is None:
        return list(map(hash_or_blank, paths))
    return list(HASHES.recall(keys, lambda position: hash_or_blank(paths[position]), repay_threads(paths)))


def container_digest(path: Path) -> str:
    """Return a short hash for the contents of one file that may be very large."""
    (known,) = file_hashes([path])
    return digest([known or file_hash(path)])  # The second attempt raises the reason why the first one failed.
