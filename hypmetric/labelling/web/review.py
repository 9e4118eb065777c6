"""The page of ``classify --review``, on which labels are corrected with no server. This gathers its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hypmetric.files.decisions import NO_CLASS
from hypmetric.files.outputs import write_output
from hypmetric.files.paths import is_file, relative_path, with_relative_paths
from hypmetric.files.storage import behind_links
from hypmetric.images.identity import hash_of_file, photo_key
from hypmetric.labelling.web.cards import NEAREST, Card, card, mistakes
from hypmetric.pages.templates import html
from hypmetric.pages.thumbnails import thumbnails
from hypmetric.predictor.class_names import classes_of
from hypmetric.predictor.labelled import LabelledPhoto
from hypmetric.predictor.messages import estimate
from hypmetric.predictor.predictor import Predictor
from hypmetric.readers.manifests import Withdrawn

Example = tuple[str, str, Path]  # The key, the label and the file.


def _nearest_examples(predictor: Predictor, features: Tensor) -> list[list[str]]:
    """Return, for each of the features ``[N, n]``, the keys of the nearest examples after the head's preparation."""
    support = predictor.support
    if support is None or not support.keys:
        return [[] for _ in features]
    prepare = predictor.head.preparation
    examples, count = prepare(support.features), min(NEAREST, len(support.labels))
    distances = (torch.cdist(prepare(chunk), examples) for chunk in features.split(1024))
    nearest = (rows for chunk in distances for rows in chunk.topk(count, largest=False).indices.tolist())
    return [[support.keys[row] for row in rows] for rows in nearest]


def _path_if_there(key: str, file: Path, folder: Path) -> str | None:
    """Return the file's path from ``folder``, unless it has gone or changed."""
    return relative_path(file, folder) if photo_key(file) == key else None


def _cards(
    predictor: Predictor, photos: Sequence[LabelledPhoto], features: Tensor, examples: list[Example], folder: Path
) -> list[Card]:
    """Return a card for each distinct photo, and for the examples that the page shows.

    Those are the examples nearest to a photo, and those whose held-out prediction confused two of the photos' classes.
    """
    cards: dict[str, Card] = {}
    for photo, nearest in zip(photos, _nearest_examples(predictor, features), strict=True):
        photo = photo._replace(error=with_relative_paths(photo.error, folder))
        made = card(photo, relative_path(photo.path, folder), predictor)
        made["nearest"] = [] if photo.error else nearest
        cards.setdefault(made["key"], made | {"file": None if photo.error else photo.path})
    shown = {key for made in cards.values() for key in made["nearest"]}
    classes, mistaken = {made["ranking"][0][0] for made in cards.values() if made["ranking"]}, mistakes(predictor)
    for key, label, file in examples:
        is_confused = key in mistaken and {label, mistaken[key]["mistaken"][0]} <= classes
        if key not in cards and (key in shown or is_confused):
            path = _path_if_there(key, file, folder)
            cards[key] = card(LabelledPhoto(file, key), path, predictor)
            cards[key] |= {"example": True, "ranking": [(label, None)], "file": file if path else None}
    pictures = thumbnails([made.pop("file") for made in cards.values()], predictor.tone_mapping)
    pairs = zip(cards.values(), pictures, strict=True)
    return [made | mistaken.get(made["key"], {}) | {"thumbnail": picture} for made, picture in pairs]


def write_review(
    path: Path,
    predictor: Predictor,
    photos: Sequence[LabelledPhoto],
    features: Tensor,
    withdrawn: Mapping[str, Withdrawn],
    listed: bool,
) -> None:
    """Write the review page for the model's answers on ``N`` photos, whose ``features`` are ``[N, n]``.

    If ``listed``, the manifest that the page saves also lists every example, so that it can serve as ``--support``.
    It always repeats the labels that were ``withdrawn``, so that they stay so when it replaces an earlier manifest.
    """
    folder, support = behind_links(path).parent, predictor.support
    examples: list[Example] = []
    if support is not None:
        examples = list(zip(support.keys, map(str, support.labels), map(Path, support.paths), strict=True))
    unchecked = support.unchecked if support else frozenset()
    cards = _cards(predictor, photos, features, examples, folder)
    given = {key: label for key, label, _ in examples if key not in unchecked}
    given |= dict.fromkeys(support.no_class if support else (), NO_CLASS)
    kept: list[tuple[str, str | None, Path]] = [*examples] if listed else []
    kept += [(key, given.get(key), one.path) for key, one in withdrawn.items() if one.path]
    rows: list[dict[str, Any]] = [
        {"key": key, "label": label, "path": _path_if_there(key, file, folder), "unchecked": key in unchecked}
        for key, label, file in kept
    ]
    files = {key: file for key, _, file in kept} | {photo.key: photo.path for photo in photos if not photo.error}
    files = {key: file for key, file in files.items() if is_file(file)}
    data = {
        "parents": [(name, "/".join(above)) for name, above in classes_of(predictor).items()],
        "photos": cards,
        "given": given,
        "formerKeys": {hash_of_file(file): key for key, file in files.items()},  # As version 0.3 kept decisions.
        "rows": [row for row in rows if row["path"]],
    }
    encoder = with_relative_paths(predictor.encoder.spec.name if predictor.encoder else "", folder)
    about = (
        f"The guesses are those of {predictor.calibration.method}, with the encoder {encoder}. {estimate(predictor)}"
    )
    write_output(path, html(__package__, "static/page.html.jinja", data=data, listed=listed, estimate=about))
