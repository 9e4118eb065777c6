"""``hypmetric score``: measuring a classifier on labelled photos."""

import argparse
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from hypmetric.console import log
from hypmetric.encoders.photos import Encoded
from hypmetric.errors import listing, require
from hypmetric.experiments.labelling import inputs, targets
from hypmetric.experiments.labelling.class_names import aligned
from hypmetric.experiments.labelling.flags import add_classifier_flags, columns_from
from hypmetric.experiments.labelling.labelled import label
from hypmetric.experiments.labelling.messages import announce
from hypmetric.experiments.labelling.request import Request
from hypmetric.experiments.labelling.score_page import summary, write_score_page
from hypmetric.experiments.labelling.scoring import figures
from hypmetric.files.storage import write_json
from hypmetric.predictor import Predictor
from hypmetric.predictor.support import Support


def _caveats(predictor: Predictor, given: Support, sources: list[inputs.Source]) -> list[str]:
    """What limits the score's meaning."""
    notes, classes = [], set(map(str, predictor.classes))
    if others := [name for name in given.labels if name not in classes]:
        names = listing(sorted(set(others)))
        notes.append(f"{len(others)} photos are not in the accuracy, as the classifier lacks their classes: {names}.")
    if unmeasured := sorted(classes - set(given.labels)):
        notes.append(f"No photo measures {listing(unmeasured)}.")
    if seen := set(given.keys) & set(predictor.support.keys if predictor.support else ()):
        notes.append(f"{len(seen)} of the photos are among the classifier's own examples, so the score is too high.")
    if guessed := [manifest for source in sources for manifest in source.guessed]:
        notes.append(
            f"{listing(guessed)} began as the answers of `classify`. Rows that nobody has checked make the score too "
            "high, and rows that are still unknown make the suggested cut too low."
        )
    files = sum(len(source.files) for source in sources)
    if dropped := files - len(given.labels):
        notes.append(f"{dropped} of the {files} files are unreadable or repeat another, and are not counted.")
    return notes


def _score(predictor: Predictor, given: Support) -> dict[str, Any]:
    number = {str(name): index for index, name in enumerate(predictor.classes)}
    photos = label(predictor, list(map(Path, given.paths)), Encoded(given.features, {}, given.keys), 1)
    known = [(photo, name) for photo, name in zip(photos, given.labels, strict=True) if name in number]
    strangers = [photo for photo, name in zip(photos, given.labels, strict=True) if name not in number]
    require(
        bool(known), f"No readable photo is of one of the classifier's classes, {listing(number)}. Check the names."
    )
    score = figures(predictor, [photo for photo, _ in known], [number[name] for _, name in known], strangers)
    wrong = [
        {"path": str(photo.path), "true_label": name, "label": str(predictor.classes[answer]), "probability": sure}
        for photo, name in known
        for answer, sure in photo.ranking
        if answer != number[name]
    ]
    return score | {"wrong": sorted(wrong, key=lambda photo: photo["probability"], reverse=True)}


def main(arguments: Sequence[str]) -> str:
    """``hypmetric score``."""
    parser = argparse.ArgumentParser("hypmetric score", description="Measure a classifier on labelled photos.")
    add = parser.add_argument
    add("labelled", nargs="+", type=Path, metavar="LABELLED", help="class folders, or a manifest")
    add("--model", type=Path, metavar="FILE", help="a saved classifier, or a run")
    add("--output", type=Path, default=Path("score"), metavar="DIR", help="for score.json and score.html")
    add_classifier_flags(parser)
    options = parser.parse_intermixed_args(arguments)
    request, folder = Request(options), options.output
    sources = [
        inputs.labelled_photos(root, ["test", "val", "train"], columns_from(options)) for root in options.labelled
    ]
    for name in ("score.json", "score.html"):
        targets.require_safe_files({"--output": folder / name}, [*request.model_file, *options.labelled])

    predictor = request.build()
    announce(predictor)
    known = dict(zip(map(str, predictor.classes), predictor.tree.parents, strict=True))
    renamed = (aligned(source.files, known, may_be_new=False) for source in sources)
    given = reduce(Support.followed_by, (inputs.encode_labelled(request.encoder, files, "photos") for files in renamed))
    score = _score(predictor, given) | {"notes": _caveats(predictor, given, sources)}
    for note in score["notes"]:
        log.warning("%s", note)

    nested = predictor.tree.nested or predictor.policy.groups
    write_score_page(folder / "score.html", score, nested)
    write_json(folder / "score.json", score)
    low, high = score["interval"]
    headline = f"Accuracy: {score['accuracy']:.1f}% (95% interval {low:.1f} to {high:.1f}) on {score['photos']} photos."
    return "\n".join([headline, *summary(score, nested), f"Page: {folder / 'score.html'}"])
