"""The steps that a person can take in a project. Each function checks one against the decisions so far."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from hypmetric.errors import InputError, listing, require, suggestion
from hypmetric.files.decisions import Changes, Decisions, Step
from hypmetric.files.text import printable
from hypmetric.images.folders import LabelledFile, clean_name
from hypmetric.readers.spellings import spelling_key
from hypmetric.readers.split_folders import NO_LABEL

LONGEST_NAME = 200


def class_name(name: object) -> str:
    """Return a class's name as the log keeps it. A whole number becomes its digits."""
    if not isinstance(name, str | Integral):
        raise InputError(f"A class's name must be text, not {name!r}.")
    text = clean_name(str(name))
    require(0 < len(text) <= LONGEST_NAME, f"A class's name needs from 1 to {LONGEST_NAME} characters.")
    return text


def _require_new_name(name: str) -> None:
    """Refuse a name that an export could not hold, or that would come back from one as something else."""
    require(printable(name) == name, f"A class's name cannot hold control characters, as {name!a} does.")
    is_reserved = NO_LABEL.fullmatch(name) or spelling_key(name) == "noclass"
    remedy = "Mark photos as of no class, or choose another name."
    require(not is_reserved, f"'{name}' stands for the lack of a class. {remedy}")


def _require_free(decisions: Decisions, name: str, but: str | None = None) -> None:
    """Refuse a name that a class has already, in any case."""
    _require_new_name(name)
    for other in decisions.classes:
        is_taken = other == name or (other.casefold() == name.casefold() and other != but)
        require(not is_taken, f"There is a class '{other}' already. Merge the two, or choose another name.")


def photos_in_words(count: int) -> str:
    """Return a count of photos, such as "1 photo"."""
    return f"{count:,} photo" + ("s" if count != 1 else "")


def _require_class(decisions: Decisions, name: str) -> None:
    require(name in decisions.classes, f"There is no class '{name}'.{suggestion(name, decisions.classes)}")


def _members(decisions: Decisions, name: str) -> list[str]:
    _require_class(decisions, name)
    return [key for key, label in decisions.labels.items() if label == name]


def _succession(decisions: Decisions, name: str, successor: str | None) -> dict[str, str | None]:
    """Return the changes by which a class's name, and its former names, come to stand for its successor."""
    return dict.fromkeys([name, *(old for old, new in decisions.renamed.items() if new == name)], successor)


def _audit_after(decisions: Decisions, name: str, successor: str) -> dict[str, Any]:
    """Return the changes by which the audit's guesses follow a class to its new name."""
    if "guesses" not in decisions.audit:
        return {}
    return {"guesses": [successor if guess == name else guess for guess in decisions.audit["guesses"]], "renamed": True}


def labelling(decisions: Decisions, labels: Mapping[str, str | None], names: Mapping[str, str] = {}) -> Step:
    """Give photos a class, ``NO_CLASS``, or ``None`` to remove their label. A new name makes a class.

    ``names`` says what the summary may call a photo.
    """
    given = set(labels.values())
    new: dict[str, list[str]] = {name: [] for name in given if name and name not in decisions.classes}
    again = {key: True if label and decisions.labels.get(key) == label else None for key, label in labels.items()}
    confirmed = {key: mark for key, mark in again.items() if mark or key in decisions.confirmed}
    handled = dict.fromkeys(labels.keys() - decisions.handled.keys(), True)
    photos = (names.get(*labels) if len(labels) == 1 else None) or photos_in_words(len(labels))
    if given == {None}:
        summary = f"Remove the label of {photos}"
    else:
        summary = f"Label {photos}" + (f" as {given.pop() or 'no class'}" if len(given) == 1 else "")
    return Step(summary, {"labels": dict(labels), "classes": new, "confirmed": confirmed, "handled": handled})


def labelling_by_hand(decisions: Decisions, labels: Mapping[str, str | None], names: Mapping[str, str]) -> Step:
    """Do the same for a person, who may have typed the name of a new class."""
    for name in set(labels.values()) - decisions.classes.keys():
        if name:
            _require_new_name(name)
    return labelling(decisions, labels, names)


def adding_class(decisions: Decisions, name: str) -> Step:
    """Make a class that has no photo yet."""
    _require_free(decisions, name)
    return Step(f"Make the class {name}", {"classes": {name: []}})


def adding_classes(decisions: Decisions, names: list[str]) -> Step:
    """Make those of the classes that do not exist."""
    new: dict[str, list[str]] = {name: [] for name in names if name not in decisions.classes}
    for name in new:
        _require_new_name(name)
    return Step(f"Make the classes {listing(new, 3)}", {"classes": new})


def renaming(decisions: Decisions, name: str, new: str) -> Step:
    """Give a class another name, which no class has."""
    labels = dict.fromkeys(_members(decisions, name), new)
    _require_free(decisions, new, but=name)
    classes, renamed = {name: None, new: decisions.classes[name]}, _succession(decisions, name, new)
    changes: Changes = {"labels": labels, "classes": classes, "renamed": renamed}
    return Step(f"Rename {name} to {new}", changes | {"audit": _audit_after(decisions, name, new)})


def merging(decisions: Decisions, name: str, into: str) -> Step:
    """Move all photos of a class into another, and delete the first."""
    labels = dict.fromkeys(_members(decisions, name), into)
    _require_class(decisions, into)
    require(name != into, f"Name another class to merge {name} into.")
    changes: Changes = {"labels": labels, "classes": {name: None}, "renamed": _succession(decisions, name, into)}
    return Step(f"Merge {name} into {into}", changes | {"audit": _audit_after(decisions, name, into)})


def deleting(decisions: Decisions, name: str) -> Step:
    """Delete a class. Its photos have no label afterwards."""
    step = labelling(decisions, dict.fromkeys(_members(decisions, name)))
    step.changes.update(classes={name: None}, renamed=_succession(decisions, name, None))
    return Step(f"Delete the class {name}", step.changes)


def present_name(decisions: Decisions, name: str) -> str:
    """Return the name that a class has now, if it has been renamed or merged."""
    return name if name in decisions.classes else decisions.renamed.get(name, name)


def taking(decisions: Decisions, examples: Mapping[str, LabelledFile]) -> Step:
    """Take over the labels of those examples that the project has never had a label for.

    So the same examples can be given at every start, and never overrule what was decided about them in the project.
    """
    fresh = {key: file for key, file in examples.items() if key not in decisions.handled}
    changes = labelling(decisions, {key: present_name(decisions, file.label) for key, file in fresh.items()}).changes
    changes["classes"] |= {
        file.label: list(file.ancestors) for file in fresh.values() if file.label in changes["classes"]
    }
    return Step(f"Take the labels of {photos_in_words(len(fresh))} from the examples", changes)
