"""Turning a head's held-out answers into probabilities that can be believed."""

import math

from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from hypmetric.heads.mining import ambiguity, threshold_for
from hypmetric.predictor.model import Calibration
from hypmetric.selection.search import Trial

REVIEW_SHARE = 0.25


def sharpness(trial: Trial) -> tuple[float, float]:
    """The factor on the logits that makes the held-out labels likeliest, and the loss there.

    The labels are smoothed by Laplace's rule, so that a few right answers do not mean certainty.
    """
    logits = trial.scores.logits.double() - trial.scores.logits.amax(-1, keepdim=True)
    logits = logits.maximum(logits.nan_to_num(neginf=0).amin(-1, keepdim=True))  # A shortlist leaves -inf.

    def loss(log_factor: float) -> float:
        return float(cross_entropy(logits * math.exp(log_factor), trial.labels, label_smoothing=2 / (len(logits) + 2)))

    best = minimize_scalar(loss, bounds=(-6, 6), method="bounded", options={"xatol": 1e-3})
    return math.exp(best.x), float(best.fun)


def calibrate(method: str, trial: Trial) -> Calibration:
    """All that the held-out answers tell."""
    fixed = trial.scores.fixed
    review = Calibration.review_threshold if fixed is None else threshold_for(ambiguity(fixed), REVIEW_SHARE)
    return Calibration(method, trial.accuracy(), len(trial.labels), sharpness(trial)[0], review)
