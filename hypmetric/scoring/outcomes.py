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
from hypmetric.heads.batches import NONE, Batch, OpenEpisodes
from hypmetric.heads.scores import Scores, unknown_scores
from hypmetric.heads.transduction import mark_if_transductive
from hypmetric.runtime.devices import synchronize
from hypmetric.scoring.collecting import Outcomes

ScoreBatch = Callable[[Head, Batch], Scores]  # It scores a batch whose inputs are features.


class Predictions(NamedTuple):
    """The class numbers of a whole test. All tensors are ``[units, Q]``, where a unit is an episode or one image.

    A query with the label ``NONE`` is of an unknown class, or only pads. No accuracy counts it.
    """

    labels: Tensor
    by_head: dict[str, Tensor]
    fixed: Tensor | None = None  # If the first head mines: what its fixed distance predicts,
    hard: Tensor | None = None  # and whether each query was hard.
    transductive: tuple[str, ...] = ()  # The heads whose answers depend on the other queries.
    unknown: dict[str, Tensor] | None = None  # In open-set episodes, each head's score for a query's being unknown.

    @property
    def known(self) -> Tensor:
        """Whether each query is of one of its episode's classes."""
        return self.labels != NONE

    def hits(self) -> dict[str, Tensor]:
        """Return for each head the share of each unit's queries that it gets right, ``[units]``."""
        counts = self.known.sum(1)
        return {name: (predicted == self.labels).double().sum(1) / counts for name, predicted in self.by_head.items()}


@contextmanager
def inner_gradients_allowed(batch: Batch) -> Iterator[Batch]:
    """Leave inference mode, in which a head could take no gradients inside ``compare``, and yield a usable batch."""
    with torch.inference_mode(False), torch.no_grad():
        yield batch._replace(inputs=batch.inputs.clone()) if batch.inputs.is_inference() else batch


def predicted(scores: Scores, whose: str = "The head's", remedy: str = "Lower model.lr.") -> Tensor:
    """Return each query's best class, ``[..., Q]``, unless the head is broken."""
    best = scores.logits.max(-1)
    require(bool(best.values.isfinite().all()), f"{whose} scores have become NaN or infinite. {remedy}")
    return best.indices


class Scoreboard:
    """Scores several heads on the same test batches, over all processes.

    Attributes:
        seconds: The time that each head has taken.
    """

    def __init__(self, heads: Mapping[str, Head], score: ScoreBatch) -> None:
        self.heads, self.score, self.seconds = heads, score, dict.fromkeys(heads, 0.0)
        self._outcomes, self._unknown = Outcomes(), Outcomes()
        self._mining: list[str] | None = None  # Which of `fixed` and `hard` the first head gives, once that is known.

    def _timed(self, name: str, batch: Batch) -> tuple[Scores, Tensor]:
        """Return a head's scores and its answers."""
        head, started = self.heads[name], time.perf_counter()
        scores = self.score(head, batch)
        remedy = "Lower model.lr." if head.has_weights else "Check the head, or leave it out."
        answers = predicted(scores, f"{type(head).__name__}'s", remedy)  # This waits for the device.
        self.seconds[name] += time.perf_counter() - started
        return scores, answers

    def add(self, batch: Batch) -> Scores:
        """Score a batch whose inputs are features, and return the first head's scores."""
        with inner_gradients_allowed(batch) as batch:
            if self._mining is None:  # This is the first batch.
                for head in self.heads.values():
                    mark_if_transductive(head, batch)
            synchronize(batch.inputs.device)
            first_name, *_ = self.heads
            answers, unknown = [], []
            for name in self.heads:  # Only the first one's logits are kept, as those of a batch can be large.
                scores, best = self._timed(name, batch)
                answers.append(best)
                if name == first_name:
                    first = scores
                if isinstance(batch, OpenEpisodes):
                    unknown.append(unknown_scores(scores))
        mining = {} if first.hard is None else {"hard": first.hard}
        if first.fixed is not None:
            mining["fixed"] = first.fixed.argmin(-1)
        self._mining = list(mining)
        self._outcomes.update(batch.ids, [batch.labels, *answers, *mining.values()])
        if unknown:
            self._unknown.update(batch.ids, unknown)
        return first

    def predictions(self) -> Predictions:
        """Return all that has been added, on the CPU."""
        labels, *columns = (column.long() for column in self._outcomes.collect())
        by_head = dict(zip(self.heads, columns, strict=False))
        mining = dict(zip(self._mining or (), columns[len(self.heads) :], strict=True))
        transductive = tuple(name for name, head in self.heads.items() if head.can.transductive)
        unknown = dict(zip(self.heads, self._unknown.collect(), strict=True)) if self._unknown.update_called else None
        return Predictions(labels, by_head, mining.get("fixed"), mining.get("hard"), transductive, unknown)
