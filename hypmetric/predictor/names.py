"""What the class names say about a photo: a prior for classes with examples, and all there is for those with none."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from hypmetric.heads.fitted import Fitted
from hypmetric.predictor.settings import SETTINGS

FACTORS = torch.linspace(0, 1, 41)  # On the text model's logits. The one that suits the examples best is taken.


class NamePrior(Fitted):
    """Turns the logits of the ``S`` classes that have examples into logits of all ``P`` classes.

    Attributes:
        vectors: Each class's vector from ``caption_vectors``, ``[P, d + 1]``.
        seen: The numbers of the classes that have examples, ``[S]``.
        start: The column at which the ``d`` image features of the text model start.
        explained: The share of the uncertainty about the examples' labels that the names remove, from 0 to 1.
        weight: The factor on the names' logits among the classes that have examples.
        head_start: What those classes get together against the others. Their names may be mere numbers.
    """

    vectors: Tensor
    seen: Tensor

    def __init__(self) -> None:
        super().__init__("vectors", "seen")
        self.seen = self.seen.long()
        self.start, self.explained, self.weight, self.head_start = 0, 0.0, 0.0, 0.0

    def get_extra_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("start", "explained", "weight", "head_start")}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @property
    def unseen(self) -> list[int]:
        """The numbers of the classes that have only a name."""
        return sorted(set(range(len(self.vectors))) - set(self.seen.tolist()))

    def fit(self, vectors: Tensor, start: int, features: Tensor, labels: Tensor) -> Self:
        """Weigh the names by examples ``[N, n]`` with class numbers ``[N]``. There may be none."""
        self.vectors, self.start = vectors, start
        self.seen, among_seen, counts = labels.unique(return_inverse=True, return_counts=True)
        logits = self.logits(features)
        if len(self.seen) > 1:
            # No name has seen an example, so all the examples can test them. Laplace's rule smooths the labels.
            smoothing, scaled = 2 / (len(labels) + 2), FACTORS[:, None, None] * logits[:, self.seen]
            each = (cross_entropy(some, among_seen, 1 / counts, label_smoothing=smoothing) for some in scaled)
            losses = torch.stack(list(each))
            self.explained = float(1 - losses.min() / losses[0])
            # Weak names fit a few examples by chance. And the more examples there are, the less a name can add.
            belief = min(self.explained / SETTINGS.names.convincing, 1)
            self.weight = float(FACTORS[losses.argmin()] * belief / counts.median())
        if len(self.seen) and self.unseen:
            lead = logits[:, self.unseen].logsumexp(1) - logits[:, self.seen].logsumexp(1)
            self.head_start = max(float(lead.quantile(SETTINGS.names.kept)), 0)
        return self

    def logits(self, features: Tensor) -> Tensor:
        """Return the text model's own logits, ``[B, P]``, less its bias, for an encoder's features ``[B, n]``."""
        images = normalize(features[:, self.start : self.start + self.vectors.shape[1] - 1].to(self.vectors))
        return images @ self.vectors[:, :-1].mT

    def forward(self, features: Tensor, by_examples: Tensor, familiarity: Tensor) -> Tensor:
        """Join the names to the logits ``[B, S]`` of the examples, whose ``familiarity`` ``[B, 1]`` tempers both."""
        by_names = self.logits(features)
        among_seen = familiarity * (by_examples + self.weight * by_names[:, self.seen])
        if self.seen.numel() == len(self.vectors):
            return among_seen

        # The model takes a name to fit where its logit outweighs its bias. A photo that none fits is doubtful.
        bias = self.vectors[0, -1].abs().clamp_min(1.0)  # An untrained model has none to divide by.
        fitting = by_names.amax(1, keepdim=True) / bias
        by_names = by_names * fitting.clamp(SETTINGS.doubt.least_familiarity, 1.0)
        if not self.seen.numel():
            return by_names
        # The names decide how likely the classes with examples are together, and the examples share that out.
        together = by_names[:, self.seen].logsumexp(1, keepdim=True) + self.head_start
        return by_names.index_copy(1, self.seen, together + among_seen.log_softmax(1))
