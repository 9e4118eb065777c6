"""What passes from the data to a head. ``inputs`` are uint8 images or float32 features."""

from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.heads.base import Head
from hypmetric.heads.scores import Scores


def with_all_classes(scores: Scores) -> Scores:
    """Return the scores of a classification with their ``class_ids``, which are all the training classes in order."""
    return scores._replace(class_ids=torch.arange(scores.logits.shape[-1], device=scores.logits.device))


class Examples(NamedTuple):
    """``B`` labelled examples."""

    inputs: Tensor  # [B, 3, H, W] or [B, n]
    labels: Tensor  # [B]
    ids: Tensor  # [B], positions in the split
    rows: Tensor  # [B], positions in the data set

    def to(self, device: torch.device) -> "Examples":
        """Return the batch on that device."""
        return Examples(*(tensor.to(device) for tensor in self))

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """Return scores ``[B, P]`` against the head's stored classes.

        The inputs must be features. ``points`` are those features prepared, for a caller that has them already.
        """
        scores = head.classify(head.preparation(self.inputs) if points is None else points, mine)
        return with_all_classes(scores) if head.training else scores


class Episodes(NamedTuple):
    """``E`` episodes of ``P`` classes, as indices into the ``U`` distinct images that they use."""

    inputs: Tensor  # [U, 3, H, W] or [U, n]
    support: Tensor  # [E, P, S]
    queries: Tensor  # [E, Q], in a random order
    ids: Tensor  # [E], the episodes' numbers
    rows: Tensor  # [U], positions in the data set
    labels: Tensor  # [E, Q], each query's class within its episode
    class_ids: Tensor | None = None  # [E, P], in training, each class's number among the training classes

    def first(self, count: int) -> "Episodes":
        """Return the first episodes. They keep all the inputs, so that their indices hold."""
        support, queries, ids, labels = (part[:count] for part in (self.support, self.queries, self.ids, self.labels))
        return Episodes(self.inputs, support, queries, ids, self.rows, labels)

    def to(self, device: torch.device) -> "Episodes":
        """Return the batch on that device."""
        return Episodes(*(tensor if tensor is None else tensor.to(device) for tensor in self))  # type: ignore[arg-type]

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """Return scores ``[E, Q, P]`` against each episode's support set. The arguments are as in ``Examples``."""
        points = head.preparation(self.inputs) if points is None else points
        return head.episodes(points, self.support, self.queries, mine)._replace(class_ids=self.class_ids)


Batch = Examples | Episodes
