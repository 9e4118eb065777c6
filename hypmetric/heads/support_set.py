"""An episode's labelled examples in one list, which lets its classes have different numbers of them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class SupportSet(NamedTuple):
    """``N`` examples of ``P`` classes. Leading dimensions are episodes, which all have the same shots."""

    examples: Tensor  # [..., N, n], class after class
    members: Tensor  # [P, N], with 1 where the example is of the class, and else 0

    @classmethod
    def even(cls, support: Tensor) -> "SupportSet":
        """Take ``S`` examples of each class, ``[..., P, S, n]``."""
        ways, shots = support.shape[-3:-1]
        identity = torch.eye(ways, dtype=support.dtype, device=support.device)
        return cls(support.flatten(-3, -2), identity.repeat_interleave(shots, 1))

    @classmethod
    def of_classes(cls, classes: Sequence[Tensor]) -> "SupportSet":
        """Take each class's examples, ``[S, n]`` with its own ``S``."""
        members = torch.block_diag(*(some.new_ones(1, len(some)) for some in classes))
        return cls(torch.cat(list(classes)), members)

    @property
    def shots(self) -> Tensor:
        """The number of examples of each class, ``[P, 1]``."""
        return self.members.sum(-1, keepdim=True)

    @property
    def balancing(self) -> Tensor:
        """A weight for each example, ``[N]``, under which all classes weigh the same. In even classes it is 1."""
        return (self.members * (self.shots.mean() / self.shots)).sum(0)

    def means(self) -> Tensor:
        """Return the mean of each class, ``[..., P, n]``."""
        return (self.members / self.shots) @ self.examples
