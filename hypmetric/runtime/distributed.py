"""Collective steps for distributed runs, which also work in a single process. Lightning starts the processes."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from hypmetric.errors import InputError

T = TypeVar("T")


def _group() -> Any:
    """Return ``torch.distributed`` if a process group exists, and otherwise ``None``. This never imports PyTorch."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist is not None and dist.is_available() and dist.is_initialized() else None


def rank() -> int:
    """Return the number of this process, counted from 0."""
    group = _group()
    return int(group.get_rank()) if group else 0


def world_size() -> int:
    """Return how many processes share the run."""
    group = _group()
    return int(group.get_world_size()) if group else 1


def on_all(step: Callable[[], T]) -> list[T]:
    """Run ``step`` in every process, and return all their results in the order of the ranks.

    An ``InputError`` or ``OSError`` in one process is raised in all of them, so that none is left waiting.
    """
    if world_size() == 1:
        return [step()]
    outcome: T | InputError | OSError
    try:
        outcome = step()
    except (InputError, OSError) as error:
        outcome = error
    outcomes: list[Any] = [None] * world_size()
    _group().all_gather_object(outcomes, outcome)
    for other in outcomes:
        if isinstance(other, Exception):
            raise other
    return outcomes


def on_first(step: Callable[[], T]) -> T:
    """Run ``step`` in the first process only, and return its result in every process."""
    return on_all(lambda: [step()] if rank() == 0 else [])[0][0]


def take_from_first(tensors: Iterable[Any]) -> None:
    """Overwrite these tensors in every process with those of the first."""
    if world_size() > 1:
        for tensor in tensors:
            _group().broadcast(tensor, 0)


def finish() -> None:
    """End the process group, once every process has done its work.

    Gloo's threads free the tensors of the last exchange a moment after it. If Python is shutting down by then, the
    process aborts. A barrier has no tensors of Python's, and gives them that moment.
    """
    group = _group()
    if group:
        group.barrier()
        group.destroy_process_group()
