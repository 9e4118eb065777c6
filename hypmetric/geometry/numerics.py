"""The numerical guards that all the geometry shares. Each is a floor, so ordinary values are not changed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from hypmetric.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
Curvature = float | Tensor

TINY = 1e-15  # Its square is still a normal float32, so gradients of 1/x stay finite.
LOG_ZERO = -1e30  # This stands for log 0. Unlike -inf, it can be subtracted from itself.


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which autocast is off on this device."""
    on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if on else nullcontext()


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function to run with autocast off, and with its tensors in one dtype that is float32 or wider.

    Half precision cannot tell points near the ball's boundary from the boundary itself.
    """

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor | np.ndarray)]
        if not arrays:
            raise InputError(f"{function.__name__} takes tensors or NumPy arrays.")
        tensors = [value if isinstance(value, Tensor) else torch.tensor(value.copy()) for value in arrays]
        dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)

        def widen(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return torch.tensor(value.copy(), dtype=dtype, device=tensors[0].device)  # A copy has plain strides.
            return value.to(dtype) if isinstance(value, Tensor) else value

        with without_autocast(tensors[0].device):
            return function(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()})

    return wrapper


def require_positive(c: Curvature) -> None:
    """Refuse a negative ``c``. Some libraries write hyperbolic space that way, and ``root`` would silently clamp it."""
    if isinstance(c, Tensor) and (c.is_meta or torch.compiler.is_compiling()):  # Such a tensor has no values to check.
        return
    if (c < 0).any() if isinstance(c, Tensor) else c < 0:
        raise InputError("c must be positive: the curvature of the space is -c. Drop the minus sign.")


def root(c: Curvature, like: Tensor, generated: bool = False) -> Tensor:
    """Return ``√c`` as a tensor. A number takes the dtype and device of ``like``.

    The floor keeps ``1/√c`` finite when a curvature underflows to 0. ``generated`` skips the check of the sign, which
    would make the host wait for a GPU. Pass it if ``c`` is positive by construction or has been checked.
    """
    if not generated:
        require_positive(c)
    return (c if isinstance(c, Tensor) else like.new_full((), c)).clamp_min(TINY).sqrt()


def norm(x: Tensor) -> Tensor:
    """Return the lengths ``[..., 1]`` of vectors ``[..., n]``. The floor makes it safe to divide by them."""
    length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return length.clamp_min(TINY)


def with_norms_of(before: Tensor, after: Tensor) -> Tensor:
    """Return the vectors ``after``, ``[..., n]``, at the lengths that they had ``before``."""
    return after * (norm(before) / norm(after))


def safe_sqrt(x: Tensor) -> Tensor:
    """Return ``√x``. Where rounding has left ``x`` at or below 0, the value and the gradient are 0."""
    return torch.where(x <= TINY**2, 0, x.clamp_min(TINY**2).sqrt())


def safe_log(x: Tensor) -> Tensor:
    """Return ``log x``. Where rounding has left ``x`` at or below 0, the value is ``LOG_ZERO`` and the gradient 0."""
    return torch.where(x <= TINY**2, LOG_ZERO, x.clamp_min(TINY**2).log())
