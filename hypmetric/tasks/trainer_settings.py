"""Making a Trainer's usual settings do what their user means, or refusing them."""

import math
from collections.abc import Iterable
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping

from hypmetric.errors import require
from hypmetric.selection.training import Budget


def batches_in_an_epoch(trainer: Trainer, one_epoch: Budget) -> int:
    """Return how many of an epoch's batches the Trainer takes. Asking Lightning would start the loader too early."""
    limit = trainer.limit_train_batches
    return min(one_epoch.steps, limit) if isinstance(limit, int) else int(one_epoch.steps * limit)


def planned_steps(trainer: Trainer, one_epoch: Budget) -> int | None:
    """Return how many steps the optimiser is to take, or ``None`` if neither epochs nor steps limit that."""
    in_an_epoch = math.ceil(batches_in_an_epoch(trainer, one_epoch) / trainer.accumulate_grad_batches)
    epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
    limits = [limit for limit in (trainer.max_steps, epochs * in_an_epoch if epochs >= 0 else -1) if limit >= 0]
    return min(limits, default=None)


def budget_of(trainer: Trainer, one_epoch: Budget, seed: int, earlier_steps: int) -> Budget:
    """Return how much training a head will have had after this Trainer's fit."""
    steps, together = planned_steps(trainer, one_epoch), trainer.accumulate_grad_batches
    batches, interval = batches_in_an_epoch(trainer, one_epoch), trainer.val_check_interval
    if isinstance(interval, int | float) and interval != 1.0:
        batches = interval if isinstance(interval, int) else int(batches * interval)
    stoppers = [callback for callback in trainer.callbacks if isinstance(callback, EarlyStopping)]  # type: ignore[attr-defined]
    return one_epoch._replace(
        steps=earlier_steps + (Budget().steps if steps is None else steps),
        validate_every=max(batches * (trainer.check_val_every_n_epoch or 1) // together, 1),
        episodes_per_step=one_epoch.episodes_per_step * together,
        patience=min((stopper.patience for stopper in stoppers), default=None),
        seed=seed,
    )


def count_interval_across_epochs(trainer: Trainer, one_epoch: Budget) -> None:
    """Have a ``val_check_interval`` that is longer than an epoch count on through the epochs."""
    interval = trainer.val_check_interval
    if isinstance(interval, int) and interval > batches_in_an_epoch(trainer, one_epoch):
        require(
            trainer.check_val_every_n_epoch in (1, None),
            f"val_check_interval {interval} spans epochs, so check_val_every_n_epoch cannot hold too. Drop one.",
        )
        trainer.check_val_every_n_epoch = None


class LastValidation:
    """Has Lightning validate the last step's weights, wherever that falls among its intervals.

    Lightning validates when it is asked to stop, but only in an epoch whose turn it is.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._every = trainer, trainer.check_val_every_n_epoch

    def after_batch(self, batch_idx: int) -> None:
        """Ask for the validation, if this batch has been the last."""
        trainer = self.trainer
        is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        ends_last_epoch = is_last_epoch and batch_idx + 1 == trainer.num_training_batches
        if ends_last_epoch or trainer.global_step == trainer.max_steps or trainer.should_stop:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, self._every and 1

    def after_training(self) -> None:
        """Give the Trainer its own interval back."""
        self.trainer.check_val_every_n_epoch = self._every


def require_right_way_up(watchers: Iterable[Any]) -> None:
    """Refuse a callback or scheduler that would minimise an accuracy, which is the default, or maximise a loss."""
    for watcher in watchers:
        monitor, mode = str(getattr(watcher, "monitor", "")), getattr(watcher, "mode", None)
        better = "max" if monitor.endswith("accuracy") else "min" if monitor.endswith("loss") else mode
        require(
            mode in (better, None),
            f"{type(watcher).__name__} watches {monitor} with mode {mode}, and would take worse for better. "
            f"Give it mode {better}.",
        )
