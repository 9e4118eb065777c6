"""A user's own data: class folders, a CSV manifest, or features computed elsewhere."""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from hypmetric.console import log, progress
from hypmetric.datamodules.corpus import PART_NAMES, Found, Labelled
from hypmetric.datamodules.readers.feature_files import PARSERS, read_features
from hypmetric.datamodules.readers.tables import read_rows, written_by_classify
from hypmetric.datamodules.sources import Files, Vectors
from hypmetric.errors import InputError, listing, require
from hypmetric.files.folders import LabelledFile, entries, find_images, labelled_images, subfolders
from hypmetric.files.storage import file_hash
from hypmetric.images import UnreadableImage, load_image

MANIFESTS = (".csv", ".tsv")


class Example(NamedTuple):
    """An image with the part it was filed under, if any."""

    file: LabelledFile
    part: str


def _part_of(path: Path) -> str:
    """The part that a file's name states, as in ``train.csv`` or ``val_features.npy``."""
    return PART_NAMES.get(path.stem.lower().replace("-", "_").partition("_")[0], "")


def data_files(root: Path) -> list[Path]:
    """The manifests or feature files that ``root`` is or holds. Images in class folders need none."""
    require(root.exists(), f"{root} does not exist. Give class folders, a manifest or a file of features.")
    if root.is_file():
        known = (*MANIFESTS, *PARSERS)
        require(root.suffix.lower() in known, f"Cannot use {root}. Give a folder, or a {listing(known)} file.")
        return [root]
    files = [Path(entry.path) for entry in entries(root) if entry.is_file()]
    features = [f for f in files if f.suffix.lower() in PARSERS and not f.stem.endswith("labels")]
    manifests = [f for f in files if f.suffix.lower() in MANIFESTS]
    homes = {path.parent for path in find_images(root)}
    in_classes = len({home for home in homes if home != root and home.name.lower() not in PART_NAMES}) > 1
    if guesses := [f for f in manifests if written_by_classify(f)]:
        log.warning("%s holds the answers of `classify`, and is not read. To use it, name it itself.", listing(guesses))
        manifests = [f for f in manifests if f not in guesses]
    named = [f for f in manifests if f.stem.lower() in ("manifest", "metadata", "labels") or _part_of(f)]
    chosen = (named if in_classes else named or manifests) if homes else features or manifests
    chosen = [f for f in chosen if _part_of(f)] or chosen
    require(
        len(chosen) <= 1 or all(map(_part_of, chosen)),
        f"{root} holds {listing(f.name for f in chosen)}. Point data.root at the one to use.",
    )
    return chosen


def _manifest_examples(manifest: Path) -> list[Example]:
    """The images that a manifest lists. Relative paths start from its folder, or from ``images`` there."""
    examples = []
    for row in read_rows(manifest):
        spellings = [row.path, *(unicodedata.normalize(form, row.path) for form in ("NFC", "NFD"))]
        places = [home / name for home in (manifest.parent, manifest.parent / "images") for name in spellings]
        places = [Path(row.full_path), *places] if row.full_path else places
        path = next((place for place in places if place.is_file()), places[0])
        examples.append(Example(LabelledFile(path, row.label, row.parents), row.part or _part_of(manifest)))
    return examples


def _folder_examples(root: Path) -> list[Example]:
    folders = [folder for folder in subfolders(root) if any(find_images(folder))]
    parts = [folder for folder in folders if folder.name.lower() in PART_NAMES]
    # One folder called `train` among many others is a class of railway trains.
    if not parts or (len(parts) == 1 and len(folders) > 1 and not any(map(subfolders, parts))):
        return [Example(file, "") for file in labelled_images(root)]
    others = [folder.name for folder in folders if folder not in parts]
    require(not others, f"{root} has {listing(others)} beside its train, val and test folders. Move them.")
    return [Example(file, PART_NAMES[part.name.lower()]) for part in parts for file in labelled_images(part)]


def image_examples(root: Path, files: list[Path]) -> list[Example]:
    """The labelled images of the root's ``data_files``, or else of its class folders."""
    require(
        all(file.suffix.lower() in MANIFESTS for file in files), f"{root} holds features, but images are needed here."
    )
    examples = [example for file in files for example in _manifest_examples(file)] or _folder_examples(root)
    spellings: dict[str, set[str]] = {}
    for label in {example.file.label for example in examples}:
        spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().strip(" ."), set()).add(label)
    if alike := sorted(" / ".join(sorted(labels)) for labels in spellings.values() if len(labels) > 1):
        log.warning("These count as different classes, though they differ only in spelling: %s", listing(alike))
    return examples


def _shared_with_training(examples: Sequence[Example]) -> list[str]:
    """A warning about files that stand in two parts, or twice where the split is yet to be made."""
    seen: dict[str, Example] = {}
    twins = []
    for example in examples:
        first = seen.setdefault(file_hash(example.file.path), example)
        if first is not example and (first.part != example.part or not first.part):
            twins.append(f"{first.file.path} = {example.file.path}")
    warning = f"{len(twins)} pairs of identical files may lie across splits and inflate the accuracy"
    return [f"{warning}: {listing(twins, 3)}."] if twins else []


def read_own(root: Path) -> Found:
    """Read whichever of the three forms ``root`` is."""
    files = data_files(root)
    if files and files[0].suffix.lower() in PARSERS:
        collections = [read_features(file, _part_of(file) if len(files) > 1 else "") for file in files]
        widths = {
            collection.source.array.shape[1] for collection in collections if isinstance(collection.source, Vectors)
        }
        require(len(widths) == 1, f"The files in {root} have {listing(sorted(widths))} features. Use one encoder.")
        return Found("features", collections)
    examples = image_examples(root, files)
    found, readable = Found("manifest" if files else "class folders", []), []
    for example in progress(examples, "Checking images"):
        try:
            load_image(example.file.path, at_least=1)
        except UnreadableImage as error:
            found.unreadable.append(str(error))
        else:
            readable.append(example)
    if not readable:
        raise InputError(f"None of the {len(examples)} images can be read. {found.unreadable[0]}")
    if found.unreadable:
        found.notes.append(f"{len(found.unreadable)} of {len(examples)} images are unreadable and were left out.")
    found.notes += _shared_with_training(readable)
    for example in sorted(readable, key=lambda example: example.part != "train"):
        found.groups.setdefault(example.file.label, tuple(accumulate(example.file.groups, "{}/{}".format)))
    source = Files([example.file.path for example in readable])
    found.collections.append(Labelled(source, [e.file.label for e in readable], [e.part for e in readable]))
    return found
