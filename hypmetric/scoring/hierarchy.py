"""The class tree: its levels, and how far apart it puts two classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypmetric.errors import require

HOW_TO_GIVE_A_TREE = (
    "Nest your class folders, as in fruit/apple, or name a column of such paths with --data.parents_column. "
    "Of the standard sets, cifar100, cifar_fs, fc100, tiered_imagenet and omniglot have one."
)


class Hierarchy:
    """The tree above ``C`` classes.

    Args:
        ancestors: For each class, the nodes above it, the coarsest first. Equal names at one depth are one node. Levels
            need not nest: one of CIFAR-100's nodes at level 1 straddles the two at level 0.

    Attributes:
        levels: The number of each class's node at each level that divides the classes, ``[levels, C]``, the coarsest
            first. The last level is the classes themselves. A class that lies high in an uneven tree is a node of its
            own at the deeper levels.
    """

    def __init__(self, ancestors: Sequence[Sequence[str]]) -> None:
        self._depths = torch.tensor([len(line) + 1 for line in ancestors])  # The steps from the root to each class.
        nodes = []
        for depth in range(max(map(len, ancestors))):
            keys = [repr(line[depth] if depth < len(line) else number) for number, line in enumerate(ancestors)]
            nodes.append(torch.from_numpy(np.unique(keys, return_inverse=True)[1]))
        self._nodes = nodes
        self.levels = torch.stack([*(level for level in nodes if level.any()), torch.arange(len(ancestors))])

    @property
    def is_nested(self) -> bool:
        """Whether any node divides the classes, so that some mistakes are worse than others."""
        return len(self.levels) > 1

    def heights(self, one: Tensor, other: Tensor) -> Tensor:
        """Return the height of the lowest common ancestor of two classes, for class numbers that broadcast.

        It is 0 for a class and itself, and 1 for two classes with one parent. Where the two lie at different depths, it
        is the number of steps up from the deeper one.
        """
        shared_depth = torch.zeros_like(one + other)
        for depth, nodes in enumerate(self._nodes, 1):
            shared_depth[nodes[one] == nodes[other]] = depth
        steps_up = torch.maximum(self._depths[one], self._depths[other]) - shared_depth
        return steps_up * (one != other)

    def severity(self, truth: Tensor, predicted: Tensor) -> float | None:
        """Return the mean of ``heights`` over the mistakes, or ``None`` if there are none or the tree is flat.

        Bertinetto, Mueller, Tertikas, Samangooei and Lord (2020), "Making Better Mistakes",
        https://arxiv.org/abs/1912.09393
        """
        wrong = truth != predicted
        if not self.is_nested or not wrong.any():
            return None
        return float(self.heights(truth[wrong], predicted[wrong]).double().mean())


class TrainingClasses(NamedTuple):
    """The classes that a head is trained on, in the order of ``Scores.class_ids``. It is stored with the head."""

    names: list[str]
    ancestors: list[tuple[str, ...]]

    def require_tree(self) -> None:
        """Refuse classes that have no tree, for a head that asks for one."""
        asks = "A head asks for tree_distances, and these classes have no tree."
        require(any(self.ancestors), f"{asks} {HOW_TO_GIVE_A_TREE}")

    def tree_distances(self) -> Tensor:
        """Return the heights of all pairs' lowest common ancestors as floats, ``[C, C]``."""
        self.require_tree()
        numbers = torch.arange(len(self.names))
        return Hierarchy(self.ancestors).heights(numbers[:, None], numbers).float()
