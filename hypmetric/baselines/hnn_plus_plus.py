"""The unidirectional logistic regression of HNN++.

Shimizu, Mukuta and Harada (2021), "Hyperbolic Neural Networks++", https://arxiv.org/abs/2006.08210

It is hyperbolic logistic regression with each hyperplane's anchor on its own normal, which halves the parameters.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from hypmetric.baselines.learned_classes import LearnedClasses
from hypmetric.geometry.ball import expmap0
from hypmetric.geometry.numerics import norm
from hypmetric.geometry.spaces import Space
from hypmetric.heads.prototypes import products


class UnidirectionalMLR(LearnedClasses):
    """Each class's hyperplane is a direction and one offset along it."""

    def __init__(self, dim: int, classes: int, base_curvature: float = 0.5) -> None:
        super().__init__()
        self.c = base_curvature
        self.embedding_space = Space(base_curvature, tangent=True)
        self.normals = nn.Parameter(torch.randn(classes, dim) / dim**0.5)
        self.offsets = nn.Parameter(torch.zeros(classes))

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        root_c, x = self.c**0.5, expmap0(queries, self.c)
        conformal, shift = 2 / (1 - self.c * x.square().sum(-1, keepdim=True)), 2 * root_c * self.offsets
        along = conformal * root_c * products(x, normalize(self.normals))
        distances: Tensor = torch.asinh(along * shift.cosh() - (conformal - 1) * shift.sinh()) / root_c
        return 2 * norm(self.normals).mT * distances
