"""Writing a data set's features, beside all else that decides its splits and its results."""

import hashlib
import os
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.encoded.containers import Column, write_columns
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.encoders.encoder import EncoderSpec
from hypmetric.encoders.feature_cache import FEATURE, CachedFeatures
from hypmetric.files.outputs import output_file
from hypmetric.files.paths import with_relative_paths
from hypmetric.formats.checkpoints import serialized
from hypmetric.images.looks import THUMBNAIL_BYTES


def seal_of(features: Iterable[NDArray[Any]]) -> str:
    """Hash features that come in parts ``[B, n]``. The hash shows whether a file's rows are still as written."""
    state = hashlib.sha256()
    for part in features:
        state.update(np.ascontiguousarray(part, FEATURE).data)
    return state.hexdigest()


def _paths(corpus: Corpus) -> list[str]:
    """Return each image's path from the data's folder, with forward slashes."""
    root = Path(corpus.root or "")
    folder = root.parent if root.is_file() else root
    start = "" if folder == Path() else os.path.join(folder, "")  # noqa: PTH118  # A Path drops the last separator.
    return [corpus.name(row).removeprefix(start).replace(os.sep, "/") for row in range(len(corpus))]


def _of_own_photos(corpus: Corpus) -> dict[str, Column]:
    """Return the columns by which a user's photos are split: near copies and groups must stay together."""
    rows = np.arange(len(corpus))
    looks, unchecked = corpus.looks(rows), corpus.unchecked

    def thumbnails(start: int, stop: int) -> NDArray[np.uint8]:
        return np.stack([look.thumbnail.reshape(-1) for look in looks[start:stop]])

    columns = {"thumbnail": Column(np.dtype(np.uint8), (len(rows), THUMBNAIL_BYTES), thumbnails)}
    if corpus.found.group_keys:
        columns["group"] = Column.of_text([corpus.found.groups[at] for at in corpus.positions(rows)])
        columns["camera"] = Column.of_text([keys.camera for keys in corpus.group_keys])
        columns["sitting"] = Column.of_text([keys.sitting for keys in corpus.group_keys])
    if unchecked.any():
        columns["unchecked"] = Column(unchecked.dtype, unchecked.shape, lambda start, stop: unchecked[start:stop])
    return columns


def _columns(corpus: Corpus, dataset: str, features: CachedFeatures, dim: int) -> dict[str, Column]:
    def some_features(start: int, stop: int) -> NDArray[np.float32]:
        features.shards.unmap()  # Otherwise every row that has been read would count as this process's memory.
        return features(np.arange(start, stop)).numpy()

    labels = [corpus.classes[number] for number in corpus.labels.tolist()]
    class_split = benchmarks()[dataset].class_split if dataset in benchmarks() else {}
    columns = {
        "path": Column.of_text(_paths(corpus)),
        "label": Column.of_text(labels),
        "split": Column.of_text([class_split[label] for label in labels] if class_split else corpus.splits.tolist()),
        "features": Column(FEATURE, (len(corpus), dim), some_features),
    }
    return columns | (_of_own_photos(corpus) if corpus.found.looks else {})


def write_encoded(path: Path, corpus: Corpus, dataset: str, features: CachedFeatures, encoder: EncoderSpec) -> None:
    """Write the file.

    Args:
        path: A ``.parquet`` or ``.npz`` file.
        corpus: The images.
        dataset: The name of their standard set, or ``folder``.
        features: The features of every row.
        encoder: The description of what made them.
    """
    columns, found = _columns(corpus, dataset, features, encoder.options["dim"]), corpus.found
    is_whole = len(corpus) == sum(map(len, corpus.sources))
    description = {
        "dataset": dataset,
        "encoder": asdict(encoder),
        "sources": [[source.fingerprint, len(source)] for source in corpus.sources] if is_whole else None,
        "seal": seal_of(columns["features"].parts()),
        "seen": b64encode(serialized({"records": found.seen}, "seen")).decode() if found.seen else None,
        "ancestors": found.ancestors,
        "tone_mapped": corpus.tone_mapped,
        "unnamed": found.unnamed,
        "notes": with_relative_paths([*found.said, *found.notes], path.parent),
        "unreadable": with_relative_paths(found.unreadable, path.parent),
    }
    with output_file(path) as temporary:
        write_columns(temporary, path.suffix, columns, description)
