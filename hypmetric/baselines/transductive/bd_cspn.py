"""BD-CSPN.

Liu, Song and Qin (2020), "Prototype Rectification for Few-Shot Learning", https://arxiv.org/abs/1911.10713

The queries are shifted so that their mean is the support's. Each class then adopts the queries that it is surest of,
and its prototype becomes a mean in which the examples nearest to the old prototype weigh most.

The paper trains its encoder with a cosine classifier. Here the features are frozen, and the preparation normalises
them.
"""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import LOG_ZERO, full_precision, norm
from hypmetric.heads.base import TransductiveHead


class BDCSPN(TransductiveHead):
    """The cosine to rectified prototypes.

    Args:
        sharpness: The factor on cosines, in the examples' weights and in the logits. It is the paper's ``ε``.
        adopted: The most queries that a class adopts, which is the paper's ``Z``. ``None`` sets no limit.
        shift: Whether the queries are shifted to the support's mean.
    """

    def __init__(self, sharpness: float = 10.0, adopted: int | None = 8, shift: bool = True) -> None:
        super().__init__()
        self.sharpness, self.adopted, self.shift = sharpness, adopted, shift

    @full_precision
    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        queries = shifted(queries, classes) if self.shift else queries
        prototypes = rectified_prototypes(queries, classes, self.sharpness, self.adopted)
        return self.sharpness * _cosines(prototypes, queries).mT


def shifted(queries: Tensor, support: Tensor) -> Tensor:
    """Move queries ``[..., Q, n]`` so that their mean is that of the support ``[..., P, S, n]``."""
    return queries + (support.mean((-3, -2)) - queries.mean(-2))[..., None, :]


def rectified_prototypes(queries: Tensor, support: Tensor, sharpness: float, adopted: int | None) -> Tensor:
    """Return weighted means ``[..., P, n]`` of each class's support ``[..., P, S, n]`` and the queries it adopts."""
    means = support.mean(-2)
    of_support = _cosines(means[..., None, :], support)[..., 0, :]  # [..., P, S]
    of_queries = _cosines(means, queries)  # [..., P, Q]
    passed_over = of_queries < of_queries.amax(-2, keepdim=True)
    if adopted is not None and adopted < queries.shape[-2]:
        surest = of_queries.masked_fill(passed_over, LOG_ZERO).topk(adopted, sorted=False).indices
        passed_over = passed_over | torch.ones_like(passed_over).scatter(-1, surest, False)
    scores = torch.cat([sharpness * of_support, (sharpness * of_queries).masked_fill(passed_over, LOG_ZERO)], -1)
    on_support, on_queries = scores.softmax(-1).tensor_split([support.shape[-2]], -1)
    return (on_support[..., None] * support).sum(-2) + on_queries @ queries


def _cosines(prototypes: Tensor, points: Tensor) -> Tensor:
    """Return the cosines ``[..., P, N]`` of prototypes ``[..., P, n]`` and points ``[..., N, n]``."""
    return (prototypes / norm(prototypes)) @ points.mT / norm(points).mT
