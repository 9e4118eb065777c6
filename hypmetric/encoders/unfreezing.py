"""Running an encoder whose weights are being trained. At all other times it stays in evaluation mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from hypmetric.encoders.encoder import Encoder


def _batch_norms(encoder: Encoder) -> list[_BatchNorm]:
    return [layer for layer in encoder.modules() if isinstance(layer, _BatchNorm)]


def is_untrained(encoder: Encoder) -> bool:
    """Return whether its weights are random. If it has BatchNorm, that shows it best, by having seen no data."""
    variances = [layer.running_var for layer in _batch_norms(encoder) if layer.running_var is not None]
    return all(bool((variance == 1).all()) for variance in variances) if variances else encoder.spec.weights == "random"


def unfreeze_like(encoder: Encoder, other: Encoder) -> None:
    """Unfreeze the weights whose namesakes in the ``other`` encoder are unfrozen."""
    unfrozen = {name for name, weight in other.named_parameters() if weight.requires_grad}
    for name, weight in encoder.named_parameters():
        weight.requires_grad_(name in unfrozen)


@contextmanager
def in_training_mode(encoder: Encoder, freeze_batch_norm: bool) -> Iterator[nn.Module]:
    """Yield the encoder's network, with its dropout on and, unless that is frozen, BatchNorm on batch statistics."""
    encoder.network.train()
    if freeze_batch_norm:
        for layer in _batch_norms(encoder):
            layer.eval()
    try:
        yield encoder.network
    finally:
        encoder.eval()


@torch.no_grad()
def estimate_batch_norm(encoder: Encoder, pixels: Tensor) -> None:
    """Set BatchNorm's running statistics from uint8 images ``[B, 3, H, W]``.

    A new network has none, so its features would be far smaller in evaluation than in the first training step.
    """
    images = encoder.normalize(pixels.to(encoder.normalize.mean.device))
    torch.optim.swa_utils.update_bn([images], encoder.network)
