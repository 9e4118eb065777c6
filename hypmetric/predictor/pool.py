"""Learning from unlabelled photos: a better preparation, and a better idea of where each class lies.

1. Near copies count once, and a photo that no chain of neighbours connects to an example is left out.
2. The others are labelled by a few rounds of soft k-means that start from the examples.
3. The pool is trusted as far as it holds the examples' classes, and falls into as many clusters as there are classes.
4. So far, the preparation follows the pool, and each class moves towards its cluster.

The constants were chosen on the ``dev`` domains of docs/results.md, on digits, and on CIFAR-100.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from hypmetric.geometry.numerics import TINY, norm, with_norms_of
from hypmetric.heads.preparation import FeaturePreparation, Preparation, Unlabelled
from hypmetric.heads.prototypes import class_biases
from hypmetric.predictor.neighbours import Neighbours
from hypmetric.splits.feature_duplicates import without_near_duplicates

LARGEST = 4000  # Of a larger pool a sample is used, which bounds the work.
LEAST_CHANCE = 0.1  # A photo is a stranger if a walk from it is less likely than this to meet an example.
FEWEST = 4  # Fewer photos show no clusters.

# Soft k-means
ROUNDS = 8
SHARPNESS = 3.0  # Of the soft labels, on cosines in units of their standard deviation.
ANCHOR = 0.12  # The share of each vote that stays with the examples alone, so that a class cannot drift away.
NEARNESS = 0.3  # The power of a photo's chance of meeting a class, by which it counts for that class.
EXAMPLE_WEIGHT = 0.45  # Whitening has pulled a class's examples together, so each would count for too much.
STEADINESS = 2  # When a class moves, its examples weigh this much more. A wrong photo must not vouch for itself.

# Each measure of a pool, at two values, and the trust that they earn. Between them it is interpolated.
BY_BELONGING = (0.3, 0.65), (0.0, 1.0)
BY_COHESION = (0.45, 0.6), (0.2, 1.0)
BY_CHANCE = 1.6  # A few photos fall into clusters by chance, which adds about this over their number to the cohesion.

CENTRING = (0.45, 0.85), (0.0, 1.0)  # Two values of evenness, and how far the centre moves at them.
WHITENING = 0.3  # The strength of shrinking for a pool whose classes are even,
FULL_POOL, MANY_CLASSES = 200, 15  # and that has at least so many photos and classes.


class Quality(NamedTuple):
    """What a pool is like. Both figures run from 0 to 1."""

    trust: float
    evenness: float  # 0 for a pool of one class, and 1 for equal classes.


class Refinement(NamedTuple):
    """How ``P`` classes change, by those ``F`` of a pool's photos that are no strangers.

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
        steps = _weighted_means(self.shares, preparation(self.photos)) - centres

        # What all the steps have in common tells only how the pool differs from the examples. It would bring the
        # classes that move nearer to every query. Without it, a pool of one class moves nothing.
        steps = self.pulls[:, None] * (steps - _weighted_means(self.pulls[:, None], steps))
        if not on_sphere:
            return points + steps[labels]
        return with_norms_of(points, points + (steps * norm(means) / norm(centres))[labels])


class Pool:
    """The distinct photos of a pool, ready to be compared with the examples, or with a fold of them.

    Args:
        unlabelled: The pool, ``[U, n]``. Its order does not matter.
        examples: All the examples, ``[N, n]``. Their copies in the pool are left out.
        labels: Their class numbers, ``[N]``.
        usual: The preparation under which photos are labelled.
    """

    def __init__(self, unlabelled: Tensor, examples: Tensor, labels: Tensor, usual: Preparation) -> None:
        distinct, index = torch.cat([examples, unlabelled]).unique(dim=0, return_inverse=True)
        others = distinct[~torch.isin(torch.arange(len(distinct)), index[: len(examples)])]
        self.photos = without_near_duplicates(others[torch.randperm(len(others))[:LARGEST]], examples, labels)
        self.usual = usual
        self._neighbours = Neighbours(self.photos) if len(self.photos) >= FEWEST else None

    def _clustered(self, features: Tensor, labels: Tensor, examples: int | None) -> "_Clustering | None":
        """Compare the pool with examples and then their views, ``[N + V, n]``, unless too few are like them."""
        if self._neighbours is None:
            return None
        chances, belonging = self._neighbours.reach(features[:examples], labels[:examples])
        if (familiar := chances.sum(1) > LEAST_CHANCE).sum() < FEWEST:
            return None
        alone = FeaturePreparation().fit(self.usual, features, labels)
        cosines = alone(self.photos[familiar]) @ normalize(one_hot(labels).to(features).mT @ alone(features)).mT
        nearness = (chances[familiar] / chances[familiar].amax(1, keepdim=True)) ** NEARNESS
        anchor = cosines - class_biases(labels[:examples])
        return _Clustering(self.photos[familiar], features[:examples], labels[:examples], anchor, nearness, belonging)

    def quality(self, features: Tensor, labels: Tensor, examples: int) -> Quality:
        """Return how far the pool can be trusted, given examples and then their views, ``[N + V, n]``."""
        if (clustering := self._clustered(features, labels, examples)) is None:
            return Quality(0.0, 0.0)
        steps = Preparation(normalize=True, centre=True, blocks=self.usual.blocks)
        one_class = torch.zeros(len(clustering.photos), dtype=torch.long)
        centred = FeaturePreparation().fit(steps, clustering.photos, one_class)
        probabilities = clustering.probabilities(centred, EXAMPLE_WEIGHT)
        sizes = (probabilities * clustering.nearness).sum(0)
        effective_classes = float(sizes.sum().square() / sizes.square().sum())
        cohesion = _cohesion(centred(clustering.photos), probabilities)
        trust = np.interp(clustering.belonging, *BY_BELONGING) * np.interp(cohesion, *BY_COHESION)
        return Quality(float(trust), (effective_classes - 1) / (len(sizes) - 1))

    def refinement(
        self, steps: Preparation | None, features: Tensor, labels: Tensor, examples: int | None, quality: Quality
    ) -> Refinement | None:
        """Learn from the pool as far as its ``quality`` allows. ``steps`` is the preparation that is to follow it."""
        if (clustering := self._clustered(features, labels, examples)) is None:
            return None
        followed = _followed(clustering.photos, quality, len(clustering.labels), clustering.anchor.shape[1])
        usual = FeaturePreparation().fit(self.usual, features, labels, followed)
        weight = EXAMPLE_WEIGHT / max(quality.evenness, 0.3)  # A skewed pool counts for less, up to a point.
        shares = clustering.shares(clustering.probabilities(usual, weight))
        pulls = quality.trust * shares.sum(0) / (shares.sum(0) + STEADINESS * weight * clustering.labels.bincount())
        if steps is not None and steps != self.usual:
            usual = FeaturePreparation().fit(steps, features, labels, followed)
        return Refinement(clustering.photos, usual, shares, pulls)


class _Clustering(NamedTuple):
    """The ``F`` photos of a pool that are no strangers, beside ``N`` examples of ``P`` classes."""

    photos: Tensor  # [F, n]
    examples: Tensor  # [N, n]
    labels: Tensor  # [N]
    anchor: Tensor  # [F, P], the scores by the examples alone.
    nearness: Tensor  # [F, P], 1 for the class that a photo is best connected to.
    belonging: float

    def shares(self, probabilities: Tensor) -> Tensor:
        """Return how much each photo counts for each class, ``[F, P]``. A doubtful photo counts for little."""
        return probabilities * probabilities.amax(1, keepdim=True) * self.nearness

    def probabilities(self, prepare: FeaturePreparation, weight: float) -> Tensor:
        """Label the photos by soft k-means in which each example has the given weight, ``[F, P]``."""
        points, members = prepare(self.photos), one_hot(self.labels).to(self.examples)
        sums = weight * members.sum(0)[:, None] * normalize(members.mT @ prepare(self.examples))
        shares = probabilities = torch.zeros_like(self.anchor)
        for _ in range(ROUNDS):
            totals = sums + shares.mT @ points
            cosines = (points @ totals.mT - shares) / norm(totals).mT  # No photo votes for itself.
            probabilities = (SHARPNESS * _standardised(cosines).lerp(_standardised(self.anchor), ANCHOR)).softmax(1)
            shares = shares.lerp(self.shares(probabilities), 0.5)  # Half steps, or two photos could swap for ever.
        return probabilities


def _cohesion(points: Tensor, probabilities: Tensor) -> float:
    """Return how alike the photos ``[F, n]`` of a cluster are, as a share of how alike close neighbours are.

    It is about 0.7 if the clusters are classes. It is lower if each mixes several classes, or if they cut one apart.
    """
    cosines, (count, classes) = (points @ points.mT).fill_diagonal_(0), probabilities.shape
    clusters = probabilities.argmax(1)
    together = (clusters[:, None] == clusters).fill_diagonal_(False)
    within = cosines[together].sum() / together.sum().clamp_min(1)  # Every photo may be alone in its cluster.
    neighbours = cosines.topk(max(count // (2 * classes), 1)).values.mean()  # They are half as many as a class.
    return float(within / neighbours.clamp_min(TINY)) - BY_CHANCE / count


def _followed(photos: Tensor, quality: Quality, examples: int, classes: int) -> Unlabelled:
    """Return the photos with how far the centre moves to their mean, and how much their main directions are shrunk.

    In a skewed pool both belong to its large classes, which must not be lost. With few classes the main directions
    are those between the classes, and in a small pool every direction is a main one.
    """
    knowledge = min(len(photos) / examples, 1)  # A pool that is smaller than the examples knows less than they do.
    reliance = quality.trust * knowledge
    fullness = min(len(photos) / FULL_POOL, 1) * min(classes / MANY_CLASSES, 1)
    centring = reliance * float(np.interp(quality.evenness, *CENTRING))
    return Unlabelled(photos, centring, WHITENING * (reliance * quality.evenness) ** 4 * fullness)


def _weighted_means(weights: Tensor, points: Tensor) -> Tensor:
    """Return a mean of the points ``[F, n]`` for each column of weights ``[F, P]``. A column may be all 0."""
    return weights.mT @ points / weights.sum(0)[:, None].clamp_min(TINY)


def _standardised(cosines: Tensor) -> Tensor:
    return cosines / cosines.std().clamp_min(TINY)  # They are all equal if all the photos are.
