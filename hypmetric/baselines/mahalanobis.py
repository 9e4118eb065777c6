"""The classifier of Simple CNAPS.

Bateni, Goyal, Masrani, Wood and Sigal (2020), "Improved Few-Shot Visual Classification",
https://arxiv.org/abs/1912.03432

A query goes to the class whose mean is nearest by the Mahalanobis distance. A class of ``S`` examples has the
covariance ``λ·Σ_class + (1 - λ)·Σ_task + β·I`` with ``λ = S / (S + 1)``, so it trusts its own spread more as it gets
more examples. A class of one example has no spread of its own.

The paper also adapts the encoder to each task, which has no part here. Its ``β`` is 1, for far longer features.
"""

import torch
from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.tangent import pairwise_squares
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import WholeSupportHead


class MahalanobisHead(WholeSupportHead):
    """Minus the squared Mahalanobis distance. ``regularizer`` is the paper's ``β``."""

    def __init__(self, regularizer: float = 0.03) -> None:
        super().__init__()
        require(regularizer > 0, f"regularizer must be above 0, not {regularizer}.")
        self.regularizer = regularizer

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        """A class's covariance is ``β·I + XᵀWX``, for the centred examples ``X [..., N, n]`` and some ``W [N, N]``.

        By Woodbury's identity its inverse takes one equation for each example, however wide the features are.
        """
        means, examples = support.means(), support.examples
        centred = examples - examples.mean(-2, keepdim=True)
        products, with_queries, with_means = (centred @ points.mT for points in (centred, queries, means))
        ridge = self.regularizer * torch.eye(products.shape[-1], dtype=products.dtype, device=products.device)
        explained = []  # For each class, how much shorter than the Euclidean one its squared distances are.
        for way, members in enumerate(support.members):
            along = with_queries - with_means[..., way, None]  # X (query - mean), [..., N, Q]
            # The ridge makes the system regular, so the host need not wait for the check that `solve` would make.
            solved = torch.linalg.solve_ex(ridge + _weighted(products, members), _weighted(along, members)).result
            explained.append((along * solved).sum(-2))
        return (torch.stack(explained, -1) - pairwise_squares(queries, means)[2]) / self.regularizer


def _weighted(rows: Tensor, members: Tensor) -> Tensor:
    """Return ``W @ rows`` for rows ``[..., N, K]``, and the class whose ``members [N]`` are 1."""
    shots = members.sum()
    within_class = members[:, None] * (rows - (members @ rows)[..., None, :] / shots)
    own_share = shots / (shots + 1)
    # The floors are for a single example, whose deviation is 0 in any case.
    return own_share / (shots - 1).clamp_min(1) * within_class + (1 - own_share) / max(len(members) - 1, 1) * rows
