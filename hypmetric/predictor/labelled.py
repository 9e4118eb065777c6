"""Labelling a list of encoded photos, and the table that ``hypmetric classify`` writes of the answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hypmetric.encoders.photos import Encoded
from hypmetric.predictor.policy import Policy
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.tree import ClassTree
from hypmetric.readers.answers import GIVEN, PREDICTED
from hypmetric.readers.locating import checksum

RANKED = 3  # How many classes a page offers for each photo.


class LabelledPhoto(NamedTuple):
    """The answers for one photo. A photo that cannot be read has an ``error``, and the defaults after it.

    Attributes:
        path: The photo's file.
        key: A hash of its content.
        error: Why it cannot be read.
        ranking: The numbers of the likeliest classes, each with its probability. The first is the label. It is
            empty for a photo of no class.
        needs_review: Whether a person should check the label. The table calls this column ``hard``.
        group: The coarse answer, as a node of the class tree. Node 0 is the root, which means no answer.
        group_probability: The probability of that node.
        novelty: How far the photo is from every class, if the classifier's policy asks for unknowns.
        unknown: Whether the novelty is above the cut.
        predicted: The model's own answer, which differs from the label if the model doubts an example.
        given: Whether the photo is one of the examples, and so has the label that it was given.
        checked: Whether that given label is known to be a person's.
    """

    path: Path
    key: str
    error: str = ""
    ranking: Sequence[tuple[int, float]] = ()
    needs_review: bool = True
    group: int = 0
    group_probability: float = 1.0
    novelty: float | None = None
    unknown: bool = False
    predicted: int | None = None
    given: bool = False
    checked: bool = False

    def as_given(self, number: int | None, tree: ClassTree) -> "LabelledPhoto":
        """Return the photo with the class that a person gave it, at probability 1. ``None`` stands for no class."""
        sure = self._replace(
            needs_review=False, unknown=number is None, group_probability=1.0, given=True, checked=True
        )
        if number is None:
            return sure._replace(ranking=(), group=0)
        others = [(other, 0.0) for other, _ in self.ranking if other != number]
        return sure._replace(ranking=[(number, 1.0), *others[: len(self.ranking) - 1]], group=tree.lineages[number][-1])


def guess(predictor: Predictor, paths: Sequence[Path], encoded: Encoded, count: int) -> list[LabelledPhoto]:
    """Classify the ``encoded`` photos, and return the model's answers for each with its ``count`` likeliest classes."""
    photos = [LabelledPhoto(path, key) for path, key in zip(paths, encoded.keys, strict=True)]
    for row, error in encoded.errors.items():
        photos[row] = photos[row]._replace(error=str(error))
    rows, features = encoded.readable, encoded.features[encoded.readable]
    answers = (part.tolist() for part in predictor.answers(features, min(count, len(predictor.classes))))
    for row, probabilities, classes, needs_review, group, group_probability in zip(rows, *answers, strict=True):
        ranking = list(zip(classes, probabilities, strict=True))
        photo = photos[row]._replace(ranking=ranking, predicted=classes[0], needs_review=needs_review)
        photos[row] = photo._replace(group=group, group_probability=group_probability)
    if predictor.policy.unknown:
        cut = predictor.unknown_above()
        for row, novelty in zip(rows, predictor.novelties(features).tolist(), strict=True):
            photos[row] = photos[row]._replace(novelty=novelty, unknown=novelty > cut)
    return photos


def with_given_labels(predictor: Predictor, photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """Give each photo that is one of the examples its own label, and none to those that are of no class.

    Examples are recognised by their content. Identical files with different labels are told apart by their paths.
    """
    support = predictor.support
    if support is None:
        return photos
    photos = [photo.as_given(None, predictor.tree) if photo.key in support.no_class else photo for photo in photos]
    numbers = support.numbers(predictor.classes).tolist()
    by_content = dict(zip(support.keys, numbers, strict=True))
    disputed = {key for key, number in zip(support.keys, numbers, strict=True) if by_content[key] != number}
    examples = zip(support.keys, support.paths, numbers, strict=True)
    by_file = {(key, Path(path).resolve()): number for key, path, number in examples if key in disputed}

    def given(photo: LabelledPhoto) -> LabelledPhoto:
        number = by_file.get((photo.key, photo.path.resolve()), by_content[photo.key])
        return photo.as_given(number, predictor.tree)._replace(checked=photo.key not in support.unchecked)

    return [given(photo) if photo.key in by_content and not photo.error else photo for photo in photos]


def table(
    photos: Sequence[LabelledPhoto], classes: Sequence[object], tree: ClassTree, policy: Policy, top_k: int = 1
) -> Iterator[list[str]]:
    """Yield the header and a row for each photo. Programs rely on the order of the columns, so new ones go last."""
    places = ["", *(f"_{place}" for place in range(2, min(top_k, len(classes)) + 1))]
    columns = ["path", *(f"{name}{place}" for place in places for name in ("label", "probability")), "hard", "error"]
    columns += ["unknown", "novelty"] if policy.unknown else []
    columns += ["group", "group_probability"] if policy.groups or tree.nested else []
    columns += ["full_path", "source", "predicted", "checksum"]  # These let the table be read back as examples.
    columns += ["unchecked"] if any(photo.given and not photo.checked for photo in photos) else []
    yield columns
    for photo in photos:
        cells = {
            "path": str(photo.path),
            "hard": str(photo.needs_review).lower(),
            "full_path": str(photo.path.absolute()),
        }
        if photo.error:
            cells["error"] = photo.error
        else:
            for place, (number, probability) in zip(places, photo.ranking, strict=False):
                cells |= {f"label{place}": str(classes[number]), f"probability{place}": f"{probability:.6f}"}
            cells |= {
                "unknown": str(photo.unknown).lower(),
                "novelty": "" if photo.novelty is None else f"{photo.novelty:.6f}",
            }
            cells |= {"group": tree.names[photo.group], "group_probability": f"{photo.group_probability:.6f}"}
            cells["source"] = GIVEN if photo.given else PREDICTED
            cells["predicted"] = "" if photo.predicted is None else str(classes[photo.predicted])
            cells |= {"checksum": checksum(photo.key), "unchecked": str(photo.given and not photo.checked).lower()}
        yield [cells.get(column, "") for column in columns]
