"""Random draws that are hashes of their keys. Unlike a generator's, thousands can be made at once, in any order."""

import numpy as np
from numpy.typing import NDArray

from hypmetric.runtime.loading import Indices

Keys = NDArray[np.uint64]


def branch(keys: Keys, numbers: Indices) -> Keys:
    """Derive an independent random 64-bit word from each key ``[...]`` and each number ``[m]``, as ``[..., m]``.

    This is the SplitMix64 hash.
    """
    z = keys[..., None] + (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def choose(keys: Keys, totals: Indices, count: int) -> Indices:
    """Draw ``count`` distinct numbers below each of the ``totals`` ``[...]``, in random order, as ``[..., count]``.

    This is Floyd's sampling algorithm, whose work does not grow with the total.
    """
    words = branch(keys, np.arange(2 * count))
    chosen = np.empty((count, *keys.shape), dtype=np.int64)
    for step in range(count):
        top = totals - count + step
        pick = (words[..., step] % (top + 1).astype(np.uint64)).astype(np.int64)
        chosen[step] = np.where((chosen[:step] == pick).any(0), top, pick)
    return np.take_along_axis(np.moveaxis(chosen, 0, -1), words[..., count:].argsort(-1), -1)


def uniform(words: Keys) -> NDArray[np.float64]:
    """Turn random words into numbers from 0 to below 1."""
    return (words >> np.uint64(11)) / 2**53
