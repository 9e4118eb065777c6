"""One validation of a model's head. During training it also sets the threshold and calibrates the probabilities."""

from dataclasses import replace
from typing import Any

import torch

from hypmetric.heads.batches import NONE, Batch
from hypmetric.heads.scores import Scores
from hypmetric.models.model import Model
from hypmetric.scoring.collecting import Outcomes
from hypmetric.scoring.outcomes import inner_gradients_allowed, predicted
from hypmetric.scoring.summary import accuracy
from hypmetric.selection.calibration import Weighting, calibrate
from hypmetric.tasks.features import FeatureProvider
from hypmetric.tasks.outputs import BothWays, Outputs, step_outputs

HARD_SHARES = (0.25, 0.4, 0.5, 0.6, 0.75, 1.0)  # Tried when the user gives none.


class Validation:
    """Call ``add`` on each batch of features, and then ``finish``. Only one that ``tunes`` changes the model."""

    def __init__(self, model: Model, features: FeatureProvider, tunes: bool) -> None:
        self.model, self.features, self.tunes, self._outcomes = model, features, tunes, Outcomes()
        self._miner = model.head.miner if tunes and model.settings.threshold is None else None  # If it is to be set.
        self._waiting: list[BothWays] = []

    def add(self, batch: Batch) -> Outputs:
        """Score a batch, and return its outputs. While a threshold is being chosen, those wait for it."""
        head = self.model.head
        with inner_gradients_allowed(batch) as batch:
            scores = self.features.scores(head, batch, mine=self._miner is None)
        correct = predicted(scores) == batch.labels
        if self._miner is None:
            self._outcomes.update(batch.ids, [correct, batch.labels != NONE])
            return step_outputs(head, scores, batch.labels)
        both = BothWays.of(scores, batch.labels)
        self._outcomes.update(batch.ids, [correct, both.counted, both.fixed_correct, both.ambiguity])
        self._waiting.append(both)
        return {}

    def finish(self) -> dict[str, float]:
        """Return the ``accuracy`` and its ``ci95``."""
        hits, counted, *for_mining = self._outcomes.collect()
        if self._miner is not None:
            (fixed_hits, ambiguities), share = for_mining, self.model.settings.hard_share
            shares = HARD_SHARES if share is None else [share]
            hits = self._miner.choose(ambiguities.where(counted > 0, torch.nan), fixed_hits, hits, shares)
        if self.tunes:
            self._calibrate()
        return accuracy(hits.sum(-1) / counted.sum(-1))

    def waiting_outputs(self) -> Outputs:
        """Return the outputs of all the batches that have waited, under the threshold that ``finish`` has chosen."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return {}
        fields: list[Any] = [None if some[0] is None else torch.cat(some) for some in zip(*waiting, strict=True)]
        return BothWays(*fields).outputs(self.model.head)

    def _calibrate(self) -> None:
        head = self.model.head
        with inner_gradients_allowed(self.features.validation_sample().to(head.classes.device)) as sample:
            scores, known = self.features.scores(head, sample), sample.labels != NONE
        labels = sample.labels[known].cpu()
        scores = Scores(scores.logits[known], None if scores.fixed is None else scores.fixed[known])
        found = calibrate("", scores, labels, Weighting.of(labels))
        untested = sorted(set(range(scores.logits.shape[-1])) - set(labels.tolist()))
        self.model.calibration = replace(found, untested=tuple(untested))
