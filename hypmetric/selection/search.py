"""The one search: candidates and folds in, the winners and their held-out scores out.

A run's validation split is one fold. A few labelled photos are cut into several.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hypmetric.heads.base import Head, members_of_each_class
from hypmetric.heads.batches import NONE
from hypmetric.heads.preparation import FeaturePreparation, Preparation, Spectra, in_parts
from hypmetric.heads.prototypes import class_biases
from hypmetric.heads.scores import Scores, joined, unknown_scores
from hypmetric.scoring.open_set import detection
from hypmetric.splits.folds import Fold


class Training:
    """Features ``[N, n]`` with labels ``[N]``, and the feature preparation that is fitted to them with these steps."""

    def __init__(self, steps: Preparation | None, features: Tensor, labels: Tensor, spectra: Spectra | None = None):
        self.features, self.labels, self.preparation = features, labels, FeaturePreparation()
        if steps is not None:
            self.preparation.fit(steps, features, labels, spectra=spectra)
        self._samples: dict[int, tuple[Tensor, Tensor]] = {}

    @cached_property
    def points(self) -> Tensor:
        """The prepared features. Episodes bring their own support, and never ask for them."""
        return in_parts(self.preparation, self.features)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Return about ``count`` prepared features and their labels, evenly from each class, or all if they are few."""
        if count not in self._samples:
            stride = max(len(self.labels) // count, 1)
            rows = torch.cat([members[::stride] for members in members_of_each_class(self.labels)])
            self._samples[count] = in_parts(self.preparation, self.features[rows]), self.labels[rows]
        return self._samples[count]


@dataclass(frozen=True)
class Candidate:
    """One way to make a head.

    Attributes:
        name: Candidates of one name compete with each other.
        preparation: How its features are prepared, or ``None`` if they come prepared.
        make: A function from the prepared training data to a head that is ready to score.
        options: What sets it apart from the others of its name, for the record.
        class_balanced: Whether classes with more examples than others get a bias against them.
    """

    name: str
    preparation: Preparation | None
    make: Callable[[Training], Head]
    options: dict[str, Any] = field(default_factory=dict)
    class_balanced: bool = False

    def fit(self, training: Training) -> Head:
        """Return the fitted head, with its preparation."""
        head = self.make(training).eval()
        if self.preparation is not None:
            head.preparation = training.preparation
        if self.class_balanced:
            head.bias_classes(class_biases(training.labels.bincount()))
        return head


class Trial(NamedTuple):
    """A candidate's answers for everything that was held out, fold after fold."""

    candidate: Candidate
    head: Head  # As fitted on the last fold.
    scores: Scores
    labels: Tensor

    @property
    def hits(self) -> Tensor:
        """A tensor on the CPU with 1 for each query that is right, and 0 for each other."""
        return (self.scores.logits.argmax(-1) == self.labels).cpu().double()

    def accuracy(self) -> float:
        """Return the share of the queries of known classes that is right."""
        return float(self.hits.sum()) / int((self.labels != NONE).sum())

    def open_set_merit(self) -> float:
        """Return the mean of the accuracy and the AUROC, for episodes with queries of unknown classes."""
        return (self.accuracy() + float(detection(unknown_scores(self.scores), self.labels == NONE).auroc.mean())) / 2


@torch.no_grad()
def search(candidates: Iterable[Candidate], folds: Sequence[Fold], merit: Callable[[Trial], float]) -> dict[str, Trial]:
    """Return for each name the trial of its candidate with the highest merit. Of equals, the first wins.

    Consecutive candidates with the same preparation share its fitting, which often costs more than the head's.
    """
    best: dict[str, tuple[float, Trial]] = {}
    labels = torch.cat([fold.held_out.labels for fold in folds])
    for preparation, sharing in groupby(candidates, lambda candidate: candidate.preparation):
        trainings = [Training(preparation, fold.features, fold.labels, fold.spectra) for fold in folds]
        asked = [training.preparation(fold.held_out.inputs) for training, fold in zip(trainings, folds, strict=True)]
        for candidate in sharing:
            heads = [candidate.fit(training) for training in trainings]
            scores = joined(f.held_out.scored_by(head, x) for f, head, x in zip(folds, heads, asked, strict=True))
            trial = Trial(candidate, heads[-1], scores, labels)
            value = merit(trial)
            if candidate.name not in best or value > best[candidate.name][0]:
                best[candidate.name] = value, trial
    return {name: trial for name, (_, trial) in best.items()}
