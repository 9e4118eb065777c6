"""Measuring a classifier on labelled photos. The result is the contents of ``score.json``, with shares in percent."""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypmetric.encoders.photos import Encoded, PhotoEncoder
from hypmetric.errors import listing, require
from hypmetric.files.paths import relative_path
from hypmetric.images.folders import UNCHECKED
from hypmetric.predictor.class_names import aligned, classes_of
from hypmetric.predictor.gathering import LabelledPhotos, encode_labelled
from hypmetric.predictor.labelled import LabelledPhoto, guess
from hypmetric.predictor.novelty import cut_for
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.score.overlap import among_examples, in_groups_of
from hypmetric.predictor.support import Support
from hypmetric.readers.answers import HOW_TO_LABEL
from hypmetric.readers.spellings import same_classes
from hypmetric.runtime.console import log
from hypmetric.scoring.hierarchy import Hierarchy
from hypmetric.scoring.intervals import wilson_interval
from hypmetric.scoring.mistakes import frequent_pairs

BINS = 10  # The number of bins over which the calibration error is taken.
STEPS = 20  # Of the share of the photos that a person checks.

Array = NDArray[Any]
Score = dict[str, Any]


def _accuracy(hits: Array) -> Score:
    """Return the number of answers in ``hits``, ``[N]``, the share that is right, and its 95% Wilson interval."""
    mean = float(hits.mean())
    interval = [100 * end for end in wilson_interval(mean, len(hits))]
    return {"photos": len(hits), "accuracy": 100 * mean, "interval": interval}


def calibration_error(probabilities: Array, hits: Array) -> float:
    """Return the expected calibration error in percentage points, over equally wide bins.

    Args:
        probabilities: The probability of each photo's chosen class, ``[N]``.
        hits: Whether that class is the true one, ``[N]``.
    """
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)  # A probability of 1 belongs in the last bin.
    return 100 * float(np.abs(np.bincount(bins, probabilities - hits)).sum()) / len(hits)


def _per_class(names: list[str], truth: Array, answers: Array) -> Score:
    """Return each measured class's accuracy, which is its recall, with its precision and F1.

    A class that was never the answer has no precision, and an F1 of 0.
    """
    order, given = np.argsort(truth, kind="stable"), np.bincount(answers, minlength=len(names))
    numbers, starts = np.unique(truth[order], return_index=True)
    found = {}
    for number, hits in zip(numbers, np.split((answers == truth)[order], starts[1:]), strict=True):
        right, answered = int(hits.sum()), int(given[number])
        precision, f1 = 100 * right / answered if answered else None, 200 * right / (len(hits) + answered)
        found[names[number]] = _accuracy(hits) | {"precision": precision, "f1": f1}
    return found


def _checking(probabilities: Array, hits: Array) -> list[Score]:
    """Return what a person gains by checking the least probable answers first, for each twentieth of the photos.

    ``accuracy`` is that of all photos once the checked ones are corrected, and ``unchecked`` that of the others.
    """
    ordered, steps = hits[np.argsort(probabilities, kind="stable")], []
    for count in dict.fromkeys(round(step * len(hits) / STEPS) for step in range(STEPS + 1)):
        rest = ordered[count:]
        accuracy = 100 * (count + int(rest.sum())) / len(hits)
        unchecked = 100 * float(rest.mean()) if len(rest) else None
        checked = {"checked": 100 * count / len(hits), "photos": count}
        steps.append(checked | {"accuracy": accuracy, "unchecked": unchecked})
    return steps


def _levels(hierarchy: Hierarchy, truth: Array, answers: Array) -> list[Score]:
    """Return the accuracy at each level of the class tree, coarsest first.

    An answer is right at a level if it lies under the same node there as the true class.
    """
    levels = hierarchy.levels.numpy()
    return [{"groups": len(set(nodes)), **_accuracy(nodes[truth] == nodes[answers])} for nodes in levels]


def _coarse_answers(predictor: Predictor, truth: Array, photos: Sequence[LabelledPhoto]) -> Score:
    """Return how often the coarse answer is right where there is one, and how deep in the class tree it lies."""
    tree = predictor.tree
    classes = {lineage[-1] for lineage in tree.lineages}
    hits = [photo.group in tree.lineages[true] for true, photo in zip(truth, photos, strict=True) if photo.group]
    at_class = sum(photo.group in classes for photo in photos)
    counts = {"at_class": at_class, "at_group": len(hits) - at_class, "no_answer": len(photos) - len(hits)}
    return {
        "confidence": predictor.policy.confidence,
        "right": _accuracy(np.array(hits)) if hits else None,
        "mean_depth": float(tree.depths[[photo.group for photo in photos]].mean()),
        **{name: 100 * count / len(photos) for name, count in counts.items()},
    }


def _unknowns(
    predictor: Predictor, known: Sequence[LabelledPhoto], out_of_distribution: Sequence[LabelledPhoto]
) -> Score:
    """Return how well novelty separates the two kinds of photo, and the cut that the ``known`` ones suggest."""
    from sklearn.metrics import roc_auc_score

    novelties = [photo.novelty for photo in (*known, *out_of_distribution)]
    is_out_of_distribution = [False] * len(known) + [True] * len(out_of_distribution)
    return {
        "unknown_above": predictor.unknown_above(),
        "known_rejected": 100 * float(np.mean([photo.unknown for photo in known])),
        "strangers_rejected": 100 * float(np.mean([photo.unknown for photo in out_of_distribution]))
        if out_of_distribution
        else None,
        "auroc": 100 * float(roc_auc_score(is_out_of_distribution, novelties)) if out_of_distribution else None,
        "suggested_unknown_above": cut_for(torch.tensor(novelties[: len(known)]), predictor.policy.unknown_share),
    }


def _rejected(photos: Sequence[LabelledPhoto], labels: Sequence[str], folder: Path) -> list[Score]:
    """Return the photos that were called unknown, the least familiar first."""
    rejected = [(photo, label) for photo, label in zip(photos, labels, strict=True) if photo.unknown]
    return [
        {"path": relative_path(photo.path, folder), "true_label": label, "novelty": photo.novelty}
        for photo, label in sorted(rejected, key=lambda pair: -(pair[0].novelty or 0))
    ]


def _figures(predictor: Predictor, given: Support, folder: Path) -> Score:
    """Classify the ``given`` photos and return every figure. The paths of the wrong ones start from ``folder``.

    Photos of classes that the classifier lacks are out of distribution, and count only in the figures on unknowns.
    """
    names = list(map(str, predictor.classes))
    number = {name: index for index, name in enumerate(names)}
    labelled = guess(predictor, list(map(Path, given.paths)), Encoded(given.features, {}, given.keys), 1)
    photos = [photo for photo, name in zip(labelled, given.labels, strict=True) if name in number]
    out_of_distribution = [photo for photo, name in zip(labelled, given.labels, strict=True) if name not in number]
    remedy = "Check the names."
    require(bool(photos), f"No readable photo is of one of the classifier's classes, {listing(names)}. {remedy}")

    truth = np.array([number[name] for name in given.labels if name in number])
    answers, probabilities = map(np.array, zip(*(photo.ranking[0] for photo in photos), strict=True))
    hits, needs_review = answers == truth, np.array([photo.needs_review for photo in photos])
    per_class = _per_class(names, truth, answers)
    wrong = [
        {
            "path": relative_path(photos[row].path, folder),
            "true_label": names[truth[row]],
            "label": names[answers[row]],
            "probability": float(probabilities[row]),
        }
        for row in np.argsort(-probabilities, kind="stable")
        if not hits[row]
    ]
    hierarchy = Hierarchy([[str(node) for node in lineage[:-1]] for lineage in predictor.tree.lineages])
    pairs = frequent_pairs(torch.from_numpy(truth), torch.from_numpy(answers), len(names))
    return {
        "format": 1,
        "method": predictor.calibration.method,
        **_accuracy(hits),
        "balanced_accuracy": float(np.mean([found["accuracy"] for found in per_class.values()])),
        "precision": float(np.mean([found["precision"] or 0 for found in per_class.values()])),
        "f1": float(np.mean([found["f1"] for found in per_class.values()])),
        "mean_probability": 100 * float(probabilities.mean()),
        "calibration_error": calibration_error(probabilities, hits),
        "hard": _accuracy(hits[needs_review]) if needs_review.any() else None,
        "not_hard": None if needs_review.all() else _accuracy(hits[~needs_review]),
        "levels": _levels(hierarchy, truth, answers),
        "severity": hierarchy.severity(torch.from_numpy(truth), torch.from_numpy(answers)),
        "group": _coarse_answers(predictor, truth, photos),
        "strangers": len(out_of_distribution),
        "unknown": _unknowns(predictor, photos, out_of_distribution) if predictor.policy.unknown else None,
        "checking": _checking(probabilities, hits),
        "per_class": per_class,
        "confusions": [{"true_label": names[true], "label": names[taken], "photos": n} for true, taken, n in pairs],
        "wrong": wrong,
        "rejected": _rejected(labelled, given.labels, folder),
    }


def _notes_on_left_out(
    given: Support, seen: set[str], trained: set[str], sources: Sequence[LabelledPhotos]
) -> list[str]:
    """Return a note for each reason why photos cannot measure the classifier.

    It has ``seen`` some as examples, and its head was ``trained`` on some.
    """
    guesses, unchecked = sum(len(source.unlabelled) for source in sources), len(given.unchecked - seen - trained)
    low = "If only the mistakes were labelled, the score is too low."
    files = sum(len(source.files) for source in sources)
    counts = {
        "photos are among the classifier's own examples, or near copies, and are not in the accuracy.": len(seen),
        "photos were trained or validated on by the run, and are not in the accuracy.": len(trained - seen),
        f"rows are still the model's answers, and are not in the accuracy. {HOW_TO_LABEL} {low}": guesses,
        f"photos are not in the accuracy. {UNCHECKED} {low}": unchecked,
        f"of the {files} files are unreadable or repeat another, and are not counted.": files - len(given.labels),
    }
    return [f"{count} {reason}" for reason, count in counts.items() if count]


def _without_own_groups(predictor: Predictor, photos: Support, notes: list[str]) -> tuple[Support, Score | None]:
    """Set the photos of the examples' own groups apart, and return the others and those photos' figure.

    If there are no others, all are returned. A note says which it is.
    """
    kind, own = in_groups_of(predictor.support, photos)
    classes = classes_of(predictor)
    is_known = {key for key, label in zip(photos.keys, photos.labels, strict=True) if label in classes}
    if not own & is_known:
        return photos, None
    apart = photos.without(set(photos.keys) - (own & is_known))
    found = _figures(predictor, apart, Path())
    figure = {key: found[key] for key in ("photos", "accuracy", "interval")}
    figure |= {"kind": kind, "are_all": is_known <= own}
    if figure["are_all"]:
        notes.append(f"All photos are from the examples' own {kind}. Expect less on photos from new ones.")
        return photos, figure
    notes.append(f"{figure['photos']} photos are from the examples' own {kind}, and have a figure apart.")
    return photos.without(set(apart.keys)), figure


def measure(
    predictor: Predictor,
    encoder: PhotoEncoder,
    sources: Sequence[LabelledPhotos],
    folder: Path,
    trained_on: AbstractSet[Path] = frozenset(),
) -> Score:
    """Score the classifier on the photos of ``sources``, and return the contents of a ``score.json`` in ``folder``.

    The classifier's own examples are left out, with the files that its run was ``trained_on`` and every photo whose
    label may be a guess. The notes say so.
    """
    classes = classes_of(predictor)
    renamed = (aligned(source.respelt(classes), classes, may_be_new=False) for source in sources)
    given = reduce(Support.followed_by, (encode_labelled(encoder, files, "photos") for files in renamed))
    given = given.renamed(same_classes(given.classes, classes)) if predictor.names else given
    seen = among_examples(predictor.support, given)
    trained = {key for key, path in zip(given.keys, given.paths, strict=True) if Path(path) in trained_on}
    measured, notes = given.without(seen | trained | given.unchecked), _notes_on_left_out(given, seen, trained, sources)
    require(bool(measured.labels), " ".join(["No photo is left to measure with.", *notes]))
    measured, own_groups = _without_own_groups(predictor, measured, notes)
    others = [name for name in measured.labels if name not in classes]
    if others:
        names = listing(sorted(set(others)))
        notes.append(f"{len(others)} photos are not in the accuracy, as the classifier lacks their classes: {names}.")
    unmeasured = sorted(classes.keys() - measured.labels)
    if unmeasured:
        notes.append(f"No photo measures {listing(unmeasured)}.")
    score = _figures(predictor, measured, folder)
    for note in notes:
        log.warning("%s", note)
    return score | {"examples": len(seen | trained), "notes": notes, "own_groups": own_groups}
