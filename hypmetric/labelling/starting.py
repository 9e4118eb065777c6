"""Starting work on a folder of photos, as ``hypmetric label`` and ``LabellingSession`` both do."""

from collections.abc import Sequence
from pathlib import Path

import torch

from hypmetric.errors import listing, require
from hypmetric.files.project import Project
from hypmetric.labelling import steps
from hypmetric.labelling.former_keys import follow_former_keys
from hypmetric.labelling.opening import groups_by_level, take_classes, take_examples
from hypmetric.labelling.setup import NOTE, Setup, resumed
from hypmetric.labelling.workspace import Workspace
from hypmetric.predictor import gathering
from hypmetric.readers.column_names import LayoutFlags


def _level_of_the_photos(
    roots: Sequence[Path], paths: list[Path], sources: Sequence[gathering.LabelledPhotos], columns: LayoutFlags
) -> int | None:
    """Return ``--group_level`` if it is meant for the photos too, and refuse any flag that is meant for nothing."""
    level = columns.group_level
    groups = groups_by_level(roots, paths, level)
    if sources:
        of_examples = {file.group for source in sources for file in source.files}
        return level if level == 0 or of_examples & set(groups.values()) else None
    flags = [f"--{name}" for name, value in columns._asdict().items() if name.endswith("_column") and value]
    require(not flags, f"{listing(flags)} is for a table of examples. Give that as --support.")
    require((level or 0) >= 0, "--group_level counts the folders from 1. It is 0 if none is a group.")
    require(not level or bool(groups), f"--group_level {level} is deeper than the folders of {listing(roots)}.")
    return level


def start(
    roots: Sequence[Path],
    paths: list[Path],
    project: Project,
    support: Sequence[Path],
    columns: LayoutFlags,
    given: Setup,
    device: torch.device,
) -> Workspace:
    """Take what is given into the project, and return a workspace that has yet to read the photos.

    Args:
        roots: The folders and files that the person has named.
        paths: The photos in those.
        project: The open project.
        support: Class folders or manifests whose labels the project takes over.
        columns: How those are laid out.
        given: The settings that replace those which the project remembers.
        device: Where photos are encoded.
    """
    sources = gathering.example_sources(support, columns)
    described = {steps.class_name(name): text for name, text in given.described.items()}
    given = given._replace(group_level=_level_of_the_photos(roots, paths, sources, columns), described=described)
    setup, encoder = resumed(project, given)
    follow_former_keys(project, [*paths, *(file.path for source in sources for file in source.files)])
    take_examples(project, support, sources)
    as_in_project = take_classes(project, {name: setup.described[name] for name in described})
    earlier = {name: text for name, text in setup.described.items() if name not in described}
    setup = setup._replace(described=earlier | as_in_project)
    project.set_note(NOTE, setup.plain())
    return Workspace(project, roots, paths, encoder, device, setup)
