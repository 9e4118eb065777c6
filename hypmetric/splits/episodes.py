"""Drawing few-shot episodes. Each depends only on the seed, the split, the epoch and its own index."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hypmetric.errors import listing, require
from hypmetric.readers.column_names import SPLITS
from hypmetric.runtime import limits
from hypmetric.runtime.loading import Indices
from hypmetric.splits.grouped_episodes import GroupedClasses
from hypmetric.splits.groups import connected, first_alike
from hypmetric.splits.hashed_random import Keys, branch, choose, uniform

TRIED_FIRST = 64  # Episodes that show at once whether the groups allow any.


def _uneven(keys: Keys, concentration: float, ways: int, each: int) -> Indices:
    """Order the ``ways × each`` candidates for a query, so that any first few have class shares from a Dirichlet.

    The shares are normalised gamma variates. They become whole numbers as votes become seats under Sainte-Laguë's
    rule: a class's k-th candidate ranks by the share divided by ``k - 1/2``.
    """
    from scipy.special import gammaincinv

    variates = gammaincinv(concentration, uniform(branch(keys, np.arange(ways))))
    shares = np.maximum(variates, 1e-300)  # Shares of 0 would tie, and favour class 0.
    ranks: Indices = np.argsort(-(shares[..., None] / (np.arange(each) + 0.5)).reshape(len(keys), -1), kind="stable")
    return ranks


def _firsts(name: str, given: ArrayLike, count: int) -> Indices:
    """Return for each of ``count`` examples the first that has the same entry in ``given``."""
    entries = np.asarray(given).ravel().tolist()
    require(len(entries) == count, f"There are {count} labels, but {len(entries)} {name}. Give one for each example.")
    return first_alike(entries)


def kept_apart(
    labels: Indices, groups: ArrayLike | None, duplicates: ArrayLike | None, needed: int
) -> tuple[Indices, Indices | None]:
    """Return for each example the first that it counts as one with, and its group if there are any, both ``[N]``."""
    rows = np.arange(len(labels))
    originals = rows if duplicates is None else _firsts("duplicates", duplicates, len(rows))
    joined = None if groups is None else connected(_firsts("groups", groups, len(rows)), originals)
    are_distinct = originals == rows
    if are_distinct.all() or (np.bincount(labels, are_distinct) >= needed).all():
        return originals, joined
    # A class is too small to count its near copies as one. Each set of them then goes to one side, as a group does.
    return rows, originals if joined is None else joined


class Dealer(Protocol):
    """What draws the episodes of a protocol."""

    def deal(self, indices: Indices, epoch: int = 0) -> tuple[Indices, Indices, Indices]:
        """Return the support ``[E, P, S]``, and the queries and their labels ``[E, Q]``, of the episodes ``[E]``."""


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
        groups: The station, patient or day of each example, ``[N]``. No group gives an episode both support examples
            and queries.
        duplicates: For each example a value that it shares only with its near copies, ``[N]``. An episode has at
            most one of them. If a class is too small for that, it has them only in its support or only as queries.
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
        groups: ArrayLike | None = None,
        duplicates: ArrayLike | None = None,
    ) -> None:
        require(split in SPLITS, f"split must be one of {listing(SPLITS)}, not {split!r}.")
        require(min(ways, shots, queries, episodes) >= 1, "ways, shots, queries and episodes must be at least 1.")
        limits.require_at_most("episodes", episodes, limits.EPISODES)
        limits.require_seed("seed", seed)
        self.split, self.ways, self.shots, self.queries, self.seed = split, ways, shots, queries, seed
        self.episodes, self.epoch, self.imbalance, labels = episodes, 0, imbalance, np.asarray(labels)
        require(labels.shape[1:] in ((), (1,)), f"Give one label for each example, not an array of {labels.shape}.")
        labels = labels.ravel()

        classes, numbers = np.unique(labels, return_inverse=True)
        apart = "that are no copies or near copies of those" if groups is None else "from other groups"
        originals, groups = kept_apart(numbers, groups, duplicates, shots + queries)

        # Episodes are drawn among the distinct examples. Each is a run of `_copies` rows in `_order`.
        order = np.lexsort((originals, numbers) if groups is None else (originals, groups, numbers))
        self._order = order[numbers[order] == numbers[originals[order]]]
        self._first_duplicates = np.flatnonzero(np.diff(originals[self._order], prepend=-1))
        self._duplicates = np.diff(self._first_duplicates, append=len(self._order))
        self._has_duplicates = len(self._first_duplicates) < len(labels)
        drawn_among = self._order[self._first_duplicates]
        self._counts = np.bincount(numbers[drawn_among], minlength=len(classes))
        self._starts = np.cumsum(self._counts) - self._counts

        class_names = [str(names[number] if names else number) for number in classes]
        self._require_enough(class_names)
        self._grouped = None if groups is None else GroupedClasses(self._counts, groups[drawn_among], shots, seed)
        if self._grouped is not None:
            self._require_enough_groups(self._grouped, class_names, apart)

    def _require_enough(self, names: list[str]) -> None:
        flag = "data.ways and data.train_ways" if self.split == "train" else "data.ways"
        require(
            len(names) >= self.ways,
            f"The {self.split} split has {len(names)} classes, too few for {self.ways}-way episodes. Lower {flag}.",
        )
        sizes = zip(names, self._counts, strict=True)
        small = [f"{name} ({count})" for name, count in sizes if count < self.shots + self.queries]
        require(
            not small,
            f"An episode needs {self.shots} + {self.queries} images of a class, but the {self.split} split has fewer "
            f"of {listing(small)}. Lower data.shots or data.queries, or add images.",
        )

    def _require_enough_groups(self, grouped: GroupedClasses, names: list[str], apart: str) -> None:
        short = [name for name, spare in zip(names, grouped.spare, strict=True) if spare < self.queries]
        require(
            not short,
            f"An episode needs {self.shots} images of a class and {self.queries} {apart}, which the {self.split} split "
            f"lacks for {listing(short)}. Lower data.shots or data.queries, or add such images.",
        )
        self.draw(np.arange(TRIED_FIRST))  # Classes that could each be filled may still compete for their groups.

    @property
    def most_queries(self) -> int:
        """How many queries one class can have in an episode. Under ``imbalance``, the smallest class limits it."""
        if self.imbalance is None:
            return self.queries
        spare = self._counts - self.shots
        if self._grouped is not None:  # Asking for more than half would leave few ways to divide the groups.
            spare = np.maximum(np.minimum(self._grouped.spare, self._counts // 2), self.queries)
        return min(self.ways * self.queries, int(spare.min()))

    def _keys(self, indices: Indices, epoch: int) -> Keys:
        """Return each episode's keys ``[E, ways + 3]``: for its classes, their members, the order and the shares."""
        key = np.random.SeedSequence([self.seed, SPLITS.index(self.split), epoch]).generate_state(1, np.uint64)
        return branch(branch(key.astype(np.uint64), indices)[0], np.arange(self.ways + 3))

    def deal(self, indices: Indices, epoch: int = 0) -> tuple[Indices, Indices, Indices]:
        """Return episodes as heads get them: the support ``[E, ways, shots]``, and queries and labels ``[E, Q]``.

        The queries come in a random order, so that their position says nothing of their class.
        """
        drawn, keys, count = self.draw(indices, epoch), self._keys(indices, epoch), self.ways * self.queries
        candidates = drawn[..., self.shots :].reshape(len(indices), -1)
        order = branch(keys[:, -2], np.arange(count)).argsort(-1)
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
        classes = choose(keys[:, 0], np.full(len(indices), len(self._counts)), self.ways)
        class_keys = keys[:, 1:-2]
        if self._grouped is None:
            members = choose(class_keys, self._counts[classes], self.shots + self.most_queries)
            drawn = self._starts[classes][..., None] + members
        else:
            drawn = self._grouped.draw(class_keys, classes, self.most_queries)
        if self._has_duplicates:  # Any of an example's copies may stand for it.
            drawn = self._first_duplicates[drawn] + (uniform(class_keys)[..., None] * self._duplicates[drawn]).astype(
                np.int64
            )
        rows: Indices = self._order[drawn]
        return rows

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
