"""``|Mx|²``, ``|My|²`` and ``|Mx - My|²`` for every pair, with no ``M`` and no ``[Q, P, n]`` tensor.

For ``M = I + A Bᵀ``, write ``u = Bᵀx``, ``v = Bᵀy``, ``G = AᵀA``, ``U = 2Aᵀx + Gu`` and ``V = 2Aᵀy + Gv``. Then

    |Mx|²      = |x|²     + u·U
    |My|²      = |y|²     + v·V
    |Mx - My|² = |x - y|² + (u - v)·(U - V)

Each of those vectors has only ``k`` entries. Below they are laid out as ``[..., Q, k, P]``.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import pairwise_squares


class Terms(NamedTuple):
    """All that depends on one point alone, for ``N`` queries or prototypes. What a side does not give is ``None``."""

    point: Tensor  # [..., N, n], x or y
    a: Tensor | None  # [..., N, k, n], its part of Aᵀ
    b: Tensor | None  # [..., N, k, n], its part of Bᵀ
    a_own: Tensor | None  # [..., N, k], that part of Aᵀ times the point itself
    b_own: Tensor | None  # [..., N, k], likewise
    gram: Tensor | None  # [..., N, k, k], its part of G
    curvature: Tensor | None  # [..., N, width], f₁(x̂) or f₂(ŷ)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Terms":
        """Apply a function to each of the terms, such as one that picks some of the points."""
        return Terms._make(None if term is None else function(term) for term in self)

    def sliced(self, start: int, count: int) -> "Terms":
        """Return ``count`` entries along the first dimension, from ``start`` on."""
        return self if count >= len(self.point) else self.map(lambda term: term[start : start + count])


def terms_of(point: Tensor, a: Tensor | None, b: Tensor | None, curvature: Tensor | None) -> Terms:
    """Add to the generators' outputs those products that need no second point."""
    # A row times the matrix, since MKL takes six times as long over the matrix times a column.
    a_own, b_own = (None if factor is None else (point[..., None, :] @ factor.mT)[..., 0, :] for factor in (a, b))
    return Terms(point, a, b, a_own, b_own, None if a is None else a @ a.mT, curvature)


class _Side(NamedTuple):
    """One side's points, its part of one factor ``F``, and the product of the two."""

    point: Tensor
    factor: Tensor | None
    own: Tensor | None


def _times_points(x: _Side, y: _Side) -> tuple[Tensor, Tensor]:
    """Return ``Fᵀx`` and ``Fᵀy``, whichever side or sides give ``F``."""
    on_x, on_y = [], []
    if x.factor is not None and x.own is not None:
        on_x.append(x.own[..., None])
        on_y.append(inner_products(x.factor.flatten(-3, -2), y.point).unflatten(-2, x.factor.shape[-3:-1]))
    if y.factor is not None and y.own is not None:
        across = inner_products(x.point, y.factor.flatten(-3, -2)).unflatten(-1, y.factor.shape[-3:-1])
        on_x.append(across.mT.contiguous())
        on_y.append(y.own.mT[..., None, :, :].contiguous())
    return reduce(torch.add, on_x), reduce(torch.add, on_y)


def _times_gram(u: Tensor, v: Tensor, x: Terms, y: Terms) -> tuple[Tensor, Tensor]:
    """Return ``Gu`` and ``Gv``."""
    if y.gram is None:  # The usual case: one G for each query.
        assert x.gram is not None
        return x.gram @ u, x.gram @ v
    gram = y.gram[..., None, :, :, :]
    if x.gram is not None:
        cross = torch.einsum("...qin,...pjn->...qpij", x.a, y.a)
        gram = gram + x.gram[..., None, :, :] + cross + cross.mT
    return torch.einsum("...pij,...jp->...ip", gram, u), torch.einsum("...pij,...jp->...ip", gram, v)


def projected_squares(x: Terms, y: Terms, residual: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three squares for queries ``x`` and prototypes ``y``, each broadcasting to ``[..., Q, P]``.

    Without ``residual``, ``M = A Bᵀ``.
    """
    xx, yy, gap = pairwise_squares(x.point, y.point)
    if x.a is None and y.a is None:
        return xx, yy, gap
    u, v = _times_points(_Side(x.point, x.b, x.b_own), _Side(y.point, y.b, y.b_own))
    big_u, big_v = _times_gram(u, v, x, y)
    if residual:
        ax, ay = _times_points(_Side(x.point, x.a, x.a_own), _Side(y.point, y.a, y.a_own))
        big_u, big_v = big_u.add(ax, alpha=2), big_v.add(ay, alpha=2)
    squares = [(u * big_u).sum(-2), (v * big_v).sum(-2), ((u - v) * (big_u - big_v)).sum(-2)]
    if residual:
        squares = [extra + base for extra, base in zip(squares, (xx, yy, gap), strict=True)]
    return (squares[0], squares[1], torch.where(gap <= 0, 0, squares[2]))  # Equal points stay equal under any M.
