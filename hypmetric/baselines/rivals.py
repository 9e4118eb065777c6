"""The hyperbolic classifiers that the paper compares with, on the same frozen features.

Each learns its own parameters for every class, so they serve classification only.
"""

from abc import abstractmethod
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from hypmetric.baselines.centroids import products
from hypmetric.errors import InputError
from hypmetric.geometry.ball import expmap0
from hypmetric.geometry.numerics import full_precision, norm, safe_log
from hypmetric.heads.base import Head, Scores


class LearnedClasses(Head):
    """A head that trains its classes and takes no support set."""

    @abstractmethod
    def logits(self, points: Tensor) -> Tensor:
        """Prepared features ``[Q, n]`` → ``[Q, P]``."""

    def summarize(self, support: Tensor) -> Tensor:
        raise InputError(f"{type(self).__name__} learns its classes, so it cannot take a support set.")

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return self.logits(queries)

    def scores(self, queries: Tensor, classes: Tensor) -> Scores:
        return Scores(self.logits(queries))

    def for_new_classes(self) -> Self:
        raise InputError(f"{type(self).__name__} learns its classes, so it cannot take new ones. Use an adaptive run.")

    def fit_classes(self, points: Tensor, labels: Tensor) -> Self:
        return self


class HyperbolicMLR(LearnedClasses):
    """Hyperbolic logistic regression (Ganea et al. 2018): signed distances to hyperplanes through points."""

    def __init__(self, dim: int, classes: int, c: float) -> None:
        super().__init__()
        self.c = c
        self.normals = nn.Parameter(torch.randn(classes, dim) / dim**0.5)  # Transported to the origin.
        self.anchors = nn.Parameter(torch.zeros(classes, dim))  # In the tangent space, so no step leaves the ball.

    def logits(self, points: Tensor) -> Tensor:
        # With -p ⊕ x written out, its denominator cancels and only inner products remain.
        c, s = self.c, self.c**0.5
        x, p, unit = expmap0(points, c), expmap0(self.anchors, c), normalize(self.normals)
        xx, room = x.square().sum(-1, keepdim=True), 1 - c * p.square().sum(-1)
        across = room * products(x, unit) - (1 - 2 * c * products(x, p) + c * xx) * (p * unit).sum(-1)
        return 2 * norm(self.normals).mT / s * torch.asinh(2 * s * across / (room * (1 - c * xx)))  # type: ignore[no-any-return]


class UnidirectionalMLR(LearnedClasses):
    """HNN++ (Shimizu et al. 2021): each hyperplane is a direction and one offset along it."""

    def __init__(self, dim: int, classes: int, c: float) -> None:
        super().__init__()
        self.c = c
        self.normals = nn.Parameter(torch.randn(classes, dim) / dim**0.5)
        self.offsets = nn.Parameter(torch.zeros(classes))

    def logits(self, points: Tensor) -> Tensor:
        s, x = self.c**0.5, expmap0(points, self.c)
        conformal, shift = 2 / (1 - self.c * x.square().sum(-1, keepdim=True)), 2 * s * self.offsets
        inside = conformal * s * products(x, normalize(self.normals)) * shift.cosh() - (conformal - 1) * shift.sinh()
        return 2 * norm(self.normals).mT / s * torch.asinh(inside)  # type: ignore[no-any-return]


class BusemannHead(LearnedClasses):
    """Busemann learning (Ghadimi Atigh et al. 2021): a linear map towards fixed prototypes on the boundary."""

    ideals: Tensor

    def __init__(self, dim: int, classes: int, penalty: float = 1.0) -> None:
        super().__init__()
        self.penalty = penalty  # Against running off to the boundary.
        self.register_buffer("ideals", normalize(torch.eye(classes) - 1 / classes))  # A regular simplex.
        self.embed = nn.Linear(dim, classes)

    def logits(self, points: Tensor) -> Tensor:
        return -penalised_busemann(self.embed(points), self.ideals, self.penalty)

    def loss(self, scores: Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        return -scores.logits.gather(-1, labels[..., None]).mean()


@full_precision
def penalised_busemann(v: Tensor, ideals: Tensor, penalty: float) -> Tensor:
    """``log(|p - z|²/(1 - |z|²)) - penalty·log(1 - |z|²)`` at ``z = exp₀(v)``: ``[Q, m]``, ``[P, m]`` → ``[Q, P]``."""
    r = norm(v)
    cosine = (v / r) @ ideals.mT
    busemann = torch.logaddexp(2 * r + safe_log((1 - cosine) / 2), -2 * r + safe_log((1 + cosine) / 2))
    return busemann + 2 * penalty * (r + softplus(-2 * r) - softplus(torch.zeros_like(r)))
