"""The answers for a list of photos, and the table of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hypmetric.encoders.photos import Encoded
from hypmetric.predictor import Predictor


class Labelled(NamedTuple):
    """One photo's answers. A photo that cannot be read has an ``error``, and no others."""

    path: Path
    key: str
    error: str = ""
    ranking: Sequence[tuple[int, float]] = ()  # The likeliest classes' numbers, with their probabilities.
    hard: bool = True
    group: int = 0
    group_probability: float = 1.0
    novelty: float | None = None  # Only where the policy asks for it.
    unknown: bool = False


def label(predictor: Predictor, paths: Sequence[Path], encoded: Encoded, count: int) -> list[Labelled]:
    """Each photo with its ``count`` likeliest classes."""
    photos = [Labelled(path, key) for path, key in zip(paths, encoded.keys, strict=True)]
    for row, error in encoded.errors.items():
        photos[row] = photos[row]._replace(error=str(error))
    rows, features = encoded.readable, encoded.features[encoded.readable]
    answers = (part.tolist() for part in predictor.answers(features, min(count, len(predictor.classes))))
    for row, probabilities, classes, hard, group, sure in zip(rows, *answers, strict=True):
        ranking = list(zip(classes, probabilities, strict=True))
        photos[row] = photos[row]._replace(ranking=ranking, hard=hard, group=group, group_probability=sure)
    if predictor.policy.unknown:
        cut = predictor.unknown_above()
        for row, novelty in zip(rows, predictor.novelties(features).tolist(), strict=True):
            photos[row] = photos[row]._replace(novelty=novelty, unknown=novelty > cut)
    return photos


def table(predictor: Predictor, photos: Sequence[Labelled], top_k: int) -> Iterator[list[str]]:
    """The header, and a row for each photo. Programs rely on the order of the columns, so new ones go last."""
    places = ["", *(f"_{place}" for place in range(2, min(top_k, len(predictor.classes)) + 1))]
    columns = ["path", *(f"{name}{place}" for place in places for name in ("label", "probability")), "hard", "error"]
    columns += ["unknown", "novelty"] if predictor.policy.unknown else []
    columns += ["group", "group_probability"] if predictor.policy.groups or predictor.tree.nested else []
    columns.append("full_path")  # So that the table can be read back from any folder.
    yield columns
    for photo in photos:
        cells = {"path": str(photo.path), "hard": str(photo.hard).lower(), "full_path": str(photo.path.absolute())}
        if photo.error:
            cells["error"] = photo.error
        else:
            for place, (number, probability) in zip(places, photo.ranking, strict=False):
                cells |= {f"label{place}": str(predictor.classes[number]), f"probability{place}": f"{probability:.6f}"}
            cells |= {"unknown": str(photo.unknown).lower(), "novelty": f"{photo.novelty or 0:.6f}"}
            cells |= {"group": predictor.tree.names[photo.group], "group_probability": f"{photo.group_probability:.6f}"}
        yield [cells.get(column, "") for column in columns]
