"""The data sets that are tested on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.leakage import leakage_warning
from hypmetric.datamodules.seen import left_out_note
from hypmetric.datamodules.settings import DataSettings
from hypmetric.datamodules.splitting import Splits, make_splits, only_test_split
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError, require
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.experiments.runs.origin import Origin
from hypmetric.readers.column_names import SPLITS, LayoutFlags


def short_names(places: list[DataSettings]) -> list[str]:
    """Return a standard set's name, or as much of the end of a path as tells it from the others."""
    paths = [Path(s.root or "").resolve().parts if s.dataset == "folder" else (s.dataset,) for s in places]
    require(len(set(paths)) == len(paths), "A data set is named twice. Name each once.")

    def shortest(parts: tuple[str, ...]) -> str:
        unique = (n for n in range(1, len(parts)) if sum(other[-n:] == parts[-n:] for other in paths) == 1)
        return Path(*parts[-next(unique, len(parts)) :]).as_posix()

    return list(map(shortest, paths))


def _read_as_the_runs_did(settings: DataSettings, origins: list[Origin]) -> tuple[DataSettings, Corpus]:
    """Read the data with a run's columns and group level, where the user has given none, if it is that run's kind.

    It is if it lies where the run's data did, or else if those flags fit it and find any of the run's classes.
    """
    for origin in sorted(origins, key=lambda origin: not origin.is_at(settings)):
        layout: dict[str, Any] = {name: getattr(origin.settings, name, None) for name in LayoutFlags._fields}
        theirs = replace(settings, **{name: value for name, value in layout.items() if getattr(settings, name) is None})
        if origin.is_at(settings):
            return theirs, load_corpus(theirs)
        if settings.dataset == "folder" and (layout["group_column"] or layout["group_level"]):
            with suppress(InputError):
                corpus = load_corpus(theirs)
                if not set(corpus.classes).isdisjoint(origin.task.built.classes):
                    return theirs, corpus
            break  # The seeds of a run would all fail alike.
    return settings, load_corpus(settings)


class Target:
    """One data set's test images.

    A folder with no splits is all test data, but for what any of the heads has learned from.

    Attributes:
        cuts: The splits of each run whose own data this is.
    """

    def __init__(self, name: str, settings: DataSettings, seed: int, origins: list[Origin]) -> None:
        self.name, self.seed = name, seed
        self.settings, self.corpus = _read_as_the_runs_did(settings, origins)
        by_training = {origin.inputs: origin for origin in origins}  # The seeds of a run have learned from the same.
        found = {key: one.splits_for_testing(self.corpus, self.settings, True) for key, one in by_training.items()}
        self.cuts = {origin: found[origin.inputs] for origin in origins if not found[origin.inputs].only_tests}
        tests = {cut.corpus.fingerprint_of(cut.rows["test"]) for cut in self.cuts.values()}
        require(len(tests) < 2, f"The runs split {name} in different ways. Evaluate them one at a time.")
        self._cut = next(iter(self.cuts.values()), None)
        self._whole = only_test_split(self.corpus.copy(), self.settings, episodic=True)
        self.splits = self._unseen_by_all(list(found.values())) if found else self._whole
        self.splits.corpus.found.warn()

    def _unseen_by_all(self, splits: list[Splits]) -> Splits:
        """Return splits whose test has the images that are in the tests of all these."""
        whole, fewest = self._whole, min(splits, key=lambda one: len(one.rows["test"]))
        tested = whole.rows["test"]
        for one in splits:
            tested = tested[np.isin(whole.corpus.positions(tested), one.corpus.positions(one.rows["test"]))]
        require(
            len(tested) > 0,
            f"Between them, the runs have learned from all of {self.name}. Evaluate them one at a time.",
        )
        if len(tested) == len(fewest.rows["test"]) and fewest.left_out:
            return replace(fewest, rows=whole.rows | {"test": fewest.rows["test"]})
        left_out = len(whole.rows["test"]) - len(tested)
        if left_out:
            whole.corpus.found.notes.append(left_out_note(left_out, len(tested)))
        return replace(whole, rows=whole.rows | {"test": tested}, left_out=left_out)

    def episodes(self, setting: Setting) -> EpisodicData:
        """Return the test episodes, which are the same for every head."""
        shape: dict[str, Any] = {"ways": setting.usual_ways, "shots": setting.usual_shots, "protocol": setting.protocol}
        settings = replace(self.settings, test_seed=self.seed, **shape)
        data = EpisodicData(seed=self.seed, settings=settings, splits=self.splits)
        data.setup("test")
        return data

    def for_tuning(self, wanted: DataSettings) -> EpisodicData | None:
        """Return episodes of this shape from the training and validation images, if any are apart from the test's."""
        if (
            self._cut is None
            and self.settings.dataset == "folder"
            and not np.isin(self.corpus.splits, SPLITS[1:]).any()
        ):
            return None
        settings = self.settings.shaped_like(wanted)
        cut = self._cut or make_splits(self.corpus.copy(), settings, episodic=True)
        tested = self.splits.corpus.positions(self.splits.rows["test"])
        apart = {split: rows[~np.isin(cut.corpus.positions(rows), tested)] for split, rows in cut.rows.items()}
        return EpisodicData(seed=self.seed, settings=settings, splits=replace(cut, rows=apart))

    def leaks(self, encoder: Encoder, origin: Origin | None) -> list[str]:
        """Return a warning for an encoder, and one for a run's head, that was trained on classes of this test."""
        leaks = [leakage_warning(encoder.spec, self.settings.dataset, self.splits, episodic=True)]
        if origin is not None and self.settings.dataset in benchmarks() and origin.name in benchmarks():
            leaks += self.caveats(origin)  # Among the standard sets, a name is a class.
        return list(filter(None, leaks))

    def caveats(self, origin: Origin) -> list[str]:
        """Return a caveat if the test has classes with the names of those that a head was trained on."""
        return [f"{self.name}: {note}" for note in origin.seen_classes(self.splits)]
