"""Learning from unlabelled photos, the *pool*: a better preparation, and a better idea of where each class lies.

1. Near-duplicates count once, and a photo that no chain of neighbours connects to an example is left out.
2. The others are labelled by a few rounds of soft k-means that start from the examples.
3. The pool is trusted as far as it holds the examples' classes, and falls into as many clusters as there are classes.
4. So far, the preparation follows the pool, and each class moves towards its cluster.

``settings.py`` has every number, and the published methods behind the steps.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from hypmetric.geometry.numerics import TINY, norm, with_norms_of
from hypmetric.heads.preparation import FeaturePreparation, Preparation, Unlabelled
from hypmetric.predictor.neighbours import Neighbours
from hypmetric.predictor.settings import Clustering, PoolSettings
from hypmetric.splits.feature_duplicates import without_near_duplicates


class Quality(NamedTuple):
    """What a pool is like. Both figures run from 0 to 1."""

    trust: float
    evenness: float  # 0 for a pool of one class, and 1 for equal classes.


class Refinement(NamedTuple):
    """How ``P`` classes change, by those ``F`` of a pool's photos that are like the examples.

    Attributes:
        photos: Their features, ``[F, n]``.
        preparation: The preparation that has followed them.
        shares: How much each counts for each class, ``[F, P]``.
        pulls: The share of the way from each class's examples to its photos that the class moves, ``[P]``.
    """

    photos: Tensor
    preparation: FeaturePreparation
    shares: Tensor
    pulls: Tensor

    def moved(self, preparation: FeaturePreparation, points: Tensor, labels: Tensor) -> Tensor:
        """Move each class's examples ``[N, n]``, which have had that preparation, towards the pool's photos of it."""
        members = one_hot(labels).to(points)
        on_sphere = preparation.steps is not None and preparation.steps.normalize
        means = members.mT @ points / members.sum(0)[:, None]
        centres = means * (norm(points).mean() / norm(means)) if on_sphere else means
        clusters = self.shares.mT @ preparation(self.photos)
        clusters = clusters / self.shares.sum(0)[:, None].clamp_min(TINY)  # A class may have won no photo.
        steps: Tensor = self.pulls[:, None] * (clusters - centres)
        if not on_sphere:
            return points + steps[labels]
        return with_norms_of(points, points + (steps * norm(means) / norm(centres))[labels])


class _Clustering(NamedTuple):
    """The ``F`` photos of a pool that are like the examples, beside ``N`` examples of ``P`` classes."""

    photos: Tensor  # [F, n]
    examples: Tensor  # [N, n]
    labels: Tensor  # [N]
    reach: Tensor  # [F, P], 1 for the class that a photo is best connected to.
    belonging: float
    settings: Clustering

    def shares(self, probabilities: Tensor) -> Tensor:
        """Return how much each photo counts for each class, ``[F, P]``."""
        confidence = probabilities.amax(1, keepdim=True) ** self.settings.confidence_power
        return probabilities * confidence * self.reach

    def probabilities(self, prepare: FeaturePreparation, weight: float) -> Tensor:
        """Label the photos by soft k-means in which each example has the given weight, ``[F, P]``."""
        points, members, settings = prepare(self.photos), one_hot(self.labels).to(self.examples), self.settings
        of_examples = weight * members.sum(0)[:, None] * normalize(members.mT @ prepare(self.examples))
        shares = probabilities = torch.zeros_like(self.reach)
        for _ in range(settings.rounds):
            totals = of_examples + shares.mT @ points  # [P, n]
            products = points @ totals.mT
            if settings.leaves_one_out:
                products = products - shares  # A point has norm 1, so that is its own part of each product.
            votes = _standardised(products / norm(totals).mT)
            probabilities = (settings.logit_scale * votes).softmax(1)
            shares = shares.lerp(self.shares(probabilities), settings.step)
        return probabilities


class Pool:
    """The distinct photos of a pool, ready to be compared with the examples, or with a fold of them.

    Args:
        unlabelled: The pool, ``[U, n]``. Its order does not matter.
        examples: All the examples, ``[N, n]``. Their duplicates in the pool are left out.
        labels: Their class numbers, ``[N]``.
        usual: The preparation under which photos are labelled.
        settings: The numbers of all steps.
    """

    def __init__(
        self, unlabelled: Tensor, examples: Tensor, labels: Tensor, usual: Preparation, settings: PoolSettings
    ) -> None:
        self.usual, self.settings = usual, settings
        distinct, index = torch.cat([examples, unlabelled]).unique(dim=0, return_inverse=True)
        others = distinct[~torch.isin(torch.arange(len(distinct)), index[: len(examples)])]
        self.photos = others[torch.randperm(len(others))[: settings.largest]]
        if settings.merges_duplicates:
            self.photos = without_near_duplicates(self.photos, examples, labels)
        self._neighbours = Neighbours(self.photos, settings.graph) if len(self.photos) >= settings.fewest else None

    def _clustered(self, features: Tensor, labels: Tensor, examples: int | None) -> _Clustering | None:
        """Compare the pool with examples and then their views, ``[N + V, n]``, unless too few are like them."""
        if self._neighbours is None:
            return None
        chances, belonging = self._neighbours.reach(features[:examples], labels[:examples])
        is_familiar = chances.sum(1) >= self.settings.graph.least_chance
        if is_familiar.sum() < self.settings.fewest:
            return None
        photos, settings = self.photos[is_familiar], self.settings.clustering
        chances = chances[is_familiar] + TINY**2  # So that a photo that meets no class is equally near to all.
        reach = (chances / chances.amax(1, keepdim=True)) ** settings.reach_power
        return _Clustering(photos, features[:examples], labels[:examples], reach, belonging, settings)

    def quality(self, features: Tensor, labels: Tensor, examples: int) -> Quality:
        """Return how far the pool can be trusted, given examples and then their views, ``[N + V, n]``."""
        clustering, settings = self._clustered(features, labels, examples), self.settings.trust
        if clustering is None:
            return Quality(0.0, 0.0)
        steps = Preparation(normalize=True, centre=True, blocks=self.usual.blocks)
        one_class = torch.zeros(len(clustering.photos), dtype=torch.long)
        centred = FeaturePreparation().fit(steps, clustering.photos, one_class)
        probabilities = clustering.probabilities(centred, clustering.settings.example_weight)

        sizes = (probabilities * clustering.reach).sum(0)
        effective_classes = float(sizes.sum().square() / sizes.square().sum())
        by_chance = settings.chance_cohesion / len(clustering.photos)
        cohesion = _cohesion(centred(clustering.photos), probabilities) - by_chance
        trust = np.interp(clustering.belonging, *settings.by_belonging) * np.interp(cohesion, *settings.by_cohesion)
        return Quality(float(trust), (effective_classes - 1) / (len(sizes) - 1))

    def refinement(
        self, steps: Preparation | None, features: Tensor, labels: Tensor, examples: int | None, quality: Quality
    ) -> Refinement | None:
        """Learn from the pool as far as its ``quality`` allows. ``steps`` is the preparation that is to follow it."""
        clustering, settings = self._clustered(features, labels, examples), self.settings.clustering
        if clustering is None:
            return None
        followed = self._followed(clustering, quality)
        preparation = FeaturePreparation().fit(self.usual, features, labels, followed)
        weight = settings.example_weight / max(quality.evenness, settings.least_evenness)
        shares = clustering.shares(clustering.probabilities(preparation, weight))
        of_photos, of_examples = shares.sum(0), settings.moving_weight * weight * clustering.labels.bincount()
        if steps is not None and steps != self.usual:
            preparation = FeaturePreparation().fit(steps, features, labels, followed)
        return Refinement(clustering.photos, preparation, shares, quality.trust * of_photos / (of_photos + of_examples))

    def _followed(self, clustering: _Clustering, quality: Quality) -> Unlabelled:
        """Return the photos with how far the centre moves to their mean, and how far their main directions shrink."""
        (photos, classes), settings = clustering.reach.shape, self.settings.following
        enough = self.settings.trust.photos_per_example * len(clustering.labels)
        reliance = quality.trust * photos / max(photos, enough)
        centring = reliance * float(np.interp(quality.evenness, *settings.centring))
        fullness = min(photos / settings.full_pool, 1) * min(classes / settings.many_classes, 1)
        whitening = settings.whitening * (reliance * quality.evenness) ** settings.whitening_power * fullness
        return Unlabelled(clustering.photos, centring, whitening)


def _cohesion(points: Tensor, probabilities: Tensor) -> float:
    """Return how alike the photos ``[F, n]`` of a cluster are, as a share of how alike close neighbours are.

    It is about 0.7 if the clusters are classes. It is lower if each mixes several classes, or if they cut one apart.
    """
    cosines, (count, classes) = (points @ points.mT).fill_diagonal_(0), probabilities.shape
    clusters = probabilities.argmax(1)
    together = (clusters[:, None] == clusters).fill_diagonal_(False)
    within = cosines[together].sum() / together.sum().clamp_min(1)  # Every photo may be alone in its cluster.
    neighbours = cosines.topk(max(count // (2 * classes), 1)).values.mean()  # They are half as many as a class.
    return float(within / neighbours.clamp_min(TINY))  # Photos that are all unlike have cosines around 0.


def _standardised(cosines: Tensor) -> Tensor:
    return cosines / cosines.std().clamp_min(TINY)  # They are all equal if all the photos are.
