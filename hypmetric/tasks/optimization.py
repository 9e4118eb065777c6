"""A task's optimiser and schedule: the config's, or those that the user hands over."""

from collections.abc import Callable, Iterable
from typing import Any

from lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from hypmetric.errors import require
from hypmetric.models.model import Model
from hypmetric.models.settings import ModelSettings
from hypmetric.tasks.encoder_training import encoder_groups
from hypmetric.tasks.trainer_settings import require_right_way_up

MakeOptimizer = Callable[[Iterable[Any]], Optimizer]
MakeScheduler = Callable[[Optimizer], LRScheduler]

LENGTHS = ("total_steps", "T_max", "T_0", "total_iters", "step_size")  # What PyTorch's schedulers call their length.
CUT_SHORT = 10  # A schedule of more than so many times the epochs is taken to count something else.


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
    steps: int | None,
    optimizer: MakeOptimizer | None = None,
    lr_scheduler: MakeScheduler | None = None,
) -> Any:
    """Return the optimiser and its schedule for a training of so many ``steps``, if there is anything to learn."""
    of_head, of_encoder = model.head.trainable_groups(), encoder_groups(model, settings)
    if not of_head + of_encoder:
        return None
    if optimizer is None:
        # Mixed precision cannot clip the gradients of a fused optimiser.
        made = settings.optimizer(of_head + of_encoder, fused=not trainer.gradient_clip_val)
    else:  # One rate for all, as in LightningCLI, apart from what the head holds still and a given `encoder_lr`.
        apart = of_encoder if settings.encoder_lr else []
        moving = [group for group in of_head + ([] if apart else of_encoder) if group.get("lr") != 0]
        weights = [weight for group in moving for weight in group["params"]]
        made = optimizer([{"params": weights}, *apart] if apart else weights)
    if lr_scheduler is not None:
        return {"optimizer": made, "lr_scheduler": _scheduled(lr_scheduler(made), settings, trainer, steps)}
    if optimizer is not None:
        return made
    _keep_requested_rates(made, trainer)
    if settings.lr_schedule == "constant":
        return made
    return {"optimizer": made, "lr_scheduler": {"scheduler": LinearDecay(made, trainer), "interval": "step"}}


def _scheduled(schedule: LRScheduler, settings: ModelSettings, trainer: Trainer, steps: int | None) -> dict[str, Any]:
    """Return Lightning's description of when the user's scheduler steps."""
    if not isinstance(schedule, ReduceLROnPlateau):
        epochs = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        interval = settings.scheduler_interval or _what_it_counts(schedule, epochs, steps)
        if isinstance(schedule, OneCycleLR):
            _require_whole_cycle(schedule, steps if interval == "step" else epochs, interval, settings)
        return {"scheduler": schedule, "interval": interval}
    require_right_way_up([schedule])
    monitor, interval = getattr(schedule, "monitor", "train/loss"), settings.scheduler_interval or "epoch"
    every = (trainer.check_val_every_n_epoch or 1) if monitor.startswith("val") and interval == "epoch" else 1
    return {"scheduler": schedule, "monitor": monitor, "interval": interval, "frequency": every}


def _what_it_counts(schedule: LRScheduler, epochs: int | None, steps: int | None) -> str:
    """Tell from its kind and its length whether a scheduler counts epochs or steps, or refuse it if that is unclear."""
    lengths = {name: length for name in LENGTHS if (length := getattr(schedule, name, None))}
    milestones = getattr(schedule, "milestones", None)
    if milestones:
        lengths["milestones"] = min(milestones)
    name, length = next(iter(lengths.items()), ("", 0))
    if isinstance(schedule, CyclicLR) or (isinstance(schedule, OneCycleLR) and length != epochs):
        return "step"
    if epochs is None or length <= epochs:
        return "step" if length == steps and epochs is None else "epoch"
    if length == steps:
        return "step"
    # A long schedule may be cut short for a trial. But these would never act in epochs, or hardly.
    require(
        name not in ("step_size", "milestones") and length <= CUT_SHORT * epochs,
        f"{type(schedule).__name__} has {name} {length:,}, and training has {epochs:,} epochs and {steps:,} steps. "
        "Say which it counts: set model.scheduler_interval to epoch or step.",
    )
    return "epoch"


def _require_whole_cycle(schedule: OneCycleLR, turns: int | None, interval: str, settings: ModelSettings) -> None:
    """Refuse a cycle that would run out, or that would end early although the user has not said what it counts."""
    length = schedule.total_steps
    fits = turns is None or length == turns or (length > turns and settings.scheduler_interval is not None)
    require(
        fits, f"OneCycleLR has {length:,} steps, and training has {turns} {interval}s. Set its total_steps to {turns}."
    )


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
