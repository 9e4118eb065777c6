"""The default head of episodes: Algorithm 1 in the space that each support set shapes.

What a head has learned from the training classes helps in their domain, and harms in any other. So a support set first
tells whether it is at home. If so, the points are turned by the shared projection, and hard pairs get their generated
geometry. If not, both are left out, and the points are centred on the support set. Either way the support set's own
metric then moves all the points.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from hypmetric.geometry.products import eager_on_cpu
from hypmetric.heads import batching, chunks
from hypmetric.heads.adaptive import Adapt, AdaptiveHead
from hypmetric.heads.base import Scorer, is_learning, members_of_each_class
from hypmetric.heads.distance import Adapted, AsPlaced
from hypmetric.heads.fitted import Fitted
from hypmetric.heads.prototypes import class_biases
from hypmetric.heads.scores import Scores, joined
from hypmetric.heads.shared_map import SharedMap
from hypmetric.heads.support_metric import SupportMetric, is_at_home, recentred, support_metric

GENERATOR_SHARE = 0.5  # The generator fits the training classes too closely for new ones to follow it all the way.
BIAS_SHARE = 0.5  # Of `class_biases`. More favours classes of few examples, at a cost in accuracy.


class Shaping(NamedTuple):
    """What support sets have decided, with one for each leading index."""

    at_home: Tensor  # [..., 1, 1], true or false
    centre: Tensor  # [..., 1, n], the mean of the class means
    metric: SupportMetric


class Placed(NamedTuple):
    """Even episodes, each in the space of its own support set."""

    support: Tensor  # [..., P, S, n]
    queries: Tensor  # [..., Q, n]
    at_home: Tensor  # [..., 1, 1]


class StoredShaping(Fitted):
    """The ``Shaping`` that goes with a head's stored classes, and their ``shots``."""

    at_home: Tensor
    centre: Tensor
    a: Tensor
    b: Tensor
    shots: Tensor

    def __init__(self) -> None:
        super().__init__("at_home", "centre", "a", "b", "shots")

    def keep(self, shaping: Shaping) -> None:
        """Store another one."""
        self.at_home, self.centre, (self.a, self.b) = shaping.at_home.to(shaping.centre), shaping.centre, shaping.metric

    @property
    def shaping(self) -> Shaping:
        """The one that is stored."""
        return Shaping(self.at_home > 0, self.centre, SupportMetric(self.a, self.b))


class SupportShapedHead(AdaptiveHead):
    """It has the arguments of ``AdaptiveHead``.

    Its ``fixed`` distances, by which it mines, are those in the support set's space. Where there is no support set, as
    in retrieval, it measures as at home and with no such metric.
    """

    def __init__(self, dim: int, classes: int = 0, **options: Any) -> None:
        super().__init__(dim, classes, turns_first=True, **options)
        self.stored = StoredShaping()

    # From embedded points to the space of their support set

    def _at_home(self, examples: Tensor, means: Tensor) -> Tensor:
        """Training is always at home. So are features that are not centred, since they cannot show another domain."""
        at_home, steps = is_at_home(examples, means), self.preparation.steps
        return at_home if steps is not None and steps.centre and not is_learning(self) else torch.ones_like(at_home)

    def _turned_if(self, at_home: Tensor, points: Tensor) -> Tensor:
        if eager_on_cpu(points) and not at_home.any():  # On a CPU it is cheap to check first.
            return points
        return self.distance.turned(points).where(at_home, points)

    def _recentred_unless(self, at_home: Tensor, points: Tensor, centre: Tensor) -> Tensor:
        if eager_on_cpu(points) and at_home.all():
            return points
        steps, are_mixed = self.preparation.steps, self.embedding_dim_map is not None or isinstance(self.map, SharedMap)
        return points.where(at_home, recentred(points, centre, () if steps is None or are_mixed else steps.blocks))

    def shaped_by(self, classes: Sequence[Tensor]) -> tuple[Shaping, Sequence[Tensor]]:
        """Return the shaping by one support set of classes ``[S, n]``, and those classes in its space."""
        examples, sizes = torch.cat(list(classes)), list(map(len, classes))
        plain_means = torch.stack([some.mean(0) for some in classes])
        at_home, centre = self._at_home(examples, plain_means), plain_means.mean(0, keepdim=True)
        examples = self._recentred_unless(at_home, self._turned_if(at_home, examples), centre)
        means = [some.mean(0, keepdim=True) for some in examples.split(sizes)]
        own_means = torch.cat([mean.expand(size, -1) for mean, size in zip(means, sizes, strict=True)])
        metric = support_metric(examples, own_means, torch.cat(means).mean(0, keepdim=True), at_home)
        return Shaping(at_home, centre, metric), metric(examples).split(sizes)

    def placed(self, points: Tensor, shaping: Shaping) -> Tensor:
        """Move further points ``[N, n]`` into that space."""
        at_home, centre, metric = shaping
        return metric(self._recentred_unless(at_home, self._turned_if(at_home, points), centre))

    def placed_evenly(self, support: Tensor, queries: Tensor) -> Placed:
        """Move episodes with support ``[..., P, S, n]`` and queries ``[..., Q, n]`` into their own spaces."""
        at_home = self._at_home(support.flatten(-3, -2), support.mean(-2))
        return self._after_turning(
            self._turned_if(at_home[..., None], support), self._turned_if(at_home, queries), at_home
        )

    def placed_in_chunks(self, points: Tensor, support: Tensor, queries: Tensor) -> Iterator[Placed]:
        """Do the same for indices ``[E, P, S]`` and ``[E, Q]`` into points ``[U, n]``, a few episodes at a time.

        Each image is turned once, however many episodes it serves.
        """
        plain_then_turned = torch.cat([points, self.distance.turned(points)])
        step = max(chunks.chunk_size(points) // (points.shape[1] * (support[0].numel() + queries.shape[1])), 1)
        for shown, asked in zip(support.split(step), queries.split(step), strict=True):
            plain = chunks.take(points, shown)
            at_home = self._at_home(plain.flatten(1, 2), plain.mean(2))
            examples = chunks.take(plain_then_turned, shown + len(points) * at_home)
            yield self._after_turning(
                examples, chunks.take(plain_then_turned, asked + len(points) * at_home[:, 0]), at_home
            )

    def _after_turning(self, support: Tensor, queries: Tensor, at_home: Tensor) -> Placed:
        """Place even episodes whose points are turned already if they are at home."""
        examples = support.flatten(-3, -2)
        centre = examples.mean(-2, keepdim=True)
        examples, queries = (self._recentred_unless(at_home, points, centre) for points in (examples, queries))
        means = examples.view_as(support).mean(-2, keepdim=True)
        metric = support_metric(examples, means.expand_as(support).flatten(-3, -2), means.mean(-3), at_home)
        return Placed(metric(examples).view_as(support), metric(queries), at_home)

    # Algorithm 1 in that space

    def _run_if_at_home(self, fixed: Tensor, adapt: Adapt, at_home: Tensor, mine: bool) -> Scores:
        """Away from home, a hard pair keeps its fixed distance. At home it goes part of the way to the adapted one."""
        is_trusted, share = at_home[..., None], 1 if is_learning(self) else GENERATOR_SHARE

        def trusted(hard: Tensor, to_classes: Tensor) -> Adapted:
            pairs = adapt(hard & at_home[..., 0], to_classes)
            distances = fixed.lerp(pairs.distances.to(fixed), share).where(is_trusted, fixed)
            return Adapted(distances, pairs.curvatures.where(is_trusted, self.distance.base_curvature))

        return self._run(fixed, trusted, mine)

    def _of_episodes(self, placed: Placed, mine: bool) -> Scores:
        distance, queries, prototypes = AsPlaced(self.distance), placed.queries, self._midpoints(placed.support)
        pairs = batching.Tabled.of_points(distance, queries, prototypes)
        adapt = pairs.adapt_all if self._trains_on_all(mine) else pairs.adapt
        return self._run_if_at_home(distance.fixed(queries, prototypes)[..., None], adapt, placed.at_home, mine)

    def _of_one_support(
        self, prototypes: Tensor, shots: Tensor, shaping: Shaping, mine: bool, plan: type[batching.Dense]
    ) -> Scorer:
        """Return what scores embedded queries ``[Q, n]`` against midpoints ``[P, n]`` of ``shots [P]`` examples."""
        pairs = plan(AsPlaced(self.distance), self._biased(prototypes, BIAS_SHARE * class_biases(shots))[:, None], None)

        def score(queries: Tensor) -> Scores:
            placed = self.placed(queries, shaping)
            return self._run_if_at_home(pairs.fixed(placed), partial(pairs.adapt, placed), shaping.at_home, mine)

        return score

    def summarize(self, support: Tensor) -> Tensor:
        """No class has a prototype before the others are known, so this keeps the examples."""
        return support

    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        return self._of_episodes(self.placed_evenly(classes, queries), mine=True)

    def _episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool) -> Scores:
        return joined(self._of_episodes(placed, mine) for placed in self.placed_in_chunks(points, support, queries))

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        (shaping, placed), shots = self.shaped_by(classes), queries.new_tensor(list(map(len, classes)))
        return self._of_one_support(self._summaries_of(placed), shots, shaping, mine, self._plan(mine))(queries)

    # Stored classes. The first ones shape the space, and any that are added later enter it as it is.

    def _summaries_of(self, classes: Iterable[Tensor]) -> Tensor:
        return torch.stack([self._midpoints(examples) for examples in classes])

    def _fit_classes(self, points: Tensor, labels: Tensor) -> None:
        shaping, placed = self.shaped_by([points[rows] for rows in members_of_each_class(labels)])
        self.stored.keep(shaping)
        self.classes, self.stored.shots = self._summaries_of(placed), labels.bincount().to(points)

    def beside_stored_classes(self, points: Tensor) -> Tensor:
        return self.placed(self.to_own_space(points), self.stored.shaping)

    def store_summaries(self, points: Tensor, labels: Tensor) -> None:
        super().store_summaries(points, labels)
        self.stored.shots = labels.bincount().to(points)

    def add_classes(self, points: Tensor, labels: Tensor) -> Self:
        shots = self.stored.shots
        super().add_classes(points, labels)
        self.stored.shots = torch.cat([shots, self.stored.shots])
        return self

    def bias_classes(self, cosines: Tensor) -> None:
        """It allows for uneven shots by itself."""

    def _against_stored(self, mine: bool, plan: type[batching.Dense]) -> Scorer:
        return self._of_one_support(self.classes, self.stored.shots, self.stored.shaping, mine, plan)


def adaptive_head(dim: int, classes: int = 0, *, support_metric: bool = False, **options: Any) -> AdaptiveHead:
    """Make the ``adaptive`` head, with or without the support set's metric."""
    return (SupportShapedHead if support_metric else AdaptiveHead)(dim, classes, **options)
