"""Parsing text tables and xlsx workbooks as people save them, by finding the separator, the header and the rows."""

import csv
import io
import re
import zipfile
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from hypmetric.errors import InputError, require
from hypmetric.files.paths import SUFFIXES
from hypmetric.files.spreadsheet import cell_text
from hypmetric.files.text import read_text
from hypmetric.readers.column_names import FEATURES, LABELS, PATHS, SPLIT_COLUMNS, LayoutFlags, find_column, plain
from hypmetric.runtime import limits
from hypmetric.runtime.skipped import Skipped

Line = tuple[int, list[str]]  # A line's number in the file, and its cells.
TITLE_ROWS = 20  # The header is looked for among this many rows at the top.
SEPARATORS = ",;\t| "
END = "\ue000"  # This is appended as a last line. If a cell swallows it, a quotation mark was left open.
_STATED = re.compile(r'"?sep=([,;\t|])"?[,;\t|]*(?=[\r\n])', re.IGNORECASE)  # Excel's way to name the separator.
_EXTENSION = f"(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"
_IMAGE = re.compile(rf".+{_EXTENSION}", re.IGNORECASE)
_PATH_THEN_WORDS = re.compile(rf'"?(.+?{_EXTENSION})"?(?:\s+(.*))?', re.IGNORECASE)


class Grid(NamedTuple):
    """The names of the columns, and the rows of text under them. An empty file has neither."""

    header: list[str]
    rows: list[Line]


def names_image(cell: object) -> bool:
    """Return whether the cell is text that ends in the extension of an image file."""
    return isinstance(cell, str) and _IMAGE.fullmatch(cell) is not None


def _spaced(text: str) -> Iterator[Line]:
    """Split each line at its spaces. A path may hold spaces, since its extension shows where it ends.

    It starts the line, unless a header has put the paths in a later column.
    """
    before, in_header = 0, True
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        *first, last = line.strip().split(None, before) or [""]
        match = _PATH_THEN_WORDS.fullmatch(last)
        rest = (match[2] or "") if match else line
        cells = [quoted or word for quoted, word in re.findall(r'"([^"]*)"|(\S+)', rest)]
        if match or not line.startswith("#"):
            yield number, [*first, match[1], *cells] if match else cells
        in_header = in_header and not match
        if in_header and not line.startswith("#") and (name := find_column(cells, PATHS)):
            before = cells.index(name)


def _separated(text: str, separator: str, path: Path) -> Iterator[Line]:
    """Parse the text as CSV with this separator, and refuse a quotation mark that is never closed."""
    stream = io.StringIO(f"{text}\n{END}", newline="")  # A carriage return inside a quoted cell must survive.
    reader, start = csv.reader(stream, delimiter=separator, skipinitialspace=separator != "\t"), 1
    # A quoted cell may hold a line break. It has swallowed a row only if a path and a separator follow the break.
    between, in_line = re.escape(separator), r"[^\r\n]*"
    row_like = rf"{END}|{_EXTENSION}\s*{between}|{between}{in_line}{_EXTENSION}\s*$"
    swallowed_row = re.compile(rf"[\r\n]{in_line}(?:{row_like})", re.IGNORECASE)
    try:
        for cells in reader:
            if (reader.line_num > start and any(map(swallowed_row.search, cells))) or cells == [END]:
                break
            yield start, [cell_text(cell.strip()) for cell in cells]
            start = reader.line_num + 1
    except csv.Error:  # The open cell has outgrown the reader's limit.
        cells = []
    require(cells == [END], f"Line {start} of {path} opens a quotation mark that is not closed. Close or remove it.")


def _lines(text: str, separator: str, path: Path) -> Iterator[Line]:
    """Yield the cells of each line that is not blank."""
    lines = _spaced(text) if separator == " " else _separated(text, separator, path)
    return (line for line in lines if any(line[1]))


class _Top(NamedTuple):
    """What a table's first rows show. The first three fields rank the candidate separators or sheets.

    Attributes:
        names_images: Whether a row of several cells names an image file.
        known: How many kinds of column, such as paths and labels, the header names.
        has_columns: Whether the rows have more than one cell.
        header: The header's position among the rows, if there is a header.
    """

    names_images: bool
    known: int
    has_columns: bool
    header: int | None


def _top(lines: list[Line], wanted: LayoutFlags, spaced: bool = False) -> _Top:
    """Find the header among the first rows.

    The header is the row that names the most kinds of known column. If no row names any, it is the row just above the
    first image's name, provided that it is as wide as the rows below.
    """
    rows = [cells for _, cells in lines[:TITLE_ROWS]]
    above = list(takewhile(lambda cells: not any(map(names_image, cells)), rows))
    names_images, widths = len(above) < len(rows), [sum(map(bool, cells)) for cells in rows]
    usual = widths[len(above)] if names_images else sorted(widths)[len(widths) // 2]
    asked_for = [[plain(name)] for name in wanted.columns if name and not name.isdecimal()]
    roles = (PATHS, LABELS, SPLIT_COLUMNS, FEATURES, *asked_for)
    known = [sum(not set(map(plain, cells)).isdisjoint(role) for role in roles) for cells in above]
    # Where spaces separate, a title is several cells too, so only a row of exactly the usual width can be the header.
    plausible = [not spaced and (2 * widths[at] > usual or known[at] > 1) for at in range(len(above))]
    fits = [at for at in range(len(above)) if widths[at] == usual or plausible[at]]
    header = max(fits, key=lambda at: (known[at], widths[at] >= usual, -at), default=None)
    if names_images and (header is None or not known[header]):
        header = len(above) - 1 if above and widths[len(above) - 1] == usual and not spaced else None
    found = 0 if header is None else known[header]
    several = usual > 1 or found > 1
    return _Top(names_images and several, found * several, several, header)


def _grid(path: Path, lines: list[Line], place: int | None, skipped: Skipped) -> Grid:
    """Return the rows under the header ``lines[place]``. If there is no header, the columns are numbered from 1."""
    if place is None:
        start = next((at for at, (_, cells) in enumerate(lines) if any(map(names_image, cells))), 0)
        header = [str(number + 1) for number in range(max(len(cells) for _, cells in lines[start:]))]
    else:
        start, header = place + 1, lines[place][1]
    titles = lines[: start if place is None else place]
    skipped.add("lines above a table", *(f"line {number} of {path}" for number, _ in titles))
    rows = [line for line in lines[start:] if line[1] != header]  # Files that were joined repeat their header.
    for number, cells in rows:
        remedy = "Put names that hold the separator in quotation marks."
        require(not any(cells[len(header) :]), f"Line {number} of {path} has more cells than the header. {remedy}")
    return Grid(header, rows)


def _with_whole_labels(grid: Grid) -> Grid:
    """In a list of ``path label`` lines, join the words after the path into one label, unless they are columns."""
    widths = {len(cells) for _, cells in grid.rows if len(cells) > 1}
    numbers = any(cell.isdecimal() for _, cells in grid.rows for cell in cells[2:])
    if grid.header[0] != "1" or numbers or len(widths) < 2:
        return grid
    return Grid(["1", "2"], [(number, [cells[0], " ".join(cells[1:])]) for number, cells in grid.rows])


def _text_lines(path: Path, wanted: LayoutFlags, separators: str) -> tuple[list[Line], str, int | None]:
    """Return a text file's lines, the separator that makes the most sense of the first, and the header's position."""
    text, tops = read_text(path, wanted.encoding), {}
    stated = _STATED.match(text)
    if stated:
        text, separators = text[stated.end() :], stated[1]
    if not text.strip():
        return [], "", None
    for separator in separators:
        top: list[Line] = []
        try:
            top.extend(islice(_lines(text, separator, path), TITLE_ROWS))
        except InputError:  # A quotation mark is open. If this is the separator, reading it all will say so.
            top = top or [(0, [text])]
        tops[separator] = _top(top, wanted, separator == " ") if top else _Top(False, 0, False, None)
    # Names often hold spaces, so the space is the separator only where no other makes columns.
    separator = max(separators, key=lambda s: (tops[s].names_images, tops[s].has_columns and s != " ", tops[s].known))
    limits.require_within(text.count(separator), limits.TABLE_CELLS, path, "cells")
    lines = list(_lines(text, separator, path))
    require(bool(lines), f"{path} lists nothing. Add a row for each example.")
    return lines, separator, tops[separator].header


def from_text(path: Path, wanted: LayoutFlags, skipped: Skipped) -> Grid:
    """Read a CSV file or a plain list."""
    lines, separator, header = _text_lines(path, wanted, SEPARATORS)
    if not lines:
        return Grid([], [])
    grid = _grid(path, lines, header, skipped)
    return _with_whole_labels(grid) if separator == " " else grid


def as_text(value: object) -> str:
    """Return a cell of any type as text. 7.0 becomes "7", since spreadsheets turn whole numbers into floats."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _sheet_lines(sheet: Any, count: Callable[[int], None]) -> list[Line]:
    """Return the rows of a sheet that are not blank. A cell that is merged downwards gives its value to each row.

    ``count`` is told of all the cells that are made, since a tiny file can state one far away.
    """
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some programs state a wrong size.
    lines: list[Line] = []
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        count(len(values) or 1)
        if values.count(None) < len(values) and any(cells := ["" if v is None else as_text(v) for v in values]):
            lines.append((number, cells))
    with sheet._get_source() as source:  # In read-only mode, openpyxl does not report merged cells.
        merges = re.findall(rb"<(?:\w+:)?mergeCell [^>]*?ref=[\"']([A-Z0-9:]+)", source.read())
    numbers, by_number = [number for number, _ in lines], dict(lines)
    for merge in merges:
        column, first, _, last = (bound or 1 for bound in range_boundaries(merge.decode()))
        shown = "".join(by_number.get(first, [])[column - 1 : column])
        for _, cells in lines[bisect_right(numbers, first) : bisect_right(numbers, last)]:
            count(max(column - len(cells), 1))
            cells.extend([""] * (column - len(cells)))
            cells[column - 1] = shown
    return lines


def _workbook_lines(path: Path, wanted: LayoutFlags, skipped: Skipped) -> list[Line]:
    """Read the visible sheet that looks most like a table of examples. A tie goes to the sheet that was left open."""
    import openpyxl

    made = 0

    def count(cells: int) -> None:
        nonlocal made
        made = made + cells
        limits.require_within(made, limits.WORKBOOK_CELLS, path, "cells", "Save the table as CSV.")

    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml"))
    limits.require_within(unpacked, limits.TABLE_BYTES, path, "bytes when unpacked", "Save the table as CSV.")
    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = [sheet for sheet in book if sheet.sheet_state == "visible"]
        sheets = {sheet.title: lines for sheet in visible if (lines := _sheet_lines(sheet, count))}
    skipped.add("hidden sheets", *(sheet.title for sheet in book if sheet not in visible))
    require(bool(sheets), f"{path} lists nothing on a visible sheet. Add a row for each example.")
    opened = book.active and book.active.title
    title = max(sheets, key=lambda title: (*_top(sheets[title], wanted)[:3], title == opened))
    skipped.add(f"sheets other than '{title}'", *(other for other in sheets if other != title))
    return sheets[title]


def from_workbook(path: Path, wanted: LayoutFlags, skipped: Skipped) -> Grid:
    """Read an xlsx file."""
    lines = _workbook_lines(path, wanted, skipped)
    return _grid(path, lines, _top(lines, wanted).header, skipped)


def read_lines(path: Path, wanted: LayoutFlags, skipped: Skipped) -> list[Line]:
    """Return the rows of a CSV file or a workbook, for a caller that finds the header itself."""
    if path.suffix.lower() == ".xlsx":
        return _workbook_lines(path, wanted, skipped)
    return _text_lines(path, wanted, "\t" if path.suffix.lower() == ".tsv" else SEPARATORS.strip(" "))[0]
