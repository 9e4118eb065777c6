"""Reading the cells of the columns that ``columns`` has chosen, and pointing out unused columns that may matter."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypmetric.errors import InputError, require
from hypmetric.images.folders import clean_name
from hypmetric.readers.column_names import find_column, split_in, split_name, words
from hypmetric.readers.columns import YES_OR_NO, Roles
from hypmetric.readers.sheets import as_text
from hypmetric.readers.tables import Table
from hypmetric.runtime import limits

LONGEST_LITERAL = 10_000  # A longer cell is not parsed. It is no class's name either way.
FEW_VALUES = 6  # A column of splits has no more.
_SPLIT_WORDS = {"split", "fold", "kfold", "partition"}
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\([^()]*\)", re.DOTALL)
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def _parsed(cell: Any, among_lists: bool) -> Any:
    """Return the list or the object that a cell's text spells, and any other cell as it is.

    JSON is always parsed. So is what Python or NumPy print. One bare word in brackets is a list only ``among_lists``,
    since a class may well be called ``[unknown]``.
    """
    if not isinstance(cell, str) or not _BRACKETED.fullmatch(cell):
        return cell
    if len(cell) > LONGEST_LITERAL:
        return [cell, cell]
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if cell.startswith("{"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    quoted = _QUOTED.findall(cell)
    if quoted:
        return ["".join(item) for item in quoted]
    items = cell[1:-1].split() if re.fullmatch(r"[\d\s]*", cell[1:-1]) else re.split("[,;]", cell[1:-1])
    return [item for item in items if item.strip()] if among_lists or len(items) > 1 else cell


def _label_in(table: Table, row: int, cell: Any, among_lists: bool) -> str:
    """Return the one name in a cell, which may be wrapped as in ``["cat"]`` or ``{"kind": "cat"}``."""
    inner = _parsed(cell, among_lists)
    while isinstance(inner, list | tuple | set | dict | np.ndarray):
        values = list(inner.values() if isinstance(inner, dict) else inner)
        if isinstance(inner, dict) and values and all(isinstance(value, bool) for value in values):  # Ticked boxes.
            values = [name for name, ticked in inner.items() if ticked]
        if len(values) > 1:
            remedy = "Write one class's name in each cell, or name another column with --label_column."
            raise InputError(
                f"{table.where(row)} has a list or JSON of several values as its label: {cell!s:.60}. {remedy}"
            )
        inner = values[0] if values else None
    return as_text(inner)


def labels_of(table: Table, roles: Roles, count: int) -> list[list[str]]:
    """Return the labels of each of the ``count`` rows. Only a one-hot table can give a row several."""
    if len(roles.labels) != 1:
        ticks = {name: [YES_OR_NO.get(as_text(c).lower()) for c in table.columns[name]] for name in roles.labels}
        return [[clean_name(name) for name in ticks if ticks[name][row]] for row in range(count)]
    cells, known = table.columns[roles.labels[0]], table.class_names.get(roles.labels[0])
    if isinstance(cells, np.ndarray):
        one_hot = cells.ndim == 2 and cells.shape[1] > 1 and np.isin(cells, (0, 1)).all()
        cells = [np.flatnonzero(row).tolist() for row in cells] if one_hot else cells.tolist()
    require(len(cells) == count, f"{table.path} has {count} examples but {len(cells)} labels. Check that they belong.")
    ours = find_column(table.columns, ["fullpath"])  # What hypmetric wrote is a name, whatever it looks like.
    among_lists = all(_BRACKETED.fullmatch(cell) for cell in cells if isinstance(cell, str) and cell)
    given = [[as_text(cell) if ours else _label_in(table, row, cell, among_lists)] for row, cell in enumerate(cells)]
    for row, labels in enumerate(given):
        if any(re.search("[\r\n]", label) and re.search("[,;\t]", label) for label in labels):
            raise InputError(f"{table.where(row)} opens a quotation mark that swallows the next rows. Close it.")
    name_of = {str(number): name for number, name in enumerate(known)} | {"-1": ""} if known else {}
    return [[name for label in labels if (name := clean_name(name_of.get(label, label)))] for labels in given]


def splits_of(table: Table, roles: Roles, count: int) -> list[str]:
    """Return the split of each of the ``count`` rows, which is ``""`` where the table states none."""
    if roles.split is None:
        return [table.split] * count
    cells = np.asarray(table.columns[roles.split], dtype=object).tolist()
    require(len(cells) == count, f"{table.path} must have one split for each example.")
    texts = [as_text(cell).lower() for cell in cells]
    ticked = split_in(roles.split)
    if ticked and set(texts) <= YES_OR_NO.keys():  # Such as `is_valid` or `is_train`.
        return [ticked if YES_OR_NO[text] else "test" if ticked == "train" else "train" for text in texts]
    return [split_name(as_text(cell), table.where(row)) for row, cell in enumerate(cells)]


def parents_of(table: Table, roles: Roles, count: int) -> list[tuple[str, ...]]:
    """Return the nodes above each row's class, outermost first, from cells such as ``fruit/apple``."""
    cells = table.texts(roles.parents, count) if roles.parents else [""] * count
    require(len(cells) == count, f"{table.path} must have one entry of `{roles.parents}` for each example.")
    name_of = {str(number): name for number, name in enumerate(table.class_names.get(roles.parents or "", ()))}
    name_of |= dict.fromkeys(("NAN", "NaN", "nan"), "")  # Meta-Album writes this for a class with no parent.
    lines = {
        cell: tuple(clean_name(part) for part in name_of.get(cell, cell).split("/") if part.strip())
        for cell in set(cells)
    }
    limits.require_within(max(map(len, lines.values()), default=0), limits.DEPTH, table.path, "levels of parents")
    return [lines[cell] for cell in cells]


def paths_of(table: Table, roles: Roles, count: int) -> list[str]:
    """Return the path that each row gives its image, under the row's folder if the table has those."""
    written, folders = (table.texts(column, count) if column else [""] * count for column in (roles.path, roles.folder))
    return [f"{folder}/{name}" if folder and name else name for folder, name in zip(folders, written, strict=True)]


def hints(table: Table, roles: Roles, labels: list[list[str]]) -> Iterator[str]:
    """Yield a sentence for each unused column that looks like a split or like the classes' parents."""
    used = {roles.path, roles.split, roles.group, roles.parents, roles.folder, *roles.features, *roles.labels}
    classes = {label for given in labels for label in given}
    for column in (column for column in table.columns if column not in used):
        cells = table.texts(column, len(labels))
        if len(cells) != len(labels) or len(values := set(cells)) < 2:
            continue
        pairs = {(label, cell) for given, cell in zip(labels, cells, strict=True) for label in given}
        unused = f"The column '{column}' of {table.path} is not used."
        folded, split_like = set(map(str.lower, values)), not roles.split and len(values) <= FEW_VALUES
        flag = f"pass --split_column '{column}'."
        if split_like and split_in(column) and folded <= YES_OR_NO.keys():
            yield f"{unused} If it marks the {split_in(column)} split, {flag}"
        elif split_like and all(split_in(value, ambiguous=True) for value in values if value):
            yield f"{unused} If it holds the splits, {flag}"
        elif not roles.split and (_SPLIT_WORDS & set(words(column)) or (split_like and any(map(split_in, values)))):
            yield f"{unused} If it holds the splits, write train, val or test in its cells and {flag}"
        elif not roles.parents and len(values) < len(classes) == len(pairs) < len(labels) and all(values):
            yield f"{unused} If it holds the group above each class, pass --parents_column '{column}'."


def groups_of(table: Table, roles: Roles, count: int) -> list[str]:
    """Return the group that the user has put each of the ``count`` rows under, or ``""``."""
    cells = np.asarray(table.columns[roles.group], dtype=object).tolist() if roles.group else [""] * count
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
