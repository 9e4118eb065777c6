"""CSV files that list images and their classes, as people and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from hypmetric.datamodules.corpus import PART_NAMES
from hypmetric.errors import InputError, reading, require
from hypmetric.files.folders import clean_name
from hypmetric.files.text import read_text

PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img")
LABEL_COLUMNS = ("label", "class", "classname", "category", "target", "labels", "y")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")


class Row(NamedTuple):
    """One line of a manifest. ``part`` is empty where there is no split column."""

    path: str
    label: str
    part: str
    line: int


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
                columns = (file, label, find_column(header, SPLIT_COLUMNS))
                return [_row(path, line, cells, columns, len(header)) for line, cells in body]
    raise InputError(f"{path} has no header that names its columns. Start it with the line: path,label")


def _row(path: Path, line: int, cells: list[str], columns: tuple[int, int, int | None], width: int) -> Row:
    where = f"Line {line} of {path}"
    require(
        not any(cell.strip() for cell in cells[width:]),
        f"{where} has more cells than the header. Put names that hold the separator in quotation marks.",
    )
    file, label, split = columns
    cells = [cell.strip() for cell in cells] + [""] * width
    require(bool(cells[file] and cells[label]), f"{where} lacks a path or a label. Fill it in or remove it.")
    part = "" if split is None else part_name(cells[split], where)
    return Row(cells[file].replace("\\", "/"), clean_name(cells[label]), part, line)
