"""The base of heads whose papers train the encoder together with the head.

With the encoder frozen, one learned linear map stands in for its last layer, as in Hyp-ProtoNet. Without it these
methods would have less to learn with than the heads that they are measured against.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.geometry.numerics import with_norms_of
from hypmetric.heads.base import Head, groups_by_size
from hypmetric.heads.embedding_map import LOGIT_SCALE
from hypmetric.heads.prototypes import products
from hypmetric.runtime import limits


class EmbeddingHead(Head):
    """A subclass writes ``summarize`` and ``compare``, and multiplies distances by ``logit_scale``.

    Args:
        dim: The feature width.
        last_layer: Whether to learn the linear map, which starts as the identity.
    """

    def __init__(self, dim: int, last_layer: bool = True) -> None:
        super().__init__()
        limits.require_at_most("The feature width squared, a layer's weights,", dim * dim, limits.HEAD_WEIGHTS)
        self.layer = nn.Parameter(torch.zeros(dim, dim)) if last_layer else None  # Its step from the identity.
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(LOGIT_SCALE)))  # Stored weights have this name.

    @property
    def logit_scale(self) -> Tensor:
        """The learned multiplier that turns distances into logits."""
        return self.log_sharpness.exp()

    def mapped(self, points: Tensor) -> Tensor:
        """Return points ``[..., n]`` after the linear map."""
        return points if self.layer is None else points + products(points, self.layer)

    def embed(self, points: Tensor) -> Tensor:
        """Return points ``[..., n]`` after the linear map, with their norms as before."""
        return points if self.layer is None else with_norms_of(points, self.mapped(points))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return groups_by_size(self)
