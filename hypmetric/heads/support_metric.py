"""The space that a support set shapes: its own examples say which directions tell its classes apart.

The rows of ``D`` are the examples' deviations from their class means, plus some of the class means' from their centre.
Every point is multiplied by

    M = I - ρ·Dᵀ (I + D Dᵀ)⁻¹ D

That is the identity plus a matrix of low rank, as in the paper's Eq. 6, and its solve is only as large as the support
set. A direction in which the rows have the sum of squares ``λ`` is left with ``1 - ρ·λ/(1 + λ)`` of its length.

The numbers below were chosen on the validation classes of CIFAR-FS and on the ``dev`` domains.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY, full_precision, with_norms_of
from hypmetric.geometry.products import inner_products
from hypmetric.heads.preparation import Blocks, with_block_norms

SHRINKING = 0.8  # ρ. With 1, a large support set would erase its main directions altogether.
FURTHEST_AT_HOME = 0.1  # See `is_at_home`. New classes of CIFAR-100 lie below 0.05, and other domains above 0.13.
CENTRING = 0.85  # The share of the classes' centre that is subtracted away from home.
# The weights of the squared deviations in D: the examples' from their class means, and those means' from their centre.
WITHIN_AT_HOME, WITHIN_AWAY, BETWEEN = 0.4, 3.0, 0.15


class SupportMetric(NamedTuple):
    """A function that multiplies points ``[..., Q, n]`` by ``M = I - AᵀB``, with one ``M`` for each leading index."""

    a: Tensor  # [..., k, n]. The rank k is the number of examples, up to n.
    b: Tensor  # [..., k, n]

    def __call__(self, points: Tensor) -> Tensor:
        return _moved(points, *self)


@full_precision
def _moved(points: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The points keep their norms, which in the ball are their distances from the origin."""
    return with_norms_of(points, points - inner_products(inner_products(points, a), b.mT))


def recentred(points: Tensor, centre: Tensor, blocks: Blocks) -> Tensor:
    """Centre points ``[..., N, n]`` on classes of another domain, ``[..., 1, n]``, as a preparation centres them."""
    return with_norms_of(points, with_block_norms(points - CENTRING * centre, blocks))


def _size(examples: Tensor) -> Tensor:
    """Return the mean squared norm ``[..., 1, 1]``, which is the unit of all the numbers here."""
    squares = torch.linalg.vector_norm(examples, dim=-1, keepdim=True).square()
    size: Tensor = squares.mean(-2, keepdim=True).clamp_min(TINY)  # All examples may be zero.
    return size


@full_precision
def is_at_home(examples: Tensor, means: Tensor) -> Tensor:
    """Return whether classes seem to come from the domain of the training classes, ``[..., 1, 1]``.

    The features are centred on the training classes, so two classes of that domain have an inner product near 0. The
    classes of another domain all lie to one side, whatever their shots.

    Args:
        examples: ``[..., N, n]``.
        means: The class means, ``[..., P, n]``.
    """
    ways = means.shape[-2]
    of_all_pairs = means.sum(-2, keepdim=True).square().sum(-1, keepdim=True) - means.square().sum((-2, -1), True)
    return of_all_pairs <= FURTHEST_AT_HOME * ways * (ways - 1) * _size(examples)


@full_precision
def support_metric(examples: Tensor, own_means: Tensor, centre: Tensor, at_home: Tensor) -> SupportMetric:
    """Return the metric of a support set.

    Args:
        examples: ``[..., N, n]``.
        own_means: The mean of each example's class, ``[..., N, n]``.
        centre: The mean of the class means, ``[..., 1, n]``.
        at_home: 1 or 0, ``[..., 1, 1]``.
    """
    count, dim = examples.shape[-2:]
    within = WITHIN_AWAY + (WITHIN_AT_HOME - WITHIN_AWAY) * at_home
    # Beyond half as many examples as features, further ones would shrink all directions alike.
    weight = min(1, dim / (2 * count)) / _size(examples)
    rows = (weight * within).sqrt() * (examples - own_means) + (weight * BETWEEN).sqrt() * (own_means - centre)

    identity = torch.eye(min(count, dim), dtype=rows.dtype, device=rows.device)
    gram = inner_products(rows, rows) if count <= dim else inner_products(rows.mT, rows.mT)
    # The matrix is positive definite, so the check for errors, which would wait for a GPU, is left out.
    inverse = torch.linalg.inv_ex(identity + gram).inverse
    if count <= dim:
        return SupportMetric(rows, SHRINKING * inverse @ rows)
    return SupportMetric(gram, SHRINKING * inverse)  # The same M, from the smaller matrix DᵀD.
