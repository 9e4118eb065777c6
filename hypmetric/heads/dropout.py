"""Dropout, of a network's units and of prepared features."""

from __future__ import annotations

from functools import lru_cache

import torch
from torch import Tensor

from hypmetric.geometry.numerics import with_norms_of

DRAWN = 2**22  # The length of the long draw. A mask may take up half of it, which leaves two million places to start.


@lru_cache(maxsize=4)
def _long_mask(share: float, dtype: torch.dtype) -> Tensor:
    """Return ``DRAWN`` independent values: 0 with the chance ``share``, and otherwise ``1 / (1 - share)``."""
    with torch.inference_mode(False):  # It outlives its first caller, and a later one may need gradients.
        is_kept = torch.rand(DRAWN, generator=torch.Generator().manual_seed(0)) >= share
        return (is_kept / (1 - share)).to(dtype)


def _kept(x: Tensor, share: float, generator: torch.Generator | None) -> Tensor:
    """Draw a fresh mask like ``x``, on the generator's device if there is one."""
    drawn_on = x.device if generator is None else generator.device
    return (torch.rand(x.shape, generator=generator, dtype=x.dtype, device=drawn_on) >= share).to(x.device)


def dropped(x: Tensor, share: float, generator: torch.Generator | None = None) -> Tensor:
    """Set each of a layer's values to 0 with the chance ``share``, and scale the others to keep the expected value.

    On a CPU, drawing a mask takes longer than the layer does, so there it is cut from one long draw.
    """
    if not x.is_cpu or x.numel() > DRAWN // 2 or torch.compiler.is_compiling():
        return x * _kept(x, share, generator) / (1 - share)
    start = int(torch.randint(DRAWN // 2, (), generator=generator))
    return x * _long_mask(share, x.dtype)[start : start + x.numel()].view(x.shape)


def feature_dropout(points: Tensor, share: float, generator: torch.Generator | None = None) -> Tensor:
    """Drop this share of the values of prepared features ``[..., n]`` at random, and restore each vector's norm."""
    return with_norms_of(points, points * _kept(points, share, generator)) if share else points
