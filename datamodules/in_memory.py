"""The images that train an encoder, which are decoded once and kept in memory."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from hypmetric.datamodules.corpus import Corpus
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.runtime.console import progress
from hypmetric.runtime.loading import Indices, checked, make_loader, workers_for

Inputs = Callable[[Indices], Tensor]  # Corpus rows [B] → images [B, 3, H, W] or features [B, n].

HELD_BYTES = 2**31  # The largest split that is kept as pixels. A CUDA device gives a fifth of its memory instead.
DECODED_AT_ONCE = 256


class HeldImages:
    """One split's images, decoded once when they are first needed and then kept on the device as bytes."""

    def __init__(
        self, corpus: Corpus, rows: Indices, steps: Preprocessing, device: torch.device, workers: int | None
    ) -> None:
        self.corpus, self.rows, self.steps, self.device, self.workers = corpus, rows, steps, device, workers

    @cached_property
    def _pixels(self) -> Tensor:
        """``[N, size, size, 3]``, in the order of the sorted ``rows``."""
        starts, size = range(0, len(self.rows), DECODED_AT_ONCE), self.steps.size
        plan = [self.rows[start : start + DECODED_AT_ONCE] for start in starts]
        decode = partial(self.corpus.inputs, preprocessing=self.steps)
        loader = make_loader(lambda: plan, decode, workers_for(len(self.rows), self.workers), self.device)
        pixels = torch.empty(len(self.rows), size, size, 3, dtype=torch.uint8, device=self.device)
        for start, batch in zip(progress(starts, "Decoding images"), loader, strict=True):
            pixels[start : start + DECODED_AT_ONCE] = checked(batch).permute(0, 2, 3, 1).to(self.device)
        return pixels

    def __call__(self, rows: Indices) -> Tensor:
        """Return uint8 images ``[B, 3, size, size]``, channels last. The host does not wait for the device."""
        places = torch.from_numpy(np.searchsorted(self.rows, rows))
        places = places.to(self.device, non_blocking=self.device.type == "cuda")
        return self._pixels.index_select(0, places).permute(0, 3, 1, 2)


def split_images(
    corpus: Corpus, rows: Indices, steps: Preprocessing, device: torch.device, workers: int | None
) -> Inputs:
    """Return what serves a split's images: from the device if they fit there, and otherwise by decoding each anew."""
    room = torch.cuda.mem_get_info(device)[1] // 5 if device.type == "cuda" else HELD_BYTES
    if len(rows) * 3 * steps.size**2 > room:
        return partial(corpus.inputs, preprocessing=steps)
    return HeldImages(corpus, rows, steps, device, workers)
