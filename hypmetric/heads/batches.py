"""What passes from the data to a head. ``inputs`` are uint8 images or float32 features."""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from hypmetric.heads.base import Head
from hypmetric.heads.chunks import take
from hypmetric.heads.scores import Scores, joined, unknown_scores

NONE = -1  # As a label, a query of none of the episode's classes. As an index, a place that only pads.
MOST_TRAINING_SHOTS = 5


def with_all_classes(scores: Scores) -> Scores:
    """Return the scores of a classification with their ``class_ids``, which are all the training classes in order."""
    return scores._replace(class_ids=torch.arange(scores.logits.shape[-1], device=scores.logits.device))


class Examples(NamedTuple):
    """``B`` labelled examples."""

    inputs: Tensor  # [B, 3, H, W] or [B, n]
    labels: Tensor  # [B]
    ids: Tensor  # [B], positions in the split
    rows: Tensor  # [B], positions in the data set

    def to(self, device: torch.device) -> "Examples":
        """Return the batch on that device."""
        return Examples(*(tensor.to(device) for tensor in self))

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """Return scores ``[B, P]`` against the head's stored classes.

        The inputs must be features. ``points`` are those features prepared, for a caller that has them already.
        """
        scores = head.classify(head.preparation(self.inputs) if points is None else points, mine)
        return with_all_classes(scores) if head.training else scores


class Episodes(NamedTuple):
    """``E`` episodes of ``P`` classes, as indices into the ``U`` distinct images that they use."""

    inputs: Tensor  # [U, 3, H, W] or [U, n]
    support: Tensor  # [E, P, S]
    queries: Tensor  # [E, Q], in a random order
    ids: Tensor  # [E], the episodes' numbers
    rows: Tensor  # [U], positions in the data set
    labels: Tensor  # [E, Q], each query's class within its episode
    class_ids: Tensor | None = None  # [E, P], in training, each class's number among the training classes

    @property
    def training_shots(self) -> int:
        """The shots of the episodes on which to train a head for these."""
        return self.support.shape[-1]

    def first(self, count: int) -> Self:
        """Return the first episodes. They keep all the inputs, so that their indices hold."""
        support, queries, ids, labels = (part[:count] for part in (self.support, self.queries, self.ids, self.labels))
        return type(self)(self.inputs, support, queries, ids, self.rows, labels)

    def to(self, device: torch.device) -> Self:
        """Return the batch on that device."""
        return type(self)(*(tensor if tensor is None else tensor.to(device) for tensor in self))  # type: ignore[arg-type]

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """Return scores ``[E, Q, P]`` against each episode's support set. The arguments are as in ``Examples``."""
        points = head.preparation(self.inputs) if points is None else points
        return head.episodes(points, self.support, self.queries, mine)._replace(class_ids=self.class_ids)


class OpenEpisodes(Episodes):
    """Episodes in which some queries are of unknown classes, and have the label ``NONE``."""

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """A head that mines tells the unknown by its adapted distances, as easy and hard logits do not compare."""
        points = head.preparation(self.inputs) if points is None else points
        scores = super().scored_by(head, points, mine)
        if head.miner is None:
            return scores
        return scores._replace(unknown=unknown_scores(super().scored_by(head, points, mine=False)))


class UnevenEpisodes(Episodes):
    """Episodes that differ in their ways and queries, and whose classes differ in their shots.

    ``support``, ``queries`` and ``labels`` are padded at the end of each dimension with ``NONE``.
    """

    @property
    def training_shots(self) -> int:
        """Those of the median class, up to ``MOST_TRAINING_SHOTS``."""
        counts = (self.support != NONE).sum(-1)
        return min(int(counts[counts > 0].median()), MOST_TRAINING_SHOTS)

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """Score one episode at a time, and pad the scores. A class that only pads is never the best."""
        points = head.to_own_space(head.preparation(self.inputs) if points is None else points)
        all_shots, all_counts = ((places != NONE).sum(-1).tolist() for places in (self.support, self.queries))
        episodes = []
        for support, queries, shots, count in zip(self.support, self.queries, all_shots, all_counts, strict=True):
            examples = take(points, torch.cat([places[:size] for places, size in zip(support, shots, strict=True)]))
            classes = examples.split([size for size in shots if size])
            scores = head.against_uneven(take(points, queries[:count]), classes, mine)
            episodes.append(_padded(scores, len(queries), len(support)))
        embeddings = take(points, self.queries.clamp_min(0)) if head.training else None  # Padding takes any point.
        return joined(episodes)._replace(embeddings=embeddings, class_ids=self.class_ids)


def _padded(scores: Scores, queries: int, ways: int) -> Scores:
    """Pad one episode's scores ``[Q, P]`` to ``[1, queries, ways]``. A query that pads is easy, and finite."""
    count, classes = scores.logits.shape

    def of_pairs(values: Tensor, for_classes: float, for_queries: float) -> Tensor:
        wide = pad(values.float(), (0, ways - classes), value=for_classes)
        return pad(wide, (0, 0, 0, queries - count), value=for_queries)[None]

    return Scores(
        of_pairs(scores.logits, -math.inf, 0),
        None if scores.fixed is None else of_pairs(scores.fixed, math.inf, 1),
        None if scores.hard is None else pad(scores.hard, (0, queries - count))[None],
        None if scores.curvature is None else of_pairs(scores.curvature, math.nan, math.nan),
    )


def without_padding(batch: "Batch", scores: Scores) -> Iterator[tuple[Scores, Tensor]]:
    """Yield a batch's scores and labels for a loss. Uneven episodes come one at a time, each as ``[1, Q, P]``."""
    if not isinstance(batch, UnevenEpisodes):
        yield scores, batch.labels
        return
    all_ways, all_counts = ((places != NONE).sum(-1).tolist() for places in (batch.support[..., 0], batch.queries))
    for number, (ways, count) in enumerate(zip(all_ways, all_counts, strict=True)):
        episode, queries, classes = slice(number, number + 1), slice(count), slice(ways)
        parts: dict[str, tuple[slice, ...]] = dict.fromkeys(
            ("logits", "fixed", "curvature"), (episode, queries, classes)
        )
        parts |= {"hard": (episode, queries), "embeddings": (episode, queries), "class_ids": (episode, classes)}
        fields = {name: field[parts[name]] for name, field in scores._asdict().items() if field is not None}
        yield Scores(**fields), batch.labels[episode, queries]


class LaterClasses(NamedTuple):
    """``A`` examples of classes that come after a head's stored ones, and ``Q`` queries of all the classes."""

    inputs: Tensor  # [A + Q, n], the examples first
    added: Tensor  # [A], the examples' labels, from 0
    labels: Tensor  # [Q], the queries' labels, in which the later classes follow the stored ones
    rows: Tensor  # [A + Q], positions in the data set

    def to(self, device: torch.device) -> "LaterClasses":
        """Return them on that device."""
        return LaterClasses(*(tensor.to(device) for tensor in self))

    def scored_by(self, head: Head, points: Tensor | None = None, mine: bool = True) -> Scores:
        """Return the scores ``[Q, P]`` of a copy of the head that has added the classes."""
        points = head.preparation(self.inputs) if points is None else points
        examples, queries = points.tensor_split([len(self.added)])
        return copy.deepcopy(head).add_classes(examples, self.added).classify(queries, mine)


Batch = Examples | Episodes
