"""What the tasks take from a data loader. ``inputs`` are uint8 images or float32 features."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder


class Examples(NamedTuple):
    """``B`` labelled examples."""

    inputs: Tensor  # [B, 3, H, W] or [B, n]
    labels: Tensor  # [B]
    ids: Tensor  # [B], positions in the split
    rows: Tensor  # [B], positions in the data set


class Episodes(NamedTuple):
    """``E`` episodes of ``P`` classes, as indices into the ``U`` distinct images that they use."""

    inputs: Tensor  # [U, 3, H, W] or [U, n]
    support: Tensor  # [E, P, S]
    queries: Tensor  # [E, Q], class after class
    ids: Tensor  # [E], the episodes' numbers
    rows: Tensor  # [U], positions in the data set

    @property
    def labels(self) -> Tensor:
        """Each query's class within its episode, ``[E, Q]``."""
        count, ways = self.queries.shape[1], self.support.shape[1]
        return (torch.arange(count, device=self.queries.device) // (count // ways)).expand_as(self.queries)


class TuningSet(NamedTuple):
    """The features on which preparation and controls are fitted and chosen. No test data is among them."""

    features: Tensor  # [N, n], from the training split
    labels: Tensor  # [N]
    validation: Examples | Episodes
    key: str  # A hash of all three


class TaskData(Protocol):
    """What a task needs from its data module, beyond loaders."""

    def use(self, encoder: Encoder, device: torch.device) -> None:
        """Get ready to serve this encoder's inputs."""

    def size(self, split: str) -> int:
        """How many images or episodes an evaluation of the split scores."""

    def tuning_set(self) -> TuningSet:
        """The training and validation features."""
