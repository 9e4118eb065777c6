"""``hypmetric score``: measuring a classifier on labelled photos."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.cli.classifier_request import Request, add_classifier_flags
from hypmetric.files.destinations import require_safe_files
from hypmetric.files.paths import relative_path, with_relative_paths
from hypmetric.formats import checkpoints
from hypmetric.models.checkpoint import stored_task
from hypmetric.predictor.gathering import LabelledPhotos, labelled_photos
from hypmetric.predictor.messages import announce
from hypmetric.predictor.score.measuring import measure
from hypmetric.predictor.score.page import write_score


def main(arguments: Sequence[str]) -> str:
    """Write ``score.json`` and ``score.html``, and return a summary of them."""
    parser = argparse.ArgumentParser("hypmetric score", description="Measure a classifier on labelled photos.")
    add = parser.add_argument
    add("labelled", nargs="+", type=Path, metavar="LABELLED", help="class folders, or a manifest")
    add("--model", type=Path, metavar="FILE", help="a saved classifier, or a run")
    add("--output", type=Path, default=Path("score"), metavar="DIR", help="for score.json and score.html")
    add_classifier_flags(parser)
    options = parser.parse_intermixed_args(arguments)
    request, folder = Request(options), options.output
    sources = [labelled_photos(root, ["test", "val", "train"], request.columns) for root in options.labelled]
    for name in ("score.json", "score.html"):
        require_safe_files({"--output": folder / name}, [*request.model_file, *options.labelled], request.model_file)
    predictor = request.build()
    announce(predictor)
    made_from = [path for path in (options.model, *options.support, *options.add) if path]
    subject = {
        "data": [relative_path(path, folder) for path in options.labelled],
        "classifier": [relative_path(path, folder) for path in made_from]
        + (["class names"] if options.classes else []),
        "encoder": with_relative_paths(request.encoder.encoder.spec.name, folder),
        "encoder_precision": request.encoder.precision,
    }
    trained_on = _trained_on(request.model_file, sources)
    return write_score(folder, measure(predictor, request.encoder, sources, folder, trained_on) | subject, predictor)


def _trained_on(model_file: list[Path], sources: Sequence[LabelledPhotos]) -> set[Path]:
    """Return the photos that the run of ``--model``, if it is one, has been trained or validated on."""
    stored = checkpoints.load_cached(model_file[0], "checkpoint") if model_file else None
    if stored is None or not (records := stored_task(stored).seen):
        return set()
    from hypmetric.datamodules.seen import seen_among  # It brings PyArrow, which a classifier does without.

    return seen_among([file for source in sources for file in source.files], records)
