"""Lightning's processes and Trainer, as the command line sets them up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Fabric, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.loggers import Logger

from hypmetric.callbacks import CurvatureHistogram, HardPairRatio
from hypmetric.callbacks.checkpointing import SafeCheckpointIO
from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.callbacks.forecast import Forecast
from hypmetric.errors import InputError
from hypmetric.experiments.cli import ExperimentCLI


@contextmanager
def _trainer_settings() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"{' '.join(str(error).split())} Change the trainer settings.") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]


def progress_bar() -> list[RichProgressBar]:
    """Lightning's bar on standard error, if that is a terminal."""
    return [RichProgressBar(console_kwargs={"stderr": True})] if sys.stderr.isatty() else []


def launch(hardware: dict[str, Any]) -> torch.device:
    """Have Lightning start any other processes now, so that all stages can share the work."""
    with _trainer_settings():
        fabric = Fabric(**hardware)
    if fabric.world_size > 1:
        fabric.launch()
    return fabric.device


def make_trainer(cli: ExperimentCLI, folder: Path, keeper: Callback, wandb: Logger | None) -> Trainer:
    """The config's Trainer, with our loggers and callbacks beside the user's."""
    given, metrics = cli.config_init.trainer, MetricsFile(folder)
    bar = given.enable_progress_bar if given.enable_progress_bar is not None else sys.stderr.isatty()
    ours = [keeper, HardPairRatio(), CurvatureHistogram(*cli.config_init.model.curvature_range), Forecast("Training")]
    with _trainer_settings():
        trainer = cli.instantiate_trainer(
            logger=[metrics, *_listed(wandb), *_listed(given.logger)],
            callbacks=[*ours, *(progress_bar() if bar else []), *_listed(given.callbacks)],
            plugins=[SafeCheckpointIO(), *_listed(given.plugins)],
            enable_progress_bar=bar,
            default_root_dir=folder,
        )
    metrics.follow(trainer)
    return trainer
