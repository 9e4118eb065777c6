"""Drawing episodes of any ways and shots, by the rules of Meta-Dataset.

Triantafillou et al. (2020), "Meta-Dataset: A Dataset of Datasets for Learning to Learn from Few Examples",
https://arxiv.org/abs/1903.03096
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from hypmetric.errors import InputError, listing, require
from hypmetric.heads.batches import NONE
from hypmetric.readers.column_names import SPLITS
from hypmetric.runtime.loading import Indices
from hypmetric.splits.episodes import TRIED_FIRST, kept_apart
from hypmetric.splits.grouped_episodes import QUERIES, SUPPORT, TRIES, UNDECIDED

LEAST_WAYS, MOST_WAYS = 5, 50
MOST_QUERIES = 10  # Of each class.
MOST_SUPPORT = 500  # Of all classes together,
MOST_FROM_A_CLASS = 100  # and what one class can add to that size.


def shots_of_each(spare: Indices, sizes: Indices, random: Generator) -> Indices:
    """Draw the shots ``[P]`` of classes that have ``sizes [P]`` images, of which ``spare [P]`` may be support."""
    fullness = 1 - random.random()  # The paper's β, which is above 0.
    support_size = min(MOST_SUPPORT, np.ceil(fullness * np.minimum(MOST_FROM_A_CLASS, spare)).sum())
    weights = sizes * np.exp(random.uniform(-math.log(2), math.log(2), len(sizes)))
    wanted = np.floor(weights / weights.sum() * (support_size - len(sizes))).astype(np.int64) + 1
    shots: Indices = np.minimum(wanted, spare)
    return shots


class AnyShotSampler:
    """Draws the ways, the classes and each class's shots anew for every episode.

    Args:
        labels: The class number of each example, ``[N]``.
        seed: The seed of the episodes.
        split: ``train``, ``val`` or ``test``.
        names: The name of each class number, for messages.
        least_ways: The fewest classes in an episode.
        groups: As for ``EpisodeSampler``. Each episode then gives every group to the support or to the queries, and
            a class has no more shots or queries than its groups on that side hold.
        duplicates: As for ``EpisodeSampler``. Of each set of near copies, the first serves.
    """

    def __init__(
        self,
        labels: Indices,
        seed: int,
        split: str,
        names: Sequence[str],
        least_ways: int = LEAST_WAYS,
        groups: ArrayLike | None = None,
        duplicates: ArrayLike | None = None,
    ) -> None:
        self.seed, self.split, self.least_ways = seed, split, least_ways
        classes, numbers = np.unique(labels, return_inverse=True)
        too_few = f"The {split} split has {len(classes)} classes, and any_shot episodes need {least_ways}."
        require(len(classes) >= least_ways, f"{too_few} Add classes, or use the standard protocol.")
        self.most_ways = min(MOST_WAYS, len(classes))

        originals, self._groups = kept_apart(numbers, groups, duplicates, needed=2)
        distinct = np.flatnonzero(originals == np.arange(len(numbers)))
        by_class = distinct[np.argsort(numbers[distinct], kind="stable")]
        self._members = np.split(by_class, np.bincount(numbers[distinct], minlength=len(classes)).cumsum()[:-1])

        parts = self._members if self._groups is None else [np.unique(self._groups[rows]) for rows in self._members]
        small = [names[number] for number, some in zip(classes, parts, strict=True) if len(some) < 2]
        two = "two images that are no near copies" if groups is None else "images of two groups"
        require(not small, f"An episode needs {two} in a class, which the {split} split lacks for {listing(small)}.")
        if self._groups is not None:  # Classes that could each be filled may still compete for their groups.
            self.deal(np.arange(TRIED_FIRST))

    def deal(self, indices: Indices, epoch: int = 0) -> tuple[Indices, Indices, Indices]:
        """Return the support ``[E, P, S]``, and the queries and their labels ``[E, Q]``, all padded with ``NONE``."""
        keys = ([self.seed, SPLITS.index(self.split), epoch, index] for index in indices.tolist())
        episodes = [self._episode(np.random.default_rng(key)) for key in keys]
        most_shots = max(len(examples) for classes, _, _ in episodes for examples in classes)
        support = np.full((len(episodes), self.most_ways, most_shots), NONE)
        queries, labels = (np.full((len(episodes), self.most_ways * MOST_QUERIES), NONE) for _ in range(2))
        for number, (classes, asked, truth) in enumerate(episodes):
            for way, examples in enumerate(classes):
                support[number, way, : len(examples)] = examples
            queries[number, : len(asked)], labels[number, : len(asked)] = asked, truth
        return support, queries, labels

    def _episode(self, random: Generator) -> tuple[list[Indices], Indices, Indices]:
        """Return each class's examples, and the queries with their labels, in a random order."""
        ways = int(random.integers(self.least_ways, self.most_ways, endpoint=True))
        shown, asked = self._candidates(ways, random) if self._groups is None else self._grouped(ways, random)
        sizes = np.array([len(some) + len(others) for some, others in zip(shown, asked, strict=True)])
        each = min(MOST_QUERIES, *map(len, asked))
        shots = shots_of_each(np.array(list(map(len, shown))), sizes, random)
        order = random.permutation(ways * each)
        queries = np.concatenate([rows[:each] for rows in asked])
        return [rows[:count] for rows, count in zip(shown, shots, strict=True)], queries[order], order // each

    def _shuffled_classes(self, ways: int, random: Generator) -> list[Indices]:
        chosen = random.choice(len(self._members), ways, replace=False)
        return [random.permutation(self._members[number]) for number in chosen]

    def _candidates(self, ways: int, random: Generator) -> tuple[list[Indices], list[Indices]]:
        """Draw classes, and divide each one's shuffled examples into candidates for the support and the queries."""
        classes = self._shuffled_classes(ways, random)
        each = min(MOST_QUERIES, min(map(len, classes)) // 2)
        return [rows[each:] for rows in classes], [rows[:each] for rows in classes]

    def _grouped(self, ways: int, random: Generator) -> tuple[list[Indices], list[Indices]]:
        """Do the same with whole groups. Classes that cannot all have both sides are drawn again."""
        assert self._groups is not None
        for _ in range(TRIES):
            classes = self._shuffled_classes(ways, random)
            sides = _sides([self._groups[rows] for rows in classes], random)
            if all(len(np.unique(some)) == 2 for some in sides):
                pairs = list(zip(classes, sides, strict=True))
                return [rows[side == SUPPORT] for rows, side in pairs], [rows[side == QUERIES] for rows, side in pairs]
        raise InputError(
            f"The classes share too few groups: {ways} of them cannot all have their support set in some groups and "
            "their queries in the others. Add groups, or use the standard protocol with fewer ways."
        )


def _sides(groups_of_classes: list[Indices], random: Generator) -> list[Indices]:
    """Give each group a side, and return the side of each class's examples.

    The classes with the fewest groups choose first. Each sends an undecided group to the side that it has less of.
    """
    slots = np.unique(np.concatenate(groups_of_classes), return_inverse=True)[1]
    slots_of_classes = np.split(slots, np.cumsum(list(map(len, groups_of_classes)))[:-1])
    side_of = np.full(slots.max() + 1, UNDECIDED)
    for own in sorted(slots_of_classes, key=lambda some: len(np.unique(some))):
        met, sizes = np.unique(own, return_counts=True)
        lead = int((side_of[own] == SUPPORT).sum() - (side_of[own] == QUERIES).sum())  # Of the support.
        for place in random.permutation(np.flatnonzero(side_of[met] == UNDECIDED)):
            to_support = lead < 0 or (lead == 0 and random.random() < 0.5)
            side_of[met[place]] = SUPPORT if to_support else QUERIES
            lead += int(sizes[place]) if to_support else -int(sizes[place])
    return [side_of[own] for own in slots_of_classes]
