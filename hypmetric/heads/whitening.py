"""Shrinking the directions in which features vary most."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY
from hypmetric.geometry.products import inner_products


def odds(strength: float) -> float:
    """Return how much a covariance weighs beside the identity, at a strength from 0 to below 1."""
    return strength / (1 - strength)


def standardised(deviations: Tensor) -> Tensor:
    """Scale deviations ``D [N, n]`` so that the mean eigenvalue of ``DᵀD`` is 1."""
    total = deviations.square().sum().clamp_min(TINY)  # One image a class has no spread at all.
    return deviations * (deviations.shape[1] / total).sqrt()


def _eigen(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors.

    float32 takes half the time of float64, so it is tried first. It often fails where many eigenvalues are 0, as they
    are if some features never vary.
    """
    with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        values, vectors = torch.linalg.eigh(symmetric)
        if vectors.isfinite().all() and values.isfinite().all():
            return values, vectors
    values, vectors = torch.linalg.eigh(symmetric.double())
    return values, vectors


class Spectrum:
    """The eigendecomposition of a covariance ``DᵀD``, from deviations ``D [N, n]``. One serves every strength.

    With fewer deviations than features it comes from the smaller matrix ``DDᵀ``.
    """

    def __init__(self, deviations: Tensor) -> None:
        self.few = len(deviations) < deviations.shape[1]
        rows = deviations if self.few else deviations.mT
        values, vectors = _eigen(inner_products(rows, rows).cpu())  # Not every device has it.
        self.values = values.clamp_min(0).to(rows)[:, None]  # Rounding leaves some below 0.
        vectors = vectors.mT.to(rows)
        self.directions = inner_products(vectors, deviations.mT) if self.few else vectors  # One in each row.

    def whitening(self, weight: float) -> Tensor:
        """Return the inverse root of ``I + weight·DᵀD``, ``[n, n]``.

        With few deviations it is ``I - FᵀF``, and only the factor ``F [N, n]`` is returned.
        """
        roots: Tensor = (1 + weight * self.values).sqrt()
        if self.few:
            return self.directions * (roots * (1 + roots)).rsqrt() * math.sqrt(weight)
        return inner_products((self.directions / roots).mT, self.directions.mT)


def whitened(x: Tensor, whitening: Tensor) -> Tensor:
    """Whiten features ``[..., n]`` by either form of ``Spectrum.whitening``."""
    product = inner_products(x, whitening)
    return product if len(whitening) == x.shape[-1] else x - inner_products(product, whitening.mT)
