"""Loading a user's own folders, tables or features, and checking every image before any work is done on it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from hypmetric.datamodules.corpus import Collection, Found
from hypmetric.datamodules.encoded.containers import description_of
from hypmetric.datamodules.sources import Files, Vectors
from hypmetric.errors import InputError, listing, require
from hypmetric.images.decoding import UnreadableImage, remark_lines
from hypmetric.images.inspection import inspect_files
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples, require_flags_used
from hypmetric.readers.manifests import Example, Features
from hypmetric.runtime.console import progress
from hypmetric.splits.groups import group_keys_of


def _disputed(examples: Sequence[Example], source: Files) -> list[str]:
    """Return one note if identical files have different labels, and otherwise none."""
    seen: dict[bytes, Example] = {}
    pairs = []
    for content, example in zip(source.hashes, examples, strict=True):
        first = seen.setdefault(content, example)
        if first.file.label != example.file.label:
            pairs.append(f"{first} = {example}")
    return (
        [f"{len(pairs)} pairs of identical files stand under different labels: {listing(pairs, 3)}."] if pairs else []
    )


def _class_tree(examples: Iterable[tuple[str, str, tuple[str, ...]]]) -> dict[str, tuple[str, ...]]:
    """Return the path of each class's group at each level, given each example's label, split and groups.

    Where the splits disagree about a class, the training split decides.
    """
    tree: dict[str, tuple[str, ...]] = {}
    for label, _, ancestors in sorted(examples, key=lambda example: example[1] != "train"):
        tree.setdefault(label, tuple(accumulate(ancestors, "{}/{}".format)))
    return tree


def read_own(root: Path, flags: LayoutFlags) -> Found:
    """Read the labelled images or features at ``root``. Unreadable images are left out, and listed in the result."""
    listed = list_examples(root, flags)
    skipped = [f"Skipped {listed.skipped}."] if listed.skipped else []
    require_flags_used(flags, [listed], root)
    if listed.features:
        return replace(_features(root, listed.features), said=skipped)
    return replace(read_images(listed.examples, "manifest" if listed.tables else "class folders"), said=skipped)


def _features(root: Path, tables: list[Features]) -> Found:
    collections = [Collection(Vectors(some.values, some.path), some.labels, some.splits) for some in tables]
    widths = {some.values.shape[1] for some in tables}
    require(len(widths) == 1, f"The files in {root} have {listing(sorted(widths))} features. Use one encoder.")
    rows = (row for some in tables for row in zip(some.labels, some.splits, some.ancestors, strict=True))
    groups = [name for some in tables for name in some.groups]
    found = Found("features", collections, ancestors=_class_tree(rows), group_keys=group_keys_of(groups, []))
    if encoded := [some.path for some in tables if description_of(some.path)]:
        remedy = "Name one file itself for that."
        found.notes.append(f"What {listing(encoded)} says of its encoder and its images is not used. {remedy}")
    return found


def read_images(examples: Sequence[Example], layout: str) -> Found:
    """Check the examples' files. Unreadable ones are left out, and listed in the result."""
    paths, found = [example.file.path for example in examples], Found(layout, [])
    outcomes = inspect_files(paths, [example.name for example in examples])
    readable, hashes, shots = [], [], []
    for position, outcome in enumerate(progress(outcomes, "Checking images", len(examples))):
        if isinstance(outcome, UnreadableImage):
            found.unreadable.append(str(outcome))
        else:
            readable.append(examples[position])
            hashes.append(outcome.file_hash)
            found.looks.append(outcome.look)
            shots.append(outcome.shot)
    if not readable:
        raise InputError(f"None of the {len(examples)} images can be read. {found.unreadable[0]}")
    if found.unreadable:
        found.notes.append(f"{len(found.unreadable)} of {len(examples)} images are unreadable and were left out.")
    source = Files([e.file.path for e in readable], [e.name for e in readable], hashes)
    found.notes += remark_lines((example, look.remarks) for example, look in zip(readable, found.looks, strict=True))
    found.notes += _disputed(readable, source)
    found.unchecked = [row for row, example in enumerate(readable) if example.file.unchecked]
    found.groups = [example.file.group for example in readable]
    found.group_keys = group_keys_of(found.groups, shots)
    found.ancestors = _class_tree((example.file.label, example.split, example.file.ancestors) for example in readable)
    found.collections.append(Collection(source, [e.file.label for e in readable], [e.split for e in readable]))
    return found
