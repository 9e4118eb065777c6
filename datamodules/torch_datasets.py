"""Reading PyTorch ``Dataset``s, such as torchvision's, whose items are pairs of an image or features and a label."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from hypmetric.datamodules.corpus import Collection, Corpus, Found
from hypmetric.datamodules.sources import Source, Vectors
from hypmetric.errors import InputError, listing, require
from hypmetric.files.shards import Keys, as_keys, key_of
from hypmetric.images.decoding import as_image, remark_lines
from hypmetric.images.looks import look_at
from hypmetric.images.tone_mapping import EXTENT, USUAL, ToneMapping
from hypmetric.readers.column_names import split_name
from hypmetric.runtime.arrays import as_array
from hypmetric.runtime.console import progress

READ_TWICE = 64  # So many items show a transform that acts on one image in ten.

Names = tuple[str, ...]


def _input(value: Any, where: str, tone_mapping: ToneMapping) -> Image.Image | NDArray[Any]:
    """Convert an item's input to an RGB image or, if it has one dimension, to a vector of features ``[n]``."""
    if isinstance(value, Image.Image):
        return as_image(value, tone_mapping=tone_mapping)
    if isinstance(value, torch.Tensor) and value.dim() == 3 and len(value) in (1, 3, 4):
        value = value.permute(1, 2, 0)
    array = np.asarray(as_array(value))
    require(array.dtype.kind in "fiub" and array.ndim > 0, f"{where} is no image, tensor or vector of features.")
    if array.ndim == 1:
        return array
    if array.dtype.kind == "f":
        low, high = float(array.min()), float(array.max())
        remedy = (
            "divide it by 255."
            if low >= -2.55 and 16 < high < 258
            else "leave out Normalize, since the encoder applies its own."
        )
        require(
            low >= -0.01 and high <= 1.01,
            f"{where} has values from {low:.3g} to {high:.3g}. A float image must run from 0 to 1: {remedy}",
        )
        # Resizing overshoots 0 and 1 a little, and such values would wrap around in uint8.
        array = (255 * array.astype(np.float32)).round().clip(0, 255).astype(np.uint8)
    return as_image(array, tone_mapping=tone_mapping)


def _item(
    dataset: Any, row: int, origin: str, tone_mapping: ToneMapping = USUAL
) -> tuple[Image.Image | NDArray[Any], Any]:
    """Return the input and the label of one item, and refuse an item of any other form."""
    item, where = dataset[row], f"Item {row} of {origin}"
    require(isinstance(item, tuple | list) and len(item) >= 2, f"{where} is not a pair. Return (input, label).")
    label = np.asarray(item[1])
    require(label.size == 1 and label.dtype.kind != "O", f"{where} has no single label. Return a number or a name.")
    require(label.item() == label.item(), f"{where} has the label NaN. Leave it out.")
    return _input(item[0], where, tone_mapping), label.item()


class DatasetImages(Source):
    """The images of a ``Dataset``, which are fetched from it one at a time."""

    def __init__(self, dataset: Any, origin: str, fingerprint: str, keys: Keys) -> None:
        super().__init__(origin, len(dataset), fingerprint)
        self.dataset, self._keys = dataset, keys

    def keys(self) -> Keys:
        return self._keys

    def image(self, row: int, at_least: int | None = None, tone_mapping: ToneMapping = USUAL) -> Image.Image:
        return as_image(_item(self.dataset, row, self.origin, tone_mapping)[0])


def _require_steady(dataset: Any, origin: str) -> None:
    """Refuse random transforms. Each image is read once, so one arbitrary draw would stand for it for ever."""
    for row in np.linspace(0, len(dataset) - 1, READ_TWICE).astype(int).tolist():
        first, second = (_item(dataset, row, origin)[0].tobytes() for _ in range(2))
        remedy = "Remove its random transforms. To augment, set pretrain.augmentation or model.augmentation."
        require(first == second, f"Item {row} of {origin} differs from one reading to the next. {remedy}")


def _scan(dataset: Any, origin: str, found: Found) -> tuple[Source, list[Any]]:
    """Read every item once, and return the source and the labels. Looks and notes are added to ``found``."""
    indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not isinstance(dataset, str)
    require(indexable and len(dataset) > 0, f"{origin} must be a Dataset with a length above 0 and numbered items.")
    _require_steady(dataset, origin)
    contents, keys, vectors, labels, remarks = hashlib.sha256(), [], [], [], []
    for row in progress(range(len(dataset)), f"Reading {origin}"):
        value, label = _item(dataset, row, origin)
        labels.append(label)
        if isinstance(value, Image.Image):
            content = repr(value.size).encode() + value.tobytes()
            contents.update(content)
            # A deep image is stretched to its own range here, so two ranges can give the same pixels.
            keys.append(key_of(content + repr(value.info.get(EXTENT)).encode()))
            found.looks.append(look_at(value))
            remarks.append((f"item {row} of {origin}", found.looks[-1].remarks))
        else:
            vectors.append(value)
    found.notes += remark_lines(remarks)
    if not vectors:
        return DatasetImages(dataset, origin, contents.hexdigest(), as_keys(keys)), labels
    alike = len(vectors) == len(labels) and len({len(vector) for vector in vectors}) == 1
    require(alike, f"{origin} must give only images, or only features of one length.")
    return Vectors(np.stack(vectors), origin), labels


def _holder(dataset: Any, row: int) -> Any:
    """Return the ``Dataset`` that an item comes from, inside any that are cut from others or added together."""
    while isinstance(dataset, Subset | ConcatDataset):
        if isinstance(dataset, Subset):
            dataset, row = dataset.dataset, int(dataset.indices[row])
        else:
            part = bisect_right(dataset.cumulative_sizes, row)
            dataset, row = dataset.datasets[part], row - [0, *dataset.cumulative_sizes][part]
    return dataset


def _class_list(dataset: Any, labels: list[Any]) -> Names | None:
    """Return torchvision's ``dataset.classes`` if the labels are positions in that list, and otherwise ``None``."""
    names = getattr(dataset, "classes", None)
    if names is None or getattr(dataset, "target_transform", None) is not None:
        return None
    names = tuple(map(str, names))
    numbered = all(type(label) is int and 0 <= label < len(names) for label in labels)
    return names if numbered and len(set(names)) == len(names) else None


def _class_lists(dataset: Any, labels: list[Any]) -> list[Names | None]:
    """Return for each item the list of classes that its label is a position in, if there is one."""
    holders = [_holder(dataset, row) for row in range(len(labels))]
    held: dict[int, tuple[Any, list[Any]]] = {}
    for holder, label in zip(holders, labels, strict=True):
        held.setdefault(id(holder), (holder, []))[1].append(label)
    lists = {key: _class_list(*pair) for key, pair in held.items()}
    return [lists[id(holder)] for holder in holders]


def _require_numbers_agree(lists: set[Names | None], labels: set[Any]) -> None:
    """Refuse to match classes by their numbers, where the names that are known show that those differ."""
    named = [names for names in lists if names is not None]
    require(
        not named or (len(named) == 1 and labels <= set(range(len(named[0])))),
        "Some of the data sets name their classes and others only number them, and the numbers do not agree. Give "
        "each a list `classes`, as ImageFolder has, or return the class's name as the label.",
    )


def read_datasets(datasets: Any) -> Corpus:
    """Return a corpus of one ``Dataset``, which is still to be split, or of a mapping from splits to ``Dataset``s."""
    named = datasets if isinstance(datasets, Mapping) else {"": datasets}
    require(bool(named), "There are no data sets. Give at least the one for train.")
    splits = {name: name and split_name(str(name), "The dictionary of data sets") for name in named}
    found = Found("torch.utils.data.Dataset", [])
    scanned = {name: _scan(data, f"the {name} data set".replace("  ", " "), found) for name, data in named.items()}
    widths = {source.array.shape[1] if isinstance(source, Vectors) else "images" for source, _ in scanned.values()}
    if len(widths) > 1:
        raise InputError(f"The data sets hold {listing(sorted(map(str, widths)))} features. Make them alike.")
    # Each Dataset may number its classes from 0. Class names tell them apart, but only if every one has names.
    lists = {name: _class_lists(named[name], labels) for name, (_, labels) in scanned.items()}
    distinct = set({id(names): names for some in lists.values() for names in some}.values())
    numbers = {label for _, labels in scanned.values() for label in labels if not isinstance(label, str)}
    by_number = any(
        names is None and not isinstance(label, str)
        for name, (_, labels) in scanned.items()
        for names, label in zip(lists[name], labels, strict=True)
    )
    if by_number:
        _require_numbers_agree(distinct, numbers)
    order: dict[str, tuple[bool, Any]] = {}  # Classes keep the order of the user's labels.
    for name, (source, labels) in scanned.items():
        texts = [
            names[label] if names and not by_number else str(label)
            for names, label in zip(lists[name], labels, strict=True)
        ]
        order = {text: (isinstance(label, str), label) for text, label in zip(texts, labels, strict=True)} | order
        found.collections.append(Collection(source, texts, splits[name]))
    return Corpus(found, sorted(order, key=order.__getitem__), "the given data")
