"""Small collective steps that also work in a single process. Lightning starts the processes."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from hypmetric.errors import InputError

T = TypeVar("T")


def _active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    """The number of this process, from 0."""
    return dist.get_rank() if _active() else 0


def world_size() -> int:
    """How many processes share the run."""
    return dist.get_world_size() if _active() else 1


def on_all(step: Callable[[], T]) -> list[T]:
    """Run ``step`` in every process and give each all the results. One's error is raised in all."""
    if world_size() == 1:
        return [step()]
    outcome: T | InputError | OSError
    try:
        outcome = step()
    except (InputError, OSError) as error:
        outcome = error
    outcomes: list[Any] = [None] * world_size()
    dist.all_gather_object(outcomes, outcome)
    for other in outcomes:
        if isinstance(other, Exception):
            raise other
    return outcomes


def on_first(step: Callable[[], T]) -> T:
    """Run ``step`` in the first process while the others wait for its result."""
    return on_all(lambda: [step()] if rank() == 0 else [])[0][0]
