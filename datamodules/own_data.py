"""Loading a user's own folders, tables or features, and checking every image before any work is done on it."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from hypmetric.datamodules.corpus import Collection, Found
from hypmetric.datamodules.sources import Files, Vectors
from hypmetric.errors import InputError, listing, require
from hypmetric.images.decoding import UnreadableImage, remark_lines, shot_of
from hypmetric.images.looks import Look, glance
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples, require_flags_used
from hypmetric.readers.manifests import Example
from hypmetric.runtime.console import progress
from hypmetric.runtime.loading import in_threads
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
    given = [name for some in listed.features for name in some.groups]
    require_flags_used(flags, [listed], root)
    if listed.features:
        collections = [
            Collection(Vectors(some.values, some.path), some.labels, some.splits) for some in listed.features
        ]
        widths = {some.values.shape[1] for some in listed.features}
        require(len(widths) == 1, f"The files in {root} have {listing(sorted(widths))} features. Use one encoder.")
        rows = (row for some in listed.features for row in zip(some.labels, some.splits, some.ancestors, strict=True))
        return Found(
            "features", collections, ancestors=_class_tree(rows), said=skipped, group_keys=group_keys_of(given, [])
        )

    found, examples = Found("manifest" if listed.tables else "class folders", [], said=skipped), listed.examples
    glances = in_threads(lambda example: glance(example.file.path, example.name), examples)
    outcomes = list(progress(glances, "Checking images", len(examples)))
    found.unreadable = [str(outcome) for outcome in outcomes if isinstance(outcome, UnreadableImage)]
    found.looks = [outcome for outcome in outcomes if isinstance(outcome, Look)]
    readable = [example for example, outcome in zip(examples, outcomes, strict=True) if isinstance(outcome, Look)]
    if not readable:
        raise InputError(f"None of the {len(examples)} images can be read. {found.unreadable[0]}")
    if found.unreadable:
        found.notes.append(f"{len(found.unreadable)} of {len(examples)} images are unreadable and were left out.")
    source = Files([example.file.path for example in readable], [example.name for example in readable])
    found.notes += remark_lines((example, look.remarks) for example, look in zip(readable, found.looks, strict=True))
    found.notes += _disputed(readable, source)
    found.unchecked = [row for row, example in enumerate(readable) if example.file.unchecked]
    found.group_keys = group_keys_of([e.file.group for e in readable], [shot_of(e.file.path) for e in readable])
    found.ancestors = _class_tree((example.file.label, example.split, example.file.ancestors) for example in readable)
    found.collections.append(Collection(source, [e.file.label for e in readable], [e.split for e in readable]))
    return found
