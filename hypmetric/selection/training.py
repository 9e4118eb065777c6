"""Training a head outside Lightning: as a control, to try a preparation, or on a few labelled photos."""

import copy
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from hypmetric.errors import require
from hypmetric.heads.base import Head
from hypmetric.heads.batches import Batch, Episodes
from hypmetric.heads.dropout import feature_dropout
from hypmetric.heads.losses import OWN_LOSS, Objective
from hypmetric.runtime.loading import Indices
from hypmetric.selection.search import Training
from hypmetric.splits.episodes import EpisodeSampler

WEIGHT_DECAY = 0.1


class Budget(NamedTuple):
    """How much training a head gets. The defaults are those of the shipped few-shot experiments."""

    steps: int = 500
    validate_every: int = 50  # In steps.
    ways: int = 20
    queries: int = 5  # Of each class.
    episodes_per_step: int = 2
    patience: int | None = None  # Training stops after so many validations with no progress.
    seed: int = 0


def train_head(
    head: Head,
    batches: Iterable[Batch],
    optimizer: Optimizer,
    objective: Objective = OWN_LOSS,
    schedule: LRScheduler | None = None,
) -> None:
    """Take one step on each batch of prepared features, with every query adapted."""
    head.train()
    for batch in batches:
        with torch.enable_grad():
            loss = objective(head, batch.scored_by(head, batch.inputs, mine=False), batch.labels)
        if not loss.requires_grad:  # In classification, all its weights may be in `summarize`.
            return
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if schedule is not None:
            schedule.step()


def as_episodes(support: Tensor, queries: Tensor, labels: Tensor, class_ids: Tensor) -> Episodes:
    """Return a batch of support ``[E, P, S, n]``, queries ``[E, Q, n]``, labels ``[E, Q]`` and ids ``[E, P]``."""
    inputs = torch.cat([support.flatten(0, -2), queries.flatten(0, -2)])
    places = torch.arange(len(inputs), device=inputs.device)
    shown, asked = places.split([support.shape[:-1].numel(), labels.numel()])
    ids = torch.arange(len(labels), device=inputs.device)
    return Episodes(inputs, shown.view(support.shape[:-1]), asked.view_as(labels), ids, places, labels, class_ids)


def _episodes_of(head: Head, training: Training, shots: int, budget: Budget, dropout: float) -> Iterator[Episodes]:
    """Yield endless batches of episodes, drawn as a run draws them. Classes that cannot fill one are passed over."""
    labels = training.labels.cpu().numpy()
    sizes = np.bincount(labels)
    usable, rows = sizes[sizes > shots], np.flatnonzero(sizes[labels] > shots)
    require(len(usable) > 1, f"{type(head).__name__} needs two training classes of over {shots} images. Add some.")
    ways, queries = min(budget.ways, len(usable)), min(budget.queries, int(usable.min()) - shots)
    sampler = EpisodeSampler(labels[rows], ways, shots, queries, budget.seed)

    def points(places: Indices) -> Tensor:
        # Only the CPU's generator is seeded here.
        return feature_dropout(training.points[torch.from_numpy(rows[places])], dropout, torch.default_generator)

    for epoch in count():
        for ids in np.arange(budget.validate_every * budget.episodes_per_step).reshape(budget.validate_every, -1):
            support, asked, targets = sampler.deal(ids, epoch)
            numbers = (torch.from_numpy(some).to(training.labels) for some in (targets, labels[rows[support[..., 0]]]))
            yield as_episodes(points(support), points(asked), *numbers)


def _begin(
    head: Head, training: Training, shots: int, budget: Budget, lr: float, dropout: float
) -> tuple[Iterator[Episodes], Optimizer]:
    if head.embedding_dim_map is not None:
        head.embedding_dim_map.start_from(training.points, training.labels)
    optimizer = torch.optim.AdamW(head.trainable_groups(), lr, weight_decay=WEIGHT_DECAY, fused=True)
    return _episodes_of(head, training, shots, budget, dropout), optimizer


def train_whole_budget(head: Head, training: Training, shots: int, budget: Budget, lr: float, dropout: float) -> Head:
    """Train on episodes of so many shots, and keep the last weights. This needs no classes to validate on."""
    batches, optimizer = _begin(head, training, shots, budget, lr, dropout)
    train_head(head, islice(batches, budget.steps), optimizer)
    return head.requires_grad_(False).eval()


def train_on_episodes(
    head: Head, training: Training, held_out: Episodes, budget: Budget, lr: float, dropout: float
) -> Head:
    """Train on episodes of the ``training`` data, and keep the weights that do best on the ``held_out`` episodes.

    Those also set the number of shots. The untrained weights are a candidate, as they are in a run.
    """
    batches, optimizer = _begin(head, training, held_out.training_shots, budget, lr, dropout)
    held_out_points = training.preparation(held_out.inputs)

    @torch.no_grad()
    def validated() -> float:
        answers = held_out.scored_by(head.eval(), held_out_points).logits.argmax(-1)
        return float((answers == held_out.labels).cpu().double().mean())

    best, kept, fruitless = validated(), copy.deepcopy(head), 0
    for done in range(0, budget.steps, budget.validate_every):
        train_head(head, islice(batches, min(budget.validate_every, budget.steps - done)), optimizer)
        accuracy, fruitless = validated(), fruitless + 1
        if accuracy > best:
            best, kept, fruitless = accuracy, copy.deepcopy(head), 0
        if fruitless == budget.patience:
            break
    return kept.requires_grad_(False)
