"""Recognising how a user's labelled data is laid out, with one ordered list of readers.

A reader is a function ``(place, found) -> bool``. If the place has the reader's layout, the reader adds the examples to
``found`` and returns ``True``. Otherwise it returns ``False``, and the next entry of ``READERS`` is asked. It raises
``InputError`` only for a mistake that the user must correct. To support a new layout, write one such function, and
enter it in ``READERS`` above any reader that would mistake the layout for its own.
"""

import codecs
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from hypmetric.errors import InputError, listing, reading, require
from hypmetric.files.paths import is_file, is_folder
from hypmetric.files.project import is_project
from hypmetric.files.text import read_text
from hypmetric.images import folders
from hypmetric.images.sortings import without_guesses_as_labels
from hypmetric.readers import arrays, doubts, tables
from hypmetric.readers.answers import HOW_TO_LABEL
from hypmetric.readers.column_names import LayoutFlags, plain, split_in, splits_among, words
from hypmetric.readers.columns import Unclear
from hypmetric.readers.manifests import Example, Listing, add_table
from hypmetric.readers.projects import add_project
from hypmetric.readers.settling import settle_labels
from hypmetric.readers.split_folders import split_folders
from hypmetric.readers.table_files import candidate_tables, has_split_tables
from hypmetric.runtime import limits

CUB_LISTS = ("images.txt", "image_class_labels.txt", "classes.txt", "train_test_split.txt")


@dataclass
class Place:
    """A file or folder that is offered to the readers. All but the first reader are given only folders.

    Attributes:
        path: The file or folder.
        split: The split that everything in the folder belongs to. It is empty outside a split's folder.
        unclear: Why the folder's tables gave no examples. ``_read_manifests`` sets it when it passes on such tables.
        searched: Whether the folder, or one around it, has been found free of unread label files.
    """

    path: Path
    split: str = ""
    unclear: Unclear | None = None
    searched: bool = False

    @cached_property
    def images(self) -> list[Path]:
        """Every image file in the folder, at any depth."""
        return list(folders.find_images(self.path))

    @property
    def homes(self) -> set[Path]:
        """The folders with images that could be classes, which excludes the place itself and its ``images/``."""
        parents = {path.parent for path in self.images} - {self.path}
        return {home for home in parents if home.parent != self.path or home.name.lower() not in folders.CONTAINERS}


def _read_file(place: Place, found: Listing) -> bool:
    """Claim a single table or file of arrays. All of it is used, even if it is named after one split."""
    if place.path.is_dir():
        return False
    unclear = _add_file(place.path, None, found)
    if unclear:
        raise InputError(unclear.reason)
    return True


def _read_project(place: Place, found: Listing) -> bool:
    """Claim a project of ``hypmetric label``."""
    if is_project(place.path):
        add_project(place.path, found)
    return is_project(place.path)


def _read_cub(place: Place, found: Listing) -> bool:
    """Claim a folder with CUB-200's four lists. Each has lines of ``id value``, and they are joined on the ids."""
    files = [place.path / name for name in CUB_LISTS]
    if not all(map(is_file, files)):
        return False
    with reading(files[0], "Check that the four lists belong together."):
        lists = (filter(None, map(str.strip, read_text(file, found.flags.encoding).splitlines())) for file in files)
        paths, labels, names, trains = (dict(line.split(None, 1) for line in lines) for lines in lists)
        splits = ["train" if trains[number] == "1" else "test" for number in paths]
        columns = {"path": [*paths.values()], "label": [names[labels[number]] for number in paths], "split": splits}
    unclear = add_table(tables.Table(files[0], columns), found)
    if unclear:
        raise InputError(unclear.reason)
    found.read = {"CUB-200's four lists": [place.path]}
    _note_the_unlisted(place, files, found)
    return True


def _read_manifests(place: Place, found: Listing) -> bool:
    """Claim a folder whose own tables list labelled examples: one table, or one for each split or shard."""
    candidates = candidate_tables(place.path, place.images, place.homes, found.flags)
    tables.require_all_shards(place.path)
    unclear = {path: why for path in candidates if (why := _add_file(path, place.split, found))}
    used = [path for path in candidates if path not in unclear]
    names = listing(path.name for path in used)
    splits_or_shards = all(tables.split_of_file(path) or "of" in words(path.stem) for path in used)
    require(len(used) < 2 or splits_or_shards, f"{place.path} holds {names}. Name the one to use.")
    training = [why for path, why in unclear.items() if tables.split_of_file(path) == "train"]
    if training and used and not any(tables.split_of_file(path) == "train" for path in used):
        raise InputError(training[0].reason)
    found.skipped.add("tables in which no labels were found", *unclear)
    if used:
        _note_the_unlisted(place, candidates, found)
    else:
        place.unclear = next(iter(training or unclear.values()), None)
    return bool(used)


def _refuse_unread_labels(place: Place, found: Listing) -> bool:
    """Stop if the folder has label files that no reader above has claimed, unless its splits have readable ones."""
    if found.flags.group_level is None and not (place.searched or place.unclear or has_split_tables(place.path)):
        doubts.refuse_unread_labels(place.path, place.images, found.flags)
        place.searched = True
    return False


def _read_wrapped_splits(place: Place, found: Listing) -> bool:
    """Claim a folder whose images all lie in one subfolder that is divided into splits, such as ``images/train``."""
    tops = {path.relative_to(place.path).parts[0] for path in place.images}
    if place.split or len(tops) != 1 or not is_folder(inner := place.path / tops.pop()):
        return False
    divided = len(splits_among(folder.name for folder in folders.subfolders(inner))) > 1
    return divided and bool(split_folders(inner, found.flags)) and _read(Place(inner), found)


def _read_split_folders(place: Place, found: Listing) -> bool:
    """Claim a folder that is divided into train, val and test folders, and offer each of them to the readers."""
    splits = {} if place.split else split_folders(place.path, found.flags)
    if not splits or (place.unclear and not any(map(_has_class_folders, splits))):
        return False
    for path in folders.walk(place.path):
        if not any(map(path.is_relative_to, splits)):
            why = "images outside the splits" if folders.holds_image(path) else folders.why_no_image(path)
            found.skipped.add(why, path)
    return all(_read(Place(folder, split, searched=place.searched), found) for folder, split in splits.items())


def _skip_unlabelled_split(place: Place, found: Listing) -> bool:
    """Claim a val or test folder of images with no labels, as competitions have, and note that it is not used."""
    if place.homes or place.split not in ("val", "test"):
        return False
    found.skipped.add("splits with no labels", f"{place.path} ({len(place.images):,} images)")
    return True


def _refuse_unclear_manifests(place: Place, found: Listing) -> bool:
    """Stop with the reason why the folder's tables gave no labels, unless it plainly has class folders instead."""
    if place.unclear:
        several = len({path.parent for path in place.images}) > 1
        has_classes = bool(place.homes) and several and _has_class_folders(place.path)
        require(has_classes and not found.flags.names_columns, place.unclear.reason)
    return False


def _read_hub_repository(place: Place, found: Listing) -> bool:
    """Claim a folder with no images and with ``data/``, where the Hugging Face Hub keeps a data set's shards."""
    return not place.images and is_folder(place.path / "data") and _read(Place(place.path / "data", place.split), found)


def _read_class_folders(place: Place, found: Listing) -> bool:
    """Claim any folder that is left, and label each image by the name of the folder that holds it."""
    level = found.flags.group_level
    if level is None:
        if not place.searched:
            doubts.refuse_unread_labels(place.path, place.images, found.flags)
        doubts.refuse_other_folders(place.path, place.images, found.flags)
    limits.require_within(len(place.homes), limits.CLASSES, place.path, "class folders")
    files = without_guesses_as_labels(folders.labelled_images(place.path, found.skipped, level), place.path)
    found.examples += [Example(file, place.split) for file in files]
    found.read.setdefault("class folders", []).append(place.path)
    return True


READERS: tuple[Callable[[Place, Listing], bool], ...] = (
    _read_file,
    _read_project,
    _read_cub,
    _read_manifests,
    _refuse_unread_labels,
    _read_split_folders,
    _skip_unlabelled_split,
    _refuse_unclear_manifests,
    _read_hub_repository,
    _read_wrapped_splits,
    _read_class_folders,
)


def _read(place: Place, found: Listing) -> bool:
    """Offer the place to each reader in turn, until one claims it."""
    return any(reader(place, found) for reader in READERS)


def _add_file(path: Path, split: str | None, found: Listing) -> Unclear | None:
    """Add the examples of one file, or return the reason why it has none.

    ``split`` is the split of a file whose name states none. With ``None``, the file's name is ignored as well.
    """
    read = tables.read_tables(path, found.flags, found.skipped)
    for table in read:
        table.split = "" if split is None and len(read) == 1 else table.split or split or ""
        if path.name == "val_annotations.txt":  # In Tiny ImageNet's list, a bounding box follows each label.
            table.columns = {name: table.columns[name] for name in list(table.columns)[:2]}
    unlabelled = [(table.split, why) for table in read if (why := add_table(table, found))]
    if len(unlabelled) == len(read):
        return unlabelled[0][1]
    found.skipped.add("splits with no labels", *(f"{split} of {path}" for split, _ in unlabelled))
    return None


def _note_the_unlisted(place: Place, tried: Collection[Path], found: Listing) -> None:
    """Note as skipped the images that no table labels, and every other file that was not ``tried`` as a table."""
    listed = {example.file.path.absolute() for example in found.examples}
    found.skipped.add("images that no row labels", *(path for path in place.images if path.absolute() not in listed))
    for path in folders.walk(place.path):
        if path not in tried and not folders.holds_image(path) and not (found.features and arrays.is_label_file(path)):
            found.skipped.add(folders.why_no_image(path), path)


def _has_class_folders(folder: Path) -> bool:
    """Return whether the folder has a subfolder that is neither a split nor a mere container such as ``images/``."""
    names = (child.name for child in folders.subfolders(folder))
    return any(not split_in(name) and name.lower() not in folders.CONTAINERS for name in names)


def list_examples(root: Path, flags: LayoutFlags, images_only: bool = False) -> Listing:
    """List the labelled examples in a file or folder, and log what was read and what was skipped.

    Args:
        root: Class folders, a folder with manifests or features, or one table or file of arrays.
        flags: The columns that the user has named.
        images_only: Whether the caller needs images, and cannot use features.
    """
    require(root.exists(), f"{root} does not exist. Give class folders, a manifest or a file of features.")
    require((flags.group_level or 0) >= 0, "--group_level counts the folders from 1. It is 0 if none is a group.")
    try:
        codecs.lookup(flags.encoding or "utf-8")
    except LookupError as error:
        raise InputError(
            f"There is no encoding '{flags.encoding}'. Name one such as cp1250, gbk or shift_jis."
        ) from error
    found = Listing(flags, images_only)
    _read(Place(root), found)
    settle_labels(found)
    if not (found.examples or found.features):
        require(images_only or not found.unlabelled, f"{root} holds only the model's answers. {HOW_TO_LABEL}")
        others = f", only {found.skipped}" if found.skipped else ""
        require(
            images_only and bool(found.unlabelled or found.withdrawn), f"{root} holds no labelled examples{others}."
        )
    require(not (found.examples and found.features), f"{root} holds both images and features. Name the file to use.")
    found.announce()
    return found


def require_flags_used(flags: LayoutFlags, listings: Sequence[Listing], roots: object) -> None:
    """Refuse a flag that has found nothing in any of the sets of examples. One among several may well lack it."""
    roles = [some for found in listings for some in found.roles]
    named = {"group": flags.group_column, "split": flags.split_column, "parents": flags.parents_column}
    for role, name in named.items():
        used = [getattr(some, role) or "" for some in roles]
        found = name is None or any(plain(column) == plain(name) or fnmatchcase(column, name) for column in used)
        require(found, f"No table in {roots} has a column '{name}'. Check its name.")
    if flags.group_level:
        remedy = "It needs a folder of the group and one of the class. For a table, use --group_column."
        grouped = any(example.file.group for some in listings for example in some.examples)
        require(grouped, f"--group_level {flags.group_level} is deeper than the folders of {roots}. {remedy}")
