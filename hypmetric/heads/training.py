"""The pieces of a training step that Lightning's tasks and ``FewShotClassifier`` share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from hypmetric.geometry.numerics import norm
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.base import Head, Scores
from hypmetric.heads.settings import ModelSettings

TEMPERATURE_LR = 1e-2  # Two numbers that must travel far in a few hundred steps.


def make_optimizer(head: Head, settings: ModelSettings) -> torch.optim.Optimizer:
    """AdamW, with a faster rate for the temperatures, and no decay for them or for learned prototypes."""
    named = dict(head.named_parameters())
    temperatures = [named.pop("log_temperature")] if "log_temperature" in named else []
    rate = 0 if settings.loss == "triplet" else TEMPERATURE_LR  # The triplet loss does not depend on them.
    shifts = [named.pop("shift")] if "shift" in named else []
    groups: list[dict[str, Any]] = [
        {"params": list(named.values())},
        {"params": shifts, "weight_decay": 0},
        {"params": temperatures, "lr": rate, "weight_decay": 0},
    ]
    return torch.optim.AdamW(
        [g for g in groups if g["params"]], settings.lr, weight_decay=settings.weight_decay, fused=True
    )


def perturbed(points: Tensor, settings: ModelSettings) -> Tensor:
    """Prepared features ``[..., n]`` with values dropped at random, and their norms kept."""
    if not settings.dropout:
        return points
    kept = points * (torch.rand_like(points) >= settings.dropout)
    return kept * (norm(points) / norm(kept))


def mining(head: Head, on: bool) -> AbstractContextManager[None]:
    """A context in which the head mines or does not."""
    return head.without_mining() if isinstance(head, AdaptiveHead) and not on else nullcontext()


def training_loss(head: Head, scores: Scores, labels: Tensor, settings: ModelSettings) -> Tensor:
    """The loss for labels ``[..., Q]``. The triplet loss (E.2) takes every other prototype as a negative."""
    if settings.loss == "cross_entropy":
        return head.loss(scores, labels, settings.label_smoothing)
    distances = -scores.logits * settings.temperature
    own = labels[..., None]
    violations = (settings.margin + distances.gather(-1, own) - distances).relu().scatter(-1, own, 0)
    return violations.sum(-1).mean() / (distances.shape[-1] - 1)
