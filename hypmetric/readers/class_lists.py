"""Reading the classes that a user names: on the command line, in Python, in a list or in a table."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hypmetric.errors import InputError, listing, reading, require
from hypmetric.files.paths import is_file
from hypmetric.files.text import read_text
from hypmetric.images.folders import TABLES, clean_name
from hypmetric.readers import sheets
from hypmetric.readers.column_names import LayoutFlags, find_column
from hypmetric.readers.spellings import spelling_key
from hypmetric.runtime.console import log
from hypmetric.runtime.skipped import Skipped

ClassList = str | os.PathLike[str] | Iterable[Any] | Mapping[Any, str]

SEPARATOR = re.compile(r"[\t:,;]")
NAMES = ("name", "classname", "names", "classes", "class", "label", "labels", "category")
DESCRIPTIONS = ("description", "descriptions", "notes", "note", "comment", "comments", "definition", "prompt")
NUMBERS = ("id", "classid", "index", "number", "no")
TITLES = 3  # A header that names only one column is looked for under so many rows.
LINES = "Write a name on each line of a text file, and after a colon its description, if you like."
HEADER = "Give the table the header name,description."


class Named(NamedTuple):
    """One class as it is given, and what a message calls that place."""

    name: Any
    description: str
    where: str


def _from_list(path: Path, encoding: str | None) -> list[Named]:
    """Split each line of a text file at its first separator. Quotation marks protect a name."""
    found = []
    for number, line in enumerate(read_text(path, encoding).splitlines(), 1):
        if SEPARATOR.sub("", line).strip():
            separator = SEPARATOR.search(re.sub(r'^\s*"([^"]|"")*"', "", line))
            between = separator[0] if separator else "\t"
            name, *rest = next(csv.reader([line.strip(" ")], delimiter=between))
            found.append(Named(name, between.join(rest).strip(f"{between} ").strip('"'), f"Line {number} of {path}"))
    return found[1:] if found and find_column([found[0].description], DESCRIPTIONS) else found


def _header_place(rows: list[list[str]]) -> int | None:
    """Return the position of the row that names the columns, if there is one."""
    for place, cells in enumerate(rows[: sheets.TITLE_ROWS]):
        has_several = sum(map(bool, cells)) > 1
        if (has_several and find_column(cells, DESCRIPTIONS)) or (place <= TITLES and find_column(cells, NAMES)):
            is_described = len(cells[-1].split()) > 2 and not find_column(cells[-1:], (*NAMES, *DESCRIPTIONS))
            if not is_described:  # As a class called `label` would be.
                return place
    return None


def _require_no_header(path: Path, rows: list[list[str]]) -> None:
    """Refuse a table whose first row stands out as a header or a title would, although its words are not known."""
    first, *others = (len(" ".join(cells[1:]).split()) for cells in rows)
    stands_out = len(others) > 1 and first < 2 <= min(others)
    require(not stands_out, f"Cannot tell whether '{rows[0][0]}' in {path} is a class or a heading. {HEADER}")
    require(not all(cells[0].isdecimal() and len(cells) > 2 for cells in rows), f"{path} has no header. {HEADER}")


def _from_table(path: Path, encoding: str | None) -> list[Named]:
    """Read a CSV file or a workbook as a manifest is read, and take its columns of names and descriptions."""
    skipped = Skipped()
    lines = sheets.read_lines(path, LayoutFlags(encoding=encoding), skipped)
    rows = [cells for _, cells in lines]
    if not rows:
        return []
    place = _header_place(rows)
    if place is None:
        _require_no_header(path, rows)
        return [Named(name, ", ".join(filter(None, rest)), f"Line {at} of {path}") for at, (name, *rest) in lines]
    header = rows[place]
    described = find_column(header, DESCRIPTIONS)
    others = [name for name in header if name and name != described and not find_column([name], NUMBERS)]
    named = find_column(header, NAMES) or (others[0] if len(others) == 1 else None)
    if named is None:
        raise InputError(f"Cannot tell which of the columns {listing(header)} of {path} has the names. {HEADER}")
    rest = [name for name in others if name != named]
    described = described or (rest[0] if len(rest) == 1 else None)
    skipped.add("lines above a table", *(f"line {number} of {path}" for number, _ in lines[:place]))
    skipped.add(f"columns of {path}", *(name for name in rest if name != described))
    skipped.announce()

    def row(number: int, cells: list[str]) -> Named:
        where, by_column = f"Line {number} of {path}", dict(zip(header, cells, strict=False))
        remedy = "Put text that holds the separator in quotation marks."
        require(not any(cells[len(header) :]) or described == header[-1], f"{where} has too many cells. {remedy}")
        text = [by_column.get(described or "", "") if described else "", *cells[len(header) :]]
        return Named(by_column.get(named, ""), ", ".join(filter(None, text)), where)

    return [row(number, cells) for number, cells in lines[place + 1 :] if cells != header]


def _read(path: Path, encoding: str | None) -> list[Named]:
    is_table = path.suffix.lower() in (".csv", ".tsv", ".xlsx")
    require(is_table or path.suffix.lower() not in TABLES - {".txt"}, f"{path} is not a list of classes. {LINES}")
    with reading(path, LINES):
        found = (_from_table if is_table else _from_list)(path, encoding)
    require(bool(found), f"{path} names no class. {LINES}")
    log.info("Read %s: the %d classes %s.", path, len(found), listing([one.name for one in found], 50))
    return found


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
        rows = [Named(name, texts.get(name) or "", f"Class {number}") for number, name in enumerate(items, 1)]
    classes: dict[Any, str] = {}
    spelt: dict[str, Any] = {}
    for name, description, where in rows:
        name = name.item() if hasattr(name, "item") else name
        name = clean_name(re.sub(r"\s*[\r\n]\s*", " ", name)) if isinstance(name, str) else name
        require(name not in ("", None), f"{where} has an empty name. Name the class, or remove it.")
        key = spelling_key(name)
        if key in spelt:
            raise InputError(f"{where} repeats the name '{spelt[key]}'. Name each class once.")
        text = description if isinstance(description, str) else ""  # pandas has NaN.
        spelt[key], classes[name] = name, " ".join(text.split())
    return classes
