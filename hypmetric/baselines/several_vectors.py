"""The base of heads that summarise a class by several vectors, whose number depends on its examples."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hypmetric.heads.base import Head, members_of_each_class
from hypmetric.heads.prototypes import products


class SeveralVectors(Head):
    """Summaries are ``[..., P, K, n]``. Stored ones are padded with zero vectors, which ``compare`` must ignore."""

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        summaries = [self.summarize(points[rows][None])[0] for rows in members_of_each_class(labels)]
        self.classes = pad_sequence(summaries, batch_first=True)


def products_with_each(queries: Tensor, vectors: Tensor) -> Tensor:
    """Return the inner products ``[..., Q, P, K]`` of queries ``[..., Q, n]`` with vectors ``[..., P, K, n]``."""
    return torch.unflatten(products(queries, vectors.flatten(-3, -2)), -1, vectors.shape[-3:-1])
