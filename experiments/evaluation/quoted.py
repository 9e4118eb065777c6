"""``--published``: reading figures that are quoted from papers, and not measured."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from hypmetric.errors import InputError, listing, require, suggestion
from hypmetric.experiments.evaluation.rows import Row
from hypmetric.files.spreadsheet import as_spreadsheets_save, is_error_cell
from hypmetric.readers.column_names import LayoutFlags, find_column, plain
from hypmetric.readers.tables import TEXT, read_tables
from hypmetric.runtime.skipped import Skipped

SHIPPED = Path(__file__).with_name("published")
NEEDED = ("method", "dataset", "accuracy")
COLUMNS = {  # Each column, and the other names that it may have.
    "method": ["head"],
    "dataset": [],
    "accuracy": [],
    "ci95": ["ci", "interval"],
    "ways": ["way"],
    "shots": ["shot"],
    "encoder": ["backbone"],
    "source": [],
    "transductive": [],
}
TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def published_file(argument: str) -> Path:
    """Return the user's file of this name, or else the shipped one."""
    path, shipped = Path(argument).expanduser(), {file.stem: file for file in sorted(SHIPPED.glob("*.csv"))}
    if not path.is_file():
        remedy = f"{suggestion(argument, shipped)} Give --published a CSV file, or one of {listing(shipped)}."
        require(argument in shipped, f"There is no file '{argument}'.{remedy}")
        return shipped[argument]
    require(path.suffix.lower() in (*TEXT, ".xlsx"), f"Cannot quote from {path}. Save it as a .csv or .xlsx file.")
    return path


def _percent(cells: dict[str, str], column: str) -> float:
    number = as_spreadsheets_save(cells[column].removesuffix("%").strip())
    if not isinstance(number, Decimal) or not 0 <= number <= 100:
        raise InputError(f"has the {column} '{cells[column]}'. Give one number from 0 to 100.")
    return float(number)


def _count(cells: dict[str, str], column: str) -> int:
    number = as_spreadsheets_save(cells[column])
    if not isinstance(number, Decimal) or number < 1 or number != int(number):
        raise InputError(f"has the {column} '{cells[column]}'. Give whole ways and shots, or leave both empty.")
    return int(number)


def _row(cells: dict[str, str], datasets: Sequence[str]) -> Row:
    """Return the row of one line. The message of an error continues the words "Line 3 of the file"."""
    for column in NEEDED:
        require(bool(cells[column]), f"has no {column}. Fill it in, or remove the line.")
    for column, cell in cells.items():
        require(not is_error_cell(cell), f"has the failed formula {cell} as its {column}. Mend it.")
    kind = cells["transductive"]
    require(kind.lower() in TRUTHS, f"has '{kind}' under transductive. Give true or false.")
    episodic = cells["ways"] or cells["shots"]
    alike = [name for name in datasets if plain(name) == plain(cells["dataset"])]  # As in mini-ImageNet.
    return Row(
        alike[0] if len(alike) == 1 else cells["dataset"],
        _count(cells, "ways") if episodic else None,
        _count(cells, "shots") if episodic else None,
        cells["method"],
        _percent(cells, "accuracy"),
        _percent(cells, "ci95") if cells["ci95"] else None,
        encoder=cells["encoder"],
        transductive=TRUTHS[kind.lower()],
        source=cells["source"],
        title=cells["method"],
        quoted=True,
    )


def _one_line(cell: str) -> str:
    """LaTeX stops at control characters, and at accents that are stored apart from their letters."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", unicodedata.normalize("NFC", cell)).strip()


def _lines(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each line's place, for messages, and its cells by column."""
    skipped = Skipped()
    (table,) = read_tables(path, LayoutFlags(*NEEDED), skipped)
    found = {column: find_column(table.columns, [column, *others]) for column, others in COLUMNS.items()}
    remedy = f"Its header needs {listing(NEEDED)}, and may have {listing(list(COLUMNS)[len(NEEDED) :])}."
    for column in NEEDED:
        require(found[column] is not None, f"{path} has no column '{column}'. {remedy}")
    skipped.add(f"columns of {path}", *(name for name in table.columns if name not in found.values()))
    skipped.announce()
    count = len(table.lines or ())
    texts = {column: table.texts(name or column, count) for column, name in found.items()}
    for at in range(count):
        yield table.where(at), {column: _one_line(cells[at]) for column, cells in texts.items()}


def quoted_rows(paths: Sequence[Path], datasets: Sequence[str]) -> list[Row]:
    """Read these files. A data set that is among the measured ``datasets`` gets their spelling."""
    rows: dict[tuple[object, ...], Row] = {}
    for path in dict.fromkeys(paths):
        best = 0.0
        for place, cells in _lines(path):
            try:
                row = _row(cells, datasets)
            except InputError as error:
                raise InputError(f"{place} {error}") from error
            key, best = (row.setting, row.head, row.source, row.encoder), max(best, row.accuracy)
            require(key not in rows, f"{place} repeats {row.head} on {row.setting}. Remove it, or name its source.")
            rows[key] = row
        require(best > 1, f"No accuracy in {path} is above 1. Give them in percent, as in 64.75.")
    return list(rows.values())
