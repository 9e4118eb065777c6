"""Decoding image files into upright RGB pixels, and sizing them for an encoder. ``tones`` sets their brightness."""

import io
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin
from torch import Tensor

from hypmetric import tones
from hypmetric.errors import InputError, extra_needed, impostor, listing
from hypmetric.loading import in_threads

MAX_PIXELS = 300_000_000  # The largest phone sensors have 200 million.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")

# What may be said of an image that is used all the same.
FLAT = "are of one colour throughout, and tell the encoder nothing"
FIRST_PAGE = "have several pages or frames, of which only the first is used"
RETONED = "would be nearly blank as they are, so their tones are stretched or their ground is made black"


class UnreadableImage(InputError):
    """One image that cannot be decoded. Callers may skip it, but must report it."""


@cache
def _formats() -> tuple[str, ...]:
    """The decoders we allow, out of those installed. Pillow's others can start outside programs."""
    with suppress(ImportError):
        import pi_heif

        pi_heif.register_heif_opener()
    for order, layout in ((b"II", "F;64F"), (b"MM", "F;64BF")):  # Pillow can unpack NumPy's usual floats, if told.
        TiffImagePlugin.OPEN_INFO.setdefault((order, 1, (3,), 1, (64,), ()), ("F", layout))
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    """Read the header only, under our pixel limit.

    ``Image.open`` applies Pillow's lower limit, which can be lifted only for the whole process.
    """
    file.seek(0)
    start = file.read(16)
    if start[4:8] == b"ftyp":
        _require_whole_boxes(file)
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


def _require_whole_boxes(file: BinaryIO) -> None:
    """HEIC and AVIF are boxes that state their lengths. A decoder would paint the tiles that are missing grey."""
    end, place = file.seek(0, io.SEEK_END), 0
    while place + 16 <= end:
        file.seek(place)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
        place += max(long_length if length == 1 else length or end - place, 8)  # 0 means to the end of the file.
        if place > end and kind in (b"meta", b"mdat"):  # Phones append data of their own, which is no box.
            raise ValueError("it is cut off")


def is_image(path: Path) -> bool:
    """Whether the file starts as an image does, whatever its name."""
    try:
        with path.open("rb") as file, _open(file):
            return True
    except (OSError, ValueError):
        return False


def _deep_colour(image: ImageFile.ImageFile, file: BinaryIO) -> NDArray[np.uint16] | None:
    """The whole values of a 16-bit colour image that is still unloaded, ``[H, W, 3]``.

    Pillow keeps each value's upper byte. Told that the bytes lie the other way round, it keeps the lower one.
    """
    given = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
    if not given or not str(given[0][0]).startswith(("RGB;16", "RGBX;16")) or image.format not in ("PNG", "TIFF"):
        return None
    layout = given[0][0]
    swapped = layout[:-1] + {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}[layout[-1]]
    upper = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    with _open(file) as again:
        again.tile = [tile._replace(args=(swapped, *args[1:])) for tile, args in zip(again.tile, given, strict=True)]
        return np.asarray(upper * 256 + np.asarray(ImageOps.exif_transpose(again)))


def _decoded(file: BinaryIO, at_least: int | None, rule: int) -> Image.Image:
    with _open(file) as image:
        if at_least is not None:
            image.draft(None, (4 * at_least, 4 * at_least))
        pages = image.format in ("TIFF", "GIF", "WEBP", "PNG") and getattr(image, "is_animated", False)
        deep = _deep_colour(image, file) if rule > 1 else None
        stretched = None if deep is None else tones.eight_bits(deep, rule)
        decoded = stretched if stretched and stretched.info[tones.RETONED] else to_rgb(image, rule)
    decoded.info[FIRST_PAGE] = pages
    return decoded


def load_image(
    source: Path | bytes, name: str | None = None, at_least: int | None = None, rule: int = tones.RULE
) -> Image.Image:
    """Decode a file or its bytes to upright 8-bit RGB.

    Args:
        source: The file, or its contents.
        name: What to call the image in an error.
        at_least: The side that the caller needs. A far larger JPEG is then decoded at a fraction of its size.
        rule: The number of one of the rules in ``tones``.
    """
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            return _decoded(file, at_least, rule)
    except MemoryError:
        raise
    except Exception as error:
        reason: object = str(error).strip()
        if isinstance(source, Path):
            reason = impostor(source) or reason
            if source.suffix.lower() in (".heic", ".heif") and "HEIF" not in _formats():
                reason = extra_needed("HEIC", "heic")
        label = name or (source if isinstance(source, Path) else "an image")
        raise UnreadableImage(f"Cannot read {label}: {reason}. Replace or remove the image.") from error


def to_rgb(image: Image.Image, rule: int = tones.RULE) -> Image.Image:
    """Apply the EXIF rotation, and reduce any mode to RGB."""
    unsigned = image.mode == "I" and getattr(image, "tag_v2", {}).get(TiffImagePlugin.SAMPLEFORMAT, (1,)) == (1,)
    unsigned = unsigned and image.format == "TIFF" and rule > 1  # Pillow holds all 32-bit integers as signed.
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255.
        values, transparent = np.asarray(image), image.info.get("transparency")
        image = tones.eight_bits(values.view(np.uint32) if unsigned else values, rule)
        if transparent is not None:
            image.paste(255, mask=Image.fromarray(values == transparent))
    if image.has_transparency_data:
        image = tones.flattened(image, rule)
    return image if image.mode == "RGB" else image.convert("RGB")


def remarks_on(image: Image.Image) -> list[str]:
    """What a user should hear of a decoded image."""
    holds = {FLAT: tones.is_flat(image), FIRST_PAGE: image.info.get(FIRST_PAGE), RETONED: image.info.get(tones.RETONED)}
    return [remark for remark, true in holds.items() if true]


def remark_lines(remarks: Iterable[tuple[object, Iterable[str]]]) -> list[str]:
    """From each image's name with its remarks, one sentence for each remark."""
    names: dict[str, list[object]] = {}
    for name, made in remarks:
        for remark in made:
            names.setdefault(remark, []).append(name)
    return [f"{len(found):,} of the images {remark}: {listing(found, 4)}." for remark, found in names.items()]


def as_image(item: Any, at_least: int | None = None, rule: int = tones.RULE) -> Image.Image:
    """A path, a PIL image or a uint8 array with its channels first or last → upright 8-bit RGB."""
    if isinstance(item, str | PathLike):
        return load_image(Path(item), at_least=at_least, rule=rule)
    if isinstance(item, Image.Image):
        return to_rgb(item, rule)
    array = np.asarray(item)
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4) and len(array) in (1, 3, 4):
        array = array.transpose(1, 2, 0)  # PyTorch's channels first.
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image array must be uint8 of shape (H, W) or (H, W, 3), not {array.dtype} {array.shape}.")
    return to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), rule)


@dataclass(frozen=True)
class Preprocessing:
    """Everything between an image and an encoder's input.

    The image is brought to ``resize`` pixels as ``fit`` says, and the central ``size`` × ``size`` square is kept. The
    encoder then puts the channels in ``channel_order``, divides by 255 and applies ``mean`` and ``std``.

    Attributes:
        fit: ``crop`` scales the short side, ``squash`` both sides, and ``pad`` the long one, adding the mean colour.
        tones: The rule by which files are decoded. Models of format 1 name none, and have the first.
    """

    size: int
    resize: int
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    channel_order: str = "rgb"
    fit: str = "crop"
    tones: int = 1

    def identity(self) -> dict[str, Any]:
        """What decides an ordinary image's pixels, spelt as format 1 did, so that its caches and runs are found."""
        return {key: value for key, value in asdict(self).items() if key != "tones" and (key, value) != ("fit", "crop")}

    def pixels(self, image: Image.Image) -> Tensor:
        """RGB image → uint8 ``[3, size, size]``."""
        method = Image.Resampling[self.interpolation.upper()]
        if self.fit == "pad":
            width, height = (max(round(side * self.resize / max(image.size)), 1) for side in image.size)
            scaled, ground = image.resize((width, height), method), tuple(round(255 * value) for value in self.mean)
            square = Image.new("RGB", (self.size, self.size), ground)
            square.paste(scaled, ((self.size - width) // 2, (self.size - height) // 2))
        else:
            square = image.resize((self.size, self.size), method, self._kept_box(image))
        return torch.from_numpy(np.array(square)).permute(2, 0, 1)

    def _kept_box(self, image: Image.Image) -> tuple[float, float, float, float]:
        """The part of the image that the central square shows. Resampling only that bounds the work for a thin one."""
        width, height = (side * self.resize // (min(image.size) if self.fit == "crop" else side) for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        x, y = image.width / width, image.height / height
        return left * x, top * y, min((left + self.size) * x, image.width), min((top + self.size) * y, image.height)

    def batch(
        self, items: Iterable[Any], decode: Callable[[Any], Image.Image] = to_rgb, threads: bool = False
    ) -> Tensor:
        """Images, or whatever ``decode`` makes them from → uint8 ``[B, 3, size, size]``.

        The channels lie last in memory, as convolutions prefer.
        """

        def square(item: Any) -> Tensor:
            return self.pixels(decode(item)).permute(1, 2, 0)

        squares = in_threads(square, list(items)) if threads else map(square, items)
        return torch.stack(list(squares)).permute(0, 3, 1, 2)
