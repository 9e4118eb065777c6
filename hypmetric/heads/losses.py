"""The loss that a head is trained by: its own, which by default is cross-entropy, or the paper's triplet loss."""

from typing import NamedTuple

from torch import Tensor

from hypmetric.heads.base import Head
from hypmetric.heads.scores import Scores


def triplet_loss(distances: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Return the loss of E.2 for distances ``[..., Q, P]``. Every other prototype is a negative."""
    own = labels[..., None]
    violations = (margin + distances.gather(-1, own) - distances).relu().scatter(-1, own, 0)
    return violations.sum(-1).mean() / (distances.shape[-1] - 1)


class Objective(NamedTuple):
    """A function from a head, its scores and the labels ``[..., Q]`` to the loss. The fields are ``model`` settings."""

    loss: str = "cross_entropy"
    label_smoothing: float = 0.0
    margin: float = 0.2
    temperature: float = 0.1

    def __call__(self, head: Head, scores: Scores, labels: Tensor) -> Tensor:
        if self.loss == "triplet":
            return triplet_loss(-scores.logits * self.temperature, labels, self.margin)
        if head.embedding_dim_map is not None and head.embedding_dim_map.log_scale is not None:
            scores = scores._replace(logits=head.embedding_dim_map.log_scale.exp() * scores.logits)
        return head.loss(scores, labels, self.label_smoothing)


OWN_LOSS = Objective()
