"""The nearest-prototype controls."""

from torch import Tensor

from hypmetric.geometry.numerics import full_precision, norm
from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import pairwise_squares, pairwise_tangent_distance
from hypmetric.heads.base import Head
from hypmetric.heads.prototypes import midpoints


@full_precision
def products(x: Tensor, y: Tensor) -> Tensor:
    """``[..., Q, n]`` and ``[..., P, n]`` → inner products ``[..., Q, P]``, untouched by autocast."""
    return inner_products(x, y)


class HyperbolicHead(Head):
    """The Poincaré distance to each class's midpoint, at one curvature."""

    def __init__(self, curvature: float = 0.5, restore_radius: float = 1.0) -> None:
        super().__init__()
        self.curvature, self.restore_radius = curvature, restore_radius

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
