"""Finding the photos that a command is given, encoding them, and merging labelled ones into one set of examples."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hypmetric.encoders.photos import Encoded, PhotoEncoder
from hypmetric.errors import InputError, listing, require
from hypmetric.files.paths import ARCHIVES, UNPACK
from hypmetric.images.folders import LabelledFile, find_images
from hypmetric.predictor.class_names import Classes, aligned, respelt
from hypmetric.predictor.support import Support
from hypmetric.readers.column_names import LayoutFlags
from hypmetric.readers.layouts import list_examples, require_flags_used
from hypmetric.readers.manifests import Listing, Withdrawn
from hypmetric.readers.spellings import same_classes
from hypmetric.runtime.console import log
from hypmetric.runtime.skipped import Skipped


def loose_photos(paths: Sequence[Path], what: str) -> list[Path]:
    """Return the files among ``paths`` and the images under its folders. ``what`` names their purpose in the log."""
    absent = [path for path in paths if not path.exists() and not path.is_symlink()]
    require(not absent, f"There is no {listing(absent)}. Check the path.")
    for archive in (path for path in paths if path.suffix.lower() in ARCHIVES and path.is_file()):
        raise InputError(f"{archive} {UNPACK}")
    skipped = Skipped()
    found = [image for path in paths for image in (find_images(path, skipped) if path.is_dir() else [path])]
    found = list(dict.fromkeys(found))
    if paths:
        require(bool(found), f"There are no images in {listing(paths)}" + (f", only {skipped}." if skipped else "."))
        log.info("Read %s: %s photos %s.", listing(paths, 4), f"{len(found):,}", what)
        skipped.announce()
    return found


class LabelledPhotos(NamedTuple):
    """The labelled photos that one argument of a command names.

    Attributes:
        files: The photos with their labels.
        manifests: The tables that list them. Class folders have none.
        unlabelled: The photos of those rows of a table that still hold the model's own answer.
        withdrawn: The photos whose label is taken away, by the hash of their content.
    """

    files: list[LabelledFile]
    manifests: list[Path]
    unlabelled: list[Path]
    withdrawn: dict[str, Withdrawn]

    def respelt(self, known: Iterable[str]) -> list[LabelledFile]:
        """Return the files, with a table's labels repaired. No spreadsheet has changed the names of folders."""
        return respelt(self.files, known) if self.manifests else self.files


def labelled_photos(root: Path, preferred: Sequence[str], flags: LayoutFlags) -> LabelledPhotos:
    """List the photos of class folders or a manifest. If they are split, take the first ``preferred`` split found."""
    return _source(root, list_examples(root, flags, images_only=True), preferred)


def _source(root: Path, listed: Listing, preferred: Sequence[str]) -> LabelledPhotos:
    examples = listed.examples
    present = {example.split for example in examples}
    split = next((name for name in ("", *preferred) if name in present or not present), None)
    require(split is not None, f"{root} has no {preferred[0]} split. Name the folder that holds the classes.")
    files = {example.file.path: example.file for example in examples if example.split == split}
    lost = {e.file.label for e in listed.missing if e.split == split} - {file.label for file in files.values()}
    require(not lost, f"No image of {listing(sorted(lost))} was found. Correct the paths, or remove the class.")
    left = [example.split for example in examples if example.split != split]
    if left:
        others = listing(sorted(set(left)))
        log.info("Only the %s split of %s is used, and not %d images of %s.", split, root, len(left), others)
    return LabelledPhotos(list(files.values()), listed.tables, listed.unlabelled, listed.withdrawn)


def example_sources(roots: Sequence[Path], flags: LayoutFlags) -> list[LabelledPhotos]:
    """List the examples of each root. A flag for their layout must find something in at least one of them."""
    listings = [list_examples(root, flags, images_only=True) for root in roots]
    if listings:
        require_flags_used(flags, listings, listing(roots))
    return [_source(root, listed, ["train"]) for root, listed in zip(roots, listings, strict=True)]


def encode(encoder: PhotoEncoder, paths: Sequence[Path], what: str) -> Encoded:
    """Encode the photos, and warn of each one that cannot be read. ``what`` names them in the log."""
    encoded = encoder(paths, what)
    for _, error in sorted(encoded.errors.items()):
        log.warning("%s", error)
    if encoded.errors:
        log.warning("%d of %d %s could not be read.", len(encoded.errors), len(paths), what)
    return encoded


def encode_labelled(encoder: PhotoEncoder, files: Sequence[LabelledFile], what: str) -> Support:
    """Encode the readable photos of one source.

    Identical files count once for each label that they have, and a checked label overrules an unchecked one.
    """
    encoded = encode(encoder, [file.path for file in files], what)
    first: dict[str, dict[str, int]] = {}  # A photo's content key → a label → the first row that has both.
    checked = {encoded.keys[row] for row in encoded.readable if not files[row].unchecked}
    counted = [row for row in encoded.readable if not files[row].unchecked or encoded.keys[row] not in checked]
    for row in counted:
        first.setdefault(encoded.keys[row], {}).setdefault(files[row].label, row)
    rows = sorted(row for labels in first.values() for row in labels.values())
    repeats = len(encoded.readable) - len(rows)
    if repeats:
        log.info("%d of the %s are identical to others, and count once.", repeats, what)
    disputed = [labels.values() for labels in first.values() if len(labels) > 1]
    if disputed:
        names = (" = ".join(str(files[row].path) for row in same) for same in disputed)
        log.warning("%d photos stand under several labels, and count for each: %s", len(disputed), listing(names))
    kept = [files[row] for row in rows]
    support = Support.of_photos(
        [file.path for file in kept],
        Encoded(encoded.features[rows], {}, [encoded.keys[row] for row in rows]),
        [file.label for file in kept],
        [file.group for file in kept],
        {file.label: file.ancestors for file in files if file.ancestors},
    )
    return support._replace(unchecked=frozenset(first.keys() - checked))


def named_alike(sources: Sequence[LabelledPhotos], known: Classes) -> list[list[LabelledFile]]:
    """Return each source's files, with one name for each class among all of them and the ``known`` classes."""
    spellings = {*known, *(file.label for source in sources if not source.manifests for file in source.files)}
    named = []
    for source in sources:
        files = source.respelt(spellings)
        respellings = same_classes({file.label for file in files}, known)
        for name, meant in respellings.items():
            log.info("%s is taken to be the class %s.", name, meant)
        files = [file._replace(label=respellings.get(file.label, file.label)) for file in files]
        spellings |= {file.label for file in files}
        named.append(aligned(files, known, may_be_new=True))
        known = {file.label: file.ancestors for file in named[-1]} | known
    return named


def withdrawn_from(sources: Sequence[LabelledPhotos], support: Support | None) -> dict[str, Withdrawn]:
    """Return the photos whose label the sources have taken away, and that did not become examples again later."""
    examples = set(support.keys if support else ())
    return {key: one for source in sources for key, one in source.withdrawn.items() if key not in examples}


def _of_no_class(sources: Sequence[LabelledPhotos], kept: Support | None, support: Support) -> frozenset[str]:
    """Return the keys of the photos of which a person has last said that they belong to no class."""
    said = dict.fromkeys(kept.no_class if kept else (), True)
    said |= {key: one.no_class for source in sources for key, one in source.withdrawn.items()}
    return frozenset(key for key, no_class in said.items() if no_class) - set(support.keys)


def gather_examples(
    encoder: PhotoEncoder, sources: Sequence[LabelledPhotos], known: Classes, kept: Support | None
) -> Support:
    """Encode the sources and merge them into one set of examples, in which a later label for a photo wins.

    Args:
        encoder: The classifier's encoder.
        sources: The labelled photos, in the order in which they were given.
        known: The classes of the saved classifier that is being extended. It is empty for a new classifier.
        kept: The examples that this classifier has kept. They come before those of the sources.
    """
    files = named_alike(sources, known)
    given = [encode_labelled(encoder, some, "support images") for some in files]
    parts = [kept.renamed({name: str(name) for name in kept.all_classes}), *given] if kept else given
    if not parts:
        return Support.empty(encoder.encoder)
    support = parts[0]
    for source, part in list(zip(sources, given, strict=True))[0 if kept else 1 :]:
        support = support.without(source.withdrawn.keys()).followed_by(part)
    readable = {label for part in parts for label in part.labels}
    lost = sorted({file.label for some in files for file in some} - readable)
    require(not lost, f"No image of {listing(lost)} can be read. Replace them, or remove the class.")
    final = set(zip(support.keys, support.labels, strict=True))
    changed = {pair for part in parts for pair in zip(part.keys, part.labels, strict=True)} - final
    if changed:
        log.info("Labels that gave way to a later one, or to one that is checked: %d.", len(changed))
    emptied = sorted(readable - set(support.labels))
    if emptied:
        log.warning("Every example of %s has a later label, so that class is gone.", listing(emptied))
        support = support._replace(names={label: n for label, n in support.names.items() if label not in emptied})
    # A classifier that was fitted in Python may have numbers as labels. It keeps them unless a class is added.
    if kept and set(support.labels) <= set(map(str, kept.all_classes)):
        support = support.renamed({str(name): name for name in kept.all_classes})
    support = support._replace(no_class=_of_no_class(sources, kept, support))
    paths = {key: path for part in given for key, path in zip(part.keys, part.paths, strict=True)}
    return support.with_views(encoder, [paths.get(key) for key in support.keys], "views")
