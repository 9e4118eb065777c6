"""Checking many image files. What one decoding shows is remembered in the cache."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL

from hypmetric.errors import require
from hypmetric.files.memos import Memo, hash_or_blank, keys_if_large, repay_threads
from hypmetric.files.shards import KEY_BYTES, Keys, as_keys
from hypmetric.files.storage import digest
from hypmetric.images import decoding
from hypmetric.images.decoding import Shot, UnreadableImage
from hypmetric.images.looks import GLANCE, THUMBNAIL_BYTES, THUMBNAIL_SHAPE, Look, look_at
from hypmetric.images.tone_mapping import RULE, Extent

HASH_BYTES = 32
VERSION = 2  # Raise it when a `Look` or a `Shot` changes.
FACT_BYTES = 208  # For all else that is known of an image, as JSON. One that needs more is decoded every time.


class Inspected(NamedTuple):
    """A readable file's SHA-256, what its image shows, and what its EXIF says of its taking."""

    file_hash: str
    look: Look
    shot: Shot | None


def keys_of_files(hashes: Sequence[str]) -> Keys:
    """Return the keys under which the cache knows files with these SHA-256 hashes."""
    return as_keys(bytes.fromhex(one)[:KEY_BYTES].ljust(KEY_BYTES, b"?") for one in hashes)  # A hash may be blank.


def read_unchanged(path: Path, file_hash: str) -> bytes:
    """Return an image file's bytes. One that changed after it was hashed would be cached under the wrong key."""
    data = decoding.read_photo(path)
    require_unchanged(path, hashlib.sha256(data).hexdigest() == file_hash)
    return data


def require_unchanged(path: Path, unchanged: bool) -> None:
    """Refuse a file that has changed since it was hashed."""
    require(unchanged, f"{path} was changed while the data was in use. Run the same command again.")


def _packed(outcome: Inspected | UnreadableImage) -> bytes:
    if isinstance(outcome, UnreadableImage):
        return b""  # Its message names the file, and a decoder for it may be installed later.
    file_hash, look, shot = outcome
    facts = [list(map(decoding.REMARKS.index, look.remarks)), look.tone_mapped, look.extent, shot]
    return look.thumbnail.tobytes() + bytes.fromhex(file_hash) + json.dumps(facts).encode().ljust(FACT_BYTES)


def _unpacked(row: bytes) -> Inspected | UnreadableImage:
    thumbnail = np.frombuffer(row, np.uint8, THUMBNAIL_BYTES).reshape(THUMBNAIL_SHAPE).copy()
    remarks, tone_mapped, extent, shot = json.loads(row[-FACT_BYTES:])
    look = Look([decoding.REMARKS[number] for number in remarks], tone_mapped, extent and Extent(*extent), thumbnail)
    return Inspected(row[THUMBNAIL_BYTES:-FACT_BYTES].hex(), look, shot and Shot(*shot))


_NAME = f"looks-{digest(VERSION, RULE, PIL.__version__)[:8]}"
_WIDTH = THUMBNAIL_BYTES + HASH_BYTES + FACT_BYTES
INSPECTIONS = Memo(_NAME, "the thumbnails and EXIF of images", _WIDTH, _packed, _unpacked)


def inspect_files(paths: Sequence[Path], names: Sequence[str]) -> Iterator[Inspected | UnreadableImage]:
    """Yield what each file shows, or why it cannot be read. A message calls it by its name, if that is not blank.

    The files of a small set are known by their hashes. Those of a large one are read only if they are new, and once.
    """
    keys = keys_if_large(paths)
    hashes = list(map(hash_or_blank, paths)) if keys is None else None

    def inspect(position: int) -> Inspected | UnreadableImage:
        path = paths[position]
        try:
            data = decoding.read_photo(path)
            image = decoding.load_image(data, names[position] or path, GLANCE)
        except UnreadableImage as error:
            return error
        file_hash = hashlib.sha256(data).hexdigest()
        require_unchanged(path, hashes is None or hashes[position] == file_hash)
        return Inspected(file_hash, look_at(image), decoding.shot_of(data))

    return INSPECTIONS.recall(keys_of_files(hashes or []) if keys is None else keys, inspect, repay_threads(paths))
