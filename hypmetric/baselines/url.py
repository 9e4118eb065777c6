"""The pre-classifier alignment of URL.

Li, Liu and Bilen (2021), "Universal Representation Learning from Multiple Domains for Few-shot Classification",
https://arxiv.org/abs/2103.13841

Each episode trains a linear map of the features, from the identity, so that its support examples come near to their own
class's mean by the cosine. The queries then pass that map too. The paper's distilled encoder has no part here.

The authors take Adadelta's steps on the ``n × n`` map. Those are plain gradient steps while the gradient's entries are
small, as they are on wide features. Here they always are plain, since the map then moves only within the span of the
support, and need never be formed.
"""

import torch
from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.numerics import norm
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import WholeSupportHead

LOGIT_SCALE = 10.0


class URLHead(WholeSupportHead):
    """The cosine to each class's mean, after a map that has taken ``steps`` steps of ``step_size``."""

    iterates = True

    def __init__(self, steps: int = 40, step_size: float = 0.1) -> None:
        super().__init__()
        require(steps >= 0 and step_size > 0, "steps must be 0 or more, and step_size above 0.")
        self.steps, self.step_size = steps, step_size

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        examples, moves = support.examples, self._moves(support)

        def mapped(points: Tensor) -> Tensor:
            return points + (points @ examples.mT) @ moves

        queries, means = mapped(queries), mapped(support.means())
        return LOGIT_SCALE * (queries / norm(queries)) @ (means / norm(means)).mT

    @torch.no_grad()
    def _moves(self, support: SupportSet) -> Tensor:
        """Train the map ``x + (x Xᵀ) V`` for the examples ``X [..., N, n]``, and return ``V [..., N, n]``."""
        examples = support.examples
        products, moves = examples @ examples.mT, torch.zeros_like(examples)
        for _ in range(self.steps):
            moves -= self.step_size * _gradient(support._replace(examples=examples + products @ moves))
        return moves


def _gradient(support: SupportSet) -> Tensor:
    """Return the gradient of the mean cross-entropy by the examples, ``[..., N, n]``, also through their means."""
    means, members = support.means(), support.members
    lengths, mean_lengths = norm(support.examples), norm(means)
    units, mean_units = support.examples / lengths, means / mean_lengths
    cosines = mean_units @ units.mT  # [..., P, N]
    by_cosines = ((LOGIT_SCALE * cosines).softmax(-2) - members) * (LOGIT_SCALE / members.shape[1])
    # A cosine's gradient by one vector is the other's direction less its part along the first, divided by the length.
    along = by_cosines * cosines
    by_examples = (by_cosines.mT @ mean_units - along.sum(-2)[..., None] * units) / lengths
    by_means = (by_cosines @ units - along.sum(-1, keepdim=True) * mean_units) / mean_lengths
    return by_examples + (members / support.shots).mT @ by_means
