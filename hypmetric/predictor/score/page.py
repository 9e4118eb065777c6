"""Writing a score as ``score.json``, as ``score.html``, and as a few sentences for the terminal."""

from collections import defaultdict
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from hypmetric.files.outputs import write_output
from hypmetric.files.storage import json_text
from hypmetric.pages.templates import html
from hypmetric.pages.thumbnails import thumbnails
from hypmetric.predictor.class_names import classes_of
from hypmetric.predictor.predictor import Predictor
from hypmetric.predictor.score.matrices import SIDE, matrices, pairs_of, whole_map
from hypmetric.predictor.score.measuring import Score

MOST_WRONG = 600  # The page shows at most this many photos. `score.json` lists them all.
MOST_REJECTED = 120  # Likewise for each kind of photo that was called unknown.
MOST_ROWS = 1000  # Likewise for confusions and classes.
PAGE_PIXELS, LARGEST = 5000**2, 800  # The photos share so many pixels, so that a few can be seen large.
FROM_GROUPS = {True: "the examples' own", False: "new"}

Photo = dict[str, Any]  # An entry of the score's `wrong`.
Gallery = dict[str, dict[str, list[tuple[Photo, str]]]]  # A true class → an answer → photos with their thumbnails.


def _summary(score: Score, nested: bool) -> list[str]:
    """Return sentences on what a score says beyond its accuracy. The coarse answer has one if ``nested``."""
    lines = [
        f"With classes weighted equally: {score['balanced_accuracy']:.1f}%, with a precision of "
        f"{score['precision']:.1f} and an F1 of {score['f1']:.1f}. The chosen class has a mean probability of "
        f"{score['mean_probability']:.1f}%, and the calibration error is {score['calibration_error']:.1f} points."
    ]
    if score["severity"] is not None:
        lines.append(f"A wrong answer meets the true class {score['severity']:.2f} steps up the tree, on average.")
    own = score["own_groups"]
    if own and not own["are_all"]:
        low, high = own["interval"]
        lines.append(
            f"Apart from that, {own['accuracy']:.1f}% of {own['photos']:,} photos from the examples' own {own['kind']} "
            f"are right (95% interval {low:.0f} to {high:.0f})."
        )
    if nested and (group := score["group"])["right"]:
        lines.append(
            f"At confidence {group['confidence']}, the coarse answer is a class for {group['at_class']:.0f}% of the "
            f"photos and a group for {group['at_group']:.0f}%. Of those, {group['right']['accuracy']:.1f}% are right."
        )
    unknown = score["unknown"]
    if unknown:
        others = f", and {unknown['strangers_rejected']:.0f}% of the others" if score["strangers"] else ""
        lines.append(
            f"Called unknown: {unknown['known_rejected']:.0f}% of the photos of known classes{others}. For the share "
            f"that you asked for on photos like these, pass --unknown_above {unknown['suggested_unknown_above']:.4f}"
        )
    return lines


def _photos(score: Score) -> str:
    """Say which photos the accuracy is of."""
    photos, own = f"{score['photos']:,} photos", score["own_groups"]
    return photos if own is None else f"{photos} from {FROM_GROUPS[own['are_all']]} {own['kind']}"


def _answer(score: Score) -> str:
    """Return the accuracy and the most frequent mistake, in one sentence."""
    low, high = score["interval"]
    answer = f"{score['accuracy']:.1f}% of {_photos(score)} are right (95% interval {low:.0f} to {high:.0f})"
    for worst in score["confusions"][:1]:
        answer += f", and the most frequent mistake is to take {worst['true_label']} for {worst['label']}"
    return f"{answer}."


def _shown(score: Score, worst: list[str]) -> list[Photo]:
    """Choose the wrong photos to show, so that the leading confusions and the worst classes all lead to some."""
    by_pair, by_class = defaultdict(list), defaultdict(list)
    for photo in score["wrong"]:
        by_pair[photo["true_label"], photo["label"]].append(photo)
        by_class[photo["true_label"]].append(photo)
    pairs = [by_pair[one["true_label"], one["label"]] for one in score["confusions"]]
    lists = [some for both in zip_longest(pairs, map(by_class.get, worst)) for some in both if some]
    leading = (photo for some in lists[: MOST_WRONG // 20] for photo in some[:8])
    in_turn = (some[turn] for turn in range(MOST_WRONG) for some in lists[:MOST_WRONG] if turn < len(some))
    return list({id(photo): photo for photo in chain(leading, in_turn)}.values())[:MOST_WRONG]


def _with_pictures(photos: list[Photo], folder: Path, predictor: Predictor) -> list[tuple[Photo, str]]:
    files = [(folder.resolve() / photo["path"]).resolve() for photo in photos]  # The folder may not exist yet.
    side = min(round((PAGE_PIXELS / max(len(files), 1)) ** 0.5), LARGEST)
    return list(zip(photos, thumbnails(files, predictor.tone_mapping, side), strict=True))


def _rejected(folder: Path, score: Score, predictor: Predictor) -> dict[str, tuple[int, list[tuple[Photo, str]]]]:
    """Return how many photos of known and of other classes were called unknown, each with some of those photos."""
    kinds: dict[str, list[Photo]] = {"known": [], "other": []}
    for photo in score["rejected"]:
        kinds["known" if photo["true_label"] in score["per_class"] else "other"].append(photo)
    return {
        kind: (len(photos), _with_pictures(photos[:MOST_REJECTED], folder, predictor))
        for kind, photos in kinds.items()
        if photos
    }


def _gallery(folder: Path, score: Score, worst: list[str], predictor: Predictor) -> Gallery:
    """Arrange the shown photos by their true class, the worst first, and then by the answer, the commonest first."""
    shown = sorted(_shown(score, worst), key=lambda photo: -photo["probability"])
    gallery: Gallery = {name: defaultdict(list) for name in worst}
    for photo, thumbnail in _with_pictures(shown, folder, predictor):
        gallery[photo["true_label"]][photo["label"]].append((photo, thumbnail))
    return {name: dict(sorted(some.items(), key=lambda pair: -len(pair[1]))) for name, some in gallery.items() if some}


def write_score(folder: Path, score: Score, predictor: Predictor) -> str:
    """Write ``score.html`` and ``score.json`` into ``folder``, and return the score's summary for the terminal.

    The score says what was measured under ``data``, and with what under ``classifier``.
    """
    summary, classes = _summary(score, predictor.tree.nested or predictor.policy.groups), classes_of(predictor)
    worst = sorted(score["per_class"], key=lambda name: [score["per_class"][name][key] for key in ("accuracy", "f1")])
    pairs, gallery = pairs_of(score), _gallery(folder, score, worst, predictor)
    about = (
        f"The photos are those of {', '.join(score['data'])}. The classifier has {len(classes):,} classes, and is made "
        f"from {', '.join(score['classifier'])}, with the encoder {score['encoder']} and {score['method']}."
    )
    page = html(
        __package__,
        "score.html.jinja",
        title="Score",
        answer=_answer(score),
        about=about,
        notes=score["notes"],
        score=score,
        summary=summary,
        worst=worst[:MOST_ROWS],
        confusions=score["confusions"][:MOST_ROWS],
        number={name: number for number, name in enumerate(classes)},
        pairs=pairs,
        gallery=gallery,
        rejected=_rejected(folder, score, predictor),
        left_out=len(score["wrong"]) - sum(len(photos) for some in gallery.values() for photos in some.values()),
        whole=whole_map(pairs, classes) if len(classes) > SIDE else None,
        matrices=matrices(pairs, classes),
    )
    write_output(folder / "score.html", page)
    write_output(folder / "score.json", json_text(score))
    low, high = score["interval"]
    headline = f"Accuracy: {score['accuracy']:.1f}% (95% interval {low:.1f} to {high:.1f}) on {_photos(score)}."
    return "\n".join([headline, *summary, f"Page: {folder / 'score.html'}"])
