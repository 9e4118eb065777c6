"""Relation Networks.

Sung, Yang, Zhang, Xiang, Torr and Hospedales (2018), "Learning to Compare: Relation Network for Few-Shot Learning",
https://arxiv.org/abs/1711.06025

In the place of a fixed distance, a small network reads a class and a query side by side and gives their relation, from
0 to 1. It is trained by squared error, towards 1 for the query's own class and 0 for the others.

The paper's network convolves feature maps. On vectors it has one hidden layer, like the paper's network for zero-shot
learning, and it reads a class's mean where the paper reads the sum. Its output is added to the nearest prototype's
logit and starts at zero, so that it need not first learn what a distance is.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from hypmetric.baselines.embedding import EmbeddingHead
from hypmetric.errors import require
from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import pairwise_squares
from hypmetric.heads.embedding_map import LOGIT_SCALE
from hypmetric.heads.scores import Scores
from hypmetric.runtime import limits


class RelationHead(EmbeddingHead):
    """The sigmoid of a logit is the paper's relation score. ``hidden`` is the width of the network's hidden layer."""

    def __init__(self, dim: int, hidden: int = 64, last_layer: bool = True) -> None:
        super().__init__(dim, last_layer)
        require(1 <= hidden <= limits.WIDTH, f"hidden must be from 1 to {limits.WIDTH:,}, not {hidden:,}.")
        # A layer on a joined pair is the sum of a layer on each half, so no pair of features is ever formed.
        self.from_query = nn.Parameter(torch.randn(hidden, dim))
        self.from_class = nn.Parameter(-self.from_query.detach())  # The layer starts by reading their difference.
        self.bias, self.output = nn.Parameter(torch.zeros(hidden)), nn.Parameter(torch.zeros(hidden))
        self.offset = nn.Parameter(torch.tensor(LOGIT_SCALE))  # A pair at distance 1 starts with the relation 1/2.

    def summarize(self, support: Tensor) -> Tensor:
        return support.mean(-2)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        of_queries = inner_products(queries, self.from_query)
        of_classes = inner_products(classes, self.from_class, self.bias)
        hidden = (of_queries[..., :, None, :] + of_classes[..., None, :, :]).relu()  # [..., Q, P, hidden]
        return self.offset - self.logit_scale * pairwise_squares(queries, classes)[2] + hidden @ self.output

    def loss(self, scores: Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        ways = scores.logits.shape[-1]
        one_hot = torch.zeros_like(scores.logits).scatter(-1, labels[..., None], 1)
        return mse_loss(scores.logits.sigmoid(), (1 - label_smoothing) * one_hot + label_smoothing / ways)
