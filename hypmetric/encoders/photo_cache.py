"""The cache of single photos' features, which come and go one by one. They are kept in an SQLite file."""

import sqlite3
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.fingerprint import cache_key
from hypmetric.files.storage import cache_entry, cache_root
from hypmetric.runtime.console import log

DATABASE = "features.sqlite"


def _sealed(features: bytes) -> bytes:
    """Return a stored row: little-endian float32 features, followed by their CRC-32."""
    return features + zlib.crc32(features, 1).to_bytes(4, "little")


class CachedPhoto(NamedTuple):
    """One photo's features ``[n]``, and the warnings that decoding it gave."""

    features: Tensor
    remarks: list[str]


class PhotoCache:
    """One encoder's features of single photos, by key.

    This cache only saves time, so it never raises. If it cannot be read or written, it warns once and acts as if empty.
    """

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self.encoder, self._key, self._warned = encoder, cache_key(encoder, device), False

    def read(self, keys: Iterable[str]) -> dict[str, CachedPhoto]:
        """Return the photos that are stored and intact, by key."""
        found = self._execute("SELECT key, row, remarks FROM features WHERE key = ?", [(key,) for key in set(keys)])
        return {
            key: CachedPhoto(torch.from_numpy(np.frombuffer(row[:-4], "<f4").copy()), remarks.splitlines())
            for key, row, remarks in found
            if row == _sealed(row[:-4])
        }

    def write(self, photos: dict[str, CachedPhoto]) -> None:
        """Store the photos under their keys."""
        records = [
            (key, _sealed(photo.features.numpy().astype("<f4").tobytes()), "\n".join(photo.remarks))
            for key, photo in photos.items()
        ]
        self._execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", records)

    def _execute(self, statement: str, arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Run a statement for each tuple of arguments, in one transaction, and return all the records that it finds."""
        try:
            spec = self.encoder.spec
            folder = cache_entry("photos", self._key, f"{spec.name} at {spec.preprocessing.size} px on photos")
            with closing(sqlite3.connect(folder / DATABASE, timeout=30)) as database, database:
                database.execute("PRAGMA synchronous = OFF")  # Waiting for the disk would take as long as encoding.
                database.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, row, remarks)")
                return [record for values in arguments for record in database.execute(statement, values)]
        except (OSError, sqlite3.Error) as error:
            if not self._warned:
                log.warning("The cache of features in %s cannot be used (%s).", cache_root(), error)
            self._warned = True
            if type(error) is sqlite3.DatabaseError:  # The file is damaged. The next call starts a new one.
                with suppress(OSError):
                    (folder / DATABASE).unlink()
            return []
