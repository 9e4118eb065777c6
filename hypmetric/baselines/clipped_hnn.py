"""Clipped hyperbolic networks, or C-HNN.

Guo, Wang, Chen and Yu (2022), "Clipped Hyperbolic Classifiers Are Super-Hyperbolic Classifiers",
https://arxiv.org/abs/2107.11472

Training pushes a hyperbolic network's points towards the boundary of the ball, where their gradients vanish. So each
feature vector is cut to a greatest norm before the exponential map. For few-shot tasks the rest is Hyp-ProtoNet.

Here the temperature is learned. The radius and the curvature of the paper's few-shot experiments are not confirmed, so
both default to 1.
"""

from torch import Tensor

from hypmetric.baselines.embedding import EmbeddingHead
from hypmetric.errors import require
from hypmetric.geometry.numerics import norm
from hypmetric.geometry.spaces import Space
from hypmetric.geometry.tangent import pairwise_tangent_distance
from hypmetric.heads.prototypes import midpoints


class ClippedHead(EmbeddingHead):
    """The linear map, a cut to the norm ``radius``, and then the Poincaré distance to each class's midpoint."""

    def __init__(self, dim: int, radius: float = 1.0, curvature: float = 1.0) -> None:
        super().__init__(dim)
        require(min(radius, curvature) > 0, "radius and curvature must be above 0.")
        self.radius, self.curvature = radius, curvature
        self.embedding_space = Space(curvature, tangent=True)

    def embed(self, points: Tensor) -> Tensor:
        mapped = self.mapped(points)
        return mapped * (self.radius / norm(mapped).clamp_min(self.radius))  # Shorter vectors stay as they are.

    def summarize(self, support: Tensor) -> Tensor:
        return midpoints(support, self.curvature, restore_radius=0)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -self.logit_scale * pairwise_tangent_distance(queries, classes, self.curvature)
