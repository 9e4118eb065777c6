"""Fine-tuning a cosine classifier on the support set, also known as Baseline++.

Chen, Liu, Kira, Wang and Huang (2019), "A Closer Look at Few-shot Classification", https://arxiv.org/abs/1904.04232

Each class has a weight vector, and its logit is the cosine to that vector. The vectors are trained on the support set
by cross-entropy, and the encoder stays frozen, as it does in the paper.

The paper starts from random vectors and draws batches of four. Here, as in easyfsl, they start as the class means and
each of Adam's steps sees the whole support set, so the answer does not depend on chance. The steps and the sharpness
are those of the authors' code. Adam and its step size are our choice, where they have SGD with momentum at 0.01.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hypmetric.baselines.nearest_prototype import CosineHead
from hypmetric.errors import require
from hypmetric.geometry.numerics import full_precision, norm
from hypmetric.heads.base import EPISODES_ONLY
from hypmetric.heads.scores import Scores
from hypmetric.heads.support_set import SupportSet


class FinetuneHead(CosineHead):
    """The cosine to each class's trained vector, times ``sharpness``. Adam takes ``steps`` steps of ``step_size``."""

    can = EPISODES_ONLY
    iterates = True

    def __init__(self, steps: int = 100, step_size: float = 1e-3, sharpness: float = 2.0) -> None:
        super().__init__()
        require(steps >= 0, f"steps must be 0 or more, not {steps}.")
        require(min(step_size, sharpness) > 0, "step_size and sharpness must be above 0.")
        self.steps, self.step_size, self.sharpness = steps, step_size, sharpness

    def summarize(self, support: Tensor) -> Tensor:
        return fine_tuned(*SupportSet.even(support.detach()), self.steps, self.step_size, self.sharpness)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return self.sharpness * super().compare(queries, classes)

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        weights = fine_tuned(*SupportSet.of_classes(classes), self.steps, self.step_size, self.sharpness)
        return Scores(self.compare(queries, weights))


@full_precision
def fine_tuned(examples: Tensor, members: Tensor, steps: int, step_size: float, sharpness: float) -> Tensor:
    """Return the trained weights ``[..., P, n]``, at norm 1, for the fields of a ``SupportSet``.

    Adam treats each number alone, so one optimiser serves all episodes. The gradient is written out, which saves most
    of the passes over the weights that autograd would make.
    """
    support = SupportSet(examples, members)
    weights, examples = support.means(), examples / norm(examples)
    factors = sharpness * support.balancing / members.shape[1]  # Of each example's term in the mean loss.
    optimizer = torch.optim.Adam([weights], step_size, fused=True)
    for _ in range(steps):
        lengths = norm(weights)
        cosines = weights @ examples.mT / lengths  # [..., P, N]
        by_cosines = ((sharpness * cosines).softmax(-2) - members) * factors
        # A cosine's gradient is the example less its part along the weight vector, divided by that vector's length.
        pulls = by_cosines / lengths
        along = (pulls * cosines).sum(-1, keepdim=True) / lengths
        weights.grad = (pulls @ examples).addcmul_(along, weights, value=-1)
        optimizer.step()
    return weights / norm(weights)
