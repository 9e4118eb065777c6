"""Cutting work into chunks that fit a processor's cache, or keep a GPU busy."""

from collections.abc import Iterator, Sequence

from torch import Tensor

CHUNK = 2**21  # Elements in the largest temporary of a chunk: about what a processor's cache holds.
DEVICE_CHUNKS = 16  # A GPU has no such cache to fit, and each chunk costs it a hundred launches.


def chunk_size(like: Tensor) -> int:
    """Return how many elements a chunk's largest temporary may have on the tensor's device."""
    return CHUNK if like.device.type == "cpu" else DEVICE_CHUNKS * CHUNK


def take(rows: Tensor, index: Tensor) -> Tensor:
    """Return ``rows[index]``, by the faster kernel, whose gradient is also summed in a fixed order."""
    return rows.index_select(0, index.flatten()).view(*index.shape, *rows.shape[1:])


def gathered(points: Tensor, *indices: Tensor) -> list[Iterator[Tensor]]:
    """Look up indices ``[E, ...]`` in ``points [U, n]``, a few episodes at a time.

    There is one iterator for each index, and all of them go through the same episodes in step.
    """
    step = max(2 * chunk_size(points) // (points.shape[1] * sum(index[0].numel() for index in indices)), 1)
    return [(take(points, chunk) for chunk in index.split(step)) for index in indices]


def query_chunks(queries: Tensor, classes: Tensor) -> Sequence[Tensor]:
    """Cut queries ``[Q, n]`` into parts so small that a head may form a vector for each query and class ``[P, *]``."""
    return tuple(queries.split(max(8 * chunk_size(queries) // max(classes.numel(), 1), 64)))
