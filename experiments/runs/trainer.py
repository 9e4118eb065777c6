"""Lightning's processes and Trainer, as the command line sets them up."""

import copy
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Fabric, Trainer
from lightning.fabric.strategies.ddp import DDPStrategy as FabricDDP
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only

from hypmetric.callbacks.checkpointing import SafeCheckpointIO
from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.errors import InputError, listing
from hypmetric.experiments.parsing.experiment import ExperimentCLI
from hypmetric.runtime import process
from hypmetric.runtime.console import log
from hypmetric.runtime.devices import require_working


@contextmanager
def _trainer_settings() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"{' '.join(str(error).split())} Change the trainer settings.") from error


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]


def progress_bar() -> list[RichProgressBar]:
    """Return Lightning's bar on standard error, if that is a terminal."""
    return [RichProgressBar(console_kwargs={"stderr": True})] if sys.stderr.isatty() else []


def device_asked_for(trainer_settings: Any) -> str:
    """Return the kind of device that the settings name, such as ``cuda``, or ``auto``. It need not be here."""
    accelerator = trainer_settings.accelerator
    return accelerator if isinstance(accelerator, str) else "cpu" if isinstance(accelerator, CPUAccelerator) else "auto"


class Hardware:
    """The started processes, and the trainer settings that pretraining, extraction, training and the test share."""

    SHARED = ("accelerator", "devices", "num_nodes", "strategy", "deterministic", "benchmark", "sync_batchnorm")

    def __init__(self, trainer_settings: Any) -> None:
        self._settings = {key: trainer_settings[key] for key in self.SHARED}
        self.device = self._launch()

    def arguments(self) -> dict[str, Any]:
        """Return a Trainer's arguments. A strategy belongs to one Trainer, so each gets a copy."""
        return copy.deepcopy(self._settings)

    def _launch(self) -> torch.device:
        """Set PyTorch's flags, and have Lightning start any other processes now, so that all stages share the work."""
        with _trainer_settings():
            trainer = Trainer(**self.arguments(), barebones=True)
        strategy = trainer.strategy
        require_working(strategy.root_device, "--trainer.accelerator cpu")
        if strategy.root_device.type == "cpu":
            process.stop_probing_for_gpus()
        if trainer.world_size == 1:
            # Lightning takes a rank from SLURM's variables, and would drop the logs of every task but the first.
            rank_zero_only.rank = 0  # type: ignore[attr-defined]
            return strategy.root_device
        if not isinstance(strategy, DDPStrategy) or strategy._start_method != "popen":
            raise InputError("Several devices need trainer.strategy ddp, which starts its processes as commands.")
        group = FabricDDP(process_group_backend=strategy.process_group_backend, timeout=strategy._timeout)
        fabric = Fabric(**{key: self._settings[key] for key in ("accelerator", "devices", "num_nodes")}, strategy=group)
        fabric.launch()
        if not fabric.is_global_zero:
            log.setLevel(logging.ERROR)
        return fabric.device


def _precision(requested: Any) -> Any:
    """Weights in half precision could hold neither the whitening nor points near the ball's boundary."""
    if requested not in ("bf16-true", "16-true"):
        return requested
    mixed = requested.replace("true", "mixed")
    log.warning("The geometry needs float32 weights, so trainer.precision %s runs as %s.", requested, mixed)
    return mixed


def make_trainer(
    cli: ExperimentCLI, folder: Path, keeper: Callback, io: SafeCheckpointIO, wandb: Logger | None
) -> Trainer:
    """Return the config's Trainer, with our loggers and callbacks beside the user's."""
    given, metrics = cli.config_init.trainer, MetricsFile(folder)
    own_bar = any(isinstance(callback, ProgressBar) for callback in listed(given.callbacks))
    bar = given.enable_progress_bar if given.enable_progress_bar is not None else own_bar or sys.stderr.isatty()
    with _trainer_settings():
        trainer = cli.instantiate_trainer(
            logger=list(dict.fromkeys([metrics, *listed(wandb), *listed(given.logger)])),
            callbacks=[keeper, *(progress_bar() if bar and not own_bar else []), *listed(given.callbacks)],
            plugins=[io, *listed(given.plugins)],
            enable_checkpointing=True,  # The best weights have to be kept at least until they are tested.
            enable_progress_bar=bar,
            enable_autolog_hparams=bool(listed(given.logger)),
            default_root_dir=folder,
            precision=_precision(given.precision),
        )
    metrics.follow(trainer)
    return trainer


@contextmanager
def watching_monitors(trainer: Trainer) -> Iterator[None]:
    """Name the metrics there are, if a callback or scheduler stops over one that is not logged.

    Any other setting that Lightning refuses only once it runs ends with one message too.
    """
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        watchers = [*trainer.callbacks, *trainer.lr_scheduler_configs]  # type: ignore[attr-defined]
        for monitor in filter(None, (getattr(watcher, "monitor", None) for watcher in watchers)):
            if monitor not in trainer.callback_metrics and monitor in str(error):
                logged = listing(sorted({"val/accuracy", *trainer.callback_metrics}), 20)
                remedy = f"Monitor val/accuracy, with mode max. The metrics are {logged}."
                raise InputError(f"Nothing logs '{monitor}', which is to be monitored. {remedy}") from error
        if isinstance(error, MisconfigurationException):
            raise InputError(f"{' '.join(str(error).split())} Change the trainer settings.") from error
        raise
