"""FEAT, few-shot embedding adaptation with a transformer.

Ye, Hu, Zhan and Sha (2020), "Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions",
https://arxiv.org/abs/1812.03664

One layer of self-attention lets the prototypes of an episode move in view of each other. Queries stay where they are,
and go to the nearest adapted prototype.

Here the attention's output starts at zero, and the temperature is learned. The paper's second, contrastive loss is left
out.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hypmetric.baselines.embedding import EmbeddingHead
from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import pairwise_squares
from hypmetric.heads.base import EPISODES_ONLY
from hypmetric.heads.scores import Scores

DROPOUT = 0.5  # The share of the attention's output that training drops.


class FEATHead(EmbeddingHead):
    """Attention with one head, as wide as the features, then a residual connection and layer normalisation."""

    can = EPISODES_ONLY

    def __init__(self, dim: int, last_layer: bool = True) -> None:
        super().__init__(dim, last_layer)
        self.root_width = math.sqrt(dim)
        self.attend = nn.Linear(dim, 3 * dim, bias=False)  # It gives the attention's queries, keys and values.
        self.output, self.dropout, self.layer_norm = nn.Linear(dim, dim), nn.Dropout(DROPOUT), nn.LayerNorm(dim)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def summarize(self, support: Tensor) -> Tensor:
        # A transformer works on entries of about size 1, while prepared features have about norm 1.
        prototypes = support.mean(-2) * self.root_width
        asking, keys, values = inner_products(prototypes, self.attend.weight).chunk(3, -1)
        attention = (asking @ keys.mT / self.root_width).softmax(-1)  # [..., P, P]
        moves = inner_products(attention @ values, self.output.weight, self.output.bias)
        adapted: Tensor = self.layer_norm(prototypes + self.dropout(moves))
        return adapted / self.root_width

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -self.logit_scale * pairwise_squares(queries, classes)[2]

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        means = torch.stack([examples.mean(0, keepdim=True) for examples in classes])  # One example a class.
        return Scores(self.compare(queries, self.summarize(means)))
