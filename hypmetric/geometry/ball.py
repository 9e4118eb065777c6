"""Operations on points of the Poincaré ball, ``[..., n]``, with curvature ``[...]``.

In float32 a point whose tangent norm passes about ``5/√c`` is too near the boundary to be told apart from
its neighbours. ``tangent.py`` has forms without that limit.
"""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY, Curvature, full_precision, norm, root, tanh_ratio
from hypmetric.geometry.tangent import tangent_midpoint


def _edge(x: Tensor) -> float:
    """The largest ``√c·|x|`` we allow, so that ``1 - c|x|²`` keeps a third of its digits."""
    return float(1 - torch.finfo(x.dtype).eps ** (2 / 3))


def _room(x: Tensor, s: Tensor) -> Tensor:
    """``1 - c|x|²``, ``[..., 1]``. The floor is its value at the edge, for points given outside the ball."""
    return (1 - (s * x).square().sum(-1, keepdim=True)).clamp_min(1 - _edge(x) ** 2)


@full_precision
def project(x: Tensor, c: Curvature) -> Tensor:
    """Pull points on or past the boundary just inside it. Others stay as they are."""
    return x * (_edge(x) / (root(c, x)[..., None] * norm(x)).clamp_min(_edge(x)))


@full_precision
def mobius_add(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """``x ⊕ y``, written with ``x + y`` so that ``-x ⊕ x`` is exactly 0."""
    s = root(c, x)[..., None]
    spread = (s * (x + y)).square().sum(-1, keepdim=True)
    return project((spread * x + _room(x, s) * (x + y)) / (spread + _room(x, s) * _room(y, s)), c)


@full_precision
def expmap0(v: Tensor, c: Curvature) -> Tensor:
    """A tangent vector at the origin → the point that it leads to."""
    return project(v * tanh_ratio(root(c, v)[..., None] * norm(v)), c)


@full_precision
def logmap0(x: Tensor, c: Curvature) -> Tensor:
    """A point → the tangent vector at the origin that leads to it."""
    z = (root(c, x)[..., None] * norm(x)).clamp_min(TINY)  # artanh(z)/z is 1 long before z underflows.
    return x * (z.clamp(max=_edge(x)).atanh() / z)  # artanh is infinite at the boundary.


@full_precision
def expmap(x: Tensor, v: Tensor, c: Curvature) -> Tensor:
    """The tangent vector ``v`` at ``x`` → the point that it leads to."""
    return mobius_add(x, expmap0(v / _room(x, root(c, x)[..., None]), c), c)


@full_precision
def logmap(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """The tangent vector at ``x`` that leads to ``y``."""
    return _room(x, root(c, x)[..., None]) * logmap0(mobius_add(-x, y, c), c)


@full_precision
def mobius_matvec(matrix: Tensor, x: Tensor, c: Curvature) -> Tensor:
    """``M ⊗ x = exp₀(M log₀(x))``: ``[..., m, n]`` and ``[..., n]`` → ``[..., m]``."""
    return expmap0((matrix @ logmap0(x, c)[..., None])[..., 0], c)


@full_precision
def distance(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """The length of the geodesic between two points, ``[...]``. It tends to ``2|x - y|`` as ``c`` → 0."""
    s = root(c, x)[..., None]
    gap: Tensor = torch.linalg.vector_norm(x - y, dim=-1, keepdim=True)
    return (2 / s * torch.asinh(s * gap * (_room(x, s) * _room(y, s)).rsqrt()))[..., 0]


@full_precision
def einstein_midpoint(points: Tensor, c: Curvature) -> Tensor:
    """The Lorentz-weighted mean in the Klein model: ``[..., S, n]`` → ``[..., n]``."""
    return expmap0(tangent_midpoint(logmap0(points, c[..., None] if isinstance(c, Tensor) else c), c), c)
