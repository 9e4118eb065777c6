"""The one scoring loop: heads and batches in, and each head's prediction for each query out.

A run's test and ``hypmetric evaluate`` both use it, and ``summary.py`` makes every figure from what it gives.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from hypmetric.errors import require
from hypmetric.heads.base import Head
from hypmetric.heads.batches import Batch
from hypmetric.heads.scores import Scores
from hypmetric.heads.transduction import mark_if_transductive
from hypmetric.runtime.devices import synchronize
from hypmetric.scoring.collecting import Outcomes

ScoreBatch = Callable[[Head, Batch], Scores]  # It scores a batch whose inputs are features.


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


class Scoreboard:
    """Scores several heads on the same test batches, over all processes.

    Attributes:
        seconds: The time that the first head has taken.
    """

    def __init__(self, heads: Mapping[str, Head], score: ScoreBatch) -> None:
        self.heads, self.score, self.seconds = heads, score, 0.0
        self._outcomes = Outcomes()
        self._mining: list[str] | None = None  # Which of `fixed` and `hard` the first head gives, once that is known.

    def add(self, batch: Batch) -> Scores:
        """Score a batch whose inputs are features, and return the first head's scores."""
        first, *others = self.heads.values()
        with inner_gradients_allowed(batch) as batch:
            if self._mining is None:  # This is the first batch.
                for head in self.heads.values():
                    mark_if_transductive(head, batch)
            synchronize(batch.inputs.device)
            started, scores = time.perf_counter(), self.score(first, batch)
            columns = [batch.labels, predicted(scores)]  # This waits for the device.
            self.seconds += time.perf_counter() - started
            columns += [self.score(head, batch).logits.argmax(-1) for head in others]
        mining = {} if scores.hard is None else {"hard": scores.hard}
        if scores.fixed is not None:
            mining["fixed"] = scores.fixed.argmin(-1)
        self._mining = list(mining)
        self._outcomes.update(batch.ids, [*columns, *mining.values()])
        return scores

    def predictions(self) -> Predictions:
        """Return all that has been added, on the CPU."""
        labels, *columns = (column.long() for column in self._outcomes.collect())
        by_head = dict(zip(self.heads, columns, strict=False))
        mining = dict(zip(self._mining or (), columns[len(self.heads) :], strict=True))
        transductive = tuple(name for name, head in self.heads.items() if head.can.transductive)
        return Predictions(labels, by_head, mining.get("fixed"), mining.get("hard"), transductive)
