"""The base of heads that summarise a class by several vectors, whose number depends on its examples."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hypmetric.heads.base import Head
from hypmetric.heads.prototypes import products


class SeveralVectors(Head):
    """Summaries are ``[..., P, K, n]``. Uneven ones are padded with zero vectors, which ``compare`` must ignore."""

    def _summaries_of(self, classes: Iterable[Tensor]) -> Tensor:
        return pad_sequence([self.summarize(examples[None])[0] for examples in classes], batch_first=True)


def products_with_each(queries: Tensor, vectors: Tensor) -> Tensor:
    """Return the inner products ``[..., Q, P, K]`` of queries ``[..., Q, n]`` with vectors ``[..., P, K, n]``."""
    return torch.unflatten(products(queries, vectors.flatten(-3, -2)), -1, vectors.shape[-3:-1])
