"""Telling which unlabelled photos are like the examples, by who is whose neighbour.

Two photos are linked if each is among the other's nearest. An out-of-distribution photo has a nearest class too, but
others of its kind are nearer still, so it gets no link. Only ranks of distances count, so no scale has to be known.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hypmetric.heads.base import members_of_each_class
from hypmetric.predictor.settings import Graph

LOOSE_END = 1e-3  # A walk also ends by a link of this strength, so that it does not leave a photo that has no other.


class Reach(NamedTuple):
    """How ``U`` unlabelled photos are connected to the examples of ``P`` classes."""

    chances: Tensor  # [U, P], that a random walk along the links meets an example of that class before it ends.
    belonging: float  # From 0 if the pool has no photo like an example, to about 0.8 if it has every class.


class Neighbours:
    """The links among the photos of a pool, ``[U, n]``."""

    def __init__(self, pool: Tensor, settings: Graph) -> None:
        self.pool, self.settings = pool, settings
        distances = torch.cdist(pool, pool).fill_diagonal_(torch.inf)
        self._nearest = distances.topk(min(settings.neighbours, len(pool) - 1), largest=False).values  # Ascending.
        self._links = self._links_to(distances)

    def _links_to(self, distances: Tensor) -> Tensor:
        """Turn the distances of some photos to the pool's, ``[N, U]``, into the strengths of their links."""
        nearest = distances.topk(self._nearest.shape[1], largest=False)
        rank_here = torch.arange(nearest.indices.shape[1])
        rank_there = (self._nearest[nearest.indices] < nearest.values[..., None]).sum(-1)
        strengths = (-rank_there.maximum(rank_here) / self.settings.rank_decay).exp().to(distances)
        is_mutual = rank_there < self.settings.neighbours
        return torch.zeros_like(distances).scatter_(1, nearest.indices, strengths * is_mutual)

    def reach(self, examples: Tensor, labels: Tensor) -> Reach:
        """Connect the pool to examples ``[N, n]`` with class numbers ``[N]``."""
        rows = torch.cat([members[: self.settings.most_examples] for members in members_of_each_class(labels)])
        members = one_hot(labels[rows]).to(examples)
        to_classes = self._links_to(torch.cdist(examples[rows], self.pool)).mT @ members  # [U, P]
        within_pool = self._links.sum(1)

        # A photo's chance is the mean of its neighbours' chances, less what ends on the way. That is a linear system.
        stopping = self.settings.stopping * len(rows) / (len(rows) + len(self.pool))
        leaving = (within_pool + to_classes.sum(1)) * (1 + stopping) + LOOSE_END
        chances = torch.linalg.solve(leaving.diag() - self._links, to_classes).clamp_min(0)  # Against rounding.

        # If the pool has an example's class, the example is as well linked as the pool's own photos are.
        linked = to_classes.sum(0) / members.sum(0) / within_pool.mean()
        return Reach(chances, float(linked.clamp(max=1).mean()))  # One class cannot make up for another's absence.
