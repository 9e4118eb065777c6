"""``LabellingSession``: what the page of ``hypmetric label`` does, from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from hypmetric.encoders.join_names import PHOTO_ENCODER, PHOTO_FIT
from hypmetric.encoders.request import photo_encoder
from hypmetric.errors import InputError, require
from hypmetric.files.decisions import NO_CLASS
from hypmetric.labelling import exports, steps
from hypmetric.labelling.audit import AUDITED, Audit
from hypmetric.labelling.opening import open_project, photos_to_label, take_classes, take_examples
from hypmetric.labelling.workspace import Workspace
from hypmetric.readers.class_lists import ClassList, described_classes
from hypmetric.readers.column_names import Wanted
from hypmetric.runtime import limits
from hypmetric.runtime.devices import choose_device

FilePath = str | os.PathLike[str]


def _paths(given: FilePath | Iterable[FilePath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _require_count(count: int) -> None:
    require(isinstance(count, Integral) and count > 0, f"The count must be a whole number from 1, not {count!r}.")


class LabellingSession:
    """Labels a folder of photos with the fewest questions. Every decision is on disk when its call returns.

    Making a session encodes the photos. Paths that it returns are absolute, and it takes any path to the same file.

    Args:
        photos: The folder to label, or several folders and files.
        project: The project's folder, which is made if need be. By default it is ``NAME.labels`` beside the photos.
        support: Class folders or manifests whose labels the project takes over.
        group_level: The level of those folders that names stations or days, as for ``--group_level``.
        classes: Class names, which make the first guesses, as for ``FewShotClassifier``.
        encoder: A timm or Hugging Face model, several joined, or your own network.
        image_size: The encoder's input size. By default, its own.
        image_fit: How a photo becomes square: ``squash``, ``pad`` or ``crop``.
        device: Where photos are encoded: cpu, cuda or mps. By default a GPU if there is one.
        random_state: Seed of the classifier's folds and of the audits.
    """

    def __init__(
        self,
        photos: FilePath | Sequence[FilePath],
        project: FilePath | None = None,
        *,
        support: FilePath | Sequence[FilePath] = (),
        group_level: int | None = None,
        classes: ClassList | None = None,
        encoder: str | nn.Module = PHOTO_ENCODER,
        image_size: int | None = None,
        image_fit: Literal["crop", "squash", "pad"] = PHOTO_FIT,
        device: str | torch.device | None = None,
        random_state: int = 0,
    ) -> None:
        limits.require_seed("random_state", random_state)
        roots, chosen = [path.absolute() for path in _paths(photos)], choose_device(device)
        folder = None if project is None else Path(project).absolute()
        paths = photos_to_label(roots, folder)
        described = described_classes(classes)
        network = photo_encoder(encoder, image_size, image_fit, for_names=bool(described))
        self._project = open_project(roots, folder)
        take_examples(self._project, _paths(support), Wanted(group_level=group_level))
        named = take_classes(self._project, described)
        self._workspace = Workspace(self._project, roots, paths, network, chosen, random_state, named)
        self._workspace.read_all()

    @cached_property
    def _keys(self) -> dict[Path, str]:
        return {path.resolve(): key for path, key in self._workspace.album.keys.items()}

    def _key(self, path: FilePath) -> str:
        if (key := self._keys.get(Path(path).resolve())) not in self._workspace.album.rows or key is None:
            raise InputError(f"{path} is not among the session's readable photos. Start a new session to see new ones.")
        return key

    def _files(self, keys: Iterable[str]) -> list[Path]:
        return [self._workspace.album.files[key] for key in keys]

    @property
    def classes(self) -> list[str]:
        """The classes in order, including those that have no photo."""
        return sorted(self._project.decisions().classes)

    @property
    def labels(self) -> dict[Path, str]:
        """The label that a person has given each file. It is ``""`` for a photo of no class."""
        labels = self._project.decisions().labels
        return {path: labels[key] for path, key in self._workspace.album.keys.items() if key in labels}

    def suggest(self, count: int = 12) -> list[Path]:
        """Return the photos to label next, the most useful first. There are fewer if fewer are left."""
        _require_count(count)
        return self._files(self._workspace.suggest(count))

    def label(self, labels: Mapping[FilePath, str | None]) -> None:
        """Give photos their classes, as one step. A new name makes a class, and ``None`` removes a label."""
        by_key: dict[str, str | None] = {}
        for path, name in labels.items():
            text = None if name is None else steps.class_name(name)
            same = by_key.setdefault(self._key(path), text) == text
            require(same, f"{path} is identical to another of these photos, which gets another label. Give both one.")
        if by_key:
            self._workspace.label(by_key)

    def mark_no_class(self, photos: FilePath | Iterable[FilePath]) -> None:
        """Say that photos belong to no class. They count as checked, and the classifier does not learn from them."""
        if keys := list(map(self._key, _paths(photos))):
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
        self._project.record(lambda _: None)

    def audit(self, count: int = AUDITED) -> list[Path]:
        """Draw unchecked photos at random, and return all that the audit still needs a label for.

        If the audit has unanswered photos, those are returned, and no more are drawn.
        """
        _require_count(count)
        decisions = self._project.decisions()
        if decisions.labels.keys() >= set(self._workspace.drawn(decisions)):
            decisions = self._workspace.draw(count)
        return self._files(key for key in self._workspace.drawn(decisions) if key not in decisions.labels)

    def accuracy(self) -> Audit | None:
        """Return the whole folder's ``accuracy`` and ``interval``, from 0 to 1.

        It is ``None`` until every photo of an audit has its label, and again once any other label changes.
        """
        return self._workspace.audited(self._workspace.finish()[0])

    def to_check(self, target: float = 0.95) -> int | None:
        """Return about how many of the least certain photos must be checked to reach the ``target`` accuracy.

        Without an audit this rests on the classifier's own probabilities. It is ``None`` if there is no classifier.
        """
        decisions = self._workspace.finish()[0]
        return self._workspace.to_check(decisions, target, self._workspace.audited(decisions))

    def table(self) -> list[dict[str, str]]:
        """Return a row for each file, with the columns of ``hypmetric classify``. The cells are text."""
        header, *rows = exports.result(self._workspace).rows()
        return [dict(zip(header, row, strict=True)) for row in rows]

    def export(
        self, kind: Literal["table", "folders", "classifier", "label_studio"], path: FilePath | None = None
    ) -> Path:
        """Write one export, by default into the project's ``export`` folder, and return its path."""
        return exports.export(self._workspace, kind, None if path is None else Path(path))[0]
