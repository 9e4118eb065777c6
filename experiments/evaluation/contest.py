"""One target's test episodes of one shape, and the scoring of any heads on them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hypmetric.datamodules.episodic import EpisodicData
from hypmetric.datamodules.modules import Data
from hypmetric.datamodules.settings import ANY_SHOT
from hypmetric.encoders.described import why_not_its_features
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import InputError
from hypmetric.experiments.evaluation.figures import Figures, figures_of
from hypmetric.experiments.evaluation.methods import ScoredMethod
from hypmetric.experiments.evaluation.naming import Naming
from hypmetric.experiments.evaluation.setting import Setting
from hypmetric.experiments.evaluation.support_sets import prepared_by_support
from hypmetric.experiments.evaluation.targets import Target
from hypmetric.heads.base import Head
from hypmetric.heads.batches import NONE, Episodes
from hypmetric.heads.uneven_support import why_not_uneven
from hypmetric.runtime.loading import Indices, checked
from hypmetric.scoring.outcomes import Scoreboard
from hypmetric.splits.folds import Fold
from hypmetric.tasks.features import FeatureProvider

SUPPORT = "each support set"

Preparing = Callable[[Episodes], Iterable[Episodes]]  # It turns a batch into the episodes that the heads get.


class Role(IntEnum):
    """What a row has to do with gains. The rows of a setting are listed in this order."""

    RUN = 0  # A run's head. It has a gain over the best rival of its kind.
    OURS = 1  # Our transductive head under `--methods`. It has such a gain too.
    ASIDE = 2  # A rival in our learned space. It has no gain, and no gain is over it.
    RIVAL = 3


class Entry(NamedTuple):
    """A head that is to be scored.

    Attributes:
        name: The head's name in the table of heads, or its import path.
        learned: Whether it rests on the weights that its method's run has trained.
        options: What validation has chosen for it.
    """

    name: str
    head: Head
    naming: Naming
    tuned_on: str
    role: Role = Role.RIVAL
    learned: bool = False
    options: dict[str, Any] | None = None


class HeadScore(NamedTuple):
    """One head of one method, scored."""

    entry: Entry
    method: ScoredMethod
    hits: Tensor  # [E], the share of each episode's queries that is right
    transductive: bool
    seconds: float  # For all the episodes.
    figures: Figures

    @property
    def is_trained(self) -> bool:
        """Whether the head or its features rest on a training."""
        return self.entry.learned or self.method.trained_encoder or self.entry.head.has_weights

    @property
    def parameters(self) -> int:
        """How many trained weights it has beyond the encoder's. In a run's learned space, those are the run's."""
        head, origin = self.entry.head, self.method.origin
        if origin is not None and self.entry.learned and self.entry.role is not Role.RUN:
            head = origin.task.head.for_new_classes()
        return sum(weights.numel() for weights in head.parameters())

    def by_auroc(self) -> "HeadScore":
        """Return the score with each open-set episode's AUROC in the place of its accuracy."""
        assert self.figures.detection is not None
        return self._replace(hits=self.figures.detection.auroc)


class Tested(ABC):
    """What was tested in one cell of the table.

    Attributes:
        notes: The caveats that have come up.
        images: How many distinct images it holds. Scoring counts them.
        query_images: How many of those are ever a query.
    """

    def __init__(self, setting: Setting, data: Data, device: torch.device) -> None:
        self.setting, self.data, self.device = setting, data, device
        self.notes: list[str] = []
        self.images = self.query_images = 0

    @abstractmethod
    def leaks(self, method: ScoredMethod) -> list[str]:
        """Return a warning for an encoder, and one for a run's head, that was trained on classes of this test."""


class Contest(Tested):
    """A cell of episodes."""

    data: EpisodicData

    def __init__(self, target: Target, setting: Setting, device: torch.device) -> None:
        super().__init__(setting, target.episodes(setting), device)
        self.target, self.hierarchy = target, target.splits.hierarchy()
        self._features: FeatureProvider | None = None

    def leaks(self, method: ScoredMethod) -> list[str]:
        return self.target.leaks(method.encoder, method.origin)

    def admits(self, method: ScoredMethod) -> bool:
        """Return whether a trained head can take this data. If it cannot, a note says why."""
        if method.origin is None:
            return True
        task, features = method.origin.task, self.data.holds_features()
        if task.on_features and not features:
            reason: str | None = "it takes features, and not images"
        elif features and task.built.dim != self.data.supplier.dim:
            reason = f"it takes {task.built.dim} features, not {self.data.supplier.dim}"
        else:
            reason = why_not_its_features(task.encoder, self.data.corpus.found.encoder)
        if reason is not None:
            self.notes.append(f"{method.label} is left out on {self.target.name}: {reason}.")
        return reason is None

    def _can_score(self, entry: Entry, method: ScoredMethod) -> bool:
        """Return whether a head on a method's features can take the protocol's episodes. If not, a note says why."""
        if entry.head.needs_fixed_ways and self.setting.ways not in (None, entry.head.fixed_ways):
            reason: str | None = f"its weights fit {entry.head.fixed_ways} ways only"
            self.notes.append(f"{entry.naming.label} is left out of {self.setting}: {reason}.")
            return False
        if self.setting.protocol != ANY_SHOT:
            return True
        reason = why_not_uneven(entry.head.eval(), self.use(method).dim)
        if reason is not None:
            self.notes.append(f"{entry.naming.label} is left out of episodes with uneven shots: {reason}.")
        return reason is None

    def _encoder(self, method: ScoredMethod) -> Encoder:
        return method.encoder if method.origin else method.encoder.fitted_to(self.data.levels)

    def use(self, method: ScoredMethod) -> FeatureProvider:
        """Have ``data`` serve the features of this method's encoder, and return their provider."""
        if self._features is None:
            self._features = FeatureProvider(self.data, self._encoder(method), self.device)
            self.data.serve(self._features)
        else:
            self._features.follow(self._encoder(method))
        return self._features

    def validation(self, method: ScoredMethod, even: bool = False) -> Fold | None:
        """Return the data to tune on in this shape: a run's own, or the target's for an encoder alone.

        With ``even``, its queries have even classes whatever the test's have. If there is data that cannot be used,
        a note says why.
        """
        origin, shape = method.origin, replace(self.data.settings, imbalance=None) if even else self.data.settings
        try:
            data = origin.data_for(shape) if origin else self.target.for_tuning(shape)
            if data is None:
                return None
            data.dealer("val")
        except InputError as error:
            what = "the methods" if origin else "the controls"
            self.notes.append(f"{self.tuned_on(method)} cannot tune {what}, so {SUPPORT} does. {error}")
            return None
        return FeatureProvider(data, self._encoder(method), self.device).validation_fold()

    def tuned_on(self, method: ScoredMethod) -> str:
        """Name the data that ``validation`` comes from."""
        return method.origin.name if method.origin else self.target.name

    def by_support(self, method: ScoredMethod) -> Preparing:
        """Return what lets each episode prepare its own features."""
        blocks = () if self.data.corpus.holds_bare_features else method.encoder.blocks
        return lambda batch: prepared_by_support(batch, blocks)

    def _batches(self) -> Iterator[Episodes]:
        used, asked = torch.zeros(2, len(self.data.corpus), dtype=torch.bool)
        for batch in map(checked, self.data.test_dataloader()):
            used[batch.rows] = asked[batch.rows[batch.queries[batch.queries != NONE]]] = True
            yield batch
        self.images, self.query_images = (self._distinct(np.flatnonzero(mask)) for mask in (used, asked))

    def _distinct(self, rows: Indices) -> int:
        duplicates = self.data.duplicates(rows)
        return len(rows if duplicates is None else np.unique(duplicates))

    @torch.no_grad()
    def score(self, method: ScoredMethod, entries: list[Entry], preparing: Preparing | None = None) -> list[HeadScore]:
        """Score heads on the test episodes, with the features of this method's encoder."""
        entries = [entry for entry in entries if self._can_score(entry, method)]
        if not entries:
            return []
        heads = {str(number): entry.head.to(self.device).eval() for number, entry in enumerate(entries)}
        board = Scoreboard(heads, self.use(method).scores)
        for batch in self._batches():
            for part in preparing(batch) if preparing else [batch]:
                board.add(part.to(self.device))
        predictions = board.predictions()
        figures = figures_of(self.data, predictions, self.hierarchy)
        return [
            HeadScore(entry, method, hits, key in predictions.transductive, board.seconds[key], figures[key])
            for entry, (key, hits) in zip(entries, predictions.hits().items(), strict=True)
        ]
