"""Lightning's processes and Trainer, as the command line sets them up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Fabric, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar
from lightning.pytorch.loggers import Logger

from hypmetric.callbacks import CurvatureHistogram, HardPairRatio
from hypmetric.callbacks.checkpointing import SafeCheckpointIO
from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.callbacks.forecast import Forecast
from hypmetric.errors import InputError, listing
from hypmetric.experiments.cli import ExperimentCLI


@contextmanager
def _trainer_settings() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"{' '.join(str(error).split())} Change the trainer settings.") from error


def listed(value: Any) -> list[Any]:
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
    own_bar = any(isinstance(callback, ProgressBar) for callback in listed(given.callbacks))
    bar = given.enable_progress_bar if given.enable_progress_bar is not None else own_bar or sys.stderr.isatty()
    ours = [keeper, HardPairRatio(), CurvatureHistogram(*cli.config_init.model.curvature_range), Forecast("Training")]
    with _trainer_settings():
        trainer = cli.instantiate_trainer(
            logger=list(dict.fromkeys([metrics, *listed(wandb), *listed(given.logger)])),
            callbacks=[*ours, *(progress_bar() if bar and not own_bar else []), *listed(given.callbacks)],
            plugins=[SafeCheckpointIO(), *listed(given.plugins)],
            enable_progress_bar=bar,
            default_root_dir=folder,
        )
    metrics.follow(trainer)
    return trainer


@contextmanager
def watching_monitors(trainer: Trainer) -> Iterator[None]:
    """Name the metrics there are, if a callback or scheduler stops over one that is not logged."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        watchers = [*trainer.callbacks, *trainer.lr_scheduler_configs]  # type: ignore[attr-defined]
        for monitor in filter(None, (getattr(watcher, "monitor", None) for watcher in watchers)):
            if monitor not in trainer.callback_metrics and monitor in str(error):
                logged = listing(sorted({"val/accuracy", *trainer.callback_metrics}), 20)
                remedy = f"Monitor val/accuracy, with mode max. The metrics are {logged}."
                raise InputError(f"Nothing logs '{monitor}', which is to be monitored. {remedy}") from error
        raise
