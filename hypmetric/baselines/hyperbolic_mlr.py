"""Hyperbolic logistic regression.

Ganea, Bécigneul and Hofmann (2018), "Hyperbolic Neural Networks", https://arxiv.org/abs/1805.09112

Where ProtoNet measures the distance to a point, this measures the signed distance to a learned hyperplane.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from hypmetric.baselines.learned_classes import LearnedClasses
from hypmetric.geometry.ball import expmap0
from hypmetric.geometry.numerics import norm
from hypmetric.geometry.spaces import Space
from hypmetric.heads.prototypes import products


class HyperbolicMLR(LearnedClasses):
    """Each class has a hyperplane through an anchor point ``p``, with a normal ``a``."""

    def __init__(self, dim: int, classes: int, base_curvature: float = 0.5) -> None:
        super().__init__()
        self.c = base_curvature
        self.embedding_space = Space(base_curvature, tangent=True)
        self.normals = nn.Parameter(torch.randn(classes, dim) / dim**0.5)  # Transported to the origin.
        self.anchors = nn.Parameter(torch.zeros(classes, dim))  # In the tangent space, so no step leaves the ball.

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        c, root_c = self.c, self.c**0.5
        x, p, unit = expmap0(queries, c), expmap0(self.anchors, c), normalize(self.normals)
        xx, anchor_room = x.square().sum(-1, keepdim=True), 1 - c * p.square().sum(-1)
        # ⟨-p ⊕ x, a⟩. Written out, the denominator of the Möbius sum cancels and only inner products remain.
        across = anchor_room * products(x, unit) - (1 - 2 * c * products(x, p) + c * xx) * (p * unit).sum(-1)
        distances: Tensor = torch.asinh(2 * root_c * across / (anchor_room * (1 - c * xx))) / root_c
        return 2 * norm(self.normals).mT * distances
