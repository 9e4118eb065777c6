"""A user's own data as a corpus, with every image checked first. ``layouts`` finds it."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from hypmetric.console import progress
from hypmetric.datamodules.corpus import Found, Labelled
from hypmetric.datamodules.readers.column_names import Wanted
from hypmetric.datamodules.readers.layouts import list_examples
from hypmetric.datamodules.readers.manifests import Example
from hypmetric.datamodules.sources import Files, Vectors
from hypmetric.errors import InputError, listing, require
from hypmetric.files.storage import file_hash
from hypmetric.images import RETONED, UnreadableImage, load_image, remark_lines, remarks_on
from hypmetric.loading import in_threads

GLANCE = 16  # Pixels that are enough to tell whether an image is whole and shows anything.


def _twins(examples: Sequence[Example]) -> list[str]:
    """Warnings about identical files under two labels, in two parts, or where the split is yet to be made."""
    seen: dict[str, Example] = {}
    disputed, leaking = [], []
    for example in examples:
        first = seen.setdefault(file_hash(example.file.path), example)
        pair = f"{first.name or first.file.path} = {example.name or example.file.path}"
        if first.file.label != example.file.label:
            disputed.append(pair)
        elif first is not example and (first.part != example.part or not first.part):
            leaking.append(pair)
    faults = {"stand under different labels": disputed, "may lie across splits and inflate the accuracy": leaking}
    return [
        f"{len(some)} pairs of identical files {what}: {listing(some, 3)}." for what, some in faults.items() if some
    ]


def _check(example: Example) -> list[str] | UnreadableImage:
    """The remarks on the image, or why it cannot be read."""
    try:
        return remarks_on(load_image(example.file.path, example.name, GLANCE))
    except UnreadableImage as error:
        return error


def read_own(root: Path, wanted: Wanted) -> Found:
    """Read whichever form ``root`` has."""
    listed = list_examples(root, wanted)
    skipped = [f"Skipped {listed.skipped}."] if listed.skipped else []
    if listed.features:
        widths = {some.source.array.shape[1] for some in listed.features if isinstance(some.source, Vectors)}
        require(len(widths) == 1, f"The files in {root} have {listing(sorted(widths))} features. Use one encoder.")
        return Found("features", listed.features, said=skipped)

    found, examples = Found("manifest" if listed.tables else "class folders", [], said=skipped), listed.examples
    outcomes = list(progress(in_threads(_check, examples), "Checking images", len(examples)))
    found.unreadable = [str(outcome) for outcome in outcomes if isinstance(outcome, UnreadableImage)]
    checked = [pair for pair in zip(examples, outcomes, strict=True) if isinstance(pair[1], list)]
    remarks = [(e.name or e.file.path, made) for e, made in checked if isinstance(made, list)]
    readable = [example for example, _ in checked]
    if not readable:
        raise InputError(f"None of the {len(examples)} images can be read. {found.unreadable[0]}")
    if found.unreadable:
        found.notes.append(f"{len(found.unreadable)} of {len(examples)} images are unreadable and were left out.")
    found.notes += remark_lines(remarks) + _twins(readable)
    found.retoned = any(RETONED in made for _, made in remarks)
    for example in sorted(readable, key=lambda example: example.part != "train"):
        found.groups.setdefault(example.file.label, tuple(accumulate(example.file.groups, "{}/{}".format)))
    source = Files([example.file.path for example in readable], [example.name for example in readable])
    found.collections.append(Labelled(source, [e.file.label for e in readable], [e.part for e in readable]))
    return found
