"""Opening a project on a folder of photos, and writing into it the classes and examples that a command names."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hypmetric.errors import require
from hypmetric.files import destinations
from hypmetric.files.decisions import NO_CLASS
from hypmetric.files.project import Project, is_project, start_project
from hypmetric.images.folders import UNCHECKED, LabelledFile, clean_name
from hypmetric.images.identity import photo_key
from hypmetric.labelling import audit, steps
from hypmetric.predictor import gathering
from hypmetric.readers.projects import GROUPS
from hypmetric.readers.spellings import spelt_as
from hypmetric.runtime.console import log


def photos_to_label(roots: Sequence[Path], project: Path | None) -> list[Path]:
    """List the photos, with absolute paths. A project may lie among them, and its sorted copies are left out."""
    paths = [path.absolute() for path in gathering.loose_photos(roots, "to label")]
    if project is not None:
        home = project.resolve()
        inside = {folder for folder in {path.parent for path in paths} if folder.resolve().is_relative_to(home)}
        paths = [path for path in paths if path.parent not in inside]
    require(bool(paths), "Name photos to label that lie outside the project's own folder.")
    return paths


def project_folder(photos: Sequence[Path], given: Path | None) -> Path:
    """Return the project's folder. By default it lies beside the photos' folder, as ``NAME.labels``."""
    if given is not None:
        return given
    require(len(photos) == 1 and photos[0].is_dir(), "Name a project, since the photos are not one folder.")
    return Path(os.path.normpath(photos[0].absolute()) + ".labels")


def open_project(folder: Path) -> Project:
    """Open a project for writing, or start it."""
    destinations.require_writable_folder("the project", folder)
    destinations.require_outside_results(folder / "export", "the project")
    log.info("%s the project %s.", "Opening" if is_project(folder) else "Starting", folder)
    start_project(folder)
    project = Project(folder)
    project.upgrade()
    return project


def take_examples(project: Project, roots: Sequence[Path], sources: Sequence[gathering.LabelledPhotos]) -> None:
    """Write the labels of class folders or manifests into the project, apart from any that may be a model's guess."""
    known = {name: tuple(above) for name, above in project.decisions().classes.items()}
    examples: dict[str, LabelledFile] = {}
    for source, files in zip(sources, gathering.named_alike(sources, known), strict=True):
        unchecked = sum(file.unchecked for file in files)
        if unchecked:
            log.warning("%d examples are left out. %s", unchecked, UNCHECKED)
        given: dict[str, LabelledFile] = {}
        for file in (file for file in files if not file.unchecked):
            require(os.access(file.path, os.R_OK), f"Cannot read {file.path}. Replace or remove the image.")
            first = given.setdefault(photo_key(file.path), file)
            require(
                first.label == file.label, f"{first.path} and {file.path} are one photo with two labels. Remove one."
            )
        examples = {key: file for key, file in examples.items() if key not in source.withdrawn} | given
        examples |= {key: LabelledFile(Path(), NO_CLASS) for key, one in source.withdrawn.items() if one.no_class}
    decisions = project.decisions()
    if examples.keys() - decisions.handled.keys():
        is_under_way = not decisions.labels.keys() >= set(audit.standing(decisions))
        decisions = project.record(lambda now: steps.taking(now, examples))
        log.info("%s.", decisions.last)
        if is_under_way and not audit.standing(decisions):
            log.warning("The new examples have ended the audit that was under way. Undo brings it back.")
    groups = {key: file.group for key, file in examples.items() if file.group}
    if groups:
        project.set_note(GROUPS, (project.note(GROUPS) or {}) | groups)
    said: dict[str, str | None] = {key: None for source in sources for key in source.withdrawn}
    said |= {key: steps.present_name(decisions, file.label) for key, file in examples.items()}
    differing = sum(decisions.labels.get(key) != label for key, label in said.items())
    if differing:
        log.warning("The project has decided otherwise on %d of the examples, and its decisions stand.", differing)
    paths = {key: file.path for key, file in examples.items() if file.label != NO_CLASS}
    project.note_places(paths, [root for root in roots if root.is_dir() and not is_project(root)])


def take_classes(project: Project, described: Mapping[Any, str]) -> dict[str, str]:
    """Make those of the classes that the project lacks. Return their descriptions under the project's names."""
    decisions = project.decisions()
    given = {steps.class_name(name): text for name, text in described.items()}
    named = spelt_as([*decisions.renamed, *decisions.classes], given)
    new = [name for name in named if steps.present_name(decisions, name) not in decisions.classes]
    if new:
        project.record(lambda now: steps.adding_classes(now, new))
    return named


def groups_by_level(roots: Sequence[Path], paths: Iterable[Path], level: int | None) -> dict[Path, str]:
    """Return for each photo the name of the folder at this level under its root, counted from 1, if it has one."""
    homes, found = [root.absolute() for root in roots], {}
    if level:
        for path in paths:
            root = next((home for home in homes if path.is_relative_to(home) and path != home), path.parent)
            if level and len(folders := path.parent.relative_to(root).parts) >= level:
                found[path] = clean_name(folders[level - 1])
    return found
