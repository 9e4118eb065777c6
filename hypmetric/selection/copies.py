"""Finding the examples that are copies of one another, so that none is tested on its own twin."""

import torch
from torch import Tensor

from hypmetric.heads.base import members_of_each_class

LEAST_WIDTH = 64  # In fewer dimensions, unrelated examples fall close together by chance.
LARGEST_CLASS = 3000  # In a larger one, comparing all pairs would take long, and a few twins hardly matter.
ACROSS = 0.3  # Twins are nearer than this share of the usual distance between classes,
WITHIN = 0.4  # or than this share of the usual distance within their class.
WITHIN_AUGMENTED = 0.65  # That share for a set that was augmented: mirrored or turned copies lie further apart.
AUGMENTED = 0.2  # A set counts as augmented if this share of it is copies by the stricter rule.


def _typical_distance_between_classes(features: Tensor, labels: Tensor) -> Tensor:
    rows = torch.cat([members[:8] for members in members_of_each_class(labels)[:256]])
    return torch.cdist(features[rows], features[rows])[labels[rows, None] != labels[rows]].median()


def copy_groups(features: Tensor, labels: Tensor) -> Tensor:
    """Features ``[N, n]`` with labels ``[N]`` → for each row, the first row of its class that it is a copy of."""
    groups = _groups(features, labels, WITHIN)
    augmented = len(groups.unique()) <= (1 - AUGMENTED) * len(labels)
    return _groups(features, labels, WITHIN_AUGMENTED) if augmented else groups


def _groups(features: Tensor, labels: Tensor, within: float) -> Tensor:
    from scipy.sparse.csgraph import connected_components  # A saved classifier answers without SciPy.

    groups, between = torch.arange(len(labels)), _typical_distance_between_classes(features, labels)
    for rows in members_of_each_class(labels):
        members = features[rows]
        if features.shape[1] < LEAST_WIDTH or len(rows) > LARGEST_CLASS:
            numbers = members.unique(dim=0, return_inverse=True)[1]
        else:
            members = members - members.mean(0)  # So that the distances between equal rows do not drown in rounding.
            distances = torch.cdist(members, members)
            usual = distances.amax(1).median() if len(rows) < 8 else distances.median()  # Few may be mostly twins.
            twins = distances <= torch.maximum(within * usual.minimum(between), ACROSS * between)
            numbers = torch.from_numpy(connected_components(twins.numpy())[1]).long()
        groups[rows] = torch.full_like(rows, len(labels)).scatter_reduce(0, numbers, rows, "amin")[numbers]
    return groups
