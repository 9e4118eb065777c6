"""The space in which a head's embeddings lie, which figures and arrays need in order to measure there."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.ball import expmap0, logmap0
from hypmetric.geometry.tangent import pairwise_tangent_distance, tangent_midpoint


@dataclass(frozen=True)
class Space:
    """Euclidean space, or a Poincaré ball.

    Attributes:
        curvature: The ``c`` of a ball with curvature ``-c`` and radius ``1/√c``. At 0 the space is Euclidean.
        tangent: Whether points are given as tangent vectors at the ball's origin, and not as points of the ball.
    """

    curvature: float = 0.0
    tangent: bool = False

    def __post_init__(self) -> None:
        given: object = self.curvature  # A learned one comes as a tensor.
        object.__setattr__(self, "curvature", float(given.detach() if isinstance(given, Tensor) else self.curvature))
        require(self.curvature >= 0, f"A Space of curvature -c takes c, which is 0 or more, not {self.curvature:g}.")

    @property
    def is_hyperbolic(self) -> bool:
        """Whether it is a ball."""
        return self.curvature > 0

    def holds(self, points: Tensor) -> bool:
        """Return whether all the points ``[..., d]`` lie in it. Rounding may leave one on a ball's boundary."""
        if self.tangent or not self.is_hyperbolic:
            return True
        return bool((self.curvature * points.square().sum(-1) <= 1 + 1e-4).all())

    def in_ball(self, points: Tensor) -> Tensor:
        """Return points ``[..., d]`` of a hyperbolic space as points of its ball."""
        return expmap0(points, self.curvature) if self.tangent else points

    def as_vectors(self, points: Tensor) -> Tensor:
        """Return points ``[..., d]`` as vectors, which for a ball are the tangent vectors at its origin."""
        return logmap0(points, self.curvature) if self.is_hyperbolic and not self.tangent else points

    def distances(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the distances ``[Q, P]`` between points ``[Q, d]`` and ``[P, d]``."""
        if not self.is_hyperbolic:
            return torch.cdist(x, y)
        return pairwise_tangent_distance(self.as_vectors(x), self.as_vectors(y), self.curvature)

    def midpoint(self, points: Tensor) -> Tensor:
        """Return the mean ``[d]`` of points ``[N, d]``, which in a ball is their Einstein midpoint."""
        if not self.is_hyperbolic:
            return points.mean(0)
        middle = tangent_midpoint(self.as_vectors(points), self.curvature)
        return middle if self.tangent else expmap0(middle, self.curvature)
