"""Resizing decoded images to the square batches that an encoder takes."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hypmetric.images.decoding import to_rgb
from hypmetric.images.tone_mapping import Range, ToneMapping
from hypmetric.runtime.arrays import Origin
from hypmetric.runtime.loading import in_threads


class Levels(NamedTuple):
    """The two fields of ``Preprocessing`` that are fitted on the user's examples."""

    value_range: Range | None = None
    origin: Origin | None = None


@dataclass(frozen=True)
class Preprocessing:
    """The steps that turn an image into an encoder's input.

    The image is scaled to ``resize`` pixels as ``fit`` says, and the central ``size`` × ``size`` square is kept. The
    encoder then puts the channels in ``channel_order``, divides by 255 and applies ``mean`` and ``std``.

    Attributes:
        fit: ``crop`` scales the short side to ``resize``, and ``squash`` scales both sides. ``pad`` scales the long
            side, and fills the rest with the mean colour.
        tones: The rule in the module ``tone_mapping`` by which files are decoded. Models of format 1 store none, so the
            default is the first rule.
        value_range: The values that become black and white in images of more than 8 bits a channel.
        origin: A vector that is subtracted from precomputed features, if they have a large offset.
    """

    size: int
    resize: int
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    channel_order: str = "rgb"
    fit: str = "crop"
    tones: int = 1
    value_range: Range | None = None
    origin: Origin | None = None

    @property
    def tone_mapping(self) -> ToneMapping:
        """The tone rule and the value range, as ``load_image`` takes them."""
        return ToneMapping(self.tones, self.value_range)

    def for_grey(self) -> "Preprocessing":
        """Return the steps with one mean and deviation for all channels, as a network for grey images has."""
        return replace(self, mean=(fmean(self.mean),) * 3, std=(fmean(self.std),) * 3)

    def identity(self) -> dict[str, Any]:
        """Return the fields that decide the pixels of an ordinary image, for hashing.

        Fields that were added after format 1 are left out at their defaults, and ``tones`` always, so that the hashes
        of existing caches and runs stay the same.
        """
        unsaid = {"tones": self.tones, "fit": "crop", "value_range": None, "origin": None}
        return {key: value for key, value in asdict(self).items() if value != unsaid.get(key, ...)}

    def pixels(self, image: Image.Image) -> Tensor:
        """Resize an RGB image to a uint8 tensor ``[3, size, size]``."""
        method = Image.Resampling[self.interpolation.upper()]
        if self.fit == "pad":
            # The short side of a very thin image is kept from rounding to 0 pixels.
            width, height = (max(round(side * self.resize / max(image.size)), 1) for side in image.size)
            scaled, ground = image.resize((width, height), method), tuple(round(255 * value) for value in self.mean)
            square = Image.new("RGB", (self.size, self.size), ground)
            square.paste(scaled, ((self.size - width) // 2, (self.size - height) // 2))
        else:
            square = image.resize((self.size, self.size), method, self._kept_box(image))
        return torch.from_numpy(np.array(square)).permute(2, 0, 1)

    def _kept_box(self, image: Image.Image) -> tuple[float, float, float, float]:
        """Return the box of the original image that the central square shows.

        Resampling only this box keeps the work small even for a very long and thin image.
        """
        width, height = (side * self.resize // (min(image.size) if self.fit == "crop" else side) for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        x, y = image.width / width, image.height / height
        # Rounding can push the far edges just past the image, which Pillow refuses, so they are clamped.
        return left * x, top * y, min((left + self.size) * x, image.width), min((top + self.size) * y, image.height)

    def batch(
        self, items: Iterable[Any], decode: Callable[[Any], Image.Image] = to_rgb, threads: bool = False
    ) -> Tensor:
        """Decode and resize the items, optionally on several threads, to a uint8 tensor ``[B, 3, size, size]``.

        The tensor is in the channels-last memory format, in which convolutions are faster.
        """

        def square(item: Any) -> Tensor:
            return self.pixels(decode(item)).permute(1, 2, 0)

        squares = in_threads(square, list(items)) if threads else map(square, items)
        return torch.stack(list(squares)).permute(0, 3, 1, 2)
