"""Encoding single photos. Each is cached by its content, so a renamed or copied photo is not encoded again."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.photo_cache import CachedPhoto, PhotoCache
from hypmetric.images import decoding
from hypmetric.images.identity import hash_of_file, photo_keys
from hypmetric.images.preprocessing import Levels, Preprocessing
from hypmetric.images.tone_mapping import fitted_range
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.devices import choose_device
from hypmetric.runtime.loading import Indices, in_threads

ZOOM = 0.75  # The share of a photo's side that its closer view shows.
# `closer` is the enlarged centre of a photo, and `middle` is its central square, not squashed.
View = Literal["closer", "middle"]


class Encoded(NamedTuple):
    """The result of encoding ``N`` photos.

    Attributes:
        features: The features, ``[N, n]``. The row of a photo that cannot be read is all zeros.
        errors: The error of each photo that cannot be read, by its position.
        keys: The key of each photo: a hash of its picture.
    """

    features: Tensor
    errors: dict[int, decoding.UnreadableImage]
    keys: list[str]

    @property
    def readable(self) -> list[int]:
        """The positions of the photos that could be read."""
        return [position for position in range(len(self.keys)) if position not in self.errors]


def _content_hash(photo: Any) -> str:
    """Hash a file's bytes, or the pixels of a PIL image or an array. Features are cached by it, since EXIF can turn."""
    if isinstance(photo, str | PathLike):
        return hash_of_file(Path(photo))
    # Conversion to 8 bits stretches each deep image by its own range, so the raw values must enter the hash too.
    deep = isinstance(photo, Image.Image) and decoding.is_deep(photo)
    level = np.asarray(photo).tobytes() + photo.mode.encode() if deep else b""
    image = decoding.as_image(photo)
    return hashlib.sha256(repr(image.size).encode() + image.tobytes() + level).hexdigest()


def for_examples(encoder: Encoder, photos: Sequence[Any]) -> Encoder:
    """Return the encoder with a range of values fitted to the deep (16-bit or float) images among the examples.

    All later deep images are then scaled to that one range. An encoder that has a range already keeps it.
    """
    fitted = encoder.fitted_to(Levels(fitted_range(in_threads(decoding.extent_of, photos))))
    if fitted is not encoder and (value_range := fitted.spec.preprocessing.value_range):
        log.info("In deep images, %.6g is black and %.6g is white.", *value_range)
    return fitted


def _read(photo: Any, key: str, steps: Preprocessing) -> tuple[Image.Image, str]:
    """Decode a photo, and return it with the hash of its content.

    A file is hashed again from the very bytes that are decoded, since it may have been replaced since ``key`` was made.
    """
    if not isinstance(photo, str | PathLike):
        return decoding.as_image(photo, steps.resize, steps.tone_mapping), key
    data = decoding.read_photo(Path(photo))
    return decoding.load_image(data, Path(photo), steps.resize, steps.tone_mapping), hashlib.sha256(data).hexdigest()


def _steps_for(view: View | None, steps: Preprocessing) -> Preprocessing:
    """Return the preprocessing that shows this view of a photo."""
    if view == "closer":
        return replace(steps, resize=round(steps.resize / ZOOM))
    return replace(steps, fit="crop") if view == "middle" else steps


def _keys(photos: Sequence[Any], hashes: list[str]) -> list[str]:
    """Return each photo's key. An image in memory has no metadata, so its hash is that already."""
    files = {one: Path(photo) for one, photo in zip(hashes, photos, strict=True) if isinstance(photo, str | PathLike)}
    keys = dict(zip(files, photo_keys(list(files.values()), list(files)), strict=True))
    return [keys.get(one, one) for one in hashes]


class PhotoEncoder:
    """Encodes paths, PIL images or uint8 arrays through the cache. ``choose_device`` interprets ``device``."""

    def __init__(self, encoder: Encoder, device: str | torch.device | None = None) -> None:
        self.encoder, self.device = encoder, device

    @cached_property
    def _cache(self) -> PhotoCache:
        return PhotoCache(self.encoder, self._extractor.device)

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.encoder, choose_device(self.device))

    @property
    def precision(self) -> str:
        """The arithmetic that it encodes in, ``float32`` or ``bfloat16``."""
        return self._extractor.precision

    def __call__(
        self, photos: Sequence[Any], what: str | None = None, view: View | None = None, keyed: bool = True
    ) -> Encoded:
        """Return the features of the photos, encoding only those that the cache lacks.

        Args:
            photos: Paths, PIL images or uint8 arrays.
            what: What progress bars and messages call the photos, or ``None`` to show no progress.
            view: A view to encode instead of the whole photo.
            keyed: Whether the keys are needed. Otherwise those of files are their hashes.
        """
        contents = list(map(_content_hash, progress(photos, f"Reading {what}") if what else photos))

        def key(position: int) -> str:
            return f"{view} of {contents[position]}" if view else contents[position]

        def name(position: int) -> object:
            return photos[position] if isinstance(photos[position], str | PathLike) else f"image {position}"

        positions, errors, remarks = range(len(photos)), dict[int, decoding.UnreadableImage](), dict[int, list[str]]()
        known = self._cache.read(map(key, positions))
        steps = _steps_for(view, self.encoder.spec.preprocessing)

        def decoded(position: int) -> Image.Image:
            try:
                image, contents[position] = _read(photos[position], contents[position], steps)
            except decoding.UnreadableImage as error:
                errors[position] = error
                return Image.new("RGB", (1, 1))  # This stand-in keeps the photo's place in the batch.
            remarks[position] = decoding.remarks_on(image)
            return image

        def load(positions: Indices) -> Tensor:
            return steps.batch(positions.tolist(), decoded, threads=True)

        def lacking() -> list[int]:
            return [at for at in positions if key(at) not in known and at not in errors]

        new = sorted({key(at): at for at in reversed(lacking())}.values())  # The first photo with each content.
        if what and new:
            log.info("Encoding %s new of %s %s.", f"{len(new):,}", f"{len(photos):,}", what)
        while new:
            waiting = iter(new)
            for features in self._extractor.batches(np.array(new), load, what, name):
                encoded = zip(features, waiting, strict=False)
                fresh = {key(at): CachedPhoto(row, remarks[at]) for row, at in encoded if at not in errors}
                self._cache.write(fresh)
                known |= fresh
            # What remains are copies of a file that was unreadable, or that has been replaced since it was hashed.
            new = lacking()
        width = len(next(iter(known.values())).features) if known else self.encoder.dim  # `dim` costs a forward pass.
        blank = CachedPhoto(torch.zeros(width), [])
        results = [known.get(key(at), blank) for at in positions]
        if view is None:
            for line in decoding.remark_lines((name(at), result.remarks) for at, result in enumerate(results)):
                log.warning("%s", line)
        features = torch.stack([result.features for result in results]) if results else torch.zeros(0, width)
        return Encoded(features, errors, _keys(photos, contents) if keyed else contents)
