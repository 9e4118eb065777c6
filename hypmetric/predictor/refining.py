"""Applying what a pool teaches to the chosen head, in each fold and then to all the examples."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.heads.base import Head
from hypmetric.heads.mining import ambiguity, threshold_for
from hypmetric.heads.preparation import FeaturePreparation
from hypmetric.heads.scores import Scores
from hypmetric.predictor.pool import Pool
from hypmetric.predictor.preparations import are_measurements
from hypmetric.predictor.settings import SETTINGS
from hypmetric.predictor.validation import Choice, CrossValidation
from hypmetric.selection.calibration import REVIEW_SHARE, Calibration
from hypmetric.selection.search import Training
from hypmetric.splits.folds import Fold


class UselessPool(Exception):
    """The pool is of no use. Its message is the reason, as a clause."""


class Refined(NamedTuple):
    """A head that has learned from a pool, and its ``scores`` for those of the pool's photos that had a say."""

    choice: Choice
    head: Head
    scores: Scores

    def calibration(self, found: Calibration) -> Calibration:
        """Correct what the held-out examples have shown, so that it holds for the pool's own photos too.

        Each of those has drawn its class a little towards itself, so its lead is wider than a new photo's would be.
        """
        found = replace(found, adopted=len(self.scores.logits))
        if self.choice.trial is None or found.review_threshold is None:
            return found
        held_out, own = (_mean_lead(scores) for scores in (self.choice.trial.scores, self.scores))
        found = replace(found, logit_scale=found.logit_scale * held_out / own) if own > held_out else found
        if self.scores.fixed is None:
            return found
        threshold = threshold_for(ambiguity(self.scores.fixed), REVIEW_SHARE)
        return replace(found, review_threshold=min(threshold, found.review_threshold or 0))


def _directions(features: Tensor) -> float:
    """Return in how many directions ``[U, n]`` vary, if all were equally strong. This is the participation ratio."""
    variances = torch.linalg.svdvals((features - features.mean(0)).double()).square()
    return float(variances.sum().square() / variances.square().sum())


def _mean_lead(scores: Scores) -> float:
    """Return by how much the best class leads the second, on average."""
    return float(-scores.logits.topk(2).values.diff().mean())


@torch.no_grad()
def refined(choice: Choice, validation: CrossValidation, pool: Pool, kept: FeaturePreparation | None) -> Refined:
    """Return the chosen head as the pool refines it, or raise ``UselessPool``.

    ``kept`` is the preparation of a head that was trained elsewhere, which the pool must not change.
    """
    steps, candidate = choice.candidate.preparation, replace(choice.candidate, preparation=None)
    features, labels = validation.features, validation.labels
    has_shape = are_measurements(features) and len(pool.photos) >= pool.settings.fewest
    if has_shape and _directions(pool.photos) < pool.settings.least_directions:
        raise UselessPool("they vary in too few directions to tell their classes by")
    quality = pool.quality(features, labels, validation.examples)
    whole = pool.refinement(steps, features, labels, validation.examples, quality) if quality.trust else None
    if whole is None:
        raise UselessPool("too few of them are new and like the examples")

    def refined_fold(fold: Fold) -> Fold:
        # The held-out examples are not in the pool, so they have no part in the head that they judge.
        refinement = pool.refinement(steps, fold.features, fold.labels, fold.examples, quality)
        if refinement is None:
            return fold.prepared(kept or Training(steps, fold.features, fold.labels).preparation)
        preparation = kept or refinement.preparation
        prepared = fold.prepared(preparation)
        return replace(prepared, features=refinement.moved(preparation, prepared.features, fold.labels))

    after = validation.tried(candidate, refined_fold)
    gain = validation.weighting.gain(after.trial.hits, choice.trial.hits) if after.trial and choice.trial else 0.0
    if gain < -SETTINGS.choice.clear_gain:
        raise UselessPool("they made it worse")
    preparation = kept or whole.preparation
    head = candidate.fit(Training(None, whole.moved(preparation, preparation(features), labels), labels))
    head.preparation = preparation
    return Refined(after, head, head.classify(preparation(whole.photos)))
