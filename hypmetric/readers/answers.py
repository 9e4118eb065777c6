"""Reading an edited table of ``hypmetric classify``, and telling a person's labels from the model's own guesses."""

import re
from enum import Enum, auto
from pathlib import Path

from hypmetric.errors import require
from hypmetric.files.spreadsheet import as_spreadsheets_save
from hypmetric.files.text import first_bytes
from hypmetric.images.folders import clean_name
from hypmetric.readers.column_names import plain
from hypmetric.readers.tables import Table
from hypmetric.runtime.console import log

GIVEN, PREDICTED, REMOVED = "given", "predicted", "removed"  # The values of the column `source`.
HOW_TO_LABEL = "A row counts once you change its label, or set its `source` to given."


class LabelStatus(Enum):
    """How far the label in a row can be trusted."""

    LABEL = auto()  # A person gave the label.
    UNCHECKED = auto()  # The label is used for training, but it may be a guess of the model.
    GUESS = auto()  # The label is the model's own answer, so the photo counts as unlabelled.
    NOTHING = auto()  # The photo is unreadable, or belongs to no known class.
    NO_CLASS = auto()  # A person has said that the photo belongs to no class.
    REMOVED = auto()  # A person has taken the photo's label away.


def written_by_classify(path: Path) -> bool:
    """Return whether the file starts with the header that ``hypmetric classify`` writes."""
    start = first_bytes(path, 2**16)
    return bool(re.match(rb"\W*path\W+label\W+probability\W.*\bhard\W+error\b", start, re.IGNORECASE))


def label_statuses(table: Table, label_column: str, labels: list[list[str]]) -> list[LabelStatus]:
    """Return the standing of each row, given the ``labels`` that were read from ``label_column``.

    In a table of ``classify``, a row counts as a person's if its label differs from the column ``predicted``, or if its
    ``source`` is ``given``. In any other table, every label is a person's. In both, a row with no label withdraws any
    earlier label of its photo if its ``source`` is ``given`` or ``removed``.
    """
    errors, unknown, unchecked, sources, predicted = (
        table.texts(name, len(labels)) for name in ("error", "unknown", "unchecked", "source", "predicted")
    )
    columns = set(map(plain, table.columns))  # An editor may have changed the case of the header.
    all_ours = {"probability", "hard", "error"} <= columns
    has_sources = bool({GIVEN, PREDICTED} & set(map(str.lower, sources)))
    ours = (all_ours or (has_sources and "predicted" in columns)) and plain(label_column) == "label"

    def standing(row: int) -> LabelStatus:
        source, as_example = (
            sources[row].lower(),
            LabelStatus.UNCHECKED if _is_true(unchecked[row]) else LabelStatus.LABEL,
        )
        if not labels[row] and source in (GIVEN, REMOVED):
            return LabelStatus.NO_CLASS if source == GIVEN else LabelStatus.REMOVED
        if not ours or source == GIVEN:
            return as_example
        remedy = f"Write {GIVEN} for a label that you have checked."
        require(source in ("", PREDICTED), f"{table.where(row)} has the source '{sources[row]}'. {remedy}")
        answer = as_spreadsheets_save(clean_name(predicted[row]))
        if "predicted" in columns and any(as_spreadsheets_save(label) != answer for label in labels[row]):
            return LabelStatus.LABEL
        if errors[row] or _is_true(unknown[row]):
            return LabelStatus.NOTHING
        # A table of format 2 has no column `predicted`, so it does not show which labels were edited.
        return LabelStatus.GUESS if "predicted" in columns else LabelStatus.UNCHECKED

    found = [standing(row) for row in range(len(labels))]
    left_out = found.count(LabelStatus.NOTHING)
    if left_out:
        remedy = HOW_TO_LABEL if "predicted" in columns else "To use one, set its `unknown` to false."
        log.warning("%d rows of %s have an error or are unknown, and are left out. %s", left_out, table.path, remedy)
    return found


def _is_true(cell: str) -> bool:
    """Return whether the cell says "true", which a spreadsheet saves in its own language."""
    return cell.lower() in ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "истина")
