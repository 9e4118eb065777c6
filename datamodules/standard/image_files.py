"""Readers of the standard data sets that are shared as image files: in folders, with CSV lists, or in Parquet."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from hypmetric.datamodules.corpus import Collection, Found
from hypmetric.datamodules.sources import Files, Packed
from hypmetric.datamodules.standard.benchmarks import Benchmark, by_index, by_rank
from hypmetric.datamodules.standard.opening import existing
from hypmetric.errors import InputError, listing, reading, require
from hypmetric.images.folders import find_images, subfolders
from hypmetric.readers.column_names import SPLIT_NAMES, SPLITS, LayoutFlags
from hypmetric.readers.columns import Unclear, choose_roles
from hypmetric.readers.tables import class_label_names, image_cells, read_tables, require_all_shards
from hypmetric.runtime.skipped import Skipped

ILSVRC_FILE = re.compile(r"n\d{8}_(\d+)")
MINI_IMAGES_PER_CLASS = 600


def _ilsvrc_order(paths: list[Path]) -> list[Path]:
    """Sort one class's ILSVRC files by their number, which is the order in which Ravi's lists count them."""
    return sorted(paths, key=lambda path: int(match[1]) if (match := ILSVRC_FILE.fullmatch(path.stem)) else 0)


def _class_folders(folder: Path, benchmark: Benchmark) -> dict[str, Path]:
    """Return each class's folder. It is named by class or label number, and may lie inside its superclass's folder."""
    names = {name: name for name in benchmark.classes}
    if not benchmark.from_imagenet:
        names |= {str(number): name for number, name in enumerate(benchmark.classes)}
    superclasses = {ancestors[-1] for ancestors in benchmark.ancestors.values()}
    inside = [leaf for f in subfolders(folder) for leaf in (subfolders(f) if f.name in superclasses else [f])]
    return {names[key]: leaf for leaf in inside if (key := leaf.name.lower().replace(" ", "_")) in names}


def _is_ilsvrc(classes: dict[str, Path]) -> bool:
    """Return whether these are ILSVRC's own training folders, which have its file names and lie among other classes."""
    sample = next(iter(classes.values()))
    first = next(find_images(sample), sample)
    return len(subfolders(sample.parent)) > len(classes) and ILSVRC_FILE.fullmatch(first.stem) is not None


def read_class_folders(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read class folders that are split by class, split by image or not split, or a whole ILSVRC tree."""
    homes = {SPLIT_NAMES[f.name.lower()]: f for f in subfolders(folder) if f.name.lower() in SPLIT_NAMES}
    splits = {split: _class_folders(homes[split], benchmark) for split in SPLITS if split in homes}
    splits = {split: classes for split, classes in splits.items() if classes}
    if not splits and not (splits := {"": _class_folders(folder, benchmark)})[""]:
        return
    first, most = next(iter(splits)), None
    if _is_ilsvrc(splits[first]):
        found.layout, splits = "ILSVRC tree", {first: splits[first]}
        if benchmark.name == "mini_imagenet":
            most = MINI_IMAGES_PER_CLASS
            found.notes.append(f"Without Ravi's CSV files, the first {most} images of each class were used.")
    for split, classes in splits.items():
        images = {name: _ilsvrc_order(list(find_images(classes[name])))[:most] for name in sorted(classes)}
        labels = [name for name, paths in images.items() for _ in paths]
        found.collections.append(
            Collection(Files([path for paths in images.values() for path in paths]), labels, split)
        )


def _listed(path: Path) -> list[tuple[str, str]]:
    """Return the file name and the class of each image in one of Ravi's lists."""
    (table,) = read_tables(path, LayoutFlags(), Skipped())
    roles = choose_roles(table, LayoutFlags(), images_only=True)
    if isinstance(roles, Unclear) or roles.path is None or len(roles.labels) != 1:
        raise InputError(f"{path} has no header that names its columns. Start it with the line: filename,label")
    pairs = zip(table.columns[roles.path], table.columns[roles.labels[0]], strict=True)
    return [(name.replace("\\", "/"), label) for name, label in pairs]


def read_ravi(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read mini-ImageNet from Ravi and Larochelle's three CSV files, beside ``images/`` or an ILSVRC tree."""
    lists = next((home for home in (folder, folder / "split") if (home / "train.csv").is_file()), None)
    images = next((home for home in (folder / "images", folder / "train") if home.is_dir()), None)
    if lists is None or images is None:
        return
    if images.name == "train" and not any((images / name).is_dir() for name in benchmark.split_classes("test")):
        return  # These are class folders that are split already, with the lists left beside them.

    @cache
    def originals(label: str) -> list[Path]:
        return _ilsvrc_order(list(find_images(images / label))) if (images / label).is_dir() else []

    def locate(name: str, label: str) -> Path | None:
        for path in (images / name, images / label / name):
            if path.is_file():
                return path
        rank = Path(name).stem.removeprefix(label)  # Ravi's names count the class's ILSVRC files from 1.
        files = originals(label)
        is_rank = rank.isdecimal() and 0 < int(rank) <= len(files) and "_" in files[0].stem
        return files[int(rank) - 1] if is_rank else None

    rows = [row for split in SPLITS for row in _listed(existing(lists, f"{split}.csv"))]
    paths = [locate(*row) for row in rows]
    labels = [label for path, (_, label) in zip(paths, rows, strict=True) if path]
    absent = [name for path, (name, _) in zip(paths, rows, strict=True) if not path]
    require(bool(labels), f"None of the images that {lists} lists is in {images}. Copy them there.")
    found.notes = [f"{len(absent)} listed images are absent: {listing(absent, 3)}."] if absent else []
    found.collections.append(Collection(Files([path for path in paths if path]), labels))


def _column(path: Path, *names: str) -> str:
    """Return the first of these names that is a column of the file, or raise an error if none is."""
    with reading(path):
        present = pq.read_schema(path).names
    for name in names:
        if name in present:
            return name
    raise InputError(f"{path} has no '{names[0]}' column, only {', '.join(present)}. Check the data set.")


def _shard_labels(path: Path, benchmark: Benchmark) -> list[Any]:
    """Return a shard's labels, as class names if they are ImageNet's ids and otherwise as numbers.

    The names in other files are not trusted, since one copy of CIFAR-100 misspells a class.
    """
    with reading(path):
        column = _column(path, "fine_label", "label")
        table = pq.read_table(path, columns=[column])
        names = class_label_names(table.schema).get(column, [])
        labels: list[Any] = table[column].to_pylist()
    named = benchmark.from_imagenet and set(names) & set(benchmark.classes)
    return by_index(labels, names, path) if named else labels


def read_parquet(folder: Path, benchmark: Benchmark, found: Found) -> None:
    """Read a standard data set from Parquet shards, the form in which the Hugging Face Hub stores images."""
    shards = require_all_shards(folder)
    labels = {split: [_shard_labels(path, benchmark) for path in paths] for split, paths in shards.items()}
    pooled = {split: [label for shard in labels[split] for label in shard] for split in shards}
    training_classes = set(pooled.get("train", ()))
    split_by_class = benchmark.from_imagenet and len(training_classes) <= len(benchmark.split_classes("train"))
    if benchmark.from_imagenet and not split_by_class:
        shards.pop("test", None)  # These are ILSVRC's validation images, which the benchmark does not use.
        found.notes.append("This copy is split by image. It was pooled, and may not hold the standard images.")
    for split, paths in shards.items():
        names = pooled[split]
        if names and not isinstance(names[0], str):
            if split_by_class:
                names, found.unnamed = by_rank(names, benchmark, split, paths[0]), True
            else:
                names = by_index(names, benchmark.classes, paths[0])
        for path, shard in zip(paths, labels[split], strict=True):
            images = Packed(path, image_cells(path, _column(path, "image", "img")))
            found.collections.append(Collection(images, names[: len(shard)], split))
            names = names[len(shard) :]
