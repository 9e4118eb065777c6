"""Reading the classes that a user names: on the command line, in Python, or in a file with one on each line."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hypmetric.errors import InputError, reading, require
from hypmetric.files.paths import is_file
from hypmetric.files.text import read_text
from hypmetric.images.folders import TABLES, clean_name
from hypmetric.readers.column_names import LABELS, find_column
from hypmetric.readers.spellings import spelling_key

ClassList = str | os.PathLike[str] | Iterable[Any] | Mapping[Any, str]

SEPARATOR, IN_A_TABLE = re.compile(r"[\t:,;]"), re.compile(r"[\t,;]")
HEADERS = ("name", "classname", "names", "classes", *LABELS)
LINES = "Write a name on each line of a text file, and after a colon its description, if you like."


def _cells(line: str, separators: re.Pattern[str]) -> tuple[list[str], str]:
    """Split a line at the first kind of separator in it, which is returned too. Quotation marks protect a name."""
    separator = separators.search(re.sub(r'^\s*"([^"]|"")*"', "", line))
    delimiter = separator[0] if separator else "\t"
    return next(csv.reader([line.strip(" ")], delimiter=delimiter)), delimiter


def _read(path: Path, encoding: str | None) -> list[tuple[Any, str, str]]:
    """Return each line's name and description, and what a message calls that line. Blank lines are nothing."""
    require(path.suffix.lower() not in TABLES - {".txt", ".csv", ".tsv"}, f"{path} is not a list of classes. {LINES}")
    is_table = path.suffix.lower() in (".csv", ".tsv")
    with reading(path, LINES):
        lines = enumerate(read_text(path, encoding).splitlines(), 1)
        filled = {f"Line {at} of {path}": line for at, line in lines if SEPARATOR.sub("", line).strip()}
        rows = [(*_cells(line, IN_A_TABLE if is_table else SEPARATOR), where) for where, line in filled.items()]
    require(bool(rows), f"{path} names no class. {LINES}")
    header, start = rows[0][0], 0
    if (name := find_column(header, HEADERS)) and (is_table or find_column(header, ["description"])):
        rows, start = rows[1:], header.index(name)  # An id may stand before the name.
    return [
        ("".join(cells[start : start + 1]), between.join(cells[start + 1 :]).strip(f"{between} ").strip('"'), where)
        for cells, between, where in rows
    ]


def class_file(items: Sequence[Any]) -> Path | None:
    """Return the file that a list of one item names, or is meant to name."""
    if len(items) != 1 or not isinstance(items[0], str | os.PathLike):
        return None
    path = Path(items[0])
    return path if is_file(path) or path.suffix.lower() in TABLES else None


def described_classes(given: ClassList | None, encoding: str | None = None) -> dict[Any, str]:
    """Return each class's description, which may be ``""``.

    ``given`` is names, a mapping from each class to its description, or a file. One name alone may be a file too.
    """
    items = [] if given is None else [given] if isinstance(given, str | os.PathLike) else list(given)
    if not isinstance(given, Mapping) and (file := class_file(items)):
        rows = _read(file, encoding)
    else:
        texts = given if isinstance(given, Mapping) else {}
        rows = [(name, texts.get(name) or "", f"Class {number}") for number, name in enumerate(items, 1)]
    classes: dict[Any, str] = {}
    spelt: dict[str, Any] = {}
    for name, description, where in rows:
        name = clean_name(name) if isinstance(name, str) else name.item() if hasattr(name, "item") else name
        require(name not in ("", None), f"{where} has an empty name. Name the class, or remove it.")
        if (key := spelling_key(name)) in spelt:
            raise InputError(f"{where} repeats the name '{spelt[key]}'. Name each class once.")
        spelt[key], classes[name] = name, description.strip() if isinstance(description, str) else ""  # pandas has NaN.
    return classes
