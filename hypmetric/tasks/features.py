"""The provider of features: an encoder on a device, with its cache, for the rows of one data module."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from hypmetric.datamodules.corpus import Corpus
from hypmetric.datamodules.in_memory import Inputs
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.settings import STANDARD
from hypmetric.datamodules.splitting import Splits
from hypmetric.encoders.described import why_not_its_features
from hypmetric.encoders.encoder import DESCRIBED, Encoder
from hypmetric.encoders.encoding import Extractor
from hypmetric.encoders.feature_cache import Extraction
from hypmetric.encoders.fingerprint import fingerprint_of
from hypmetric.errors import require
from hypmetric.files.storage import digest
from hypmetric.formats.hashes import validation_key
from hypmetric.heads.base import Head
from hypmetric.heads.batches import Batch, Episodes
from hypmetric.heads.scores import Scores
from hypmetric.runtime.loading import Indices
from hypmetric.splits.folds import Fold

CALIBRATION_SAMPLE = 2000  # Validation queries that a head's probabilities are fitted on.


def feature_width(corpus: Corpus, encoder: Encoder) -> int:
    """Return how many features the data has under this encoder, without encoding it."""
    return int(corpus.vectors([0]).shape[1]) if corpus.holds_features else encoder.dim


def _require_usable_on(corpus: Corpus, encoder: Encoder) -> None:
    """Refuse an encoder that would be passed by, that has no network, or that did not make the data's features."""
    name, network = encoder.spec.name, getattr(encoder.network, "module", None)
    is_passed_by = encoder.spec.library == "own" and not isinstance(network, nn.Identity | nn.Flatten | None)
    require(
        not (corpus.holds_bare_features and is_passed_by),
        f"The data is features already, and {name} is to be given images. Leave the encoder out.",
    )
    require(
        corpus.holds_features or encoder.spec.library != DESCRIBED,
        f"The head was trained on features of {name}, and lacks that network. Run `hypmetric encode` on the images.",
    )
    reason = why_not_its_features(encoder, corpus.found.encoder)
    remedy = "Encode the images as the head's own were."
    require(reason is None, f"The head cannot use {corpus.root}, as {reason}. {remedy}")


class FreshFeatures:
    """The features of one state of an encoder that is being trained. Each image is encoded when it is first needed.

    Nothing goes into the cache on disk, since the weights will have moved before anyone asks again.
    """

    def __init__(self, corpus: Corpus, images: Inputs, encoder: Encoder, device: torch.device) -> None:
        self.corpus, self.images, self._extractor = corpus, images, Extractor(encoder, device)
        self._places = np.full(len(corpus), -1)  # Of each row in `_features`, once it is there.
        self._features = torch.empty(0, encoder.dim)

    def __call__(self, rows: Indices) -> Tensor:
        new = np.unique(rows[self._places[rows] < 0])
        if len(new):
            encoded = self._extractor.batches(new, lambda some: self.images(some).cpu(), name=self.corpus.name)
            known, self._features = len(self._features), torch.cat([self._features, *encoded])
            self._places[new] = known + np.arange(len(new))
        return self._features[self._places[rows]]


class FeatureProvider:
    """Call it with rows of the corpus, ``[B]``, for their features ``[B, n]`` on the CPU.

    Making one fills the feature cache, if that is on. The cache is passed by for an encoder that is being trained.

    Attributes:
        encoder: The encoder, as it reads this data's images.
        fingerprint: The hash of its weights and settings when they were last followed.
    """

    def __init__(self, data: Data, encoder: Encoder, device: torch.device) -> None:
        self.data, self.device = data, device
        self.fingerprint, self._is_fresh = "", False
        self._splits: Splits | None = None
        self.follow(encoder)

    def follow(self, encoder: Encoder) -> None:
        """Provide this encoder's features from now on. Call it whenever the weights or the splits may have changed."""
        data, corpus = self.data, self.data.corpus
        _require_usable_on(corpus, encoder)
        self.encoder = encoder.fitted_to(data.levels._replace(origin=None))  # A head trained with none needs none.
        fingerprint = fingerprint_of(self.encoder, corpus.tone_mapped)
        is_fresh = self.encoder.trains and not corpus.holds_features
        if (fingerprint, is_fresh) == (self.fingerprint, self._is_fresh) and self._splits is data.splits:
            return
        self._inputs: Inputs = partial(corpus.inputs, preprocessing=self.encoder.spec.preprocessing)
        self._extractor = Extractor(self.encoder, self.device, data.settings.workers, shared=True)  # With no cache.
        self._extractor.expect(len(corpus))
        if is_fresh:
            self._inputs = FreshFeatures(corpus, self.images, self.encoder, self.device)
        elif data.settings.cache and not corpus.holds_features:
            self._inputs = self._cached()
        self.fingerprint, self._is_fresh, self._splits = fingerprint, is_fresh, data.splits
        self._sample: Batch | None = None

    def _cached(self) -> Inputs:
        """Data that is only tested on needs the features of its test images alone."""
        extraction = partial(Extraction, self.data.corpus, self.encoder, self.device, self.data.settings.workers)
        if not self.data.splits.only_tests:
            return extraction().complete()
        rows = self.data.splits.rows["test"]
        features = extraction(rows).complete()
        return lambda wanted: features(np.searchsorted(rows, wanted))

    def __call__(self, rows: Indices) -> Tensor:
        if not self.serves_images:
            return self._inputs(rows)
        return torch.cat(list(self._extractor.batches(rows, self._inputs, "images", self.data.corpus.name)))

    def encoded(self, inputs: Tensor) -> Tensor:
        """Return a batch's inputs as features ``[B, n]``. Images get those that the cache would have for them."""
        if inputs.dim() == 2 or self.encoder.trains or not self.serves_images:
            features: Tensor = self.encoder(inputs)
            return features
        return self._extractor.features(inputs).to(inputs.device)

    def images(self, rows: Indices) -> Tensor:
        """Return the images of some rows of one split as the encoder takes them, uint8 ``[B, 3, size, size]``."""
        split = next(split for split, members in self.data.splits.rows.items() if rows[0] in members)
        return self.data.images_of(split, self.encoder.spec.preprocessing, self.device)(rows)

    # As the `Supplier` of the data module's loaders

    @property
    def dim(self) -> int:
        """The feature width."""
        return feature_width(self.data.corpus, self.encoder)

    @property
    def serves_images(self) -> bool:
        """Whether batches hold images, which are then encoded in each step."""
        return not (self.data.holds_features() or self.data.settings.cache or self._is_fresh)

    def inputs_of(self, split: str) -> Inputs:
        """Return what a split's loader serves. An encoder that is being trained gets the training images themselves."""
        if split == "train" and self.encoder.trains:
            return self.data.images_of(split, self.encoder.spec.preprocessing, self.device)
        if self.serves_images:
            return self._inputs
        was_unfrozen = False

        def latest(rows: Indices) -> Tensor:
            """Serve features, or images once the encoder is unfrozen, which may happen while the loader lives."""
            nonlocal was_unfrozen
            was_unfrozen = split == "train" and (was_unfrozen or self.encoder.trains)
            return self.images(rows) if was_unfrozen else self._inputs(rows)

        return latest

    # For tuning and scoring

    @property
    def inputs_hash(self) -> str:
        """A hash of the images, their labels, the split and the encoder."""
        return digest(self.data.splits.fingerprint(), self.fingerprint)

    @property
    def validation_key(self) -> str | None:
        """A hash of that and of how validation episodes are drawn, or ``None`` for data that is only tested on."""
        data = self.data
        if data.splits.only_tests:
            return None
        key = validation_key(self.inputs_hash, data.episodic, asdict(data.settings), data.seed)
        return key if data.settings.protocol == STANDARD else digest(key, data.settings.protocol)

    def validation_fold(self) -> Fold:
        """Return the training and the validation features. No test data is among them."""
        data, places = self.data, self.data.fitted_on()
        features, labels = self(data.splits.rows["train"][places]), torch.from_numpy(data.training_labels()[places])
        blocks = () if data.corpus.holds_bare_features else self.encoder.blocks
        return Fold(features, labels, data.validation_batch(self), blocks, training_classes=data.training_classes())

    def validation_sample(self) -> Batch:
        """Return the features of a few thousand validation queries, the same ones at every call."""
        self._sample = self._sample or self.data.validation_batch(self, CALIBRATION_SAMPLE)
        return self._sample

    def scores(self, head: Head, batch: Batch, mine: bool = True) -> Scores:
        """Score a batch whose inputs are features. A head that adapts the encoder has to go back to the images."""
        if not head.needs_images or not isinstance(batch, Episodes) or self.data.holds_features():
            return batch.scored_by(head, mine=mine)
        encoder, rows = self.encoder.to(batch.inputs.device), batch.rows.cpu()

        def images(positions: Tensor) -> Tensor:
            normalised: Tensor = encoder.normalize(self.images(rows[positions].numpy()).to(batch.inputs.device))
            return normalised

        return head.on_images(encoder.network, images, batch.support.cpu(), batch.queries.cpu())
