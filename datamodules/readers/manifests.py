"""From a table's rows to labelled examples: images that it names or holds, or features."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hypmetric.console import log
from hypmetric.datamodules.corpus import SPLITS, Labelled
from hypmetric.datamodules.readers import columns
from hypmetric.datamodules.readers.column_names import UnclearColumns, Wanted, find_column
from hypmetric.datamodules.readers.grids import as_text
from hypmetric.datamodules.readers.locating import locate
from hypmetric.datamodules.readers.tables import Table
from hypmetric.datamodules.sources import Vectors
from hypmetric.errors import InputError, listing, require
from hypmetric.files.folders import LabelledFile, clean_name
from hypmetric.files.storage import atomic_path, cache_entry, files_digest, write_json
from hypmetric.skipped import Skipped


class Example(NamedTuple):
    """An image with the part it was filed under, if any. One out of a table's cell has a ``name`` for messages."""

    file: LabelledFile
    part: str
    name: str = ""


@dataclass
class Listing:
    """What was found in one place, before any image is opened.

    Attributes:
        read: The columns in use, in words, or the layout → the files or folders that have them.
        missing: Examples that are listed, and whose file is not there.
    """

    wanted: Wanted
    images_only: bool
    examples: list[Example] = field(default_factory=list)
    features: list[Labelled] = field(default_factory=list)
    feature_columns: list[str] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    read: dict[str, list[Path]] = field(default_factory=dict)
    missing: list[Example] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)

    def announce(self) -> None:
        """Say what was read and what was not."""
        pairs = [(example.file.label, example.part) for example in self.examples]
        pairs += [pair for some in self.features for pair in zip(some.labels, some.parts, strict=True) if pair[0]]
        counts, classes = Counter(part for _, part in pairs), {label for label, _ in pairs}
        splits = ", ".join(f"{part} {counts[part]:,}" for part in SPLITS if counts[part])
        amount = f"{len(pairs):,} {'rows of features' if self.features else 'images'} of {len(classes):,} classes"
        places = "; ".join(f"{listing(dict.fromkeys(paths), 3)} ({how})" for how, paths in self.read.items())
        log.info("Read %s: %s%s.", places, amount, f" ({splits})" if splits else "")
        self.skipped.announce()


def written_by_classify(path: Path) -> bool:
    """Whether the file starts as the table of ``hypmetric classify`` does."""
    with path.open("rb") as file:  # Its header is ASCII, so these bytes serve whatever the file's encoding.
        start = file.read(2**16).replace(b"\0", b"")
    return bool(re.match(rb"\W*path\W+label\W+probability\W.*\bhard\W+error\b", start))


def _texts(table: Table, name: str | None, count: int) -> list[str]:
    return [""] * count if name is None else [as_text(cell) for cell in table.columns[name]]


def _unanswered(table: Table, count: int) -> list[int]:
    """In a table that ``classify`` wrote, the rows of photos that could not be read or are of no class."""
    if not {"probability", "hard", "error"} <= set(table.columns):
        return []
    errors, unknown = _texts(table, "error", count), _texts(table, find_column(table.columns, ["unknown"]), count)
    rows = [row for row in range(count) if errors[row] or unknown[row].lower() == "true"]
    require(
        len(rows) < count, f"Every row of {table.path} has an error or is unknown. Set `unknown` to false to use one."
    )
    if rows:
        remedy = "To use one that you have labelled, set its `unknown` to false."
        log.warning("%d rows of %s have an error or are unknown, and are left out. %s", len(rows), table.path, remedy)
    return rows


def _without_unlabelled_splits(labels: list[list[str]], parts: list[str]) -> list[list[str]]:
    """-1 stands for no label where a whole split has it. Among other labels it may well be a class."""
    labelled = {part for given, part in zip(labels, parts, strict=True) if given and given != ["-1"]}
    return [given if part in labelled else [] for given, part in zip(labels, parts, strict=True)]


def _unpacked(table: Table, column: str) -> list[Path | None]:
    """The images in a column as files in the cache, from where they go the way of any others."""
    folder, paths = cache_entry("images", f"{files_digest([table.path])}-{list(table.columns).index(column)}"), []
    for row, data in enumerate(table.images[column]()):
        paths.append(folder / str(row))
        if not paths[-1].is_file() or paths[-1].read_bytes() != (data or b""):
            with atomic_path(paths[-1], durable=False) as temporary:  # Each use compares it with the table anyway.
                temporary.write_bytes(data or b"")
    if not (folder / "about.json").exists():
        write_json(folder / "about.json", {"about": str(table.path)})
    return list(paths)


def _image_examples(table: Table, column: str, labels: list[list[str]], parts: list[str], found: Listing) -> None:
    count, home = len(labels), table.path.parent
    rows = [row for row in range(count) if labels[row]]
    full, parents = (_texts(table, find_column(table.columns, [name]), count) for name in ("fullpath", "parents"))
    packed = column in table.images
    written = [f"{table.path}#{row}" for row in range(count)] if packed else _texts(table, column, count)
    for row in rows:
        require(bool(written[row]), f"{table.where(row)} has a label and no path. Fill it in or remove the row.")
        written[row] = full[row] if full[row] and Path(full[row]).is_file() else written[row]
    if packed:
        paths = list(map(_unpacked(table, column).__getitem__, rows))
    else:
        paths = locate(home, [written[row] for row in rows], [parts[row] for row in rows])
    if not any(paths):
        raise InputError(
            f"None of the {len(rows):,} images that {table.path} lists in '{column}' is in {home} or the folders under "
            f"it: {listing((written[row] for row in rows), 3)}. Put the table beside the images, or correct the paths."
        )
    for row, path in zip(rows, paths, strict=True):
        above = tuple(clean_name(name) for name in parents[row].split("/") if name.strip())
        for label in labels[row]:
            file = LabelledFile(path or home / written[row], label, above)
            (found.examples if path else found.missing).append(Example(file, parts[row], written[row] * packed))
    absent = [written[row] for row, path in zip(rows, paths, strict=True) if path is None]
    found.skipped.add(f"files that {table.path} lists and {home} lacks", *absent)


def add_table(table: Table, found: Listing) -> None:
    """Add a table's labelled rows to the listing. One that has no column of labels raises ``UnclearColumns``."""
    roles = columns.choose_roles(table, found.wanted, found.images_only)
    if not roles.labels:
        if list(table.columns) == roles.features:
            raise UnclearColumns(f"{table.path} has no labels. Put y.npy or labels.txt beside it.")
        raise columns.unclear(table, "labels", "label_column")
    require(
        roles.path is not None or not found.images_only, f"{table.path} holds features, but images are needed here."
    )
    count = len(table.columns[roles.path or roles.features[0]])
    parts = columns.parts_of(table, roles, count)
    labels = _without_unlabelled_splits(columns.labels_of(table, roles, count), parts)
    unanswered = set(_unanswered(table, count))
    blank = [row for row in range(count) if not labels[row] and row not in unanswered]
    labels = [[] if row in unanswered else given for row, given in enumerate(labels)]
    if not any(labels):
        raise UnclearColumns(f"{table.path} has no labels in {listing(roles.labels)}. Fill them in.")
    found.skipped.add("rows with no label", *(table.where(row).replace("Line", "line", 1) for row in blank))
    found.read.setdefault(str(roles), []).append(table.path)
    found.tables.append(table.path)
    if roles.path is not None:
        _image_examples(table, roles.path, labels, parts, found)
        return
    for row, given in enumerate(labels):
        require(len(given) < 2, f"{table.where(row)} has the labels {listing(given)}. Give each example one.")
    if len(roles.features) > 1:
        found.feature_columns = first = found.feature_columns or roles.features  # Each file may have its own order.
        odd = listing(sorted(set(first) ^ set(roles.features)))
        require(not odd, f"{table.path} and the file before it differ in the features {odd}. Make them alike.")
        roles, used = roles._replace(features=first), {*first, *roles.labels, roles.split}
        found.skipped.add(f"columns of {table.path}", *(name for name in table.columns if name not in used))
    source = Vectors(columns.features_of(table, roles), table.path)
    found.features.append(Labelled(source, ["".join(given) for given in labels], parts))
