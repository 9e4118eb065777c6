"""Carrying out one experiment: data, encoder, fit, validation, test and report."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Fabric, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from hypmetric import checkpoints, distributed
from hypmetric.analysis.summary import accuracy
from hypmetric.callbacks import CurvatureHistogram, HardPairRatio
from hypmetric.callbacks.checkpointing import BestAndLast, SafeCheckpointIO
from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.callbacks.forecast import Forecast
from hypmetric.callbacks.tally import log_now
from hypmetric.console import log
from hypmetric.datamodules.modules import ClassificationData, EpisodicData
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, require
from hypmetric.experiments import run_folder
from hypmetric.experiments.cli import ExperimentCLI
from hypmetric.experiments.predictions import write_predictions
from hypmetric.experiments.pretrain import obtain_encoder, progress_bar
from hypmetric.experiments.report.collect import collect_analysis, head_memory
from hypmetric.experiments.report.page import write_run_report
from hypmetric.experiments.report.records import read_record
from hypmetric.experiments.results import Results, build_results, closing_table, leakage_warning
from hypmetric.experiments.tracking import log_report, wandb_logger
from hypmetric.storage import digest, write_json, write_text
from hypmetric.tasks.kinds import TASKS

DATA = {"classification": ClassificationData, "episodic": EpisodicData}


@contextmanager
def _trainer_settings() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        raise InputError(f"{' '.join(str(error).split())} Change the trainer settings.") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]


class Run:
    """One experiment in its run folder, which it holds until ``stack`` closes."""

    def __init__(self, cli: ExperimentCLI, stack: ExitStack) -> None:
        self.cli, self.settings, self.config = cli, cli.config_init, cli.resolved
        self.seconds: dict[str, float] = {}
        task_type, data_type = TASKS[self.config["task"]], DATA[self.config["task"]]
        device = self._launch()
        with self._timed("data"):
            self.data = data_type(self.settings.data, self.config["seed_everything"])
        home = cli.checkpoint_path.parent.parent if cli.checkpoint else None
        self.folder = distributed.on_first(lambda: run_folder.claim(self.config, self.settings.run_dir, home, stack))
        self.keeper = BestAndLast(self.folder / "checkpoints")
        with self._timed("encoder"):
            restored = task_type.restore(cli.checkpoint, self.settings.model) if cli.checkpoint else None
            encoder = restored.encoder if restored else self._new_encoder(device)
        with self._timed("features"):
            self.data.use(encoder, device)
        classes, dim = self.data.corpus.classes, self.data.dim
        self.task = restored or task_type(encoder, self.settings.model, dim, classes, self.config["seed_everything"])
        require(self.task.dim == dim, f"The checkpoint takes {self.task.dim} features, not {dim}. Check data.root.")
        require(
            self.data.episodic or self.task.classes == classes,
            "The checkpoint was trained on other classes. For new classes, use `hypmetric classify --model`.",
        )
        if warning := leakage_warning(self.task, self.data):
            log.warning("%s", warning)
        self.inputs = digest(self.data.splits.fingerprint(), encoder.fingerprint())
        self.task.provenance = {
            "config": self.config,
            "recipe": cli.recipe,
            "inputs": self.inputs,
            "on_features": self.data.corpus.holds_features,
        }
        self.step = cli.checkpoint["global_step"] if cli.checkpoint else 0

    def _launch(self) -> torch.device:
        """Have Lightning start any other processes now, so that all stages can share the work."""
        trainer = self.settings.trainer
        self.hardware = {key: trainer[key] for key in ("accelerator", "devices", "num_nodes")}
        with _trainer_settings():
            fabric = Fabric(**self.hardware)
        if fabric.world_size > 1:
            fabric.launch()
        return fabric.device

    def _new_encoder(self, device: torch.device) -> Encoder:
        return obtain_encoder(self.settings.encoder, self.settings.pretrain, self.data, self.hardware, device)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[stage] = time.monotonic() - started

    def open_trainer(self, stack: ExitStack) -> None:
        """Make the Trainer, with our loggers and callbacks beside the user's."""
        given = self.settings.trainer
        self.wandb = stack.enter_context(wandb_logger(self.settings.wandb, self.folder, self.config))
        bar = given.enable_progress_bar if given.enable_progress_bar is not None else sys.stderr.isatty()
        ours = [
            self.keeper,
            HardPairRatio(),
            CurvatureHistogram(*self.settings.model.curvature_range),
            Forecast("Training"),
        ]
        with _trainer_settings():
            self.trainer: Trainer = self.cli.instantiate_trainer(
                logger=[MetricsFile(self.folder), *_listed(self.wandb), *_listed(given.logger)],
                callbacks=[*ours, *(progress_bar() if bar else []), *_listed(given.callbacks)],
                plugins=[SafeCheckpointIO(), *_listed(given.plugins)],
                enable_progress_bar=bar,
                default_root_dir=self.folder,
            )

    def _resume_point(self) -> Path | None:
        """The last checkpoint of an interrupted run, if it is sound and of the same images and encoder."""
        paths = [path for path in (self.keeper.last_path, self.keeper.best_path) if path.exists()]
        if self.keeper.last_path not in paths:
            return None
        stored = [checkpoints.load_cached(path, "checkpoint") for path in paths]
        if all(contents and contents["task"]["provenance"]["inputs"] == self.inputs for contents in stored):
            log.info("Resuming from %s", self.keeper.last_path)
            return self.keeper.last_path
        log.warning("The checkpoints in %s are damaged, or the data has changed. Training starts again.", self.folder)
        return None

    def fit(self) -> None:
        """Train, resuming if need be, and leave the task with its best weights."""
        start = distributed.on_first(self._resume_point)
        if start is None and self.cli.checkpoint and "optimizer_states" in self.cli.checkpoint:
            start = self.cli.checkpoint_path
        with self._timed("fit"):
            self.trainer.fit(self.task, datamodule=self.data, ckpt_path=start)
        if not distributed.on_first(self.keeper.best_path.exists):  # Validation was switched off.
            self.trainer.save_checkpoint(self.keeper.best_path, weights_only=True)
        best = checkpoints.load(self.keeper.best_path, "checkpoint")
        self.task.load_state_dict(best["state_dict"])
        self.step = best["global_step"]

    def validate(self) -> dict[str, float]:
        """The head's accuracy on the validation split."""
        self.trainer.validate(self.task, datamodule=self.data, verbose=False)
        require(hasattr(self.task, "validation_hits"), "Validation is switched off. Raise trainer.limit_val_batches.")
        figures = accuracy(self.task.validation_hits)
        log_now(self.trainer, {"validate/accuracy": figures["accuracy"]})
        return figures

    def test(self) -> Results:
        """Score every head, and write the report and then ``results.json``, which marks the run finished."""
        self.validate()
        with self._timed("test"):
            self.trainer.test(self.task, datamodule=self.data, verbose=False)
        require(hasattr(self.task, "test_table"), "The test is switched off. Raise trainer.limit_test_batches.")
        results = build_results(self.task, self.data, self.config, self.step, self.seconds)
        results["cost"]["memory_mb"] = head_memory(self.task, self.data)
        heads = {f"test/{name}": head["accuracy"] for name, head in results["heads"].items()}
        summary = {"test/accuracy": heads[f"test/{results['head']}"], "test/gain": results["gain"]["points"]}
        log_now(self.trainer, heads | summary | {f"cost/{key}": value for key, value in results["cost"].items()})
        analysis = collect_analysis(self.task, self.data) if self.config["analysis"] else {}

        def write() -> None:
            write_text(self.folder / "analysis.json", json.dumps(analysis))
            pictures = write_run_report(self.folder / "report.html", read_record(self.folder, results), bool(analysis))
            if self.wandb is not None:
                log_report(self.wandb, results, pictures)
            write_json(self.folder / "results.json", results)

        self.flush()
        distributed.on_first(write)
        return results

    def flush(self) -> None:
        """Write out what the loggers hold."""
        for logger in self.trainer.loggers:
            logger.finalize("success")


def execute(command: str, arguments: Sequence[str]) -> str:
    """Carry out ``run``, ``fit``, ``validate``, ``test`` or ``predict``, and return what to tell the user."""
    cli = ExperimentCLI(command, arguments)
    require(
        cli.checkpoint is not None or command in ("run", "fit"),
        f"`{command}` needs a trained head. Give --ckpt_path RUN/checkpoints/best.ckpt, or use `hypmetric run`.",
    )
    with ExitStack() as stack:
        run = Run(cli, stack)
        run.open_trainer(stack)
        if command in ("run", "fit"):
            run.fit()
        if command in ("run", "test"):
            message = f"{closing_table(run.test())}\n\nReport: {run.folder / 'report.html'}"
        elif command == "predict":
            batches = run.trainer.predict(run.task, datamodule=run.data)
            message = f"Predictions: {write_predictions(batches, run.data.corpus, run.folder)}"
        else:
            message = "validation accuracy: {accuracy:.2f} ± {ci95:.2f}".format(**run.validate())
            message += f"\nCheckpoint: {run.keeper.best_path}" if command == "fit" else ""
            run.flush()
    return message if distributed.rank() == 0 else ""
