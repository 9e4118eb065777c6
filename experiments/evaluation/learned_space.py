"""The space that an adaptive head has learned: its feature preparation, and then its shared map and projection."""

import torch
from torch import Tensor

from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.batches import Episodes
from hypmetric.selection.search import Fold

ROWS = 4096  # Features that are mapped at once.


class LearnedSpace:
    """Maps an encoder's features into the space of this head. The work is done on ``device``."""

    def __init__(self, head: AdaptiveHead, device: torch.device) -> None:
        self.head, self.device = head.to(device), device

    @torch.no_grad()
    def __call__(self, features: Tensor) -> Tensor:
        """Map features ``[N, n]``, and return them on the CPU."""
        prepared = (self.head.preparation(some.to(self.device)) for some in features.split(ROWS))
        return torch.cat([self.head.in_learned_space(points).cpu() for points in prepared])

    def episodes(self, batch: Episodes) -> list[Episodes]:
        """Return the same episodes in this space."""
        return [batch._replace(inputs=self(batch.inputs))]

    def fold(self, fold: Fold) -> Fold:
        """Return the same validation data in this space, in which a joined encoder's blocks are mixed."""
        return Fold(self(fold.features), fold.labels, fold.held_out._replace(inputs=self(fold.held_out.inputs)))
