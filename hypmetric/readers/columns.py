"""Deciding which columns of a table hold the inputs, the labels and the splits. ``cells`` reads them."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from hypmetric.errors import listing
from hypmetric.readers import column_names as names
from hypmetric.readers.column_names import LayoutFlags, find_column
from hypmetric.readers.locating import count_at_hand, leading_to_images
from hypmetric.readers.sheets import as_text, names_image
from hypmetric.readers.tables import Table

SAMPLE = 50  # A column's kind is judged from this many rows at the top.
LEAST_FAMILY = 8  # This many numbered columns count as features, whatever their name. Fewer may be a box's corners.
_FEATURE_WORD = re.compile(r"emb|feat|vec|^(f|d|v|dim|pixel)?$")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
YES_OR_NO = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
YES_OR_NO |= {"yes": True, "no": False}


class Roles(NamedTuple):
    """The columns of a table that are used. A table has either a ``path`` column or ``features``.

    Attributes:
        path: The column with the images' file names, or with the images themselves.
        features: One column of vectors, or one column for each feature.
        labels: Usually one column. A one-hot table has one for each class, and an unlabelled table has none.
        split: The column that assigns rows to train, val and test.
        group: The column that names each row's station, patient or day.
        parents: The column with the nodes above each class.
        folder: The column with the folder in which each path starts.
    """

    path: str | None
    features: list[str]
    labels: list[str]
    split: str | None
    group: str | None = None
    parents: str | None = None
    folder: str | None = None

    def __str__(self) -> str:
        inputs = f"images from '{self.path}'" if self.path else f"features from {_quoted(self.features)}"
        kind = "one-hot labels" if len(self.labels) > 1 else "labels"
        labels = f"{kind} from {_quoted(self.labels)}" if self.labels else ""
        others = {"folders": self.folder, "splits": self.split, "groups": self.group, "parents": self.parents}
        return ", ".join(filter(None, (inputs, labels, *(f"{what} from '{c}'" for what, c in others.items() if c))))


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


def no_labels(table: Table, flags: LayoutFlags) -> Unclear:
    """Say why no column of labels was found."""
    return unclear(
        table, f"labels, as '{flags.label_column}' is none" if flags.label_column else "labels", "label_column"
    )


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


def _texts(table: Table, column: str) -> list[str]:
    """Return the cells at the top of the column as text, empty ones too."""
    return ["" if np.ndim(cell) else as_text(cell) for cell in table.columns[column][:SAMPLE]]


def _leading_to_images(table: Table, free: list[str]) -> list[str]:
    """Return the columns of ids that are the names of images near the table."""
    ids = {c: _texts(table, c) for c in free if not _holds(table, c, np.ndim) and not _holds(table, c, _is_fraction)}
    return leading_to_images(table.path.parent, ids) if ids else []


def _folder_column(table: Table, path: str, others: list[str]) -> str | None:
    """Return the column that leads to the files if it is put before their names, as camera traps' tables have it."""
    home, written = table.path.parent, _texts(table, path)

    def found_under(column: str) -> int:
        pairs = zip(_texts(table, column), written, strict=False)
        return count_at_hand(home, (f"{folder}/{name}" for folder, name in pairs if folder.strip("./\\")))

    bare, named = not any("/" in name or "\\" in name for name in written), find_column(others, names.FOLDERS)
    if bare and named and found_under(named):
        return named
    if 2 * count_at_hand(home, written) > len(written):
        return None
    best = max(others[:SAMPLE], key=found_under, default=None)
    return best if best and 2 * found_under(best) > len(written) else None


def _split_column(table: Table, free: list[str]) -> str | None:
    """Return the column that is called a split, or else one whose cells are the names of several splits."""

    def are_splits(cells: Iterable[str]) -> bool:
        return all(names.plain(cell) in (*names.SPLIT_NAMES, names.UNASSIGNED, "") for cell in set(cells))

    def holds_splits(column: str) -> bool:
        if not are_splits(_texts(table, column)):
            return False
        cells = set(table.texts(column, 0))
        return are_splits(cells) and len(cells - {""}) > 1

    return find_column(free, names.SPLIT_COLUMNS) or next(filter(holds_splits, free), None)


def _parents_column(table: Table, free: list[str], labels: list[str]) -> str | None:
    """Return the column ``parents``, or one with a like name in which each class has one value."""
    column = find_column(free, names.PARENTS)
    if column is None or names.plain(column) == "parents" or len(labels) != 1:
        return column
    pairs = set(zip(table.texts(labels[0], 0), table.texts(column, 0), strict=False))
    return column if len(pairs) == len({label for label, _ in pairs}) else None


def _inputs(
    table: Table, free: list[str], flags: LayoutFlags, images_only: bool
) -> tuple[str | None, list[str]] | Unclear:
    """Choose among the ``free`` columns, and return ``(path column, [])`` or ``(None, feature columns)``.

    A flag decides first. If a table has both paths and features, a column of vectors that is named as features wins.
    Otherwise the paths win, unless their files are absent and the other columns clearly look like features. Plain
    numbers, such as coordinates, are features only if no column leads to images.
    """
    for flag, name in (("feature_column", flags.feature_column), ("path_column", flags.path_column)):
        if name is not None:
            found = [column for column in _named(table, name) if column in free]
            if not found or (flag == "path_column" and len(found) > 1):
                return unclear(table, f"{flag.removesuffix('_column')}s, as '{name}' is none", flag)
            return (found[0], []) if flag == "path_column" else (None, found)
    path, vectors = _path_column(table, free), [column for column in free if _holds(table, column, _is_vector)]
    if path and images_only:
        return path, []
    called_so = [column for column in vectors if _FEATURE_WORD.search(column.lower())]
    vector = find_column(vectors, names.FEATURES) or (called_so[0] if len(called_so) == 1 else None)
    if vector:
        return None, [vector]
    numbers, numbered = _number_columns(table, [column for column in free if column != path])
    named_files = (table.path.parent / str(cell) for cell in _sample(table, path or free[0]))
    at_hand = path in table.images or any(map(os.path.isfile, named_files))  # Path.is_file raises on a long cell.
    mere_id = path is not None and names.plain(path) == "id" and not _holds(table, path, names_image)
    if path and (at_hand or not (numbered or called_so or (mere_id and (vectors or len(numbers) > 1)))):
        return path, []
    if not (numbered or called_so) and (leading := _leading_to_images(table, free)):
        chosen = find_column(leading, names.PATHS) or (leading[0] if len(leading) == 1 else None)
        return (chosen, []) if chosen else unclear(table, "images' paths", "path_column")
    if len(vectors) > 1:
        return unclear(table, "features", "feature_column")
    if not (vectors or numbers):
        return unclear(table, "images' paths (for features, use --feature_column)", "path_column")
    return None, vectors or numbers


def _one_hot_columns(table: Table, free: list[str]) -> list[str]:
    """Return the columns that hold only 0 and 1, provided that most rows have exactly one 1 among them."""
    texts = {c: [as_text(cell).lower() for cell in table.columns[c]] for c in free if not _holds(table, c, np.ndim)}
    flags = [column for column, cells in texts.items() if any(cells) and set(cells) <= YES_OR_NO.keys()]
    ones = [sum(map(YES_OR_NO.__getitem__, row)) for row in zip(*(texts[column] for column in flags), strict=True)]
    return flags if len(flags) > 1 and 2 * ones.count(1) > len(ones) else []


def choose_roles(table: Table, flags: LayoutFlags, images_only: bool) -> Roles | Unclear:
    """Decide what the table's columns mean, from the user's flags and from the columns' names and contents."""
    if not table.columns:
        return Unclear(table.problem or f"{table.path} is empty. Add a row for each example.")
    if flags.label_column is not None:
        labels = _named(table, flags.label_column)
    elif list(table.columns) == ["1", "2"]:  # A list with no header has numbered columns.
        labels = ["1" if _holds(table, "2", names_image) else "2"]
    else:
        label = find_column(table.columns, names.LABELS)
        ranks = list(filter(None, (find_column(table.columns, [rank]) for rank in names.RANKS)))
        if label and names.plain(label) == "class" and len(ranks) > 1 and not flags.allow_ambiguous:
            return unclear(table, f"labels, as '{label}' is a rank beside {_quoted(ranks)}", "label_column")
        labels = [label] if label else list(table.class_names) if len(table.class_names) == 1 else []
    # A table may lack a column that a flag names, since the flag may be meant for another table.
    asked = (flags.group_column, flags.split_column, flags.parents_column)
    group, split, parents = (next(iter(_named(table, name)), None) if name else None for name in asked)
    free = [column for column in table.columns if column not in (*labels, group, split, parents)]
    split, parents = split or _split_column(table, free), parents or _parents_column(table, free, labels)
    free = [column for column in free if column not in (split, parents)]
    if not free:
        return unclear(table, "images' paths", "path_column")
    inputs = _inputs(table, free, flags, images_only)
    if isinstance(inputs, Unclear):
        return inputs
    path, features = inputs
    used = {path, *features}
    free = [column for column in free if column not in used]
    if flags.label_column is None and labels in ([], ["y"], ["Y"]):  # In a one-hot table of letters, y is a class.
        one_hot = _one_hot_columns(table, [column for column in table.columns if column in (*free, *labels)])
        labels = one_hot if not labels or (len(one_hot) > 2 and labels[0] in one_hot) else labels
    if not labels and flags.label_column is None and set(table.columns) == {"1", "2", "3"} and split and path:
        labels = free  # With no header, the one column that is left.
    by_path = path is not None and path not in table.images and find_column(table.columns, ["fullpath"]) is None
    others = [column for column in table.columns if column != path]
    folder = _folder_column(table, path, others) if path and by_path else None
    return Roles(path, features, labels, split, group, parents, folder)
