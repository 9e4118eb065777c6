"""The thumbnails that the pages show."""

import base64
import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hypmetric.images.decoding import UnreadableImage, load_image
from hypmetric.images.tone_mapping import ToneMapping
from hypmetric.runtime.console import progress
from hypmetric.runtime.loading import in_threads

THUMBNAIL = 160  # The length of the long side in pixels. A thumbnail then takes about 5 kB.


def small_jpeg(source: Path | bytes, tone_mapping: ToneMapping, side: int = THUMBNAIL) -> bytes:
    """Return a photo as a JPEG file whose long side is at most ``side``, or raise ``UnreadableImage``."""
    image = load_image(source, at_least=side // 2, tone_mapping=tone_mapping)
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=70, optimize=True, comment=b"")
    return file.getvalue()


def _thumbnail(path: Path | None, tone_mapping: ToneMapping, side: int) -> str:
    if path is None:
        return ""
    try:
        return f"data:image/jpeg;base64,{base64.b64encode(small_jpeg(path, tone_mapping, side)).decode()}"
    except UnreadableImage:
        return ""


def thumbnails(paths: Sequence[Path | None], tone_mapping: ToneMapping, side: int = THUMBNAIL) -> list[str]:
    """Return a ``data:`` URL for each photo.

    The URL is empty for a photo that cannot be read, and for a path of ``None``.
    """
    made = in_threads(partial(_thumbnail, tone_mapping=tone_mapping, side=side), paths)
    return list(progress(made, "Making thumbnails", len(paths)))
