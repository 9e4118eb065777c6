"""The base of callbacks that add up counts on the model's device and report once an epoch."""

from abc import ABC, abstractmethod
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor


def log_now(trainer: Trainer, metrics: dict[str, float]) -> None:
    """Send metrics to every logger at the current step, also before training has begun."""
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=trainer.global_step)


def _validation_stage(trainer: Trainer) -> str:
    """``val`` is the curve during training, and ``validate`` the finished model."""
    return "val" if trainer.state.fn == "fit" else "validate"


class Tally(Callback, ABC):
    """Sums ``count`` over each step's outputs. Nothing reaches the host until the epoch ends."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}

    @abstractmethod
    def count(self, outputs: dict[str, Tensor]) -> Tensor | None:
        """One step's counts, or ``None`` if the head has nothing of this kind."""

    @abstractmethod
    def report(self, trainer: Trainer, stage: str, totals: list[float]) -> None:
        """Log an epoch's totals."""

    def add(self, stage: str, outputs: Any) -> None:
        """Add one step's counts to the stage's totals."""
        if isinstance(outputs, dict) and (counts := self.count(outputs)) is not None:
            self._totals[stage] = counts + self._totals[stage] if stage in self._totals else counts

    def _flush(self, trainer: Trainer, stage: str) -> None:
        if stage in self._totals:
            self.report(trainer, stage, trainer.strategy.reduce(self._totals.pop(stage), reduce_op="sum").tolist())

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self.add("train", outputs)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self.add(_validation_stage(trainer), outputs)

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any) -> None:
        self.add("test", outputs)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._flush(trainer, "train")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._flush(trainer, _validation_stage(trainer))

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._flush(trainer, "test")
