"""TADAM's metric scaling and task conditioning.

Oreshkin, Rodríguez and Lacoste (2018), "TADAM: Task dependent adaptive metric for improved few-shot learning",
https://arxiv.org/abs/1805.10123

It is ProtoNet with a learned multiplier of the distances, and with features that depend on the task. The mean of an
episode's prototypes describes the task, and two small networks turn it into a scale and a shift for each feature.

The paper scales and shifts every layer of the encoder, and trains it on ordinary classification too. Here only the
final features are conditioned, by networks with one hidden layer. Each vector then gets its norm back, since a shift
that all vectors share would otherwise change no distance.
"""

import torch
from torch import Tensor, nn

from hypmetric.baselines.embedding import EmbeddingHead
from hypmetric.errors import require
from hypmetric.geometry.numerics import with_norms_of
from hypmetric.geometry.tangent import pairwise_squares
from hypmetric.heads.scores import Scores
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.whole_support import WholeSupportHead
from hypmetric.runtime import limits


class TADAMHead(EmbeddingHead, WholeSupportHead):
    """Each network has ``hidden`` units, and a gate that starts at 0. ``penalty`` weighs the gates' squares."""

    def __init__(self, dim: int, hidden: int = 64, penalty: float = 0.01, last_layer: bool = True) -> None:
        super().__init__(dim, last_layer)
        require(1 <= hidden <= limits.WIDTH, f"hidden must be from 1 to {limits.WIDTH:,}, not {hidden:,}.")
        require(penalty >= 0, f"penalty must be 0 or more, not {penalty}.")
        self.root_width, self.penalty = dim**0.5, penalty
        self.scale, self.shift = (
            nn.Sequential(nn.Linear(dim, hidden), nn.SiLU(), nn.Linear(hidden, dim)) for _ in range(2)
        )
        self.scale_gate, self.shift_gate = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def answer(self, queries: Tensor, support: SupportSet) -> Tensor:
        # The networks work on entries of about size 1, while prepared features have about norm 1.
        task = support.means().mean(-2, keepdim=True) * self.root_width  # [..., 1, n]
        scale = 1 + self.scale_gate * self.scale(task)
        shift = self.shift_gate * self.shift(task) / self.root_width

        def conditioned(points: Tensor) -> Tensor:
            return with_norms_of(points, scale * points + shift)

        prototypes = support._replace(examples=conditioned(support.examples)).means()
        return -self.logit_scale * pairwise_squares(conditioned(queries), prototypes)[2]

    def loss(self, scores: Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        gates = self.scale_gate.square() + self.shift_gate.square()
        return super().loss(scores, labels, label_smoothing) + self.penalty * gates
