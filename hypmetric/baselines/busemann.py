"""Busemann learning.

Ghadimi Atigh, Keller-Ressel and Mettes (2021), "Hyperbolic Busemann Learning with Ideal Prototypes",
https://arxiv.org/abs/2106.14472

Unlike ProtoNet's, its prototypes are fixed on the boundary of the ball, and a linear map learns to aim at them.

The ball has one dimension for each class, so that the prototypes can form a regular simplex. That and the penalty are
our choice: the authors' code has 50 dimensions, and a penalty of 0.1 times that number.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from hypmetric.baselines.learned_classes import LearnedClasses
from hypmetric.geometry.numerics import full_precision, norm, safe_log
from hypmetric.geometry.spaces import Space
from hypmetric.heads.scores import Scores


class BusemannHead(LearnedClasses):
    """``busemann_penalty`` keeps the points from running off to the boundary."""

    ideals: Tensor
    embedding_space = Space(1.0, tangent=True)

    def __init__(self, dim: int, classes: int, busemann_penalty: float = 1.0) -> None:
        super().__init__()
        self.penalty = busemann_penalty
        self.register_buffer("ideals", normalize(torch.eye(classes) - 1 / classes))  # A regular simplex.
        self.embed = nn.Linear(dim, classes)  # type: ignore[method-assign]

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -penalised_busemann(queries, self.ideals, self.penalty)

    def loss(self, scores: Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        return -scores.logits.gather(-1, labels[..., None]).mean()


@full_precision
def penalised_busemann(v: Tensor, ideals: Tensor, penalty: float) -> Tensor:
    """Return the loss ``[Q, P]`` of tangent vectors ``v [Q, m]`` against ideal points ``p [P, m]``.

    With ``z = exp₀(v)``, it is ``log(|p - z|² / (1 - |z|²)) - penalty·log(1 - |z|²)``.
    """
    r = norm(v)
    cosine = (v / r) @ ideals.mT
    busemann = torch.logaddexp(2 * r + safe_log((1 - cosine) / 2), -2 * r + safe_log((1 + cosine) / 2))
    return busemann + 2 * penalty * (r + softplus(-2 * r) - softplus(torch.zeros_like(r)))
