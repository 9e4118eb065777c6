"""Reasons not to take a folder's subfolders for classes. Inventing classes would give a wrong result in silence."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hypmetric.errors import InputError, listing
from hypmetric.files.outputs import written_in
from hypmetric.images.folders import CONTAINERS, TABLES, walk
from hypmetric.readers.answers import written_by_classify
from hypmetric.readers.column_names import ALSO_CLASSES, PART_NAMES, words

LABEL_FILES = TABLES | {".xml", ".mat", ".xls", ".ods"}
SAMPLE, SNIFFED = 20, 2**20  # So many images are looked for in so many bytes at the start of a file.
_LABEL_WORD = re.compile(r"label|annot|ground[\W_]?truth|(?<![a-z])(gt|annos?)(?![a-z])|instances", re.IGNORECASE)
_BATCH = re.compile(
    r"(batch|shard|part|chunk|fold|set|split|export|upload|images?|imgs?|data|photos|frames)"
    r"[\W_]*\d+([\W_]*of[\W_]*\d+)?"
    r"|\d{3}(canon|nikon|apple|media|gopro|andro|msdcf|_fuji|_pana|olymp|recnx|ek113)"  # On a camera's card.
    r"|(19|20)\d\d[-_.]\d\d([-_.]\d\d)?",
    re.IGNORECASE,
)
INSTEAD = "Give a CSV file with the columns path and label, or put each class's images in a folder of its own."
AFTER_ALL = " If the folders are your classes after all, pass --group_level 0 (in a config, data.group_level)."


def _is_split(name: str) -> bool:
    """Return whether a folder is called after a split and no more, as ``val`` and ``train2017`` are."""
    own = [word for word in words(name) if not word.isdecimal() and word not in (*CONTAINERS, "set", "data")]
    return len(own) == 1 and own[0] in PART_NAMES.keys() - ALSO_CLASSES


def speaks_of(file: Path, images: Sequence[Path]) -> bool:
    """Return whether the file mentions some of the images. What is packed cannot be searched, so it is taken to."""
    if file.suffix.lower() in (".mat", ".xls", ".xlsx", ".ods", ".parquet"):
        return True
    with suppress(OSError), file.open("rb") as opened:
        start = opened.read(SNIFFED).replace(b"\0", b"")
        names = (image.stem if len(image.stem) > 5 else image.name for image in images[:: len(images) // SAMPLE + 1])
        return any(name.encode(errors="replace") in start for name in names)
    return False


def unread_labels(root: Path, images: Sequence[Path]) -> list[Path]:
    """Return the files under ``root`` that seem to label its images: one for each image, or a few for all."""
    files = [path for path in walk(root) if path.suffix.lower() in LABEL_FILES and path.is_file()]
    written = {folder: written_in(folder) for folder in {file.parent for file in files}}
    files = [file for file in files if file.name not in written[file.parent]]  # Our own outputs are no labels.
    stems = {image.stem for image in images}
    if 2 * len(beside := [file for file in files if file.stem in stems]) > len(images):
        return beside
    called_so = [file for file in files if _LABEL_WORD.search(file.relative_to(root).as_posix())]
    return [file for file in called_so[:SAMPLE] if speaks_of(file, images) and not written_by_classify(file)]


def refuse_unread_labels(root: Path, images: Sequence[Path]) -> None:
    """Stop if files that no reader knows seem to hold the labels, as in an export for object detection."""
    if images and (files := unread_labels(root, images)):
        names = {image.parent.name for image in images}
        remedy = INSTEAD + AFTER_ALL * (len(names) > 1 and not any(map(_is_split, names)))
        raise InputError(f"{root} has label files in a form that is not read: {listing(files, 3)}. {remedy}")


def refuse_other_folders(root: Path, homes: set[Path]) -> None:
    """Stop if the folders that hold the images look like splits, shards or batches."""
    places = [home.relative_to(root).parts for home in homes]
    for level in range(max(map(len, places), default=0)):
        names = sorted({place[level] for place in places if len(place) > level})
        if len(names) > 1 and all(map(_is_split, names)):
            raise InputError(
                f"The folders {listing(names)} in {root} look like splits, and not like classes. {INSTEAD}"
            )
    last = sorted({place[-1] for place in places})
    if 2 * len(batches := list(filter(_BATCH.fullmatch, last))) > len(last):
        remedy = INSTEAD + AFTER_ALL
        raise InputError(f"The folders {listing(batches)} in {root} look like batches, and not like classes. {remedy}")
