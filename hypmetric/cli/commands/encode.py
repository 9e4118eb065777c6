"""``hypmetric encode``: a data set's features, as a file that ``run`` and ``evaluate`` read back."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.cli.shared_flags import add_column_flags, add_precision_flag, add_switch, add_trust_flag, trusts_code
from hypmetric.datamodules.encoded.containers import SUFFIXES
from hypmetric.datamodules.leakage import require_chosen_encoder
from hypmetric.datamodules.modules import locate
from hypmetric.datamodules.seen import Records
from hypmetric.datamodules.settings import DataSettings
from hypmetric.encoders.build import seen_in_pretraining
from hypmetric.encoders.encoder import NETWORKS, Encoder
from hypmetric.encoders.join_names import PHOTO_ENCODER
from hypmetric.encoders.request import encoder_request
from hypmetric.errors import listing, require
from hypmetric.experiments.encoding.encode import Request, encode, has_no_labels, read_corpus
from hypmetric.files.destinations import require_safe_files
from hypmetric.formats import checkpoints
from hypmetric.launching.launchers import make_workers
from hypmetric.launching.request import HELP, add_launch_flags, launch_of, split_slurm_flags
from hypmetric.models.checkpoint import stored_model
from hypmetric.readers.column_names import LayoutFlags

OF_A_NEW_ENCODER = ("encoder", "checkpoint", "size", "fit", "mirror", "precision")
UNSEEN = "Set HYPMETRIC_CACHE to a place on a disk that all nodes share."


def _parser() -> argparse.ArgumentParser:
    about = "Write the features of a data set's images, with their paths, labels and splits."
    parser = argparse.ArgumentParser("hypmetric encode", description=about, epilog=HELP, allow_abbrev=False)
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder, a manifest, a standard set, or NAME=FOLDER for your copy of one")
    add("--output", type=Path, required=True, metavar="FILE", help="a .parquet or an .npz file")
    add(
        "--encoder",
        help=f"by default {PHOTO_ENCODER} for your own images, and an ImageNet ResNet-18 for a standard set",
    )
    add("--checkpoint", metavar="FILE", help="weights for that encoder, or one that hypmetric has pretrained")
    add("--size", type=int, help="its input size; by default its own")
    fits = "how an image becomes square; by default squash for your own images, and otherwise as published"
    add("--fit", choices=["crop", "squash", "pad"], help=fits)
    add_switch(add, "--mirror", "average the features of each image and of its mirror image")
    add_precision_flag(add)
    add("--model", type=Path, metavar="RUN", help="take the encoder of this run, with its settings")
    add_switch(add, "--labels", "false takes every image under the folder, and looks for no labels")
    add("--device", default="auto", help="cpu, cuda or mps; by default a GPU if there is one")
    add_launch_flags(parser)
    add_column_flags(add)
    add_trust_flag(add)
    return parser


def _encoder_of_run(options: argparse.Namespace) -> tuple[Encoder, Records]:
    """Return a run's encoder, and the images that it has learned from, if the run has trained or pretrained it."""
    given = [f"--{name}" for name in OF_A_NEW_ENCODER if getattr(options, name) is not None]
    require(not given, f"A run brings its own encoder. Drop {listing(given)}, or --model.")
    stored = stored_model(checkpoints.load(checkpoints.in_run_folder(options.model), "checkpoint"))
    require(not stored["on_features"], f"{options.model} was trained on features, and has no encoder. Name one.")
    encoder = Encoder.from_stored(stored["encoder"], trust_code=trusts_code(options.trust_code))
    has_learned = encoder.spec.trained_classes or encoder.spec.trained_sets
    return encoder, (stored["seen"] or []) if has_learned else []


def _new_encoder(options: argparse.Namespace, dataset: str) -> tuple[Encoder, Records]:
    """The defaults for a user's images are those of the experiment ``folder``, so that both give the same features."""
    is_own, has_weights = dataset == "folder", options.checkpoint is not None
    if options.encoder is None and not has_weights:
        require_chosen_encoder(dataset, "--encoder or --model")
    untrained = options.encoder in NETWORKS and options.encoder != "identity" and not has_weights
    require(not untrained, f"{options.encoder} has no published weights. Give a run that pretrained it as --model.")
    changes = {
        "checkpoint": options.checkpoint,
        "size": options.size,
        "fit": options.fit or ("squash" if is_own else None),
        "mirror": options.mirror == "true",
        "precision": options.precision or "auto",
    }
    request = encoder_request(options.encoder or (PHOTO_ENCODER if is_own else None), changes)
    return request.build(), seen_in_pretraining(request.settings)


def main(arguments: Sequence[str]) -> str:
    """Encode the images and write the file. Return a sentence on it."""
    slurm, others = split_slurm_flags(arguments)
    options = _parser().parse_args(others)
    launch, output = launch_of(options, slurm), options.output.expanduser()
    require(output.suffix.lower() in SUFFIXES, f"--output must end in {' or '.join(SUFFIXES)}, and {output} does not.")
    settings = locate(options.data, DataSettings(**LayoutFlags.of(options)._asdict()))
    is_own, root = settings.dataset == "folder", Path(settings.root or "").expanduser()
    require_safe_files(
        {"--output": output},
        [root, *filter(None, [options.checkpoint and Path(options.checkpoint)])],
        [options.model] if options.model else [],
    )
    with_labels = options.labels == "true" or not (is_own and (options.labels == "false" or has_no_labels(root)))
    layout = [f"--{name}" for name, value in LayoutFlags.of(options)._asdict().items() if value is not None]
    require(
        not layout or (is_own and with_labels), f"{listing(layout)} would have no effect on {options.data}. Drop it."
    )
    require(is_own or options.labels != "false", f"{options.data} is a standard set, with its labels. Drop --labels.")
    purpose = str(output.resolve())
    jobs = None if launch.is_in_process else make_workers(launch, options.device, "--device cpu", purpose, UNSEEN)
    encoder, seen = _encoder_of_run(options) if options.model else _new_encoder(options, settings.dataset)
    corpus = read_corpus(settings, with_labels)
    corpus.found.seen = list(seen)
    return encode(corpus, encoder, Request(settings.dataset, options.device, launch, jobs, output))
