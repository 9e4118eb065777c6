"""The data module for pretraining an encoder."""

from dataclasses import replace

import torch

from hypmetric.datamodules.episodes import EpisodeSampler
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.in_memory import Inputs
from hypmetric.datamodules.modules import ClassificationData, Data
from hypmetric.encoders.encoder import Encoder

VALIDATION_EPISODES = 1000


class PretrainingData(ClassificationData):
    """The training images of another data module, and its validation images."""

    def __init__(self, data: Data, encoder: Encoder, batch_size: int, seed: int, device: torch.device) -> None:
        super().__init__(seed=seed, splits=data.splits, settings=data.settings, batch_size=batch_size)
        # Images are loaded before the centre crop, so that augmentation can reach all of them.
        self._uncropped = replace(encoder.spec.preprocessing, size=encoder.spec.preprocessing.resize)
        self._device = device
        self.episodes = self._episodes() if isinstance(data, EpisodicData) and self.splits.novel("val") else None

    def _inputs_of(self, split: str) -> Inputs:
        return self.images_of(split, self._uncropped, self._device)

    def _episodes(self) -> torch.Tensor:
        """Draw one-shot episodes ``[E, ways, 1 + queries]``, the same for every run that shares the encoder."""
        labels = self.splits.labels("val")
        counts = torch.from_numpy(labels).unique(return_counts=True)[1]
        ways, queries = min(5, len(counts)), min(15, int(counts.min()) - 1)
        sampler = EpisodeSampler(labels, ways, 1, queries, self.seed, "val", self.corpus.classes)
        return torch.from_numpy(sampler.draw(torch.arange(VALIDATION_EPISODES).numpy()))
