"""Cutting a few labelled examples into folds for cross-validation."""

import torch
from torch import Tensor

from hypmetric.batches import Examples
from hypmetric.selection.search import Fold

FOLDS = 5
MOST_HELD_OUT = 2000  # In a fold, which bounds the work on large sets.


def shuffled_by_class(labels: Tensor) -> Tensor:
    """All rows ``[N]``, ordered by class and at random within it."""
    shuffled = torch.randperm(len(labels))
    return shuffled[labels[shuffled].argsort(stable=True)]


def make_folds(features: Tensor, labels: Tensor) -> list[Fold]:
    """Folds of features ``[N, n]`` with labels ``[N]``. A class of one is never held out."""
    order = shuffled_by_class(labels)
    spare = order[labels.bincount()[labels[order]] > 1]
    folds = []
    for rows in (spare[number::FOLDS] for number in range(min(FOLDS, len(spare)))):
        held = rows[torch.randperm(len(rows))[:MOST_HELD_OUT]]
        kept = torch.ones_like(labels, dtype=torch.bool).index_fill_(0, held, False)
        folds.append(Fold(features[kept], labels[kept], Examples(features[held], labels[held], held, held)))
    return folds
