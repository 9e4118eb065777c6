"""The validation and test episodes of the protocols other than the standard one."""

from functools import partial

import numpy as np

from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.errors import require
from hypmetric.heads.batches import OpenEpisodes, UnevenEpisodes
from hypmetric.splits.any_shot import LEAST_WAYS, MOST_QUERIES, MOST_SUPPORT, MOST_WAYS, AnyShotSampler
from hypmetric.splits.open_set import OpenSetSampler

ANY_SHOT_VALIDATION = 40  # Episodes. Each may have twenty times the support of a five-shot one.


class AnyShotData(EpisodicData):
    """Meta-Dataset's episodes, which take no notice of the settings' ways, shots and queries."""

    protocol, batch_kind = "any_shot", UnevenEpisodes

    def dealer(self, split: str) -> AnyShotSampler:
        labels, least_ways = self.splits.labels(split), LEAST_WAYS
        classes = len(np.unique(labels))
        if split == "val" and 2 <= classes < least_ways:
            self._note(f"The validation split has {classes} classes, so its episodes are {classes}-way.")
            least_ways = classes
        make = partial(AnyShotSampler, labels, self.seed_of(split), split, self.corpus.classes, least_ways)
        return self.with_independent_queries(split, make)

    def size(self, split: str) -> int:
        return min(super().size(split), ANY_SHOT_VALIDATION) if split == "val" else super().size(split)

    @property
    def images_in_an_episode(self) -> int:
        return MOST_SUPPORT + MOST_WAYS * MOST_QUERIES


class OpenSetData(EpisodicData):
    """Episodes with as many unknown classes as known ones, and the same number of queries of each."""

    protocol, batch_kind = "open_set", OpenEpisodes

    def dealer(self, split: str) -> OpenSetSampler:
        ways, classes = self.settings.ways, len(np.unique(self.splits.labels(split)))
        if split == "val" and classes // 2 < ways:
            require(classes >= 4, f"The val split has {classes} classes, and open_set episodes need 4. Add classes.")
            ways = classes // 2
            self._note(f"The validation split has {classes} classes, so its episodes have {ways} known ones.")
        too_few = f"The {split} split has {classes} classes, too few for {ways} known and {ways} unknown ones."
        require(classes >= 2 * ways, f"{too_few} Lower data.ways, or add classes.")
        return OpenSetSampler(self.sampler_for(split, 2 * ways, self.settings.shots, self.settings.queries))

    @property
    def images_in_an_episode(self) -> int:
        return super().images_in_an_episode + self.settings.ways * self.settings.queries


PROTOCOLS: dict[str, type[EpisodicData]] = {kind.protocol: kind for kind in (EpisodicData, AnyShotData, OpenSetData)}
