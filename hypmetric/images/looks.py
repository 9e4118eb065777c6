"""A first look at one of the user's images: whether it is sound, and a thumbnail by which its copies are known."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hypmetric.images.decoding import UnreadableImage, load_image, remarks_on
from hypmetric.images.tone_mapping import EXTENT, TONE_MAPPED, Extent

THUMBNAIL_SIDE = 12  # At this size, a shift by a twentieth of the image changes little.
THUMBNAIL_SHAPE = (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)
THUMBNAIL_BYTES = 3 * THUMBNAIL_SIDE**2
GLANCE = 16  # Decoding to this many pixels a side is enough to tell whether an image is whole and shows anything.
SAVED_AGAIN = 0.12  # Resizing and compressing change a thumbnail by less than this share of its contrast.


class Look(NamedTuple):
    """What is kept from decoding one of the user's images once, before the data is split.

    Attributes:
        remarks: What the user should be told about the image. See ``remarks_on``.
        tone_mapped: Whether its pixels depend on the rule in ``tones`` by which it is decoded.
        extent: Where its values lie, if it has more than 8 bits a channel.
        thumbnail: A tiny RGB copy, ``[THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3]``, by which near copies are found.
    """

    remarks: list[str]
    tone_mapped: bool
    extent: Extent | None
    thumbnail: NDArray[np.uint8]


def look_at(image: Image.Image) -> Look:
    """Summarise a decoded RGB image."""
    thumbnail = np.asarray(image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR))
    return Look(remarks_on(image), bool(image.info.get(TONE_MAPPED)), image.info.get(EXTENT), thumbnail)


def glance(path: Path) -> Look | UnreadableImage:
    """Decode one image. The error is returned, so that one bad image does not stop the other threads."""
    try:
        return look_at(load_image(path, at_least=GLANCE))
    except UnreadableImage as error:
        return error


def is_same_picture(one: Look, other: Look) -> bool:
    """Return whether the two differ no more than an image does from itself, saved again at another size or quality."""
    pixels = one.thumbnail.astype(float)
    change = np.sqrt(np.square(pixels - other.thumbnail).mean())
    return bool(change <= SAVED_AGAIN * pixels.std((0, 1)).mean())
