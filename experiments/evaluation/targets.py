"""The data sets that are tested on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.modules import where
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import Splits, make_splits, only_test_split
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.errors import require
from hypmetric.experiments.runs.origin import Origin
from hypmetric.readers.column_names import SPLITS


def locate(argument: str, base: DataSettings) -> DataSettings:
    """Return the settings for a standard set's name, for ``name=folder`` with a copy of one, or for a path."""
    name, _, root = argument.partition("=")
    place = {"dataset": name, "root": root} if root and name in benchmarks() else where(argument)
    return replace(base, dataset=place["dataset"], root=place.get("root"))


def short_names(places: list[DataSettings]) -> list[str]:
    """Return a standard set's name, or as much of the end of a path as tells it from the others."""
    paths = [Path(s.root or "").resolve().parts if s.dataset == "folder" else (s.dataset,) for s in places]
    require(len(set(paths)) == len(paths), "A data set is named twice. Name each once.")

    def shortest(parts: tuple[str, ...]) -> str:
        unique = (n for n in range(1, len(parts)) if sum(other[-n:] == parts[-n:] for other in paths) == 1)
        return Path(*parts[-next(unique, len(parts)) :]).as_posix()

    return list(map(shortest, paths))


class Target:
    """One data set's test images.

    A folder with no splits is all test data, unless a head was trained on it. Then that run's test split is.
    """

    def __init__(self, name: str, settings: DataSettings, seed: int, origins: list[Origin]) -> None:
        self.name, self.settings, self.seed = name, settings, seed
        self.corpus = load_corpus(settings)
        own = {origin: origin.own_splits(self.corpus, settings) for origin in origins}
        self.cuts = {origin: splits for origin, splits in own.items() if splits is not None}
        tests = {cut.corpus.fingerprint_of(cut.rows["test"]) for cut in self.cuts.values()}
        require(len(tests) < 2, f"The runs split {name} in different ways. Evaluate them one at a time.")
        self._cut = next(iter(self.cuts.values()), None)  # They all have the same test images.
        if (cut := self._cut) is not None:
            self.splits = Splits(cut.corpus, dict.fromkeys(SPLITS, np.arange(0)) | {"test": cut.rows["test"]})
        else:
            self.splits = only_test_split(self.corpus.copy(), settings, episodic=True)
        self.splits.corpus.found.warn()

    def episodes(self, ways: int, shots: int) -> EpisodicData:
        """Return the test episodes, which are the same for every head."""
        data = EpisodicData(seed=self.seed, settings=self.settings, splits=self.splits, ways=ways, shots=shots)
        data.setup("test")
        return data

    def for_tuning(self, wanted: DataSettings) -> EpisodicData | None:
        """Return episodes of this shape from the training and validation images, if any are apart from the test's."""
        if len(self.splits.rows["test"]) == len(self.corpus):
            return None
        settings = replace(self.settings, ways=wanted.ways, shots=wanted.shots, imbalance=wanted.imbalance)
        cut = self._cut or make_splits(self.corpus.copy(), settings, episodic=True)
        apart = {split: np.setdiff1d(rows, self.splits.rows["test"]) for split, rows in cut.rows.items()}
        return EpisodicData(seed=self.seed, settings=settings, splits=Splits(cut.corpus, apart))

    def caveats(self, origin: Origin) -> list[str]:
        """Return a caveat for whatever a head may have seen of this test."""
        cut = self.cuts.get(origin)
        notes = [] if cut is None else origin.caveats_at_home(cut)
        if cut is None or origin.task.kind != "episodic":
            notes += [f"{self.name}: {note}" for note in origin.seen_classes(self.splits)]
        return notes
