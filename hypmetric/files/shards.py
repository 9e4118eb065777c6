"""Rows of bytes that are found by their content's key, in a folder that many processes fill at once.

Every writer appends to a *shard* of its own, so writing needs no lock. A shard is two files:

- ``NAME.rows`` has the rows, each followed by a CRC-32 of its key and its bytes;
- ``NAME.keys`` has their keys in the same order. A key is written after its row, so a writer may die at any moment.
"""

import hashlib
import os
import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hypmetric.runtime.loading import Indices

KEY_BYTES, CHECKSUM_BYTES = 16, 4
KEY = np.dtype(f"S{KEY_BYTES}")
CHUNK_BYTES = 2**25  # A pass over many rows holds about so much at a time.
ABSENT = -1

Keys = NDArray[np.bytes_]
Rows = NDArray[np.uint8]


def key_of(content: bytes) -> bytes:
    """Return the key of a content."""
    return hashlib.sha256(content).digest()[:KEY_BYTES]


def as_keys(keys: Iterable[bytes]) -> Keys:
    """Return keys as an array ``[N]``."""
    return np.fromiter(keys, KEY)


def _checksums(keys: Keys, rows: Rows) -> Rows:
    """Return the checksums ``[B, 4]`` of rows ``[B, width]``. Each covers its key, so a row under another key fails."""
    sums = [zlib.crc32(row.data, zlib.crc32(key)) for key, row in zip(keys.tolist(), rows, strict=True)]
    return np.array(sums, "<u4").reshape(-1, 1).view(np.uint8)


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        error.filename = str(path)  # The error for a full disk names no file.
        raise


class Shards:
    """The rows of ``N`` wanted keys, among all that a folder holds. Methods take *positions* among those keys.

    Args:
        folder: Where the shards are.
        keys: The wanted keys, ``[N]``. They may repeat.
        width: The bytes in a row.

    Attributes:
        distinct: The position at which each key stands first, in rising order.
    """

    def __init__(self, folder: Path, keys: Keys, width: int) -> None:
        self.folder, self.width = folder, width
        self._sorted_keys, firsts, self._slots = np.unique(keys, return_index=True, return_inverse=True)
        self.distinct: Indices = np.sort(firsts)
        self._read_index()

    def _read_index(self) -> None:
        self._shards: list[Path] = []  # Each without its suffix.
        self._counts: list[int] = []  # How many of each shard's keys have been read.
        self._own: int | None = None  # The shard that this object writes.
        self._tables: dict[int, Rows] = {}
        self._shard_of = np.full(len(self._sorted_keys), ABSENT)
        self._row_of = np.full(len(self._sorted_keys), ABSENT)
        self.refresh()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the tables, so that another process maps the files itself and is not sent a copy."""
        return vars(self) | {"_tables": {}, "_own": None}

    # Finding rows

    def keys(self, positions: Indices) -> Keys:
        """Return the keys at these positions."""
        return self._sorted_keys[self._slots[positions]]

    def has(self, positions: Indices) -> NDArray[np.bool_]:
        """Return whether each position's row was in the folder at the last ``refresh``, or has been added since."""
        return np.asarray(self._shard_of[self._slots[positions]] != ABSENT)

    def lacking(self, positions: Indices | None = None) -> Indices:
        """Return those of the positions that have no row. By default these are all the ``distinct`` ones."""
        positions = self.distinct if positions is None else positions
        return positions[~self.has(positions)]

    def refresh(self) -> None:
        """Take note of the rows that others have written meanwhile."""
        new = sorted({path.with_suffix("") for path in self.folder.glob("*.keys")} - set(self._shards))
        self._shards += new
        self._counts += [0] * len(new)
        for shard in range(len(self._shards)):
            with suppress(FileNotFoundError):
                self._note(shard, self._unread_keys(shard))

    def _unread_keys(self, shard: int) -> Keys:
        """Return the keys that are new in a shard, as far as both they and their rows are whole."""
        with self._shards[shard].with_suffix(".keys").open("rb") as file:
            file.seek(self._counts[shard] * KEY_BYTES)
            data = file.read()
        keys = np.frombuffer(data, KEY, len(data) // KEY_BYTES)
        if not len(keys):
            return keys
        with self._shards[shard].with_suffix(".rows").open("rb") as file:  # A network disk's `stat` may be out of date.
            rows = file.seek(0, os.SEEK_END) // (self.width + CHECKSUM_BYTES)
        return keys[: max(rows - self._counts[shard], 0)]

    def _note(self, shard: int, keys: Keys) -> None:
        """Enter the shard's next rows in the index, if their keys are wanted and have no row yet."""
        if not len(keys):
            return
        # A key beyond the last wanted one would get a slot that does not exist.
        slots = np.searchsorted(self._sorted_keys, keys).clip(max=len(self._sorted_keys) - 1)
        useful = np.flatnonzero((self._sorted_keys[slots] == keys) & (self._shard_of[slots] == ABSENT))
        self._shard_of[slots[useful]], self._row_of[slots[useful]] = shard, self._counts[shard] + useful
        self._counts[shard] += len(keys)
        self._tables.pop(shard, None)  # The file has outgrown its map.

    # Reading

    def _table(self, shard: int) -> Rows:
        """Return a shard's rows with their checksums, memory-mapped. NumPy's own maps would each keep a file open."""
        if shard not in self._tables:
            stride = self.width + CHECKSUM_BYTES
            with pa.memory_map(str(self._shards[shard].with_suffix(".rows"))) as file:
                mapped = file.read_buffer(self._counts[shard] * stride)
            self._tables[shard] = np.frombuffer(mapped, np.uint8).reshape(-1, stride)
        return self._tables[shard]

    def _gather(self, positions: Indices, width: int) -> Rows:
        shards, rows = self._shard_of[self._slots[positions]], self._row_of[self._slots[positions]]
        used = np.unique(shards).tolist()
        assert ABSENT not in used, "a row was asked for that is not there"
        if len(used) == 1:  # This saves a second copy.
            return self._table(used[0])[rows, :width]
        gathered = np.empty((len(positions), width), np.uint8)
        for shard in used:
            here = shards == shard
            gathered[here] = self._table(shard)[rows[here], :width]
        return gathered

    def read(self, positions: Indices) -> Rows:
        """Return the rows at these positions, ``[B, width]``. All must be there."""
        return self._gather(positions, self.width)

    def unmap(self) -> None:
        """Let go of the rows that have been read. A long pass does so now and then, to keep its memory small."""
        self._tables.clear()

    def drop_damaged(self) -> int:
        """Check the wanted rows that are there, and return how many were damaged. Those are lacking from now on."""
        present, damaged = self.distinct[self.has(self.distinct)], 0
        for positions in np.array_split(present, len(present) * self.width // CHUNK_BYTES + 1):
            rows, checksums = np.hsplit(self._gather(positions, self.width + CHECKSUM_BYTES), [self.width])
            self.unmap()
            for slot in self._slots[positions[(_checksums(self.keys(positions), rows) != checksums).any(1)]]:
                with self._shards[self._shard_of[slot]].with_suffix(".keys").open("r+b") as file:
                    file.seek(self._row_of[slot] * KEY_BYTES)
                    file.write(bytes(KEY_BYTES))  # No content has this key, so every reader passes the row by.
                damaged += 1
        if damaged:
            self._read_index()
            damaged += self.drop_damaged()  # Another shard may have the same keys.
        return damaged

    # Writing

    def add(self, positions: Indices, rows: Rows) -> None:
        """Store the rows ``[B, width]`` of these positions."""
        shard, self._own = self._own, None  # If the writing fails halfway, nothing may be appended after it.
        if shard is None:
            shard = len(self._shards)
            self._shards.append(self.folder / secrets.token_hex(8))
            self._counts.append(0)
        keys = self.keys(positions)
        _append(self._shards[shard].with_suffix(".rows"), np.hstack([rows, _checksums(keys, rows)]).tobytes())
        _append(self._shards[shard].with_suffix(".keys"), keys.tobytes())
        self._note(shard, keys)
        self._own = shard
