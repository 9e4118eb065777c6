"""Dropout. On a CPU, drawing a mask takes longer than the layer behind it, so masks are cut from one long draw."""

from functools import lru_cache

import torch
from torch import Tensor

from hypmetric.geometry.numerics import with_norms_of

DRAWN = 2**22  # The length of that draw. A mask may take up half of it, which leaves two million places to start.


@lru_cache(maxsize=4)
def _long_mask(share: float, dtype: torch.dtype) -> Tensor:
    """Return ``DRAWN`` independent values: 0 with the chance ``share``, and otherwise ``1 / (1 - share)``."""
    with torch.inference_mode(False):  # It outlives its first caller, and a later one may need gradients.
        is_kept = torch.rand(DRAWN, generator=torch.Generator().manual_seed(0)) >= share
        return (is_kept / (1 - share)).to(dtype)


def dropped(x: Tensor, share: float, generator: torch.Generator | None = None) -> Tensor:
    """Set each value to 0 with the chance ``share``, and scale the others so that the expected value stays.

    The ``generator`` may be of any device. By default the one of the device of ``x`` draws.
    """
    drawn_on = x.device if generator is None else generator.device
    if drawn_on.type == "cpu" and x.numel() <= DRAWN // 2 and not torch.compiler.is_compiling():
        start = int(torch.randint(DRAWN // 2, (), generator=generator))
        mask = _long_mask(share, x.dtype)[start : start + x.numel()].view(x.shape)
    else:
        mask = (torch.rand(x.shape, generator=generator, device=drawn_on) >= share).to(x.dtype) / (1 - share)
    return x * mask.to(x.device)


def feature_dropout(points: Tensor, share: float, generator: torch.Generator | None = None) -> Tensor:
    """Drop this share of the values of prepared features ``[..., n]`` at random, and restore each vector's norm."""
    return with_norms_of(points, dropped(points, share, generator)) if share else points
