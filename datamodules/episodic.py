"""The LightningDataModule of few-shot episodes."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from hypmetric.datamodules.in_memory import Inputs
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.seen import left_out_note
from hypmetric.datamodules.settings import ANY_SHOT, OPEN_SET, STANDARD
from hypmetric.errors import InputError, require
from hypmetric.heads.batches import NONE, Batch, Episodes, OpenEpisodes, UnevenEpisodes
from hypmetric.readers.column_names import SPLITS
from hypmetric.runtime.console import log
from hypmetric.runtime.loading import Indices, batched
from hypmetric.scoring.outcomes import Predictions
from hypmetric.selection.training import Budget
from hypmetric.splits.any_shot import LEAST_WAYS, MOST_QUERIES, MOST_SUPPORT, MOST_WAYS, AnyShotSampler
from hypmetric.splits.episodes import Dealer, EpisodeSampler
from hypmetric.splits.groups import GIVEN, Grouping
from hypmetric.splits.open_set import OpenSetSampler

BATCH_BYTES = 2**27  # Features in one evaluation batch.
PREPARATION_SAMPLE = 50_000  # Training images that episodes' feature preparation is fitted on.
BATCH_KINDS = {STANDARD: Episodes, ANY_SHOT: UnevenEpisodes, OPEN_SET: OpenEpisodes}

Sampler = TypeVar("Sampler", bound=Dealer)


def load_episodes(
    inputs: Inputs,
    rows: Indices,
    sampler: Dealer,
    class_ids: Indices | None,
    order: tuple[Indices, int],
    kind: type[Episodes] = Episodes,
) -> Episodes:
    """Load the episodes ``order = (ids, epoch)`` of a split, with each image in them loaded once.

    In training, ``class_ids`` has each of the split's examples' class.
    """
    support, queries, labels = sampler.deal(*order)
    used = np.zeros(len(rows) + 1, dtype=bool)  # The last entry is where any padding points.
    used[support] = used[queries] = True
    used = used[:-1]
    place = np.append(np.cumsum(used) - 1, NONE)  # Of each image among those that are loaded.
    fields = [place[support], place[queries], order[0], rows[used], labels]
    if class_ids is not None:
        fields.append(class_ids[support[..., 0]])
    return kind(inputs(rows[used]), *map(torch.from_numpy, fields))


class EpisodicData(Data):
    """Fresh training episodes in every epoch, and fixed ones for validation and test."""

    episodic, batch_key = True, "episodes_per_step"

    def setup(self, stage: str | None = None) -> None:
        """Read and split the data, and refuse episodes that it cannot fill."""
        needed = SPLITS if stage in ("fit", None) else ("val", "test")
        for split in ["test"] if self.splits.only_tests else needed:
            self.dealer(split)

    def dealer(self, split: str) -> Dealer:
        """Return what draws a split's episodes under the protocol."""
        if self.settings.protocol == ANY_SHOT:
            return self._any_shot_sampler(split)
        return self._open_set_sampler(split) if self.settings.protocol == OPEN_SET else self.sampler(split)

    @property
    def batch_kind(self) -> type[Episodes]:
        """The class of the protocol's batches."""
        return BATCH_KINDS[self.settings.protocol]

    def _any_shot_sampler(self, split: str) -> AnyShotSampler:
        labels, least_ways = self.splits.labels(split), LEAST_WAYS
        classes = len(np.unique(labels))
        if split == "val" and 2 <= classes < least_ways:
            self._note(f"The validation split has {classes} classes, so its episodes are {classes}-way.")
            least_ways = classes
        make = partial(AnyShotSampler, labels, self.seed_of(split), split, self.corpus.classes, least_ways)
        return self.with_independent_queries(split, make)

    def _open_set_sampler(self, split: str) -> OpenSetSampler:
        ways, classes = self.settings.ways, len(np.unique(self.splits.labels(split)))
        if split == "val" and classes // 2 < ways:
            require(classes >= 4, f"The val split has {classes} classes, and open_set episodes need 4. Add classes.")
            ways = classes // 2
            self._note(f"The validation split has {classes} classes, so its episodes have {ways} known ones.")
        too_few = f"The {split} split has {classes} classes, too few for {ways} known and {ways} unknown ones."
        require(classes >= 2 * ways, f"{too_few} Lower data.ways, or add classes.")
        return OpenSetSampler(self.sampler_for(split, 2 * ways, self.settings.shots, self.settings.queries))

    def sampler(self, split: str) -> EpisodeSampler:
        """Return the sampler of a split. Validation episodes have fewer ways if it has too few classes."""
        s, labels = self.settings, self.splits.labels(split)
        ways, queries = (s.ways, s.queries)
        if split == "train":
            shape = self.one_epoch()
            ways, queries = shape.ways, shape.queries
        classes = len(np.unique(labels))
        if split == "val" and 2 <= classes < ways:
            self._note(f"The validation split has {classes} classes, so its episodes are {classes}-way.")
            ways = classes
        sampler = self.sampler_for(split, ways, s.shots, queries, s.imbalance)
        if split == "test" and s.imbalance and sampler.most_queries < ways * queries:
            self._note(f"The smallest test class limits the imbalance to {sampler.most_queries} queries of one class.")
        return sampler

    def sampler_for(
        self, split: str, ways: int, shots: int, queries: int, imbalance: float | None = None
    ) -> EpisodeSampler:
        """Return a sampler of such episodes."""
        labels, seed, names = self.splits.labels(split), self.seed_of(split), self.corpus.classes
        make = partial(EpisodeSampler, labels, ways, shots, queries, seed, split, names, imbalance=imbalance)
        return self.with_independent_queries(split, make)

    def seed_of(self, split: str) -> int:
        """Return the seed of a split's episodes."""
        return self.test_seed if split == "test" else self.seed

    def with_independent_queries(self, split: str, make: Callable[..., Sampler]) -> Sampler:
        """Make a sampler, giving it the ``duplicates`` and ``groups`` that keep queries apart in a user's data."""
        rows = self.splits.rows[split]
        make = partial(make, duplicates=self.duplicates(rows))
        groupings = [] if self.settings.allow_overlap else self.splits.groupings(rows)
        try:
            if groupings and groupings[0].kind == GIVEN:
                return make(groups=groupings[0].firsts.numpy())
            sampler = make()
        except InputError as error:
            if split == "test" and self.splits.left_out:
                raise InputError(f"{left_out_note(self.splits.left_out, len(rows))} {error}") from error
            raise
        return self._by_exif(split, make, groupings) or sampler

    def _by_exif(self, split: str, make: Callable[..., Sampler], groupings: list[Grouping]) -> Sampler | None:
        """Return a sampler that keeps cameras or sittings apart. The user has not asked for it, so it may give way."""
        usable = groupings if self.settings.keep_copies_together else []
        for grouping in usable:
            with suppress(InputError):
                sampler = make(groups=grouping.firsts.numpy())
                self._note(f"The {split} episodes take their queries from other {grouping.kind} than their support.")
                return sampler
        if groupings:
            self._note(f"In the {split} episodes, a query may come from the same sitting as its support set.")
        return None

    def duplicates(self, rows: Indices) -> Indices | None:
        """Return a number for each row that it shares with its near copies, if episodes count those as one image."""
        found = self.splits.duplicates
        return found[rows] if found is not None and self.settings.separates_copies else None

    def _note(self, note: str) -> None:
        if note not in self.corpus.found.notes:
            self.corpus.found.notes.append(note)
            log.warning("%s", note)

    def by_class(self, test: Predictions) -> tuple[Tensor, Predictions]:
        """Return the queries' rows, and the predictions in the data set's class numbers, not each episode's own."""
        support, queries, _ = self.dealer("test").deal(np.arange(len(test.labels)))
        rows = self.splits.rows["test"]
        classes = torch.from_numpy(self.corpus.labels[rows[support[..., 0]]])  # [E, P]
        by_head = {name: classes.gather(1, ways) for name, ways in test.by_head.items()}
        labels = torch.where(test.known, classes.gather(1, test.labels * test.known), NONE)
        return torch.from_numpy(rows[queries]), Predictions(labels, by_head)

    def size(self, split: str) -> int:
        return int(getattr(self.settings, f"{split}_episodes"))

    def one_epoch(self) -> Budget:
        """Where a head needs narrower episodes, a step gets more of them, to keep its number of classes."""
        s = self.settings
        asked = s.train_ways or s.ways
        ways = self._training_ways or asked
        per_step = s.episodes_per_step * max(asked // ways, 1)
        batches = math.ceil(s.train_episodes / per_step)
        return Budget(batches, batches, ways, s.train_queries or s.queries, per_step)

    def _training_numbers(self) -> Indices:
        return np.unique(self.splits.labels("train"))

    def fitted_on(self) -> Indices:
        return np.sort(self.training_sample(PREPARATION_SAMPLE))

    def validation_batch(self, inputs: Inputs, most: int | None = None) -> Batch:
        count = most and math.ceil(most / (self.settings.ways * self.settings.queries))
        order = (np.arange(self.size("val"))[:count], 0)
        return load_episodes(inputs, self.splits.rows["val"], self.dealer("val"), None, order, self.batch_kind)

    def _episodes(self, split: str, per_batch: int, epoch: Callable[[], int]) -> DataLoader[Any]:
        def plan() -> list[tuple[Indices, int]]:
            return [(ids, epoch()) for ids in batched(np.arange(self.size(split)), per_batch)]

        class_ids = self.training_labels() if split == "train" else None
        return self._loader(split, plan, partial(load_episodes, kind=self.batch_kind), self.dealer(split), class_ids)

    def train_dataloader(self) -> DataLoader[Any]:
        return self._episodes("train", self.one_epoch().episodes_per_step, lambda: self._epoch)

    @property
    def images_in_an_episode(self) -> int:
        """The most that a validation or test episode has."""
        s = self.settings
        if s.protocol == ANY_SHOT:
            return MOST_SUPPORT + MOST_WAYS * MOST_QUERIES
        return s.ways * (s.shots + s.queries * (2 if s.protocol == OPEN_SET else 1))

    def evaluation_loader(self, split: str) -> DataLoader[Any]:
        # Work on one image is done once a batch, so batches are as large as memory allows.
        per_episode, row_bytes = self.images_in_an_episode, 4 * self.supplier.dim
        whole_split_fits = len(self.splits.rows[split]) * row_bytes <= BATCH_BYTES
        images = 512 if self.supplier.serves_images else 2**20 if whole_split_fits else BATCH_BYTES // row_bytes
        return self._episodes(split, max(images // per_episode, 1), lambda: 0)
