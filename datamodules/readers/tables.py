"""CSV files that list images and their classes, as people and spreadsheets save them."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from hypmetric.console import log
from hypmetric.datamodules.corpus import PART_NAMES
from hypmetric.errors import InputError, reading, require
from hypmetric.files.folders import clean_name
from hypmetric.files.spreadsheet import cell_text
from hypmetric.files.text import read_text

PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "labels", "y")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")

Lines = list[tuple[int, list[str]]]  # Each one's number and cells.


class Row(NamedTuple):
    """One line of a manifest. ``part`` is empty where there is no split column."""

    path: str
    label: str
    part: str
    line: int
    full_path: str = ""  # In a table that `classify` wrote.
    parents: tuple[str, ...] = ()  # The groups above the class, from a column such as `Fruit/Apple`.


def find_column(header: list[str], names: tuple[str, ...]) -> int | None:
    """The position of the first of ``names`` in the header, whatever its case, spacing and punctuation."""
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return next((plain.index(name) for name in names if name in plain), None)


def part_name(value: str, where: str) -> str:
    """``train``, ``val`` or ``test``, from any usual spelling."""
    part = PART_NAMES.get(value.strip().lower())
    if part is None:
        raise InputError(f"{where} has the split '{value}'. Use train, val or test.")
    return part


def read_rows(path: Path) -> list[Row]:
    """The rows under the first line that names a path column and a label column."""
    text = read_text(path).rstrip("\x1a")
    for delimiter in ",;\t|":
        lines = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        with reading(path, "Check its quotation marks."):
            table = [(lines.line_num, cells) for cells in lines if any(cell.strip() for cell in cells)]
        for start, (_, header) in enumerate(table[:20]):
            file, label = find_column(header, PATH_COLUMNS), find_column(header, LABEL_COLUMNS)
            if file is not None and label is not None:
                body = [entry for entry in table[start + 1 :] if entry[1] != header]
                require(bool(body), f"{path} lists no images. Add a row for each.")
                return _rows(path, header, _answered(path, header, body), file, label)
    raise InputError(f"{path} has no header that names its columns. Start it with the line: path,label")


def written_by_classify(path: Path) -> bool:
    """Whether the file starts as the table of ``hypmetric classify`` does."""
    with path.open("rb") as file:  # Its header is ASCII, so these bytes serve whatever the file's encoding.
        start = file.read(2**16).replace(b"\0", b"")
    return bool(re.match(rb"\W*path\W+label\W+probability\W.*\bhard\W+error\b", start))


def _answered(path: Path, header: list[str], body: Lines) -> Lines:
    """In a table that ``classify`` wrote, the rows of photos that were read and are of some class."""
    if not {"probability", "hard", "error"} <= set(header):
        return body
    named = [dict(zip(header, cells, strict=False)) for _, cells in body]
    skipped = [bool(row.get("error")) or row.get("unknown", "").strip().lower() == "true" for row in named]
    require(not all(skipped), f"Every row of {path} has an error or is unknown. Set `unknown` to false to use one.")
    if any(skipped):
        remedy = "To use one that you have labelled, set its `unknown` to false."
        log.warning("%d rows of %s have an error or are unknown, and are left out. %s", sum(skipped), path, remedy)
    return [entry for entry, skip in zip(body, skipped, strict=True) if not skip]


def _rows(path: Path, header: list[str], body: Lines, file: int, label: int) -> list[Row]:
    split, full, parents = (find_column(header, names) for names in (SPLIT_COLUMNS, ("fullpath",), ("parents",)))
    rows = []
    for line, given in body:
        where = f"Line {line} of {path}"
        require(
            not any(cell.strip() for cell in given[len(header) :]),
            f"{where} has more cells than the header. Put names that hold the separator in quotation marks.",
        )
        cells: dict[int | None, str] = defaultdict(str, {at: cell_text(cell.strip()) for at, cell in enumerate(given)})
        require(bool(cells[file] and cells[label]), f"{where} lacks a path or a label. Fill it in or remove it.")
        part = "" if split is None else part_name(cells[split], where)
        above = tuple(clean_name(name) for name in cells[parents].split("/") if name.strip())
        rows.append(Row(cells[file].replace("\\", "/"), clean_name(cells[label]), part, line, cells[full], above))
    return rows
