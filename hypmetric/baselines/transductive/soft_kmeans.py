"""Soft k-means.

Ren et al. (2018), "Meta-Learning for Semi-Supervised Few-Shot Classification", https://arxiv.org/abs/1803.00676

Each query is shared among the classes by a softmax of its distances to their prototypes. Each prototype then moves to
the mean of its support examples and its shares of the queries.

The paper refines with a separate unlabelled set, and trains the encoder through one step. Here the queries are that
set. Frozen features cannot learn the scale that suits the softmax, so ``sharpness`` sets it. The paper has no
``normalize`` either, but it makes the method stronger on features of norm 1.
"""

from torch import Tensor

from hypmetric.baselines.transductive.mixtures import Mixtures
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import TransductiveHead


class SoftKMeans(TransductiveHead):
    """Class means that are refined with the queries.

    Args:
        sharpness: The factor on squared distances.
        steps: The number of refinements.
        normalize: Whether prototypes are brought to norm 1. A mean of many points is short, and would otherwise lie
            near to every query and draw still more of them.
    """

    def __init__(self, sharpness: float = 1.0, steps: int = 1, normalize: bool = False) -> None:
        super().__init__()
        self.sharpness, self.steps, self.normalize = sharpness, steps, normalize

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        episode = Mixtures(support, queries)
        logits = self.sharpness * episode.closeness(episode.class_means, self.normalize)
        for _ in range(self.steps):
            prototypes = episode.means_with(logits.softmax(-2))
            logits = self.sharpness * episode.closeness(prototypes, self.normalize)
        return logits.mT
