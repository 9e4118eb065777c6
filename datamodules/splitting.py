"""Dividing a corpus into training, validation and test rows."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.cutting import Cutter, Mask, by_class
from hypmetric.datamodules.duplicates import across_classes, first_duplicates
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.errors import InputError, listing, require
from hypmetric.files.storage import digest
from hypmetric.images.folders import UNCHECKED
from hypmetric.readers.column_names import SPLITS
from hypmetric.runtime.loading import Indices
from hypmetric.scoring.hierarchy import Hierarchy
from hypmetric.splits.groups import GIVEN, Grouping, first_alike, grouped_by, grouping, groupings, too_few_groups

Used = Mapping[str, Mask]  # `val` and `test` → the rows that may not go there, as a model has learned from them.


@dataclass(frozen=True)
class Splits:
    """A corpus that is divided into train, val and test.

    Attributes:
        corpus: The images and labels of all splits.
        rows: The corpus rows of each split.
        copies: How many images of the given test split have a copy or a near copy in another split, or ``None`` if that
            was not checked, as for a standard data set.
        duplicates: For each row of the corpus, the first that it is a copy or a near copy of, if that was checked.
        left_out: How many images are kept out of the test because the model has learned from them.
    """

    corpus: Corpus
    rows: dict[str, Indices]
    copies: int | None = None
    duplicates: Indices | None = None
    left_out: int = 0

    def labels(self, split: str) -> Indices:
        """Return the class number of each of the split's rows."""
        return self.corpus.labels[self.rows[split]]

    def classes(self, split: str) -> list[str]:
        """Return the names of the split's classes."""
        return [self.corpus.classes[number] for number in np.unique(self.labels(split))]

    def groupings(self, rows: Indices) -> list[Grouping]:
        """Return the user's groups among these rows, or else each kind that their EXIF shows, the coarsest first."""
        every = self.corpus.group_keys
        if not every or self.duplicates is None or not len(rows):
            return []
        group_keys, copies = [every[row] for row in rows], torch.from_numpy(first_alike(self.duplicates[rows].tolist()))
        if any(group.given for group in group_keys):
            return [grouped_by(GIVEN, [group.given for group in group_keys], copies)]
        return list(groupings(group_keys, torch.from_numpy(self.corpus.labels[rows]), copies))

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

    def ancestors(self, classes: list[str]) -> list[tuple[str, ...]]:
        """Return the nodes above each of these classes in the class tree, the coarsest first."""
        return [self.corpus.found.ancestors.get(name, ()) for name in classes]

    def hierarchy(self) -> Hierarchy:
        """Return the tree above all classes of the corpus."""
        return Hierarchy(self.ancestors(self.corpus.classes))


def _assign(
    corpus: Corpus, settings: DataSettings, episodic: bool, originals: Indices, used: Used | None = None
) -> NDArray[np.str_]:
    """Return the split of each row, ``[N]``. Splits that the data lacks are cut from its training rows.

    For episodes on a user's data, whole classes are held out if there are enough. Otherwise images are.
    """
    benchmark = benchmarks().get(settings.dataset)
    if benchmark and benchmark.class_split:
        require(episodic, f"{benchmark.name} tests on classes that training never sees. Use --task episodic.")
        assigned = np.array([benchmark.class_split[name] for name in corpus.classes])[corpus.labels]
        if corpus.found.unnamed and benchmark.from_imagenet:
            _forget_names(corpus, benchmark.class_split)
        return assigned
    barred = {split: corpus.unchecked | (used[split] if used else False) for split in ("val", "test")}
    cutter = Cutter(corpus, settings.split_seed, originals, barred)
    present = set(np.unique(corpus.splits))
    require(
        not benchmark or benchmark.name == "digits" or ("train" in present and len(present) > 1),
        f"{corpus.root} is not divided into train and test, which {settings.dataset} needs. Use a copy that is.",
    )
    require(bool(present & {"train", ""}), f"{corpus.root} has no training data. Add a train folder or split.")
    if "val" in present and "test" not in present:  # The only held-out images are needed for the test.
        cutter.splits[cutter.splits == "val"] = "test"
        present = present - {"val"} | {"test"}
        corpus.found.notes.append("There is no test split, so val was tested on and validation was cut from train.")
    wanted = [(s, f) for s, f in (("test", settings.test_fraction), ("val", settings.val_fraction)) if s not in present]
    training = set(corpus.labels[cutter.splits == "train"])
    held_out = set(corpus.labels[cutter.splits != "train"])
    spare = len(training) - sum(max(round(f * len(training)), settings.ways) for _, f in wanted)
    enough = spare >= (settings.train_ways or settings.ways)
    if used:
        enough = enough and all(len(cutter.free_classes(split)) >= settings.ways for split, _ in wanted)
    for split, fraction in wanted:
        if episodic and not benchmark and enough and not training & held_out:
            cutter.classes(split, fraction, settings.ways)
        else:
            _cut_images(corpus, settings, cutter, split, fraction, episodic)
    return cutter.splits


def _cut_images(
    corpus: Corpus, settings: DataSettings, cutter: Cutter, split: str, share: float, episodic: bool
) -> None:
    """Cut a split of whole groups where the training rows allow it, and otherwise of single images.

    The user's own groups are never divided for a test. Those from EXIF give way where they would make a poor split.
    """
    least = settings.shots + settings.queries if episodic else 1
    rows, every = np.flatnonzero(cutter.splits == "train"), corpus.group_keys
    group_keys = [every[row] for row in rows] if every else []
    if settings.allow_overlap:  # Runs of formats 1 to 3 have this setting, and their groups were not tidied.
        group_keys = [group._replace(given=group.as_written) for group in group_keys]
    given = sum(bool(group.given) for group in group_keys)
    if given or (group_keys and settings.keep_copies_together):
        copies = torch.from_numpy(first_alike(cutter.originals[rows].tolist()))
        found = grouping(group_keys, torch.from_numpy(corpus.labels[rows]), copies)
        if found:
            firsts = np.full(len(corpus), -1)
            firsts[rows] = found.firsts.masked_fill(found.unknown, -1).numpy()
            if episodic and given and not settings.allow_overlap:
                chosen = cutter.two_sets_of_groups(split, share, settings.shots, settings.queries, firsts)
                is_fair = True
            else:
                chosen, is_fair = cutter.whole_groups(split, share, least, firsts)
            if len(chosen) and (is_fair or given):
                cutter.splits[chosen] = split
                corpus.found.notes.append(f"The {split} split is cut from whole {found.kind} that training never sees.")
                return
        why = too_few_groups(len(rows) - given, len(rows)) if given else "the EXIF shows too few of them"
        why = "episodes need two groups of a class in each split" if given and found and episodic else why
        what = "groups" if given else "cameras and sittings"
        remedy = "Add groups, or name none."
        require(split == "val" or not given, f"No whole groups of {corpus.root} can be held out, as {why}. {remedy}")
        corpus.found.notes.append(f"The {split} split shares its {what} with training, as {why}.")
    cutter.images(split, share, least, duplicates_count=not (episodic and settings.separates_copies))


def _forget_names(corpus: Corpus, class_split: dict[str, str]) -> None:
    """Rename the classes to "test class 3" and so on, for files that only number them.

    The WordNet ids were assigned arbitrarily in order to make the split, and would mislead in the results.
    """
    numbers = {split: itertools.count() for split in SPLITS}
    corpus.classes = [f"{class_split[name]} class {next(numbers[class_split[name]])}" for name in corpus.classes]
    corpus.found.ancestors = {}


def only_test_split(corpus: Corpus, settings: DataSettings, episodic: bool) -> Splits:
    """Return splits with test rows only, for a model that was trained elsewhere.

    The test rows are the standard test split, or the user's test or val split. If the user's data has neither, every
    image is a test row.
    """
    none = dict.fromkeys(SPLITS, np.arange(0))
    if settings.dataset in benchmarks():
        tested = _assign(corpus, settings, episodic, np.arange(len(corpus))) == "test"
        return Splits(corpus, none | {"test": np.flatnonzero(tested)})
    held_out = next((split for split in ("test", "val") if split in corpus.splits), None)
    tested = corpus.splits == held_out if held_out else np.ones(len(corpus), bool)
    assigned = np.where(tested, "test", "train")
    guessed = int((tested & corpus.unchecked).sum())
    if guessed:
        require(guessed < tested.sum(), f"{corpus.root} has nothing to test on. {UNCHECKED}")
        corpus.found.notes.append(f"{guessed:,} images are not tested on. {UNCHECKED}")
    splits = _own_splits(corpus, settings, episodic, assigned, first_duplicates(corpus))
    return replace(splits, rows=none | {"test": splits.rows["test"]})


def _own_splits(
    corpus: Corpus, settings: DataSettings, episodic: bool, assigned: NDArray[np.str_], originals: Indices
) -> Splits:
    """Return the splits of a user's data, without the val and test rows that could not be trusted."""
    duplicates = across_classes(corpus, originals)
    doubtful = corpus.unchecked & (assigned != "train")
    copies = {}
    for split, others in (("test", assigned != "test"), ("val", assigned == "train")):
        copies[split] = _copies_of(corpus, duplicates, split, assigned == split, others, settings.separates_copies)
        doubtful[copies[split]] |= settings.separates_copies
    given = np.array([bool(group.given) for group in corpus.group_keys] or [False] * len(corpus))
    if episodic and not settings.allow_overlap:
        for split in ("val", "test"):
            ungrouped = (assigned == split) & ~doubtful & ~np.isin(duplicates, duplicates[given])
            if ungrouped.any() and given[assigned == split].any():
                why = "have no group and may belong to any, so episodes leave them out"
                corpus.found.notes.append(f"{ungrouped.sum():,} {split} images {why}.")
                doubtful |= ungrouped
    rows = {split: np.flatnonzero((assigned == split) & ~doubtful) for split in SPLITS}
    return Splits(corpus, rows, len(copies["test"]), duplicates)


def _copies_of(corpus: Corpus, duplicates: Indices, split: str, rows: Mask, others: Mask, left_out: bool) -> Indices:
    """Return those of a split's ``rows`` that have a copy or a near copy among the ``others``, and note any."""
    across = np.flatnonzero(rows & np.isin(duplicates, duplicates[others]))
    if len(across) and (left_out or split == "test"):
        other = dict(zip(duplicates[others].tolist(), np.flatnonzero(others).tolist(), strict=True))
        pairs = (f"{corpus.name(row)} ≈ {corpus.name(other[duplicates[row]])}" for row in across[:2])
        corpus.found.notes.append(
            f"{len(across):,} of the {rows.sum():,} {split} examples have a copy or a near copy in another split, "
            f"{'and are left out' if left_out else 'which inflates the accuracy'}: {listing(pairs)}."
        )
    return across


def make_splits(corpus: Corpus, settings: DataSettings, episodic: bool, used: Used | None = None) -> Splits:
    """Divide the corpus by its standard or given splits, and cut any missing split with ``settings.split_seed``.

    This changes the corpus: it adds notes, and drops the rows beyond ``train_images`` and ``val_images``.
    """
    originals = first_duplicates(corpus)
    together = originals if settings.keep_copies_together else np.arange(len(corpus))
    assigned = _assign(corpus, settings, episodic, together, used)
    dropped = [np.flatnonzero((assigned == "test") & used["test"])] if used else []  # Only a given split can have any.
    left_out = sum(map(len, dropped))
    for split, most in (("train", settings.train_images), ("val", settings.val_images)):
        rows, random = np.flatnonzero(assigned == split), np.random.default_rng(settings.split_seed)
        if most is not None and len(rows):
            dropped += [random.permutation(rows[some])[most:] for some in by_class(corpus.labels[rows])]
    if dropped:
        kept = np.setdiff1d(np.arange(len(corpus)), np.concatenate(dropped))
        corpus.keep(kept)
        assigned, originals = assigned[kept], first_alike(originals[kept].tolist())
    if settings.dataset in benchmarks():
        splits = Splits(corpus, {split: np.flatnonzero(assigned == split) for split in SPLITS})
    else:
        splits = _own_splits(corpus, settings, episodic, assigned, originals)
    splits = replace(splits, left_out=left_out)
    require(len(corpus.classes) > 1, f"{corpus.root} has only the class {corpus.classes[0]}. Add another.")
    for split, rows in splits.rows.items():
        if not len(rows):
            remedy = "The model has learned from the others. Add more." if used else _why_few(corpus, originals)
            raise InputError(f"There are too few images in {corpus.root} for a {split} split. {remedy}")
    if corpus.unchecked.any():
        corpus.found.notes.append(f"{corpus.unchecked.sum():,} images are never validated or tested on. {UNCHECKED}")
    if not episodic:
        unseen = [corpus.classes[c] for c in np.setdiff1d(np.arange(len(corpus.classes)), splits.labels("train"))]
        require(not unseen, f"{listing(unseen)} have no training images. Add some, or use --task episodic.")
        untested = [corpus.classes[c] for c in np.setdiff1d(splits.labels("train"), splits.labels("test"))]
        if untested:
            corpus.found.notes.append(f"No image of {listing(untested)} is tested on.")
    elif not splits.novel("test"):
        corpus.found.notes.append("The test episodes use new images of classes that were seen in training.")
    _note_shared_groups(splits)
    return splits


def _note_shared_groups(splits: Splits) -> None:
    """Count the test images whose group the user's own splits also put into training."""
    group_keys = splits.corpus.group_keys
    if group_keys and not splits.novel("test") and (splits.corpus.splits[splits.rows["test"]] != "").any():
        trained = {group_keys[row].given for row in splits.rows["train"]} - {""}
        shared = sum(group_keys[row].given in trained for row in splits.rows["test"])
        if shared:
            remedy = "To test on new groups, give no splits."
            splits.corpus.found.notes.append(f"Your splits train on the groups of {shared:,} test images. {remedy}")


def _why_few(corpus: Corpus, originals: Indices) -> str:
    """Return the advice for a corpus that is too small to fill a split."""
    if corpus.unchecked.any():
        return UNCHECKED
    distinct = len(np.unique(originals))
    if distinct < len(originals):
        remedy = "Add different ones, or pass --data.keep_copies_together false for an inflated accuracy."
        return f"The {len(originals):,} are copies or near copies of only {distinct:,}. {remedy}"
    return "Add more."
