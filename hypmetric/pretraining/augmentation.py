"""Augmenting a whole batch at once, on its device. torchvision draws one transform for each call."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

SHIFT = 1 / 8  # Of the side: CIFAR's usual four pixels.
SMALLEST_AREA = 0.4
JITTER = 0.3


def augment(pixels: Tensor, kind: str, size: int) -> Tensor:
    """uint8 ``[B, 3, H, H]`` → float ``[B, 3, size, size]``, still from 0 to 255.

    ``shift`` moves the image, ``flip`` also mirrors it, and ``crop`` takes a random box, mirrors it and
    jitters its colours.
    """

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty(len(pixels), device=pixels.device).uniform_(low, high)

    if kind == "crop":
        area, aspect = uniform(SMALLEST_AREA, 1), uniform(math.log(3 / 4), math.log(4 / 3)).exp()
        extent = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)  # Stay inside the image.
        centre = (1 - extent) * torch.stack([uniform(-1, 1), uniform(-1, 1)], 1)
    else:
        reach = 0 if kind == "none" else SHIFT * pixels.shape[-1]
        # Whole pixels, since interpolation would blur what the test images keep sharp.
        centre = torch.stack([uniform(-reach, reach), uniform(-reach, reach)], 1).round() * 2 / pixels.shape[-1]
        extent = torch.ones_like(centre)
    if kind in ("flip", "crop"):
        extent[:, 0] *= torch.where(uniform(0, 1) < 0.5, -1, 1)
    with torch.autocast(pixels.device.type, enabled=False):  # Half precision cannot address single pixels.
        boxes = torch.cat([torch.diag_embed(extent), centre[..., None]], 2)
        grid = affine_grid(boxes, [len(pixels), 3, size, size], align_corners=False)
        images = grid_sample(pixels.float(), grid, padding_mode="reflection", align_corners=False)
    if kind == "crop":
        brightness, saturation, contrast = (uniform(1 - JITTER, 1 + JITTER).view(-1, 1, 1, 1) for _ in range(3))
        images = images * brightness
        grey = images.mean(1, keepdim=True)
        images = grey.mean((2, 3), keepdim=True).lerp(grey.lerp(images, saturation), contrast)
        images = images.clamp(0, 255)  # Jitter can leave the range of real pixels.
    return images
