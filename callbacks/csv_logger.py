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


def read_metrics(path: Path) -> dict[int, dict[str, float]]:
    """Step → the metrics logged at it."""
    if not path.exists():
        return {}
    with reading(path, "Remove it."), path.open(newline="", encoding="utf-8-sig") as file:
        return {int(row.pop("step")): {k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)}


class MetricsFile(Logger):
    """One row for each step, merged into what the file holds already. A repeated step replaces its values."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._path = folder / "metrics.csv"
        self._rows = read_metrics(self._path)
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
        return str(self._path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run folder has ``config.yaml`` for these."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = step if self._trainer is None else self._trainer.global_step
        self._rows.setdefault(step or 0, {}).update({name: float(value) for name, value in metrics.items()})

    @rank_zero_only
    def write(self) -> None:
        """Replace the file. This happens with each checkpoint and at the end, not with each step."""
        text = io.StringIO()
        writer = csv.DictWriter(text, ["step", *sorted({name for row in self._rows.values() for name in row})])
        writer.writeheader()
        for step, row in sorted(self._rows.items()):
            writer.writerow({"step": step, **{name: f"{value:.8g}" for name, value in row.items()}})
        write_text(self._path, text.getvalue())

    def finalize(self, status: str) -> None:
        if self._rows:
            self.write()
