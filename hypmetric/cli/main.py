"""The ``hypmetric`` command. Each sub-command is imported only when it is called."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from hypmetric import __version__
from hypmetric.errors import InputError, Stopped, require, suggestion
from hypmetric.experiments.configs import catalog

USAGE = """\
hypmetric: geometry-aware hyperbolic distances for few-shot learning and classification

  hypmetric list [--heads]                          experiments and sweeps with their cost, or the heads
  hypmetric run NAME|FILE [--run_dir DIR] [flags]   pretrain if the config says so, fit, test and report
  hypmetric fit --config NAME|FILE [flags]          train only
  hypmetric validate|test|predict --ckpt_path FILE  use a trained head
  hypmetric evaluate DATA... --output DIR           a paper's table: heads and controls on many data sets
  hypmetric arrays RUN --output FILE.npz            a run's embeddings, distances and curvatures
  hypmetric sweep NAME|FILE [--run_dir DIR] [flags] run an ablation or a search, with no account
  hypmetric encode DATA --output FILE.parquet       a data set's features, for `run` and `evaluate`
  hypmetric report DIR...                           one page for a run, several runs or a sweep
  hypmetric dashboard --entity NAME                 create the W&B workspace for the sweeps
  hypmetric label PATH [--project DIR]              label a folder of photos on a page, with the fewest clicks
  hypmetric classify --support DIR PATH...          label photos from a few examples of each class
  hypmetric score --model FILE LABELLED...          measure a classifier on labelled photos
  hypmetric export RUN_DIR|FILE                     write a model as ONNX and for torch.export
  hypmetric cache [list|prune]                      show or remove cached features and encoders

`sweep` and `encode` take --workers N. They, `run` and `fit` take --launcher slurm.
Add --help to a command for its flags. Start with: hypmetric run digits"""

STAGES = ("run", "fit", "validate", "test", "predict")
COMMANDS = [file.stem for file in Path(__file__).with_name("commands").glob("[a-z]*.py")]


def _stage(command: str, arguments: list[str]) -> str:
    """Carry out a stage of an experiment. One that trains may be sent to a cluster."""
    from hypmetric.launching.request import LOCAL, split_launch_flags
    from hypmetric.runtime import distributed, process

    launch, arguments = split_launch_flags(command, arguments)
    if launch.launcher != LOCAL:
        require(command in ("run", "fit"), f"--launcher is for `run` and `fit`. Start `{command}` with srun.")
        return str(process.load("hypmetric.experiments.runs.on_slurm").submit(command, arguments, launch.slurm))
    message = str(process.load("hypmetric.experiments.runs.run").execute(command, arguments))
    distributed.finish()
    return message


def _dispatch(command: str, arguments: list[str]) -> str:
    """Run a command, and return the text that it has for standard output."""
    if command in ("-h", "--help", "help"):
        return USAGE
    if command == "--version":
        return f"hypmetric {__version__}"
    if command == "list":  # It needs none of the preparations below, which take longer than it does.
        from hypmetric.cli.commands import list as listing

        return listing.main(arguments)
    if command not in (*STAGES, *COMMANDS):
        hint = suggestion(command, [*STAGES, *COMMANDS])
        raise InputError(f"There is no command '{command}'.{hint} `hypmetric --help` lists them.")
    if command in STAGES and arguments and not arguments[0].startswith("-"):
        catalog.locate("experiment", arguments[0])  # A mistyped name need not wait for PyTorch.
    from hypmetric.runtime import process
    from hypmetric.runtime.console import log

    process.prepare()
    if sys.stderr.isatty() and command != "cache":
        log.info("Loading PyTorch.")
    if command in STAGES:
        return _stage(command, arguments)
    return str(process.load(f"hypmetric.cli.commands.{command}").main(arguments))


def explain(error: InputError | OSError) -> str:
    """Return one message that gives an error's cause and its remedy."""
    if isinstance(error, InputError) or error.errno is None:
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"There is no room to write {error.filename or 'a file'} ({error.strerror}). Free some space, for "
            "instance with `hypmetric cache prune`, and run the same command to resume."
        )
    return f"Cannot use {error.filename or 'a file'}: {error.strerror}. Check the path and its permissions."


def _write_any_text() -> None:
    """Let the standard streams write any character. Windows gives redirected ones a legacy encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status.

    The status is 0 for success, 2 for a mistake in the input, or 128 plus the number of the signal that stopped it.
    """
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    _write_any_text()
    try:
        message = _dispatch(command, rest)
        if message:
            print(message, flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return 2
    except Stopped as stop:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        return 128 + int(stop.args[0])
    return 0
