"""Fitting a classifier to a small support set, with every choice made by cross-validation on it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import require
from hypmetric.heads.base import Head
from hypmetric.heads.build import build_head
from hypmetric.heads.preparation import Recipe, recipes
from hypmetric.heads.settings import ModelSettings
from hypmetric.heads.training import make_optimizer, perturbed
from hypmetric.predictor.calibration import calibrate, sharpness
from hypmetric.predictor.model import Calibration, Predictor
from hypmetric.randomness import seeded
from hypmetric.selection.folds import make_folds, shuffled_by_class
from hypmetric.selection.search import Candidate, Fold, Training, Trial, search

LEAST_FOR_GENERATOR = 100  # Fewer held-out examples could not show that it helps.
STEPS, WAYS, SHOTS = 60, 64, 5

FIXED = ModelSettings(projection=False, curvature="fixed")
GENERATOR = ModelSettings(rank=4, hidden=32, lr=1e-3, dropout=0.3)


def _train(head: Head, points: Tensor, labels: Tensor) -> None:
    """Train the generator on episodes in which each class's query is not among its support."""
    optimizer = make_optimizer(head, GENERATOR)
    for _ in range(STEPS):
        order, counts = shuffled_by_class(labels), labels.bincount()
        starts = counts.cumsum(0) - counts
        classes = torch.randperm(len(counts))[:WAYS]
        starts, counts = starts[classes, None], counts[classes, None]
        asked = (counts // 2).clamp(max=max(WAYS * 2 // len(classes), 2))  # About 128 queries a step.
        support = order[starts + asked + torch.arange(SHOTS) % (counts - asked)]
        targets, nth = (torch.arange(int(asked.max())) < asked).nonzero().mT
        if len(targets):
            with torch.enable_grad():
                queries = perturbed(points[order[starts[targets, 0] + nth]], GENERATOR)
                optimizer.zero_grad()
                head.loss(head.scores(queries, head.summarize(points[support])), targets).backward()
            optimizer.step()


def _candidate(method: str, recipe: Recipe, settings: ModelSettings) -> Candidate:
    def make(training: Training) -> Head:
        head = build_head(settings, training.features.shape[1], 0)
        if settings.projection:
            _train(head, training.points, training.labels)
        return head.fit_classes(training.points, training.labels)

    return Candidate(method, recipe, make, {"settings": settings})


def _best(candidates: list[Candidate], folds: list[Fold]) -> Trial:
    """By the held-out loss, which is far less noisy than accuracy."""
    return search(candidates, folds, lambda trial: -sharpness(trial)[1])[candidates[0].name]


def _choose(dim: int, folds: list[Fold], train_generator: bool | None) -> tuple[Candidate, Trial | None]:
    """The best preparation, and the generator as asked, or by default where it helps."""
    method = "the fixed hyperbolic distance"
    held = _best([_candidate(method, recipe, FIXED) for recipe in recipes(dim)], folds) if folds else None
    fixed = held.candidate if held else _candidate(method, Recipe(normalize=True), FIXED)
    adaptive = _candidate("the adaptive distance, trained on the support set", fixed.recipe or Recipe(), GENERATOR)
    if train_generator is not None:
        return (adaptive, None) if train_generator else (fixed, held)
    if held is None or len(held.labels) < LEAST_FOR_GENERATOR or held.accuracy() > 0.99:
        return fixed, held
    trained = _best([adaptive], folds)
    gains = trained.hits - held.hits
    if gains.mean() > gains.std() / len(gains) ** 0.5:
        return adaptive, trained
    return replace(fixed, name=f"{method}, since training the generator did not help"), held


def _reused(trained: Predictor) -> Candidate:
    """A trained head and its preparation, with only the classes new."""
    blank = trained.head.for_new_classes()

    def make(training: Training) -> Head:
        return blank.for_new_classes().fit_classes(training.points, training.labels)

    settings = replace(trained.settings, learn_prototypes=False)
    return Candidate(trained.calibration.method, None, make, {"settings": settings})


@torch.no_grad()
def fit_predictor(
    features: Tensor,
    labels: Tensor,
    classes: list[Any],
    encoder: Encoder | None,
    trained: Predictor | None = None,
    train_generator: bool | None = None,
    seed: int = 0,
) -> Predictor:
    """Fit to support features ``[N, n]`` with labels ``0 … P-1``, using the head of ``trained`` if given."""
    dim = features.shape[1]
    if trained is not None:
        require(dim == trained.dim, f"The model takes {trained.dim} features, but the support set has {dim}.")
        features = trained.head.preparation(features)
    with seeded(seed):
        folds = make_folds(features, labels)
        chosen, held = _choose(dim, folds, train_generator) if trained is None else (_reused(trained), None)
        calibration = calibrate(chosen.name, held or _best([chosen], folds)) if folds else Calibration(chosen.name)
        head = chosen.fit(Training(chosen.recipe, features, labels))
    return Predictor(encoder, head, chosen.options["settings"], dim, classes, calibration)
