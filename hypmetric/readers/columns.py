"""Deciding which columns of a table hold the inputs, the labels and the splits, and reading their cells."""

import os
import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypmetric.errors import InputError, listing, require
from hypmetric.images.folders import clean_name
from hypmetric.readers import column_names as names
from hypmetric.readers.column_names import Wanted, find_column, part_name
from hypmetric.readers.grids import as_text, names_image
from hypmetric.readers.tables import Table

SAMPLE = 50  # A column's kind is judged from this many rows at the top.
LEAST_FAMILY = 8  # This many numbered columns count as features, whatever their name. Fewer may be a box's corners.
_FEATURE_WORD = re.compile(r"emb|feat|vec|^(f|d|v|dim|pixel)?$")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_YES_OR_NO = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


class Roles(NamedTuple):
    """The columns of a table that are used. A table has either a ``path`` column or ``features``.

    Attributes:
        path: The column with the images' file names, or with the images themselves.
        features: One column of vectors, or one column for each feature.
        labels: Usually one column. A one-hot table has one for each class, and an unlabelled table has none.
        split: The column that assigns rows to train, val and test.
        occasion: The column that names each row's station, patient or day.
    """

    path: str | None
    features: list[str]
    labels: list[str]
    split: str | None
    occasion: str | None = None

    def __str__(self) -> str:
        inputs = f"images from '{self.path}'" if self.path else f"features from {_quoted(self.features)}"
        labels = f"{'one-hot ' * (len(self.labels) > 1)}labels from {_quoted(self.labels)}" if self.labels else ""
        others = (self.split and f"splits from '{self.split}'", self.occasion and f"groups from '{self.occasion}'")
        return ", ".join(filter(None, (inputs, labels, *others)))


def _quoted(columns: list[str]) -> str:
    return listing((f"'{name}'" for name in columns), 4)


class Unclear(NamedTuple):
    """The reason why a table yields no labelled examples, worded as an error message.

    It is a result and no exception, because a table that lies in a folder may simply be about something else.
    """

    reason: str


def unclear(table: Table, what: str, flag: str) -> Unclear:
    """Say that the column with ``what`` cannot be told, list the table's columns, and name the flag that settles it."""
    columns = listing((f"'{name}'" for name in table.columns), 12)
    remedy = f"Name it with --{flag} (in a config, data.{flag})."
    return Unclear(f"Cannot tell which column of {table.path} holds the {what}. It has {columns}. {remedy}")


def _named(table: Table, name: str) -> list[str]:
    """Return the column that a flag's value names, or all the columns that match it as a pattern such as ``f*``."""
    found = name if name in table.columns else "*" not in name and find_column(table.columns, [names.plain(name)])
    return [found] if found else [column for column in table.columns if fnmatchcase(column, name)]


def _sample(table: Table, column: str) -> list[Any]:
    """Return the cells at the top of the column that are not empty."""
    return [cell for cell in table.columns[column][:SAMPLE] if np.ndim(cell) or as_text(cell)]


def _is_vector(cell: Any) -> bool:
    if isinstance(cell, str):  # This may be a list that a data frame wrote into one cell.
        return cell.startswith("[") and _NUMBER.match(cell[1:].lstrip()) is not None
    return isinstance(cell, list | np.ndarray) and np.size(cell) > 1 and np.asarray(cell).dtype.kind in "fiub"


def _holds(table: Table, column: str, test: Any) -> bool:
    """Return whether most sampled cells pass the test. The others are taken for mistakes, and are reported later."""
    cells = _sample(table, column)
    return 2 * sum(map(bool, map(test, cells))) > len(cells)


def _is_number(cell: Any) -> bool:
    return _NUMBER.fullmatch(cell) is not None if isinstance(cell, str) else isinstance(cell, int | float | np.number)


def _is_fraction(cell: Any) -> bool:
    return _is_number(cell) and (not cell.lstrip("+-").isdecimal() if isinstance(cell, str) else type(cell) is not int)


def _number_columns(table: Table, free: list[str]) -> tuple[list[str], bool]:
    """Return the columns that may hold one feature each, and whether they are numbered like ``f0``, ``f1``, ..."""
    numeric = [column for column in free if _holds(table, column, _is_number)]
    stems = {column: re.sub(r"[\W_]*\d+$", "", column).lower() for column in numeric if column[-1].isdecimal()}
    for stem, count in Counter(stems.values()).most_common(1):
        if count >= LEAST_FAMILY or (count > 1 and _FEATURE_WORD.search(stem)):
            return [column for column in stems if stems[column] == stem], True
    return [c for c in numeric if any(map(_is_fraction, _sample(table, c)))], False  # Whole numbers are likelier ids.


def _path_column(table: Table, free: list[str]) -> str | None:
    """Return the column that holds images or their file names. Failing that, return one with a name such as ``id``."""
    sure = table.images or [column for column in free if _holds(table, column, names_image)]
    return find_column(sure or free, names.PATHS) or (sure[0] if len(sure) == 1 else None)


def _inputs(table: Table, free: list[str], wanted: Wanted, images_only: bool) -> tuple[str | None, list[str]] | Unclear:
    """Choose among the ``free`` columns, and return ``(path column, [])`` or ``(None, feature columns)``.

    A flag decides first. If a table has both paths and features, a column of vectors that is named as features wins.
    Otherwise the paths win, unless their files are absent and the other columns clearly look like features.
    """
    for flag, name in (("feature_column", wanted.feature_column), ("path_column", wanted.path_column)):
        if name is not None:
            found = [column for column in _named(table, name) if column in free]
            if not found or (flag == "path_column" and len(found) > 1):
                return unclear(table, f"{flag.removesuffix('_column')}s, as '{name}' is none", flag)
            return (found[0], []) if flag == "path_column" else (None, found)
    path, vectors = _path_column(table, free), [column for column in free if _holds(table, column, _is_vector)]
    if path and images_only:
        return path, []
    called_so = [column for column in vectors if _FEATURE_WORD.search(column.lower())]
    if vector := find_column(vectors, names.FEATURES) or (called_so[0] if len(called_so) == 1 else None):
        return None, [vector]
    numbers, numbered = _number_columns(table, [column for column in free if column != path])
    named_files = (table.path.parent / str(cell) for cell in _sample(table, path or free[0]))
    at_hand = path in table.images or any(map(os.path.isfile, named_files))  # Path.is_file raises on a long cell.
    mere_id = path is not None and names.plain(path) == "id" and not _holds(table, path, names_image)
    if path and (at_hand or not (numbered or called_so or (mere_id and (vectors or len(numbers) > 1)))):
        return path, []
    if len(vectors) > 1:
        return unclear(table, "features", "feature_column")
    if not (vectors or numbers):
        return unclear(table, "images' paths (for features, use --feature_column)", "path_column")
    return None, vectors or numbers


def _one_hot_columns(table: Table, free: list[str]) -> list[str]:
    """Return the columns that hold only 0 and 1, provided that most rows have exactly one 1 among them."""
    texts = {c: [as_text(cell).lower() for cell in table.columns[c]] for c in free if not _holds(table, c, np.ndim)}
    flags = [column for column, cells in texts.items() if any(cells) and set(cells) <= _YES_OR_NO.keys()]
    ones = [sum(map(_YES_OR_NO.__getitem__, row)) for row in zip(*(texts[column] for column in flags), strict=True)]
    return flags if len(flags) > 1 and 2 * ones.count(1) > len(ones) else []


def choose_roles(table: Table, wanted: Wanted, images_only: bool) -> Roles | Unclear:
    """Decide what the table's columns mean, from the user's flags and from the columns' names and contents."""
    if not table.columns:
        return Unclear(f"{table.path} is empty. Add a row for each example.")
    label, split = (find_column(table.columns, known) for known in (names.LABELS, names.SPLIT_COLUMNS))
    if wanted.label_column is not None:
        labels = _named(table, wanted.label_column)
    elif list(table.columns) == ["1", "2"]:  # A list with no header has numbered columns.
        labels = ["1" if _holds(table, "2", names_image) else "2"]
    else:
        labels = [label] if label else list(table.class_names) if len(table.class_names) == 1 else []
    occasion = next(iter(_named(table, wanted.group_column)), None) if wanted.group_column else None
    free = [column for column in table.columns if column not in (*labels, split, occasion)]
    if not free:
        return unclear(table, "images' paths", "path_column")
    inputs = _inputs(table, free, wanted, images_only)
    if isinstance(inputs, Unclear):
        return inputs
    path, features = inputs
    if wanted.label_column is None and labels in ([], ["y"], ["Y"]):  # In a one-hot table of letters, y is a class.
        one_hot = _one_hot_columns(table, [c for c in table.columns if c not in (path, split, occasion, *features)])
        labels = one_hot if not labels or (len(one_hot) > 2 and labels[0] in one_hot) else labels
    return Roles(path, features, labels, split, occasion)


# The cells of the chosen columns


def labels_of(table: Table, roles: Roles, count: int) -> list[list[str]]:
    """Return the labels of each of the ``count`` rows. A row usually has one, but may have none or several."""
    if len(roles.labels) != 1:
        ticks = {name: [_YES_OR_NO.get(as_text(c).lower()) for c in table.columns[name]] for name in roles.labels}
        return [[clean_name(name) for name in ticks if ticks[name][row]] for row in range(count)]
    cells, known = table.columns[roles.labels[0]], table.class_names.get(roles.labels[0])
    if isinstance(cells, np.ndarray):
        one_hot = cells.ndim == 2 and cells.shape[1] > 1 and np.isin(cells, (0, 1)).all()
        cells = [np.flatnonzero(row).tolist() for row in cells] if one_hot else cells.tolist()
    require(len(cells) == count, f"{table.path} has {count} examples but {len(cells)} labels. Check that they belong.")
    given = [[as_text(label) for label in np.ravel(c).tolist()] if np.ndim(c) else [as_text(c)] for c in cells]
    for row, labels in enumerate(given):
        if any(re.search("[\r\n]", label) and re.search("[,;\t]", label) for label in labels):
            raise InputError(f"{table.where(row)} opens a quotation mark that swallows the next rows. Close it.")
    name_of = {str(number): name for number, name in enumerate(known)} | {"-1": ""} if known else {}
    return [[name for label in labels if (name := clean_name(name_of.get(label, label)))] for labels in given]


def parts_of(table: Table, roles: Roles, count: int) -> list[str]:
    """Return the split of each of the ``count`` rows, which is ``""`` where the table states none."""
    if roles.split is None:
        return [table.part] * count
    cells = np.asarray(table.columns[roles.split], dtype=object).tolist()
    require(len(cells) == count, f"{table.path} must have one split for each example.")
    return [part_name(as_text(cell), table.where(row)) for row, cell in enumerate(cells)]


def occasions_of(table: Table, roles: Roles, count: int) -> list[str]:
    """Return the group that the user has put each of the ``count`` rows under, or ``""``."""
    cells = np.asarray(table.columns[roles.occasion], dtype=object).tolist() if roles.occasion else [""] * count
    require(len(cells) == count, f"{table.path} must have one group for each example.")
    return [clean_name(as_text(cell)) for cell in cells]


def _numbers(table: Table, column: str) -> NDArray[Any]:
    """Return a column of numbers as ``[N]``, or a column of vectors as ``[N, n]``."""
    cells = table.columns[column]
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub":
        return cells
    rows: list[Any] = []
    for row, cell in enumerate(cells):
        try:
            if isinstance(cell, str):
                listed = cell.startswith("[")
                cell = cell.strip("[]").replace(",", " ").split() if listed else float(cell.replace(",", "."))
            rows.append(cell if isinstance(cell, float) else np.asarray("" if cell is None else cell, np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(f"{table.where(row)} has no number in '{column}': {cells[row]!r:.40}. Mend it.") from error
        if not isinstance(cell, float) and np.shape(rows[-1]) != np.shape(rows[0]):
            raise InputError(f"{table.where(row)} has another number of values in '{column}' than the first. Mend it.")
    return np.array(rows)


def features_of(table: Table, roles: Roles) -> NDArray[Any]:
    """Return the table's features as ``[N, n]``."""
    columns = [_numbers(table, column) for column in roles.features]
    return columns[0] if len(columns) == 1 and columns[0].ndim > 1 else np.column_stack(columns)
