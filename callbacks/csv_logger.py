"""A run's ``metrics.csv``. Lightning's own CSV logger deletes the file when a run resumes or is tested."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from hypmetric.errors import reading
from hypmetric.files.storage import write_text

BINS = "/curvature_bin_"  # These many columns stand apart, in a file of their own.
FILES = {"metrics.csv": False, "curvature.csv": True}


def read_metrics(folder: Path) -> dict[int, dict[str, float]]:
    """Step → the metrics logged at it."""
    rows: dict[int, dict[str, float]] = {}
    for path in filter(Path.exists, map(folder.joinpath, FILES)):
        with reading(path, "Remove it."), path.open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                rows.setdefault(int(row.pop("step")), {}).update({name: float(v) for name, v in row.items() if v})
    return dict(sorted(rows.items()))


class MetricsFile(Logger):
    """One row for each step, merged into what the file holds already. A repeated step replaces its values."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._rows = folder, read_metrics(folder)
        self._trainer: Trainer | None = None

    def follow(self, trainer: Trainer) -> None:
        """Number the rows by the steps that this Trainer has taken, as checkpoints are. Lightning counts one fewer."""
        self._trainer = trainer

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self._folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run folder has ``config.yaml`` for these."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = step if self._trainer is None else self._trainer.global_step
        self._rows.setdefault(step or 0, {}).update({name: float(value) for name, value in metrics.items()})

    @rank_zero_only
    def write(self) -> None:
        """Replace the files. This happens with each checkpoint and at the end, not with each step."""
        for file, holds_bins in FILES.items():
            names = sorted({name for row in self._rows.values() for name in row if (BINS in name) == holds_bins})
            text = io.StringIO()
            writer = csv.DictWriter(text, ["step", *names])
            writer.writeheader()
            for step, row in sorted(self._rows.items()):
                if values := {name: f"{row[name]:.8g}" for name in names if name in row}:
                    writer.writerow({"step": step, **values})
            if names or not holds_bins:
                write_text(self._folder / file, text.getvalue())

    def finalize(self, status: str) -> None:
        if self._rows:
            self.write()
