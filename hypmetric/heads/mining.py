"""Hard-pair mining (Eq. 8). A query is judged alone, against a stored threshold."""

import torch
from torch import Tensor, nn


def ambiguity(distances: Tensor) -> Tensor:
    """``d₁/d₂`` of the two nearest prototypes, from 0 to 1: ``[..., Q, P]`` → ``[..., Q]``."""
    nearest = distances.topk(2, largest=False).values
    return torch.where(nearest[..., 1] > 0, nearest[..., 0] / nearest[..., 1], 1)  # On two at once: a tie.


def threshold_for(ratios: Tensor, share: float) -> float:
    """The threshold that this share of the ratios exceeds."""
    easy = round((1 - share) * ratios.numel())
    if share <= 0 or easy == 0:
        return float(share <= 0)
    ordered = ratios.flatten().sort().values
    # Halfway to the next distinct ratio, so that no validation query sits on the threshold itself.
    above = ordered[ordered > ordered[easy - 1]]
    return float((ordered[easy - 1] + (above[0] if len(above) else 1)) / 2)


class Miner(nn.Module):
    """Marks a query as hard when its ambiguity exceeds ``threshold``. At 0, every query is hard."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold
        self.share: float | None = None  # The hard share on validation data that the threshold came from.

    def get_extra_state(self) -> dict[str, float | None]:
        return {"threshold": self.threshold, "share": self.share}

    def set_extra_state(self, state: dict[str, float | None]) -> None:
        self.threshold, self.share = state["threshold"] or 0.0, state["share"]

    def calibrate(self, ratios: Tensor, share: float) -> None:
        """Set the threshold so that this share of validation queries is hard."""
        self.threshold, self.share = threshold_for(ratios, share), share

    def is_hard(self, ratios: Tensor) -> Tensor:
        """Ambiguities ``[...]`` → a mask of the same shape."""
        return ratios > (self.threshold or -1)

    def forward(self, distances: Tensor) -> Tensor:
        """Fixed distances ``[..., Q, P]`` → a mask ``[..., Q]``."""
        return self.is_hard(ambiguity(distances))
