"""The nearest-prototype controls."""

from torch import Tensor

from hypmetric.geometry.numerics import full_precision, norm
from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import midpoint_direction, pairwise_squares, pairwise_tangent_distance, tangent_midpoint
from hypmetric.heads.base import Head, Scores


def prototypes(support: Tensor, c: float | None, restore_radius: float) -> Tensor:
    """Einstein midpoints, or means where ``c`` is ``None``: ``[..., S, n]`` → ``[..., n]``.

    A midpoint sinks towards the origin as its class spreads out, and then attracts other classes' queries.
    A little of that is right and all of it is too much, so ``restore_radius``, from 0 to 1, moves it that
    share of the way back out to the mean norm of its support.
    """
    if support.shape[-2] == 1:
        return support[..., 0, :]
    length = norm(support)
    if c is None:
        middle = support.mean(-2)
    else:  # Restored in full, it keeps only its direction, which is cheaper to find.
        middle = (
            midpoint_direction(support, length, c)[..., 0, :] if restore_radius == 1 else tangent_midpoint(support, c)
        )
    return middle * (1 - restore_radius + restore_radius * length.mean(-2) / norm(middle))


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
