"""R2-D2, the ridge regression differentiable discriminator.

Bertinetto, Henriques, Torr and Vedaldi (2019), "Meta-learning with differentiable closed-form solvers",
https://arxiv.org/abs/1805.08136

Ridge regression from the support set to its one-hot labels has a closed form. By the Woodbury identity it needs only
one equation for each example, however wide the features are.

The paper learns the penalty together with the encoder, and here validation chooses it. The paper's learned scale and
shift of the logits change no answer, so they are left out.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.numerics import full_precision
from hypmetric.heads.base import EPISODES_ONLY, Head
from hypmetric.heads.prototypes import products
from hypmetric.heads.scores import Scores
from hypmetric.heads.support_set import SupportSet


class RidgeHead(Head):
    """A class's summary is its row of the ``W`` that minimises ``|X Wᵀ - Y|² + penalty·|W|²``."""

    can = EPISODES_ONLY

    def __init__(self, penalty: float = 1.0) -> None:
        super().__init__()
        require(penalty > 0, f"penalty must be above 0, not {penalty}.")
        self.penalty = penalty

    def summarize(self, support: Tensor) -> Tensor:
        return ridge_weights(*SupportSet.even(support), self.penalty)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return products(queries, classes)

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        return Scores(self.compare(queries, ridge_weights(*SupportSet.of_classes(classes), self.penalty)))


@full_precision
def ridge_weights(examples: Tensor, members: Tensor, penalty: float) -> Tensor:
    """Return ``Yᵀ (X Xᵀ + penalty·I)⁻¹ X``, ``[..., P, n]``, for the fields of a ``SupportSet``.

    An example that is to weigh more, so that all classes weigh the same, has a smaller penalty.
    """
    system = examples @ examples.mT + (penalty / SupportSet(examples, members).balancing).diag_embed()
    # The penalty makes the system regular, so the host need not wait for the check that `solve` would make.
    coefficients: Tensor = torch.linalg.solve_ex(system, members.mT.expand(*system.shape[:-1], -1)).result
    return coefficients.mT @ examples
