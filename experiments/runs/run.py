"""The stages of one experiment: fit, validation, and the test with its report."""

import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger

from hypmetric.callbacks import CurvatureHistogram
from hypmetric.callbacks.checkpointing import BestAndLast, SafeCheckpointIO
from hypmetric.callbacks.metrics import log_now
from hypmetric.encoders.encoder import EncoderSpec
from hypmetric.encoders.request import EncoderRequest
from hypmetric.errors import require
from hypmetric.experiments.parsing.experiment import ExperimentCLI
from hypmetric.experiments.records import run_folder
from hypmetric.experiments.records.code_record import code_hashes, code_of
from hypmetric.experiments.records.reading import read_record
from hypmetric.experiments.records.results import UNFINISHED, Results, build_results, closing_table, kept_untrained
from hypmetric.experiments.records.tracking import InGroup, log_report, wandb_logger
from hypmetric.experiments.reports.report import write_run_report
from hypmetric.experiments.runs import assembly
from hypmetric.experiments.runs.analysis import collect_analysis, head_memory, paired_record
from hypmetric.experiments.runs.origin import Origin, has_the_inputs, inputs_of
from hypmetric.experiments.runs.predictions import write_predictions
from hypmetric.experiments.runs.pretrain import obtain_encoder
from hypmetric.experiments.runs.trainer import Hardware, listed, make_trainer, watching_monitors
from hypmetric.files.destinations import require_outside_results
from hypmetric.files.storage import digest, write_json, write_text
from hypmetric.formats import checkpoints
from hypmetric.images.tone_mapping import RULE
from hypmetric.models.checkpoint import steps_trained, stored_task, with_controls
from hypmetric.runtime import distributed
from hypmetric.runtime.console import log
from hypmetric.runtime.devices import describe, synchronize
from hypmetric.tasks.building import adapt_to
from hypmetric.tasks.checks import require_usable
from hypmetric.tasks.head_task import HeadTask
from hypmetric.tasks.trainer_settings import require_right_way_up


class InSweep(NamedTuple):
    """What a run takes from its sweep.

    Attributes:
        folder: The sweep's folder.
        trial: The ``sweep``'s name and the trial's ``setting``, or ``None`` for a training that trials share.
    """

    folder: Path
    trial: dict[str, Any] | None


def _histogram_bounds(trainer: Trainer) -> tuple[float, float] | None:
    """Return the outermost edges of the bins in ``curvature.csv``."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback.bounds for callback in callbacks if isinstance(callback, CurvatureHistogram)), None)


def _home_of(cli: ExperimentCLI) -> Path | None:
    """Return the run folder of ``--ckpt_path``, if that was given."""
    return cli.checkpoint_path.parent.parent if cli.checkpoint else None


def require_free_place(cli: ExperimentCLI) -> None:
    """Refuse a ``--run_dir`` that lies among the results of another run."""
    requested, home = cli.config_init.run_dir, _home_of(cli)
    if requested is not None:
        require_outside_results(Path(requested).expanduser(), "--run_dir", [home] if home else [])


def claim_folder(cli: ExperimentCLI, stack: ExitStack) -> Path:
    """Choose the run's folder, and hold it until ``stack`` closes."""
    return run_folder.claim(cli.resolved, cli.config_init.run_dir, _home_of(cli), stack, set(cli.left_out), cli.command)


class Run:
    """One experiment in its run folder, which it holds until ``stack`` closes."""

    def __init__(self, cli: ExperimentCLI, stack: ExitStack, sweep: InSweep | None = None) -> None:
        self.cli, self.config, settings = cli, cli.resolved, cli.config_init
        self.seconds: dict[str, float] = {}
        home = _home_of(cli)
        if sweep is None:
            require_free_place(cli)
        self.code = code_of(cli.classes, self.config)
        self.unfinished = home is not None and not cli.trains and run_folder.is_unfinished(home)
        assembly.require_chosen_encoder_in(cli)
        require_right_way_up(listed(settings.trainer.callbacks) if cli.trains else [])
        hardware = Hardware(settings.trainer)
        self.device = device = hardware.device
        stored = cli.checkpoint
        self.origin = Origin(assembly.restored_task(cli, stored), stored, settings.trust_data) if stored else None
        with self._timed("data"):
            self.data = assembly.build_data(cli, self.origin)
        processes = distributed.world_size()
        log.info("Device: %s%s.", describe(device), f", one of {processes}" if processes > 1 else "")
        self.folder = distributed.on_first(lambda: claim_folder(cli, stack))
        with self._timed("encoder"):
            self.task = self._new_task(hardware) if self.origin is None else self.origin.task
        trains_encoder = cli.trains and self.task.settings.train_encoder
        if self.origin is None:
            require_usable(self.task.request, self.data, [self.task])
        with self._timed("features"):
            if not trains_encoder:
                self.task.provide_features(self.data, device)
        if self.origin is not None and not cli.trains:
            notes = self._fit_for_this_data(self.origin)
            for note in [*notes, UNFINISHED] if self.unfinished else notes:
                log.warning("%s", note)
                self.data.corpus.found.notes.append(note)
        inputs = inputs_of(self.task, self.data.splits)
        if self.origin is not None:
            then, now = (code_hashes(self.origin.code), self.origin.inputs), (code_hashes(self.code), inputs)
            self.code |= {} if then == now else {"trained_with": digest(then)}
        provenance = {"config": self.config, "recipe": cli.from_files, "inputs": inputs, "code": self.code}
        self.io = SafeCheckpointIO(provenance, sweep.folder / "encoders" if sweep and not trains_encoder else None)
        self.kept, self._sweep = cli.checkpoint, sweep  # The checkpoint whose weights the task has.
        self.keeper = BestAndLast(self.folder / "checkpoints")
        self.wandb = stack.enter_context(self._wandb_logger())
        self.trainer = make_trainer(cli, self.folder, self.keeper, self.io, self.wandb)

    def _wandb_logger(self) -> AbstractContextManager[WandbLogger | None]:
        """In a sweep, each trial is one W&B run. A training that trials share is logged by each of them."""
        settings, sweep = self.cli.config_init, self._sweep
        if sweep and sweep.trial is None:
            return nullcontext()
        in_group = sweep and InGroup(sweep.folder.resolve().name, _home_of(self.cli) or self.folder)
        return wandb_logger(settings.wandb, self.folder, self.config, listed(settings.trainer.logger), in_group)

    def _new_task(self, hardware: Hardware) -> HeadTask:
        """Return the untrained task. If it is to resume, it reads images as the interrupted run did."""
        settings = self.cli.config_init
        request = EncoderRequest(settings.encoder, self.cli.classes.get("encoder"))
        encoder = obtain_encoder(request, settings.pretrain, self.data, hardware)
        begun = checkpoints.load_cached(self.folder / "checkpoints" / "last.ckpt", "checkpoint")
        if begun:
            stored = EncoderSpec.from_dict(stored_task(begun).encoder)
            if stored.preprocessing.tones < RULE:
                encoder.decode_as(stored, keep_fit=settings.encoder.fit is not None)
        return assembly.new_task(self.cli, encoder)

    def _fit_for_this_data(self, origin: Origin) -> list[str]:
        """Return the caveats of using a trained head on this data.

        If it has no validation split, the controls are first tuned on that of the head's own data.
        """
        if not self.data.splits.only_tests:
            return []
        notes = origin.tune_for(self.data.settings, self.device) if self.data.episodic else []
        miner, share = self.task.head.miner, self.task.settings.hard_share
        remedy = f"Set it in a test on {origin.name}, and give the threshold that it finds as model.threshold."
        require(miner is None or share in (None, miner.share), f"model.hard_share needs validation data. {remedy}")
        return notes

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        synchronize(self.device)
        self.seconds[stage] = time.monotonic() - started

    def _resume_point(self) -> Path | None:
        """Return an interrupted run's last checkpoint, if it is sound and of the same images, encoder and code."""
        paths = [path for path in (self.keeper.last_path, self.keeper.best_path) if path.exists()]
        if self.keeper.last_path not in paths:
            return None
        stored = [checkpoints.load_cached(path, "checkpoint") for path in paths]
        if all(contents and self._continues(contents) for contents in stored):
            log.info("Resuming from %s", self.keeper.last_path)
            return self.keeper.last_path
        why = f"The checkpoints in {self.folder} are damaged, or the data or your code has changed"
        log.warning("%s. They are kept in %s. Training starts again.", why, run_folder.set_training_aside(self.folder))
        return None

    def _continues(self, checkpoint: dict[str, Any]) -> bool:
        own = checkpoint["task"]["provenance"].get("code", self.code)["own"]  # Formats 1 and 2 did not record it.
        return own == self.code["own"] and has_the_inputs(checkpoint, self.data.splits, self.task)

    def fit(self) -> None:
        """Train, resuming if need be, and leave the task with its best weights."""
        start = distributed.on_first(self._resume_point)
        if start is None and self.cli.checkpoint and "optimizer_states" in self.cli.checkpoint:
            start = self.cli.checkpoint_path
        with self._timed("fit"), watching_monitors(self.trainer):
            self.trainer.fit(self.task, datamodule=self.data, ckpt_path=start)
        if not distributed.on_first(self.keeper.best_path.exists):  # Validation was switched off.
            self.trainer.save_checkpoint(self.keeper.best_path, weights_only=True)
        best = checkpoints.load(self.keeper.best_path, "checkpoint")
        self.task.load_state_dict(with_controls(best, self.task.built.controls)["state_dict"])
        self.kept = best
        if self.task.built.encoder_training is not None:
            self._add_controls(best)
        if self.cli.config_init.trainer.enable_checkpointing is False:
            distributed.on_all(lambda: None)  # Every process has read the file now.
            distributed.on_first(lambda: shutil.rmtree(self.keeper.best_path.parent))

    def _add_controls(self, best: dict[str, Any]) -> None:
        """Tune the controls on the features of the encoder that was kept, and store them in its checkpoint."""
        with self._timed("controls"):
            adapt_to(self.task.built, self.task.provide_features(self.data, self.device), self.task.request.own)
        complete = with_controls(best, self.task.built.controls)
        distributed.on_first(lambda: checkpoints.save(complete, self.keeper.best_path, "checkpoint"))

    def validate(self) -> dict[str, float]:
        """Return the head's accuracy on the validation split."""
        logged = self.trainer.validate(self.task, datamodule=self.data, verbose=False)
        require(bool(logged), "Validation is switched off. Raise trainer.limit_val_batches.")
        return self.task.validated

    def test(self) -> Results:
        """Score every head, and write the report and then ``results.json``, which marks the run finished."""
        if not self.data.splits.only_tests:
            self.validate()
        with self._timed("test"):
            logged = self.trainer.test(self.task, datamodule=self.data, verbose=False)
        require(bool(logged), "The test is switched off. Raise trainer.limit_test_batches.")
        assert self.kept is not None
        step = self.kept["global_step"]
        results = build_results(self.task, self.data, self.config, step, steps_trained(self.kept) - step, self.seconds)
        results["source"] = self.origin and self.origin.record_if_other(self.config["data"])
        results["code"], results["finished"] = self.code, not self.unfinished
        results["trial"] = self._sweep and self._sweep.trial
        results["curvature_bounds"] = _histogram_bounds(self.trainer)
        results["untrained"] = kept_untrained(results)
        results["cost"]["memory_mb"] = head_memory(self.task, self.data)
        log_now(self.trainer, {f"cost/{key}": value for key, value in results["cost"].items()})
        log.info("Writing the report.")
        analysis = collect_analysis(self.task, self.data, results["gain"]["over"]) if self.config["analysis"] else {}
        results["notes"] += analysis.pop("notes", [])
        paired = paired_record(self.task, self.data, results["gain"]["over"])

        def write() -> None:
            write_text(self.folder / "analysis.json", json.dumps(analysis | paired))
            pictures = write_run_report(self.folder / "report.html", read_record(self.folder, results), bool(analysis))
            if self.wandb is not None:
                is_private = self.data.settings.dataset == "folder" and not self.cli.config_init.wandb.photos
                log_report(self.wandb, results, pictures, is_private)
            if self._sweep and not self.cli.trains:
                self._store_as_tested()
            write_json(self.folder / "results.json", results)

        self.flush()
        distributed.on_first(write)
        return results

    def _store_as_tested(self) -> None:
        """Give a trial that shares its training a checkpoint of its own, with the settings that it was tested under."""
        assert self.kept is not None
        checkpoint = {key: self.kept[key] for key in ("epoch", "global_step", "pytorch-lightning_version")}
        self.task.earlier_steps = stored_task(self.kept).earlier_steps
        checkpoint["state_dict"] = self.task.state_dict()
        self.task.on_save_checkpoint(checkpoint)
        self.io.save_checkpoint(checkpoint, self.keeper.best_path)

    def flush(self) -> None:
        """Write out what the loggers hold."""
        for logger in self.trainer.loggers:
            logger.finalize("success")


def execute(command: str, arguments: Sequence[str], sweep: InSweep | None = None) -> str:
    """Carry out ``run``, ``fit``, ``validate``, ``test`` or ``predict``, and return what to tell the user."""
    cli = ExperimentCLI(command, arguments, lenient=sweep is not None)
    require(
        cli.checkpoint is not None or cli.trains,
        f"`{command}` needs a trained head. Give --ckpt_path RUN/checkpoints/best.ckpt, or use `hypmetric run`.",
    )
    with ExitStack() as stack:
        run = Run(cli, stack, sweep)
        if cli.trains:
            run.fit()
        if command in ("run", "test"):
            message = f"{closing_table(run.test())}\n\nReport: {run.folder / 'report.html'}"
        elif command == "predict":
            batches = run.trainer.predict(run.task, datamodule=run.data)
            message = f"Predictions: {write_predictions(batches, run.data.corpus, run.folder)}"
        else:
            message = "validation accuracy: {accuracy:.2f} ± {ci95:.2f}".format(**run.validate())
            kept = run.keeper.best_path if run.keeper.best_path.exists() else "none, as enable_checkpointing is false"
            message += f"\nCheckpoint: {kept}" if command == "fit" else ""
            run.flush()
    return message if distributed.rank() == 0 else ""
