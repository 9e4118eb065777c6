"""A task's optimiser and schedule: the config's, or those that the user hands over."""

from collections.abc import Callable, Iterable
from typing import Any

from lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from hypmetric.models.model import Model
from hypmetric.models.settings import ModelSettings
from hypmetric.models.training import make_optimizer
from hypmetric.tasks.encoder_training import encoder_groups

MakeOptimizer = Callable[[Iterable[Any]], Optimizer]
MakeScheduler = Callable[[Optimizer], LRScheduler]


class LinearDecay(LRScheduler):
    """Lowers the rate to 0 at the last step. It has no state, as the Trainer's step decides, also after resuming."""

    def __init__(self, optimizer: Optimizer, trainer: Trainer) -> None:
        self.trainer = trainer
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        # Asking for the total starts the data loader, which must wait until a resumed run knows its epoch.
        done = self.trainer.global_step and self.trainer.global_step / self.trainer.estimated_stepping_batches
        self.base_lrs += [group["lr"] for group in self.optimizer.param_groups[len(self.base_lrs) :]]  # Added since.
        return [rate * (1 - done) for rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {}


def optimization(
    model: Model,
    settings: ModelSettings,
    trainer: Trainer,
    optimizer: MakeOptimizer | None,
    scheduler: MakeScheduler | None,
) -> Any:
    """Return the optimiser and its schedule for ``configure_optimizers``. A model with nothing to learn has none."""
    of_head, of_encoder = model.head.trainable_groups(), encoder_groups(model, settings)
    if not of_head + of_encoder:
        return None
    if optimizer is None:
        # Mixed precision cannot clip the gradients of a fused optimiser.
        made = make_optimizer(of_head + of_encoder, settings, fused=not trainer.gradient_clip_val)
    else:  # One rate for all, as in LightningCLI, apart from what the head holds still and a given `encoder_lr`.
        apart = of_encoder if settings.encoder_lr else []
        moving = [group for group in of_head + ([] if apart else of_encoder) if group.get("lr") != 0]
        weights = [weight for group in moving for weight in group["params"]]
        made = optimizer([{"params": weights}, *apart] if apart else weights)
    if scheduler is not None:
        schedule = scheduler(made)
        watched = (
            {"monitor": getattr(schedule, "monitor", "train/loss")} if isinstance(schedule, ReduceLROnPlateau) else {}
        )
        return {"optimizer": made, "lr_scheduler": {"scheduler": schedule, **watched}}
    if optimizer is not None:
        return made
    _keep_requested_rates(made, trainer)
    if settings.lr_schedule == "constant":
        return made
    return {"optimizer": made, "lr_scheduler": {"scheduler": LinearDecay(made, trainer), "interval": "step"}}


def _keep_requested_rates(optimizer: Optimizer, trainer: Trainer) -> None:
    """Have the rates that are asked for now win over those in a checkpoint that training resumes from."""
    requested: list[dict[str, float]] = []

    def before_loading(optimizer: Optimizer, state: dict[str, Any]) -> None:
        requested[:] = [{key: group[key] for key in ("lr", "weight_decay")} for group in optimizer.param_groups]

    def after_loading(optimizer: Optimizer) -> None:
        schedules = [config.scheduler for config in trainer.lr_scheduler_configs]
        decays = [schedule for schedule in schedules if isinstance(schedule, LinearDecay)]
        if len(decays) < len(schedules):
            return  # A subclass has added a scheduler, and that goes on from its own state.
        for number, group in enumerate(optimizer.param_groups):
            group.update(requested[number])
            if decays:
                group["lr"] = decays[0].get_lr()[number]

    optimizer.register_load_state_dict_pre_hook(before_loading)
    optimizer.register_load_state_dict_post_hook(after_loading)
