"""What a person has decided about photos, and the steps that change it.

The decisions are a few dictionaries. A step lists the entries that it sets, and ``None`` removes an entry. So every
step, from one label to the merging of two classes, is stored, replayed and undone in the same way.
"""

import copy
import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

NO_CLASS = ""  # The label of a photo that belongs to no class.
KEY = re.compile(r"\b[0-9a-f]{64}\b")

Changes = dict[str, dict[str, Any]]  # A field of `Decisions` → the entries to set in it.


class Step(NamedTuple):
    """One thing that a person did, and would undo as a whole. ``summary`` says it in words."""

    summary: str
    changes: Changes


@dataclass
class Decisions:
    """The result of all steps so far. A photo's key is the hash of its picture.

    Attributes:
        labels: A photo's key → its class, or ``NO_CLASS``.
        classes: A class → the nodes above it in the class tree, outermost first. A class may have no photo.
        confirmed: The photos whose label was given a second time, which clears them of suspicion.
        handled: The photos that have ever had a label. No set of examples changes those.
        renamed: A former name of a class → the class that it has become.
        groups: A photo's key → its station, patient or day, as format 1 has logged it. Later ones are in a note.
        audit: The latest audit's ``drawn`` photos, the guesses that it judges, and hashes that tell whether it holds.
        last: The summary of the step that would be undone next, or ``""``.
        undone: The summary of the step that would be redone next, or ``""``.
        undone_keys: The photos whose labels that would set.
        version: A number that grows with every row of the log, and whenever the log has to be read anew.
    """

    labels: dict[str, str] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    confirmed: dict[str, bool] = field(default_factory=dict)
    handled: dict[str, bool] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    audit: dict[str, Any] = field(default_factory=dict)
    last: str = ""
    undone: str = ""
    undone_keys: tuple[str, ...] = ()
    version: int = 0

    def apply(self, changes: Changes) -> Changes:
        """Make the changes, and return those that would take them back."""
        inverse = {}
        for name, entries in changes.items():
            table = getattr(self, name)
            inverse[name] = {key: table.get(key) for key in entries}
            for key, value in entries.items():
                if value is None:
                    table.pop(key, None)
                else:
                    table[key] = value
        return inverse

    def copy(self) -> "Decisions":
        """Return a copy that later steps leave as it is."""
        return Decisions(**{name: copy.copy(value) for name, value in vars(self).items()})


class History:
    """The rows of a log that have been replayed, with the way back and forth among their steps.

    Args:
        restated: What each former key stands for, and the audit that each former audit's basis stands for.
        version: The version of the decisions before the first row.
    """

    def __init__(self, restated: dict[str, Any] | None = None, version: int = 0) -> None:
        self.restated, self.state, self.rows = restated or {}, Decisions(version=version), 0
        self.latest_row: tuple[str, str | None] | None = None
        self._to_undo: list[Step] = []  # For each step that stands, its summary and the changes that take it back.
        self._to_redo: list[Step] = []

    def replay(self, row: tuple[str, str | None]) -> None:
        """Follow one row, which is a time and the JSON of a step, ``None`` to undo, or that of ``"redo"``."""
        _, text = row
        if text is None:
            self._to_redo.append(self._made(self._to_undo.pop()))
        elif text == '"redo"':
            self._to_undo.append(self._made(self._to_redo.pop()))
        else:
            self._to_undo.append(self._made(self._in_present_terms(text)))
            self._to_redo.clear()
        self.rows, self.latest_row, self.state.version = self.rows + 1, row, self.state.version + 1
        last, undone = (some[-1] if some else Step("", {}) for some in (self._to_undo, self._to_redo))
        self.state.last, self.state.undone = last.summary, undone.summary
        self.state.undone_keys = tuple(undone.changes.get("labels", ()))

    def _made(self, step: Step) -> Step:
        return Step(step.summary, self.state.apply(step.changes))

    def _in_present_terms(self, text: str) -> Step:
        summary, changes = json.loads(KEY.sub(lambda key: self.restated.get(key[0], key[0]), text))
        if "audit" in changes:
            changes["audit"] |= self.restated.get(changes["audit"].get("basis"), {})
        return Step(summary, changes)
