"""Fitting a classifier to a small support set, with every choice made by cross-validation on it."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, require
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.base import Head
from hypmetric.heads.build import build_head
from hypmetric.heads.mining import ambiguity, threshold_for
from hypmetric.heads.preparation import Recipe, candidates
from hypmetric.heads.settings import ModelSettings
from hypmetric.heads.training import make_optimizer, perturbed
from hypmetric.predictor import Calibration, Predictor

FOLDS = 5
MOST_HELD_OUT = 2000  # In a fold, which bounds the work on large sets.
REVIEW_SHARE = 0.25
LEAST_FOR_GENERATOR = 100  # Fewer held-out examples could not show that it helps.
STEPS, WAYS, SHOTS = 60, 64, 5

FIXED = ModelSettings(projection=False, curvature="fixed")
GENERATOR = ModelSettings(rank=4, hidden=32, lr=1e-3, dropout=0.3)

Fit = Callable[[Tensor, Tensor], Head]  # Features [N, n] and labels [N] → a head with its classes stored.


class HeldOut(NamedTuple):
    """A head's answers for the ``H`` examples that cross-validation held out."""

    logits: Tensor  # [H, P]
    ambiguity: Tensor  # [H]
    labels: Tensor  # [H]

    @property
    def hits(self) -> Tensor:
        return (self.logits.argmax(-1) == self.labels).double()

    def sharpness(self) -> tuple[float, float]:
        """The factor on the logits that makes the labels likeliest, and the loss there.

        The labels are smoothed by Laplace's rule, so that a few right answers do not mean certainty.
        """
        logits = self.logits.double() - self.logits.amax(-1, keepdim=True)
        logits = logits.maximum(logits.nan_to_num(neginf=0).amin(-1, keepdim=True))  # A shortlist leaves -inf.

        def loss(log_factor: float) -> float:
            return float(
                cross_entropy(logits * math.exp(log_factor), self.labels, label_smoothing=2 / (len(logits) + 2))
            )

        best = minimize_scalar(loss, bounds=(-6, 6), method="bounded", options={"xatol": 1e-3})
        return math.exp(best.x), float(best.fun)


class Choice(NamedTuple):
    """A head, how to fit it, and its held-out answers if they are known already."""

    method: str
    settings: ModelSettings
    fit: Fit
    held: HeldOut | None = None


def _members(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows ordered by class and at random within it ``[N]``, and each class's start and size ``[P]``."""
    shuffled, counts = torch.randperm(len(labels)), labels.bincount()
    return shuffled[labels[shuffled].argsort(stable=True)], counts.cumsum(0) - counts, counts


def _folds(labels: Tensor) -> list[Tensor]:
    """The rows that each fold holds out. A class always keeps one, so a class of one is never held out."""
    order, _, counts = _members(labels)
    spare = order[counts[labels[order]] > 1]
    return [rows[torch.randperm(len(rows))[:MOST_HELD_OUT]] for k in range(FOLDS) if len(rows := spare[k::FOLDS])]


def _cross_validate(fit: Fit, features: Tensor, labels: Tensor, folds: list[Tensor]) -> HeldOut:
    parts = []
    for rows in folds:
        kept = torch.ones_like(labels, dtype=torch.bool).index_fill_(0, rows, False)
        head = fit(features[kept], labels[kept])
        scores = head.classify(head.preparation(features[rows]))
        assert scores.fixed is not None
        parts.append((scores.logits, ambiguity(scores.fixed), labels[rows]))
    return HeldOut(*map(torch.cat, zip(*parts, strict=True)))


def _train(head: Head, points: Tensor, labels: Tensor) -> None:
    """Train the generator on episodes in which each class's query is not among its support."""
    optimizer = make_optimizer(head, GENERATOR)
    for _ in range(STEPS):
        order, starts, counts = _members(labels)
        classes = torch.randperm(len(counts))[:WAYS]
        starts, counts = starts[classes, None], counts[classes, None]
        asked = (counts // 2).clamp(max=max(WAYS * 2 // len(classes), 2))  # About 128 queries a step.
        support = order[starts + asked + torch.arange(SHOTS) % (counts - asked)]
        targets, nth = (torch.arange(int(asked.max())) < asked).nonzero().mT
        if len(targets):
            with torch.enable_grad():
                queries = perturbed(points[order[starts[targets, 0] + nth]], GENERATOR)
                optimizer.zero_grad()
                head.loss(head.compare(queries, head.summarize(points[support])), targets).backward()
            optimizer.step()


def _fresh(recipe: Recipe, settings: ModelSettings) -> Fit:
    def fit(features: Tensor, labels: Tensor) -> Head:
        head = build_head(settings, features.shape[1], 0)
        points = head.preparation.fit(recipe, features, labels)(features)
        if settings.projection:
            _train(head, points, labels)
        return head.fit_classes(points, labels).eval()

    return fit


def _helps(trained: HeldOut, fixed: HeldOut) -> bool:
    """Whether the paired gain is more than its standard error."""
    gains = trained.hits - fixed.hits
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def _choose(features: Tensor, labels: Tensor, folds: list[Tensor], train_generator: bool | None) -> Choice:
    """The best preparation, and the generator as asked, or by default where it helps."""
    recipe, held = Recipe(normalize=True), None
    if folds:
        recipes = candidates(features.shape[1])
        tried = {recipe: _cross_validate(_fresh(recipe, FIXED), features, labels, folds) for recipe in recipes}
        recipe = min(tried, key=lambda recipe: tried[recipe].sharpness()[1])  # Far less noisy than accuracy.
        held = tried[recipe]
    fixed = Choice("the fixed hyperbolic distance", FIXED, _fresh(recipe, FIXED), held)
    adaptive = Choice("the adaptive distance, trained on the support set", GENERATOR, _fresh(recipe, GENERATOR))
    if train_generator is not None:
        return adaptive if train_generator else fixed
    if held is None or len(held.labels) < LEAST_FOR_GENERATOR or held.hits.mean() > 0.99:
        return fixed
    with_generator = _cross_validate(adaptive.fit, features, labels, folds)
    if _helps(with_generator, held):
        return adaptive._replace(held=with_generator)
    return fixed._replace(method=f"{fixed.method}, since training the generator did not help")


def _reuse(trained: Predictor, dim: int) -> Choice:
    """A trained head and its preparation, with only the classes new."""
    if not isinstance(trained.head, AdaptiveHead):
        raise InputError(f"The {trained.settings.head} head cannot take new classes. Use an adaptive run.")
    require(dim == trained.dim, f"The model takes {trained.dim} features, but the support set has {dim}.")
    head = copy.deepcopy(trained.head)
    head.shift = None  # What it learned of its own classes does not carry over.
    settings = replace(trained.settings, learn_prototypes=False)
    return Choice(trained.calibration.method, settings, lambda x, labels: head.fit_classes(head.preparation(x), labels))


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
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        folds, dim = _folds(labels), features.shape[1]
        choice = _choose(features, labels, folds, train_generator) if trained is None else _reuse(trained, dim)
        calibration = Calibration(choice.method)
        if folds:
            held = choice.held or _cross_validate(choice.fit, features, labels, folds)
            accuracy, review = float(held.hits.mean()), threshold_for(held.ambiguity, REVIEW_SHARE)
            calibration = Calibration(choice.method, accuracy, len(held.labels), held.sharpness()[0], review)
        return Predictor(encoder, choice.fit(features, labels), choice.settings, dim, classes, calibration)
