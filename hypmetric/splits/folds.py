"""Folds: a run's validation split is one, and a few labelled examples are cut into several."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from hypmetric.heads.batches import Batch, Examples, LaterClasses
from hypmetric.heads.preparation import Blocks, FeaturePreparation, Spectra, in_parts
from hypmetric.scoring.hierarchy import TrainingClasses

FOLDS = 5
MOST_HELD_OUT = 2000  # In a fold, which bounds the work on large sets.


@dataclass(frozen=True)
class Fold:
    """Features to fit on, and others to be judged by."""

    features: Tensor  # [N, n]
    labels: Tensor  # [N]
    held_out: Batch | LaterClasses  # Its inputs are features too.
    blocks: Blocks = ()
    examples: int | None = None  # If the features end in other views of the examples, how many rows come first.
    training_classes: TrainingClasses | None = None  # Those that the labels number, where a head may ask about them.
    spectra: Spectra = field(default_factory=dict, init=False)  # Kept from one preparation and one search to the next.

    def prepared(self, preparation: FeaturePreparation) -> "Fold":
        """Return the fold with all its features prepared."""
        held_out = self.held_out._replace(inputs=preparation(self.held_out.inputs))
        return Fold(in_parts(preparation, self.features), self.labels, held_out)

    def to(self, device: torch.device) -> "Fold":
        """Return the fold on that device."""
        return replace(
            self, features=self.features.to(device), labels=self.labels.to(device), held_out=self.held_out.to(device)
        )


def shuffled_by_class(labels: Tensor) -> Tensor:
    """Return all row numbers ``[N]``, ordered by class and at random within it."""
    shuffled = torch.randperm(len(labels))
    return shuffled[labels[shuffled].argsort(stable=True)]


def make_folds(features: Tensor, labels: Tensor, groups: Tensor, examples: int, unchecked: Tensor) -> list[Fold]:
    """Return folds that keep each group whole. A class is held out only as far as it keeps something to learn from.

    Args:
        features: ``[N, n]``.
        labels: ``[N]``.
        groups: For each row, the first row that it is a duplicate or a view of, or shares a group with, ``[N]``.
        examples: How many of the first rows are examples. The others are views, which no fold is judged by.
        unchecked: Whether each row's label may be a guess, or its group is unknown, ``[N]``. Such a row is not held
            out. Nor is it learned from, unless its class has no others, since it may give the held-out ones away.
    """
    unused = unchecked & torch.isin(labels, labels[~unchecked])
    classes, their_groups = torch.stack([labels, groups])[:, ~unchecked].unique(dim=1)
    firsts = groups[~unchecked].unique()
    firsts = firsts[shuffled_by_class(labels[firsts])]
    spare = firsts[torch.isin(firsts, their_groups[classes.bincount()[classes] > 1])]
    folds = []
    for dealt in _dealt(spare, classes, their_groups):
        turn = _place_in_class(labels[dealt])  # Taken class after class, so that the cap spares the small ones.
        out = torch.isin(groups, dealt[turn.argsort(stable=True)[:MOST_HELD_OUT]])
        out &= torch.isin(labels, labels[~out & ~unused])
        held, kept = (out & ~unchecked)[:examples].nonzero()[:, 0], ~out & ~unused
        if len(held):
            held_out = Examples(features[held], labels[held], held, held)
            folds.append(Fold(features[kept], labels[kept], held_out, examples=int(kept[:examples].sum())))
    return folds


def folds_to_hold(count: int, folds: list[Fold]) -> int:
    """Return how many of the first folds it takes to hold out ``count`` examples: one too many, if all fall short."""
    return 1 + sum(so_far < count for so_far in accumulate(len(fold.held_out.rows) for fold in folds))


def _dealt(spare: Tensor, classes: Tensor, groups: Tensor) -> list[Tensor]:
    """Deal the ``spare`` groups into folds so that each class is spread over them.

    ``classes`` and ``groups`` list each pair of a class and a group that holds some of it.
    """
    count = min(FOLDS, len(spare))
    if len(groups.unique()) == len(groups):  # Each is of one class, and they come in the order of their classes.
        return [spare[number::FOLDS] for number in range(count)]
    held: dict[int, list[int]] = defaultdict(list)
    for label, group in zip(classes.tolist(), groups.tolist(), strict=True):
        held[group].append(label)
    totals = classes.bincount().numpy()
    taken, folds = np.zeros((count, len(totals))), [list[int]() for _ in range(count)]
    rarest_first = sorted(spare.tolist(), key=lambda group: totals[held[group]].min())
    for group in rarest_first:
        shares = (taken[:, held[group]] + 1) / totals[held[group]]
        lost = (shares == 1).sum(1)  # A class that lies wholly in one fold cannot be tested.
        best = min(range(count), key=lambda fold: (lost[fold], shares[fold].sum(), len(folds[fold])))
        taken[best, held[group]] += 1
        folds[best].append(group)
    return [torch.tensor(fold) for fold in folds if fold]


def _place_in_class(labels: Tensor) -> Tensor:
    """Number the members of each class from 0, given sorted labels ``[N]``."""
    return torch.arange(len(labels)) - torch.searchsorted(labels, labels)
