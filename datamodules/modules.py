"""The LightningDataModules: labelled batches for classification and pretraining, and episodes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from hypmetric.console import log
from hypmetric.datamodules.corpus import SPLITS, Indices
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.episodes import EpisodeSampler
from hypmetric.datamodules.feature_cache import cached_features, encode
from hypmetric.datamodules.loading import batched, checked, make_loader
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import Splits, make_splits
from hypmetric.encoders.encoder import Encoder
from hypmetric.storage import digest
from hypmetric.tasks.batches import Episodes, Examples, TuningSet

Inputs = Callable[[Indices], Tensor]  # Corpus rows [B] → images [B, 3, H, W] or features [B, n].

BATCH_BYTES = 2**27  # Features in one evaluation batch.
PREPARATION_SAMPLE = 50_000  # Training images that episodes' feature preparation is fitted on.


def load_examples(inputs: Inputs, rows: Indices, labels: Indices, ids: Indices) -> Examples:
    """The examples at positions ``ids`` of a split."""
    return Examples(inputs(rows[ids]), *map(torch.from_numpy, (labels[ids], ids, rows[ids])))


def load_episodes(inputs: Inputs, rows: Indices, sampler: EpisodeSampler, order: tuple[Indices, int]) -> Episodes:
    """The episodes ``order = (ids, epoch)`` of a split, with each image in them loaded once."""
    drawn = sampler.draw(*order)
    used = np.zeros(len(rows), dtype=bool)
    used[drawn] = True
    index = torch.from_numpy((np.cumsum(used) - 1)[drawn])
    support, queries = index[..., : sampler.shots], index[..., sampler.shots :].flatten(1)
    return Episodes(inputs(rows[used]), support, queries, torch.from_numpy(order[0]), torch.from_numpy(rows[used]))


class Data(LightningDataModule):
    """What the data modules share: the splits, and inputs as cached features or as images."""

    episodic = False

    def __init__(self, settings: DataSettings, seed: int = 0, splits: Splits | None = None) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        if splits is None:
            splits = make_splits(load_corpus(settings), settings, self.episodic)
            for warning in (*splits.corpus.found.unreadable, *splits.corpus.found.notes):
                log.warning("%s", warning)
        self.splits, self.corpus = splits, splits.corpus
        self._encoder: Encoder | None = None

    def use(self, encoder: Encoder, device: torch.device) -> None:
        """Serve this encoder's inputs, filling the feature cache first if it is on."""
        if self._encoder is not None:
            return
        self.inputs: Inputs = partial(self.corpus.inputs, preprocessing=encoder.spec.preprocessing)
        self.serves_images = not (self.settings.cache or self.corpus.holds_features)
        if self.settings.cache and not self.corpus.holds_features:
            self.inputs = cached_features(self.corpus, encoder, device, self.settings.workers)
        self._encoder, self._device = encoder, device
        self.dim = int(self.inputs(np.arange(1)).shape[1]) if self.corpus.holds_features else encoder.dim

    def features(self, rows: Indices) -> Tensor:
        """The features of corpus rows, ``[B]`` → ``[B, n]``, on the CPU."""
        if not self.serves_images:
            return self.inputs(rows)
        assert self._encoder is not None
        batches = encode(self.corpus, rows, self._encoder, self._device, self.settings.workers)
        return torch.from_numpy(np.concatenate(list(batches)))

    def _tuning_set(self, ids: Indices, validation: Examples | Episodes) -> TuningSet:
        features, labels = self.features(self.splits.rows["train"][ids]), self.splits.labels("train")[ids]
        key = digest(labels.data, *(tensor.contiguous().numpy().data for tensor in (features, *validation)))
        return TuningSet(features, torch.from_numpy(labels), validation, key)

    @property
    def _epoch(self) -> int:
        # `current_epoch` is one behind when a resumed run starts its loader processes.
        progress: Any = self.trainer and self.trainer.fit_loop.epoch_progress.current
        return int(progress.processed) if progress else 0

    def _loader(self, plan: Callable[[], list[Any]], load: Callable[[Any], Any]) -> DataLoader[Any]:
        return make_loader(plan, load, self.settings.workers if self.serves_images else 0)

    def size(self, split: str) -> int:
        """How many units, images or episodes, an evaluation of the split scores."""
        return len(self.splits.rows[split])

    def evaluation_loader(self, split: str) -> DataLoader[Any]:
        """The split's units in a fixed order."""
        load = partial(load_examples, self.inputs, self.splits.rows[split], self.splits.labels(split))
        return self._loader(lambda: batched(np.arange(self.size(split)), 128 if self.serves_images else 4096), load)

    def val_dataloader(self) -> DataLoader[Any]:
        return self.evaluation_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self.evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.evaluation_loader("test")

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return super().transfer_batch_to_device(checked(batch), device, dataloader_idx)


class ClassificationData(Data):
    """Shuffled batches of labelled examples."""

    def tuning_set(self) -> TuningSet:
        """All training features, and all validation features."""
        everything = np.arange(self.size("val"))
        validation = load_examples(self.features, self.splits.rows["val"], self.splits.labels("val"), everything)
        return self._tuning_set(np.arange(self.size("train")), validation)

    def train_dataloader(self) -> DataLoader[Any]:
        rows, size = self.splits.rows["train"], self.settings.batch_size

        def plan() -> list[Indices]:
            order = np.random.default_rng([self.seed, self._epoch]).permutation(len(rows))
            return batched(order[: len(rows) // size * size or None], size)  # A short last batch is noisy.

        return self._loader(plan, partial(load_examples, self.inputs, rows, self.splits.labels("train")))


class EpisodicData(Data):
    """Fresh training episodes in every epoch, and fixed ones for validation and test."""

    episodic = True

    def __init__(self, settings: DataSettings, seed: int = 0, splits: Splits | None = None) -> None:
        super().__init__(settings, seed, splits)
        self.samplers = {split: self._sampler(split) for split in SPLITS}  # Refuses bad sizes before any work.

    def _sampler(self, split: str) -> EpisodeSampler:
        s = self.settings
        ways, queries = (s.ways, s.queries)
        if split == "train":
            ways, queries = s.train_ways or ways, s.train_queries or queries
        return EpisodeSampler(self.splits.labels(split), self.corpus.classes, split, ways, s.shots, queries, self.seed)

    def size(self, split: str) -> int:
        return int(getattr(self.settings, f"{split}_episodes"))

    def tuning_set(self) -> TuningSet:
        """A sample of the training features, and the validation episodes."""
        order = (np.arange(self.size("val")), 0)
        validation = load_episodes(self.features, self.splits.rows["val"], self.samplers["val"], order)
        shuffled = np.random.default_rng(self.settings.split_seed).permutation(len(self.splits.rows["train"]))
        return self._tuning_set(np.sort(shuffled[:PREPARATION_SAMPLE]), validation)

    def _episodes(self, split: str, per_batch: int, epoch: Callable[[], int]) -> DataLoader[Any]:
        load = partial(load_episodes, self.inputs, self.splits.rows[split], self.samplers[split])
        return self._loader(lambda: [(ids, epoch()) for ids in batched(np.arange(self.size(split)), per_batch)], load)

    def train_dataloader(self) -> DataLoader[Any]:
        return self._episodes("train", self.settings.episodes_per_step, lambda: self._epoch)

    def evaluation_loader(self, split: str) -> DataLoader[Any]:
        # Work on one image is done once a batch, so batches are as large as memory allows.
        s = self.settings
        per_episode, row_bytes = s.ways * (s.shots + s.queries), 4 * self.dim
        whole_split_fits = len(self.splits.rows[split]) * row_bytes <= BATCH_BYTES
        images = 512 if self.serves_images else 2**20 if whole_split_fits else BATCH_BYTES // row_bytes
        return self._episodes(split, max(images // per_episode, 1), lambda: 0)
