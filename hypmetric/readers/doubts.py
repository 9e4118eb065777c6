"""Reasons not to take a folder's subfolders for classes. Inventing classes would give a wrong result in silence."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from hypmetric.errors import InputError, listing
from hypmetric.files.outputs import written_in
from hypmetric.files.paths import is_file
from hypmetric.files.text import first_bytes
from hypmetric.images.folders import CONTAINERS, TABLES, walk
from hypmetric.readers import tables
from hypmetric.readers.answers import written_by_classify
from hypmetric.readers.column_names import FOLDERS, LABELS, LayoutFlags, find_column, plain, split_in, splits_among
from hypmetric.runtime.skipped import Skipped

PACKED = {".mat", ".xls", ".xlsx", ".ods", ".parquet"}  # Their bytes cannot be searched for a name.
MARKUP = {".xml", ".labels"}  # The second is Edge Impulse's.
SAMPLE, SNIFFED = 20, 2**20  # So many files are tried, and so many images are looked for in so many bytes of each.
PLACES = (*FOLDERS, "site", "station", "camera", "location", "deployment", "batch")  # Such columns hold no classes.
_LABEL_WORD = re.compile(r"label|annot|ground[\W_]?truth|(?<![a-z])(gt|annos?)(?![a-z])", re.IGNORECASE)
# What one image's own file starts with if it is from YOLO, Pascal VOC, LabelMe or their like, and is no caption.
_ANNOTATION = re.compile(
    rb'\s*\d+(\s+[\d.]+)*\s*($|\n)|.*(<annotation|<object|"(shapes|annotations|objects|label)")', re.DOTALL
)
_NO_CLASS = re.compile(
    r"(batch|shard|part|chunk|fold|set|split|export|upload|images?|imgs?|data|photos|frames|train|test)"
    r"[\W_]*\d+([\W_]*of[\W_]*\d+)?|(batch|shard|chunk)[\W_][a-z]|.*[\W_](batch|shard|part)[\W_]*\d+"
    r"|\d{3}(canon|nikon|apple|media|gopro|andro|msdcf|_fuji|_pana|olymp|recnx|ek113)"  # On a camera's card.
    r"|20\d\d[01]\d[0-3]\d|(19|20)\d\d[-_.]\d\d([-_.]\d\d)?"
    r"|(jpeg)?images|imgs|masks|annotations|labels|thumbnails|segmentation\w*",
    re.IGNORECASE,
)
_DATE = re.compile(r"(.*/)?(19|20)\d\d/\d\d?(/\d\d?)?")
INSTEAD = "Give a CSV file with the columns path and label, or put each class's images in a folder of its own."
AFTER_ALL = " If the folders are your classes after all, pass --group_level 0 (in a config, data.group_level)."


def speaks_of(file: Path, images: Sequence[Path]) -> bool:
    """Return whether the file may mention some of the images."""
    names = (image.stem if len(image.stem) > 5 else image.name for image in images[:: len(images) // SAMPLE + 1])
    start = first_bytes(file, SNIFFED)
    return file.suffix.lower() in PACKED or any(name.encode(errors="replace") in start for name in names)


def _other_labels(table: tables.Table, images: Sequence[Path]) -> Iterator[str]:
    """Yield the columns of a table of these images that could be their labels, unless one agrees with their folders."""
    stems, folders = {image.stem for image in images}, {plain(part) for image in images for part in image.parts[:-1]}
    columns = {name: table.texts(name, 0) for name in table.columns}
    paths = ([PurePosixPath(cell.replace("\\", "/")) for cell in cells] for cells in columns.values())
    listed = next((some for some in paths if 2 * sum(p.stem in stems for p in some) > len(some)), None)
    if listed is None:
        return

    def agrees(cells: list[str]) -> bool:
        values, homes = set(cells) - {""}, {path.parent for path in listed}
        pairs = {(path.parent, cell) for path, cell in zip(listed, cells, strict=False) if cell}
        return set(map(plain, values)) <= folders or len(pairs) == len(values) == len(homes)

    label = find_column(columns, LABELS)
    if label:
        yield from [] if agrees(columns[label]) else [label]
        return
    few = {name: cells for name, cells in columns.items() if 1 < len(set(cells)) <= len(cells) / 2}
    kinds = {name: cells for name, cells in few.items() if plain(name) not in PLACES and not all(map(split_in, cells))}
    yield from [] if any(map(agrees, kinds.values())) else kinds


def _why_labels(file: Path, images: Sequence[Path], flags: LayoutFlags) -> str | None:
    """Say why a file that mentions the images seems to hold their labels, or return ``None``."""
    unread = f"{file} holds labels in a form that is not read. {INSTEAD}"
    if file.suffix.lower() not in tables.SUFFIXES:  # Beside several folders it likelier holds boxes or outlines.
        few_folders = len({image.parent for image in images}) < 3
        return unread if _LABEL_WORD.search(file.name) and few_folders else None
    try:
        (table,) = tables.read_tables(file, flags, Skipped())
    except InputError:  # It is reported as skipped, and naming it shows what is wrong.
        return None
    if not table.columns:
        return unread
    columns = list(_other_labels(table, images))
    if columns:
        where = f"{file} may label the images otherwise than their folders do, in {listing(map(repr, columns))}"
        return f"{where}. To use it, name that file itself, and its column with --label_column."
    return None


def refuse_unread_labels(root: Path, images: Sequence[Path], flags: LayoutFlags) -> None:
    """Stop if files that no reader has claimed seem to hold the labels: one file for each image, or a few for all."""
    files = [path for path in walk(root) if path.suffix.lower() in TABLES | PACKED | MARKUP and is_file(path)]
    ours = {folder: written_in(folder) for folder in {file.parent for file in files}}
    files = [file for file in files if file.name not in ours[file.parent]] if images else []
    names = {image.parent.name for image in images}
    after_all = AFTER_ALL if len(names) > 1 and not any(map(split_in, names)) else ""

    bare = {image.stem for image in images}
    stems = bare | {image.name for image in images}  # `1.json` or `1.jpg.json` goes with `1.jpg`.
    beside = [file for file in files if file.stem in stems]
    if 2 * len(beside) > len(bare) and any(_ANNOTATION.match(first_bytes(file, SNIFFED)) for file in beside[:SAMPLE]):
        unread = f"{root} has label files in a form that is not read: {listing(beside, 3)}."
        raise InputError(f"{unread} {INSTEAD}{after_all}")
    for file in sorted((file for file in files if file.stem not in stems), key=lambda file: len(file.parts))[:SAMPLE]:
        if speaks_of(file, images) and not written_by_classify(file) and (why := _why_labels(file, images, flags)):
            raise InputError(why + after_all)


def _are_shards(images: Sequence[Path]) -> bool:
    """Return whether the folders count from ``00000`` in even steps, and no two of them have a file name in common.

    Classes may be numbered in that way too, as GTSRB's are, but each numbers its own files.
    """
    names = {image.parent.name for image in images}
    if len(names) < 2 or not all(re.fullmatch(r"\d{5,}", name, re.ASCII) for name in names):
        return False
    numbers = sorted(map(int, names))
    is_even = numbers == [place * numbers[1] for place in range(len(numbers))]
    return is_even and len({image.name for image in images}) == len(images)


def refuse_other_folders(root: Path, images: Sequence[Path], flags: LayoutFlags) -> None:
    """Stop if the folders that hold the images look like splits, shards or batches."""
    homes = {image.parent.relative_to(root).parts for image in images} - {()}
    places = {home[:-1] if len(home) > 1 and home[-1].lower() in CONTAINERS else home for home in homes}
    for level in range(max(map(len, places), default=0)):
        names = sorted({place[level] for place in places if len(place) > level})
        splits = splits_among(names)
        differ = len(set(splits.values())) > 1 or any(not split_in(name) for name in splits)  # Not two kinds of train.
        rests = [re.sub("(?i)train|val|test", "", name) for name in splits if split_in(name)]
        paired = len(set(rests)) < len(rests)  # As `bounding_box_train` and `bounding_box_test` are, among any others.
        if differ and (len(splits) > max(len(names) / 2, 1) or paired):
            arrange = "Arrange them as train/CLASS and test/CLASS, or give a CSV file with the columns path and label."
            remedy = arrange + (AFTER_ALL if len(names) > len(splits) or not any(map(split_in, names)) else "")
            raise InputError(
                f"The folders {listing(splits)} in {root} look like splits, and not like classes. {remedy}"
            )
    others = {place[-1] for place in places if _NO_CLASS.fullmatch(place[-1]) or _DATE.fullmatch("/".join(place))}
    if not flags.allow_ambiguous and _are_shards(images):
        others = {image.parent.name for image in images}
    if len(places) > 1 and 2 * len(others) > len({place[-1] for place in places}):
        found = f"The folders {listing(sorted(others))} in {root} look like batches, shards or kinds of file"
        raise InputError(f"{found}, and not like classes. {INSTEAD}{AFTER_ALL}")
