"""The pieces of a training step that Lightning's tasks and ``FewShotClassifier`` share."""

from typing import Any

import torch
from torch import Tensor

from hypmetric.heads.base import Head, Scores
from hypmetric.models.settings import ModelSettings


def make_optimizer(groups: list[dict[str, Any]], settings: ModelSettings, fused: bool = True) -> torch.optim.Optimizer:
    """Return AdamW over these parameter groups."""
    return torch.optim.AdamW(groups, settings.lr, weight_decay=settings.weight_decay, fused=fused)


def training_loss(head: Head, scores: Scores, labels: Tensor, settings: ModelSettings) -> Tensor:
    """Return the loss for labels ``[..., Q]``. The triplet loss (E.2) takes every other prototype as a negative."""
    if settings.loss == "cross_entropy":
        return head.loss(scores, labels, settings.label_smoothing)
    distances = -scores.logits * settings.temperature
    own = labels[..., None]
    violations = (settings.margin + distances.gather(-1, own) - distances).relu().scatter(-1, own, 0)
    return violations.sum(-1).mean() / (distances.shape[-1] - 1)
