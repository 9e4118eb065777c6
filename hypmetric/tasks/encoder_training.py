"""Training the encoder through the head: its parameter groups, and the forward pass from augmented images."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from hypmetric.encoders.augmentation import augment
from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.unfreezing import in_training_mode
from hypmetric.errors import require
from hypmetric.heads.batches import Batch, Episodes
from hypmetric.heads.scores import Scores
from hypmetric.models.model import Model
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.devices import training_layout

FINE_TUNING_LR = 1e-5  # Higher rates soon undo what a published encoder has learned.


def unfreeze(encoder: Encoder, on_features: bool) -> bool:
    """Unfreeze the whole encoder, unless a subclass has chosen some of its weights. Return whether it was frozen."""
    remedy = "Give it images and a network, or set model.train_encoder to false."
    require(not on_features, f"The data is features, so there is no encoder to train. {remedy}")
    require(bool(list(encoder.parameters())), f"{encoder.spec.name} has no weights to train. {remedy}")
    if encoder.trains:
        return False
    encoder.requires_grad_()
    return True


def encoder_groups(model: Model, settings: ModelSettings) -> list[dict[str, Any]]:
    """Return the parameter groups of the encoder's unfrozen weights. Biases and BatchNorm's factors do not decay."""
    if model.encoder is None or model.encoder_training is None:
        return []
    weights = [weight for weight in model.encoder.parameters() if weight.requires_grad]
    rate = settings.encoder_lr or (settings.lr if model.encoder_training.from_scratch else FINE_TUNING_LR)
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight.dim() > 1], "lr": rate},
        {"params": [weight for weight in weights if weight.dim() <= 1], "lr": rate, "weight_decay": 0},
    ]
    return [group for group in groups if group["params"]]


def scores_from_images(
    model: Model, settings: ModelSettings, batch: Batch, from_features: Callable[[Tensor], Scores]
) -> Scores:
    """Augment and encode a batch of images, with gradients, and return the scores to learn from.

    All of the batch goes through the network at once, so BatchNorm's statistics are over support and queries together,
    as in ProtoNet's code. ``from_features`` then scores the features ``[U, n]``.
    """
    encoder, begun = model.encoder, model.encoder_training
    assert encoder is not None
    assert begun is not None
    pixels = augment(batch.inputs, settings.augmentation, encoder.spec.preprocessing.size)
    images = encoder.normalize(pixels.contiguous(memory_format=training_layout(pixels.device)))
    frozen = not begun.from_scratch if settings.freeze_batch_norm is None else settings.freeze_batch_norm
    with in_training_mode(encoder, frozen) as network:
        if model.head.needs_images and isinstance(batch, Episodes):
            return model.head.on_images(network, images.__getitem__, batch.support, batch.queries)
        scores = from_features(network(images).float())
    return scores._replace(logits=begun.logit_scale * scores.logits)


def require_learning(encoder: Encoder, trainer: Trainer, head: str) -> None:
    """After a backward pass, refuse to go on if it cannot change the unfrozen encoder."""
    reached = {weight for weight in encoder.parameters() if weight.grad is not None}
    require(bool(reached), f"No gradient reaches the encoder through the {head} head. Freeze it, or use another head.")
    held = {
        weight for optimizer in trainer.optimizers for group in optimizer.param_groups for weight in group["params"]
    }
    remedy = "Unfreeze it in __init__ or setup, or add its weights to your optimiser."
    require(bool(reached & held), f"The encoder is unfrozen, but no optimiser holds its weights. {remedy}")


def for_several_devices(loss: Tensor, weights: list[Tensor], at_start: float) -> Tensor:
    """Return the same loss, as a function of all the unfrozen weights. DDP stops at any that a network leaves unused.

    DDP averages the gradients of the ``at_start`` weights that were unfrozen when it began, and of no others.
    """
    remedy = "Unfreeze the encoder in __init__ or setup, or use one device."
    require(len(weights) <= at_start, f"On several devices, weights cannot be unfrozen during training. {remedy}")
    return loss + 0 * torch.stack([weight.sum() for weight in weights]).sum()
