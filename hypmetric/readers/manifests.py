"""Turning a table's rows into labelled examples: images that it names, images that it holds, or features."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from hypmetric.errors import InputError, listing, require
from hypmetric.files.memos import container_digest
from hypmetric.files.spreadsheet import is_error_cell
from hypmetric.files.storage import atomic_path, cache_entry
from hypmetric.images.folders import LabelledFile
from hypmetric.images.identity import photo_key
from hypmetric.readers import cells, columns
from hypmetric.readers.answers import HOW_TO_LABEL, LabelStatus, label_statuses
from hypmetric.readers.column_names import SPLITS, LayoutFlags
from hypmetric.readers.columns import Roles, Unclear
from hypmetric.readers.locating import NAMESAKES, Listed, locate
from hypmetric.readers.tables import Table, image_cells
from hypmetric.runtime import limits
from hypmetric.runtime.console import log
from hypmetric.runtime.skipped import Skipped

# The images of a table in a folder with such a name lie beside that folder.
LIST_FOLDERS = ("split", "splits", "specs", "lists", "annotations", "labels", "meta", "eval")
WITHDRAWALS = (LabelStatus.NO_CLASS, LabelStatus.REMOVED)


class Example(NamedTuple):
    """A labelled image and its split, which may be ``""``. An image stored in a table has a ``name`` for messages."""

    file: LabelledFile
    split: str
    name: str = ""

    def __str__(self) -> str:
        return self.name or str(self.file.path)


class Withdrawn(NamedTuple):
    """A photo whose label a person has taken away, either to say that it is of ``no_class`` or to leave it open."""

    path: Path | None
    no_class: bool


class Features(NamedTuple):
    """The ``N`` rows of one table of features. An unlabelled row has the label ``""``."""

    values: NDArray[Any]  # [N, n]
    path: Path
    labels: list[str]
    splits: list[str]
    ancestors: list[tuple[str, ...]]
    groups: list[str]


@dataclass
class Listing:
    """The examples that the readers have found under one root, before any image is opened.

    Attributes:
        flags: What the user has said of the layout.
        images_only: Whether a table of features is an error.
        examples: The labelled images.
        features: The tables of features.
        feature_columns: The order of the features in the first table that has one column for each.
        tables: The files of all the tables that were used.
        roles: The columns that were used in each of those tables.
        read: The files or folders that were read, under a description of their columns or layout.
        missing: The examples that a table lists, but whose file is absent.
        unlabelled: The photos whose row in a table of ``classify`` still holds the model's guess.
        withdrawn: The photos whose label a person has taken away, by the hash of their content.
        decided: The classes that a person has made in a project, whose names are never doubted.
        skipped: Everything that was left out, by reason.
    """

    flags: LayoutFlags
    images_only: bool
    examples: list[Example] = field(default_factory=list)
    features: list[Features] = field(default_factory=list)
    feature_columns: list[str] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    roles: list[Roles] = field(default_factory=list)
    read: dict[str, list[Path]] = field(default_factory=dict)
    missing: list[Example] = field(default_factory=list)
    unlabelled: list[Path] = field(default_factory=list)
    withdrawn: dict[str, Withdrawn] = field(default_factory=dict)
    decided: set[str] = field(default_factory=set)
    skipped: Skipped = field(default_factory=Skipped)

    def announce(self) -> None:
        """Log what was read and what was skipped."""
        pairs = [(example.file.label, example.split) for example in self.examples]
        pairs += [pair for some in self.features for pair in zip(some.labels, some.splits, strict=True) if pair[0]]
        counts, classes = Counter(split for _, split in pairs), {label for label, _ in pairs}
        splits = ", ".join(f"{split} {counts[split]:,}" for split in SPLITS if counts[split])
        amount = f"{len(pairs):,} {'rows of features' if self.features else 'images'} of {len(classes):,} classes"
        places = "; ".join(f"{listing(dict.fromkeys(paths), 3)} ({how})" for how, paths in self.read.items())
        log.info("Read %s: %s%s.", places, amount, f" ({splits})" if splits else "")
        self.skipped.announce()


def _without_unlabelled_splits(labels: list[list[str]], splits: list[str]) -> list[list[str]]:
    """Drop the labels of any split in which all of them are -1. Among other labels, -1 may well be a class."""
    labelled = {split for given, split in zip(labels, splits, strict=True) if given and given != ["-1"]}
    return [given if split in labelled else [] for given, split in zip(labels, splits, strict=True)]


def _unpacked(table: Table, column: str) -> list[Path]:
    """Write the images of a Parquet column to files in the cache, so that they can be used like any other files."""
    key = f"{container_digest(table.path)}-{list(table.columns).index(column)}"
    folder = cache_entry("images", key, about=table.path)
    paths = []
    for row, data in enumerate(image_cells(table.path, column)):
        paths.append(folder / str(row))
        if not paths[-1].is_file() or paths[-1].read_bytes() != (data or b""):
            with atomic_path(paths[-1], durable=False) as temporary:  # A damaged copy is rewritten on the next use.
                temporary.write_bytes(data or b"")
    return paths


def _files(table: Table, roles: Roles, rows: list[int], splits: list[str]) -> tuple[list[str], list[Path | None]]:
    """Return the name that each of these rows gives its image, and its file or ``None``."""
    if roles.path in table.images:
        unpacked = _unpacked(table, roles.path)
        return [f"{table.path}#{row}" for row in rows], [unpacked[row] for row in rows]
    written = cells.paths_of(table, roles, len(splits))
    full, checksums = (table.texts(name, len(splits)) for name in ("fullpath", "checksum"))
    listed = [Listed(written[row], full[row], checksums[row], splits[row]) for row in rows]
    for row, one in zip(rows, listed, strict=True):
        require(bool(one.path), f"{table.where(row)} has a label and no path. Fill it in or remove the row.")
    home = table.path.parent
    paths = locate(home, listed)
    if not any(paths) and home.absolute().name.lower() in LIST_FOLDERS:
        paths = locate(home.parent if home.name else Path(".."), listed)
    return [one.path for one in listed], paths


def _image_examples(
    table: Table, roles: Roles, labels: list[list[str]], splits: list[str], statuses: list[LabelStatus], found: Listing
) -> None:
    """Add the images of a table to the listing, and note those whose files are absent."""
    column, groups = roles.path or "", cells.groups_of(table, roles, len(labels))
    home, parents, packed = table.path.parent, cells.parents_of(table, roles, len(labels)), column in table.images
    rows = [row for row, given in enumerate(labels) if given or statuses[row] in (LabelStatus.GUESS, *WITHDRAWALS)]
    written, paths = _files(table, roles, rows, splits)
    if not any(paths):
        raise InputError(
            f"None of the {len(rows):,} images that {table.path} lists in '{column}' is in {home} or the folders under "
            f"it: {listing(written, 3)}. Put the table beside the images, or correct the paths. {NAMESAKES}"
        )
    for row, name, path in zip(rows, written, paths, strict=True):
        found.unlabelled += [path] if path and statuses[row] is LabelStatus.GUESS else []
        if path and statuses[row] in WITHDRAWALS:
            found.withdrawn[photo_key(path)] = Withdrawn(path, statuses[row] is LabelStatus.NO_CLASS)
        for label in labels[row]:
            unchecked = statuses[row] is LabelStatus.UNCHECKED
            file = LabelledFile(path or home / name, label, parents[row], unchecked, groups[row])
            (found.examples if path else found.missing).append(Example(file, splits[row], name if packed else ""))
    absent = [name for name, path in zip(written, paths, strict=True) if path is None]
    found.skipped.add(f"files that {table.path} lists and {home} lacks", *absent)


def _without_errors(table: Table, labels: list[list[str]], found: Listing) -> tuple[list[list[str]], set[int]]:
    """Drop the labels of rows that hold a spreadsheet's error, such as ``#N/A``. Return the labels and those rows."""
    failed = {row for row, given in enumerate(labels) if any(map(is_error_cell, given))}
    where = (f"{_line(table, row)} ({labels[row][0]})" for row in sorted(failed))
    found.skipped.add("rows whose label is a spreadsheet's error", *where)
    return [[] if row in failed else given for row, given in enumerate(labels)], failed


def _line(table: Table, row: int) -> str:
    """Name a row for use in the middle of a sentence."""
    return table.where(row).replace("Line", "line", 1)


def add_table(table: Table, found: Listing) -> Unclear | None:
    """Add a table's labelled rows to the listing, or return the reason why it has none."""
    roles = columns.choose_roles(table, found.flags, found.images_only)
    if isinstance(roles, Unclear):
        return roles
    if not roles.labels:
        if list(table.columns) == roles.features:
            return Unclear(f"{table.path} has no labels. Put y.npy or labels.txt beside it.")
        return columns.no_labels(table, found.flags)
    if roles.path is None and found.images_only:
        raise InputError(f"{table.path} holds features, but images are needed here.")
    count = len(table.columns[roles.path or roles.features[0]])
    splits = cells.splits_of(table, roles, count)
    labels, failed = _without_errors(table, cells.labels_of(table, roles, count), found)
    labels = _without_unlabelled_splits(labels, splits)
    statuses = label_statuses(table, roles.labels[0], labels) if roles.path else [LabelStatus.LABEL] * count
    # A spreadsheet's error has left its row with no label, but nobody meant to take that away.
    statuses = [LabelStatus.LABEL if row in failed and one in WITHDRAWALS else one for row, one in enumerate(statuses)]
    counts = [standing in (LabelStatus.LABEL, LabelStatus.UNCHECKED) for standing in statuses]
    blank = [row for row in range(count) if counts[row] and not labels[row] and row not in failed]
    labels = [given if counted else [] for given, counted in zip(labels, counts, strict=True)]
    guesses = statuses.count(LabelStatus.GUESS)
    if guesses:
        log.info(
            "%d rows of %s are still the model's answers, and are no labels. %s", guesses, table.path, HOW_TO_LABEL
        )
    elif not any(labels) and not set(WITHDRAWALS) & set(statuses):
        require(any(counts), f"Every row of {table.path} has an error or is unknown. {HOW_TO_LABEL}")
        errors = ", apart from a spreadsheet's errors" if failed else ""
        return Unclear(f"{table.path} has no labels in {listing(roles.labels)}{errors}. Fill them in.")
    classes = len({label for given in labels for label in given})
    limits.require_within(classes, limits.CLASSES, table.path, "classes", "Check that --label_column names the labels.")
    found.skipped.add("rows with no label", *(_line(table, row) for row in blank))
    for hint in cells.hints(table, roles, labels):
        log.warning("%s", hint)
    found.roles.append(roles)
    found.read.setdefault(str(roles), []).append(table.path)
    found.tables.append(table.path)
    if roles.path is not None:
        _image_examples(table, roles, labels, splits, statuses, found)
    else:
        _feature_rows(table, roles, labels, splits, found)
    return None


def _feature_rows(table: Table, roles: Roles, labels: list[list[str]], splits: list[str], found: Listing) -> None:
    """Add a table of features to the listing, with its columns in the order of the first such table."""
    for row, given in enumerate(labels):
        require(len(given) < 2, f"{table.where(row)} has the labels {listing(given)}. Give each example one.")
    if len(roles.features) > 1:
        found.feature_columns = first = found.feature_columns or roles.features
        odd = listing(sorted(set(first) ^ set(roles.features)))
        require(not odd, f"{table.path} and the file before it differ in the features {odd}. Make them alike.")
        roles = roles._replace(features=first)
        used = {*first, *roles.labels, roles.split, roles.group, roles.parents}
        found.skipped.add(f"columns of {table.path}", *(name for name in table.columns if name not in used))
    values, ancestors = cells.features_of(table, roles), cells.parents_of(table, roles, len(labels))
    names, groups = ["".join(given) for given in labels], cells.groups_of(table, roles, len(labels))
    found.features.append(Features(values, table.path, names, splits, ancestors, groups))
