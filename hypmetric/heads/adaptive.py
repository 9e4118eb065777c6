"""The paper's head: the fixed distance for easy queries, and a generated geometry for hard ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from hypmetric.geometry.numerics import norm
from hypmetric.geometry.spaces import Space
from hypmetric.heads import batching, chunks
from hypmetric.heads.base import NUMBERS_LR, Head, Scorer, is_learning
from hypmetric.heads.distance import Adapted, AdaptiveDistance
from hypmetric.heads.mining import Miner, ambiguity, is_hard
from hypmetric.heads.prototypes import midpoints
from hypmetric.heads.scores import Scores
from hypmetric.heads.shared_map import SharedMap

SCATTER = 0.2  # How far apart a class's prototypes start, as a share of their norm.

Adapt = Callable[[Tensor, Tensor], Adapted]


def algorithm_1(to_prototypes: Tensor, adapt: Adapt, threshold: float, temperatures: Tensor) -> Scores:
    """Carry out lines 5 and 6 of the paper's Algorithm 1, for ``Q`` queries and ``P`` classes of ``K`` prototypes.

    Lines 2 and 3 are the data module and the encoder, line 4 is ``AdaptiveHead.summarize``, and line 7 is
    ``Head.loss``. In the paper ``K`` is 1.

    Args:
        to_prototypes: The fixed distances, ``[..., Q, P, K]``.
        adapt: The hard mask and the fixed distances to the classes → adapted distances and their curvatures,
            ``[..., Q, P, K]``. It is ``AdaptiveDistance.between`` under one of ``batching``'s plans.
        threshold: ``T`` of Eq. 8. At 0 every query is hard.
        temperatures: The divisors of the easy and of the hard queries' distances, ``[2]``.
    """
    easy_temperature, hard_temperature = temperatures.unbind()

    # Line 5: a query is hard if its two nearest classes are nearly equally near (Eq. 8).
    fixed = soft_minimum(to_prototypes, easy_temperature)
    hard = is_hard(ambiguity(fixed), threshold)
    if threshold == 0:
        fixed = fixed.detach()  # No logit will come from it, so its backward pass would be wasted.

    # Line 6: each pair of a hard query and a prototype gets its own M (Eq. 6), c (Eq. 7) and distance (Eq. 5).
    pairs = adapt(hard, fixed)
    adapted = soft_minimum(pairs.distances, hard_temperature)

    # Nearer is likelier. An easy query keeps its fixed distances.
    logits = torch.where(hard[..., None], -adapted / hard_temperature, -fixed / easy_temperature)
    curvature = torch.where(hard[..., None], pairs.curvatures.detach().mean(-1), math.nan)
    return Scores(logits, fixed, hard, curvature)


def soft_minimum(distances: Tensor, temperature: Tensor) -> Tensor:
    """Turn the distances to prototypes, ``[..., P, K]``, into the distances to their classes, ``[..., P]``.

    Under a softmax at this temperature, a class is then as likely as its prototypes together.
    """
    count = distances.shape[-1]
    if count == 1:
        return distances[..., 0]
    return (math.log(count) - (-distances / temperature).logsumexp(-1)) * temperature


class AdaptiveHead(Head):
    """Algorithm 1 with its weights: the distance, the threshold and two learned temperatures.

    Args:
        dim: The feature width.
        classes: How many classes there are in classification. Episodes have none.
        temperature: Where both temperatures start.
        restore_radius: See ``midpoints``. ``None`` waits for ``take_choices``.
        shortlist: In evaluation, adapt a hard query against only this many of its nearest stored classes.
        learn_prototypes: Whether each class's prototypes learn a shift from their midpoint.
        prototypes_per_class: How many such prototypes a class has, ``K``.
        shared_map: The hidden width of a ``SharedMap`` that examples and queries pass first. ``None`` has no map.
        threshold: A threshold to keep, in the place of one that is calibrated or loaded.
        loss: The triplet loss reads the distances back from the logits, so under it the temperatures stay put.
        curvature: As for ``AdaptiveDistance``, or ``tuned``, which is fixed at the value of ``take_choices``.
        **distance: The other arguments of ``AdaptiveDistance``.
    """

    miner: Miner

    def __init__(
        self,
        dim: int,
        classes: int = 0,
        *,
        temperature: float = 0.1,
        restore_radius: float | None = None,
        shortlist: int | None = None,
        learn_prototypes: bool = False,
        prototypes_per_class: int = 1,
        shared_map: int | None = None,
        threshold: float | None = None,
        loss: str = "cross_entropy",
        curvature: Any = "adaptive",
        **distance: Any,
    ) -> None:
        super().__init__()
        self.distance = AdaptiveDistance(dim, curvature="fixed" if curvature == "tuned" else curvature, **distance)
        generator = self.distance.curvature_generator
        self.curvature_bounds = None if generator is None else (generator.low, generator.high)
        self.miner, self.shortlist = Miner(threshold), shortlist
        self.restore_radius = 1.0 if restore_radius is None else restore_radius
        self.temperature_lr = 0 if loss == "triplet" else NUMBERS_LR
        self.log_temperature = nn.Parameter(torch.full((2,), math.log(temperature)))
        learned = classes * prototypes_per_class * learn_prototypes
        self.shift = nn.Parameter(torch.zeros(learned, dim)) if learned else None
        self.map = nn.Identity() if shared_map is None else SharedMap(dim, shared_map)

    def embed(self, points: Tensor) -> Tensor:
        mapped: Tensor = self.map(points)
        return mapped

    def summarize(self, support: Tensor) -> Tensor:
        middle = self._midpoints(support)
        return middle.detach() if self.keeps_summaries else middle  # Learned prototypes only start from it.

    def _midpoints(self, support: Tensor) -> Tensor:
        c = self.distance.base_curvature if self.distance.hyperbolic else None
        return midpoints(support, c, self.restore_radius)

    @property
    def prototypes(self) -> Tensor:
        """The stored classes' prototypes, ``[P, K, n]``."""
        return self._shifted(self.classes)

    def _shifted(self, middle: Tensor) -> Tensor:
        """Turn the training classes' midpoints ``[P, n]`` into their prototypes ``[P, K, n]``."""
        return middle[:, None] if self.shift is None else middle[:, None] + self.shift.unflatten(0, (len(middle), -1))

    # Every way of scoring is Algorithm 1 under one of the plans in `batching`.

    def _run(self, fixed: Tensor, adapt: Adapt, mine: bool = True) -> Scores:
        scores = algorithm_1(fixed, adapt, self.miner.threshold if mine else 0, self.log_temperature.exp())
        return scores if self.distance.hyperbolic else scores._replace(curvature=None)

    def _trains_on_all(self, mine: bool) -> bool:
        return is_learning(self) and not (mine and self.miner.threshold)

    def _plan(self, mine: bool) -> type[batching.Dense]:
        return batching.Dense if self._trains_on_all(mine) else batching.Blocked

    def against(self, prototypes: Tensor, mine: bool = True, plan: type[batching.Dense] = batching.Blocked) -> Scorer:
        """Return a function that scores embedded queries ``[Q, n]`` against one set of prototypes ``[P, K, n]``."""
        pairs = plan(self.distance, prototypes, None if self.training else self.shortlist)
        return lambda queries: self._run(pairs.fixed(queries), partial(pairs.adapt, queries), mine)

    def _against_stored(self, mine: bool, plan: type[batching.Dense]) -> Scorer:
        return self.against(self.prototypes, mine, plan)

    def _classify(self, points: Tensor, mine: bool = True) -> Scores:
        return self._against_stored(mine, self._plan(mine))(points)

    def _scorer(self, traceable: bool) -> Scorer:
        return self._against_stored(True, batching.Dense if traceable else batching.Blocked)

    def remoteness(self, traceable: bool = False) -> Callable[[Tensor], Tensor]:
        """Measure every query's adapted distances. Those of easy and hard queries could not be compared."""
        score = self._against_stored(False, batching.Dense if traceable else batching.Blocked)
        return lambda points: -score(self.to_own_space(points)).logits.amax(-1) * self.log_temperature[1].exp()

    def compare(self, queries: Tensor, classes: Tensor) -> Scores:
        if queries.dim() == classes.dim() == 2:
            return self.against(classes[:, None])(queries)
        pairs = batching.Tabled.of_points(self.distance, queries, classes)
        return self._run(self.distance.fixed(queries, classes)[..., None], pairs.adapt)

    def against_support(self, queries: Tensor, support: Tensor, mine: bool = True) -> Scores:
        return self.against(self._shifted(self.summarize(support)), mine, self._plan(mine))(queries)

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        return self.against(self._summaries_of(classes)[:, None], mine, self._plan(mine))(queries)

    def _episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool) -> Scores:
        classes = torch.cat([self._midpoints(examples) for examples in chunks.gathered(points, support)[0]])
        pairs = batching.Tabled(self.distance, points, queries, classes)
        return self._run(pairs.fixed(), pairs.adapt_all if self._trains_on_all(mine) else pairs.adapt, mine)

    # Its space, for figures, arrays and retrieval

    @property
    def embedding_space(self) -> Space:  # type: ignore[override]
        return Space(self.distance.base_curvature, tangent=True) if self.distance.hyperbolic else Space()

    @property
    def has_own_space(self) -> bool:
        return isinstance(self.map, SharedMap) or self.distance.shared is not None or self.embedding_dim_map is not None

    def in_learned_space(self, points: Tensor) -> Tensor:
        return self.distance.turned(points)

    def stand_in_for(self, points: Tensor) -> Tensor:
        return self._midpoints(points)

    def stored_prototypes(self, width: int) -> Tensor:
        return self.prototypes

    def measure_pairs(self, queries: Tensor, prototypes: Tensor) -> dict[str, Tensor]:
        terms = self.distance.terms(queries, query=True), self.distance.terms(prototypes, query=False)
        return self.distance.between(*terms)._asdict() | {"fixed_distances": self.distance.fixed(queries, prototypes)}

    def nearness_to_images(self, queries: Tensor, images: Tensor) -> Tensor:
        distances: Tensor = self.distance(queries, images)  # Mining is a matter of classes, so every pair is adapted.
        return -distances

    # Training, and life after it

    @property
    def learns_classes(self) -> bool:  # type: ignore[override]
        return self.shift is not None or isinstance(self.map, SharedMap) or self.embedding_dim_map is not None

    @property
    def keeps_summaries(self) -> bool:  # type: ignore[override]
        """Learned prototypes keep their start, unless an embedding map moves the points too far for them to follow."""
        return self.shift is not None and self.embedding_dim_map is None

    def take_choices(self, curvature: float, restore_radius: float) -> None:
        self.distance.base_curvature, self.restore_radius = curvature, restore_radius

    def get_extra_state(self) -> dict[str, float]:
        return {"curvature": self.distance.base_curvature, "restore_radius": self.restore_radius}

    def set_extra_state(self, state: dict[str, float]) -> None:
        self.take_choices(**state)

    @torch.no_grad()
    def begin_training(self, seed: int) -> None:
        """Move each class's prototypes apart. Equal ones would get equal gradients for ever."""
        if self.shift is not None and len(self.shift) > len(self.classes) and not self.shift.any():
            noise = torch.randn(self.shift.shape, generator=torch.Generator().manual_seed(seed)).to(self.shift)
            self.shift.add_(SCATTER * norm(self.classes).mean() * noise / norm(noise))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [*self.distance.parameters(), *self.map.parameters()]},
            {"params": [] if self.shift is None else [self.shift], "weight_decay": 0},
            {"params": [self.log_temperature], "lr": self.temperature_lr, "weight_decay": 0},
        ]

    def bias_classes(self, cosines: Tensor) -> None:
        self.classes = self._biased(self.classes, cosines)

    def _biased(self, prototypes: Tensor, cosines: Tensor) -> Tensor:
        """Where all queries have one norm, a prototype that is further out than they are is further from them all."""
        is_on_a_sphere = self.preparation.steps is not None and self.preparation.steps.normalize
        return prototypes * (1 + cosines[:, None]) if is_on_a_sphere else prototypes

    def for_new_classes(self) -> Self:
        head = super().for_new_classes()
        head.shift = None
        return head
