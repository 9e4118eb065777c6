"""What a task's steps hand to ``HardPairRatio`` and ``CurvatureHistogram``."""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from hypmetric.heads.base import Head
from hypmetric.heads.batches import NONE
from hypmetric.heads.distance import usual_curvature_range
from hypmetric.heads.mining import ambiguity, is_hard
from hypmetric.heads.scores import Scores

Outputs = dict[str, Any]


class BothWays(NamedTuple):
    """What a head that mines has made of some queries, fixed and adapted. From this, any threshold can be applied."""

    ambiguity: Tensor  # [..., Q]
    fixed_correct: Tensor  # [..., Q]
    adapted_correct: Tensor  # [..., Q]
    curvature: Tensor | None  # [..., Q, P]
    counted: Tensor  # [..., Q], false for a query that only pads

    @classmethod
    def of(cls, scores: Scores, labels: Tensor) -> Self:
        """Take them from scores for which every query was adapted."""
        assert scores.fixed is not None
        fixed = scores.fixed.detach()
        correct = fixed.argmin(-1) == labels, scores.logits.argmax(-1) == labels
        return cls(ambiguity(fixed), *correct, scores.curvature, labels != NONE)

    def outputs(self, head: Head) -> Outputs:
        """Return what a step would have given under the head's present threshold."""
        assert head.miner is not None
        hard = is_hard(self.ambiguity, head.miner.threshold)
        curvature = None if self.curvature is None else torch.where(hard[..., None], self.curvature, math.nan)
        correct = torch.where(hard, self.adapted_correct, self.fixed_correct)
        return _outputs(head, hard, correct, curvature, self.counted)


def _outputs(head: Head, hard: Tensor | None, correct: Tensor, curvature: Tensor | None, counted: Tensor) -> Outputs:
    outputs: Outputs = {} if hard is None else {"hard": hard.detach(), "correct": correct, "counted": counted}
    if curvature is not None:
        bounds = head.curvature_bounds or usual_curvature_range(head.embedding_space.curvature)
        outputs |= {"curvature": curvature.detach(), "curvature_bounds": bounds}
    return outputs


def step_outputs(head: Head, scores: Scores, labels: Tensor, mined: bool = True) -> Outputs:
    """Return a step's outputs. Unless it has ``mined``, a head with a miner has adapted its easy queries too."""
    if not mined and head.miner is not None and scores.fixed is not None:
        return BothWays.of(scores, labels).outputs(head)
    return _outputs(head, scores.hard, scores.logits.argmax(-1) == labels, scores.curvature, labels != NONE)
