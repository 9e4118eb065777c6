"""A data set as it was found on disk: its images, their classes and the parts they were filed under."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hypmetric.console import log
from hypmetric.datamodules.sources import Files, Source, Vectors
from hypmetric.errors import require
from hypmetric.files.storage import digest
from hypmetric.images import Preprocessing
from hypmetric.loading import Indices
from hypmetric.tones import RULE

SPLITS = ("train", "val", "test")
PART_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Labelled:
    """A collection of images from one place, with a class name for each.

    ``parts`` is one name for all, or one for each.
    """

    source: Source
    labels: Sequence[str]
    parts: str | Sequence[str] = ""

    def __post_init__(self) -> None:
        if len(self.source) != len(self.labels):
            counts = f"{len(self.source)} examples but {len(self.labels)} labels"
            require(False, f"{self.source.origin} has {counts}. Check that the files belong together.")


@dataclass
class Found:
    """What a reader returns.

    Attributes:
        notes: Caveats that go into the results.
        said: More of them, which the reader has told the user already.
        retoned: Whether the rules in ``tones`` differ on any image.
    """

    layout: str
    collections: list[Labelled]
    notes: list[str] = field(default_factory=list)
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Class → its group at each level.
    unreadable: list[str] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    retoned: bool = False

    def warn(self) -> None:
        """Tell the user what they have not yet heard."""
        for warning in (*self.unreadable, *self.notes):
            log.warning("%s", warning)


class Corpus:
    """The collections as one sequence of rows, less the images of classes that are not wanted."""

    def __init__(self, found: Found, classes: Sequence[str], root: Path | str | None = None) -> None:
        self.found, self.classes, self.root = found, list(classes), root
        self.sources = [collection.source for collection in found.collections]
        self._starts = np.cumsum([0, *map(len, self.sources)])
        number = {name: index for index, name in enumerate(classes)}
        labels = np.array(
            [number.get(name, -1) for collection in found.collections for name in collection.labels], dtype=np.int64
        )
        parts = np.concatenate(
            [np.broadcast_to(collection.parts, len(collection.labels)) for collection in found.collections]
        )
        self._rows = np.arange(len(labels))
        self.labels, self.parts = labels, parts
        self.keep(np.flatnonzero(labels >= 0))

    def keep(self, rows: Indices) -> None:
        """Drop all other rows."""
        self._rows, self.labels, self.parts = self._rows[rows], self.labels[rows], self.parts[rows]

    def copy(self) -> "Corpus":
        """One that shares the images, but whose rows and notes can change alone."""
        twin = copy.copy(self)
        twin.found = replace(self.found, notes=list(self.found.notes))
        return twin

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def fingerprint(self) -> str:
        """A hash of the images, in order. Labels are left out, since features do not depend on them."""
        return digest([source.fingerprint for source in self.sources], self._rows.data)

    @property
    def retoned(self) -> bool:
        """Whether the features depend on which rule of ``tones`` an encoder has."""
        return self.found.retoned

    @property
    def holds_features(self) -> bool:
        """Whether the rows are features computed elsewhere."""
        return isinstance(self.sources[0], Vectors)

    def _locate(self, row: int) -> tuple[Source, int]:
        collection = int(np.searchsorted(self._starts, self._rows[row], side="right")) - 1
        return self.sources[collection], int(self._rows[row] - self._starts[collection])

    def name(self, row: int) -> str:
        """The row's file, or its container and position."""
        source, index = self._locate(row)
        return source.name(index)

    def image(self, row: int, at_least: int | None = None, rule: int = RULE) -> Image.Image:
        """The row's image in RGB."""
        source, index = self._locate(row)
        return source.image(index, at_least, rule)

    def inputs(self, rows: Iterable[int], preprocessing: Preprocessing) -> Tensor:
        """An encoder's input: uint8 ``[B, 3, size, size]``, or ``[B, n]`` where the rows are features."""
        if self.holds_features:
            located = map(self._locate, rows)
            return torch.from_numpy(np.stack([s.array[i] for s, i in located if isinstance(s, Vectors)]))
        decode = partial(self.image, at_least=preprocessing.resize, rule=preprocessing.tones)
        # Other sources hold small images, or are a user's Dataset, which may not bear threads.
        return preprocessing.batch(rows, decode, threads=all(isinstance(source, Files) for source in self.sources))
