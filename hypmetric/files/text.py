"""Reading the user's text files."""

import codecs
from pathlib import Path

from hypmetric.errors import reading


def read_text(path: Path) -> str:
    """UTF-8, or what Windows programs write instead."""
    with reading(path, "Save it as UTF-8 text."):
        data = path.read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError:
            return data.decode("cp1252")
