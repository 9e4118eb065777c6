"""Distances and midpoints of ``exp₀(x)``, computed from the tangent vectors ``x`` themselves.

Nothing is measured from a point near the boundary, so these hold at any norm. With ``a = |x|``, ``b = |y|``,
``θ`` the angle between them and ``s = √c``, the law of cosines reads

    sinh²(s·d/2) = sinh²(s(a - b)) + sinh(2sa) · sinh(2sb) · sin²(θ/2)
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hypmetric.geometry.numerics import (
    TINY,
    Curvature,
    full_precision,
    norm,
    require_positive,
    root,
    safe_log,
    safe_sqrt,
)
from hypmetric.geometry.products import eager_on_cpu, inner_products

INSIDE = 0.99  # Up to this share of the ball's radius, float32 keeps five digits of 1 - c|x̂|².


def _damped_sinh(z: Tensor) -> Tensor:
    """``sinh(z) / (z·eᶻ)`` for ``z ≥ 0``, which lies in (0, 1] where ``sinh`` itself would overflow."""
    z = z.clamp_min(1e-17)  # Below this the value is 1 to the last digit, and at 0 it would be 0/0.
    tanh = z.tanh()
    return tanh / (z * (1 + tanh))


def _law_of_cosines(a: Tensor, b: Tensor, across: Tensor, c: Curvature) -> Tensor:
    """The distance from the two norms and ``across = 4ab·sin²(θ/2)``. Both terms are kept as logarithms."""
    s = root(c, a, generated=True)
    along = s * (a - b).abs()
    radial = 2 * along + safe_log(((a - b) * _damped_sinh(along)).square())
    angular = 2 * s * (a + b) + safe_log(_damped_sinh(2 * s * a) * _damped_sinh(2 * s * b) * across)
    log_sinh = s.log() + (torch.maximum(radial, angular) + softplus(-(radial - angular).abs())) / 2
    modest = log_sinh.clamp(max=20)  # Past here exp would head for overflow, and asinh(eˣ) grows just as x.
    return 2 / s * (modest.exp().asinh() + (log_sinh - modest).relu())


def _in_the_ball(xx: Tensor, yy: Tensor, gap: Tensor, c: Curvature) -> Tensor | None:
    """The usual ``cosh(s·d) = 1 + 2c|x̂ - ŷ|² / ((1 - c|x̂|²)(1 - c|ŷ|²))``, which takes fewer steps.

    It is ``None`` if a point is at the origin, near the boundary or on its partner, where the formula fails.
    """
    s, a, b = root(c, gap, generated=True), xx.sqrt(), yy.sqrt()
    radius_x, radius_y = (s * a).tanh(), (s * b).tanh()  # As shares of the ball's.
    if not (_within(radius_x, TINY**0.5, INSIDE) and _within(radius_y, TINY**0.5, INSIDE)):
        return None
    across = gap - (a - b).square()
    apart = (radius_x - radius_y).square() + (radius_x / a) * (radius_y / b) * across  # c|x̂ - ŷ|²
    if not _within(apart, TINY, math.inf):
        return None
    excess = 2 * apart / ((1 - radius_x.square()) * (1 - radius_y.square()))
    return (excess + (excess * (excess + 2)).sqrt()).log1p() / s  # acosh(1 + excess), exact near 0 too.


def _within(values: Tensor, low: float, high: float) -> bool:
    least, most = values.detach().aminmax()
    return low < float(least) and float(most) < high


@full_precision
def distance_from_squares(xx: Tensor, yy: Tensor, gap: Tensor, c: Curvature) -> Tensor:
    """The distance from ``|x|²``, ``|y|²`` and ``|x - y|²``. All four broadcast together."""
    if eager_on_cpu(gap) and gap.numel() and (distances := _in_the_ball(xx, yy, gap, c)) is not None:
        return distances
    a, b = safe_sqrt(xx), safe_sqrt(yy)
    return torch.where(gap <= 0, 0, _law_of_cosines(a, b, gap - (a - b).square(), c))


@full_precision
def tangent_distance(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """``distance(expmap0(x), expmap0(y))``: ``[..., n]`` twice → ``[...]``."""
    require_positive(c)
    a, b = norm(x), norm(y)
    across = a * b * (x / a - y / b).square().sum(-1, keepdim=True)
    return _law_of_cosines(a[..., 0], b[..., 0], across[..., 0], c)


def _squares(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    xx = torch.linalg.vector_norm(x, dim=-1).square()[..., :, None]
    yy = torch.linalg.vector_norm(y, dim=-1).square()[..., None, :]
    return xx, yy, torch.sub(xx + yy, inner_products(x, y), alpha=2)


@full_precision
def pairwise_squares(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``[..., Q, n]``, ``[..., P, n]`` → ``|x|² [..., Q, 1]``, ``|y|² [..., 1, P]``, ``|x - y|² [..., Q, P]``.

    The last cancels for near points, so a CPU forms it in float64. GPUs and exported graphs stay in float32,
    as float64 is slow or absent there. What is left below the rounding is set to 0, which makes ``d(x, x)`` exactly 0.
    """
    if eager_on_cpu(x):  # Here it costs nothing to look first whether any pair is near.
        xx, yy, gap = _squares(x, y)
        if (gap > (xx + yy) / 20).all():
            return xx, yy, gap
    widens = x.device.type == "cpu" and not torch.compiler.is_compiling()
    xx, yy, gap = _squares(x.double(), y.double()) if widens else _squares(x, y)
    gap = torch.where(gap <= 64 * torch.finfo(gap.dtype).eps * (xx + yy), 0, gap)
    return xx.to(x.dtype), yy.to(x.dtype), gap.to(x.dtype)


def pairwise_tangent_distance(x: Tensor, y: Tensor, c: Curvature) -> Tensor:
    """``tangent_distance`` of all pairs: ``[..., Q, n]``, ``[..., P, n]`` → ``[..., Q, P]``, as is ``c``."""
    require_positive(c)
    return distance_from_squares(*pairwise_squares(x, y), c)


@full_precision
def midpoint_direction(x: Tensor, length: Tensor, c: Curvature) -> Tensor:
    """``V = Σ sinh(t)·x/|x|`` over ``s·exp(max t)``, with ``t = 2s|x|``, which points at the midpoint.

    ``x [..., S, n]`` and its norms ``[..., S, 1]`` → ``[..., 1, n]``.
    """
    t = 2 * root(c, x)[..., None, None] * length
    return (2 * _damped_sinh(t) * (t - t.amax(-2, keepdim=True).detach()).exp()).mT @ x


@full_precision
def tangent_midpoint(x: Tensor, c: Curvature) -> Tensor:
    """``logmap0(einstein_midpoint(expmap0(x)))``: ``[..., S, n]`` → ``[..., n]``, with ``c [...]``.

    With ``t = 2s|x|``, the Klein midpoint is ``V/T``, where ``V = Σ sinh(t)·x/|x|`` and ``T = Σ cosh(t)``. Its
    tangent norm is ``log(1 + 2|V| / (T - |V|)) / 4s``. The difference would round to 0 for a far point, so
    it is summed as ``Σ e⁻ᵗ + sinh(t)·(1 - cos θ)``, with ``θ`` the angle to ``V``.
    """
    s, length = root(c, x)[..., None, None], norm(x)
    t = 2 * s * length
    peak = t.amax(-2, keepdim=True).detach()
    total = midpoint_direction(x, length, c)
    size = norm(total)
    direction = total / size
    versine = torch.linalg.vector_norm(torch.addcdiv(-direction, x, length), dim=-1, keepdim=True).square() / 2
    # An angle within rounding is no angle: sinh(t) would blow it up past e⁻ᵗ.
    versine = torch.where(versine <= (8 * torch.finfo(x.dtype).eps) ** 2, 0, versine)
    off_axis = t + safe_log(t * _damped_sinh(t) * versine)
    log_difference = torch.cat([-t, off_axis], -2).logsumexp(-2, keepdim=True)
    log_ratio = math.log(2) + s.log() + size.log() + peak - log_difference
    return (direction * softplus(log_ratio, threshold=40) / (4 * s))[..., 0, :]
