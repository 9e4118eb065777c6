"""The interface that all heads share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hypmetric.heads.fitted import Fitted
from hypmetric.heads.preparation import FeaturePreparation

CHUNK = 2**21  # Elements in the largest temporary of a chunk: about what a processor's cache holds.


class Scores(NamedTuple):
    """A head's answer. Only the adaptive head fills in more than the logits."""

    logits: Tensor  # [..., Q, P]
    fixed: Tensor | None = None  # [..., Q, P], distances in the base space
    hard: Tensor | None = None  # [..., Q], whether the generator ran
    curvature: Tensor | None = None  # [..., Q, P], NaN where it did not


def joined(parts: Iterable[Scores]) -> Scores:
    """Scores of consecutive chunks as one."""
    fields = zip(*parts, strict=True)
    return Scores(*(None if tensors[0] is None else torch.cat(tensors) for tensors in fields))  # type: ignore[arg-type]


def take(rows: Tensor, index: Tensor) -> Tensor:
    """``rows[index]``, by the faster kernel whose gradient is also summed in a fixed order."""
    return rows.index_select(0, index.flatten()).view(*index.shape, *rows.shape[1:])


def episode_chunks(support: Tensor, queries: Tensor, width: int) -> Iterable[tuple[Tensor, Tensor]]:
    """Split the index tensors ``[E, P, S]`` and ``[E, Q]`` so that the gathered features stay small."""
    step = max(2 * CHUNK // (width * (support[0].numel() + queries.shape[1])), 1)
    return zip(support.split(step), queries.split(step), strict=True)


class Head(Fitted, ABC):
    """Prepares features, summarises each class as a vector, and compares queries with those vectors."""

    classes: Tensor  # [P, *], the summaries that `fit_classes` stored

    def __init__(self, *buffers: str) -> None:
        super().__init__("classes", *buffers)
        self.preparation = FeaturePreparation()

    @abstractmethod
    def summarize(self, support: Tensor) -> Tensor:
        """Prepared support features ``[..., P, S, n]`` → ``[..., P, *]``."""

    @abstractmethod
    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        """Prepared queries ``[..., Q, n]`` against summaries ``[..., P, *]``."""

    def forward(self, support: Tensor, queries: Tensor) -> Tensor:
        """Features ``[..., P, S, n]`` and ``[..., Q, n]`` → logits ``[..., Q, P]``."""
        return self.compare(self.preparation(queries), self.summarize(self.preparation(support))).logits

    def episodes(self, points: Tensor, support: Tensor, queries: Tensor) -> Scores:
        """Many episodes, given as indices ``[E, P, S]`` and ``[E, Q]`` into prepared features ``[U, n]``."""
        chunks = episode_chunks(support, queries, points.shape[1])
        return joined(self.compare(take(points, q), self.summarize(take(points, s))) for s, q in chunks)

    @torch.no_grad()
    def fit_classes(self, points: Tensor, labels: Tensor) -> Self:
        """Store a summary of each class, from prepared features ``[N, n]`` with labels ``0 … P-1``."""
        members: Sequence[Tensor] = labels.argsort(stable=True).split(labels.bincount().tolist())
        self.classes = torch.cat([self.summarize(points[rows][None]) for rows in members])
        return self

    def classify(self, points: Tensor) -> Scores:
        """Prepared features ``[Q, n]`` against the stored classes."""
        return self.compare(points, self.classes)

    def classify_chunks(self, chunks: Iterable[Tensor]) -> Iterator[Scores]:
        """``classify`` for each chunk ``[Q, n]`` in turn, with any work on the classes done once."""
        return map(self.classify, chunks)

    def loss(self, scores: Scores, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """The training loss for labels ``[..., Q]``."""
        return cross_entropy(scores.logits.flatten(0, -2), labels.flatten(), label_smoothing=label_smoothing)
