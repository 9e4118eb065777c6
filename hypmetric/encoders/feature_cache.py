"""The cache of encoded features, for whole data sets and for single photos.

Both kinds of entry are folders named by ``_entry_key`` and described in ``about.json``. Both hold the same rows: ``n``
little-endian float32 features, followed by their CRC-32. They differ only in how a row is found.

- A data set's rows stand in order in one file, which is memory-mapped. They are appended to ``features.partial``,
  which is renamed once it is complete. The checksums show where an interrupted run must resume.
- Photos come and go one by one, so their rows are kept in an SQLite file, under a hash of each photo's content.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.encoding import BATCH, Extractor
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.errors import InputError
from hypmetric.files.storage import cache_entry, cache_root, digest, hold_together, remove_leftovers
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.runtime import distributed
from hypmetric.runtime.console import log
from hypmetric.runtime.loading import Indices

VERSION = 1  # This is part of every key. Raise it when decoding, resizing or the format of a row changes.
FINISHED = "features.f32"
DATABASE = "features.sqlite"


def _entry_key(encoder: Encoder, device: torch.device, tone_mapped: bool, *images: str) -> str:
    """Hash all that decides an entry's features. A data set passes its fingerprint as ``images``."""
    return digest(VERSION, *images, fingerprint_of(encoder, tone_mapped, device=device))


def _about(encoder: Encoder, images: object) -> str:
    return f"{encoder.spec.name} at {encoder.spec.preprocessing.size} px on {images}"


def _row_bytes(dim: int) -> int:
    return 4 * (dim + 1)


def _checksum(features: bytes, number: int) -> bytes:
    """Return the CRC-32 of a row's features. It starts from the row's number, so a row in the wrong place fails."""
    return zlib.crc32(features, number + 1).to_bytes(4, "little")


def _is_intact(row: bytes, number: int) -> bool:
    return row[-4:] == _checksum(row[:-4], number)


def pack_rows(features: NDArray[np.float32], first_row: int) -> bytes:
    """Return features ``[B, n]`` as stored rows, which are numbered from ``first_row``."""
    rows = map(np.ndarray.tobytes, features.astype("<f4"))
    return b"".join(row + _checksum(row, number) for number, row in enumerate(rows, first_row))


def _count_intact_rows(path: Path, dim: int) -> int:
    """Count the rows before the first damaged or incomplete one. A missing file has none."""
    count = 0
    with suppress(FileNotFoundError), path.open("rb", buffering=2**20) as file:
        while _is_intact(file.read(_row_bytes(dim)), count):
            count += 1
    return count


class Images(Protocol):
    """What the cache needs of a data set: numbered images, and a ``fingerprint`` that hashes their contents.

    ``tone_mapped`` says whether the set has images whose pixels depend on the rule in ``images/tone_mapping.py``.
    """

    root: Path | str | None

    @property
    def fingerprint(self) -> str: ...
    @property
    def tone_mapped(self) -> bool: ...

    def __len__(self) -> int: ...
    def name(self, row: int) -> str: ...
    def inputs(self, rows: Iterable[int], preprocessing: Preprocessing) -> Tensor: ...


class CachedFeatures:
    """A data set's finished entry, memory-mapped. Calling it with row numbers ``[B]`` returns features ``[B, n]``."""

    def __init__(self, path: Path, dim: int) -> None:
        self.path, self.dim = path, dim

    @cached_property
    def _table(self) -> NDArray[np.float32]:
        return np.asarray(np.memmap(self.path, dtype="<f4", mode="r")).reshape(-1, self.dim + 1)[:, :-1]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the table, so that a loader process maps the file itself and is not sent a copy."""
        return {"path": self.path, "dim": self.dim}

    def __call__(self, rows: Indices) -> Tensor:
        return torch.from_numpy(self._table[rows])


def encode(
    corpus: Images, rows: Indices, encoder: Encoder, device: torch.device, workers: int | None
) -> Iterator[Tensor]:
    """Yield the features of some rows in batches ``[B, n]``, without the cache. All processes share the work."""
    load = partial(corpus.inputs, preprocessing=encoder.spec.preprocessing)
    extractor = Extractor(encoder, device, workers, shared=True)
    extractor.expect(len(corpus))  # So that a few rows get the features that they would get among all.
    return extractor.batches(rows, load, "images", corpus.name)


def entry_folder(corpus: Images, encoder: Encoder, device: torch.device) -> Path:
    """Return the folder that keeps this encoder's features of this data set."""
    key = _entry_key(encoder, device, corpus.tone_mapped, corpus.fingerprint)
    return cache_entry("features", key, _about(encoder, corpus.root or "digits"))


def is_cached(corpus: Images, encoder: Encoder, device: torch.device) -> bool:
    """Return whether this encoder has encoded the whole data set."""
    return (entry_folder(corpus, encoder, device) / FINISHED).exists()


def cached_features(corpus: Images, encoder: Encoder, device: torch.device, workers: int | None) -> CachedFeatures:
    """Return the features of a whole data set, after encoding the images that the cache lacks.

    In a distributed run every process must call this. All of them encode, and only the first one writes.
    """
    folder, dim = entry_folder(corpus, encoder, device), encoder.dim
    final, unfinished = folder / FINISHED, folder / "features.partial"

    def resume_point() -> int:
        if _count_intact_rows(final, dim) == len(corpus) and final.stat().st_size == _row_bytes(dim) * len(corpus):
            return len(corpus)
        if final.exists():
            log.warning("The cached features in %s are damaged. Encoding the images again.", folder)
            final.unlink()
        remove_leftovers(folder)
        # Resume at the start of a batch, so that the arithmetic is exactly that of an uninterrupted run. At least
        # one batch is left to do, since only that path renames the file.
        return min(_count_intact_rows(unfinished, dim), len(corpus) - 1) // BATCH * BATCH

    with ExitStack() as stack:
        hold_together(folder, stack)
        rows = np.arange(distributed.on_first(resume_point), len(corpus))
        if len(rows):
            precision = encoder.precision_on(device)
            log.info("Encoding %s images with %s, in %s.", f"{len(rows):,}", encoder.spec.name, precision)
            try:
                for row, features in zip(rows[::BATCH], encode(corpus, rows, encoder, device, workers), strict=True):
                    if distributed.rank() == 0:
                        _write_rows(unfinished, features, int(row))
            except InputError:
                unfinished.unlink(missing_ok=True)  # Mending the data changes the key, so this file would never resume.
                raise
            distributed.on_first(lambda: unfinished.replace(final))
    return CachedFeatures(final, dim)


def _write_rows(path: Path, features: Tensor, first_row: int) -> None:
    """Write features ``[B, n]`` at their place in the file, and drop whatever stood there or after them."""
    try:
        with path.open("ab") as file:
            file.truncate(_row_bytes(features.shape[1]) * first_row)
            file.write(pack_rows(features.numpy(), first_row))
    except OSError as error:
        error.filename = str(path)  # The error for a full disk names no file.
        raise


class CachedPhoto(NamedTuple):
    """One photo's features ``[n]``, and the warnings that decoding it gave."""

    features: Tensor
    remarks: list[str]


class PhotoCache:
    """One encoder's features of single photos, by key.

    This cache only saves time, so it never raises. If it cannot be read or written, it warns once and acts as if empty.
    """

    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        self.encoder, self._key, self._warned = encoder, _entry_key(encoder, device, tone_mapped=True), False

    def read(self, keys: Iterable[str]) -> dict[str, CachedPhoto]:
        """Return the photos that are stored and intact, by key."""
        found = self._execute("SELECT key, row, remarks FROM features WHERE key = ?", [(key,) for key in set(keys)])
        return {
            key: CachedPhoto(torch.from_numpy(np.frombuffer(row[:-4], "<f4").copy()), remarks.splitlines())
            for key, row, remarks in found
            if _is_intact(row, 0)
        }

    def write(self, photos: dict[str, CachedPhoto]) -> None:
        """Store the photos under their keys."""
        records = [
            (key, pack_rows(photo.features[None].numpy(), 0), "\n".join(photo.remarks)) for key, photo in photos.items()
        ]
        self._execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", records)

    def _execute(self, statement: str, arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Run a statement for each tuple of arguments, in one transaction, and return all the records that it finds."""
        try:
            folder = cache_entry("photos", self._key, _about(self.encoder, "photos"))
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
