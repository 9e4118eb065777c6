"""The one loop that turns images into features. ``feature_cache`` stores what it makes."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from hypmetric.encoders.acceleration import accelerated
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError
from hypmetric.runtime import distributed
from hypmetric.runtime.console import progress
from hypmetric.runtime.loading import Indices, checked, make_loader, workers_for

BATCH = 64
# A CPU encodes about this many pixels at a time, so that the feature maps stay in its cache from layer to layer.
CPU_PIXELS = 16 * 224**2


class Extractor:
    """Runs an encoder over many images on one device.

    The encoder is copied, optimised and moved to the device on first use, and that copy serves all later calls.

    Args:
        encoder: The encoder to run.
        device: Where to run it.
        workers: How many processes load the images, or ``None`` to choose by their number.
        shared: Whether the processes of a distributed run take the batches in turn. Each still receives them all.
    """

    def __init__(self, encoder: Encoder, device: torch.device, workers: int | None = 0, shared: bool = False) -> None:
        self.encoder, self.device, self.workers, self.shared = encoder, device, workers, shared

    @cached_property
    def _fast(self) -> Encoder:
        return accelerated(self.encoder).to(self.device)

    @torch.no_grad()
    def _features(self, pixels: Tensor) -> Tensor:
        # The floor keeps very large images from going through the network one by one.
        step = max(CPU_PIXELS // pixels.shape[-1] ** 2, 4) if self.device.type == "cpu" else BATCH
        parts = pixels.to(self.device, non_blocking=self.device.type == "cuda").split(step)
        return torch.cat([self._fast(part) for part in parts]).cpu()

    def batches(
        self, rows: Indices, load: Callable[[Any], Tensor], what: str | None = None, name: Callable[[int], object] = str
    ) -> Iterator[Tensor]:
        """Yield the features of the images in order, on the CPU, as ``[BATCH, n]`` or a shorter last batch.

        Args:
            rows: The numbers of the images.
            load: A function that takes some of those numbers and returns the images, uint8 ``[B, 3, size, size]``.
            what: What the progress bar calls the images, or ``None`` for no bar.
            name: A function that names an image by its number, for the error below.

        Raises:
            InputError: An image's features contain NaN or infinity.
        """
        rank, world = (distributed.rank(), distributed.world_size()) if self.shared else (0, 1)
        batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
        mine = iter(make_loader(lambda: batches[rank::world], load, workers_for(len(rows), self.workers), self.device))

        def step() -> list[Tensor]:
            pixels = next(mine, None)  # In the last round, some processes may have no batch left.
            return [] if pixels is None else [self._features(checked(pixels))]

        rounds = range(0, len(batches), world)
        for first in rounds if what is None else progress(rounds, f"Encoding {what}"):
            encoded = chain(*distributed.on_all(step)) if self.shared else step()
            for batch, features in zip(batches[first : first + world], encoded, strict=True):
                broken = batch[~features.isfinite().all(1).numpy()]
                if len(broken):
                    raise InputError(f"The encoder gives NaN or infinity for {name(broken[0])}. Check its weights.")
                yield features
