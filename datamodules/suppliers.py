"""Where a data module's loaders get their inputs: from the data itself, or from a task's provider of features."""

from functools import cached_property, partial
from typing import Protocol

import numpy as np

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.in_memory import Inputs
from hypmetric.images.preprocessing import Levels, Preprocessing
from hypmetric.images.tone_mapping import RULE

LARGEST_UNASKED = 224  # The side of images that are served with no encoder and no `image_size`.


class Supplier(Protocol):
    """What turns a loader's rows into inputs."""

    @property
    def dim(self) -> int:
        """The feature width."""

    @property
    def serves_images(self) -> bool:
        """Whether the inputs are images, and not features."""

    def inputs_of(self, split: str) -> Inputs:
        """Return the function from a split's rows to their inputs."""


class AsStored:
    """Supplies the data itself: its images at one size, or its given features."""

    def __init__(self, corpus: Corpus, levels: Levels, image_size: int | None) -> None:
        self._corpus, self._levels, self._size = corpus, levels, image_size
        self.serves_images = not corpus.holds_features

    @cached_property
    def _inputs(self) -> Inputs:
        size = self._size or (min(*self._corpus.image(0).size, LARGEST_UNASKED) if self.serves_images else 1)
        steps = Preprocessing(size, size, tones=RULE, value_range=self._levels.value_range)
        return partial(self._corpus.inputs, preprocessing=steps)

    @property
    def dim(self) -> int:
        return int(self._inputs(np.arange(1))[0].numel())

    def inputs_of(self, split: str) -> Inputs:
        return self._inputs
