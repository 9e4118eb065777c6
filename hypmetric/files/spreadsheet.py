"""Writing CSV that a spreadsheet opens as it was meant."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hypmetric.files.storage import write_text

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")


def _cell(value: object) -> object:
    """Text that would be run as a formula gets the apostrophe that spreadsheets take to mean text."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky and not _NUMBER.fullmatch(str(value)) else value


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Rows, header first, as CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write rows atomically. Text beyond ASCII gets a byte-order mark, without which Excel garbles it."""
    text = csv_text(rows)
    write_text(path, text if text.isascii() else f"\ufeff{text}")


def cell_text(cell: str) -> str:
    """The inverse of the apostrophe that guards a formula."""
    return cell[1:] if cell.startswith("'") and _cell(cell[1:]) == cell else cell
