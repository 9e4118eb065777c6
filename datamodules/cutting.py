"""Cutting validation and test rows from the training rows: as single images, whole groups or whole classes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Corpus
from hypmetric.runtime.loading import Indices

Mask = NDArray[np.bool_]


def by_class(labels: Indices) -> list[Indices]:
    """Group the positions in ``labels`` ``[N]`` by class. There is one array for each class that occurs, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


class Cutter:
    """Moves a seeded share of the training rows into another split, by changing ``splits``."""

    def __init__(self, corpus: Corpus, seed: int, originals: Indices, barred: Mapping[str, Mask]) -> None:
        """Rows with the same number in ``originals`` ``[N]`` stay together, and none goes where it is ``barred``."""
        self.labels, self.random = corpus.labels, np.random.default_rng(seed)
        self.splits = np.where(corpus.splits == "", "train", corpus.splits)
        self.originals, self.barred = originals, barred
        self._held_back = {split: set(originals[rows].tolist()) for split, rows in barred.items()}

    def _classes(self) -> list[Indices]:
        """Return the rows of each class that are still in the training split."""
        rows = np.flatnonzero(self.splits == "train")
        return [rows[members] for members in by_class(self.labels[rows])]

    def images(self, split: str, fraction: float, at_least: int, duplicates_count: bool) -> None:
        """Move a share of every class's images to ``split``, always leaving at least one for training.

        Unless ``duplicates_count``, a set of near copies counts as one image, as it does in an episode.
        """
        for members in self._classes():
            rows = (
                members
                if duplicates_count
                else members[np.sort(np.unique(self.originals[members], return_index=True)[1])]
            )
            count = min(max(round(fraction * len(rows)), at_least), len(rows) - 1)
            taken = self._taken(split, self.random.permutation(rows), count)
            self.splits[members[np.isin(self.originals[members], self.originals[taken])]] = split

    def _taken(self, split: str, rows: Indices, count: int) -> list[int]:
        """Return about ``count`` of one class's shuffled rows, taking each group of near copies whole or not at all.

        Groups are taken in order, as long as the total stays within one and a half times ``count``. If that gives too
        few rows, the smallest remaining group is added.
        """
        groups: dict[int, list[int]] = {}
        for row, original in zip(rows.tolist(), self.originals[rows].tolist(), strict=True):
            groups.setdefault(original, []).append(row)
        free = [group for original, group in groups.items() if original not in self._held_back[split]]
        taken: list[int] = []
        oversized = []
        for group in free:
            if len(taken) < count and len(taken) + len(group) <= min(1.5 * count, len(rows) - 1):
                taken += group
            else:
                oversized.append(group)
        smallest = min(oversized, key=len, default=[])
        return taken + smallest if len(taken) < count and len(taken) + len(smallest) < len(rows) else taken

    def whole_groups(self, split: str, fraction: float, at_least: int, firsts: Indices) -> tuple[Indices, bool]:
        """Choose training rows in whole groups, which ``firsts`` ``[N]`` numbers. A row of no group has -1.

        A group may hold many classes. In a seeded order, each is taken that holds a class which still lacks its share,
        unless that gives a class over one and a half times its share. Then, from the smallest, each is taken that holds
        a class which has too few. Every class keeps an image for training.

        Returns:
            The rows, and whether that is a fair split: every class gives up from half its share to half its images.
        """
        rows = np.flatnonzero(self.splits == "train")
        groups = [rows[members] for members in by_class(firsts[rows])]
        groups = [group for group in groups if firsts[group[0]] >= 0 and not self.barred[split][group].any()]
        groups = [groups[index] for index in self.random.permutation(len(groups))]
        sizes, chosen = np.bincount(self.labels[rows]), np.zeros(len(self.labels), bool)
        shares, taken = np.maximum((fraction * sizes).round(), at_least), np.zeros_like(sizes)
        least = np.maximum(shares / 2, at_least)
        for order, enough, most in ((groups, shares, 1.5 * shares), (sorted(groups, key=len), least, np.inf)):
            limits = np.minimum(most, sizes - 1)
            for group in (group for group in order if not chosen[group[0]]):
                classes, counts = np.unique(self.labels[group], return_counts=True)
                if (taken[classes] < enough[classes]).any() and (taken[classes] + counts <= limits[classes]).all():
                    chosen[group] = True
                    taken[classes] += counts
        fair = (least <= taken) & (taken <= np.maximum(sizes / 2, 1.5 * shares))
        return np.flatnonzero(chosen), bool(fair[sizes > 1].all())

    def two_sets_of_groups(self, split: str, fraction: float, shots: int, queries: int, firsts: Indices) -> Indices:
        """Choose whole groups that fill an episode's queries, and others that fill its support set.

        Nothing is chosen if a class would then have only one group on either side of the cut.
        """
        before = self.splits.copy()
        for at_least in (queries, shots):
            self.splits[self.whole_groups(split, fraction / 2, at_least, firsts)[0]] = split
        chosen, kept = np.flatnonzero(self.splits != before), np.flatnonzero(self.splits == "train")
        self.splits = before
        classes = np.unique(self.labels[before == "train"])
        for side in (chosen, kept):
            classes_of_groups = np.unique([self.labels[side], firsts[side]], axis=1)[0]
            if (np.bincount(classes_of_groups, minlength=classes.max() + 1)[classes] < 2).any():
                return chosen[:0]
        return chosen

    def free_classes(self, split: str) -> list[Indices]:
        """Return the rows of each training class that may go to ``split`` whole."""
        return [rows for rows in self._classes() if not self.barred[split][rows].any()]

    def classes(self, split: str, fraction: float, at_least: int) -> None:
        """Move a share of the classes to ``split``, each with all its images."""
        classes = self.free_classes(split)
        for index in self.random.permutation(len(classes))[: max(round(fraction * len(classes)), at_least)]:
            self.splits[classes[index]] = split
