"""A data set as it was found on disk: its images, their classes, and the splits that the files state."""

import copy
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from hypmetric.datamodules.sources import Pixels, Source, Vectors
from hypmetric.encoders.encoder import EncoderSpec
from hypmetric.errors import require
from hypmetric.files.shards import Keys
from hypmetric.files.storage import digest
from hypmetric.images.looks import Look
from hypmetric.images.preprocessing import Levels, Preprocessing
from hypmetric.images.tone_mapping import USUAL, ToneMapping, fitted_range
from hypmetric.runtime.arrays import SAMPLE, origin_for, shifted
from hypmetric.runtime.console import log
from hypmetric.runtime.loading import Indices
from hypmetric.splits.groups import GroupKeys


@dataclass(frozen=True)
class Collection:
    """The images of one source, with a class name for each.

    ``splits`` is the split of all of them, or a split for each. It is ``""`` where the files state none.
    """

    source: Source
    labels: Sequence[str]
    splits: str | Sequence[str] = ""

    def __post_init__(self) -> None:
        mismatch = f"{self.source.origin} has {len(self.source)} examples but {len(self.labels)} labels."
        require(len(self.source) == len(self.labels), f"{mismatch} Check that the files belong together.")


@dataclass
class Found:
    """What a reader has found in a data set.

    Attributes:
        layout: The name of the layout, such as "Parquet".
        collections: The labelled images or features, with one entry for each source.
        notes: Caveats that the user is warned of, and that go into the results.
        ancestors: For each class, the nodes above it in the class tree, coarsest first.
        unreadable: One message for each image that was left out because it cannot be decoded.
        said: Caveats that go into the results, but that the reader has logged already.
        looks: The ``Look`` of each image, in the order of the collections. Standard data sets have none.
        unnamed: Whether the files only number their classes, so that the class names were assigned arbitrarily.
        unchecked: The positions of the images whose label may be a guess of ``classify``.
        group_keys: When and where each example was taken, in the order of the collections, if any of that is known.
        groups: The group that the user has given each photo, as it was written.
        encoder: The description of what made the features, in a file of ``hypmetric encode``.
        seen: The records of the images that this encoder has learned from, which no test may hold.
    """

    layout: str
    collections: list[Collection]
    notes: list[str] = field(default_factory=list)
    ancestors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)
    unnamed: bool = False
    unchecked: list[int] = field(default_factory=list)
    group_keys: list[GroupKeys] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    encoder: EncoderSpec | None = None
    seen: list[Mapping[str, Any]] = field(default_factory=list)

    def warn(self) -> None:
        """Log the unreadable images and the notes as warnings."""
        for warning in (*self.unreadable, *self.notes):
            log.warning("%s", warning)


class Corpus:
    """All the collections of a data set as one sequence of rows, without the images of classes that are not wanted.

    Attributes:
        found: What the reader returned.
        classes: The class names, in the order of their numbers.
        root: Where the data was found, for messages.
        labels: The class number of each row, ``[N]``.
        splits: The split that the files state for each row, or ``""``, ``[N]``.
    """

    def __init__(self, found: Found, classes: Sequence[str], root: Path | str | None = None) -> None:
        self.found, self.classes, self.root = found, list(classes), root
        self.sources = [collection.source for collection in found.collections]
        self._starts = np.cumsum([0, *map(len, self.sources)])
        number = {name: index for index, name in enumerate(classes)}
        labels = np.array([number.get(name, -1) for some in found.collections for name in some.labels], np.int64)
        splits = np.concatenate([np.broadcast_to(some.splits, len(some.labels)) for some in found.collections])
        self._rows = np.flatnonzero(labels >= 0)  # Each row's position among the images of all sources.
        self.labels, self.splits = labels[self._rows], splits[self._rows]

    def keep(self, rows: Indices) -> None:
        """Keep only these rows, which are then numbered from 0 again."""
        self._rows, self.labels, self.splits = self._rows[rows], self.labels[rows], self.splits[rows]

    def copy(self) -> "Corpus":
        """Return a corpus that shares the images, but whose rows and notes can be changed independently."""
        other = copy.copy(self)
        other.found = replace(self.found, notes=list(self.found.notes))
        return other

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def fingerprint(self) -> str:
        """A hash of the images, in order. Labels are left out, since features do not depend on them."""
        return digest([source.fingerprint for source in self.sources], self._rows.data)

    @property
    def tone_mapped(self) -> bool:
        """Whether the features depend on which rule of ``tones`` an encoder has."""
        return any(look.tone_mapped for look in self.found.looks)

    @property
    def holds_features(self) -> bool:
        """Whether the rows are features computed elsewhere."""
        return isinstance(self.sources[0], Vectors)

    @property
    def holds_bare_features(self) -> bool:
        """Whether they are features of which neither the encoder nor the images are known."""
        return self.holds_features and self.found.encoder is None

    def _locate(self, row: int) -> tuple[Source, int]:
        """Return the source that holds a row, and the row's position in that source."""
        collection = int(np.searchsorted(self._starts, self._rows[row], side="right")) - 1
        return self.sources[collection], int(self._rows[row] - self._starts[collection])

    def name(self, row: int) -> str:
        """Return the row's file name, or its container and its position there, such as ``train.parquet#7``."""
        source, index = self._locate(row)
        return source.name(index)

    def keys(self, rows: Indices) -> Keys:
        """Return the keys under which these rows' features are cached."""
        return np.concatenate([source.keys() for source in self.sources])[self._rows[rows]]

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        """Decode the row's image to RGB. See ``load_image`` for ``at_least`` and ``tone_mapping``."""
        source, index = self._locate(row)
        return source.image(index, at_least, tone_mapping)

    def vectors(self, rows: Iterable[int]) -> NDArray[Any]:
        """Return the precomputed features of these rows as they were given, ``[B, n]``."""
        return np.stack([source.array[at] for source, at in map(self._locate, rows) if isinstance(source, Vectors)])

    def looks(self, rows: Indices) -> list[Look]:
        """Return the ``Look`` of each row. The list is empty for bare features and for standard data sets."""
        return [self.found.looks[at] for at in self._rows[rows]] if self.found.looks else []

    def positions(self, rows: Indices) -> Indices:
        """Return where these rows lie among all that the reader found, which is the same whatever rows are kept."""
        return self._rows[rows]

    def content_keys(self, rows: Indices) -> Indices:
        """Return a 64-bit hash of what each row shows: of its thumbnail, or else of its features or pixels.

        Names, places and metadata make no difference to it.
        """
        if self.found.looks:
            contents = [look.thumbnail for look in self.looks(rows)]
        else:
            contents = [
                source.array[at] for source, at in map(self._locate, rows) if isinstance(source, Vectors | Pixels)
            ]
        hashes = b"".join(hashlib.blake2b(content.tobytes(), digest_size=8).digest() for content in contents)
        return np.frombuffer(hashes, "<i8").astype(np.int64)

    @property
    def unchecked(self) -> NDArray[np.bool_]:
        """Whether each row's label may be a guess of ``classify``, ``[N]``."""
        return np.isin(self._rows, self.found.unchecked)

    @property
    def group_keys(self) -> list[GroupKeys]:
        """The group of each row. The list is empty for a standard data set."""
        return [self.found.group_keys[at] for at in self._rows] if self.found.group_keys else []

    def levels(self, rows: Indices) -> Levels:
        """Fit the origin of precomputed features, or the value range of deep images, on these rows."""
        if self.holds_bare_features:
            return Levels(origin=origin_for(self.vectors(rows[:: max(len(rows) // SAMPLE, 1)])))
        return Levels(fitted_range(look.extent for look in self.looks(rows)))

    def fingerprint_of(self, rows: Indices) -> str:
        """Return a hash of these rows' images and class names, which is the same whatever other rows are kept."""
        names = np.array(self.classes)[self.labels[rows]].tolist()
        return digest([source.fingerprint for source in self.sources], self._rows[rows].data, names)

    def inputs(self, rows: Iterable[int], preprocessing: Preprocessing) -> Tensor:
        """Return an encoder's input for these rows: uint8 images ``[B, 3, size, size]``, or features ``[B, n]``."""
        if self.holds_features:
            return torch.from_numpy(shifted(self.vectors(rows), preprocessing.origin))
        decode = partial(self.image, at_least=preprocessing.resize, tone_mapping=preprocessing.tone_mapping)
        return preprocessing.batch(rows, decode, threads=all(source.repays_threads for source in self.sources))
