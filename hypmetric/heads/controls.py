"""The nearest-prototype controls."""

from torch import Tensor

from hypmetric.geometry.numerics import full_precision, norm
from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import midpoint_direction, pairwise_squares, pairwise_tangent_distance, tangent_midpoint
from hypmetric.heads.base import Head, Scores


def prototypes(support: Tensor, c: float | None, restore_radius: bool) -> Tensor:
    """Einstein midpoints, or means where ``c`` is ``None``: ``[..., S, n]`` → ``[..., n]``.

    A midpoint sinks towards the origin as its class spreads out, and then attracts other classes' queries.
    ``restore_radius`` puts it back at the mean norm of its support.
    """
    if support.shape[-2] == 1:
        return support[..., 0, :]
    if not restore_radius:
        return support.mean(-2) if c is None else tangent_midpoint(support, c)
    length = norm(support)
    direction = support.mean(-2) if c is None else midpoint_direction(support, length, c)[..., 0, :]
    return direction * (length.mean(-2) / norm(direction))


@full_precision
def products(x: Tensor, y: Tensor) -> Tensor:
    """``[..., Q, n]`` and ``[..., P, n]`` → inner products ``[..., Q, P]``, untouched by autocast."""
    return inner_products(x, y)


class HyperbolicHead(Head):
    """The Poincaré distance to each class's midpoint, at one curvature."""

    def __init__(self, curvature: float = 0.5, restore_radius: bool = True) -> None:
        super().__init__()
        self.curvature, self.restore_radius = curvature, restore_radius

    def summarize(self, support: Tensor) -> Tensor:
        return prototypes(support, self.curvature, self.restore_radius)

    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        return Scores(-pairwise_tangent_distance(queries, classes, self.curvature))


class CosineHead(Head):
    """The cosine to each class's mean."""

    def summarize(self, support: Tensor) -> Tensor:
        mean = support.mean(-2)
        return mean / norm(mean)

    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        return Scores(products(queries, classes) / norm(queries))


class EuclideanHead(Head):
    """The squared distance to each class's mean, as in Prototypical Networks."""

    def summarize(self, support: Tensor) -> Tensor:
        return support.mean(-2)

    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        return Scores(-pairwise_squares(queries, classes)[2])
