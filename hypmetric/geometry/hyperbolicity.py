"""Gromov's δ, which measures how far a set of points is from lying on a tree."""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY, full_precision
from hypmetric.geometry.spaces import Space

BLOCK = 2**21  # About how many elements the temporary tensor of the max-min product may have.


@full_precision
def delta_hyperbolicity(distances: Tensor) -> Tensor:
    """Return Gromov's δ of a distance matrix ``[N, N]``, with the first point as the base point.

    With the matrix ``A`` of Gromov products, δ is ``max(A ⊗ A - A)``, where ``⊗`` is the max-min product. Another base
    point changes it by at most a factor of two. The product is taken in blocks, so memory grows only as ``N²``.
    """
    products = (distances[:1] + distances[:, :1] - distances) / 2
    rows, delta = max(BLOCK // products.numel(), 1), products.new_zeros(())
    for start in range(0, len(products), rows):
        block = products[start : start + rows]
        # The product is symmetric, so only its upper half is computed.
        through = torch.minimum(block[:, None], products[start:]).amax(-1)
        delta = torch.maximum(delta, (through - block[:, start:]).max())
    return delta


@full_precision
def relative_delta(points: Tensor, sample: int = 500, repeats: int = 5, seed: int = 0) -> Tensor:
    """Return ``2δ / diameter`` of points ``[N, n]`` under the Euclidean distance, which runs from 0 (a tree) to 1.

    The result is ``[repeats]``, with one value for each random subset of ``sample`` points.
    """
    return relative_delta_in(Space(), points, sample, repeats, seed)


def relative_delta_in(space: Space, points: Tensor, sample: int = 500, repeats: int = 5, seed: int = 0) -> Tensor:
    """Return what ``relative_delta`` does, under the distance of this ``space``."""
    generator, values = torch.Generator().manual_seed(seed), []
    for _ in range(repeats):
        subset = points[torch.randperm(len(points), generator=generator)[:sample]].double()
        distances = space.distances(subset, subset).to(points.dtype)
        # The floor gives 0 instead of 0/0 when all points are equal.
        values.append(2 * delta_hyperbolicity(distances) / distances.max().clamp_min(TINY))
    return torch.stack(values)
