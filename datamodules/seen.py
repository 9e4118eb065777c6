"""What a model has learned from, remembered by its content, and keeping that out of every later test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from hypmetric.datamodules.corpus import Collection, Corpus, Found
from hypmetric.datamodules.cutting import Mask
from hypmetric.datamodules.duplicates import first_duplicates
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.sources import Source
from hypmetric.datamodules.splitting import Splits, make_splits, only_test_split
from hypmetric.datamodules.standard.benchmarks import brings_its_test
from hypmetric.errors import listing, require
from hypmetric.images.folders import LabelledFile
from hypmetric.images.looks import Look, glance
from hypmetric.runtime.loading import Indices, in_threads
from hypmetric.splits.image_duplicates import duplicates_among

MOSTLY = 0.9  # Data that holds this share of a model's training and validation images is its own data still.
SKETCH = 8  # So many numbers are kept of a row of features.
ROUNDING = 0.05  # Features that are computed or saved again move by less than this share of the way to their neighbour.
ROWS = 4096  # Of features, which are read at once.

Records = Sequence[Mapping[str, Any]]  # One `Seen` for each training, as a checkpoint holds them, the latest last.


class Seen(NamedTuple):
    """The ``N`` training and validation images of one training."""

    fingerprint: str  # Of its splits.
    keys: Tensor  # [N], see `Corpus.content_keys`.
    thumbnails: Tensor | None  # [N, side, side], grey bytes, by which an image is known after it was saved again.
    sketches: Tensor | None  # [N, SKETCH], the same for features.
    validated: Tensor  # [N], whether it was in the validation split.
    labels: Tensor  # [N], positions in `classes`.
    classes: list[str]
    new_classes: bool  # Whether its test had only other classes,
    new_groups: bool  # and whether it had only other groups.
    groups: list[str]  # The hashes of the images' given groups, or else of their cameras, if those were held out.


def record_of(splits: Splits) -> dict[str, Any]:
    """Return what a model that is trained on these splits has seen, as tensors and plain values."""
    corpus, rows = splits.corpus, np.concatenate([splits.rows["train"], splits.rows["val"]])
    grey = [look.thumbnail.mean(-1).round().astype(np.uint8) for look in corpus.looks(rows)]
    groups, names = _groups(splits), _group_names(corpus)
    tested_groups = {names[row] for row in splits.rows["test"]}
    return Seen(
        fingerprint=splits.fingerprint(),
        keys=torch.from_numpy(corpus.content_keys(rows)),
        thumbnails=torch.from_numpy(np.stack(grey)) if grey else None,
        sketches=torch.from_numpy(_sketches(corpus, rows)) if corpus.holds_bare_features else None,
        validated=torch.arange(len(rows)) >= len(splits.rows["train"]),
        labels=torch.from_numpy(corpus.labels[rows]),
        classes=corpus.classes,
        new_classes=not np.isin(splits.labels("test"), corpus.labels[rows]).any(),
        new_groups=groups is not None and not np.isin(groups[splits.rows["test"]], groups[rows]).any(),
        groups=sorted({names[row] for row in rows} - tested_groups - {""}),
    )._asdict()


def _group_names(corpus: Corpus) -> list[str]:
    """Return the hash of each row's given group or camera, which is the same in any other data."""
    return [one.given or one.camera for one in corpus.group_keys] or [""] * len(corpus)


def _sketches(corpus: Corpus, rows: Indices) -> NDArray[np.float32]:
    """Return the sums of every ``SKETCH``-th feature, ``[N, SKETCH]``. Rounding the features hardly moves those."""
    sums = []
    for some in np.array_split(rows, len(rows) // ROWS + 1):
        features = corpus.vectors(some).astype(np.float32)
        sums.append(np.stack([features[:, first::SKETCH].sum(1) for first in range(SKETCH)], 1))
    return np.concatenate(sums)


def _rounded_again(present: NDArray[np.float32], gone: NDArray[np.float32]) -> Mask:
    """Return which of the ``present`` sketches lie far nearer to one that is ``gone`` than any other of those does."""
    gone = np.unique(gone, axis=0)
    tree = KDTree(gone)
    reach = ROUNDING * np.linalg.norm(gone.std(0))  # A bound makes the search quick where nothing is near.
    distances, nearest = tree.query(present, distance_upper_bound=reach)
    are_near: Mask = np.isfinite(distances)
    are_near[are_near] = distances[are_near] <= ROUNDING * tree.query(gone[nearest[are_near]], k=2)[0][:, 1]
    return are_near


def _groups(splits: Splits) -> Indices | None:
    """Return the group number of each row of the corpus, if it has groups."""
    found = splits.groupings(np.arange(len(splits.corpus)))
    return found[0].firsts.numpy() if found else None


def _saved_again(corpus: Corpus, keys: Indices, seen: Seen) -> Mask:
    """Return which rows are near copies of remembered images that the corpus no longer has, ``[N]``."""
    rows, number = np.arange(len(corpus)), {name: number for number, name in enumerate(corpus.classes)}
    labels = torch.tensor([number.get(name, -1) for name in seen.classes])[seen.labels]
    gone = (labels >= 0) & ~torch.isin(seen.keys, torch.from_numpy(keys))
    if seen.sketches is not None and gone.any() and corpus.holds_features:
        return _rounded_again(_sketches(corpus, rows), seen.sketches[gone].numpy())
    if seen.thumbnails is None or not gone.any() or not corpus.found.looks:
        return np.zeros(len(corpus), bool)
    present = torch.from_numpy(np.stack([look.thumbnail for look in corpus.looks(rows)]))
    thumbnails = torch.cat([present, seen.thumbnails[gone, ..., None].expand(-1, -1, -1, 3)])
    originals = duplicates_among(thumbnails, torch.cat([torch.from_numpy(corpus.labels), labels[gone]]))
    return np.isin(originals[rows], originals[len(rows) :])


def _seen_images(corpus: Corpus, duplicates: Indices | None, keys: Indices, seen: Seen) -> Mask:
    """Return which rows are remembered images or near copies of them, given each row's content key, ``[N]``."""
    found = np.isin(keys, seen.keys.numpy()) | _saved_again(corpus, keys, seen)
    return found if duplicates is None else np.isin(duplicates, duplicates[found])


def seen_among(files: Sequence[LabelledFile], records: Records) -> set[Path]:
    """Return the absolute paths of those files that are remembered images, or near copies of them."""
    looks = zip(files, in_threads(glance, [file.path for file in files]), strict=True)
    readable = {file: look for file, look in looks if isinstance(look, Look)}
    if not readable:
        return set()
    paths, labels = [file.path for file in readable], [file.label for file in readable]
    found = Found("photos", [Collection(Source("the photos", len(paths), ""), labels)], looks=list(readable.values()))
    corpus = Corpus(found, sorted(set(labels)))
    keys, originals = corpus.content_keys(np.arange(len(corpus))), first_duplicates(corpus)
    are_seen = np.any([_seen_images(corpus, originals, keys, Seen(**record)) for record in records], axis=0)
    return {path.absolute() for path, is_seen in zip(paths, are_seen, strict=True) if is_seen}


def _seen_classes(corpus: Corpus, keys: Indices, seen: Seen) -> list[int]:
    """Return the classes that have a remembered name, or that now hold most of what is left of a remembered class."""
    names = {seen.classes[number] for number in seen.labels.unique().tolist()}
    label_of = dict(zip(seen.keys.tolist(), seen.labels.tolist(), strict=True))
    then = np.array([label_of.get(key, -1) for key in keys.tolist()])
    (was, now), counts = np.unique([then[then >= 0], corpus.labels[then >= 0]], axis=1, return_counts=True)
    renamed = now[counts > np.bincount(was, counts)[was] / 2].tolist()
    return [*renamed, *(number for number, name in enumerate(corpus.classes) if name in names)]


def _spent(splits: Splits, keys: Indices, records: Records) -> Mask:
    """Return which rows can no longer test the model, ``[N]``.

    They are its images. Where its own test had new groups or new classes, they are also the rest of those.
    """
    corpus, spent = splits.corpus, np.zeros(len(keys), bool)
    for seen in (Seen(**record) for record in records):
        if seen.new_groups and not set(seen.classes).isdisjoint(corpus.classes):  # Unrelated data has a station 1 too.
            spent |= np.isin(_group_names(corpus), seen.groups)
        images = _seen_images(corpus, splits.duplicates, keys, seen)
        if not images.any():
            continue
        spent |= images
        if seen.new_classes:
            spent |= np.isin(corpus.labels, _seen_classes(corpus, keys, seen))
        elif seen.new_groups and (groups := _groups(splits)) is not None:
            spent |= np.isin(groups, groups[images])
    return spent


def _splits_then(keys: Indices, seen: Seen) -> dict[str, Indices]:
    """Return the rows that were trained and validated on, or none unless the corpus has nearly all of them."""
    is_own = np.isin(seen.keys.numpy(), keys).mean() >= MOSTLY
    trained = np.isin(keys, seen.keys[~seen.validated].numpy()) & is_own
    validated = np.isin(keys, seen.keys[seen.validated].numpy()) & is_own & ~trained
    return {"train": np.flatnonzero(trained), "val": np.flatnonzero(validated)} if validated.any() else {}


def splits_for_testing(corpus: Corpus, settings: DataSettings, episodic: bool, records: Records) -> Splits:
    """Return the corpus's test rows that a trained model has not learned from. A note counts the others.

    If it is the model's own data after a change, the former training and validation rows come back too.
    """
    splits = only_test_split(corpus, settings, episodic)
    if not records or brings_its_test(settings.dataset):
        return splits
    keys, tested = corpus.content_keys(np.arange(len(corpus))), splits.rows["test"]
    spent = _spent(splits, keys, records)
    rows = splits.rows | _splits_then(keys, Seen(**records[-1])) | {"test": tested[~spent[tested]]}
    require(
        len(rows["test"]) > 0,
        f"The model was trained or validated on all that {corpus.root} has to test on. Give it new images.",
    )
    unseen = replace(splits, rows=rows, left_out=int(spent[tested].sum()))
    if unseen.left_out:
        gone = sorted(set(splits.classes("test")) - set(unseen.classes("test")))
        classes = f" That is all of {len(gone):,} classes: {listing(gone)}." if gone else ""
        corpus.found.notes.append(left_out_note(unseen.left_out, len(rows["test"])) + classes)
    return unseen


def splits_for_training(corpus: Corpus, settings: DataSettings, episodic: bool, records: Records) -> Splits:
    """Split the corpus for a model that has been trained before. What it has learned from stays out of the test."""
    usual = make_splits(corpus.copy(), settings, episodic)
    if not records or brings_its_test(settings.dataset) or is_unchanged(usual, records):
        return usual
    keys = corpus.content_keys(np.arange(len(corpus)))
    spent = _spent(only_test_split(corpus.copy(), settings, episodic), keys, records)
    if not spent.any():
        return usual
    trained = torch.cat([record["keys"][~record["validated"]] for record in records]).numpy()
    splits = make_splits(corpus.copy(), settings, episodic, {"test": spent, "val": np.isin(keys, trained)})
    splits.corpus.found.notes.append(left_out_note(int(spent.sum()), len(splits.rows["test"])))
    return replace(splits, left_out=int(spent.sum()))


def remembered(records: Records, splits: Splits, dataset: str) -> list[Mapping[str, Any]]:
    """Return what a model has seen, once it is trained on these splits too."""
    is_known = brings_its_test(dataset) or splits.only_tests or is_unchanged(splits, records)
    return [*records] if is_known else [*records, record_of(splits)]


def is_unchanged(splits: Splits, records: Records) -> bool:
    """Return whether these are the very images and the very cut of the latest training."""
    return bool(records) and records[-1]["fingerprint"] == splits.fingerprint()


def left_out_note(count: int, tested: int) -> str:
    """Say how many images a test leaves out."""
    why = "were trained or validated on, or belong with ones that were"
    return f"{count:,} images {why}, and are left out of the test, which has {tested:,}."
