"""Dividing a corpus into training, validation and test rows."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.datamodules.twins import twin_groups
from hypmetric.errors import InputError, listing, require
from hypmetric.files.storage import digest
from hypmetric.images.folders import UNCHECKED
from hypmetric.readers.column_names import SPLITS
from hypmetric.runtime.loading import Indices
from hypmetric.selection.occasions import grouping, too_few_groups


@dataclass(frozen=True)
class Splits:
    """A corpus that is divided into train, val and test.

    Attributes:
        corpus: The images and labels of all splits.
        rows: The corpus rows of each split.
        copies: How many test images have a copy or a near copy in another split, or ``None`` if that was not checked,
            as for a standard data set.
    """

    corpus: Corpus
    rows: dict[str, Indices]
    copies: int | None = None

    def labels(self, split: str) -> Indices:
        """Return the class number of each of the split's rows."""
        return self.corpus.labels[self.rows[split]]

    @property
    def only_tests(self) -> bool:
        """Whether there are no training rows, because the data only tests a head that was trained elsewhere."""
        return not len(self.rows["train"])

    def novel(self, split: str) -> bool:
        """Return whether none of the split's classes occurs in the training split."""
        return not np.isin(np.unique(self.labels(split)), self.labels("train")).any()

    def fingerprint(self) -> str:
        """Return a hash of the images, their labels and the rows of each split."""
        return digest(self.corpus.fingerprint, self.corpus.labels.data, *(self.rows[s].data for s in SPLITS))

    def hierarchy(self) -> Indices:
        """Return the group number of each class at each level of the class tree, coarsest first: ``[levels, classes]``.

        The last level is the classes themselves. In an uneven tree, a class with fewer groups above it is a group of
        its own at the deeper levels. Levels need not nest: one of CIFAR-100's groups at level 1 straddles the two at
        level 0.
        """
        paths = [self.corpus.found.groups.get(name, ()) for name in self.corpus.classes]
        levels = []
        for depth in range(1, max(map(len, paths)) + 1):
            keys = [repr(path[depth - 1] if len(path) >= depth else number) for number, path in enumerate(paths)]
            levels.append(np.unique(keys, return_inverse=True)[1])
        return np.stack([*(level for level in levels if level.any()), np.arange(len(paths))])


def by_class(labels: Indices) -> list[Indices]:
    """Group the positions in ``labels`` ``[N]`` by class. There is one array for each class that occurs, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


class _Cutter:
    """Moves a seeded share of the training rows into another split, by changing ``parts``."""

    def __init__(self, corpus: Corpus, seed: int, twins: Indices) -> None:
        """Rows with the same number in ``twins`` ``[N]`` stay together, and unchecked rows stay in training."""
        self.labels, self.random = corpus.labels, np.random.default_rng(seed)
        self.parts = np.where(corpus.parts == "", "train", corpus.parts)
        self.twins, self.unchecked = twins, corpus.unchecked

    def _classes(self) -> list[Indices]:
        """Return the rows of each class that are still in the training split."""
        rows = np.flatnonzero(self.parts == "train")
        return [rows[members] for members in by_class(self.labels[rows])]

    def images(self, split: str, fraction: float, at_least: int) -> None:
        """Move a share of every class's images to ``split``, always leaving at least one for training."""
        for rows in self._classes():
            count = min(max(round(fraction * len(rows)), at_least), len(rows) - 1)
            self.parts[self._taken(self.random.permutation(rows), count)] = split

    def _taken(self, rows: Indices, count: int) -> list[int]:
        """Return about ``count`` of one class's shuffled rows, taking each group of near copies whole or not at all.

        Groups are taken in order, as long as the total stays within one and a half times ``count``. If that gives too
        few rows, the smallest remaining group is added.
        """
        groups: dict[int, list[int]] = {}
        for row, twin in zip(rows.tolist(), self.twins[rows].tolist(), strict=True):
            groups.setdefault(twin, []).append(row)
        held_back = set(self.twins[rows[self.unchecked[rows]]].tolist())
        free = [group for twin, group in groups.items() if twin not in held_back]
        taken: list[int] = []
        oversized = []
        for group in free:
            if len(taken) < count and len(taken) + len(group) <= min(1.5 * count, len(rows) - 1):
                taken += group
            else:
                oversized.append(group)
        smallest = min(oversized, key=len, default=[])
        return taken + smallest if len(taken) < count and len(taken) + len(smallest) < len(rows) else taken

    def whole_groups(self, fraction: float, at_least: int, firsts: Indices) -> tuple[Indices, bool]:
        """Choose training rows in whole groups, which ``firsts`` ``[N]`` numbers. A row of no group has -1.

        A group may hold many classes. In a seeded order, each is taken that holds a class which still lacks its share,
        unless that gives a class over one and a half times its share. Then, from the smallest, each is taken that holds
        a class which has too few. Every class keeps an image for training.

        Returns:
            The rows, and whether that is a fair split: every class gives up from half its share to half its images.
        """
        rows = np.flatnonzero(self.parts == "train")
        groups = [rows[members] for members in by_class(firsts[rows])]
        groups = [group for group in groups if firsts[group[0]] >= 0 and not self.unchecked[group].any()]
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

    def classes(self, split: str, fraction: float, at_least: int) -> None:
        """Move a share of the classes to ``split``, each with all its images."""
        classes = [rows for rows in self._classes() if not self.unchecked[rows].any()]
        for index in self.random.permutation(len(classes))[: max(round(fraction * len(classes)), at_least)]:
            self.parts[classes[index]] = split


def _assign(corpus: Corpus, settings: DataSettings, episodic: bool, twins: Indices) -> NDArray[np.str_]:
    """Return the split of each row, ``[N]``. Splits that the data lacks are cut from its training rows.

    For episodes on a user's data, whole classes are held out if there are enough. Otherwise images are.
    """
    benchmark = benchmarks().get(settings.dataset)
    if benchmark and benchmark.class_split:
        require(episodic, f"{benchmark.name} tests on classes that training never sees. Use --task episodic.")
        parts = np.array([benchmark.class_split[name] for name in corpus.classes])[corpus.labels]
        if corpus.found.unnamed and benchmark.from_imagenet:
            _forget_names(corpus, benchmark.class_split)
        return parts
    cutter = _Cutter(corpus, settings.split_seed, twins)
    present = set(np.unique(corpus.parts))
    require(
        not benchmark or benchmark.name == "digits" or ("train" in present and len(present) > 1),
        f"{corpus.root} is not divided into train and test, which {settings.dataset} needs. Use a copy that is.",
    )
    require(bool(present & {"train", ""}), f"{corpus.root} has no training data. Add a train folder or split.")
    if "val" in present and "test" not in present:  # The only held-out images are needed for the test.
        cutter.parts[cutter.parts == "val"] = "test"
        present = present - {"val"} | {"test"}
        corpus.found.notes.append("There is no test split, so val was tested on and validation was cut from train.")
    wanted = [(s, f) for s, f in (("test", settings.test_fraction), ("val", settings.val_fraction)) if s not in present]
    training = set(corpus.labels[cutter.parts == "train"])
    held_out = set(corpus.labels[cutter.parts != "train"])
    spare = len(training) - sum(max(round(f * len(training)), settings.ways) for _, f in wanted)
    enough = spare >= (settings.train_ways or settings.ways)
    at_least = settings.shots + settings.queries if episodic else 1
    for split, fraction in wanted:
        if episodic and not benchmark and enough and not training & held_out:
            cutter.classes(split, fraction, settings.ways)
        else:
            _cut_images(corpus, settings, cutter, split, fraction, at_least)
    return cutter.parts


def _cut_images(corpus: Corpus, settings: DataSettings, cutter: _Cutter, split: str, share: float, least: int) -> None:
    """Cut a split of whole groups where the training rows allow it, and otherwise of single images.

    The user's own groups are never divided for a test. Those from EXIF give way where they would make a poor split.
    """
    rows, every = np.flatnonzero(cutter.parts == "train"), corpus.occasions
    occasions = [every[row] for row in rows] if every else []
    given = sum(bool(occasion.given) for occasion in occasions)
    if given or (occasions and settings.keep_copies_together):
        _, first, twin = np.unique(cutter.twins[rows], return_index=True, return_inverse=True)
        if found := grouping(occasions, torch.from_numpy(corpus.labels[rows]), torch.from_numpy(first[twin])):
            firsts = np.full(len(corpus), -1)
            firsts[rows] = found.firsts.masked_fill(found.unknown, -1).numpy()
            chosen, is_fair = cutter.whole_groups(share, least, firsts)
            if is_fair or (given and len(chosen)):
                cutter.parts[chosen] = split
                corpus.found.notes.append(f"The {split} split is cut from whole {found.kind} that training never sees.")
                return
        why = too_few_groups(len(rows) - given, len(rows)) if given else "the EXIF shows too few of them"
        what = "groups" if given else "cameras and sittings"
        remedy = "Add groups, or name none."
        require(split == "val" or not given, f"No whole groups of {corpus.root} can be held out, as {why}. {remedy}")
        corpus.found.notes.append(f"The {split} split shares its {what} with training, as {why}.")
    cutter.images(split, share, least)


def _forget_names(corpus: Corpus, class_split: dict[str, str]) -> None:
    """Rename the classes to "test class 3" and so on, for files that only number them.

    The WordNet ids were assigned arbitrarily in order to make the split, and would mislead in the results.
    """
    numbers = {split: itertools.count() for split in SPLITS}
    corpus.classes = [f"{class_split[name]} class {next(numbers[class_split[name]])}" for name in corpus.classes]
    corpus.found.groups = {}


def only_test_split(corpus: Corpus, settings: DataSettings, episodic: bool) -> Splits:
    """Return splits with test rows only, for a model that was trained elsewhere.

    The test rows are the standard test split, or the user's test or val split. If the user's data has neither, every
    image is a test row.
    """
    if settings.dataset in benchmarks():
        tested = _assign(corpus, settings, episodic, np.arange(len(corpus))) == "test"
    else:
        held_out = next((part for part in ("test", "val") if part in corpus.parts), None)
        tested = corpus.parts == held_out if held_out else np.ones(len(corpus), bool)
        if guessed := int((tested & corpus.unchecked).sum()):
            require(guessed < tested.sum(), f"{corpus.root} has nothing to test on. {UNCHECKED}")
            corpus.found.notes.append(f"{guessed:,} images are not tested on. {UNCHECKED}")
            tested &= ~corpus.unchecked
        if held_out and not tested.all():
            _count_copies(corpus, twin_groups(corpus), tested)
    return Splits(corpus, {split: np.flatnonzero(tested & (split == "test")) for split in SPLITS})


def _count_copies(corpus: Corpus, twins: Indices, tested: NDArray[np.bool_]) -> int:
    """Return how many ``tested`` rows have a copy or a near copy among the other rows, and add a note if any do."""
    across = np.flatnonzero(tested & np.isin(twins, twins[~tested]))
    if len(across):
        other = dict(zip(twins[~tested].tolist(), np.flatnonzero(~tested).tolist(), strict=True))
        pairs = (f"{corpus.name(row)} ≈ {corpus.name(other[twins[row]])}" for row in across[:2])
        corpus.found.notes.append(
            f"{len(across):,} of the {tested.sum():,} test examples have a copy or a near copy in another split, "
            f"which inflates the accuracy: {listing(pairs)}."
        )
    return len(across)


def make_splits(corpus: Corpus, settings: DataSettings, episodic: bool) -> Splits:
    """Divide the corpus by its standard or given splits, and cut any missing split with ``settings.split_seed``.

    This changes the corpus: it adds notes, and drops the rows beyond ``train_images`` and ``val_images``.
    """
    twins, own = twin_groups(corpus), settings.dataset not in benchmarks()
    parts = _assign(corpus, settings, episodic, twins if settings.keep_copies_together else np.arange(len(corpus)))
    dropped = []
    for split, most in (("train", settings.train_images), ("val", settings.val_images)):
        rows, random = np.flatnonzero(parts == split), np.random.default_rng(settings.split_seed)
        if most is not None and len(rows):
            dropped += [random.permutation(rows[some])[most:] for some in by_class(corpus.labels[rows])]
    if dropped:
        kept = np.setdiff1d(np.arange(len(corpus)), np.concatenate(dropped))
        corpus.keep(kept)
        parts, twins = parts[kept], twins[kept]
    members = {split: np.flatnonzero((parts == split) & ~(corpus.unchecked & (split != "train"))) for split in SPLITS}
    splits = Splits(corpus, members, _count_copies(corpus, twins, parts == "test") if own else None)
    require(len(corpus.classes) > 1, f"{corpus.root} has only the class {corpus.classes[0]}. Add another.")
    for split, rows in splits.rows.items():
        if not len(rows):
            remedy = _why_few(corpus, twins)
            raise InputError(f"There are too few images in {corpus.root} for a {split} split. {remedy}")
    if corpus.unchecked.any():
        corpus.found.notes.append(f"{corpus.unchecked.sum():,} images are never validated or tested on. {UNCHECKED}")
    if not episodic:
        unseen = [corpus.classes[c] for c in np.setdiff1d(np.arange(len(corpus.classes)), splits.labels("train"))]
        require(not unseen, f"{listing(unseen)} have no training images. Add some, or use --task episodic.")
        if untested := [corpus.classes[c] for c in np.setdiff1d(splits.labels("train"), splits.labels("test"))]:
            corpus.found.notes.append(f"No image of {listing(untested)} is tested on.")
    elif not splits.novel("test"):
        corpus.found.notes.append("The test episodes use new images of classes that were seen in training.")
    return splits


def _why_few(corpus: Corpus, twins: Indices) -> str:
    """Return the advice for a corpus that is too small to fill a split."""
    if corpus.unchecked.any():
        return UNCHECKED
    if (distinct := len(np.unique(twins))) < len(twins):
        remedy = "Add different ones, or pass --data.keep_copies_together false for an inflated accuracy."
        return f"The {len(twins):,} are copies or near copies of only {distinct:,}. {remedy}"
    return "Add more."
