"""Decoding image files into upright RGB pixels, and sizing them for an encoder."""

import io
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from hypmetric.errors import InputError, extra_needed, impostor

MAX_PIXELS = 300_000_000  # The largest phone sensors have 200 million.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")


class UnreadableImage(InputError):
    """One image that cannot be decoded. Callers may skip it, but must report it."""


@cache
def _formats() -> tuple[str, ...]:
    """The decoders we allow, out of those installed. Pillow's others can start outside programs."""
    with suppress(ImportError):
        import pi_heif

        pi_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _open(file: BinaryIO) -> Image.Image:
    """Read the header only, under our pixel limit.

    ``Image.open`` applies Pillow's lower limit, which can be lifted only for the whole process.
    """
    start = file.read(16)
    for name in _formats():
        decoder, recognises = Image.OPEN[name]
        if recognises is None or recognises(start) is True:
            file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # A decoder's ways to say "not mine".
                image = decoder(file, "")
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"{image.width}×{image.height} pixels is over the limit of {MAX_PIXELS:,}")
                return image
    raise ValueError("it is not an image in a known format")


def load_image(source: Path | bytes, name: str | None = None, at_least: int | None = None) -> Image.Image:
    """Decode a file or its bytes to upright 8-bit RGB.

    Args:
        source: The file, or its contents.
        name: What to call the image in an error.
        at_least: The side that the caller needs. A far larger JPEG is then decoded at a fraction of its size.
    """
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file, _open(file) as image:
            if at_least is not None:
                image.draft(None, (4 * at_least, 4 * at_least))
            image.load()
            return to_rgb(image)
    except MemoryError:
        raise
    except Exception as error:
        reason: object = error
        if isinstance(source, Path):
            reason = impostor(source) or reason
            if source.suffix.lower() in (".heic", ".heif") and "HEIF" not in _formats():
                reason = extra_needed("HEIC", "heic")
        label = name or (source if isinstance(source, Path) else "an image")
        raise UnreadableImage(f"Cannot read {label}: {reason}. Replace or remove the image.") from error


def to_rgb(image: Image.Image) -> Image.Image:
    """Apply the EXIF rotation and reduce any mode to RGB. Transparent areas become white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these to 255, which turns nearly every 16-bit tone white.
        values = np.asarray(image)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        grey = (values * (255 / white)).round().clip(0, 255)  # 32-bit files can hold values out of range.
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def as_image(item: Any, at_least: int | None = None) -> Image.Image:
    """A path, a PIL image or a uint8 array with its channels first or last → upright 8-bit RGB."""
    if isinstance(item, str | PathLike):
        return load_image(Path(item), at_least=at_least)
    if isinstance(item, Image.Image):
        return to_rgb(item)
    array = np.asarray(item)
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4) and len(array) in (1, 3, 4):
        array = array.transpose(1, 2, 0)  # PyTorch's channels first.
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image array must be uint8 of shape (H, W) or (H, W, 3), not {array.dtype} {array.shape}.")
    return to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))


@dataclass(frozen=True)
class Preprocessing:
    """Everything between an RGB image and an encoder's input.

    The short side is scaled to ``resize`` and the central ``size`` × ``size`` square is kept. The encoder
    then puts the channels in ``channel_order``, divides by 255 and applies ``mean`` and ``std``.
    """

    size: int
    resize: int
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    channel_order: str = "rgb"

    def pixels(self, image: Image.Image) -> Tensor:
        """RGB image → uint8 ``[3, size, size]``."""
        short = min(image.size)
        width, height = (side * self.resize // short for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        x, y = image.width / width, image.height / height
        # Resampling only the kept square bounds the work for a very long, thin image.
        box = (left * x, top * y, min((left + self.size) * x, image.width), min((top + self.size) * y, image.height))
        square = image.resize((self.size, self.size), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(square)).permute(2, 0, 1)

    def batch(self, images: Iterable[Image.Image]) -> Tensor:
        """RGB images → uint8 ``[B, 3, size, size]``, with the channels last in memory as convolutions prefer."""
        return torch.stack([self.pixels(image).permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
