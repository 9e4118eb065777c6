"""Shrinking the directions in which features vary most."""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY
from hypmetric.geometry.products import inner_products


def fit_whitening(*spreads: tuple[Tensor, float]) -> Tensor:
    """The inverse root of ``I + Σ w/(1 - w) · C/mean(eig C)``, over covariances ``C`` with strengths ``w``.

    Args:
        spreads: For each covariance, the deviations ``[N, n]`` that it comes from, and its strength.

    Returns:
        The symmetric matrix ``[n, n]``. With fewer deviations than features it is ``I - FᵀF``, and only the factor
        ``F [N, n]`` is found and returned.
    """
    dim, scaled = spreads[0][0].shape[1], []
    for deviations, strength in spreads:
        total = deviations.square().sum().clamp_min(TINY)  # One image a class has no spread at all.
        scaled.append(deviations * (strength / (1 - strength) * dim / total).sqrt())
    rows = torch.cat(scaled)
    few = len(rows) < dim
    values, vectors = torch.linalg.eigh((rows @ rows.mT if few else rows.mT @ rows).cpu().double())
    roots = (1 + values.clamp_min(0)).sqrt()  # Rounding leaves some values below 0.
    if few:
        return torch.mm((vectors * (roots * (1 + roots)).rsqrt()).mT.to(rows), rows)
    return torch.mm((vectors / roots).to(rows), vectors.mT.to(rows))


def whitened(x: Tensor, whitening: Tensor) -> Tensor:
    """Features ``[..., n]`` under either form of ``fit_whitening``'s result."""
    product = inner_products(x, whitening)
    return product if len(whitening) == x.shape[-1] else x - product @ whitening
