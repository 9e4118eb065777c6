"""How unlike every class a photo is. It needs no negative examples."""

from typing import Self

import torch
from torch import Tensor

from hypmetric.geometry.numerics import TINY
from hypmetric.heads.base import members_of_each_class
from hypmetric.heads.fitted import Fitted
from hypmetric.heads.preparation import FeaturePreparation, Preparation
from hypmetric.heads.prototypes import midpoints
from hypmetric.predictor.settings import SETTINGS
from hypmetric.selection.search import Training
from hypmetric.splits.folds import Fold, folds_to_hold


class Novelty(Fitted):
    """Measures half the squared distance ``[B]`` from features ``[B, n]`` to the nearest class.

    For an encoder's features, which are normalised, that is one minus the cosine.

    It has its own preparation and prototypes, from the examples alone. Those that a pool has refined have moved
    towards its out-of-distribution photos.

    Attributes:
        held_out: The novelties of examples while they were held out, which is how novel known photos are.
    """

    prototypes: Tensor
    held_out: Tensor

    def __init__(self) -> None:
        super().__init__("prototypes", "held_out")
        self.preparation = FeaturePreparation()

    def fit(self, training: Training, folds: list[Fold]) -> Self:
        """Take the prototypes from prepared examples, and the held-out novelties from folds of them."""
        self.preparation, steps = training.preparation, training.preparation.steps or Preparation()
        classes = members_of_each_class(training.labels)
        self.prototypes = torch.stack([midpoints(training.points[rows], None, steps.normalize) for rows in classes])
        folds = folds[: folds_to_hold(SETTINGS.doubt.enough_held_out, folds)]
        if folds:
            fitted = (Novelty().fit(Training(steps, f.features, f.labels, f.spectra), []) for f in folds)
            self.held_out = torch.cat([fit(fold.held_out.inputs) for fit, fold in zip(fitted, folds, strict=True)])
        return self

    def to_classes(self, features: Tensor) -> Tensor:
        """Return half the squared distance to each class, ``[B, P]``."""
        points: Tensor = self.preparation(features)
        halves = (self.prototypes.square().sum(-1) + points.square().sum(-1, keepdim=True)) / 2
        return (halves - points @ self.prototypes.mT).clamp_min(0)  # Rounding can take an example's own below 0.

    def forward(self, features: Tensor) -> Tensor:
        return self.to_classes(features).amin(-1)

    def doubtful_range(self) -> tuple[float, float]:
        """Return the novelty at which doubt about a photo begins, and that at which nothing is known about it."""
        if self.preparation.steps is not None and self.preparation.steps.normalize:
            cosine = 1 - float(self.held_out.median()) if len(self.held_out) else SETTINGS.doubt.usual_cosine
            cosine = max(cosine, 0.05)  # Examples that tell nothing have cosines around 0.
            return 1 - SETTINGS.doubt.doubtful_cosine * cosine, 1.0
        # Measurements are doubtful if they lie further from every class than known ones do, or than classes do.
        apart = torch.pdist(self.prototypes[:1000]).median().square() / 2
        start = max(2 * float(self.held_out.quantile(0.95)) if len(self.held_out) else float(apart), TINY)
        return start, 4 * start


def familiarity(novelties: Tensor, start: float, end: float) -> Tensor:
    """Return the factor on each photo's logits, which falls from 1 to nearly 0 over a ``doubtful_range``."""
    return ((end - novelties) / (end - start)).clamp(SETTINGS.doubt.least_familiarity, 1.0)


def backing(to_classes: Tensor, logits: Tensor) -> Tensor:
    """Return a factor ``[B, 1]`` on a refined head's logits, by how far the examples alone agree with its answer.

    A pool can give a whole cluster the wrong class, and the cluster's photos then look very sure.
    """
    answer = logits.argmax(-1, keepdim=True)
    lead = to_classes.scatter(1, answer, torch.inf).amin(-1, keepdim=True) - to_classes.gather(1, answer)
    settings = SETTINGS.doubt
    return (settings.backing_at_a_tie + settings.backing_slope * lead).clamp(*settings.backing_bounds)


def cut_for(known: Tensor, share: float) -> float:
    """Return the novelty that this share of known photos exceeds, given the novelties of some, ``[H]``."""
    return float(known.quantile(1 - share))
