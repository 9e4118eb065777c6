"""The base of heads whose papers train the encoder together with the head.

With the encoder frozen, one learned linear map stands in for its last layer, as in Hyp-ProtoNet. Without it these
methods would have less to learn with than the heads that they are measured against.
"""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from hypmetric.geometry.numerics import with_norms_of
from hypmetric.heads import batching
from hypmetric.heads.adaptive import TEMPERATURE_LR
from hypmetric.heads.base import Head, Scores, joined
from hypmetric.heads.prototypes import products
from hypmetric.runtime import limits

SHARPNESS = 10.0  # Where the learned multiplier of the distances starts. It suits features of about norm 1.


class EmbeddingHead(Head):
    """A subclass writes ``summarize_embedded`` and ``compare_embedded``, and multiplies distances by ``sharpness``.

    Args:
        dim: The feature width.
        last_layer: Whether to learn the linear map, which starts as the identity.
    """

    def __init__(self, dim: int, last_layer: bool = True) -> None:
        super().__init__()
        limits.require_at_most("The feature width squared, a layer's weights,", dim * dim, limits.HEAD_WEIGHTS)
        self.layer = nn.Parameter(torch.zeros(dim, dim)) if last_layer else None  # Its step from the identity.
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(SHARPNESS)))

    @abstractmethod
    def summarize_embedded(self, support: Tensor) -> Tensor:
        """This is ``summarize`` for examples that have been through ``embed``."""

    @abstractmethod
    def compare_embedded(self, queries: Tensor, classes: Tensor) -> Tensor:
        """This is ``compare`` for queries that have been through ``embed``."""

    @property
    def sharpness(self) -> Tensor:
        """The learned multiplier that turns distances into logits."""
        return self.log_sharpness.exp()

    def mapped(self, points: Tensor) -> Tensor:
        """Return points ``[..., n]`` after the linear map."""
        return points if self.layer is None else points + products(points, self.layer)

    def embed(self, points: Tensor) -> Tensor:
        """Return points ``[..., n]`` after the linear map, with their norms as before."""
        return points if self.layer is None else with_norms_of(points, self.mapped(points))

    def summarize(self, support: Tensor) -> Tensor:
        return self.summarize_embedded(self.embed(support))

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return self.compare_embedded(self.embed(queries), classes)

    def episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool = True) -> Scores:
        if len(points) > support.numel() + queries.numel():  # Most of the points are in none of these episodes.
            return super().episodes(points, support, queries, mine)
        # Each image is embedded once, however many episodes it is in.
        chunks = zip(*batching.gathered(self.embed(points), support, queries), strict=True)
        return joined(Scores(self.compare_embedded(asked, self.summarize_embedded(shown))) for shown, asked in chunks)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Give single numbers, such as the sharpness, a higher rate, since they must travel far in few steps."""
        return [
            {"params": [weights for weights in self.parameters() if weights.dim()]},
            {"params": [one for one in self.parameters() if not one.dim()], "lr": TEMPERATURE_LR, "weight_decay": 0},
        ]
