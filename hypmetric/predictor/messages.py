"""The messages in which a command describes its classifier and its answers."""

from hypmetric.errors import listing
from hypmetric.images.folders import UNCHECKED
from hypmetric.predictor.labelled import LabelledPhoto
from hypmetric.predictor.predictor import Predictor
from hypmetric.runtime.console import log
from hypmetric.splits.groups import GIVEN, too_few_groups

MEASURE = "To measure the accuracy on new photos, use `hypmetric score`, or the audit of `hypmetric label`."
FROM_EXIF = ", as told by the photos' EXIF"


def _no_estimate(predictor: Predictor) -> str:
    """Return why the classifier has no estimate."""
    found = predictor.calibration
    if not found.untested:
        return "the model holds no estimate."
    if len(predictor.only_named) == len(predictor.classes):
        return f"there are no examples to test the names on. {MEASURE}"
    untested, verb = listing(predictor.classes[n] for n in found.untested), "does" if len(found.untested) == 1 else "do"
    which = "no class has" if len(found.untested) == len(predictor.classes) else f"{untested} {verb} not have"
    examples = "checked examples" if found.unchecked else "examples"
    calibrated = "" if found.held_out else " Probabilities are uncalibrated."
    return f"{which} two different {examples}, one of them to hold out.{calibrated}"


def estimate(predictor: Predictor) -> str:
    """Return sentences that give the classifier's held-out accuracy, and say what it is worth."""
    found, count = predictor.calibration, len(predictor.classes)
    if found.accuracy is None:
        return f"Estimated accuracy: unknown, as {_no_estimate(predictor)}"
    if found.interval is None:  # A classifier of format 1 has no interval.
        return f"Agreement among your examples: {found.accuracy:.1%}, on {found.held_out} held-out ones. {MEASURE}"
    figure = f"{found.accuracy:.1%} (95% interval {100 * found.interval[0]:.0f} to {found.interval[1]:.0%})"
    covered = f"all {count} classes, weighted equally."
    if found.untested:
        untested = listing(predictor.classes[number] for number in found.untested)
        covered = f"{count - len(found.untested)} classes, weighted equally. It does not cover {untested}."
    if predictor.support is None and predictor.novelty is None:
        return f"Estimated accuracy: {figure}, on {found.held_out} validation images of {covered} {MEASURE}"
    tested = f"{figure}, on {found.held_out} held-out examples of {covered}"
    if found.groups:
        how = f"Each of {found.groups} {found.grouped_by} was held out whole{FROM_EXIF * (found.grouped_by != GIVEN)}."
        if found.ungrouped:
            how += f" Examples with no group had no part in it: {found.ungrouped}."
        return f"Estimated accuracy on new {found.grouped_by}: {tested} {how}"
    reason = too_few_groups(found.ungrouped, found.examples)
    failed = f" Your groups were not held out, as {reason}." if found.grouped_by else ""
    return f"Agreement among your examples: {tested}{failed} Expect less on photos from other occasions. {MEASURE}"


def about_names(predictor: Predictor) -> str:
    """Return sentences that say how much the class names count, or ``""`` if they are not used."""
    names = predictor.names
    if names is None or not len(names.seen):
        return ""
    sentences = []
    if len(names.seen) > 1:
        explained = f"The class names explain {names.explained:.0%} of your examples' labels"
        counted = f"count with a weight of {names.weight:.2f} out of 1" if names.weight >= 0.005 else "do not count"
        sentences.append(f"{explained}, and beside those examples they {counted}.")
    if predictor.only_named:
        sentences.append(f"Known by name only: {listing(predictor.only_named)}.")
    return " ".join(sentences)


def announce(predictor: Predictor) -> None:
    """Log which head the classifier uses, its estimated accuracy, and its cut for unknown photos."""
    log.info("Head: %s.", predictor.calibration.method)
    names = about_names(predictor)
    if names:
        log.info("%s", names)
    copies = predictor.calibration.copies
    if copies:
        log.info("Near copies of other examples: %d. Each was held out together with its original.", copies)
    unchecked = predictor.calibration.unchecked
    if unchecked:
        log.info("%d examples have no part in the estimate. %s", unchecked, UNCHECKED)
    log.info("%s", estimate(predictor))
    if predictor.policy.unknown:
        log.info("A photo is unknown if its novelty is above %.4f.", predictor.unknown_above())


def announce_examples(photos: list[LabelledPhoto]) -> None:
    """Log how many of the photos keep a given label, and with how many of those labels the model disagrees."""
    doubted = [photo.predicted != photo.ranking[0][0] for photo in photos if photo.given and photo.ranking]
    if doubted:
        message = "%d of the photos are examples, and keep their labels. The model would change %d."
        log.info(message, len(doubted), sum(doubted))
