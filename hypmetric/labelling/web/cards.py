"""The card of each photo, as the scripts in ``labelling/`` show it on the review page and on the page of ``label``."""

from typing import Any

from hypmetric.predictor.labelled import LabelledPhoto
from hypmetric.predictor.predictor import Predictor

NEAREST = 3  # How many examples are shown beside a photo.
SUSPECT = 0.5  # An example looks mislabelled if its held-out prediction is another class with this probability.

Card = dict[str, Any]


def card(photo: LabelledPhoto, path: str | None, predictor: Predictor | None) -> Card:
    """Return the card of a photo with the model's own answers. ``path`` is what the page calls its file."""
    made: Card = {"key": photo.key, "name": photo.path.name, "path": path, "ranking": []}
    if photo.error:  # Such a photo cannot be labelled, and its key may hold an absolute path.
        return made | {"key": f"unreadable {path}", "error": photo.error}
    if predictor is None or not photo.ranking:
        return made
    made["ranking"] = [(str(predictor.classes[number]), round(p, 4)) for number, p in photo.ranking]
    made |= {"group": predictor.tree.names[photo.group]} if predictor.tree.nested else {}
    return made | {"review": photo.needs_review, "unknown": photo.unknown, "novelty": round(photo.novelty or 0, 3)}


def mistakes(predictor: Predictor | None) -> dict[str, Card]:
    """Return, by key, what to add to the card of each example that was taken for another class while held out."""
    if predictor is None or (support := predictor.support) is None or predictor.held_out is None:
        return {}
    numbers = support.numbers(predictor.classes).tolist()
    examples = zip(support.keys, numbers, *(t.tolist() for t in predictor.held_out), strict=True)
    return {
        key: {"mistaken": (str(predictor.classes[taken_for]), round(p, 3)), "suspect": p >= SUSPECT}
        for key, number, taken_for, p in examples
        if taken_for not in (-1, number)  # -1: never held out.
    }
