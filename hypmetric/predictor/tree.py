"""The class tree, which allows a coarse answer where a fine one would be a guess."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ClassTree(nn.Module):
    """Takes probabilities ``[B, P]`` to the deepest node that is probable enough and its probability, both ``[B]``.

    Attributes:
        names: Each node's path, such as ``Fruit/Apple``: the root, which is empty, the inner nodes, then the classes.
        lineages: For each class, the nodes from its outermost ancestor down to itself.
    """

    members: Tensor
    depths: Tensor

    def __init__(self, classes: Sequence[object], parents: Sequence[Sequence[str]]) -> None:
        """``parents`` has the nodes above each class, outermost first."""
        super().__init__()
        self.parents = [tuple(above) for above in parents]
        ancestors = [[above[:depth] for depth in range(1, len(above) + 1)] for above in self.parents]
        inner = [(), *sorted({node for line in ancestors for node in line})]
        number = {node: index for index, node in enumerate(inner)}
        self.lineages = [[*map(number.__getitem__, line), len(inner) + leaf] for leaf, line in enumerate(ancestors)]
        self.names = ["/".join(node) for node in inner] + list(map(class_path, self.parents, classes))

        members = torch.zeros(len(classes), len(inner))  # Whether each class lies under each inner node.
        for leaf, lineage in enumerate(self.lineages):
            members[leaf, lineage[:-1]] = 1
        self.register_buffer("members", members, persistent=False)
        depths = [*map(len, inner), *map(len, self.lineages)]
        self.register_buffer("depths", torch.tensor(depths, dtype=torch.float32), persistent=False)

    @property
    def nested(self) -> bool:
        """Whether there are any nodes between the root and the classes."""
        return any(self.parents)

    def forward(self, probabilities: Tensor, confidence: float) -> tuple[Tensor, Tensor]:
        inner = [probabilities @ self.members[:, 1:]] if self.nested else []
        of_nodes = torch.cat([torch.ones_like(probabilities[:, :1]), *inner, probabilities], 1)
        # Depth decides, and among equally deep nodes the probability. The root always qualifies.
        chosen = torch.where(of_nodes >= confidence, self.depths + of_nodes / 2, -1).argmax(1)
        return chosen, of_nodes.gather(1, chosen[:, None])[:, 0]


def class_path(above: tuple[str, ...], label: object) -> str:
    """Return a class's path, such as ``Fruit/Apple/Gala``. A name that has several parents is such a path already."""
    prefix = "".join(f"{node}/" for node in above)
    return prefix + str(label).removeprefix(prefix)
