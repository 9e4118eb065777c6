"""The base of callbacks that count what a head reports, on the model's device, and log the totals once an epoch."""

from abc import ABC, abstractmethod
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor


def _stage(trainer: Trainer) -> str:
    """Return the prefix for metrics logged now. ``val`` is for validation during ``fit``, and ``validate`` after it."""
    if trainer.state.fn == "fit":
        return "train" if trainer.training else "val"
    return "test" if trainer.testing else "validate"


class CountingCallback(Callback, ABC):
    """Sums ``count`` over the outputs of an epoch's steps. Nothing is copied to the host until the epoch ends."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}

    @abstractmethod
    def count(self, outputs: dict[str, Tensor]) -> Tensor | None:
        """Return the counts for one step's outputs, or ``None`` if the head reports nothing of this kind."""

    @abstractmethod
    def report(self, trainer: Trainer, stage: str, totals: list[float]) -> None:
        """Log an epoch's totals, which have been summed over all processes."""

    def add(self, stage: str, outputs: Any) -> None:
        """Add one step's counts to the stage's totals."""
        if isinstance(outputs, dict) and (counts := self.count(outputs)) is not None:
            self._totals[stage] = counts + self._totals[stage] if stage in self._totals else counts

    def _batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any) -> None:
        self.add(_stage(trainer), outputs)

    def _epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stage = _stage(trainer)
        if stage in self._totals:
            self.report(trainer, stage, trainer.strategy.reduce(self._totals.pop(stage), reduce_op="sum").tolist())

    # Lightning has separate hooks for training, validation and testing, and all three are counted alike.
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = _batch_end
    on_train_epoch_end = on_validation_epoch_end = on_test_epoch_end = _epoch_end
