"""Reading the classes that a user names: on the command line, in Python, or in a file with one on each line."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hypmetric.errors import InputError, reading, require
from hypmetric.files.text import read_text
from hypmetric.images.folders import TABLES, clean_name
from hypmetric.readers.column_names import LABELS, plain

ClassList = str | os.PathLike[str] | Iterable[Any] | Mapping[Any, str]

SEPARATOR, IN_A_TABLE = re.compile(r"[\t:,;]"), re.compile(r"[\t,;]")
HEADERS = {"name", "names", "classes", *LABELS}
LINES = "Write a name on each line of a text file, and after a colon its description, if you like."


def _line(line: str, separators: re.Pattern[str]) -> tuple[str, str]:
    """Split a line into its name and its description. A name that holds a separator stands in quotation marks."""
    separator = separators.search(re.sub(r'^\s*"([^"]|"")*"', "", line))
    delimiter = separator[0] if separator else "\t"
    name, *rest = next(csv.reader([line.strip(" ")], delimiter=delimiter))
    return name, delimiter.join(rest).strip(f"{delimiter} ").strip('"')


def _read(path: Path, encoding: str | None) -> list[tuple[Any, str, str]]:
    """Return each line's name and description, and what a message calls that line. Blank lines are nothing."""
    require(path.suffix.lower() not in TABLES - {".txt", ".csv", ".tsv"}, f"{path} is not a list of classes. {LINES}")
    is_table = path.suffix.lower() in (".csv", ".tsv")
    separators = IN_A_TABLE if is_table else SEPARATOR
    with reading(path, LINES):
        lines = enumerate(read_text(path, encoding).splitlines(), 1)
        rows = [
            (*_line(line, separators), f"Line {at} of {path}") for at, line in lines if SEPARATOR.sub("", line).strip()
        ]
    require(bool(rows), f"{path} names no class. {LINES}")
    name, description, _ = rows[0]
    is_header = plain(name) in HEADERS and (plain(description) == "description" or is_table)
    return rows[is_header:]


def class_file(items: Sequence[Any]) -> Path | None:
    """Return the file that a list of one item names, or is meant to name."""
    if len(items) != 1 or not isinstance(items[0], str | os.PathLike):
        return None
    exists = os.path.isfile(path := Path(items[0]))  # noqa: PTH113  # Path.is_file raises on a long name.
    return path if exists or path.suffix.lower() in TABLES else None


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
        if (key := " ".join(str(name).replace("_", " ").casefold().split())) in spelt:
            raise InputError(f"{where} repeats the name '{spelt[key]}'. Name each class once.")
        spelt[key], classes[name] = name, description.strip()
    return classes
