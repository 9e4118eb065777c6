"""Matching the class names of one set of labelled photos with those of another.

Each set calls a class by its folder's name, or by its path if that name occurs twice. So ``dog/black`` may be called
``black`` in one set and ``dog/black`` in the next, while ``cat/black`` is called ``black`` in a third.
"""

from collections.abc import Iterable, Sequence

from hypmetric.errors import listing, require
from hypmetric.files.spreadsheet import as_spreadsheets_save
from hypmetric.images.folders import LabelledFile
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.tree import class_path
from hypmetric.runtime.console import log

Classes = dict[str, tuple[str, ...]]  # A class's name → the nodes above it in the class tree, outermost first.


def classes_of(predictor: Predictor) -> Classes:
    """Return the classifier's classes with the nodes above them. Labels that are numbers are given as text."""
    return dict(zip(map(str, predictor.classes), predictor.tree.parents, strict=True))


def _in_two_places(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Return whether two lists of groups disagree, from the innermost out. Sets may start at different depths."""
    return any(a != b for a, b in zip(reversed(one), reversed(other), strict=False))


def aligned(files: Sequence[LabelledFile], known: Classes, may_be_new: bool) -> list[LabelledFile]:
    """Return the files, each labelled with the name of the ``known`` class that it belongs to.

    A known name under other groups starts a new class if ``may_be_new``. Otherwise it is taken to be the known class.
    """
    by_path = {class_path(above, name): name for name, above in known.items()}
    names = {}
    for label, above in dict.fromkeys((file.label, file.ancestors) for file in files):
        path = class_path(above, label)
        names[label, above] = by_path.get(path, label)
        if path not in by_path and _in_two_places(known.get(label, ()), above):
            names[label, above] = path if may_be_new else label
            relation = "another class than" if may_be_new else "the class"
            log.warning("%s is taken to be %s %s.", path, relation, class_path(known[label], label))
    return [file._replace(label=names[file.label, file.ancestors]) for file in files]


def respelt(files: Sequence[LabelledFile], known: Iterable[str]) -> list[LabelledFile]:
    """Return a table's files, with the ``known`` names restored where a spreadsheet has saved them as numbers.

    For example, the label ``1`` becomes ``001`` if that is a known class.
    """
    spellings: dict[object, set[str]] = {}
    for name in known:
        spellings.setdefault(as_spreadsheets_save(name), set()).add(name)
    names = {}
    for label in dict.fromkeys(file.label for file in files):
        meant = sorted(spellings.get(as_spreadsheets_save(label), ()))
        if label in meant and len(meant) > 1 and label == min(meant, key=len):
            others = listing(set(meant) - {label})
            log.warning("%s is a class, but is also what a spreadsheet makes of %s. Check those rows.", label, others)
        elif meant and label not in meant:
            remedy = "Format the column as text, and write the name in full."
            require(len(meant) == 1, f"The label {label} could be the class {' or '.join(meant)}. {remedy}")
            log.warning("The label %s is taken to be the class %s, as a spreadsheet saves it.", label, meant[0])
            names[label] = meant[0]
    return [file._replace(label=names.get(file.label, file.label)) for file in files]
