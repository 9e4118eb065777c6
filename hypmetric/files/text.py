"""Reading the user's text files."""

import re
from pathlib import Path

import chardet

from hypmetric.errors import listing, reading
from hypmetric.runtime import limits
from hypmetric.runtime.console import log


def read_text(path: Path, legacy: str | None = None) -> str:
    """Return the text of a file in any encoding.

    A file that is not Unicode is read in the ``legacy`` encoding. Without one it is guessed, and a warning shows some
    words as they were read, since no program can tell whether they are right.
    """
    with reading(path, "Save it as UTF-8 text, or name its encoding with --encoding."):
        limits.require_within(
            path.stat().st_size, limits.TABLE_BYTES, path, "bytes", "Save features as .npy or Parquet."
        )
        data = path.read_bytes()  # Old Windows programs end a file with Ctrl-Z, which is stripped below.
        found = chardet.detect(
            data.rstrip(b"\x1a"), encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1
        )
        guess = found["encoding"] or "utf-8"  # With no guess, decoding as UTF-8 reports the first bad byte.
        is_unicode = bool(found["encoding"]) and guess.lower().startswith(("utf", "ascii"))
        text = data.decode(guess if is_unicode else legacy or guess).rstrip("\x1a")
    if not is_unicode and not legacy:
        words = dict.fromkeys(word for word in re.split(r'[\t\r\n,;|"/\\]', text) if not word.isascii())
        remedy = "If those look wrong, name its encoding, as in --encoding cp1250, or save it as UTF-8."
        log.warning("%s is not UTF-8, and is read as %s: %s. %s", path, guess, listing(w[:40] for w in words), remedy)
    return text
