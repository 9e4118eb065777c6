"""Tidying the labels of the examples that the readers have listed."""

import re
import unicodedata

from hypmetric.errors import InputError, listing, require
from hypmetric.files.spreadsheet import as_spreadsheets_save
from hypmetric.readers.column_names import AS_IT_STANDS
from hypmetric.readers.manifests import Listing
from hypmetric.readers.split_folders import NO_LABEL
from hypmetric.runtime.console import log

_NOT_YET = re.compile(
    r"[\W_]*(unsorted|unclassified|uncategori[sz]ed|no[ _-]?labels?|to[ _-]?(sort|label|do)|new folder)[\W_\d]*",
    re.IGNORECASE,
)
_DOUBTFUL = re.compile(r"_.+|unknown|none|null|nan|n/?a|misc|-1", re.IGNORECASE)


def settle_labels(found: Listing) -> None:
    """Drop examples that are marked as unlabelled, refuse what is ambiguous, and warn of doubtful classes."""
    doubted = [example for example in found.examples if example.file.label not in found.decided]
    marked = [e for e in doubted if any(map(NO_LABEL.fullmatch, (*e.file.ancestors, e.file.label)))]
    for name in dict.fromkeys("/".join((*e.file.ancestors, e.file.label)) for e in marked):
        log.warning("%s is taken to hold images with no label, and is no class. Rename it if it is one.", name)
    found.skipped.add("images marked as unlabelled", *(example.file.path for example in marked))
    left_out = set(marked)
    examples = [example for example in found.examples if example not in left_out]

    last = {(example.file.path, example.split): example.file.label for example in examples}
    found.examples = [example for example in examples if example.file.label == last[example.file.path, example.split]]
    twice = dict.fromkeys(str(e) for e in examples if e.file.label != last[e.file.path, e.split])
    if twice:
        several = f"{len(twice)} photos are listed under several labels: {listing(twice)}."
        remedy = f"Keep one label for each. To have the last one count, {AS_IT_STANDS}."
        require(bool(found.flags.allow_ambiguous), f"{several} {remedy}")
        log.warning("%s The last one counts.", several)

    labels = {example.file.label for example in found.examples} | {name for f in found.features for name in f.labels}
    waiting = sorted(filter(_NOT_YET.fullmatch, labels - found.decided))
    if waiting and not found.flags.allow_ambiguous:
        remedy = f"Rename it to unlabelled, or take it out. If it is a class, {AS_IT_STANDS}."
        raise InputError(f"{listing(waiting)} may be a class, or may hold what has none yet. {remedy}")
    doubtful = sorted(filter(_DOUBTFUL.fullmatch, labels - found.decided))
    if doubtful and labels != {"-1", "1"}:
        log.warning("These count as classes: %s. If one stands for no label, take its examples out.", listing(doubtful))
    spellings: dict[object, set[str]] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold().strip(" .")
        spellings.setdefault(as_spreadsheets_save(folded), set()).add(label)
    alike = sorted(" / ".join(sorted(names)) for names in spellings.values() if len(names) > 1)
    if alike:
        log.warning("These count as different classes, though they differ only in spelling: %s", listing(alike))
