"""The heads that compete for a small support set."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from hypmetric.heads.base import Head
from hypmetric.heads.batches import Episodes
from hypmetric.heads.dropout import feature_dropout
from hypmetric.heads.preparation import Preparation
from hypmetric.models.settings import ModelSettings
from hypmetric.predictor.predictor import Predictor
from hypmetric.selection.search import Candidate, Training
from hypmetric.selection.training import as_episodes, train_head
from hypmetric.splits.folds import shuffled_by_class

STEPS, WAYS, SHOTS = 60, 64, 5

FIXED = ModelSettings(projection=False, curvature="fixed")
LOGISTIC = ModelSettings(head="logistic", head_args={"inverse_penalty": 30.0, "balanced": True})
GENERATOR = ModelSettings(rank=4, hidden=32, lr=1e-3, dropout=0.3)
IN_WORDS = {
    "the fixed hyperbolic distance": FIXED,
    "logistic regression": LOGISTIC,
    "the adaptive distance, trained on the support set": GENERATOR,
}


def new_head(settings: ModelSettings, preparation: Preparation | None) -> Candidate:
    """Return the candidate of one of the three settings above. Only the generator has weights to train."""

    def make(training: Training) -> Head:
        head = settings.build_head(training.features.shape[1])
        if settings is GENERATOR:
            train_head(head, _episodes(training.points, training.labels), GENERATOR.optimizer(head.trainable_groups()))
        return head.fit_classes(training.points, training.labels)

    name = next(words for words, named in IN_WORDS.items() if named is settings)
    return Candidate(name, preparation, make, {"settings": settings}, class_balanced=True)


def reused_head(trained: Predictor) -> Candidate:
    """Return a trained head with only the classes new, for features that its own preparation has been applied to."""
    blank = trained.head_for_new_classes()

    def make(training: Training) -> Head:
        return blank.for_new_classes().fit_classes(training.points, training.labels)

    settings = replace(
        trained.settings, learn_prototypes=False, head_args=trained.options or trained.settings.head_args
    )
    return Candidate(trained.calibration.head, None, make, {"settings": settings}, class_balanced=True)


def _episodes(points: Tensor, labels: Tensor) -> Iterator[Episodes]:
    """Yield episodes in which each class's queries are not among its support.

    ``EpisodeSampler`` would refuse these classes, which may be uneven and as small as one example.
    """
    for _ in range(STEPS):
        order, counts = shuffled_by_class(labels), labels.bincount()
        starts = counts.cumsum(0) - counts
        classes = torch.randperm(len(counts))[:WAYS]
        starts, counts = starts[classes, None], counts[classes, None]
        asked = (counts // 2).clamp(max=max(WAYS * 2 // len(classes), 2))  # About 128 queries a step.
        support = order[starts + asked + torch.arange(SHOTS) % (counts - asked)]
        targets, nth = (torch.arange(int(asked.max())) < asked).nonzero().mT
        if len(targets):
            queries = feature_dropout(points[order[starts[targets, 0] + nth]], GENERATOR.dropout)
            yield as_episodes(points[support][None], queries[None], targets[None], classes[None])
