"""Prototypes as weighted means of an episode's own points, which is all that soft k-means and PT-MAP ever make.

Such a prototype is stored as its weights, and its distances come from the points' inner products. A step then costs
the same however wide the features are. Classes come before queries in these tensors, because PyTorch's softmax is
several times faster when the short dimension is not the last.
"""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY
from hypmetric.heads.support_set import SupportSet


class Mixtures:
    """The ``P`` class means and ``Q`` queries of episodes, over which a prototype has weights ``[..., P, P + Q]``.

    Args:
        support: The labelled examples.
        queries: The unlabelled ones, ``[..., Q, n]``.

    Attributes:
        class_means: The weights that make each prototype the mean of its class's support examples.
    """

    def __init__(self, support: SupportSet, queries: Tensor) -> None:
        self.ways, self.shots = len(support.members), support.shots
        points = torch.cat([support.means(), queries], -2)
        self.products = points @ points.mT
        identity = torch.eye(self.ways, points.shape[-2], dtype=points.dtype, device=points.device)
        self.class_means = identity.expand(*points.shape[:-2], -1, -1)

    def means_with(self, assignments: Tensor) -> Tensor:
        """Return the weights of each class's mean over its support and its shares ``[..., P, Q]`` of the queries."""
        counts = torch.cat([self.shots * self.class_means[..., : self.ways], assignments], -1)
        return counts / counts.sum(-1, keepdim=True)

    def closeness(self, weights: Tensor, normalize: bool = False) -> Tensor:
        """Return minus the squared distances ``[..., P, Q]``, without the terms that all classes share.

        With ``normalize``, each prototype is first brought to norm 1.
        """
        with_points = weights @ self.products
        squared_norms = (with_points * weights).sum(-1, keepdim=True)
        if normalize:  # The floor is for a prototype at the origin, whose squared norm may even round to below 0.
            return 2 * with_points[..., self.ways :] * squared_norms.clamp_min(TINY).rsqrt()
        return 2 * with_points[..., self.ways :] - squared_norms
