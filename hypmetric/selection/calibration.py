"""Turning a head's held-out answers into probabilities and an estimate that can be believed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hypmetric.heads.mining import ambiguity, threshold_for
from hypmetric.heads.scores import Scores
from hypmetric.scoring.intervals import wilson_interval

REVIEW_SHARE = 0.25


@dataclass(frozen=True)
class Calibration:
    """What was learned from held-out examples.

    Attributes:
        method: The head in use and what unlabelled examples did to it, in words.
        accuracy: The held-out accuracy from 0 to 1 with classes weighted equally, or ``None`` where it would mislead.
        held_out: How many examples were held out.
        logit_scale: The factor on the head's logits.
        review_threshold: A query is flagged for review when its ambiguity is above this. It is ``None`` where nothing
            was held out. Then, and for a head with no distances, the odds of its two best classes decide.
        interval: The accuracy's 95% interval.
        untested: The numbers of the classes of which nothing could be held out.
        copies: How many examples are copies of others, and were held out together with them.
        adopted: How many unlabelled photos became examples.
        loss: The held-out cross-entropy under ``logit_scale``.
        unchecked: How many examples may carry a guess as their label, and had no part in any of this.
        head: The head alone, in words.
        groups: How many groups of examples were held out whole, or 0 if the examples were held out one by one.
        grouped_by: What those groups are, as ``splits/groups.py`` calls them. With no groups it names any that failed.
        ungrouped: How many examples lack a group that the others have.
        examples: How many examples there are in all, where the user's groups could not be held out.
        doubtful: The range of novelties over which a query's probabilities flatten, if they do.
        second_opinion: Whether a query's probabilities follow how far the examples alone agree with a pool's answer.
    """

    method: str
    accuracy: float | None = None
    held_out: int = 0
    logit_scale: float = 1.0
    review_threshold: float | None = 0.9
    interval: tuple[float, float] | None = None
    untested: tuple[int, ...] = ()
    copies: int = 0
    adopted: int = 0
    loss: float = 0.0
    unchecked: int = 0
    head: str = ""
    groups: int = 0
    grouped_by: str = ""
    ungrouped: int = 0
    doubtful: tuple[float, float] | None = None
    second_opinion: bool = False
    examples: int = 0


class Weighting(NamedTuple):
    """How much each of ``H`` held-out answers counts: all classes equally, and a group of copies as one example."""

    weights: Tensor  # [H], with the sum 1
    effective: float  # How many independent answers of equal weight would tell as much.

    @classmethod
    def of(cls, labels: Tensor, groups: Tensor | None = None) -> "Weighting":
        """Make the weights from each answer's true class and its group of copies, if it has one, both ``[H]``."""
        groups = torch.arange(len(labels)) if groups is None else groups
        _, group, sizes = groups.unique(return_inverse=True, return_counts=True)
        in_group = 1 / sizes[group].double()
        weights = in_group / labels.bincount(in_group)[labels]
        weights = weights / weights.sum()
        return cls(weights, float(1 / group.bincount(weights).square().sum()))

    def mean(self, values: Tensor) -> float:
        """Return the weighted mean of one value for each answer."""
        return float(self.weights @ values.double())

    def effective_among(self, hits: Tensor, groups: Tensor) -> float:
        """Return how many independent answers would tell as much about the accuracy on groups yet unseen.

        It follows from how much the ``groups`` differ, and from how few of them show that (Korn and Graubard 1998).
        The number is then halved, since the new groups will be a sample too, and the folds share their examples.
        """
        from scipy.special import ndtri, stdtrit  # A saved classifier answers without SciPy.

        accuracy, group = self.mean(hits), groups.unique(return_inverse=True)[1]
        freedom = max(int(group.max()), 1)
        variance = float(group.bincount(self.weights * (hits - accuracy)).square().sum()) * (freedom + 1) / freedom
        answers = min(accuracy * (1 - accuracy) / variance, self.effective) if variance > 1e-12 else self.effective
        return float(answers / 2 * (ndtri(0.975) / stdtrit(freedom, 0.975)) ** 2)

    def gain(self, hits: Tensor, other_hits: Tensor) -> float:
        """Return the paired gain in accuracy of one head over another, in standard errors."""
        gain = self.mean(hits - other_hits)
        variance = self.mean((hits - other_hits - gain).square())
        return gain / math.sqrt(variance / self.effective + 1e-12)  # Heads that always agree have no variance.


def fit_logit_scale(logits: Tensor, labels: Tensor, weighting: Weighting) -> tuple[float, float]:
    """Return the factor on logits ``[H, P]`` that makes the held-out labels likeliest, and the loss there.

    The labels are smoothed by Laplace's rule, so that a few right answers do not mean certainty.
    """
    from scipy.optimize import minimize_scalar  # A saved classifier answers without SciPy.

    logits = logits.double() - logits.amax(-1, keepdim=True)
    logits = logits.maximum(logits.nan_to_num(neginf=0).amin(-1, keepdim=True))  # A shortlist leaves -inf.
    smoothing = 2 / (weighting.effective + 2)

    def loss(log_factor: float) -> float:
        scaled = logits * math.exp(log_factor)
        return weighting.mean(cross_entropy(scaled, labels, reduction="none", label_smoothing=smoothing))

    best = minimize_scalar(loss, bounds=(-6, 6), method="bounded", options={"xatol": 1e-3})
    return math.exp(best.x), float(best.fun)


def calibrate(method: str, scores: Scores, labels: Tensor, weighting: Weighting) -> Calibration:
    """Return what held-out scores tell about a head. The labels are ``[H]``, so those of episodes are flattened."""
    logits = scores.logits.flatten(0, -2).cpu()
    accuracy = min(weighting.mean(logits.argmax(-1) == labels), 1.0)  # The weights' sum may round to above 1.
    review = 1.0 if scores.fixed is None else threshold_for(ambiguity(scores.fixed), REVIEW_SHARE)
    (factor, loss), interval = (
        fit_logit_scale(logits, labels, weighting),
        wilson_interval(accuracy, weighting.effective),
    )
    return Calibration(method, round(accuracy, 12), len(labels), factor, review, interval, loss=loss)
