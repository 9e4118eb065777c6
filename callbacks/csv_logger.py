"""The logger of a run's ``metrics.csv``. Lightning's CSV logger would delete it when a run resumes or is tested."""

import csv
import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from hypmetric.errors import reading
from hypmetric.files.storage import write_text
from hypmetric.runtime.console import log

BINS = "/curvature_bin_"  # Columns with this in their name are many, so they go to a file of their own.
FILES = {"metrics.csv": False, "curvature.csv": True}


def waiting_copy(path: Path) -> Path:
    """Return the file that has the newest metrics while ``path`` cannot be replaced."""
    return path.with_suffix(".new.csv")


def _files_in(folder: Path) -> list[Path]:
    files = list(map(folder.joinpath, FILES))
    return list(filter(Path.exists, [*files, *map(waiting_copy, files)]))


def read_metrics(folder: Path) -> dict[int, dict[str, float]]:
    """Read a folder's CSV files, and return the metrics logged at each step, in the order of the steps."""
    rows: dict[int, dict[str, float]] = {}
    for path in _files_in(folder):
        with reading(path, "Remove it."), path.open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                rows.setdefault(int(row.pop("step")), {}).update({name: float(v) for name, v in row.items() if v})
    return dict(sorted(rows.items()))


class MetricsFile(Logger):
    """Logs one row for each step, merged with the rows already in the file. A repeated step replaces its values."""

    name = "metrics"
    version = ""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._rows = folder, read_metrics(folder)
        self._trainer: Trainer | None = None

    def follow(self, trainer: Trainer) -> None:
        """Number the rows by this Trainer's ``global_step``, as checkpoints are. Lightning would pass one less."""
        self._trainer = trainer

    @rank_zero_only
    def forget(self) -> None:
        """Drop all rows and their files. A training that starts again must not inherit the curves of another."""
        self._rows.clear()
        for path in _files_in(self._folder):
            with suppress(OSError):  # One that is open elsewhere is replaced at the next writing that succeeds.
                path.unlink()

    @property
    def save_dir(self) -> str:
        return str(self._folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the run folder's ``config.yaml`` holds the settings."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = step if self._trainer is None else self._trainer.global_step
        self._rows.setdefault(step or 0, {}).update({name: float(value) for name, value in metrics.items()})

    @rank_zero_only
    def write(self) -> None:
        """Rewrite the files. This is called at each checkpoint and at the end, and not at each step."""
        for file, holds_bins in FILES.items():
            names = sorted({name for row in self._rows.values() for name in row if (BINS in name) == holds_bins})
            text = io.StringIO()
            writer = csv.DictWriter(text, ["step", *names])
            writer.writeheader()
            for step, row in sorted(self._rows.items()):
                values = {name: f"{row[name]:.8g}" for name in names if name in row}
                if values:
                    writer.writerow({"step": step, **values})
            if names or not holds_bins:
                self._replace(self._folder / file, text.getvalue())

    def _replace(self, path: Path, text: str) -> None:
        """Write a file. On Windows a spreadsheet that shows it forbids that, which must not end the training."""
        try:
            write_text(path, text)
            waiting_copy(path).unlink(missing_ok=True)
        except PermissionError:
            if not waiting_copy(path).exists():
                log.warning("%s is open in another program, so %s has the metrics for now.", path, waiting_copy(path))
            write_text(waiting_copy(path), text)

    def finalize(self, status: str) -> None:
        if self._rows:
            self.write()
