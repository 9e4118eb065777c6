"""What a person has decided about photos, and the steps that change it.

The decisions are a few dictionaries. A step lists the entries that it sets, and ``None`` removes an entry. So every
step, from one label to the merging of two classes, is stored, replayed and undone in the same way.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

NO_CLASS = ""  # The label of a photo that belongs to no class.

Changes = dict[str, dict[str, Any]]  # A field of `Decisions` → the entries to set in it.


class Step(NamedTuple):
    """One thing that a person did, and would undo as a whole. ``summary`` says it in words."""

    summary: str
    changes: Changes


@dataclass
class Decisions:
    """The result of all steps so far. A photo's key is the hash of its content.

    Attributes:
        labels: A photo's key → its class, or ``NO_CLASS``.
        classes: A class → the groups above it in the class tree, outermost first. A class may have no photo.
        confirmed: The photos whose label was given a second time, which clears them of suspicion.
        handled: The photos that have ever had a label. No set of examples changes those.
        renamed: A former name of a class → the class that it has become.
        groups: A photo's key → the station, patient or day that its examples' folders or table gave it.
        audit: The latest audit's ``drawn`` photos, and the ``basis`` that tells whether it still holds.
        last: The summary of the step that would be undone next, or ``""``.
        version: The number of rows in the log. It grows with every step, and with every undoing.
    """

    labels: dict[str, str] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    confirmed: dict[str, bool] = field(default_factory=dict)
    handled: dict[str, bool] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    audit: dict[str, Any] = field(default_factory=dict)
    last: str = ""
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
