"""Gromov's δ: how far a set of points is from lying on a tree."""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY, full_precision

BLOCK = 2**21  # Elements in the one temporary of the max-min product.


@full_precision
def delta_hyperbolicity(distances: Tensor) -> Tensor:
    """δ of a distance matrix ``[N, N]``, seen from its first point, in memory of the order of the matrix.

    With the Gromov products ``A``, it is ``max(A ⊗ A - A)`` under the max-min product. From any other base
    point it differs by at most a factor of two.
    """
    products = (distances[:1] + distances[:, :1] - distances) / 2
    rows, delta = max(BLOCK // products.numel(), 1), products.new_zeros(())
    for start in range(0, len(products), rows):
        block = products[start : start + rows]
        through = torch.minimum(block[:, None], products[start:]).amax(-1)  # Symmetric, so half is enough.
        delta = torch.maximum(delta, (through - block[:, start:]).max())
    return delta


@full_precision
def relative_delta(points: Tensor, sample: int = 500, repeats: int = 5, seed: int = 0) -> Tensor:
    """``2δ / diameter`` under the Euclidean distance, from 0 (a tree) to 1.

    ``points [N, n]`` → one value for each of ``repeats`` random subsets of ``sample`` points.
    """
    generator, values = torch.Generator().manual_seed(seed), []
    for _ in range(repeats):
        subset = points[torch.randperm(len(points), generator=generator)[:sample]].double()
        distances = torch.cdist(subset, subset).to(points.dtype)
        values.append(2 * delta_hyperbolicity(distances) / distances.max().clamp_min(TINY))  # Equal points: 0.
    return torch.stack(values)
