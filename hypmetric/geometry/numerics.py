"""The few numerical guards that all the geometry shares. They are floors, so they bias no ordinary value."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from hypmetric.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
Curvature = float | Tensor

TINY = 1e-15  # Its square is still a normal float32, so gradients of 1/x stay finite.
LOG_ZERO = -1e30  # Stands for log 0. Unlike -inf, it can be subtracted from itself.


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Switch autocast off, where it is on."""
    on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if on else nullcontext()


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Run with autocast off and all tensors in one type, float32 or wider.

    Half precision cannot tell the points near the boundary from the boundary itself.
    """

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)

        def widen(value: Any) -> Any:
            return value.to(dtype) if isinstance(value, Tensor) else value

        with without_autocast(tensors[0].device):
            return function(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()})

    return wrapper


def require_positive(c: Curvature) -> None:
    """Refuse the other convention, in which hyperbolic space has ``c < 0``. The floor below would hide it."""
    if isinstance(c, Tensor) and (c.is_meta or torch.compiler.is_compiling()):  # Its values are not known.
        return
    if (c < 0).any() if isinstance(c, Tensor) else c < 0:
        raise InputError("c must be positive: the curvature of the space is -c. Drop the minus sign.")


def root(c: Curvature, like: Tensor, generated: bool = False) -> Tensor:
    """``√c`` as a tensor. The floor keeps ``1/√c`` finite when a generated curvature underflows to 0.

    A ``generated`` curvature is positive by construction, so no device has to wait for a check.
    """
    if not generated:
        require_positive(c)
    return (c if isinstance(c, Tensor) else like.new_full((), c)).clamp_min(TINY).sqrt()


def norm(x: Tensor) -> Tensor:
    """``[..., n]`` → ``[..., 1]``. The floor lets us divide by the length of a zero vector."""
    length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return length.clamp_min(TINY)


def safe_sqrt(x: Tensor) -> Tensor:
    """``√x``, with value and gradient 0 where rounding left ``x`` at or below 0."""
    return torch.where(x <= TINY**2, 0, x.clamp_min(TINY**2).sqrt())


def safe_log(x: Tensor) -> Tensor:
    """``log x``, with ``LOG_ZERO`` and gradient 0 where rounding left ``x`` at or below 0."""
    return torch.where(x <= TINY**2, LOG_ZERO, x.clamp_min(TINY**2).log())


def tanh_ratio(z: Tensor) -> Tensor:
    """``tanh(z) / z`` for ``z ≥ 0``. Below the floor it is 1 to the last digit of float64."""
    z = z.clamp_min(1e-9)
    return z.tanh() / z
