"""Telling which class of one set of folders is which of another.

Each set calls a class by its folder's name, or by its path where that name stands twice. So ``dog/black`` may be
``black`` in one set and ``dog/black`` in the next, while ``cat/black`` is ``black`` in a third.
"""

from collections.abc import Iterable

from hypmetric.console import log
from hypmetric.files.folders import LabelledFile
from hypmetric.predictor.tree import class_path

Classes = dict[str, tuple[str, ...]]  # Name → the groups above it.


def _in_two_places(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Sets may start at different depths of one tree, so only the innermost groups are compared."""
    return any(a != b for a, b in zip(reversed(one), reversed(other), strict=False))


def aligned(files: Iterable[LabelledFile], known: Classes, may_be_new: bool) -> list[LabelledFile]:
    """The files under the names of the ``known`` classes that they belong to.

    A known name under other parents is a new class if ``may_be_new``, and otherwise the known class, moved.
    """
    by_path, files = {class_path(above, name): name for name, above in known.items()}, list(files)
    names = {}
    for label, above in dict.fromkeys((file.label, file.groups) for file in files):
        path = class_path(above, label)
        names[label, above] = by_path.get(path, label)
        if path not in by_path and _in_two_places(known.get(label, ()), above):
            names[label, above] = path if may_be_new else label
            verdict = "another class than" if may_be_new else "the class"
            log.warning("%s is taken to be %s %s.", path, verdict, class_path(known[label], label))
    return [file._replace(label=names[file.label, file.groups]) for file in files]
