"""Keeping ``best.ckpt`` and ``last.ckpt``, each written whole or not at all."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, WeightAveraging
from lightning.pytorch.plugins.io import CheckpointIO

from hypmetric.callbacks.csv_logger import MetricsFile
from hypmetric.callbacks.metrics import log_now
from hypmetric.formats import checkpoints


@dataclass
class SafeCheckpointIO(CheckpointIO):
    """Sends Lightning's checkpoints through our atomic writer and checking reader.

    Attributes:
        provenance: What a run's checkpoints say of it: its config, its inputs and its code.
        encoder_store: The folder in which the trials of a sweep share their encoder's weights.
    """

    provenance: dict[str, Any] | None = None
    encoder_store: Path | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        if self.provenance is not None:
            checkpoint["task"]["provenance"] = self.provenance
        if self.encoder_store is not None:
            checkpoints.share_weights(checkpoint, Path(path), self.encoder_store)
        checkpoints.save(checkpoint, Path(path), "checkpoint")

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return checkpoints.load(Path(path), "checkpoint")

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)


class Validated(NamedTuple):
    """One validation. Pretraining logs only the accuracy."""

    accuracy: float
    ci95: float = 0.0
    loss: float = 0.0

    def beats(self, other: "Validated") -> bool:
        """Compare by accuracy, and where that ties by the loss."""
        return (self.accuracy, -self.loss) > (other.accuracy, -other.loss)

    def is_no_luck(self, untrained: "Validated") -> bool:
        """Return whether a lead over the untrained head is beyond the interval, or backed by the less noisy loss."""
        return self.accuracy - untrained.accuracy > self.ci95 or self.loss < untrained.loss


class BestAndLast(Checkpoint):
    """Saves the weights that validate best, and the whole state after every epoch.

    The validation before training counts too, so an untrained head is kept if training never beats it.
    """

    def __init__(self, folder: Path) -> None:
        self.best_path, self.last_path = folder / "best.ckpt", folder / "last.ckpt"
        self.best: Validated | None = None
        self.untrained: Validated | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best and list(self.best), "untrained": self.untrained and list(self.untrained)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # When training goes on in another folder, the earlier best is not there to be kept.
        best, untrained = (state_dict.get(key) if self.best_path.exists() else None for key in ("best", "untrained"))
        self.best, self.untrained = (Validated(*figures) if figures else None for figures in (best, untrained))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile) and trainer.ckpt_path is None:
                logger.forget()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            return
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        now = Validated(*(logged.get(f"val/{name}", 0.0) for name in Validated._fields))
        if trainer.sanity_checking:  # Lightning sends nothing of that validation to the loggers.
            log_now(trainer, logged)
        if trainer.global_step == 0:
            self.untrained = now
        if self.best is None or (now.beats(self.best) and (self.untrained is None or now.is_no_luck(self.untrained))):
            self.best = now
            # Lightning writes averaged weights only into a whole checkpoint.
            averages = any(isinstance(other, WeightAveraging) for other in trainer.callbacks)  # type: ignore[attr-defined]
            trainer.save_checkpoint(self.best_path, weights_only=not averages)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):
                logger.write()
        trainer.save_checkpoint(self.last_path, weights_only=False)
