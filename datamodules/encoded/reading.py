"""Reading such a file back, as a data set that is split and scored exactly as its images are."""

import io
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Collection, Found
from hypmetric.datamodules.encoded.containers import read_columns
from hypmetric.datamodules.encoded.writing import seal_of
from hypmetric.datamodules.sources import Vectors
from hypmetric.encoders.encoder import DESCRIBED, EncoderSpec
from hypmetric.errors import listing, reading, require
from hypmetric.images.looks import THUMBNAIL_SHAPE, Look
from hypmetric.readers.column_names import SPLITS, LayoutFlags
from hypmetric.splits.groups import GroupKeys, group_keys_of

NEEDED = ["path", "label", "split", "features"]
OF_OWN_PHOTOS = ["thumbnail", "group", "camera", "sitting", "unchecked"]
AGAIN = "Encode the images again."

Columns = dict[str, NDArray[Any]]


class Encoded(Vectors):
    """The features of named images. With the ``fingerprint`` of those images, they count as the same data."""

    def __init__(self, array: NDArray[Any], origin: Path, names: list[str], fingerprint: str | None) -> None:
        super().__init__(array, origin)
        self.names, self.fingerprint = names, fingerprint or self.fingerprint

    def name(self, row: int) -> str:
        return self.names[row]


def _collections(path: Path, columns: Columns, sources: list[Any]) -> list[Collection]:
    """Divide the rows among the images' ``sources``, which are pairs of a fingerprint and a number of rows."""
    collections, start = [], 0
    for fingerprint, count in sources:
        paths, labels, splits, features = (columns[name][start : start + count] for name in NEEDED)
        collections.append(
            Collection(Encoded(features, path, paths.tolist(), fingerprint), labels.tolist(), splits.tolist())
        )
        start += count
    return collections


def _group_keys(columns: Columns) -> list[GroupKeys]:
    """Return each row's keys. The file has the given groups by name, and the cameras and sittings as hashes."""
    blank = np.full(len(columns["path"]), "")
    names, cameras, sittings = (columns.get(name, blank).tolist() for name in ("group", "camera", "sitting"))
    if not any(names) and not any(cameras):
        return []
    given = group_keys_of(names, []) or [GroupKeys()] * len(names)
    rows = zip(given, cameras, sittings, strict=True)
    return [keys._replace(camera=camera, sitting=sitting) for keys, camera, sitting in rows]


def _records(text: str | None) -> list[Mapping[str, Any]]:
    """Return the records of what the encoder has learned from. They hold only tensors and plain values."""
    return list(torch.load(io.BytesIO(b64decode(text)), weights_only=True)["records"]) if text else []


def _checked_columns(path: Path, dim: int) -> Columns:
    columns = read_columns(path, [*NEEDED, *OF_OWN_PHOTOS])
    lacking = [name for name in NEEDED if name not in columns]
    require(not lacking, f"{path} has lost the column {listing(lacking)}. {AGAIN}")
    require(len(set(map(len, columns.values()))) == 1, f"The columns of {path} differ in length. {AGAIN}")
    require(columns["features"].shape[1:] == (dim,), f"{path} no longer has its encoder's {dim} features. {AGAIN}")
    odd = sorted(set(columns["split"].tolist()) - {"", *SPLITS})
    require(not odd, f"{path} has the split {listing(odd)}. Use train, val and test.")
    require(any(columns["label"]), f"{path} has no labels. Encode class folders or a manifest.")
    return columns | {"label": columns["label"].astype(str)}


def read_encoded(path: Path, description: dict[str, Any], flags: LayoutFlags) -> Found:
    """Read a file of ``hypmetric encode``, which has this description."""
    named = [name for name in LayoutFlags._fields if getattr(flags, name) is not None and name != "allow_ambiguous"]
    remedy = "Give it to `hypmetric encode`."
    require(not named, f"{listing(named)} would have no effect, as {path} has its own layout. {remedy}")
    with reading(path, AGAIN):
        encoder = EncoderSpec.from_dict(description["encoder"])
        require(encoder.library == DESCRIBED, f"{path} does not describe its encoder. {AGAIN}")
        columns = _checked_columns(path, encoder.options["dim"])
        is_as_written = seal_of([columns["features"]]) == description["seal"]
        sources = (is_as_written and description["sources"]) or [(None, len(columns["path"]))]
        thumbnails = columns.get("thumbnail", np.empty(0, np.uint8)).reshape(-1, *THUMBNAIL_SHAPE)
        found = Found(
            "encoded features",
            _collections(path, columns, sources),
            notes=list(description["notes"]),
            ancestors={name: tuple(nodes) for name, nodes in description["ancestors"].items()},
            unreadable=list(description["unreadable"]),
            looks=[Look([], description["tone_mapped"], None, thumbnail) for thumbnail in thumbnails],
            unnamed=description["unnamed"],
            unchecked=np.flatnonzero(columns.get("unchecked", [])).tolist(),
            group_keys=_group_keys(columns),
            encoder=encoder,
            seen=_records(description.get("seen")),
        )
    if not is_as_written:
        found.notes.append(f"The rows of {path} have been changed since `hypmetric encode` wrote them.")
    if unlabelled := int((columns["label"] == "").sum()):
        found.notes.append(f"{unlabelled:,} rows of {path} have no label, and are left out.")
    return found
