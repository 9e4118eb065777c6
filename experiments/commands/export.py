"""``hypmetric export``: a run or a saved classifier as files that need no hypmetric."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hypmetric.experiments.commands.classify import add_support_arguments, announce, make_predictor
from hypmetric.predictor.export import check_formats, export


def main(arguments: Sequence[str]) -> str:
    """``hypmetric export``."""
    parser = argparse.ArgumentParser(
        "hypmetric export",
        description="Write encoder, preparation, prototypes and head as ONNX and as a torch.export program.",
        epilog="With --support, the classes are those examples'. A run on episodes has none of its own.",
    )
    parser.add_argument("model", nargs="?", type=Path, metavar="RUN_DIR|FILE", help="a run, or a saved classifier")
    add_support_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="DIR", help="by default RUN_DIR/export, or else ./export")
    parser.add_argument("--format", choices=["onnx", "pt2"], help="write only this one")
    options = parser.parse_args(arguments)
    formats = [options.format] if options.format else ["onnx", "pt2"]
    check_formats(formats)
    predictor = make_predictor(options)
    if options.support:
        announce(predictor)
    folder = options.output or (options.model if options.model and options.model.is_dir() else Path()) / "export"
    return "\n".join(f"Wrote {path}" for path in export(predictor, folder, formats))
