"""Logging a run to Weights & Biases. Without a login the run is kept offline, so no account is ever needed."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from hypmetric.callbacks.csv_logger import BINS, read_metrics
from hypmetric.errors import InputError
from hypmetric.experiments.records.reading import head_rows
from hypmetric.files.storage import write_text
from hypmetric.runtime import distributed
from hypmetric.runtime.console import log

SHOW_PHOTOS = ("wrong", "hard_cases")  # The figures of a report that have test images in them.


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases.

    Args:
        mode: offline keeps the run in its folder for `wandb sync`; online uploads it; disabled skips W&B.
            auto follows WANDB_MODE, and is otherwise online under `wandb agent` and offline elsewhere.
        project: The W&B project. By default WANDB_PROJECT, or else hypmetric.
        entity: The W&B user or team.
        photos: Whether W&B gets the figures that show photos from your own data.
    """

    mode: Literal["auto", "offline", "online", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    photos: bool = False


def default_project() -> str:
    """Return the W&B project to use if none is set: that of ``WANDB_PROJECT``, or else ``hypmetric``."""
    return os.environ.get("WANDB_PROJECT") or "hypmetric"


def logged_in() -> bool:
    """Return whether W&B would find an API key without asking for one."""
    import wandb

    wandb.setup(wandb.Settings(mode="online"))  # Under WANDB_MODE=offline it would not look.
    return bool(wandb.login(prompt=False, verify=False))


def wandb_mode(settings: WandbSettings) -> str:
    """Return the mode to log in. Online with no API key would stop at a login prompt, so it becomes offline."""
    mode: str = settings.mode
    if mode == "auto":
        mode = os.environ.get("WANDB_MODE") or ("online" if "WANDB_SWEEP_ID" in os.environ else "offline")
    if mode == "online" and not logged_in():
        log.warning("W&B has no login here, so the run is kept offline. Upload it later with `wandb sync`.")
        return "offline"
    return mode if mode in ("online", "disabled") else "offline"


class InGroup(NamedTuple):
    """A trial's W&B group, and the folder in which its training runs, which other trials may share."""

    group: str
    trained_in: Path


def _as_one_run(folder: Path, group: str, mode: str) -> dict[str, Any]:
    """Return the arguments of ``wandb.init`` under which a trial stays one run, however often it is interrupted."""
    mark = folder / ".wandb_id"
    if not mark.exists():
        write_text(mark, secrets.token_hex(8))
    for earlier in folder.glob("wandb/offline-run-*"):  # W&B cannot append to these. Their curves are logged again.
        shutil.rmtree(earlier)
    return {"group": group, "id": mark.read_text(), "resume": "allow" if mode == "online" else None}


def _log_curves(logger: WandbLogger, folder: Path) -> None:
    """Log the training that a folder has recorded so far."""
    for step, row in read_metrics(folder).items():
        curves = {
            name: value for name, value in row.items() if name.startswith(("train/", "val/")) and BINS not in name
        }
        if curves:
            logger.log_metrics(curves, step)


@contextmanager
def wandb_logger(
    settings: WandbSettings, folder: Path, config: dict[str, Any], given: list[Any], in_sweep: InGroup | None = None
) -> Iterator[WandbLogger | None]:
    """Yield a logger whose W&B run has the whole config, or ``None`` if W&B is disabled or another process logs.

    A ``WandbLogger`` among the user's ``given`` loggers is used in the place of a new one. The W&B run is finished on
    leaving, since one that stayed open would also receive the metrics of a sweep's next trial.
    """
    logger = next((logger for logger in given if isinstance(logger, WandbLogger)), None)
    mode: Any = None if logger else wandb_mode(settings)
    if mode == "disabled" or distributed.rank() > 0:
        yield None
        return
    import wandb

    try:
        if logger is None:
            project = settings.project or default_project()
            trial = _as_one_run(folder, in_sweep.group, mode) if in_sweep else {}
            run = wandb.init(settings.entity, project, folder, name=folder.name, config=config, mode=mode, **trial)
            logger = WandbLogger(save_dir=folder, experiment=run)
        else:
            run = logger.experiment
            run.config.setdefaults(config)
    except wandb.errors.Error as error:
        raise InputError(f"W&B could not start: {error} Or keep the run offline.") from error
    run.define_metric("*", step_metric="trainer/global_step")
    if in_sweep and not run.resumed:
        _log_curves(logger, in_sweep.trained_in)
    failed = True
    try:
        yield logger
        failed = False
    finally:
        run.finish(int(failed))


def log_report(logger: WandbLogger, results: dict[str, Any], pictures: dict[str, bytes], is_private: bool) -> None:
    """Log the comparison of the heads as a table, and the report's figures, given as PNG bytes by name, as images.

    If the data ``is_private``, no figure that shows any of it is logged, so a later ``wandb sync`` has none either.
    """
    logger.log_table("heads", ["head", "accuracy", "ci95", "gain_over_it", "gain_ci95"], list(head_rows(results)))
    for name, png in pictures.items():
        if not (is_private and name in SHOW_PHOTOS):
            logger.log_image(f"figures/{name}", [Image.open(io.BytesIO(png))])
