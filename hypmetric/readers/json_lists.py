"""Reading JSON: a record for each example, or one object in the layout of a tool of this field.

A layout is a function that takes the object and its file. It returns the columns of a table, or ``None`` if the object
is not its own. To support another, write one such function and enter it in ``LAYOUTS``.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from hypmetric.errors import InputError, listing, reading, require
from hypmetric.files.paths import is_folder
from hypmetric.files.text import read_text
from hypmetric.images.folders import find_images
from hypmetric.readers.column_names import SPLIT_NAMES
from hypmetric.runtime import limits

Columns = dict[str, list[Any]]
AS_A_TABLE = "Give a CSV file with the columns path and label, or a JSON list of such objects."
FROM_LABEL_STUDIO = "Export the project as CSV or JSON-MIN, and name the column of its choices with --label_column."
FROM_FIFTYONE = "Export the data set with dataset_type=fo.types.ImageClassificationDirectoryTree, and give that folder."


class Parsed(NamedTuple):
    """A file's columns, and the line of each row if it has lines. With no columns, ``problem`` says why."""

    columns: Columns
    lines: list[int] | None = None
    problem: str = ""


def _closer_look(content: dict[str, Any], path: Path) -> Columns | None:
    """Read CloserLookFewShot's ``base.json``, ``val.json`` or ``novel.json``."""
    if not {"image_names", "image_labels", "label_names"} <= content.keys():
        return None
    names, numbers = content["label_names"], content["image_labels"]
    first = min(numbers) if max(numbers, default=0) >= len(names) else 0  # Some lists go on counting from another's.
    return {"path": content["image_names"], "label": [names[number - first] for number in numbers]}


def _easyfsl(content: dict[str, Any], path: Path) -> Columns | None:
    """Read easyfsl's specification of a split. Its folders start from where the authors' program ran."""
    if not {"class_names", "class_roots"} <= content.keys():
        return None
    columns: Columns = {"path": [], "label": []}
    for name, root in zip(content["class_names"], content["class_roots"], strict=True):
        parts = PurePosixPath(root.replace("\\", "/")).parts
        endings = [home.joinpath(*parts[at:]) for home in (path.parent, path.parent / "..") for at in range(len(parts))]
        folder = next(filter(is_folder, [*endings, Path(root)]), None)
        images = list(find_images(folder)) if folder else []
        require(bool(images), f"{path} lists the folder {root}, and no images are found there. Correct its path.")
        columns["path"] += [os.path.relpath(image, path.parent) for image in images]
        columns["label"] += [name] * len(images)
    return columns


def _coop(content: dict[str, Any], path: Path) -> Columns | None:
    """Read CoOp's ``split_zhou_*.json``, in which each split is a list of ``[path, number, name]``."""
    if not content.keys() <= SPLIT_NAMES.keys() or not all(isinstance(rows, list) for rows in content.values()):
        return None
    rows = [(split, row) for split, some in content.items() for row in some]
    if not rows or not all(isinstance(row, list) and len(row) == 3 for _, row in rows):
        return None
    return {"path": [row[0] for _, row in rows], "label": [row[2] for _, row in rows], "split": [s for s, _ in rows]}


def _fiftyone(content: dict[str, Any], path: Path) -> Columns | None:
    """Read FiftyOne's ``labels.json``, which gives each file's stem a class or a class's number."""
    labels = content.get("labels")
    if not isinstance(labels, dict) or not all(map(_is_plain, labels.values())):
        return None
    classes = content.get("classes")
    names = [classes[label] if classes and isinstance(label, int) else label for label in labels.values()]
    return {"path": list(labels), "label": names}


LAYOUTS: tuple[Callable[[dict[str, Any], Path], Columns | None], ...] = (_closer_look, _easyfsl, _coop, _fiftyone)


def _is_plain(value: object) -> bool:
    return not isinstance(value, dict | list)


def _values(path: Path, text: str) -> dict[int, Any]:
    """Return the file's JSON values, by the line on which each starts. JSON Lines has many."""
    decoder, values, line, position = json.JSONDecoder(), dict[int, Any](), 1, 0
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            faulty = line if values else error.lineno  # A broken line of JSON Lines shows only on the next.
            raise InputError(f"Line {faulty} of {path} is not JSON: {error.msg}. Mend it.") from error
        require(line not in values, f"Line {line} of {path} holds several JSON values. Give each a line.")
        values[line] = value
        line += text.count("\n", start, position)
    return values


def read_json(path: Path, encoding: str | None) -> Parsed:
    """Load JSON Lines, a JSON list of objects, or one object in one of the ``LAYOUTS``."""
    values = _values(path, read_text(path, encoding))
    rows, lines = list(values.values()), list(values) or None
    if len(rows) == 1 and isinstance(rows[0], list):
        rows, lines = rows[0], None
    elif len(rows) == 1 and isinstance(rows[0], dict) and path.suffix.lower() == ".json":
        with reading(path, "Check that its lists belong together."):
            columns = next(filter(None, (layout(rows[0], path) for layout in LAYOUTS)), {})
        if not columns and isinstance(rows[0].get("samples"), list):
            return Parsed({}, None, f"{path} is FiftyOne's own format, which is not read. {FROM_FIFTYONE}")
        keys = listing(f"'{key}'" for key in rows[0])
        return Parsed(
            columns, None, f"{path} is one JSON object, with {keys}, in a layout that is not read. {AS_A_TABLE}"
        )
    if not rows or not all(isinstance(row, dict) for row in rows):
        return Parsed({}, None, f"{path} does not hold one JSON object for each example. {AS_A_TABLE}")
    if all(isinstance(row.get("data"), dict) and {"annotations", "predictions"} & row.keys() for row in rows):
        return Parsed({}, None, f"{path} holds Label Studio's tasks, which are not read. {FROM_LABEL_STUDIO}")
    names = dict.fromkeys(name for row in rows for name in row)
    limits.require_within(len(rows) * len(names), limits.TABLE_CELLS, path, "cells")
    return Parsed({name: [row.get(name) for row in rows] for name in names}, lines)
