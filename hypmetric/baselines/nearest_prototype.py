"""The nearest-prototype controls: ProtoNet's rule under three distances, with nothing to train.

Snell, Swersky and Zemel (2017), "Prototypical Networks for Few-shot Learning", https://arxiv.org/abs/1703.05175

The cosine form is the classifier of Gidaris and Komodakis (2018, https://arxiv.org/abs/1804.09458), untrained.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from hypmetric.geometry.numerics import norm
from hypmetric.geometry.spaces import Space
from hypmetric.geometry.tangent import pairwise_squares, pairwise_tangent_distance
from hypmetric.heads.base import Head
from hypmetric.heads.prototypes import midpoints, products

CURVATURES = (0.001, 0.01, 0.1, 0.5, 1.0, 3.0)
RESTORED_SHARES = (1.0, 0.85, 0.7, 0.5, 0.25, 0.0)


def hyperbolic_options(settings: Mapping[str, Any]) -> list[dict[str, float]]:
    """Return what ``HyperbolicHead`` is tuned over: whatever a config's ``model`` section leaves to validation."""
    curvatures = [settings["base_curvature"], *(CURVATURES if settings["curvature"] == "tuned" else ())]
    shares = RESTORED_SHARES if settings["restore_radius"] is None else [settings["restore_radius"]]
    return [{"curvature": c, "restore_radius": share} for c in curvatures for share in shares]


class HyperbolicHead(Head):
    """The Poincaré distance to each class's midpoint, at one curvature."""

    def __init__(self, curvature: float = 0.5, restore_radius: float = 1.0) -> None:
        super().__init__()
        self.curvature, self.restore_radius = curvature, restore_radius
        self.embedding_space = Space(curvature, tangent=True)

    def summarize(self, support: Tensor) -> Tensor:
        return midpoints(support, self.curvature, self.restore_radius)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -pairwise_tangent_distance(queries, classes, self.curvature)


class CosineHead(Head):
    """The cosine to each class's mean."""

    def summarize(self, support: Tensor) -> Tensor:
        mean = support.mean(-2)
        return mean / norm(mean)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return products(queries, classes) / norm(queries)


class EuclideanHead(Head):
    """The squared distance to each class's mean, as in Prototypical Networks."""

    def summarize(self, support: Tensor) -> Tensor:
        return support.mean(-2)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor:
        return -pairwise_squares(queries, classes)[2]
