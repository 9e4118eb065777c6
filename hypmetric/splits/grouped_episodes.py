"""Drawing episodes whose queries come from other groups than their support set.

A group, such as a station, may hold many classes. So each episode gives every group that it meets one side, support or
queries, class after class. An episode whose classes cannot all be filled in that way is drawn again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypmetric.errors import InputError
from hypmetric.runtime.loading import Indices
from hypmetric.splits.hashed_random import Keys, branch, choose, uniform

UNDECIDED, SUPPORT, QUERIES = 0, 1, 2
TRIES_FOR_A_CLASS = 8
TRIES_WITH_THE_SAME_CLASSES, TRIES = 8, 200  # For an episode. After the first few, its classes are drawn anew too.

Sides = NDArray[np.int8]


class Candidates(NamedTuple):
    """Up to ``G`` groups of each class of ``E`` episodes, the largest first. All are ``[E, ways, G]``."""

    groups: Indices
    sizes: Indices  # How many examples of the class the group has. Where a class has fewer groups, it is 0.
    starts: Indices  # The position of the first of those.


def _least_support(sizes: list[int], shots: int) -> int:
    """Return the fewest examples, in whole groups of these sizes, that make ``shots``. It is all if none do."""
    short, least = {0}, sum(sizes)
    for size in sizes:
        sums = {total + size for total in short}
        least = min([least, *(total for total in sums if total >= shots)])
        short |= {total for total in sums if total < shots}
        if least == shots:
            break
    return least


class GroupedClasses:
    """Examples that are sorted by their class, and within it by their group.

    Args:
        counts: The number of examples of each class, ``[C]``.
        groups: The group number of each example, ``[N]``.
        shots: The number of support examples of each class.
        seed: The seed of the order in which a class's groups are looked at.

    Attributes:
        spare: The most queries that each class can have beside a support set from other groups, ``[C]``.
    """

    def __init__(self, counts: Indices, groups: Indices, shots: int, seed: int) -> None:
        self.shots = shots
        labels = np.repeat(np.arange(len(counts)), counts)
        starts = np.flatnonzero(np.diff(labels, prepend=-1) | np.diff(groups, prepend=-1))  # Of a class in a group.
        sizes = np.diff(starts, append=len(labels))
        shuffled = np.lexsort((np.random.default_rng(seed).random(len(starts)), labels[starts]))
        self._all = Candidates(groups[starts][shuffled], sizes[shuffled], starts[shuffled])
        self._group_counts = np.bincount(labels[starts])
        self._first_groups = np.cumsum(self._group_counts) - self._group_counts
        by_class = np.split(sizes, self._first_groups[1:])
        self.spare = counts - np.array([_least_support(some.tolist(), shots) for some in by_class])

    def draw(self, keys: Keys, classes: Indices, queries: int) -> Indices:
        """Return the positions ``[E, ways, shots + queries]`` of examples, given keys and classes ``[E, ways]``."""
        drawn = np.empty((*classes.shape, self.shots + queries), np.int64)
        waiting = np.arange(len(classes))
        for attempt in range(TRIES):
            words = branch(branch(keys[waiting], np.array([attempt]))[..., 0], np.arange(5))
            for_classes, for_groups, for_sides, for_support, for_queries = np.moveaxis(words, -1, 0)
            chosen = classes[waiting]
            if attempt >= TRIES_WITH_THE_SAME_CLASSES:
                chosen = choose(for_classes[:, 0], np.full(len(waiting), len(self.spare)), classes.shape[1])
            candidates = self._candidates(for_groups, chosen, most=2 * (self.shots + queries))
            sides = self._sides(for_sides, candidates, queries)
            filled = self._is_filled(candidates.sizes, sides, queries).all(1)
            candidates, sides = Candidates(*(part[filled] for part in candidates)), sides[filled]
            support = _examples(for_support[filled], candidates, sides == SUPPORT, self.shots)
            asked = _examples(for_queries[filled], candidates, sides == QUERIES, queries)
            drawn[waiting[filled]] = np.concatenate([support, asked], -1)
            waiting = waiting[~filled]
            if not len(waiting):
                return drawn
        raise InputError(
            f"The classes share too few groups: {classes.shape[1]} of them cannot all have their support set in some "
            "groups and their queries in the others. Lower data.ways, data.shots or data.queries, or add groups."
        )

    def _candidates(self, keys: Keys, classes: Indices, most: int) -> Candidates:
        """Take up to ``most`` of each class's shuffled groups, from a random place on. That bounds the work."""
        counts = self._group_counts[classes][..., None]
        steps = np.arange(min(most, self._group_counts.max()))
        first = (uniform(keys)[..., None] * counts).astype(np.int64)
        places = self._first_groups[classes][..., None] + (first + steps) % counts
        sizes = np.where(steps < counts, self._all.sizes[places], 0)
        order = np.argsort(-sizes, axis=-1, kind="stable")
        places, sizes = np.take_along_axis(places, order, -1), np.take_along_axis(sizes, order, -1)
        return Candidates(self._all.groups[places], sizes, self._all.starts[places])

    def _sides(self, keys: Keys, candidates: Candidates, queries: int) -> Sides:
        """Give each candidate a side, ``[E, ways, G]``. A group keeps the side that an earlier class has given it."""
        episodes, ways, _ = candidates.groups.shape
        in_episode = np.arange(episodes)[:, None, None] * (self._all.groups.max() + 1) + candidates.groups
        met, slots = np.unique(in_episode, return_inverse=True)
        side_of = np.full(len(met), UNDECIDED, np.int8)
        for way in range(ways):
            sizes = candidates.sizes[:, way]
            sides = self._divided(keys[:, way], sizes, side_of[slots[:, way]], queries)
            side_of[slots[:, way][sizes > 0]] = sides[sizes > 0]
        return side_of[slots]

    def _divided(self, keys: Keys, sizes: Indices, decided: Sides, queries: int) -> Sides:
        """Give a side to the undecided groups ``[E, G]`` of one class, so that both sides are filled if they can be."""
        sides, lacking = decided.copy(), np.arange(len(sizes))
        for attempt in range(TRIES_FOR_A_CLASS):
            chances = uniform(branch(keys[lacking], attempt * sizes.shape[1] + np.arange(sizes.shape[1])))
            leans_to_support = chances < self.shots / (self.shots + queries)
            sides[lacking] = self._dealt(sizes[lacking], decided[lacking], leans_to_support, queries)
            lacking = lacking[~self._is_filled(sizes[lacking], sides[lacking], queries)]
            if not len(lacking):
                break
        return sides

    def _dealt(self, sizes: Indices, decided: Sides, leans_to_support: NDArray[np.bool_], queries: int) -> Sides:
        """Send each undecided group to the side that it leans to, unless the other side cannot do without it."""
        sides = decided.copy()
        support_can_spare = _count(sizes, decided != QUERIES) - self.shots
        queries_can_spare = _count(sizes, decided != SUPPORT) - queries
        for column in np.flatnonzero(((decided == UNDECIDED) & (sizes > 0)).any(0)):
            size, is_open = sizes[:, column], decided[:, column] == UNDECIDED
            to_support = (size > support_can_spare) | (leans_to_support[:, column] & (size <= queries_can_spare))
            sides[is_open, column] = np.where(to_support, SUPPORT, QUERIES)[is_open]
            queries_can_spare -= size * (is_open & to_support)
            support_can_spare -= size * (is_open & ~to_support)
        return sides

    def _is_filled(self, sizes: Indices, sides: Sides, queries: int) -> NDArray[np.bool_]:
        return (_count(sizes, sides == SUPPORT) >= self.shots) & (_count(sizes, sides == QUERIES) >= queries)


def _count(sizes: Indices, chosen: NDArray[np.bool_]) -> Indices:
    """Return how many examples the chosen groups ``[..., G]`` have together."""
    total: Indices = (sizes * chosen).sum(-1)
    return total


def _examples(keys: Keys, candidates: Candidates, chosen: NDArray[np.bool_], count: int) -> Indices:
    """Draw ``count`` examples of each class from its ``chosen`` groups, as positions ``[E, ways, count]``."""
    sizes = candidates.sizes * chosen
    # The chosen groups of all classes are laid end to end, and each example is drawn as a place on that line.
    ends = sizes.cumsum()
    begins = ends - sizes.ravel()
    places = begins.reshape(sizes.shape)[..., :1] + choose(keys, sizes.sum(-1), count)
    group = np.searchsorted(ends, places, side="right")
    positions: Indices = candidates.starts.ravel()[group] + places - begins[group]
    return positions
