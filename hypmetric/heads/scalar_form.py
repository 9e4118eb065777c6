"""``|Mx|²``, ``|My|²`` and ``|Mx - My|²`` for every pair, with no ``M`` and no ``[Q, P, n]`` tensor.

For ``M = I + A Bᵀ``, write ``u = Bᵀx``, ``v = Bᵀy``, ``G = AᵀA``, ``U = 2Aᵀx + Gu`` and ``V = 2Aᵀy + Gv``. Then

    |Mx|²      = |x|²     + u·U
    |My|²      = |y|²     + v·V
    |Mx - My|² = |x - y|² + (u - v)·(U - V)

Each of those vectors has only ``k`` entries. Below they are laid out as ``[..., Q, k, P]``.
"""

from functools import reduce

import torch
from torch import Tensor

from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import pairwise_squares
from hypmetric.heads.generators import Terms


def own_terms(point: Tensor, factors: Terms) -> Terms:
    """The products that involve one point only: each factor times its own point ``[..., N, k]``, and ``G``."""
    # A row times the matrix, since MKL takes six times as long over the matrix times a column.
    terms = {f"{name}_own": (point[..., None, :] @ factor.mT)[..., 0, :] for name, factor in factors.items()}
    return terms | ({"gram": factors["a"] @ factors["a"].mT} if "a" in factors else {})


def _times_points(name: str, queries: Terms, prototypes: Terms) -> tuple[Tensor, Tensor]:
    """``Fᵀx`` and ``Fᵀy`` for the factor ``F`` of this name, whichever side or sides give it."""
    on_x, on_y = [], []
    if name in queries:
        factor = queries[name]
        on_x.append(queries[f"{name}_own"][..., None])
        on_y.append(inner_products(factor.flatten(-3, -2), prototypes["point"]).unflatten(-2, factor.shape[-3:-1]))
    if name in prototypes:
        factor = prototypes[name]
        on_x.append(
            inner_products(queries["point"], factor.flatten(-3, -2)).unflatten(-1, factor.shape[-3:-1]).mT.contiguous()
        )
        on_y.append(prototypes[f"{name}_own"].mT[..., None, :, :].contiguous())
    return reduce(torch.add, on_x), reduce(torch.add, on_y)


def _times_gram(u: Tensor, v: Tensor, queries: Terms, prototypes: Terms) -> tuple[Tensor, Tensor]:
    """``Gu`` and ``Gv``."""
    if "a" not in prototypes:  # The usual case: one G for each query.
        return queries["gram"] @ u, queries["gram"] @ v
    gram = prototypes["gram"][..., None, :, :, :]
    if "a" in queries:
        cross = torch.einsum("...qin,...pjn->...qpij", queries["a"], prototypes["a"])
        gram = gram + queries["gram"][..., None, :, :] + cross + cross.mT
    return torch.einsum("...pij,...jp->...ip", gram, u), torch.einsum("...pij,...jp->...ip", gram, v)


def projected_squares(queries: Terms, prototypes: Terms, residual: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The three squares, each broadcasting to ``[..., Q, P]``. Without ``residual``, ``M = A Bᵀ``."""
    xx, yy, gap = pairwise_squares(queries["point"], prototypes["point"])
    if "a" not in queries and "a" not in prototypes:
        return xx, yy, gap
    u, v = _times_points("b", queries, prototypes)
    big_u, big_v = _times_gram(u, v, queries, prototypes)
    if residual:
        ax, ay = _times_points("a", queries, prototypes)
        big_u, big_v = big_u.add(ax, alpha=2), big_v.add(ay, alpha=2)
    squares = [(u * big_u).sum(-2), (v * big_v).sum(-2), ((u - v) * (big_u - big_v)).sum(-2)]
    if residual:
        squares = [extra + base for extra, base in zip(squares, (xx, yy, gap), strict=True)]
    return (squares[0], squares[1], torch.where(gap <= 0, 0, squares[2]))  # Equal points stay equal under any M.
