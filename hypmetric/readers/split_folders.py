"""Telling a folder's train, val and test folders from classes that have such names."""

import re
from pathlib import Path

from hypmetric.errors import listing, require
from hypmetric.images.folders import find_images, subfolders, walk
from hypmetric.readers.column_names import AMBIGUOUS, SPLIT_NAMES, LayoutFlags, splits_among
from hypmetric.readers.tables import tables_in

NO_LABEL = re.compile(r"[\W_]*unlabell?ed[\W_]*", re.IGNORECASE)


def _by_any_name(siblings: list[Path]) -> dict[Path, str]:
    """Return the splits among folders of images, if at least half of them name one and some hold classes or tables."""
    by_name = splits_among(folder.name for folder in siblings)
    named = {folder: by_name[folder.name] for folder in siblings if folder.name in by_name}
    differ = len(set(by_name.values())) > 1 or (len(by_name) > 1 and set(map(str.lower, by_name)) <= AMBIGUOUS)
    filled = any(subfolders(folder) or tables_in(folder) for folder in named)
    return named if differ and filled and 2 * len(named) >= len(siblings) else {}


def _is_doubled(folder: Path) -> bool:
    """Return whether the folder holds only classes in a folder of its own name, as unpacking an archive leaves it."""
    inner = folder / folder.name
    return subfolders(folder) == [inner] and bool(subfolders(inner)) and not tables_in(folder)


def split_folders(root: Path, flags: LayoutFlags) -> dict[Path, str]:
    """Return the root's split folders, each with its split. There are none if it is not divided."""
    filled = [folder for folder in subfolders(root) if any(walk(folder))]
    with_images = [folder for folder in filled if any(find_images(folder)) and not NO_LABEL.fullmatch(folder.name)]
    splits = {
        folder: SPLIT_NAMES[name]
        for folder in filled
        if (name := folder.name.lower()) in SPLIT_NAMES.keys() - AMBIGUOUS
    }
    if len(splits) == 1 and not any(map(subfolders, splits)) and set(with_images) - splits.keys():
        splits = {}  # One folder called `train` among many others is a class of railway trains.
    others = _by_any_name(with_images)
    if flags.group_level != 0 or others.keys() == set(with_images):
        splits |= others
    strays = listing(folder.name for folder in with_images if folder not in splits)
    require(not splits or not strays, f"{root} has {strays} beside its train, val and test folders. Move them.")
    return {folder / folder.name if _is_doubled(folder) else folder: split for folder, split in splits.items()}
