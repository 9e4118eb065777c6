"""How unlike every class a photo is. It needs no negative examples."""

from typing import Self

import torch
from torch import Tensor

from hypmetric.heads.base import members_of_each_class
from hypmetric.heads.fitted import Fitted
from hypmetric.heads.preparation import FeaturePreparation, Recipe
from hypmetric.heads.prototypes import midpoints
from hypmetric.selection.search import Fold, Training


class Novelty(Fitted):
    """Features ``[B, n]`` → half the squared distance to the nearest class, ``[B]``: 1 - cosine, for embeddings.

    It has its own preparation and prototypes, from the examples alone. Those that a pile has refined have moved
    towards the pile's strangers.

    Attributes:
        held_out: The novelty of each example while it was held out, which is how novel known photos are.
    """

    prototypes: Tensor
    held_out: Tensor

    def __init__(self) -> None:
        super().__init__("prototypes", "held_out")
        self.preparation = FeaturePreparation()

    def fit(self, training: Training, folds: list[Fold]) -> Self:
        """From prepared examples, and folds of them."""
        self.preparation, recipe = training.preparation, training.preparation.recipe or Recipe()
        classes = members_of_each_class(training.labels)
        self.prototypes = torch.stack([midpoints(training.points[rows], None, recipe.normalize) for rows in classes])
        if folds:
            fitted = (Novelty().fit(Training(recipe, f.features, f.labels, f.spectra), []) for f in folds)
            self.held_out = torch.cat([fit(fold.held_out.inputs) for fit, fold in zip(fitted, folds, strict=True)])
        return self

    def forward(self, features: Tensor) -> Tensor:
        points: Tensor = self.preparation(features)
        nearest = (self.prototypes.square().sum(-1) / 2 - points @ self.prototypes.mT).amin(-1)
        return (nearest + points.square().sum(-1) / 2).clamp_min(0)  # Rounding can take an example's own below 0.


def cut_for(known: Tensor, share: float) -> float:
    """The novelty that this share of known photos exceeds, from the novelties of some, ``[H]``."""
    return float(known.quantile(1 - share))
