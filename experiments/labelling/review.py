"""``--review``: the data of the page on which labels are checked and corrected. ``review.js`` does the rest."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hypmetric.encoders.photos import content_key
from hypmetric.experiments.labelling.labelled import Labelled
from hypmetric.experiments.labelling.messages import estimate
from hypmetric.experiments.labelling.pages import thumbnails, write_page
from hypmetric.predictor import Predictor

RANKED = 3  # Classes offered for each photo.
NEAREST = 3  # Examples shown beside it.
PAIRS = 20  # Confused pairs listed.
SUSPECT = 0.5  # An example looks mislabelled if, held out, it was given another class with this probability.


def _nearest_examples(predictor: Predictor, features: Tensor) -> list[list[int]]:
    """For each query of ``[N, n]``, the rows of the examples that are nearest once both are prepared."""
    if predictor.support is None:
        return [[] for _ in features]
    prepare = predictor.head.preparation
    examples, count = prepare(predictor.support.features), min(NEAREST, len(predictor.support.labels))
    chunks = (
        torch.cdist(prepare(chunk), examples).topk(count, largest=False).indices for chunk in features.split(1024)
    )
    return [rows for chunk in chunks for rows in chunk.tolist()]


def _examples(predictor: Predictor) -> list[dict[str, Any]]:
    """The classifier's examples. One whose file has gone or changed has no path or thumbnail."""
    support, verdicts = predictor.support, predictor.verdicts
    if support is None or verdicts is None:
        return []
    pairs = zip(support.paths, support.keys, strict=True)
    present = [Path(path) if path and content_key(path) == key else None for path, key in pairs]
    labels, taken_for, probabilities = support.numbers().tolist(), *(part.tolist() for part in verdicts)
    examples = []
    for row, thumbnail in enumerate(thumbnails(present)):
        mistaken = taken_for[row] not in (-1, labels[row])
        examples.append(
            {
                "key": support.keys[row],
                "name": Path(support.paths[row]).name or "an image that was no file",
                "path": present[row] and support.paths[row],
                "thumbnail": thumbnail,
                "label": labels[row],
                "ranking": [(taken_for[row], round(probabilities[row], 3))] if mistaken else [],
                "suspect": mistaken and probabilities[row] >= SUSPECT,
            }
        )
    return examples


def _confused_pairs(photos: Sequence[Labelled], examples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Pairs of classes, by how many examples were mistaken between them and how many photos are torn between them."""
    mistaken = Counter(frozenset((e["label"], e["ranking"][0][0])) for e in examples if e["ranking"])
    doubtful = (photo for photo in photos if photo.hard and photo.ranking and not photo.unknown)
    torn = Counter(frozenset(number for number, _ in photo.ranking[:2]) for photo in doubtful)
    pairs = (pair for pair, _ in (mistaken + torn).most_common(PAIRS))
    return [{"classes": sorted(pair), "mistaken": mistaken[pair], "torn": torn[pair]} for pair in pairs]


def write_review(path: Path, predictor: Predictor, photos: Sequence[Labelled], features: Tensor) -> None:
    """The page for photos with these features, ``[N, n]``."""
    shown = thumbnails([None if photo.error else photo.path for photo in photos])
    cards = [
        {
            "key": photo.key,
            "name": photo.path.name,
            "path": str(photo.path.absolute()),
            "thumbnail": thumbnail,
            "label": photo.ranking[0][0] if photo.ranking else None,
            "ranking": [(number, round(probability, 4)) for number, probability in photo.ranking[:RANKED]],
            "nearest": [] if photo.error else nearest,
            "group": predictor.tree.names[photo.group] if predictor.tree.nested else "",
            **{name: getattr(photo, name) for name in ("hard", "unknown", "novelty", "error")},
        }
        for photo, thumbnail, nearest in zip(photos, shown, _nearest_examples(predictor, features), strict=True)
    ]
    examples = _examples(predictor)
    data = {
        "classes": list(map(str, predictor.classes)),
        "parents": ["/".join(above) for above in predictor.tree.parents],
        "photos": cards,
        "examples": examples,
        "pairs": _confused_pairs(photos, examples),
    }
    write_page(path, "review.html.jinja", data=data, estimate=estimate(predictor))
