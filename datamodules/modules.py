"""The base of our LightningDataModules, and the one that serves labelled batches for classification."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from functools import cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.discovery import load_corpus
from hypmetric.datamodules.in_memory import Inputs, split_images
from hypmetric.datamodules.seen import Records, is_unchanged, splits_for_testing, splits_for_training
from hypmetric.datamodules.settings import DataSettings, dataset_at, idle_data_settings
from hypmetric.datamodules.splitting import Splits, make_splits
from hypmetric.datamodules.standard.benchmarks import benchmarks
from hypmetric.datamodules.suppliers import AsStored, Supplier
from hypmetric.datamodules.torch_datasets import read_datasets
from hypmetric.errors import require, require_known, suggestion
from hypmetric.heads.batches import Batch, Examples
from hypmetric.images.preprocessing import Levels, Preprocessing
from hypmetric.runtime import limits
from hypmetric.runtime.console import log
from hypmetric.runtime.idle import refuse_idle
from hypmetric.runtime.loading import Indices, batched, checked, make_loader, workers_for
from hypmetric.runtime.randomness import chosen_seed
from hypmetric.scoring.hierarchy import TrainingClasses
from hypmetric.scoring.outcomes import Predictions
from hypmetric.selection.training import Budget

Datasets = Dataset[Any] | Mapping[str, Dataset[Any]]


def load_examples(inputs: Inputs, rows: Indices, labels: Indices, ids: Indices) -> Examples:
    """Load the examples at positions ``ids`` of a split."""
    return Examples(inputs(rows[ids]), *map(torch.from_numpy, (labels[ids], ids, rows[ids])))


def where(dataset: str | PathLike[str]) -> dict[str, str]:
    """Return the settings for the name of a standard set, or for the path of the user's."""
    if isinstance(dataset, str) and dataset in (*benchmarks(), "folder"):
        return {"dataset": dataset}
    hint = suggestion(fspath(dataset), benchmarks())
    require(Path(dataset).expanduser().exists(), f"There is no data set, folder or file called '{dataset}'.{hint}")
    return {"dataset": dataset_at(fspath(dataset)), "root": fspath(dataset)}


def locate(argument: str, base: DataSettings) -> DataSettings:
    """Return the settings for a standard set's name, for ``name=folder`` with a copy of one, or for a path."""
    name, _, root = argument.partition("=")
    place = {"dataset": name, "root": root} if root and name in benchmarks() else where(argument)
    return replace(base, dataset=place["dataset"], root=place.get("root"))


class Data(LightningDataModule):
    """What the data modules share: the splits, and loaders of their rows.

    A batch's inputs are images, until a task has it ``serve`` features. The unit that is scored is one image, unless a
    subclass makes it an episode.
    """

    episodic, batch_key = False, "batch_size"

    def __init__(
        self,
        dataset: str | PathLike[str] | Datasets | None = None,
        seed: int | None = None,
        *,
        splits: Splits | None = None,
        settings: DataSettings | None = None,
        image_size: int | None = None,
        **keywords: Any,
    ) -> None:
        """Every key of a config's ``data`` section is a keyword. Nothing is read before ``prepare_data``.

        Args:
            dataset: A standard set's name; the path of class folders, a manifest or features; a ``Dataset`` to
                split; or a ``Dataset`` for each of ``train``, ``val`` and ``test``.
            seed: Seed of the shuffling, and of the training and validation episodes. By default
                ``seed_everything``'s, or else 0.
            splits: Data that is read and split already.
            settings: All of ``data`` at once.
            image_size: The side of the uint8 images that are served when no task brings an encoder. By default
                the short side of the first image, up to 224.
        """
        super().__init__()
        require_known(keywords, [field.name for field in fields(DataSettings)])
        self.datasets: Datasets | None = None
        if isinstance(dataset, str | PathLike):
            keywords |= where(dataset)
        elif dataset is not None:
            self.datasets, keywords = dataset, keywords | {"dataset": "folder"}
        if keywords.get("root") is not None:
            keywords["root"] = fspath(keywords["root"])
        self.keywords = (asdict(settings) if settings else {}) | keywords  # What the caller has chosen.
        self.settings, self.seed, self.image_size = DataSettings(**self.keywords), chosen_seed(seed), image_size
        asked = {f"data.{key}" for key, value in keywords.items() if value != getattr(DataSettings, key)}
        idle = idle_data_settings(self.settings, self.episodic)
        refuse_idle({key: why for key, why in idle.items() if key in asked})
        limits.require_at_most("image_size", image_size, limits.IMAGE_SIDE)
        self._supplier: Supplier | None = None
        self._training_ways: int | None = None
        self._images: dict[tuple[str, Preprocessing, torch.device], Inputs] = {}
        self._splits_are_final = splits is not None
        self._left_out_for: tuple[list[str], bool] | None = None  # The trainings that the splits allow for.
        if splits is not None:
            self.splits = splits

    def prepare_data(self) -> None:
        """Download and unpack, in one process. The others then find it done."""
        _ = self.splits

    def setup(self, stage: str | None = None) -> None:
        """Read and split the data."""
        _ = self.splits

    @property
    def batch_size(self) -> int:
        """The images or episodes in a training step, where Lightning's ``Tuner`` looks for them."""
        return int(getattr(self.settings, self.batch_key))

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.settings = replace(self.settings, **{self.batch_key: size})  # type: ignore[arg-type]

    @property
    def test_seed(self) -> int:
        """The seed of the test episodes."""
        return self.seed if self.settings.test_seed is None else self.settings.test_seed

    @cached_property
    def as_read(self) -> Corpus:
        """The data set before it is split, read on first use."""
        return load_corpus(self.settings) if self.datasets is None else read_datasets(self.datasets)

    @cached_property
    def splits(self) -> Splits:
        """The data set and its splits."""
        splits = make_splits(self.as_read.copy(), self.settings, self.episodic)
        splits.corpus.found.warn()
        return splits

    def settle(self, splits: Splits) -> None:
        """Serve these splits, whatever a task has learned from. The caller has allowed for that."""
        self.splits, self._splits_are_final = splits, True
        splits.corpus.found.warn()

    @property
    def corpus(self) -> Corpus:
        """The images and labels of all splits."""
        return self.splits.corpus

    def holds_features(self) -> bool:
        """Return whether the data is features computed elsewhere."""
        return self.corpus.holds_features

    def leave_out(self, seen: Records, fitting: bool) -> None:
        """Split the data again if the test would hold any of what a model has ``seen`` in its earlier trainings."""
        asked = [record["fingerprint"] for record in seen], fitting
        if self._splits_are_final or not seen or asked == self._left_out_for or is_unchanged(self.splits, seen):
            return
        self._left_out_for = asked
        if fitting:
            splits = splits_for_training(self.as_read, self.settings, self.episodic, seen)
        else:
            splits = splits_for_testing(self.as_read.copy(), self.settings, self.episodic, seen)
        if splits.left_out:
            for note in splits.corpus.found.notes:
                if note not in self.corpus.found.notes:
                    log.warning("%s", note)
            self.splits, self._supplier, self._images = splits, None, {}

    @cached_property
    def levels(self) -> Levels:
        """The range of the training data's deep images, or its features' origin. Test data alone shows its own."""
        given = np.flatnonzero(self.corpus.splits == "train")
        rows = next(filter(len, (self.splits.rows["train"], given, self.splits.rows["test"])))
        return self.corpus.levels(rows)

    def images_of(self, split: str, steps: Preprocessing, device: torch.device) -> Inputs:
        """Return what serves a split's images to a network that is trained, which needs them again in every epoch."""
        key = (split, steps, device)
        if key not in self._images:
            self._images[key] = split_images(self.corpus, self.splits.rows[split], steps, device, self.settings.workers)
        return self._images[key]

    # The training and validation data, as rows

    def _training_numbers(self) -> Indices:
        """Return the corpus's number of each class that a head is trained on."""
        return np.arange(len(self.corpus.classes))

    def training_classes(self) -> TrainingClasses:
        """Return the classes that a head is trained on."""
        names = [self.corpus.classes[number] for number in self._training_numbers()]
        return TrainingClasses(names, self.splits.ancestors(names))

    def training_labels(self) -> Indices:
        """Return each training example's position among the ``training_classes``."""
        return np.searchsorted(self._training_numbers(), self.splits.labels("train"))

    def training_sample(self, count: int) -> Indices:
        """Return the positions of up to ``count`` examples in the training split, in a fixed random order."""
        return np.random.default_rng(self.settings.split_seed).permutation(len(self.splits.rows["train"]))[:count]

    def fitted_on(self) -> Indices:
        """Return the positions of the training examples to which preparations and controls are fitted."""
        return np.arange(self.size("train"))

    def validation_batch(self, inputs: Inputs, most: int | None = None) -> Batch:
        """Return all validation units as one batch, or so many as have about ``most`` queries."""
        ids = np.sort(np.random.default_rng(0).permutation(self.size("val"))[:most])
        return load_examples(inputs, self.splits.rows["val"], self.splits.labels("val"), ids)

    def one_epoch(self) -> Budget:
        """Return how much training one epoch gives."""
        batches = max(len(self.splits.rows["train"]) // self.settings.batch_size, 1)
        return Budget(steps=batches, validate_every=batches)

    # Loaders

    @property
    def _epoch(self) -> int:
        if self.trainer and self.trainer.overfit_batches:  # type: ignore[attr-defined]
            return 0  # Every epoch is to repeat the same batches.
        # `current_epoch` is one behind when a resumed run starts its loader processes.
        progress: Any = self.trainer and self.trainer.fit_loop.epoch_progress.current
        return int(progress.processed) if progress else 0

    def serve(self, supplier: Supplier, training_ways: int | None = None) -> None:
        """Have the loaders take their inputs from ``supplier``, and give training episodes so many ways, if any."""
        self._supplier, self._training_ways = supplier, training_ways

    @property
    def supplier(self) -> Supplier:
        """Where the loaders take their inputs from."""
        self._supplier = self._supplier or AsStored(self.corpus, self.levels, self.image_size)
        return self._supplier

    def _inputs_of(self, split: str) -> Inputs:
        return self.supplier.inputs_of(split)

    def _loader(self, split: str, plan: Callable[[], list[Any]], load: Callable[..., Any], *of: Any) -> DataLoader[Any]:
        """Return a loader of ``load(inputs, the split's rows, *of, order)``, for each order in the ``plan``."""
        inputs = self._inputs_of(split)
        decodes = isinstance(inputs, partial) and not self.holds_features()
        workers = workers_for(len(self.corpus), self.settings.workers) if decodes else 0
        loading = partial(load, inputs, self.splits.rows[split], *of)
        # Training images may be on the device already, and only the host's memory can be pinned.
        may_be_held = not decodes and (split == "train" or self.supplier.serves_images)
        device = torch.device("cpu") if may_be_held or not self.trainer else self.trainer.strategy.root_device
        return make_loader(plan, loading, workers, device)

    def size(self, split: str) -> int:
        """Return how many units, images or episodes, an evaluation of the split scores."""
        return len(self.splits.rows[split])

    def by_class(self, test: Predictions) -> tuple[Tensor, Predictions]:
        """Return each test query's row in the corpus, ``[units, Q]``, and the predictions in the corpus's classes."""
        return torch.from_numpy(self.splits.rows["test"][: len(test.labels), None]), test

    def evaluation_loader(self, split: str) -> DataLoader[Any]:
        """Return a loader of the split's units in a fixed order."""
        plan = partial(batched, np.arange(self.size(split)), 128 if self.supplier.serves_images else 4096)
        return self._loader(split, plan, load_examples, self.splits.labels(split))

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

    def train_dataloader(self) -> DataLoader[Any]:
        rows, size = self.splits.rows["train"], self.settings.batch_size

        def plan() -> list[Indices]:
            order = np.random.default_rng([self.seed, self._epoch]).permutation(len(rows))
            return batched(order[: len(rows) // size * size or None], size)  # A short last batch is noisy.

        return self._loader("train", plan, load_examples, self.splits.labels("train"))
