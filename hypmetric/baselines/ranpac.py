"""RanPAC: ridge regression on many random features, whose sums take in new classes without the old examples.

McDonnell, Gong, Parvaneh, Abbasnejad and van den Hengel (2023), "RanPAC: Random Projections and Pre-trained Models for
Continual Learning", https://arxiv.org/abs/2307.02251

A class of five examples would count for nothing beside one of 500. So a class that is added later borrows from the
first classes that resemble it, and is represented by samples from the resulting Gaussian. That is the calibration of
Goswami, Twardowski and van de Weijer (2024, https://arxiv.org/abs/2404.06622), whose code this follows. Their encoder
is first tuned on the base classes, and here it is frozen.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from hypmetric.baselines.r2d2 import RidgeHead
from hypmetric.errors import require
from hypmetric.geometry.numerics import TINY
from hypmetric.heads.base import Head, members_of_each_class
from hypmetric.heads.prototypes import products
from hypmetric.runtime import limits

OWN_MEAN, OWN_COVARIANCE = 0.75, 0.5  # How much of each a new class keeps. The rest is borrowed.
RESEMBLANCE = 16  # The factor on the cosines between class means, before their softmax.
ROWS = 2048  # Points whose random features are held at once.


class RanPACHead(RidgeHead):
    """In an episode it is ridge regression on the random features of the support set.

    Args:
        dim: The feature width.
        penalty: The ridge penalty, for random features of about norm 1.
        width: The number of random features.
        samples: How many samples stand for a class that is added later.
        weight: How many examples each of those counts as. The source has 800 samples that count as one.
    """

    can = Head.can
    projection: Tensor

    def __init__(
        self, dim: int, penalty: float = 1.0, width: int = 4000, samples: int = 400, weight: float = 2.0
    ) -> None:
        super().__init__(penalty)
        require(min(width, samples, weight) > 0, "width, samples and weight must be above 0.")
        limits.require_at_most("The width squared, a matrix's entries,", width * width, limits.HEAD_WEIGHTS)
        self.samples, self.weight = samples, weight
        random = torch.Generator().manual_seed(0)
        self.register_buffer("projection", torch.randn(width, dim, generator=random) * (2 / width) ** 0.5)
        self._gram = self._targets = torch.empty(0)  # Σ h hᵀ and Σ y hᵀ over the random features h so far.
        self._first: Sequence[Tensor] = ()  # The first classes' points. Only their means and covariances are used.

    def embed(self, points: Tensor) -> Tensor:
        return products(points, self.projection).relu()

    def _narrowed(self, points: Tensor) -> Tensor:
        """Return the points as ``embed`` gets them. The random features of all at once would fill the memory."""
        return points if self.embedding_dim_map is None else self.embedding_dim_map(points)

    @torch.no_grad()
    def fit_classes(self, points: Tensor, labels: Tensor) -> Self:
        width, points = len(self.projection), self._narrowed(points)
        self._gram, self._targets = points.new_zeros(width, width), points.new_zeros(0, width)
        self._first = [points[rows] for rows in members_of_each_class(labels)]
        return self._take_in(points, labels)

    @torch.no_grad()
    def add_classes(self, points: Tensor, labels: Tensor) -> Self:
        require(bool(self._first), "A stored ranpac head does not keep the sums that new classes need. Fit it again.")
        random, points, drawn = torch.Generator().manual_seed(len(self.classes)), self._narrowed(points), []
        for mean, covariance in self.gaussians([points[rows] for rows in members_of_each_class(labels)]):
            noise = torch.randn(self.samples, len(mean), generator=random).to(points)
            # Features that never vary leave the covariance singular, and Cholesky's method needs it definite.
            covariance.diagonal().add_(1e-5 * covariance.trace() + TINY)
            drawn.append(mean + products(noise, torch.linalg.cholesky(covariance)))
        numbers = torch.arange(len(drawn), device=points.device)
        return self._take_in(torch.cat(drawn), numbers.repeat_interleave(self.samples), self.weight)

    def gaussians(self, classes: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Return the calibrated mean ``[n]`` and covariance ``[n, n]`` of each new class ``[S, n]``."""
        own, first = (torch.stack([some.mean(0) for some in kind]) for kind in (classes, self._first))
        shares = (RESEMBLANCE * products(normalize(own), normalize(first))).softmax(-1)  # [new, first]
        covariances = OWN_COVARIANCE * torch.stack(list(map(_covariance, classes)))
        for share, examples in zip(shares.mT, self._first, strict=True):
            covariances.addcmul_(share[:, None, None], _covariance(examples), value=1 - OWN_COVARIANCE)
        return zip((shares @ first).lerp(own, OWN_MEAN), covariances, strict=True)

    def _take_in(self, points: Tensor, labels: Tensor, weight: float = 1.0) -> Self:
        """Add classes with the labels ``0 … P-1`` to the sums, and solve for the weights of all classes."""
        targets = points.new_zeros(int(labels.max()) + 1, len(self.projection))
        for some, their_labels in zip(points.split(ROWS), labels.split(ROWS), strict=True):
            features = self.embed(some).mT.contiguous()
            self._gram.add_(products(features, features), alpha=weight)
            targets += products(one_hot(their_labels, len(targets)).mT.to(features), features)
        self._targets = torch.cat([self._targets, weight * targets])
        system = self._gram.clone()
        system.diagonal().add_(self.penalty + 1e-6 * system.trace())  # Rounding must not outweigh a small penalty.
        self.classes = torch.cholesky_solve(self._targets.mT, torch.linalg.cholesky(system)).mT.contiguous()
        return self


def _covariance(examples: Tensor) -> Tensor:
    deviations = (examples - examples.mean(0)).mT.contiguous()
    return products(deviations, deviations) / max(len(examples) - 1, 1)  # One example has no spread.
