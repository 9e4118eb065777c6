"""LaplacianShot.

Ziko, Dolz, Granger and Ben Ayed (2020), "Laplacian Regularized Few-Shot Learning", https://arxiv.org/abs/2006.15486

A query should go to a near prototype, and to the same class as its nearest neighbours among the queries. Each step
adds the neighbours' present votes to its logits. The prototypes are rectified once, as in BD-CSPN, and then stay put.

It takes a fixed number of steps, where the paper stops at convergence. The rectification uses BD-CSPN's weights, which
sum to 1 in each class. The authors' code takes that softmax over the classes, which shortens the prototypes.

The defaults are our own. The authors' code has 2 neighbours, a smoothing of 1 and a ``rectifying`` of 10.
"""

import torch
from torch import Tensor

from hypmetric.baselines.transductive.bd_cspn import rectified_prototypes, shifted
from hypmetric.geometry.numerics import norm
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import TransductiveHead


class LaplacianShot(TransductiveHead):
    """The squared distance to rectified prototypes, smoothed over a graph of the queries.

    Args:
        smoothing: The weight of a neighbour's vote, which is the paper's ``λ``.
        neighbours: The number of other queries that vote on each.
        steps: The number of times that they vote.
        shift: Whether the queries are shifted to the support's mean.
        sharpness: The factor on squared distances. The paper has none, which is a factor of 1.
        adopted: The most queries that a prototype is rectified with, as in BD-CSPN. The paper sets no limit.
        rectifying: The factor on the cosines that weigh those queries, which is BD-CSPN's ``sharpness``.
    """

    def __init__(
        self,
        smoothing: float = 0.7,
        neighbours: int = 3,
        steps: int = 20,
        shift: bool = True,
        sharpness: float = 1.0,
        adopted: int | None = None,
        rectifying: float = 1.0,
    ) -> None:
        super().__init__()
        self.smoothing, self.neighbours, self.steps = smoothing, neighbours, steps
        self.shift, self.sharpness = shift, sharpness
        self.adopted, self.rectifying = adopted, rectifying

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        queries = shifted(queries, support) if self.shift else queries
        prototypes = rectified_prototypes(queries, support, sharpness=self.rectifying, adopted=self.adopted)
        # These are minus the squared distances [..., P, Q], without the term |query|² that all classes share.
        closeness = self.sharpness * (2 * prototypes @ queries.mT - norm(prototypes).square())
        votes = self.smoothing * _neighbour_graph(queries, self.neighbours).mT
        logits = closeness
        for _ in range(self.steps):
            logits = closeness + logits.softmax(-2) @ votes
        return logits.mT


def _neighbour_graph(queries: Tensor, count: int) -> Tensor:
    """Return ``[..., Q, Q]``, in which each query's row has a 1 for its ``count`` nearest others, and else 0."""
    products = queries.detach() @ queries.detach().mT
    closeness = 2 * products - products.diagonal(dim1=-2, dim2=-1)[..., None, :]
    closeness.diagonal(dim1=-2, dim2=-1).fill_(-torch.inf)
    nearest = closeness.topk(min(count, queries.shape[-2] - 1), sorted=False).indices
    return torch.zeros_like(closeness).scatter_(-1, nearest, 1.0)
