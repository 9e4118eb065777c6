"""``hypmetric export``: writing a run or a saved classifier as model files that work without hypmetric."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.cli.classifier_request import Request, add_classifier_flags
from hypmetric.files import destinations
from hypmetric.predictor.export import check_formats, export, output_names
from hypmetric.predictor.messages import announce
from hypmetric.runtime.console import log


def main(arguments: Sequence[str]) -> str:
    """Export the classifier that the flags ask for, and return a line for each file that was written."""
    parser = argparse.ArgumentParser(
        "hypmetric export",
        description="Write encoder, preparation, prototypes and head as ONNX and as a torch.export program.",
        epilog="With --support, the classes are those examples'. A run on episodes has none of its own.",
    )
    parser.add_argument("model", nargs="?", type=Path, metavar="RUN_DIR|FILE", help="a run, or a saved classifier")
    add_classifier_flags(parser)
    parser.add_argument("--output", type=Path, metavar="DIR", help="by default RUN_DIR/export, or else ./export")
    parser.add_argument("--format", choices=["onnx", "pt2"], help="write only this one")
    options = parser.parse_args(arguments)
    formats = [options.format] if options.format else ["onnx", "pt2"]
    check_formats(formats)
    request = Request(options)
    folder = options.output or (options.model if options.model and options.model.is_dir() else Path()) / "export"
    for ending in (*formats, "json"):
        destinations.require_safe_files(
            {"--output": folder / f"model.{ending}"}, request.model_file, request.model_file
        )
    predictor = request.build()
    if request.needs_fitting:
        announce(predictor)
    if predictor.tree.nested and "group" not in output_names(predictor):
        log.info("The classes are nested. With --confidence, the model also gives the coarse answer.")
    return "\n".join(f"Wrote {path}" for path in export(predictor, folder, formats))
