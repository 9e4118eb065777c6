"""BD-CSPN.

Liu, Song and Qin (2020), "Prototype Rectification for Few-Shot Learning", https://arxiv.org/abs/1911.10713

The queries are shifted so that their mean is the support's. Each class then adopts the queries that it is surest of,
and its prototype becomes a mean in which the examples nearest to the old prototype weigh most.

The paper trains its encoder with a cosine classifier. Here the features are frozen, and the preparation normalises
them.
"""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import LOG_ZERO, norm
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import TransductiveHead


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

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        queries = shifted(queries, support) if self.shift else queries
        prototypes = rectified_prototypes(queries, support, self.sharpness, self.adopted)
        return self.sharpness * _cosines(prototypes, queries).mT


def shifted(queries: Tensor, support: SupportSet) -> Tensor:
    """Move queries ``[..., Q, n]`` so that their mean is that of the support."""
    return queries + (support.examples.mean(-2) - queries.mean(-2))[..., None, :]


def rectified_prototypes(queries: Tensor, support: SupportSet, sharpness: float, adopted: int | None) -> Tensor:
    """Return weighted means ``[..., P, n]`` of each class's support and the queries that it adopts."""
    means = support.means()
    of_support = _cosines(means, support.examples)  # [..., P, N]
    of_queries = _cosines(means, queries)  # [..., P, Q]
    passed_over = of_queries < of_queries.amax(-2, keepdim=True)
    if adopted is not None and adopted < queries.shape[-2]:
        surest = of_queries.masked_fill(passed_over, LOG_ZERO).topk(adopted, sorted=False).indices
        passed_over = passed_over | torch.ones_like(passed_over).scatter(-1, surest, False)
    of_support = (sharpness * of_support).masked_fill(support.members == 0, LOG_ZERO)
    scores = torch.cat([of_support, (sharpness * of_queries).masked_fill(passed_over, LOG_ZERO)], -1)
    on_support, on_queries = scores.softmax(-1).tensor_split([of_support.shape[-1]], -1)
    return on_support @ support.examples + on_queries @ queries


def _cosines(prototypes: Tensor, points: Tensor) -> Tensor:
    """Return the cosines ``[..., P, N]`` of prototypes ``[..., P, n]`` and points ``[..., N, n]``."""
    return (prototypes / norm(prototypes)) @ points.mT / norm(points).mT
