"""The data that a stored head was trained on, as it matters when the head is tested on other data."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.seen import Records, is_unchanged, record_of, splits_for_testing, splits_for_training
from hypmetric.datamodules.settings import STANDARD, DataSettings
from hypmetric.datamodules.splitting import Splits, make_splits
from hypmetric.datamodules.standard.benchmarks import benchmarks, brings_its_test
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.errors import InputError, listing, require
from hypmetric.files.storage import digest
from hypmetric.formats.older_checkpoints import encoder_hash_as_stored
from hypmetric.models.checkpoint import encoder_weights, is_untrained, stored_task
from hypmetric.tasks.building import adapt_to
from hypmetric.tasks.features import FeatureProvider
from hypmetric.tasks.head_task import HeadTask

WHICH_DATA = ("dataset", "root", "class_path", "init_args")


def data_name(settings: DataSettings) -> str:
    """Return a standard set's name, or the path of the user's."""
    return settings.root or "own data" if settings.dataset == "folder" else settings.dataset


def inputs_of(task: HeadTask, splits: Splits, weights: str | None = None) -> str:
    """Hash what a task learns from: the images, their cut, and the encoder as it was before any training through it."""
    begun = task.model and task.model.encoder_training
    encoder = begun.started_from if begun else fingerprint_of(task.encoder, splits.corpus.tone_mapped, weights)
    return digest(splits.fingerprint(), encoder)


def has_the_inputs(checkpoint: dict[str, Any], splits: Splits, task: HeadTask) -> bool:
    """Return whether the checkpoint was trained on these very images, with this cut and this encoder."""
    weights, encoder = encoder_hash_as_stored(checkpoint), task.encoder
    if inputs_of(task, splits, weights) != checkpoint["task"]["provenance"]["inputs"]:
        return False
    if weights is None:
        return True
    stored = copy.deepcopy(encoder)
    stored.load_weights(encoder_weights(checkpoint))
    return fingerprint_of(stored) == fingerprint_of(encoder)


class Origin:
    """What a task's checkpoint says of its training data. A plain Trainer's does not say where that is.

    Args:
        task: The restored task.
        checkpoint: The contents of its checkpoint.
        trust_data: Whether a run of format 1 to 3 may be tested on data of which it cannot tell what it has seen.
    """

    def __init__(self, task: HeadTask, checkpoint: dict[str, Any], trust_data: bool = False) -> None:
        provenance, self._weights = task.provenance, encoder_hash_as_stored(checkpoint)
        self.task, self.config, self.code = task, provenance.get("config", {}), provenance.get("code", {})
        self.untrained, self._trust_data = is_untrained(checkpoint), trust_data
        self.inputs: str | None = provenance.get("inputs")  # A hash of its images, their cut and the encoder.
        stored = self.config.get("data", {})
        self.settings = DataSettings(**stored) if stored and "class_path" not in stored else None
        self.name = data_name(self.settings) if self.settings else stored.get("class_path", "its training data")
        self._benchmark = benchmarks().get(self.settings.dataset) if self.settings else None
        self._remembers = stored_task(checkpoint).seen is not None
        self._as_stored = task.built.head, task.built.options, task.built.controls

    def is_at(self, settings: DataSettings) -> bool:
        """Return whether these settings name the training data."""
        if self.settings is None or settings.dataset != self.settings.dataset:
            return False
        roots = {Path(root or "").expanduser().resolve() for root in (settings.root, self.settings.root)}
        return settings.dataset != "folder" or len(roots) == 1

    def _is_unchanged(self, splits: Splits) -> bool:
        """Return whether these are the very images and the very cut that the head was trained with."""
        return is_unchanged(splits, self.task.seen) or inputs_of(self.task, splits, self._weights) == self.inputs

    def _own_splits(self, corpus: Corpus, settings: DataSettings) -> Splits | None:
        """Return the splits of the run, if this is its data as it was, wherever that lies now."""
        try:  # The run's own settings make the cut, since that depends on the shape of its episodes.
            splits = make_splits(corpus.copy(), self.settings or settings, self.task.kind == "episodic")
        except InputError:
            return None
        if self._is_unchanged(splits) or (self.is_at(settings) and brings_its_test(settings.dataset)):
            return splits
        if self._trust_data and not self._remembers and self.is_at(settings):
            splits.corpus.found.notes.append(self._unknown(corpus))
            return splits
        return None

    @cached_property
    def _as_read(self) -> Corpus:
        assert self.settings is not None
        return load_corpus(replace(self.settings, download=False))

    def _unknown(self, corpus: Corpus) -> str:
        cause = f"{self.name} has changed or is gone since the head was trained"
        return f"{cause}, so {corpus.root} may hold training images."

    def _seen(self, corpus: Corpus, settings: DataSettings) -> Records:
        """Return what the head has learned from, as far as this corpus may have any of it.

        A run of format 1 to 3 has no record of that, so it is taken from the run's data if that is as it was.
        """
        may_overlap = self.is_at(settings) or not set(corpus.classes).isdisjoint(self.task.built.classes)
        is_standard = brings_its_test(settings.dataset) or (self.settings and brings_its_test(self.settings.dataset))
        if self._remembers or is_standard or not may_overlap:
            return self.task.seen
        if self.settings is not None and not self.is_at(settings):
            with suppress(InputError):
                then = self._own_splits(self._as_read, self.settings)
                if then and self._is_unchanged(then):
                    return [record_of(then)]
        require(
            self._trust_data,
            f"{self._unknown(corpus)} A run of an earlier version cannot tell which. Restore its data, or train it "
            "again. If you know that it has seen none of the test, pass --trust_data true.",
        )
        return []

    def splits_for_testing(self, corpus: Corpus, settings: DataSettings, episodic: bool) -> Splits:
        """Return the corpus's splits for a test of the head, which holds nothing that it has learned from.

        They have training and validation rows only if this is the head's own data.
        """
        is_alike = self.settings is None or settings.dataset == self.settings.dataset
        if is_alike and (own := self._own_splits(corpus, settings)):
            return own
        return splits_for_testing(corpus.copy(), settings, episodic, self._seen(corpus, settings))

    def splits_for_training(self, corpus: Corpus, settings: DataSettings) -> Splits:
        """Return the corpus's splits for training the head on, and have the task remember its earlier trainings."""
        episodic = self.task.kind == "episodic"
        if not self._remembers:
            own = self._own_splits(corpus, settings)
            is_own = own is not None and not brings_its_test(settings.dataset)
            self.task.seen = [record_of(own)] if own and is_own else list(self._seen(corpus, settings))
        return splits_for_training(corpus, settings, episodic, self.task.seen)

    @cached_property
    def _splits(self) -> Splits:
        assert self.settings is not None
        splits = self.splits_for_testing(self._as_read, self.settings, episodic=True)
        require(not splits.only_tests, f"{self.name} no longer holds the images that the head was trained on.")
        return splits

    def _shaped(self, wanted: DataSettings) -> DataSettings | None:
        """Return the run's data settings with episodes of this shape, if it was trained on episodes of known data."""
        if self.settings is None or self.task.kind != "episodic":
            return None
        return self.settings.shaped_like(wanted)

    def data_for(self, wanted: DataSettings) -> EpisodicData | None:
        """Return the run's own data with episodes of this shape, if it has any. Data that is gone is an error."""
        shaped = self._shaped(wanted)
        if shaped is None:
            return None
        return EpisodicData(seed=self.config["seed_everything"], settings=shaped, splits=self._splits)

    def tune_for(self, wanted: DataSettings, device: torch.device) -> list[str]:
        """Tune the controls on the origin's validation data for episodes of this shape. Returns any caveat."""
        shaped, model = self._shaped(wanted), self.task.built
        model.head, model.options, model.controls = self._as_stored
        if shaped is None:
            return [f"The controls keep the settings that they were given on {self.name}."]
        try:
            is_as_tuned = shaped == self.settings and not model.awaits_controls
            data = None if is_as_tuned else self.data_for(wanted)
            if data is not None:
                adapt_to(model, FeatureProvider(data, self.task.encoder, device), self.task.request.own)
        except InputError as error:
            shape = f"{wanted.ways}-way {wanted.shots}-shot" if wanted.protocol == STANDARD else wanted.protocol
            return [f"The controls were not tuned again on {self.name} for {shape} episodes. {error}"]
        return []

    def seen_classes(self, splits: Splits) -> list[str]:
        """Return a caveat if classes of the test have the names of classes that the head may have been trained on."""
        benchmark = self._benchmark
        trained = benchmark.split_classes("train") if benchmark and benchmark.class_split else self.task.built.classes
        if self.task.seen:
            trained = [record["classes"][number] for record in self.task.seen for number in record["labels"].unique()]
        seen = sorted(set(splits.classes("test")) & set(trained))
        if not seen:
            return []
        subject = "1 test class is" if len(seen) == 1 else f"{len(seen)} test classes are"
        return [f"{subject} named as in the head's training data, {self.name}: {listing(seen)}."]

    def record_if_other(self, data: dict[str, Any]) -> dict[str, Any] | None:
        """Say for ``results.json`` where the head comes from, if that is not this ``data`` section's data."""
        then, now = ({key: d.get(key) for key in WHICH_DATA if key in d} for d in (self.config.get("data", {}), data))
        source = {"experiment": self.config.get("experiment"), **then, "seed": self.config.get("seed_everything")}
        return None if then == now else source
