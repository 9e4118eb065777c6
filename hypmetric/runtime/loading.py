"""A DataLoader over batches that the caller plans, so that sharding and resuming are exact."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, DistributedSampler, SequentialSampler

from hypmetric.errors import InputError
from hypmetric.runtime import distributed

Indices = NDArray[np.int64]
T = TypeVar("T")
R = TypeVar("R")
MANY_IMAGES = 5000
MOST_DECODERS = 8  # Each decoder holds a whole photo in memory.
Plan = Callable[[], Iterable[Any]]  # It returns the orders. Under Lightning they must have a length.


class _Batches(Dataset[Any]):
    """A data set whose items are whole batches, each loaded from one entry of the plan."""

    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load

    def __getitem__(self, order: Any) -> Any:
        try:
            return self.load(order)
        except InputError as error:
            return error  # If a worker raised it, it would come back wrapped in a traceback.


class _Orders(DistributedSampler[Any], SequentialSampler):
    """A sampler that yields the entries of a plan.

    The plan is already this process's share, in its final order. Lightning would divide it again if this were not a
    ``DistributedSampler``, and would replace it under ``overfit_batches`` if it were not a ``SequentialSampler``.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __len__(self) -> int:
        return len(cast(Sized, self.plan()))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.plan())


def checked(batch: Any) -> Any:
    """Return a batch from ``make_loader``, or raise the ``InputError`` that the loader passed on in its place."""
    if isinstance(batch, InputError):
        raise batch
    return batch


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map a function over the items in order, on as many threads as PyTorch may use. Decoders release the GIL."""
    threads = min(torch.get_num_threads(), MOST_DECODERS, len(items))
    if threads < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)


def workers_for(images: int, requested: int | None) -> int:
    """Return how many loader processes should decode the images, unless the user has ``requested`` a number.

    Small jobs get none, since on macOS and Windows each process takes seconds to start and needs a copy of the data.
    """
    if requested is not None:
        return requested
    cores = usable_cores()
    if cores <= 4 or images < MANY_IMAGES:
        return 0
    return min(MOST_DECODERS, max(cores // 2 // distributed.world_size(), 1))


def make_loader(plan: Plan, load: Callable[[Any], Any], workers: int, device: torch.device) -> DataLoader[Any]:
    """Return a loader that yields ``load(order)`` for each order in ``plan()``. Pass each batch through ``checked``.

    ``plan`` is called again for every pass, so that each epoch can have its own batches.
    """
    return DataLoader(
        _Batches(load),
        batch_size=None,
        sampler=_Orders(plan),
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # With its own generator, the loader draws nothing from the global one.
    )


def batched(items: Indices, size: int) -> list[Indices]:
    """Cut ``items`` into batches of ``size``, and return this process's share of each batch.

    Every process gets the same number of batches, so none waits for another. If a batch has fewer items than there are
    processes, some items are repeated. The metrics count each item once.
    """
    rank, world = distributed.rank(), distributed.world_size()
    batches = (items[start : start + size] for start in range(0, len(items), size))
    return [np.resize(batch, max(len(batch), world))[rank::world] for batch in batches]
