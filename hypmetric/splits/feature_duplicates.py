"""Finding near-duplicates by their features, so that no example is tested against one of its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from hypmetric.heads.base import members_of_each_class

LEAST_WIDTH = 64  # In fewer dimensions, unrelated examples fall close together by chance.
LARGEST_CLASS = 3000  # Comparing all pairs of a larger one would take long, so it is taken in parts of this size.
PAIRS = 2**24  # Of a photo and an example, whose distances are held at once.
ENOUGH_FOR_A_MEDIAN = 512  # The distances from so many rows show what is usual in a class.
ACROSS = 0.3  # Near-duplicates are nearer than this share of the usual distance between classes,
WITHIN = 0.4  # or than this share of the usual distance within their class.
WITHIN_AUGMENTED = 0.65  # That share for a set that was augmented: mirrored or turned copies lie further apart.
AUGMENTED = 0.2  # A set counts as augmented if this share of it is copies by the stricter rule.
ACROSS_IF_NARROW = 0.02  # Among few features, only all but equal ones are copies.
FEW = 3  # So many alike may be all that a class has. More, with nothing unlike them, are a tight class.


def live_width(features: Tensor) -> int:
    """Return how many columns of ``[N, n]`` vary."""
    return int((features.amax(0) > features.amin(0)).sum())


def linked(are_near: Tensor) -> Tensor:
    """Given whether each pair is near, ``[N, N]``, return the number of each row's connected set, ``[N]``."""
    from scipy.sparse import csgraph, csr_matrix  # A saved classifier answers without SciPy.

    return torch.from_numpy(csgraph.connected_components(csr_matrix(are_near.numpy()))[1]).long()


def chains(numbers: Tensor, distances: Tensor, reach: float) -> list[Tensor]:
    """Return the rows of each linked set whose members are mostly far apart, though each is near to the next."""
    sets = (rows for rows in members_of_each_class(numbers) if len(rows) > 2)
    return [rows for rows in sets if distances[rows[:, None], rows].median() > 1.25 * reach]


def grouped(features: Tensor, labels: Tensor, near_duplicates: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Return for each row of ``[N, n]`` the first row of its class that equals it or is a near-duplicate of it.

    ``near_duplicates`` takes rows of one class, ``[M, n]``, and gives those that belong together one number, ``[M]``.
    """
    groups = torch.arange(len(labels))
    for rows in filter(len, members_of_each_class(labels)):
        groups[rows] = _first_with_the_same(features[rows].unique(dim=0, return_inverse=True)[1], rows)
        large = len(rows) > LARGEST_CLASS
        for some in rows[groups[rows] == rows].split(LARGEST_CLASS) if large else [rows]:  # Frames follow each other.
            if near_duplicates is not None:
                groups[some] = _first_with_the_same(near_duplicates(features[some]), groups[some])
    return groups[groups]


def _first_with_the_same(numbers: Tensor, rows: Tensor) -> Tensor:
    return torch.full((int(numbers.max()) + 1,), int(rows.max())).scatter_reduce(0, numbers, rows, "amin")[numbers]


def duplicate_sets(features: Tensor, labels: Tensor, of_photos: bool) -> Tensor:
    """Return for each row of features ``[N, n]`` the first row of its class that it is a copy of, ``[N]``.

    An encoder never puts different photos very close together. Features from elsewhere may well form tight classes,
    or lie along a line, so less is concluded from their nearness.
    """
    if live_width(features) < LEAST_WIDTH:
        return grouped(features, labels, None)
    between = distance_between_classes(features, labels)

    def by_share(within: float) -> Tensor:
        return grouped(features, labels, lambda members: _near_duplicates(members, within, between, of_photos))

    groups = by_share(WITHIN)
    return by_share(WITHIN_AUGMENTED) if len(groups.unique()) <= (1 - AUGMENTED) * len(labels) else groups


def without_near_duplicates(pool: Tensor, examples: Tensor, labels: Tensor) -> Tensor:
    """Return the rows of ``pool [U, n]`` with one of each set of near-duplicates, and none that copies an example."""
    if not len(pool) or live_width(examples) < LEAST_WIDTH:
        return pool
    reach, centre = ACROSS * distance_between_classes(examples, labels), examples.mean(0)
    points = pool - centre  # So that small distances do not drown in rounding.
    to_examples = torch.stack([torch.cdist(points, some - centre).amin(1) for some in examples.split(LARGEST_CLASS)])
    copies_earlier = (torch.cdist(points, points) <= reach).tril(-1).any(1)
    return pool[~copies_earlier & (to_examples.amin(0) > reach)]


def nearest_examples(photos: Tensor, examples: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return for each of the ``photos [U, n]`` the nearest of the ``examples [N, n]``, and whether it duplicates it.

    The photos of a tight class are all near its examples, so a copy must also be near for that class.
    """
    share = ACROSS if live_width(examples) >= LEAST_WIDTH else ACROSS_IF_NARROW
    across, centre = share * distance_between_classes(examples, labels), examples.mean(0)
    photos, examples = photos - centre, examples - centre  # So that small distances do not drown in rounding.
    nearest = [torch.cdist(some, examples).min(1) for some in photos.split(max(PAIRS // len(examples), 1))]
    distances, closest = map(torch.cat, zip(*nearest, strict=True))
    classes = labels[closest]
    reaches = torch.full((int(labels.max()) + 1,), across)
    for label, rows in enumerate(members_of_each_class(labels)):
        if len(rows) > FEW:
            some = examples[rows[:ENOUGH_FOR_A_MEDIAN]]
            farthest = torch.cdist(some, torch.cat([some, photos[classes == label]])).amax(1).median()
            reaches[label] = min(across, WITHIN * float(farthest))
    return closest, distances <= reaches[classes]


def distance_between_classes(features: Tensor, labels: Tensor) -> float:
    """Return the median distance between rows of different classes, from a few rows of each class."""
    rows = torch.cat([members[:8] for members in members_of_each_class(labels)[:256]])
    sample = features[rows] - features[rows].mean(0)
    return float(torch.cdist(sample, sample)[labels[rows, None] != labels[rows]].median())


def _near_duplicates(members: Tensor, within: float, between: float, of_photos: bool) -> Tensor:
    members = members - members.mean(0)  # So that the distances between equal rows do not drown in rounding.
    distances = torch.cdist(members, members)
    farthest = float(distances.amax(1).median())
    sample = distances[:: 1 + len(members) // ENOUGH_FOR_A_MEDIAN]
    usual = farthest if len(members) < 8 else float(sample.median())  # Few may be mostly duplicates.
    across = ACROSS * between if of_photos or len(members) <= FEW else min(ACROSS * between, WITHIN * farthest)
    reach = max(within * min(usual, between), across)
    are_near = distances <= reach
    if not of_photos:
        for rows in chains(linked(are_near), distances, reach):
            are_near[rows[:, None], rows] = False
    return linked(are_near)
