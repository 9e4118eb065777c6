"""A class's prototype (Eq. 15): the hyperbolic midpoint of its examples."""

from torch import Tensor

from hypmetric.geometry.numerics import full_precision, norm
from hypmetric.geometry.products import inner_products
from hypmetric.geometry.tangent import midpoint_direction, tangent_midpoint

CLASS_BIAS = 0.2


@full_precision
def products(x: Tensor, y: Tensor) -> Tensor:
    """Return the inner products ``[..., Q, P]`` of ``[..., Q, n]`` and ``[..., P, n]``, untouched by autocast."""
    return inner_products(x, y)


def midpoints(support: Tensor, c: float | None, restore_radius: float) -> Tensor:
    """Return the Einstein midpoints ``[..., n]`` of examples ``[..., S, n]``, or their means if ``c`` is ``None``.

    A midpoint sinks towards the origin as its class spreads out, and then attracts other classes' queries.
    A little of that is right and all of it is too much, so ``restore_radius``, from 0 to 1, moves it that
    share of the way back out to the mean norm of its support.
    """
    if support.shape[-2] == 1:
        return support[..., 0, :]
    length = norm(support)
    if c is None:
        middle = support.mean(-2)
    elif restore_radius == 1:  # Only the direction will be kept, and that is cheaper to find.
        middle = midpoint_direction(support, length, c)[..., 0, :]
    else:
        middle = tangent_midpoint(support, c)
    return middle * (1 - restore_radius + restore_radius * length.mean(-2) / norm(middle))


def class_biases(shots: Tensor) -> Tensor:
    """Return how much of a cosine each class gives up for having more examples than another: ``[P]`` shots → ``[P]``.

    The mean of many examples has less noise, so it is nearer to the queries of every similar class too. Without this,
    adding examples to one class would draw the others' queries to it. Even classes give up nothing.
    """
    noise = shots.rsqrt()
    return CLASS_BIAS * (noise.max() - noise)
