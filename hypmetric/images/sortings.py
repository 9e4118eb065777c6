"""Recognising photos that still lie where ``classify --sort`` put them, so that their labels count as guesses."""

from functools import cache
from pathlib import Path
from typing import Any

from hypmetric.errors import require
from hypmetric.files.outputs import read_record
from hypmetric.files.paths import is_folder
from hypmetric.images.folders import SET_APART, LabelledFile, clean_name
from hypmetric.images.identity import both_keys


def without_guesses_as_labels(files: list[LabelledFile], root: Path) -> list[LabelledFile]:
    """Mark the files whose folder is only a guess of ``classify --sort`` as unchecked."""

    @cache
    def sorting_around(folder: Path) -> tuple[Path, dict[str, Any] | None] | None:
        """Return the sorted folder that holds ``folder`` and its record of each photo, or ``None``.

        A sorting of format 2 has no record, and is recognised by the folders that it set apart.
        """
        whole = read_record(folder)
        require(not whole.get("unfinished"), f"The sorting into {folder} was interrupted. Sort into it again.")
        record = whole.get("sorted")
        if record or (folder.is_relative_to(top) and _sets_apart(folder)):
            return folder, record
        return sorting_around(folder.parent) if folder != folder.parent else None

    def is_guess(file: LabelledFile) -> bool:
        home = top / file.path.parent.relative_to(root)
        sorting = sorting_around(home)
        if sorting is None:
            return False
        start, record = sorting
        if record is None:
            return True
        put = next(filter(None, map(record.get, both_keys(file.path))), None)
        if not put or not put["guess"]:
            return False
        renamed = not put["folder"].startswith(SET_APART) and not (start / put["folder"]).exists()
        return renamed or clean_name(home.relative_to(start).as_posix()) == put["folder"]

    top = root.resolve()
    return [file._replace(unchecked=is_guess(file)) for file in files]


def _sets_apart(folder: Path) -> bool:
    return any(is_folder(folder / name) for name in SET_APART)
