"""Decoding image files into upright 8-bit RGB. The module ``tone_mapping`` decides how deeper values are scaled."""

import io
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin

from hypmetric.errors import InputError, extra_needed, impostor, listing
from hypmetric.images import tone_mapping as mapping
from hypmetric.images.tone_mapping import USUAL, Extent, ToneMapping

MAX_PIXELS = 300_000_000  # The largest phone sensors have 200 million.
NEARLY_SQUARE = 1.05  # Up to this ratio of its sides, an image counts as square.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_METADATA = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # Where an orientation may stand.

# Remarks on images that are used all the same. Each completes the sentence "3 of the images ...".
FLAT = "are of one colour throughout, and tell the encoder nothing"
FIRST_PAGE = "have several pages or frames, of which only the first is used"
TONE_MAPPED = "would be nearly blank as they are, so their tones are stretched or their ground is made black"
CLIPPED = "lie largely outside the examples' range of values, and are black or white there"
REMARKS = (FLAT, FIRST_PAGE, TONE_MAPPED, CLIPPED)


class UnreadableImage(InputError):
    """The error for one image that cannot be decoded. A caller may skip the image, but must report it."""


class Shot(NamedTuple):
    """Which camera took a photo, and when by its own clock."""

    camera: str
    seconds: float


@cache
def _formats() -> tuple[str, ...]:
    """Return the allowed formats whose decoders are installed. Some of Pillow's other decoders start programs."""
    with suppress(ImportError):
        import pi_heif

        pi_heif.register_heif_opener()
    for order, layout in ((b"II", "F;64F"), (b"MM", "F;64BF")):  # Register TIFFs of 64-bit floats with Pillow.
        TiffImagePlugin.OPEN_INFO.setdefault((order, 1, (3,), 1, (64,), ()), ("F", layout))
    TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))  # 0 is white.
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    """Open an image without decoding its pixels, and refuse one of more than ``MAX_PIXELS``.

    This replaces ``Image.open``, whose lower limit on pixels can be raised only for the whole process.
    """
    file.seek(0)
    start = file.read(16)
    if start[4:8] == b"ftyp":
        _require_whole_boxes(file)
    for name in _formats():
        decoder, recognises = Image.OPEN[name]
        if recognises is None or recognises(start) is True:
            file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # How a decoder rejects a file.
                image = decoder(file, "")
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"{image.width}×{image.height} pixels is over the limit of {MAX_PIXELS:,}")
                return image
    raise ValueError("it is not an image in a known format")


def _require_whole_boxes(file: BinaryIO) -> None:
    """Refuse a HEIC or AVIF file that is cut off, since the decoder would silently paint the missing tiles grey.

    Such a file is a sequence of boxes, each of which starts with its length.
    """
    end, place = file.seek(0, io.SEEK_END), 0
    while place + 16 <= end:
        file.seek(place)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
        place += max(long_length if length == 1 else length or end - place, 8)  # 0 means to the end of the file.
        if place > end and kind in (b"meta", b"mdat"):  # Anything else may be data that a phone appended.
            raise ValueError("it is cut off")


def _deep_layout(image: ImageFile.ImageFile, rule: int) -> str | None:
    """Return Pillow's raw mode for a 16-bit image of several channels, if the tone ``rule`` uses all 16 bits.

    For any other image the result is ``None``. The image's pixels must not have been loaded yet.
    """
    if rule < 2 or not image.tile or image.format not in ("PNG", "TIFF"):
        return None
    arguments = image.tile[0].args
    layout = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    known = ("RGB;16", "RGBX;16", *(("RGBA;16", "LA;16") if rule >= mapping.FITTED_RULE else ()))
    return layout if layout.startswith(known) else None


def _deep_channels(file: BinaryIO, layout: str) -> NDArray[np.uint16]:
    """Return the full 16-bit values of an image of several channels, as ``[H, W, channels]``.

    Pillow keeps only the upper byte of each value. The file is therefore decoded a second time with the byte order
    swapped, which yields the lower bytes.
    """

    def read_as(layout: str) -> NDArray[np.uint16]:
        with _open(file) as image:
            rests = [tile.args[1:] if isinstance(tile.args, tuple) else () for tile in image.tile]
            image.tile = [tile._replace(args=(layout, *rest)) for tile, rest in zip(image.tile, rests, strict=True)]
            return np.asarray(_upright(image), np.uint16)

    if layout.startswith("LA"):  # The four bytes of grey and alpha are read as four 8-bit channels.
        halves = read_as("RGBA")
        return np.asarray(halves[..., ::2] * 256 + halves[..., 1::2])[..., [0, 0, 0, 1]]
    swapped = layout[:-1] + {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}[layout[-1]]
    return np.asarray(read_as(layout) * 256 + read_as(swapped))


def _decoded(file: BinaryIO, at_least: int | None, tone_mapping: ToneMapping) -> Image.Image:
    """Decode an open file as ``load_image`` describes."""
    with _open(file) as image:
        if at_least is not None:
            image.draft(None, (4 * at_least, 4 * at_least))
        pages = image.format in ("TIFF", "GIF", "WEBP", "PNG") and getattr(image, "is_animated", False)
        layout = _deep_layout(image, tone_mapping.rule)
        if layout:
            values = _deep_channels(file, layout)
            decoded = mapping.eight_bits(values[..., :3], tone_mapping)
            if values.shape[-1] == 4:
                decoded.putalpha(mapping.opacity(values[..., 3]))
                decoded = mapping.flattened(decoded, tone_mapping.rule).convert("RGB")
            elif tone_mapping.rule < mapping.FITTED_RULE and not decoded.info[mapping.TONE_MAPPED]:
                decoded = to_rgb(image, tone_mapping)  # Rule 2 keeps the upper byte, and does not round.
        else:
            decoded = to_rgb(image, tone_mapping)
    decoded.info[FIRST_PAGE] = pages
    return decoded


def stored_pixels(data: bytes) -> bytes:
    """Return a file's first page as it is stored, with its size: at its full depth, and not turned as its EXIF says."""
    file = io.BytesIO(data)
    with _naming("an image", None), _open(file) as image:
        layout = _deep_layout(image, mapping.RULE)
        if layout:
            return _deep_channels(file, layout).astype("<u2").tobytes()
        pixels = image.convert("RGBA") if image.mode.startswith("P") else image  # The palette is a part of it.
        return f"{pixels.mode} {pixels.size}".encode() + pixels.tobytes()


def format_of(path: Path) -> str | None:
    """Return the format that a file's header shows, such as ``JPEG``, or ``None`` if it is no readable image."""
    try:
        with path.open("rb") as file, _open(file) as image:
            return image.format
    except (OSError, ValueError):
        return None


def extent_of(photo: Any) -> Extent | None:
    """Return where the values of a path or PIL image lie, or ``None`` if it has 8 bits a channel or is unreadable.

    Only the header of an 8-bit file is read.
    """
    with suppress(OSError, ValueError):
        if isinstance(photo, str | PathLike):
            with Path(photo).open("rb") as file, _open(file) as image:
                deep = is_deep(image) or _deep_layout(image, mapping.RULE) is not None
        else:
            deep = isinstance(photo, Image.Image) and is_deep(photo)
        extent: Extent | None = as_image(photo).info.get(mapping.EXTENT) if deep else None
        return extent
    return None


def shot_of(photo: Any) -> Shot | None:
    """Return what the EXIF of a path, a file's bytes or a PIL image says of its taking, if that has a time."""
    with suppress(Exception):  # Pillow's errors on damaged EXIF are of many kinds, and the photo is still of use.
        if isinstance(photo, str | PathLike | bytes):
            with (
                io.BytesIO(photo) if isinstance(photo, bytes) else Path(photo).open("rb") as file,
                _open(file) as image,
            ):
                return shot_of(image)
        exif, tag = Image.Image.getexif(photo), ExifTags.Base  # A PNG's own method would decode all its pixels.
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        time = datetime.fromisoformat(tags[tag.DateTimeOriginal].strip("\0 ")[:19].replace(":", "-", 2))
        camera = [str(tags.get(name, "")) for name in (tag.Make, tag.Model, tag.BodySerialNumber)]
        return Shot("/".join(camera), time.replace(tzinfo=UTC).timestamp())
    return None


def is_oblong(photo: Any) -> bool:
    """Return whether a path, PIL image or array is clearly not square. Only the header of a file is read."""
    if isinstance(photo, str | PathLike):
        with _naming(photo, Path(photo)), Path(photo).open("rb") as file, _open(file) as image:
            sides = image.size
    else:
        sides = as_image(photo).size
    return max(sides) > NEARLY_SQUARE * min(sides)


def is_deep(image: Image.Image) -> bool:
    """Return whether the image has a single channel of more than 8 bits."""
    return image.mode.startswith("I") or image.mode == "F"


def load_image(
    source: Path | bytes, name: str | Path | None = None, at_least: int | None = None, tone_mapping: ToneMapping = USUAL
) -> Image.Image:
    """Decode a file or its bytes to upright 8-bit RGB, or raise ``UnreadableImage``.

    Args:
        source: The file, or its contents.
        name: What to call the image in an error. When passing a file's contents, give its path here.
        at_least: The side in pixels that the caller needs. A far larger JPEG is decoded at a fraction of its size,
            which is faster.
        tone_mapping: How values of more than 8 bits, and transparency, are brought to RGB.
    """
    path = source if isinstance(source, Path) else name if isinstance(name, Path) else None
    with (
        _naming(name or path or "an image", path),
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
    ):
        return _decoded(file, at_least, tone_mapping)


def read_photo(path: Path) -> bytes:
    """Return the bytes of an image file, or raise ``UnreadableImage``."""
    with _naming(path, path):
        return path.read_bytes()


@contextmanager
def _naming(name: object, path: Path | None) -> Iterator[None]:
    """Turn whatever goes wrong with one image into an ``UnreadableImage``."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason: object = (path and impostor(path)) or str(error).strip()
        if path and path.suffix.lower() in (".heic", ".heif") and "HEIF" not in _formats():
            reason = extra_needed("HEIC", "heic")
        raise UnreadableImage(f"Cannot read {name}: {reason}. Replace or remove the image.") from error


def _upright(image: Image.Image) -> Image.Image:
    """Return a copy that is turned as its EXIF says, and that says so no more.

    Pillow's ``exif_transpose`` writes all the tags again, and fails if any is mistyped. So the copy has only one.
    """
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tile and image._im is None:
        # Pillow applies its own lower limit on pixels when it has to make room for them.
        image.im = Image.new(image.mode, image._tile_size, None).im
    image.load()
    upright, tag = image.copy(), ExifTags.Base.Orientation
    upright.info = {key: value for key, value in upright.info.items() if key not in _METADATA}
    with suppress(Exception):  # Pillow's errors on damaged EXIF are of many kinds, and the pixels are still of use.
        upright.getexif()[tag] = int(image.getexif()[tag])
    ImageOps.exif_transpose(upright, in_place=True)
    return upright


def to_rgb(image: Image.Image, tone_mapping: ToneMapping = USUAL) -> Image.Image:
    """Apply the EXIF rotation, and reduce any mode to RGB."""
    tags = getattr(image, "tag_v2", {})
    unsigned = image.mode == "I" and tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,)) == (1,)
    # Pillow holds all 32-bit integers as signed.
    unsigned = unsigned and image.format == "TIFF" and tone_mapping.rule > 1
    white_is_zero = (
        tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0 and tone_mapping.rule >= mapping.FITTED_RULE
    )
    image = _upright(image)
    if is_deep(image):  # Pillow would clip these to 255.
        values, transparent = np.asarray(image), image.info.get("transparency")
        image = mapping.eight_bits(values.view(np.uint32) if unsigned else values, tone_mapping)
        if white_is_zero:  # Pillow inverts such a TIFF by itself only if it has at most 8 bits.
            image.paste(ImageOps.invert(image))
        if transparent is not None:
            image.paste(255, mask=Image.fromarray(values == transparent))
    if image.has_transparency_data:
        image = mapping.flattened(image, tone_mapping.rule)
    return image if image.mode == "RGB" else image.convert("RGB")


def remarks_on(image: Image.Image) -> list[str]:
    """Return what the user should be told about a decoded image, such as ``FLAT`` or ``CLIPPED``."""
    marks = {FIRST_PAGE: FIRST_PAGE, TONE_MAPPED: mapping.TONE_MAPPED, CLIPPED: mapping.CLIPPED}
    return ([FLAT] if mapping.is_flat(image) else []) + [remark for remark, key in marks.items() if image.info.get(key)]


def remark_lines(remarks: Iterable[tuple[object, Iterable[str]]]) -> list[str]:
    """Turn pairs of an image's name and its remarks into one sentence for each remark, which names the images."""
    names: dict[str, list[object]] = {}
    for name, made in remarks:
        for remark in made:
            names.setdefault(remark, []).append(name)
    return [f"{len(found):,} of the images {remark}: {listing(found, 4)}." for remark, found in names.items()]


def as_image(item: Any, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
    """Convert a path, a PIL image, or a uint8 array ``[H, W]``, ``[H, W, C]`` or ``[C, H, W]`` to upright RGB."""
    if isinstance(item, str | PathLike):
        return load_image(Path(item), at_least=at_least, tone_mapping=tone_mapping)
    if isinstance(item, Image.Image):
        return to_rgb(item, tone_mapping)
    array = np.asarray(item)
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4) and len(array) in (1, 3, 4):
        array = array.transpose(1, 2, 0)  # PyTorch puts the channels first.
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image array must be uint8 of shape (H, W) or (H, W, 3), not {array.dtype} {array.shape}.")
    return to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array), tone_mapping)
