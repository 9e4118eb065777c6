"""OSLO, open-set likelihood optimisation.

Boudiaf et al. (2023), "Open-Set Likelihood Maximization for Few-Shot Learning", https://arxiv.org/abs/2301.08390

It is soft k-means in which each query also has an *inlierness*: how likely it is to be of any of the episode's classes.
A query moves the prototypes only that far, so those of unknown classes do little harm. As in the authors' code, the
episode is first centred on the mean of all its points, and normalised.
"""

import torch
from torch import Tensor

from hypmetric.baselines.transductive.mixtures import Mixtures
from hypmetric.errors import require
from hypmetric.geometry.numerics import norm
from hypmetric.heads.scores import Scores
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import TransductiveHead


class OSLO(TransductiveHead):
    """The cosine to class means that are refined with the queries that seem to be known.

    Args:
        steps: The number of refinements.
        inlier_softness: The divisor of a query's cosine in its inlierness, which the authors' code calls ``lambda_s``.
        class_softness: The divisor of the cosines in its shares of the classes, their ``lambda_z``.
        centre: Whether the episode is centred on its own mean.
    """

    def __init__(
        self, steps: int = 2, inlier_softness: float = 0.05, class_softness: float = 0.1, centre: bool = True
    ) -> None:
        super().__init__()
        require(steps >= 1, f"steps must be at least 1, not {steps}.")
        require(min(inlier_softness, class_softness) > 0, "inlier_softness and class_softness must be above 0.")
        self.steps, self.inlier_softness, self.class_softness = steps, inlier_softness, class_softness
        self.centre = centre

    def answer(self, queries: Tensor, support: SupportSet) -> Scores:
        points = torch.cat([support.examples, queries], -2)
        if self.centre:
            points = points - points.mean(-2, keepdim=True)
        examples, queries = (points / norm(points)).tensor_split([support.members.shape[1]], -2)
        episode = Mixtures(support._replace(examples=examples), queries)

        def cosines_to(prototypes: Tensor) -> Tensor:
            return episode.closeness(prototypes, normalize=True) / 2  # [..., P, Q]

        cosines = cosines_to(episode.class_means)
        shares = torch.full_like(cosines, 1 / episode.ways)
        for _ in range(self.steps):
            log_odds = (shares * cosines).sum(-2, keepdim=True) / self.inlier_softness
            inlierness = log_odds.sigmoid()
            shares = (inlierness * cosines / self.class_softness).softmax(-2)
            cosines = cosines_to(episode.means_with(inlierness * shares))
        # The log odds rank the queries as the inlierness does, and are never rounded to equal values.
        return Scores(cosines.mT / self.class_softness, unknown=-log_odds[..., 0, :])
