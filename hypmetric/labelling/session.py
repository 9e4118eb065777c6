"""``LabellingSession``: what the page of ``hypmetric label`` does, from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from hypmetric.encoders.settings import Precision
from hypmetric.errors import require
from hypmetric.files.decisions import NO_CLASS
from hypmetric.images.identity import photo_keys
from hypmetric.labelling import exports, steps
from hypmetric.labelling.audit import AUDITED, Audit
from hypmetric.labelling.opening import open_project, photos_to_label, project_folder
from hypmetric.labelling.progress import TARGET, Progress, progress_of
from hypmetric.labelling.setup import Setup
from hypmetric.labelling.starting import start
from hypmetric.readers.class_lists import ClassList, described_classes
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.runtime import limits
from hypmetric.runtime.devices import choose_device

FilePath = str | os.PathLike[str]


def _paths(given: FilePath | Iterable[FilePath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _require_count(count: int) -> None:
    require(isinstance(count, Integral) and count > 0, f"The count must be a whole number from 1, not {count!r}.")


class LabellingSession:
    """Labels a folder of photos with the fewest questions. Every decision is on disk when its call returns.

    Making a session encodes the photos. It returns absolute paths, and takes any path to the same picture.
    The project remembers the arguments from ``group_level`` on, but for the device, so give only what is to change.

    Args:
        photos: The folder to label, or several folders and files.
        project: The project's folder, which is made if need be. By default it is ``NAME.labels`` beside the photos.
        support: Class folders or manifests whose labels the project takes over.
        group_level: The level of the photos' or those folders that names stations or days, as for ``--group_level``.
        classes: Class names, which make the first guesses, as for ``FewShotClassifier``.
        encoder: A timm or Hugging Face model, several joined, or your own network. By default, that of ``classify``.
        image_size: The encoder's input size. By default, its own.
        image_fit: How a photo becomes square: ``squash``, which is the default, ``pad`` or ``crop``.
        precision: The encoder's arithmetic: ``auto``, which is the default, ``float32`` or ``bfloat16``.
        device: Where photos are encoded: cpu, cuda or mps. By default a GPU if there is one.
        random_state: Seed of the classifier's folds and of the audits. By default 0.
    """

    def __init__(
        self,
        photos: FilePath | Sequence[FilePath],
        project: FilePath | None = None,
        *,
        support: FilePath | Sequence[FilePath] = (),
        group_level: int | None = None,
        classes: ClassList | None = None,
        encoder: str | nn.Module | None = None,
        image_size: int | None = None,
        image_fit: Literal["crop", "squash", "pad"] | None = None,
        precision: Precision | None = None,
        device: str | torch.device | None = None,
        random_state: int | None = None,
    ) -> None:
        limits.require_seed("random_state", random_state or 0)
        roots, chosen = [path.absolute() for path in _paths(photos)], choose_device(device)
        folder = None if project is None else Path(project).absolute()
        paths = photos_to_label(roots, folder)
        seed = None if random_state is None else int(random_state)
        given = Setup(encoder, image_size, image_fit, seed, described=described_classes(classes), precision=precision)
        columns = LayoutFlags(group_level=group_level)
        self._project = open_project(project_folder(roots, folder))
        self._workspace = start(roots, paths, self._project, _paths(support), columns, given, chosen)
        self._workspace.read_all()

    def _keys(self, paths: Iterable[FilePath]) -> list[str]:
        """Return the key of the picture that each file holds now."""
        files = list(map(Path, paths))
        keys = photo_keys(files)
        for path, key in zip(files, keys, strict=True):
            remedy = "Start a new session to see new ones."
            require(key in self._workspace.album.rows, f"{path} is not among the session's readable photos. {remedy}")
        return keys

    def _files(self, keys: Iterable[str]) -> list[Path]:
        return [self._workspace.album.files[key] for key in keys]

    @property
    def classes(self) -> list[str]:
        """The classes in order, including those that have no photo."""
        return sorted(self._project.decisions().classes)

    @property
    def labels(self) -> dict[Path, str]:
        """The label that a person has given each file. It is ``""`` for a photo of no class."""
        self._workspace.refresh()
        labels = self._project.decisions().labels
        return {path: labels[key] for path, key in self._workspace.album.keys.items() if key in labels}

    def suggest(self, count: int = 12) -> list[Path]:
        """Return the photos to label next, the most useful first. There are fewer if fewer are left."""
        _require_count(count)
        self._workspace.refresh()
        return self._files(self._workspace.suggest(count))

    def label(self, labels: Mapping[FilePath, str | None]) -> None:
        """Give photos their classes, as one step. A new name makes a class, and ``None`` removes a label."""
        by_key: dict[str, str | None] = {}
        for (path, name), key in zip(labels.items(), self._keys(labels), strict=True):
            text = None if name is None else steps.class_name(name)
            same = by_key.setdefault(key, text) == text
            require(same, f"{path} is identical to another of these photos, which gets another label. Give both one.")
        if by_key:
            self._workspace.label(by_key)

    def mark_no_class(self, photos: FilePath | Iterable[FilePath]) -> None:
        """Say that photos belong to no class. They count as checked, and the classifier does not learn from them."""
        keys = self._keys(_paths(photos))
        if keys:
            self._workspace.label(dict.fromkeys(keys, NO_CLASS))

    def add_class(self, name: str) -> None:
        """Make a class that has no photo yet."""
        self._project.record(lambda now: steps.adding_class(now, steps.class_name(name)))

    def rename_class(self, name: str, new: str) -> None:
        """Give a class a name that no class has."""
        self._project.record(lambda now: steps.renaming(now, steps.class_name(name), steps.class_name(new)))

    def merge_classes(self, name: str, into: str) -> None:
        """Move all photos of the class ``name`` into another, and delete it."""
        self._project.record(lambda now: steps.merging(now, steps.class_name(name), steps.class_name(into)))

    def delete_class(self, name: str) -> None:
        """Delete a class. Its photos lose their label."""
        self._project.record(lambda now: steps.deleting(now, steps.class_name(name)))

    def undo(self) -> None:
        """Take back the project's latest step, even one from an earlier session."""
        self._project.record(lambda _: "undo")

    def redo(self) -> None:
        """Take back the latest undoing, unless another step has followed it."""
        self._project.record(lambda _: "redo")

    def audit(self, count: int = AUDITED) -> list[Path]:
        """Draw unchecked photos at random, and return all that the audit still needs a label for.

        If the audit has unanswered photos, those are returned, and no more are drawn.
        """
        _require_count(count)
        self._workspace.refresh()
        unanswered = self._workspace.unanswered
        return self._files(unanswered(self._project.decisions()) or unanswered(self._workspace.draw(count)))

    def _progress(self, target: float) -> Progress:
        return progress_of(self._workspace, self._workspace.finish()[0], target)

    def accuracy(self) -> Audit | None:
        """Return the whole folder's ``accuracy`` and ``interval``, from 0 to 1.

        It is ``None`` until every photo of an audit has its label, and again once any other label changes.
        """
        progress = self._progress(TARGET)
        return progress.found if progress.is_current else None

    def to_check(self, target: float = TARGET) -> int | None:
        """Return about how many of the least certain photos must be checked to reach the ``target`` accuracy.

        After an audit it falls as those are checked. Without one it rests on the classifier's own probabilities, and
        is ``None`` if there is no classifier.
        """
        return self._progress(target).to_check

    def photos_to_check(self, target: float = TARGET) -> list[Path]:
        """Return the photos that the last audit still asks to be checked before the next one."""
        return self._files(self._progress(target).asked)

    def is_done(self, target: float = TARGET) -> bool:
        """Return whether an audit of the present labels asks for no more checking, or every photo is checked."""
        return self._progress(target).next == "done"

    def table(self) -> list[dict[str, str]]:
        """Return a row for each file, with the columns of ``hypmetric classify``. The cells are text."""
        header, *rows = exports.result(self._workspace).rows()
        return [dict(zip(header, row, strict=True)) for row in rows]

    def export(
        self, kind: Literal["table", "folders", "classifier", "label_studio"], path: FilePath | None = None
    ) -> Path:
        """Write one export, by default into the project's ``export`` folder, and return its path."""
        return exports.export(self._workspace, kind, None if path is None else Path(path))[0]
