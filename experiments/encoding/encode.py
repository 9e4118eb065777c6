"""Reading the images, encoding those that the cache lacks, and writing all the features."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.encoded.writing import write_encoded
from hypmetric.datamodules.own_data import read_images
from hypmetric.datamodules.settings import DataSettings
from hypmetric.encoders.described import description_of
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.feature_cache import Extraction, require_sound
from hypmetric.errors import require
from hypmetric.experiments.encoding.in_workers import Made, encode_in_workers
from hypmetric.files.outputs import written_in
from hypmetric.images.decoding import UnreadableImage
from hypmetric.images.folders import LabelledFile, find_images, subfolders
from hypmetric.launching.jobs import Jobs
from hypmetric.launching.request import LOCAL, Launch
from hypmetric.readers.manifests import Example
from hypmetric.readers.tables import tables_in
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.devices import choose_device, describe
from hypmetric.runtime.skipped import Skipped


class Request(NamedTuple):
    """What is asked for besides the images and the encoder. ``jobs`` is ``None`` if this process does the work."""

    dataset: str
    device: str
    launch: Launch
    jobs: Jobs | None
    output: Path


def has_no_labels(root: Path) -> bool:
    """Return whether a folder has nothing that could label its images: no table, and no subfolder with any."""
    if not root.is_dir() or any(path.name not in written_in(root) for path in tables_in(root)):
        return False
    return not any(next(find_images(folder), None) for folder in subfolders(root))


def _read_unlabelled(root: Path) -> Corpus:
    require(root.is_dir(), f"{root} is not a folder. Give a folder of images, or drop --labels false.")
    skipped = Skipped()
    examples = [Example(LabelledFile(path, ""), "") for path in find_images(root, skipped)]
    require(bool(examples), f"{root} holds no images" + (f", only {skipped}." if skipped else "."))
    log.info("Read %s: %s images with no labels.", root, f"{len(examples):,}")
    skipped.announce()
    return Corpus(replace(read_images(examples, "images"), ancestors={}), [""], root)


def read_corpus(settings: DataSettings, with_labels: bool) -> Corpus:
    """Read the images to encode, and list the unreadable ones."""
    corpus = load_corpus(settings) if with_labels else _read_unlabelled(Path(settings.root or "").expanduser())
    require(not corpus.holds_features, f"{corpus.root} holds features already. Give images.")
    corpus.found.warn()
    return corpus


def _drop_unreadable(corpus: Corpus, encoder: Encoder) -> None:
    """Decode every image as the encoder does, and leave out those that fail. No reader checks a standard set's."""
    steps, readable, errors = encoder.spec.preprocessing, [], []
    for row in progress(range(len(corpus)), "Checking images"):
        try:
            corpus.image(row, steps.resize, steps.tone_mapping)
            readable.append(row)
        except UnreadableImage as error:
            log.warning("%s", error)
            errors.append(str(error))
    require(bool(readable), f"None of the {len(corpus):,} images can be read.")
    corpus.found.unreadable += errors
    corpus.found.notes.append(f"{len(errors)} of {len(corpus)} images are unreadable and were left out.")
    corpus.keep(np.array(readable))


def _features(corpus: Corpus, encoder: Encoder, request: Request) -> Made:
    _, device, launch, jobs, _ = request
    if launch.launcher == LOCAL:
        chosen = choose_device(device)
        log.info("Device: %s.", describe(chosen) if jobs is None else chosen.type)
        extraction = Extraction(corpus, encoder, chosen, None)
        if jobs is None or not len(extraction.features.shards.lacking()):
            return Made(extraction.complete(), encoder.precision_on(chosen))
    assert jobs is not None
    made = encode_in_workers(corpus, encoder, device, jobs, launch.workers)
    if made.features.drop_damaged():
        made = encode_in_workers(corpus, encoder, device, jobs, launch.workers)
        require_sound(made.features)
    return made


def encode(corpus: Corpus, encoder: Encoder, request: Request) -> str:
    """Write the corpus's features, and return what to tell the user."""
    training = np.flatnonzero(corpus.splits == "train")
    encoder = encoder.fitted_to(corpus.levels(training if len(training) else np.arange(len(corpus))))
    try:
        made = _features(corpus, encoder, request)
    except UnreadableImage:
        _drop_unreadable(corpus, encoder)
        made = _features(corpus, encoder, request)
    write_encoded(request.output, corpus, request.dataset, made.features, description_of(encoder, made.precision))
    unreadable = len(corpus.found.unreadable)
    left_out = f" {unreadable:,} unreadable images are left out, and listed in its description." if unreadable else ""
    contents = f"{len(corpus):,} images with {encoder.dim:,} features of {encoder.spec.name}"
    return f"Wrote {request.output}: {contents}.{left_out}"
