"""Choosing and locking a run's folder. An unfinished run is resumed, and a finished one is never touched."""

import os
import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import yaml

from hypmetric.callbacks.csv_logger import FILES, read_metrics
from hypmetric.errors import InputError, listing
from hypmetric.experiments.configs.layers import Config, flatten, read_run_config
from hypmetric.files.destinations import RUN_HEADER, results_in
from hypmetric.files.storage import digest, remove_leftovers, try_lock, write_text

RUNS = Path("runs")
SUPERSEDED = "superseded"  # The sub-folder for trials that earlier code has made, and trainings that could not resume.
# These settings change how a run is carried out, and none of its numbers.
INCIDENTAL = ("wandb.", "analysis", "data.workers", "data.download", "trainer.enable_progress_bar")
# These settings appear in a stored config only if they were set.
ADDED_WHEN_SET = ("trainer.", "optimizer", "lr_scheduler", "encoder.class_path", "data.class_path")


def identity(config: Config) -> Config:
    """Return the flat settings that decide a run's numbers. Two runs with the same identity are the same run."""
    return {key: value for key, value in flatten(config).items() if not key.startswith(INCIDENTAL)}


def run_folders(root: Path) -> list[Path]:
    """Return the run folders in or under ``root``, finished or not, apart from a sweep's superseded trials."""
    found = {path.parent for name in ("results.json", "config.yaml") for path in root.rglob(name)}
    ours = (folder for folder in found if results_in(folder) == "run" or (folder / "results.json").exists())
    return sorted(folder for folder in ours if SUPERSEDED not in folder.relative_to(root).parts)


def is_unfinished(folder: Path) -> bool:
    """Return whether the folder holds an interrupted run, which is one that never logged its closing validation."""
    if results_in(folder) != "run" or (folder / "results.json").exists():
        return False
    return not any("validate/accuracy" in row for row in read_metrics(folder).values())


def set_aside(folder: Path, home: Path) -> Path:
    """Move a folder under a free name into the ``superseded`` folder of ``home``, and return its new place."""
    names = (home / SUPERSEDED / f"{folder.name}-{number}" for number in count(1))
    kept = next(name for name in names if not name.exists())
    kept.parent.mkdir(exist_ok=True)
    return folder.rename(kept)


def set_training_aside(folder: Path) -> Path:
    """Keep the checkpoints and the curves of a run that has to start again, and return where they are."""
    kept = set_aside(folder / "checkpoints", folder)
    for curves in filter(Path.exists, map(folder.joinpath, FILES)):
        shutil.copy(curves, kept)
    return kept


def _only_started(folder: Path) -> bool:
    """Return whether a run wrote its config here, and stopped before it had a checkpoint or predictions."""
    written = (folder / "config.yaml").read_bytes().startswith(RUN_HEADER.encode())
    return written and not any(folder.glob("checkpoints/*.ckpt")) and not (folder / "predictions.csv").exists()


def _obstacle(folder: Path, config: Config, unused: set[str]) -> str | None:
    """Return why a run with this config cannot use the folder, or ``None`` if it can."""
    if (folder / "results.json").exists():
        return "holds a finished run"
    return _other_run(folder, config, unused)


def _other_run(folder: Path, config: Config, unused: set[str]) -> str | None:
    """Return how the folder's contents differ from a run with this config, or ``None`` if they do not."""
    if not (folder / "config.yaml").exists():
        return "holds other files" if any(not p.name.startswith(".") for p in folder.iterdir()) else None
    new, old = identity(config), identity(read_run_config(folder))
    # A setting that the stored config lacks did not exist then and is no change, unless it is ADDED_WHEN_SET.
    changed = [k for k in {*old, *(k for k in new if k.startswith(ADDED_WHEN_SET))} if new.get(k) != old.get(k)]
    changed = [key for key in changed if key not in unused]
    if changed and not _only_started(folder):
        return f"holds a run with another {listing(sorted(changed))}"
    return None


def _try(folder: Path, config: Config, stack: ExitStack, unused: set[str]) -> str | None:
    """Lock the folder and write the config into it. Return ``None`` on success, and otherwise what is in the way."""
    folder.mkdir(parents=True, exist_ok=True)
    obstacle = _obstacle(folder, config, unused)
    if obstacle:
        return obstacle
    if not try_lock(folder / ".lock", stack):
        return "is in use by another run"
    remove_leftovers(folder)
    if not (unused and (folder / "config.yaml").exists()):
        write_text(folder / "config.yaml", RUN_HEADER + yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    return None


def claim(
    config: Config, requested: str | None, preferred: Path | None, stack: ExitStack, unused: set[str], command: str
) -> Path:
    """Choose the run's folder, lock it, write the config into it, and return it.

    Args:
        config: The run's resolved settings.
        requested: The folder of ``--run_dir``. It is an error if that one cannot be used.
        preferred: The folder of the run's checkpoint, which is used if it is free and none is requested. Failing
            both, the folder is named after the settings, so that the same command finds it again.
        stack: The lock is held until this closes.
        unused: The settings that the checkpoint was not trusted with. A config in the folder keeps them.
        command: Only one that trains may use the folder of an interrupted run. Only ``predict``, which changes no
            record, may use that of a finished one.
    """
    trains = command in ("fit", "run")
    if command == "predict" and preferred is not None and (preferred / "results.json").exists():
        is_meant = requested is None or Path(requested).expanduser().resolve() == preferred.resolve()
        if is_meant and os.access(preferred, os.W_OK) and not _other_run(preferred, config, unused):
            return preferred
    if requested is not None:
        folder = Path(requested).expanduser()
        obstacle = _try(folder, config, stack, unused)
        if obstacle:
            raise InputError(f"{folder} {obstacle}. Choose another --run_dir, or remove it.")
        return folder
    # Results in an interrupted run's folder would mark it as finished, and it could never resume.
    usable = preferred is not None and (preferred / "config.yaml").exists() and (trains or not is_unfinished(preferred))
    if preferred is not None and usable and not _try(preferred, config, stack, unused):
        return preferred
    # A checkpoint's results must not land in another run's folder just because the settings are the same.
    key = digest(identity(config), preferred and str(preferred.resolve()))
    name = f"{config['experiment'].replace('/', '-')}-{key[:6]}"
    folders = (RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not _try(folder, config, stack, unused))
