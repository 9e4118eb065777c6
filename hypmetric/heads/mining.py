"""Hard-pair mining (Eq. 8). A query is judged alone, against a stored threshold."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def ambiguity(distances: Tensor) -> Tensor:
    """Return each query's nearest distance divided by its second nearest, ``[..., Q]``, from ``[..., Q, P]``."""
    nearest = distances.topk(2, largest=False).values
    return torch.where(nearest[..., 1] > 0, nearest[..., 0] / nearest[..., 1], 1)  # On two at once: a tie.


def is_hard(ratios: Tensor, threshold: float) -> Tensor:
    """Return which ambiguities ``[...]`` are above the threshold. At 0 all queries are hard, even on a prototype."""
    return ratios > threshold if threshold else torch.ones_like(ratios, dtype=torch.bool)


def threshold_for(ratios: Tensor, share: float) -> float:
    """Return the threshold that this share of the ratios exceeds."""
    easy = round((1 - share) * ratios.numel())
    if share <= 0 or easy == 0:
        return float(share <= 0)
    ordered = ratios.flatten().sort().values
    # Halfway to the next distinct ratio, so that no validation query sits on the threshold itself.
    above = ordered[ordered > ordered[easy - 1]]
    return float((ordered[easy - 1] + (above[0] if len(above) else 1)) / 2)


class Miner(nn.Module):
    """Holds the threshold ``T``. One that is ``requested`` stays, whatever weights are loaded."""

    def __init__(self, requested: float | None = None) -> None:
        super().__init__()
        self.requested, self.threshold = requested, requested or 0.0
        self.share: float | None = None  # The hard share on validation data that the threshold came from.

    def get_extra_state(self) -> dict[str, float | None]:
        return {"threshold": self.threshold, "share": self.share}

    def set_extra_state(self, state: dict[str, float | None]) -> None:
        if self.requested is None:
            self.threshold, self.share = state["threshold"] or 0.0, state["share"]

    def calibrate(self, ratios: Tensor, share: float) -> None:
        """Set the threshold so that this share of validation queries is hard."""
        self.threshold, self.share = threshold_for(ratios, share), share

    def choose(self, ratios: Tensor, fixed_hits: Tensor, adapted_hits: Tensor, shares: Sequence[float]) -> Tensor:
        """Calibrate to the smallest share that is within one standard error of the best, and return its hits.

        That is the rule of Breiman et al. (1984) for taking the cheaper model. The tensors are ``[units, Q]``, for
        episodes or single images, and hold each query's ambiguity and whether each distance was right. A query that
        only pads has the ambiguity NaN, and is never right.
        """
        counted = ~ratios.isnan()
        hits = {s: adapted_hits.where(is_hard(ratios, threshold_for(ratios[counted], s)), fixed_hits) for s in shares}
        of_units = {share: some.double().sum(-1) / counted.sum(-1) for share, some in hits.items()}
        best = max(of_units.values(), key=lambda some: float(some.mean()))
        enough = best.mean() - best.std(correction=0) / len(best) ** 0.5
        chosen = min(share for share in shares if of_units[share].mean() >= enough)
        self.calibrate(ratios[counted], chosen)
        return hits[chosen]
