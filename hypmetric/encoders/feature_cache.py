"""The cache of data sets' features. An encoder has one entry, whose shards hold each image's features by its content.

Any number of processes may want the same images. Each cuts them into the same *blocks*, and encodes whichever block
nobody else has locked. They exchange nothing but those locks and the shards.
"""

import math
import platform
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hypmetric.encoders.encoder import Encoder
from hypmetric.encoders.encoding import BATCH, Extractor
from hypmetric.encoders.fingerprint import cache_key
from hypmetric.errors import require
from hypmetric.files.shards import Keys, Shards
from hypmetric.files.storage import cache_entry, digest, try_lock
from hypmetric.images.preprocessing import Preprocessing
from hypmetric.runtime.console import log, progress
from hypmetric.runtime.loading import Indices

FEATURE = np.dtype("<f4")
BLOCKS = 192  # A process may hold the locks of them all, and macOS lets it open 256 files.
PAUSE_SECONDS = 0.2  # Between two looks at the blocks that others are encoding.


class Images(Protocol):
    """What the cache needs of a data set: numbered images, and a key for the content of each."""

    def __len__(self) -> int: ...
    def name(self, row: int) -> str: ...
    def keys(self, rows: Indices) -> Keys: ...
    def inputs(self, rows: Iterable[int], preprocessing: Preprocessing) -> Tensor: ...


class CachedFeatures:
    """The features of ``N`` images in a cache entry. Calling it with positions ``[B]`` returns features ``[B, n]``."""

    def __init__(self, folder: Path, keys: Keys, dim: int) -> None:
        self.shards = Shards(folder, keys, dim * FEATURE.itemsize)

    def __call__(self, positions: Indices) -> Tensor:
        return torch.from_numpy(self.shards.read(positions).view(FEATURE))

    def add(self, positions: Indices, features: Tensor) -> None:
        """Store the features ``[B, n]`` of these positions."""
        self.shards.add(positions, np.ascontiguousarray(features.numpy(), FEATURE).view(np.uint8))

    def drop_damaged(self) -> bool:
        """Check the features, and return whether some were damaged and have to be encoded again."""
        damaged = self.shards.drop_damaged()
        if damaged:
            log.warning("The cached features of %s images in %s are damaged.", f"{damaged:,}", self.shards.folder)
        return bool(damaged)


class _Claims:
    """The blocks that this process has locked, in the order in which it encodes them."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self._held: deque[tuple[Indices, Path, ExitStack]] = deque()

    def _blocks(self) -> list[Indices]:
        """Return blocks of whole batches, and last the rest. So a batch is the same whoever encodes it.

        Each machine has an order of its own. If a disk's locks hold only within a machine, few are then encoded twice.
        """
        positions = self.shards.distinct
        size = BATCH * math.ceil(len(positions) / BATCH / BLOCKS)
        *whole, last = (positions[start : start + size] for start in range(0, len(positions), size))
        order = np.random.default_rng(int(digest(platform.node()), 16)).permutation(len(whole))
        return [*(whole[number] for number in order), last]

    def _claim(self, block: Indices) -> bool:
        path, lock = self.shards.folder / f"{digest(self.shards.keys(block).tobytes())}.lock", ExitStack()
        if not try_lock(path, lock):
            return False
        self._held.append((block, path, lock))
        self.shards.refresh()  # Whoever had the lock before may have encoded any of it.
        return True

    def batches(self) -> Iterator[Indices]:
        """Yield the lacking positions of every free block, in batches. A block is locked only when its turn comes."""
        waiting = np.arange(0)
        for block in self._blocks():
            if len(self.shards.lacking(block)) and self._claim(block):
                waiting = np.concatenate([waiting, self.shards.lacking(block)])
            while len(waiting) >= BATCH:
                yield waiting[:BATCH]
                waiting = waiting[BATCH:]
        if len(waiting):
            yield waiting

    def release_finished(self) -> None:
        """Unlock the blocks whose features are all stored. Nobody needs their lock files again."""
        while self._held and not len(self.shards.lacking(self._held[0][0])):
            _, path, lock = self._held.popleft()
            lock.close()
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        """Unlock every block."""
        self.release_finished()
        for *_, lock in self._held:
            lock.close()


class Extraction:
    """Filling the cache with the features of a data set.

    Args:
        corpus: The data set.
        encoder: What encodes it.
        device: Where the encoder runs.
        workers: How many processes load the images, or ``None`` to choose by their number.
        rows: The rows that are wanted, by default all.

    Attributes:
        features: The features, by the position among those rows.
    """

    def __init__(
        self, corpus: Images, encoder: Encoder, device: torch.device, workers: int | None, rows: Indices | None = None
    ) -> None:
        self._corpus, self._rows = corpus, np.arange(len(corpus)) if rows is None else rows
        self._extractor = extractor = Extractor(encoder, device, workers, pads=True)
        extractor.expect(len(corpus))  # So that a few rows get the features that they would get among all.
        # Too few images to repay compiling run on another engine, which rounds in another way.
        key = digest(cache_key(encoder, device), extractor.may_compile)
        about = f"{encoder.spec.name} at {encoder.spec.preprocessing.size} px in {extractor.precision}"
        self.features = CachedFeatures(cache_entry("features", key, about), corpus.keys(self._rows), encoder.dim)

    def complete(self) -> CachedFeatures:
        """Return the features, once all are there and sound."""
        self.fill()
        if self.features.drop_damaged():
            self.fill()
            require_sound(self.features)
        return self.features

    def fill(self) -> None:
        """Encode the images that the cache lacks. If another process has some, wait, and take over if it dies."""
        shards, extractor = self.features.shards, self._extractor
        if not len(shards.lacking()):
            return
        count, name = f"{len(shards.lacking()):,}", extractor.encoder.spec.name
        log.info("Encoding %s images with %s, in %s.", count, name, extractor.precision)
        self._encode_free_blocks()
        if len(shards.lacking()):
            log.info("Waiting for another run, which is encoding the rest.")
        while len(shards.lacking()):
            time.sleep(PAUSE_SECONDS)
            self._encode_free_blocks()

    def _encode_free_blocks(self) -> None:
        shards = self.features.shards
        count = len(shards.lacking())
        load = partial(_load, self._corpus, self._rows, self._extractor.encoder.spec.preprocessing)
        with closing(_Claims(shards)) as claims:
            batches = claims.batches()
            first = next(batches, None)
            if first is not None:  # Loader processes are worth starting.
                encoded = self._extractor.stream(chain([first], batches), load, count, self._name)
                for positions, features in progress(encoded, "Encoding images", math.ceil(count / BATCH)):
                    self.features.add(positions, features)
                    claims.release_finished()
        shards.refresh()

    def _name(self, position: int) -> str:
        return self._corpus.name(self._rows[position])


def _load(corpus: Images, rows: Indices, preprocessing: Preprocessing, positions: Indices) -> Tensor:
    return corpus.inputs(rows[positions], preprocessing)


def require_sound(features: CachedFeatures) -> None:
    """Refuse a cache that damages even the features that were just written again."""
    remedy = "Check that disk, or set HYPMETRIC_CACHE to another."
    require(not features.drop_damaged(), f"The features in {features.shards.folder} keep being damaged. {remedy}")
