"""The one loop that turns images into features. ``feature_cache`` stores what it makes."""

import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain, islice, pairwise, tee
from typing import Any

import torch
from torch import Tensor

from hypmetric.encoders.compiling import Encode, compiled
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError
from hypmetric.runtime import distributed
from hypmetric.runtime.console import progress
from hypmetric.runtime.devices import has_bfloat16
from hypmetric.runtime.loading import Indices, checked, make_loader, workers_for

BATCH = 64
# A CPU encodes about this many pixels at a time, so that the feature maps stay in its cache from layer to layer.
CPU_PIXELS = 16 * 224**2
# Compiling takes about as long as it saves on so many pixels. A caller who has come back more often will go on.
PIXELS_TO_COMPILE, JOBS_TO_COMPILE = 48 * 224**2, 4

Load = Callable[[Any], Tensor]


class Extractor:
    """Runs an encoder over many images on one device.

    On a CPU the encoder is compiled for OpenVINO, as soon as there is enough work to repay that. Until then, on other
    devices, and if it is the user's own code, it runs on PyTorch.

    Args:
        encoder: The encoder to run. A copy is taken on first use, and serves all later calls.
        device: Where to run it.
        workers: How many processes load the images, or ``None`` to choose by their number.
        shared: Whether the processes of a distributed run take the batches in turn. Each still receives them all.
        pads: Whether a short batch is filled up. Kernels round by the shape of their input, so only then are an image's
            features the same whichever others are encoded with it.

    Attributes:
        precision: The arithmetic, ``float32`` or ``bfloat16``.
    """

    def __init__(
        self, encoder: Encoder, device: torch.device, workers: int | None = 0, shared: bool = False, pads: bool = False
    ) -> None:
        self.encoder, self.device, self.workers, self.shared, self.pads = encoder, device, workers, shared, pads
        self.precision = encoder.precision_on(device)
        self._jobs = self._pixels = 0  # How much it has been asked for so far.

    def expect(self, images: int) -> None:
        """Take note of a job of so many images."""
        self._jobs += 1
        self._pixels += images * self.encoder.spec.preprocessing.size**2

    @property
    def _at_a_time(self) -> int:
        """How many images go through the network together. It divides a batch, and even very large images are four."""
        if self.device.type != "cpu":
            return BATCH
        fitting = CPU_PIXELS // self.encoder.spec.preprocessing.size**2
        return next((count for count in (BATCH, 32, 16, 8) if count <= fitting), 4)

    @cached_property
    def _copy(self) -> Encoder:
        encoder = copy.deepcopy(self.encoder).to(self.device).requires_grad_(False)
        if encoder.spec.library != "own":  # A user's code may not survive a change of layout.
            for weights in encoder.parameters():
                if weights.dim() == 4:
                    weights.data = weights.data.contiguous(memory_format=torch.channels_last)
        return encoder

    @property
    def may_compile(self) -> bool:
        """Whether the network can be traced, and there has been enough work to repay compiling it."""
        repays = self._pixels >= PIXELS_TO_COMPILE or self._jobs > JOBS_TO_COMPILE
        return repays and self.encoder.spec.library != "own" and next(self.encoder.parameters(), None) is not None

    @cached_property
    def _compiled(self) -> Encode | None:
        is_native = self.precision == "float32" or has_bfloat16(self.device)
        if self.device.type == "cpu" and is_native:
            return compiled(copy.deepcopy(self.encoder).cpu().requires_grad_(False), self.precision, self._at_a_time)
        return None

    @torch.no_grad()
    def features(self, pixels: Tensor) -> Tensor:
        """Return the features ``[B, n]`` of uint8 images ``[B, 3, size, size]``, on the CPU."""
        encode = (self.may_compile and self._compiled) or partial(self._copy, precision=self.precision)
        count, spare = len(pixels), -len(pixels) % self._at_a_time
        if self.pads and spare:
            pixels = torch.cat([pixels, pixels[[0] * spare]]).contiguous(memory_format=torch.channels_last)
        parts = pixels.to(self.device, non_blocking=self.device.type == "cuda").split(self._at_a_time)
        return torch.cat([encode(part) for part in parts])[:count].cpu()

    def _while_loading(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield each batch's features. The network runs on a second thread, while this one loads the next batch.

        Loading may run a user's Dataset, which need not work on another thread.
        """
        with ThreadPoolExecutor(1) as network:
            started = (network.submit(self.features, pixels) for pixels in batches)
            for running, _ in pairwise(chain(started, [None])):
                assert running is not None
                yield running.result()

    def stream(
        self, batches: Iterable[Indices], load: Load, count: int, name: Callable[[int], object]
    ) -> Iterator[tuple[Indices, Tensor]]:
        """Yield each batch of numbers with its features ``[B, n]``, on the CPU.

        Args:
            batches: The numbers of the images. Each batch is asked for only shortly before it is encoded.
            load: A function that takes a batch and returns its images, uint8 ``[B, 3, size, size]``.
            count: About how many images there are.
            name: A function that names an image by its number, for the error below.

        Raises:
            InputError: An image's features contain NaN or infinity.
        """
        to_load, loaded = tee(batches)
        images = map(checked, make_loader(lambda: to_load, load, workers_for(count, self.workers), self.device))
        overlaps = count > BATCH and self.may_compile and self._compiled is not None
        encoded = self._while_loading(images) if overlaps else map(self.features, images)
        for features, batch in zip(encoded, loaded, strict=True):
            broken = batch[~features.isfinite().all(1).numpy()]
            if len(broken):
                raise InputError(f"The encoder gives NaN or infinity for {name(broken[0])}. Check its weights.")
            yield batch, features

    def batches(
        self, rows: Indices, load: Load, what: str | None = None, name: Callable[[int], object] = str
    ) -> Iterator[Tensor]:
        """Yield the features of the images numbered ``rows`` in order, as ``[BATCH, n]`` or a shorter last batch.

        ``what`` is what the progress bar calls them, or ``None`` for no bar. ``stream`` explains the rest.
        """
        self.expect(len(rows))
        rank, world = (distributed.rank(), distributed.world_size()) if self.shared else (0, 1)
        batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
        mine = self.stream(batches[rank::world], load, len(rows), name)

        def step() -> list[Tensor]:
            return [features for _, features in islice(mine, 1)]  # In the last round, some may have no batch left.

        rounds = range(0, len(batches), world)
        for _ in rounds if what is None else progress(rounds, f"Encoding {what}"):
            yield from chain(*distributed.on_all(step)) if self.shared else step()
