"""A head's own choice of feature preparation: it is trained briefly under several, and validation decides.

A head that learns much can want less whitening than the fixed distance does, since whitening also amplifies noise.
"""

from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import torch

from hypmetric.files.storage import cache_entry, digest
from hypmetric.formats import checkpoints
from hypmetric.heads.base import Head
from hypmetric.heads.batches import NONE, Episodes, Examples
from hypmetric.heads.dropout import feature_dropout
from hypmetric.heads.preparation import FeaturePreparation, Preparation, preparations_to_try
from hypmetric.models.settings import ModelSettings
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.randomness import seeded
from hypmetric.selection.calibration import Weighting, fit_logit_scale
from hypmetric.selection.controls import (
    CONTROL_FILE,
    SCREENING_STEPS,
    code_digest,
    data_digest,
    stored_or_locked,
    with_few_episodes,
)
from hypmetric.selection.making import OwnHeads
from hypmetric.selection.search import Candidate, Training, Trial, search
from hypmetric.selection.table import HEADS
from hypmetric.selection.training import Budget, train_head, train_on_episodes
from hypmetric.splits.folds import Fold

# In classification. A small sample is gone through several times, so that overfitting shows as in a whole run.
SAMPLE, BATCH, STEPS = 6400, 256, 100


def _trained_on_a_sample(head: Head, training: Training, settings: ModelSettings) -> Head:
    points, labels = training.sample(SAMPLE)
    if head.embedding_dim_map is not None:
        head.embedding_dim_map.start_from(points, labels)
    head.fit_classes(points, labels).train().begin_training(seed=0)

    def batch() -> Examples:
        drawn = torch.randperm(len(points))[:BATCH]
        return Examples(feature_dropout(points[drawn], settings.dropout), labels[drawn], drawn, drawn)

    groups = head.trainable_groups()
    if groups:
        optimizer = settings.optimizer(groups)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
        train_head(head, (batch() for _ in range(STEPS)), optimizer, settings.objective, schedule)
    if head.has_own_space and not head.keeps_summaries:  # The classes have moved with the space.
        head.eval().fit_classes(points, labels)
    return head


def _likelihood(trial: Trial) -> float:
    """Return the held-out log-likelihood at the best temperature. After so few steps, accuracy is too noisy."""
    known = trial.labels != NONE
    logits, labels = trial.scores.logits[known].cpu(), trial.labels[known].cpu()
    return -fit_logit_scale(logits, labels, Weighting.of(labels))[1]


def _best(settings: ModelSettings, fold: Fold, start: Preparation, own: OwnHeads) -> FeaturePreparation:
    """Return the fitted preparation under which a briefly trained head validates best.

    It tries those with the power of ``start``, which is a control's choice, and then the others at the best strength of
    whitening.
    """
    fold = with_few_episodes(fold)
    dim, held_out = fold.features.shape[1], fold.held_out
    choices = preparations_to_try(dim, fold.blocks, asdict(settings))

    def make(training: Training) -> Head:
        classes = 0 if isinstance(held_out, Episodes) else int(fold.labels.max()) + 1
        with seeded(0):
            head = settings.build_head(dim, classes, own, training=fold.training_classes).to(fold.features.device)
            if not isinstance(held_out, Episodes):
                return _trained_on_a_sample(head, training, settings)
            return train_on_episodes(head, training, held_out, Budget(SCREENING_STEPS), settings.lr, settings.dropout)

    def trials(preparations: list[Preparation]) -> list[Trial]:
        candidates = [Candidate("head", one, make) for one in preparations]
        return list(search(progress(candidates, "Trying feature preparations"), [fold], _likelihood).values())

    log.info("Choosing the head's feature preparation on validation data.")
    first = [one for one in choices if one.power == start.power]
    (best,) = trials(first)
    strength = (best.candidate.preparation or start).whiten
    second = [one for one in choices if one.whiten == strength and one not in first]
    return max([best, *trials(second)], key=_likelihood).head.preparation


def own_preparation(
    settings: ModelSettings, fold: Fold, start: Preparation, own: OwnHeads, device: torch.device
) -> dict[str, Any]:
    """Return the state dict of the head's choice. It is cached for other seeds, unless the head is the user's own."""
    plain = replace(settings, projection=False, curvature="fixed")  # Our generator would double the time.
    key = digest(code_digest(), data_digest(fold, device), asdict(plain), asdict(start))
    folder = cache_entry("controls", key, about=f"the feature preparation of the {settings.head} head")
    with ExitStack() as lock:
        stored = stored_or_locked(folder, lock) if settings.head in HEADS else None
        if stored:
            return dict(stored["state"])
        state = _best(plain, fold.to(device), start, own).cpu().state_dict()
        if settings.head in HEADS:
            checkpoints.save({"state": state}, folder / CONTROL_FILE, "control")
    return state
