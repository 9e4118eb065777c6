"""The two ways in which figures reach Lightning's loggers."""

import torch
from lightning import LightningModule, Trainer


def log_figures(module: LightningModule, prefix: str, figures: dict[str, float], to_loggers: bool = True) -> None:
    """Log figures as CPU tensors. Lightning would send plain numbers to the device, and then wait for them."""
    shared, logger = module.trainer.world_size > 1, None if to_loggers else False
    for name, value in figures.items():
        figure = value if shared else torch.tensor(value)
        module.log(f"{prefix}/{name}", figure, prog_bar=name == "accuracy", logger=logger, sync_dist=shared)


def log_now(trainer: Trainer, metrics: dict[str, float]) -> None:
    """Send metrics to every logger at the current step, also before training has begun."""
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=trainer.global_step)
