"""Finding near-duplicates by their thumbnails.

Images are compared as tiny grey pictures and not by an encoder's features, so that every encoder gets the same split.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hypmetric.images.looks import THUMBNAIL_SIDE
from hypmetric.runtime.loading import Indices
from hypmetric.splits.feature_duplicates import chains, distance_between_classes, grouped, linked

# Two images are near-duplicates within a distance that is chosen for each class. ALWAYS and NEVER bound it, as
# shares of the usual distance between classes, which is small where a fixed camera makes all images alike.
ALWAYS, NEVER = 0.15, 0.4
WITHIN = 0.45  # Between those bounds, it is this share of the upper quartile of the distances within the class.
# Look-alikes such as digits form chains of near neighbours. Shortening the distance a few times breaks those chains,
# while the frames of a video stay linked.
SHORTER, TRIES = 0.7, 3


def duplicates_among(thumbnails: Tensor, labels: Tensor) -> Indices:
    """Return for each RGB thumbnail ``[N, side, side, 3]`` the first of its class that it is a near-duplicate of."""
    pixels = thumbnails.flatten(1)
    between = distance_between_classes(_pictures(pixels).flatten(1), labels)
    return grouped(pixels, labels, lambda members: _near_duplicates(_pictures(members), between)).numpy()


def _pictures(pixels: Tensor) -> Tensor:
    """Turn flattened RGB thumbnails ``[M, side · side · 3]`` into grey pictures ``[M, side, side]``.

    Each has mean 0 and norm 1, so that a change of lighting makes no difference.
    """
    grey = pixels.view(-1, THUMBNAIL_SIDE**2, 3).float().mean(2)
    deviations = grey - grey.mean(1, keepdim=True)
    deviations[grey.std(1) < 1] = 0  # An image of one shade has no pattern, and normalising would amplify its noise.
    return normalize(deviations).view(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def _near_duplicates(pictures: Tensor, between: float) -> Tensor:
    """Give the pictures of one class, ``[M, side, side]``, numbers ``[M]`` that are equal for near-duplicates.

    ``between`` is the usual distance between pictures of different classes. A mirrored picture counts as a copy.
    """
    pictures, mirrored = pictures.flatten(1), pictures.flip(2).flatten(1)
    correlations = torch.maximum(pictures @ pictures.mT, pictures @ mirrored.mT)
    distances = (2 - 2 * correlations).clamp_min(0).sqrt().fill_diagonal_(0)  # Rounding can take a square below 0.
    reach = float(np.clip(WITHIN * np.quantile(distances.numpy(), 0.75), ALWAYS * between, NEVER * between))
    originals = distances <= reach
    for _ in range(TRIES):
        for rows in chains(linked(originals), distances, reach):
            originals[rows[:, None], rows] &= distances[rows[:, None], rows] <= SHORTER * reach
        reach *= SHORTER
    return linked(originals)
