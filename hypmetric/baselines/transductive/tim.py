"""TIM, in the form that its paper calls TIM-GD.

Boudiaf et al. (2020), "Transductive Information Maximization for Few-Shot Learning", https://arxiv.org/abs/2008.11297

Adam moves the prototypes so that they fit the support, and so that the queries' labels carry much information: each
query should be sure of its class, and all classes should be used equally. Uneven classes break that assumption.

The gradient and Adam's step are written out, since autograd and an optimiser would take most of the time.
"""

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY
from hypmetric.heads.chunks import chunk_size
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import TransductiveHead

DECAY, SQUARES_DECAY, EPSILON = 0.9, 0.999, 1e-8  # Adam's usual constants.


class TIM(TransductiveHead):
    """Prototypes that minimise ``support_weight·CE - marginal_weight·H(Y) + conditional_weight·H(Y|X)``.

    Args:
        sharpness: The logits are ``-sharpness / 2`` times the squared distance. It is the paper's ``τ``.
        support_weight: The weight of the support's cross-entropy, which is the paper's ``λ``.
        marginal_weight: The weight of the entropy of the queries' mean prediction.
        conditional_weight: The weight of the mean entropy of each query's prediction, which is the paper's ``α``.
        steps: The number of Adam's steps.
        rate: Its learning rate.
    """

    def __init__(
        self,
        sharpness: float = 15.0,
        support_weight: float = 0.1,
        marginal_weight: float = 1.0,
        conditional_weight: float = 0.1,
        steps: int = 1000,
        rate: float = 1e-4,
    ) -> None:
        super().__init__()
        self.sharpness, self.steps, self.rate = sharpness, steps, rate
        self.support_weight, self.marginal_weight = support_weight, marginal_weight
        self.conditional_weight = conditional_weight

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        examples, asked = (points.reshape(-1, *points.shape[-2:]) for points in (support.examples, queries))
        # Every step reads all the features twice, so only as many episodes go together as stay in the cache.
        together = max(chunk_size(queries) // (examples[0].numel() + asked[0].numel()), 1)
        chunks = zip(examples.split(together), asked.split(together), strict=True)
        prototypes = torch.cat([self._fitted_prototypes(support._replace(examples=x), q) for x, q in chunks])
        return self._logits(prototypes, asked).mT.reshape(*queries.shape[:-1], -1)

    def negentropy_slope(self, probabilities: Tensor) -> Tensor:
        """Return the derivative of minus the entropy by each probability, up to a constant that a softmax ignores."""
        return probabilities.log()

    def _logits(self, prototypes: Tensor, points: Tensor) -> Tensor:
        """Return ``[E, P, N]`` for ``[E, P, n]`` and ``[E, N, n]``, without the term that all classes share."""
        squared_norms = torch.linalg.vector_norm(prototypes, dim=-1, keepdim=True).square()
        return torch.baddbmm(squared_norms, prototypes, points.mT, beta=-self.sharpness / 2, alpha=self.sharpness)

    def _logit_gradient(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss's gradient by logits ``[E, P, N + Q]``, given the support's one-hot labels ``[P, N]``."""
        # The floor keeps logarithms finite, and keeps out the subnormal numbers on which processors are slow.
        gradient = logits.softmax(-2).clamp_min_(TINY)
        of_support, of_queries = gradient.tensor_split([labels.shape[1]], -1)  # These views are overwritten below.
        of_support.sub_(labels).mul_(self.support_weight / labels.shape[1])
        count = of_queries.shape[-1]
        marginal = self.negentropy_slope(of_queries.mean(-1, keepdim=True)).mul_(self.marginal_weight / count)
        slopes = marginal.sub(self.negentropy_slope(of_queries), alpha=self.conditional_weight / count)
        of_queries.mul_(slopes.sub_((slopes * of_queries).sum(-2, keepdim=True)))  # The chain rule through the softmax.
        return gradient

    @torch.no_grad()
    def _fitted_prototypes(self, support: SupportSet, queries: Tensor) -> Tensor:
        """Run Adam from the class means: examples ``[E, N, n]`` and queries ``[E, Q, n]`` → ``[E, P, n]``."""
        labels, prototypes = support.members, support.means()
        points = torch.cat([support.examples, queries], 1)
        gradient, momentum, squares = (torch.zeros_like(prototypes) for _ in range(3))
        for step in range(1, self.steps + 1):
            by_logits = self._logit_gradient(self._logits(prototypes, points), labels).mul_(self.sharpness)
            # A logit's gradient by its prototype is sharpness · (point - prototype).
            torch.bmm(by_logits, points, out=gradient).addcmul_(by_logits.sum(-1, keepdim=True), prototypes, value=-1)
            momentum.lerp_(gradient, 1 - DECAY)
            squares.lerp_(gradient.square_(), 1 - SQUARES_DECAY)
            correction = (1 - SQUARES_DECAY**step) ** 0.5
            spread = torch.sqrt(squares, out=gradient).add_(EPSILON * correction)
            prototypes.addcdiv_(momentum, spread, value=-self.rate * correction / (1 - DECAY**step))
        return prototypes
