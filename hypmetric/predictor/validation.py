"""Cross-validation on a support set, and what it can and cannot tell."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.predictor.settings import SETTINGS
from hypmetric.predictor.support import Support
from hypmetric.runtime.console import log, progress
from hypmetric.scoring.intervals import wilson_interval
from hypmetric.selection.calibration import Calibration, Weighting, calibrate, fit_logit_scale
from hypmetric.selection.search import Candidate, Trial, search
from hypmetric.splits.feature_duplicates import duplicate_sets
from hypmetric.splits.folds import Fold, folds_to_hold, make_folds
from hypmetric.splits.groups import GIVEN, grouping

SLOW = 10**6  # Feature values.


class Choice(NamedTuple):
    """A candidate, with its held-out answers where there are any."""

    candidate: Candidate
    trial: Trial | None


class CrossValidation:
    """A support set with its views, and folds that keep together the duplicates, views and group of each example.

    Attributes:
        features: The examples, and then their views, ``[N + V, n]``.
        examples: ``N``.
        labels: Their class numbers, ``[N + V]``.
        rows: The examples that are held out, in the order of a trial's answers, ``[H]``.
        unchecked: How many examples may carry a guess as their label. The folds leave them out.
    """

    def __init__(self, support: Support) -> None:
        labels, examples = support.numbers(), len(support.labels)
        groups = duplicate_sets(support.features, labels, of_photos=bool(support.keys))
        self.examples, self.copies = examples, examples - len(groups.unique())
        views = {
            row: support.views[key] for row in support.viewed_rows() if (key := support.keys[row]) in support.views
        }
        viewed = [row for row, features in views.items() for _ in features]  # The example that each view shows.
        self.features = torch.cat([support.features, *views.values()])
        self.labels = torch.cat([labels, labels[viewed]])
        self._grouping = grouping(support.group_keys, labels, groups)
        together = self._grouping.firsts if self._grouping else groups
        self._all_groups = torch.cat([together, together[viewed]])
        self._given = sum(bool(group.given) for group in support.group_keys)
        guessed = torch.tensor([key in support.unchecked for key in support.keys] or [False] * examples)
        self.unchecked = int(guessed.sum())
        apart = guessed | self._grouping.unknown if self._grouping else guessed
        self.folds = make_folds(
            self.features, self.labels, self._all_groups, examples, torch.cat([apart, apart[viewed]])
        )

        self.rows = torch.cat([labels[:0], *(fold.held_out.rows for fold in self.folds)])
        tested = set(labels[self.rows].tolist())
        self._tested_share = len(tested) / len(support.classes) if len(tested) > 1 else 0
        self._covered_share = self._tested_share * len(support.classes) / len(support.all_classes)
        self._groups = groups[self.rows]
        if self.can_choose:
            self.weighting = Weighting.of(labels[self.rows], self._groups)
        self._screening = folds_to_hold(SETTINGS.choice.screening_answers, self.folds)

    def folds_of_all(self) -> list[Fold]:
        """Return folds that hold out unchecked examples too. Those still show how novel a known photo is."""
        none = torch.zeros_like(self.labels, dtype=torch.bool)
        return make_folds(self.features, self.labels, self._all_groups, self.examples, none)

    @property
    def can_choose(self) -> bool:
        """Whether the folds speak for enough of the classes to choose and calibrate a head."""
        return self._tested_share >= SETTINGS.choice.tested_to_choose

    @property
    def is_slow(self) -> bool:
        """Whether each pass over the examples takes long enough to be announced."""
        return self.features.numel() > SLOW

    def _weighting_of(self, trial: Trial) -> Weighting:
        return Weighting.of(trial.labels, self._groups[: len(trial.labels)])

    def _search(self, candidates: list[Candidate], folds: list[Fold]) -> Trial:
        def merit(trial: Trial) -> float:
            return -fit_logit_scale(trial.scores.logits, trial.labels, self._weighting_of(trial))[1]

        name, shown = candidates[0].name, self.is_slow and log.isEnabledFor(logging.INFO)
        if shown:
            log.info("Trying %s on %d of %d folds.", name, len(folds), len(self.folds))
        tried = progress(candidates, "Cross-validating") if shown else candidates
        return search(tried, folds, merit if len(candidates) > 1 else Trial.accuracy)[name]

    def best(self, candidates: list[Candidate], folds: list[Fold]) -> Trial:
        """Return the best of candidates with one name. The held-out loss decides, as it is less noisy than accuracy."""
        if len(candidates) > 1 and self._screening < len(folds):
            candidates = [self._search(candidates, folds[: self._screening]).candidate]
        return self._search(candidates, folds)

    def tried(self, candidate: Candidate, prepared: Callable[[Fold], Fold] = lambda fold: fold) -> Choice:
        """Return the candidate with its answers on the folds, each of which is first ``prepared``."""
        return Choice(candidate, self.best([candidate], list(map(prepared, self.folds))) if self.can_choose else None)

    def may_beat(self, rival: Candidate, leader: Trial) -> bool:
        """Return whether the rival is worth trying on all folds."""
        if self._screening >= len(self.folds):
            return True
        trial = self._search([rival], self.folds[: self._screening])
        return self._weighting_of(trial).gain(trial.hits, leader.hits[: len(trial.hits)]) > 0

    def calibration(self, method: str, trial: Trial | None, untried: Calibration) -> Calibration:
        """Calibrate by the winner's held-out answers. Without any, the probabilities are as ``untried`` has them."""
        if trial is None:
            found = Calibration(method, logit_scale=untried.logit_scale, review_threshold=untried.review_threshold)
        else:
            found = calibrate(method, trial.scores, trial.labels, self.weighting)
        return replace(found, copies=self.copies, unchecked=self.unchecked)

    def with_estimate(self, found: Calibration, hits: Tensor | None) -> Calibration:
        """Return the calibration with the accuracy of the held-out answers, given whether each is right, ``[H]``."""
        if hits is None or self._covered_share < SETTINGS.choice.tested_to_estimate:
            return replace(found, accuracy=None, interval=None)
        accuracy, effective = round(self.weighting.mean(hits), 12), self.weighting.effective  # Never 1.0000000000002.
        if self._grouping:
            groups = self._grouping.firsts[self.rows]
            effective = self.weighting.effective_among(hits.double(), groups)
            found = replace(found, groups=len(groups.unique()), grouped_by=self._grouping.kind)
            found = replace(found, ungrouped=int(self._grouping.unknown.sum()))
        elif self._given:
            found = replace(found, grouped_by=GIVEN, ungrouped=self.examples - self._given, examples=self.examples)
        return replace(found, accuracy=accuracy, interval=wilson_interval(accuracy, effective))
