"""The two generators. Each layer sees one point, so its work grows with the points and not with the pairs."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hypmetric.geometry.products import inner_products

CURVATURE_WIDTH = 32


class Factors(NamedTuple):
    """What ``N`` points give to ``A`` and to ``B``, each ``[..., N, k, n]``. Usually a point gives to one only."""

    a: Tensor | None = None
    b: Tensor | None = None


class Linear(nn.Linear):
    """``nn.Linear`` on the fastest kernel."""

    def forward(self, input: Tensor) -> Tensor:
        return inner_products(input, self.weight, self.bias)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ProjectionGenerator(nn.Module):
    """The factors of ``M = I + A Bᵀ`` (Eq. 6): ``A = f_a(x̂)`` and ``B = f_b(ŷ)``, each stored as ``[k, n]``.

    With ``both_points``, each factor is a sum of one part from either point, which is what one layer on
    the two points side by side computes. With ``symmetric``, ``B = A``.
    """

    def __init__(
        self, dim: int, rank: int, hidden: int | None, residual: bool, symmetric: bool, both_points: bool
    ) -> None:
        super().__init__()
        self.rank, self.symmetric = rank, symmetric
        self.first, self.second = nn.ModuleDict(), nn.ModuleDict()
        for factor, sides in (("a", (self.first, self.second)), ("b", (self.second, self.first))):
            for side in sides[: 2 if both_points else 1]:
                if factor == "b" and symmetric:
                    continue
                last = Linear(hidden or dim, rank * dim)
                if factor == "a" and residual:
                    # A = 0 makes M = I. A Aᵀ would have no gradient there, so it starts just off 0.
                    for parameter in last.parameters():
                        parameter.data *= 0.01 if symmetric else 0
                side[factor] = last if hidden is None else nn.Sequential(Linear(dim, hidden), last)

    def forward(self, points: Tensor, first: bool) -> Factors:
        """Return the factors of ball points ``[..., N, n]``, as the ``first`` point of each pair or as the second."""
        layers, shape = self.first if first else self.second, (self.rank, points.shape[-1])
        a = layers["a"](points).unflatten(-1, shape) if "a" in layers else None
        b = layers["b"](points).unflatten(-1, shape) if "b" in layers else None
        return Factors(a, a if self.symmetric else b)


class CurvatureGenerator(nn.Module):
    """``c = low + (high - low) · σ(f₁(x̂) · f₂(ŷ))`` (Eq. 7), shifted so that it starts at ``start``.

    With ``per_pair`` off, one learned number takes the place of the product.
    """

    def __init__(self, dim: int, start: float, low: float, high: float, per_pair: bool) -> None:
        super().__init__()
        self.low, self.high, self.offset = low, high, math.log((start - low) / (high - start))
        self.per_pair = per_pair
        if per_pair:
            self.f_1, self.f_2 = nn.Linear(dim, CURVATURE_WIDTH), _zeroed(nn.Linear(dim, CURVATURE_WIDTH))
        else:
            self.score = nn.Parameter(torch.zeros(()))

    def forward(self, points: Tensor, first: bool) -> Tensor | None:
        """Return ``f₁`` of ball points ``[..., N, n]`` if they come ``first``, and else ``f₂``: ``[..., N, width]``."""
        return (self.f_1 if first else self.f_2)(points) if self.per_pair else None

    def curvature(self, queries: Tensor | None, prototypes: Tensor | None, dtype: torch.dtype) -> Tensor:
        """Return each pair's ``c``, ``[..., Q, P]``, from the outputs of ``forward``, or else one ``c`` for all."""
        score = self.score.to(dtype) if queries is None or prototypes is None else queries @ prototypes.mT
        return self.low + (self.high - self.low) * torch.sigmoid(score + self.offset)
