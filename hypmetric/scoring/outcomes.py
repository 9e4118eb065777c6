"""The one scoring loop: heads and batches in, and each head's prediction for each query out.

A run's test and ``hypmetric evaluate`` both use it, and ``summary.py`` makes every figure from what it gives.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.baselines.maml import MAML
from hypmetric.encoders.encoder import Encoder
from hypmetric.errors import require
from hypmetric.heads.base import Head, Scores
from hypmetric.heads.batches import Batch, Episodes
from hypmetric.heads.transduction import mark_if_transductive
from hypmetric.models.data import TaskData
from hypmetric.runtime.devices import synchronize
from hypmetric.scoring.collecting import Outcomes


class Predictions(NamedTuple):
    """The class numbers of a whole test. All tensors are ``[units, Q]``, where a unit is an episode or one image."""

    labels: Tensor
    by_head: dict[str, Tensor]
    fixed: Tensor | None = None  # If the first head mines: what its fixed distance predicts,
    hard: Tensor | None = None  # and whether each query was hard.
    transductive: tuple[str, ...] = ()  # The heads whose answers depend on the other queries.

    def hits(self) -> dict[str, Tensor]:
        """Return for each head the share of each unit's queries that it gets right, ``[units]``."""
        return {name: (predicted == self.labels).double().mean(1) for name, predicted in self.by_head.items()}


@contextmanager
def inner_gradients_allowed(batch: Batch) -> Iterator[Batch]:
    """Leave inference mode, in which a head could take no gradients inside ``compare``, and yield a usable batch."""
    with torch.inference_mode(False), torch.no_grad():
        yield batch._replace(inputs=batch.inputs.clone()) if batch.inputs.is_inference() else batch


def predicted(scores: Scores) -> Tensor:
    """Return each query's best class, ``[..., Q]``, unless training has broken the head."""
    best = scores.logits.max(-1)
    require(bool(best.values.isfinite().all()), "The head's scores have become NaN or infinite. Lower model.lr.")
    return best.indices


class Source(NamedTuple):
    """Where the features of the batches come from. A head that adapts the encoder has to go back to the images."""

    encoder: Encoder
    data: TaskData

    def scores(self, head: Head, batch: Batch, mine: bool = True) -> Scores:
        """Score a batch whose inputs are features."""
        if not isinstance(head, MAML) or not isinstance(batch, Episodes) or self.data.holds_features():
            return batch.scored_by(head, mine=mine)
        encoder, rows = self.encoder.to(batch.inputs.device), batch.rows.cpu()

        def images(positions: Tensor) -> Tensor:
            pixels = self.data.images(rows[positions].numpy())
            normalised: Tensor = encoder.normalize(pixels.to(batch.inputs.device))
            return normalised

        return head.on_images(encoder.network, images, batch.support.cpu(), batch.queries.cpu())


class Scoreboard:
    """Scores several heads on the same test batches, over all processes.

    Attributes:
        seconds: The time that the first head has taken.
    """

    def __init__(self, heads: Mapping[str, Head], source: Source) -> None:
        self.heads, self.source, self.seconds = heads, source, 0.0
        self._outcomes, self._checked = Outcomes(), False

    def add(self, batch: Batch) -> Scores:
        """Score a batch whose inputs are features, and return the first head's scores."""
        first, *others = self.heads.values()
        with inner_gradients_allowed(batch) as batch:
            for head in () if self._checked else self.heads.values():
                mark_if_transductive(head, batch)
            self._checked = True
            synchronize(batch.inputs.device)
            started, scores = time.perf_counter(), self.source.scores(first, batch)
            columns = [batch.labels, predicted(scores)]  # This waits for the device.
            self.seconds += time.perf_counter() - started
            columns += [self.source.scores(head, batch).logits.argmax(-1) for head in others]
        if scores.fixed is not None and scores.hard is not None:
            columns += [scores.fixed.argmin(-1), scores.hard]
        self._outcomes.update(batch.ids, columns)
        return scores

    def predictions(self) -> Predictions:
        """Return all that has been added, on the CPU."""
        labels, *columns = (column.long() for column in self._outcomes.collect())
        fixed, hard = columns[len(self.heads) :] or (None, None)
        transductive = tuple(name for name, head in self.heads.items() if head.can.transductive)
        return Predictions(labels, dict(zip(self.heads, columns, strict=False)), fixed, hard, transductive)
