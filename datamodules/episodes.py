"""Drawing few-shot episodes. Each depends only on the seed, the split, the epoch and its own index."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypmetric.errors import listing, require
from hypmetric.readers.column_names import SPLITS
from hypmetric.runtime import limits
from hypmetric.runtime.loading import Indices

Keys = NDArray[np.uint64]


def _branch(keys: Keys, numbers: Indices) -> Keys:
    """Derive an independent random 64-bit word from each key ``[...]`` and each number ``[m]``, as ``[..., m]``.

    This is the SplitMix64 hash. Unlike a generator, a hash lets thousands of episodes be drawn at once, in any order.
    """
    z = keys[..., None] + (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _choose(keys: Keys, totals: Indices, count: int) -> Indices:
    """Draw ``count`` distinct numbers below each of the ``totals`` ``[...]``, in random order, as ``[..., count]``.

    This is Floyd's sampling algorithm, whose work does not grow with the total.
    """
    words = _branch(keys, np.arange(2 * count))
    chosen = np.empty((count, *keys.shape), dtype=np.int64)
    for step in range(count):
        top = totals - count + step
        pick = (words[..., step] % (top + 1).astype(np.uint64)).astype(np.int64)
        chosen[step] = np.where((chosen[:step] == pick).any(0), top, pick)
    return np.take_along_axis(np.moveaxis(chosen, 0, -1), words[..., count:].argsort(-1), -1)


def _uneven(keys: Keys, concentration: float, ways: int, each: int) -> Indices:
    """Order the ``ways × each`` candidates for a query, so that any first few have class shares from a Dirichlet.

    The shares are normalised gamma variates. They become whole numbers as votes become seats under Sainte-Laguë's
    rule: a class's k-th candidate ranks by the share divided by ``k - 1/2``.
    """
    from scipy.special import gammaincinv

    uniform = (_branch(keys, np.arange(ways)) >> np.uint64(11)) / 2**53
    shares = np.maximum(gammaincinv(concentration, uniform), 1e-300)  # Shares of 0 would tie, and favour class 0.
    ranks: Indices = np.argsort(-(shares[..., None] / (np.arange(each) + 0.5)).reshape(len(keys), -1), kind="stable")
    return ranks


class EpisodeSampler:
    """Draws N-way K-shot episodes from labelled examples, and refuses labels that cannot fill them.

    It can be a DataLoader's ``batch_sampler``. Each batch is then one episode, ordered class by class, with each
    class's support examples before its queries.

    Args:
        labels: The class of each example, ``[N]``.
        ways: The number of classes in an episode.
        shots: The number of support examples of each class.
        queries: The number of query examples of each class.
        seed: The seed of the episodes.
        split: ``train``, ``val`` or ``test``. Only training episodes change from one pass to the next.
        names: The name of each class number, for messages.
        episodes: The number of episodes in one pass.
        imbalance: For ``deal``, the concentration of a Dirichlet distribution of the queries' class shares.
    """

    def __init__(
        self,
        labels: ArrayLike,
        ways: int = 5,
        shots: int = 1,
        queries: int = 15,
        seed: int = 0,
        split: str = "train",
        names: Sequence[str] | None = None,
        episodes: int = 100,
        imbalance: float | None = None,
    ) -> None:
        require(split in SPLITS, f"split must be one of {listing(SPLITS)}, not {split!r}.")
        require(min(ways, shots, queries, episodes) >= 1, "ways, shots, queries and episodes must be at least 1.")
        limits.require_at_most("episodes", episodes, limits.EPISODES)
        limits.require_seed("seed", seed)
        self.split, self.ways, self.shots, self.queries, self.seed = split, ways, shots, queries, seed
        self.episodes, self.epoch, self.imbalance, labels = episodes, 0, imbalance, np.asarray(labels)
        require(labels.shape[1:] in ((), (1,)), f"Give one label for each example, not an array of {labels.shape}.")
        labels = labels.ravel()
        classes, self._counts = np.unique(labels, return_counts=True)
        self._order, self._starts = np.argsort(labels, kind="stable"), np.cumsum(self._counts) - self._counts
        flag = "data.train_ways" if split == "train" else "data.ways"
        require(
            len(classes) >= ways,
            f"The {split} split has {len(classes)} classes, too few for {ways}-way episodes. Lower {flag}.",
        )
        sizes = {names[c] if names else c: count for c, count in zip(classes, self._counts, strict=True)}
        small = [f"{name} ({count})" for name, count in sizes.items() if count < shots + queries]
        require(
            not small,
            f"An episode needs {shots} + {queries} images of a class, but the {split} split has fewer of "
            f"{listing(small)}. Lower data.shots or data.queries, or add images.",
        )

    @property
    def most_queries(self) -> int:
        """How many queries one class can have in an episode. Under ``imbalance``, the smallest class limits it."""
        spare = int(self._counts.min()) - self.shots
        return self.queries if self.imbalance is None else min(self.ways * self.queries, spare)

    def _keys(self, indices: Indices, epoch: int) -> Keys:
        """Return each episode's keys ``[E, ways + 3]``: for its classes, their members, the order and the shares."""
        key = np.random.SeedSequence([self.seed, SPLITS.index(self.split), epoch]).generate_state(1, np.uint64)
        return _branch(_branch(key.astype(np.uint64), indices)[0], np.arange(self.ways + 3))

    def deal(self, indices: Indices, epoch: int = 0) -> tuple[Indices, Indices, Indices]:
        """Return episodes as heads get them: the support ``[E, ways, shots]``, and queries and labels ``[E, Q]``.

        The queries come in a random order, so that their position says nothing of their class.
        """
        drawn, keys, count = self.draw(indices, epoch), self._keys(indices, epoch), self.ways * self.queries
        candidates = drawn[..., self.shots :].reshape(len(indices), -1)
        order = _branch(keys[:, -2], np.arange(count)).argsort(-1)
        if self.imbalance is not None:
            asked = _uneven(keys[:, -1], self.imbalance, self.ways, self.most_queries)[:, :count]
            order = np.take_along_axis(asked, order, -1)
        return drawn[..., : self.shots], np.take_along_axis(candidates, order, -1), order // self.most_queries

    def draw(self, indices: Indices, epoch: int = 0) -> Indices:
        """Return the episodes with these indices ``[E]``, as positions in ``labels``.

        The result is ``[E, ways, shots + queries]``, with the support examples first in the last dimension. Under
        ``imbalance`` that dimension has ``shots + most_queries`` places, among which ``deal`` chooses.
        """
        keys = self._keys(indices, epoch)
        classes = _choose(keys[:, 0], np.full(len(indices), len(self._counts)), self.ways)
        members = _choose(keys[:, 1:-2], self._counts[classes], self.shots + self.most_queries)
        return self._order[self._starts[classes][..., None] + members]

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next pass, as when resuming. Only training episodes depend on it."""
        self.epoch = epoch if self.split == "train" else 0

    @property
    def sampler(self) -> "EpisodeSampler":
        """The sampler itself. Lightning calls ``set_epoch`` on this attribute of a batch sampler."""
        return self

    def __len__(self) -> int:
        return self.episodes

    def __iter__(self) -> Iterator[list[int]]:
        drawn = self.draw(np.arange(self.episodes), self.epoch)[..., : self.shots + self.queries]
        self.epoch += self.split == "train"
        yield from drawn.reshape(self.episodes, -1).tolist()
