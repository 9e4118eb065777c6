"""``hypmetric classify``: labelling photos from a few examples of each class."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hypmetric.console import log
from hypmetric.datamodules.readers.own import image_examples
from hypmetric.encoders.build import build_encoder
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.photos import PhotoEncoder
from hypmetric.encoders.settings import EncoderSettings
from hypmetric.errors import InputError, listing, require
from hypmetric.experiments.process import find_modules_here
from hypmetric.files import checkpoints
from hypmetric.files.folders import find_images
from hypmetric.files.spreadsheet import csv_text, write_csv
from hypmetric.predictor import Predictor
from hypmetric.predictor.fitting import fit_predictor


def add_support_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that ``classify`` and ``export`` share."""
    parser.add_argument("--support", type=Path, metavar="DIR", help="class folders of examples, or a CSV manifest")
    parser.add_argument("--encoder", help=f"a timm or Hugging Face model; by default {EncoderSettings.name}")
    parser.add_argument("--size", type=int, help="the encoder's input size; by default its own")
    parser.add_argument("--seed", type=int, default=0, help="seed of the cross-validation")
    parser.add_argument(
        "--trust_code",
        type=str.lower,
        nargs="?",
        const="true",
        choices=["true", "false"],
        help="import a head or encoder of your own that the model names",
    )


def _encode(encoder: Encoder, paths: list[Path], what: str) -> tuple[Tensor, dict[Path, str]]:
    """The features of the readable images, and why each of the others is not."""
    encoded = PhotoEncoder(encoder)(paths, what)
    features, failures = (
        encoded.features[encoded.readable],
        {paths[at]: str(e) for at, e in sorted(encoded.errors.items())},
    )
    for message in failures.values():
        log.warning("%s", message)
    if failures:
        log.warning("%d of %d %s could not be read.", len(failures), len(paths), what)
    return features, failures


def make_predictor(options: argparse.Namespace) -> Predictor:
    """The classifier that ``--support`` and ``--model`` ask for."""
    require(
        options.model is None or (options.encoder is None and options.size is None),
        "A trained model brings its own encoder. Drop --encoder and --size.",
    )
    if trust_code := options.trust_code == "true":
        find_modules_here()
    trained = None if options.model is None else Predictor.load(options.model, trust_code)
    if options.support is None:
        if trained is None or not trained.classes:
            raise InputError("There are no classes yet. Give examples of them with --support DIR.")
        return trained
    examples = [example.file for example in image_examples(options.support) if example.part in ("", "train")]
    names = sorted({example.label for example in examples})
    require(len(names) > 1, f"{options.support} needs at least two classes, each a sub-folder of images.")
    encoder = (
        trained.encoder
        if trained
        else build_encoder(EncoderSettings(options.encoder or EncoderSettings.name, options.size))
    )
    if encoder is None:
        raise InputError(f"{options.model} was trained on features, so it cannot read photos. Use FewShotClassifier.")
    features, failures = _encode(encoder, [example.path for example in examples], "support images")
    labels = [example.label for example in examples if example.path not in failures]
    lost = sorted(set(names) - set(labels))
    require(not lost, f"No image of {listing(lost)} can be read. Replace them, or remove the class.")
    log.info("Support: %d images of %d classes.", len(labels), len(names))
    return fit_predictor(
        features, torch.from_numpy(np.searchsorted(names, labels)), names, encoder, trained, seed=options.seed
    )


def announce(predictor: Predictor) -> None:
    """Say which head is in use, and how well it should do."""
    calibration = predictor.calibration
    log.info("Head: %s.", calibration.method)
    if calibration.accuracy is None:
        log.info("Estimated accuracy: unknown, as no support image could be held out. Probabilities are uncalibrated.")
    else:
        log.info(
            "Estimated accuracy: %.1f%%, on %d held-out support images. Expect less on photos from other occasions.",
            *(100 * calibration.accuracy, calibration.held_out),
        )


def _queries(paths: list[Path]) -> list[Path]:
    absent = [path for path in paths if not path.exists() and not path.is_symlink()]
    require(not absent, f"There is no {listing(absent)}. Check the path.")
    found = [image for path in paths for image in (find_images(path) if path.is_dir() else [path])]
    require(bool(found) or not paths, f"There are no images in {listing(paths)}.")
    return list(dict.fromkeys(found))


def _table(predictor: Predictor, paths: list[Path], top_k: int) -> list[list[object]]:
    if predictor.encoder is None:
        raise InputError("That model was trained on features, so it cannot read photos. Use FewShotClassifier.")
    features, failures = _encode(predictor.encoder, paths, "queries")
    top_k = min(top_k, len(predictor.classes))
    answers = zip(*(part.tolist() for part in predictor.top(features, top_k)), strict=True)
    further = [f"{column}_{place}" for place in range(2, top_k + 1) for column in ("label", "probability")]
    rows: list[list[object]] = [["path", "label", "probability", *further, "hard", "error"]]
    for path in paths:
        if path in failures:
            rows.append([str(path), *[""] * (2 * top_k), "true", failures[path]])
            continue
        probabilities, classes, hard = next(answers)
        ranked = [
            cell for c, p in zip(classes, probabilities, strict=True) for cell in (predictor.classes[c], f"{p:.6f}")
        ]
        rows.append([str(path), *ranked, str(hard).lower(), ""])
    return rows


def main(arguments: Sequence[str]) -> str:
    """``hypmetric classify``."""
    parser = argparse.ArgumentParser(
        "hypmetric classify", description="Label photos from a few examples of each class."
    )
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="images, or folders of them")
    add_support_arguments(parser)
    parser.add_argument("--model", type=Path, metavar="RUN_DIR", help="a run, or a saved classifier, whose head to use")
    parser.add_argument("--top_k", "--top-k", type=int, default=1, help="how many classes to give for each image")
    parser.add_argument("--output", type=Path, metavar="FILE.csv", help="write here, not to standard output")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the classifier, for --model or for export")
    options = parser.parse_intermixed_args(arguments)
    require(options.top_k >= 1, "--top_k must be at least 1.")
    require(bool(options.paths or options.save), "Name the images or folders to classify.")
    for target in filter(None, (options.output, options.save)):
        require(not target.is_dir(), f"{target} is a folder. Give a file name.")
        inputs = [path.resolve() for path in (options.support, *options.paths) if path]
        require(
            target.resolve() not in inputs, f"{target} is one of the inputs, and would be lost. Choose another name."
        )
    paths = _queries(options.paths)
    predictor = make_predictor(options)
    announce(predictor)
    if options.save:
        checkpoints.save(predictor.stored(), options.save, "classifier")
        log.info("Saved the classifier as %s", options.save)
    if not paths:
        return ""
    rows = _table(predictor, paths, options.top_k)
    if options.output is None:
        return csv_text(rows).removesuffix("\n").encode(errors="backslashreplace").decode()
    write_csv(options.output, rows)
    return f"Wrote {len(paths)} rows to {options.output}"
