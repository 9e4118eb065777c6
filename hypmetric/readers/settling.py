"""Tidying the labels of the examples that the readers have listed."""

import re
import unicodedata

from hypmetric.errors import listing
from hypmetric.files.spreadsheet import as_spreadsheets_save
from hypmetric.readers.manifests import Listing
from hypmetric.readers.split_folders import NO_LABEL
from hypmetric.runtime.console import log

_DOUBTFUL = re.compile(r"_.+|unsorted|unclassified|unknown|no[ _-]?label|none|null|nan|n/?a|misc|-1", re.IGNORECASE)


def settle_labels(found: Listing) -> None:
    """Drop examples that are marked as unlabelled, keep the last label of each file, and warn of doubtful classes."""
    marked = [e for e in found.examples if any(map(NO_LABEL.fullmatch, (*e.file.groups, e.file.label)))]
    for name in dict.fromkeys("/".join((*e.file.groups, e.file.label)) for e in marked):
        log.warning("%s is taken to hold images with no label, and is no class. Rename it if it is one.", name)
    found.skipped.add("images marked as unlabelled", *(example.file.path for example in marked))
    left_out = set(marked)
    examples = [example for example in found.examples if example not in left_out]

    last = {(example.file.path, example.part): example.file.label for example in examples}
    found.examples = [example for example in examples if example.file.label == last[example.file.path, example.part]]
    if twice := dict.fromkeys(str(e) for e in examples if e.file.label != last[e.file.path, e.part]):
        names = listing(twice)
        log.warning("%d photos are listed under several labels, of which the last counts: %s", len(twice), names)

    labels = {example.file.label for example in found.examples} | {name for f in found.features for name in f.labels}
    if (doubtful := sorted(filter(_DOUBTFUL.fullmatch, labels))) and labels != {"-1", "1"}:
        log.warning("These count as classes: %s. If one stands for no label, take its examples out.", listing(doubtful))
    spellings: dict[object, set[str]] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold().strip(" .")
        spellings.setdefault(as_spreadsheets_save(folded), set()).add(label)
    if alike := sorted(" / ".join(sorted(names)) for names in spellings.values() if len(names) > 1):
        log.warning("These count as different classes, though they differ only in spelling: %s", listing(alike))
