"""PT-MAP.

Hu, Gripon and Pateux (2021), "Leveraging the Feature Distribution in Transfer-based Few-Shot Learning",
https://arxiv.org/abs/2006.03806

It is soft k-means in which every class gets an equal share of the queries, by Sinkhorn's algorithm for optimal
transport, and in which the prototypes move only a part of the way at each step. Uneven classes break its assumption.

The paper's power transform is the ``power`` of the feature preparation, which all heads share. Sinkhorn's algorithm
runs for a fixed number of rounds, and goes on at each step from where the last step left it.
"""

import torch
from torch import Tensor

from hypmetric.baselines.transductive.mixtures import Mixtures
from hypmetric.geometry.numerics import TINY, norm
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import TransductiveHead


class PTMAP(TransductiveHead):
    """Class means that are refined with an even division of the queries.

    Args:
        sharpness: The factor on squared distances, which is the paper's ``λ``.
        rate: The share of the way that a prototype moves at each step, which is the paper's ``α``.
        steps: The number of such moves.
        centre: Whether the support and the queries are each centred on their own mean, and then normalised.
        rounds: The number of Sinkhorn's rounds at each step.
    """

    def __init__(
        self, sharpness: float = 10.0, rate: float = 0.2, steps: int = 20, centre: bool = True, rounds: int = 30
    ) -> None:
        super().__init__()
        self.sharpness, self.rate, self.steps, self.centre, self.rounds = sharpness, rate, steps, centre, rounds

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        if self.centre:
            queries, support = _centred(queries), support._replace(examples=_centred(support.examples))
        episode = Mixtures(support, queries)
        prototypes = episode.class_means
        offsets = torch.zeros_like(prototypes[..., :1])
        for step in range(self.steps + 1):
            logits = self.sharpness * episode.closeness(prototypes)
            offsets = offsets + _evening_offsets(logits + offsets, self.rounds)
            logits = logits + offsets
            if step < self.steps:
                prototypes = prototypes.lerp(episode.means_with(logits.softmax(-2)), self.rate)
        return logits.mT


def _centred(points: Tensor) -> Tensor:
    """Centre points ``[..., N, n]`` on their mean, and bring them to norm 1."""
    centred = points - points.mean(-2, keepdim=True)
    return centred / norm(centred)


def _evening_offsets(logits: Tensor, rounds: int) -> Tensor:
    """Return what to add to each class's logits, ``[..., P, 1]``, so that their softmax ``[..., P, Q]`` is even.

    Sinkhorn's algorithm scales the queries to a total of 1 and the classes to a total of ``Q / P``, in turn.
    """
    ways, count = logits.shape[-2:]
    kernel = logits.softmax(-2).clamp_min(TINY)  # A class that no query is near must still have a total to divide by.
    class_scales = torch.ones_like(kernel[..., :1])
    for _ in range(rounds):
        query_totals = (kernel * class_scales).sum(-2, keepdim=True)
        class_scales = (count / ways) / (kernel / query_totals).sum(-1, keepdim=True)
    return class_scales.log()
