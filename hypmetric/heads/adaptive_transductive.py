"""Our transductive head: prototypes that are refined with the queries, whether the classes are even or not.

It starts from soft k-means, in which each query is shared among the classes and each prototype is the sum of its
examples and its shares of the queries. Four things differ.

1. The episode's main directions are shrunk a little, so that no single one decides.
2. A query is compared with prototypes that leave it out. Otherwise a wrong first guess would confirm itself.
3. A query's nearest neighbours vote too, which holds together a class that is not round.
4. Each step answers twice: as if all classes had equally many queries, and as if they had the numbers found so far.
   The answers are mixed by how even those numbers look, so an episode is balanced only as far as it seems to be.

Prototypes are kept at the features' norm, where the Poincaré distance ranks them as the cosine does, at any curvature.
So all the work is on an episode's matrix of cosines, and a step costs the same however wide the features are. Classes
come before queries in these tensors, because softmax is faster when the short dimension is not the last.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hypmetric.errors import require
from hypmetric.geometry.numerics import TINY, full_precision
from hypmetric.heads.adaptive import AdaptiveHead
from hypmetric.heads.base import is_learning
from hypmetric.heads.scores import Scores, joined
from hypmetric.heads.support_set import SupportSet
from hypmetric.heads.support_shaped import SupportShapedHead, adaptive_head
from hypmetric.heads.whole_support import TransductiveHead

NEIGHBOURS = 6
SUPPORT_WEIGHT = 1.5  # In a prototype, a labelled example counts as this many queries.
PRIOR_POWER = 0.25  # Bayes' rule has 1, but the sizes are guesses, and a large class would then swallow the others.
PRIOR_COUNT = 2  # It is added to each class's size, so that a class with no queries yet can still win some.
SINKHORN_ROUNDS = 3  # Few suffice, since each step goes on from the last one's offsets.


class AdaptiveTransductiveHead(TransductiveHead):
    """The refinement, on the features as they come or in the space that an adaptive head learns.

    Args:
        dim: The feature width.
        sharpness: The factor on the cosines, which are first given a standard deviation of 1 in each episode.
        shrinking: How strongly the episode's main directions are shrunk. At 0 they are not.
        smoothing: The weight of the neighbours' votes.
        tolerance: The unevenness at which both answers count equally. At 1 it is that of queries whose classes are
            drawn with equal chances. Raise it if the classes are known to be even, and lower it if they are not.
        steps: How often the prototypes are refined.
        shared_projection: With this or ``shared_map``, the head owns an ``AdaptiveHead``. Training then trains that
            one, with no refinement, and evaluation refines in its learned space. With neither there are no weights.
        shared_map: The width of that head's shared map.
        **adaptive: The other arguments of that ``AdaptiveHead``. With ``support_metric``, the space is also shaped
            by each support set.
    """

    def __init__(
        self,
        dim: int,
        *,
        sharpness: float = 1.5,
        shrinking: float = 10.0,
        smoothing: float = 2.0,
        tolerance: float = 1.0,
        steps: int = 7,
        shared_projection: bool = False,
        shared_map: int | None = None,
        **adaptive: Any,
    ) -> None:
        super().__init__()
        require(sharpness > 0, f"sharpness must be above 0, not {sharpness}.")
        require(min(shrinking, smoothing, steps) >= 0, "shrinking, smoothing and steps must be 0 or more.")
        self.sharpness, self.shrinking, self.smoothing = sharpness, shrinking, smoothing
        self.tolerance, self.steps = tolerance, steps
        space: dict[str, Any] = {"shared_projection": shared_projection, "shared_map": shared_map}
        self.inductive = adaptive_head(dim, **space, **adaptive) if any(space.values()) else None

    def embed(self, points: Tensor) -> Tensor:
        if self.inductive is None:
            return points
        return self.inductive.embed(points) if self._learner() or self._shaper() else self._turned(points)

    def compare(self, queries: Tensor, classes: Tensor) -> Tensor | Scores:
        learner, shaper = self._learner(), self._shaper()
        if learner is not None:
            return learner.compare(queries, learner.summarize(classes))
        if shaper is not None:
            classes, queries, _ = shaper.placed_evenly(classes, queries)
        return super().compare(queries, classes)

    def against_uneven(self, queries: Tensor, classes: Sequence[Tensor], mine: bool = True) -> Scores:
        learner, shaper = self._learner(), self._shaper()
        if learner is not None:
            return learner.against_uneven(queries, classes, mine)
        if shaper is not None:
            shaping, classes = shaper.shaped_by(classes)
            queries = shaper.placed(queries, shaping)
        return super().against_uneven(queries, classes)

    def answer(self, queries: Tensor, support: SupportSet) -> Scores:
        """Return log-probabilities ``[..., Q, P]`` for queries ``[..., Q, n]``.

        Their probabilities, averaged over the queries, are the estimate of each class's share.
        """
        count = queries.shape[-2]
        cosines = shrunk_cosines(torch.cat([support.examples, queries], -2), self.shrinking)
        links = neighbour_links(cosines)[..., -count:]
        labels = support.members.expand(*cosines.shape[:-2], -1, -1)  # [..., P, N]
        shares = labels.new_zeros(*labels.shape[:-1], count)  # [..., P, Q], how much of each query each class has
        offsets = torch.zeros_like(shares[..., :1])

        for _ in range(self.steps + 1):
            closeness = cosines_to_prototypes(cosines, SUPPORT_WEIGHT * labels, shares)
            votes = torch.cat([labels, shares], -1) @ links
            logits = self.sharpness * _standardised(closeness) + self.smoothing * votes

            offsets = evening_offsets(logits, offsets)
            if_even = (logits + offsets).softmax(-2)
            if_uneven = (logits + PRIOR_POWER * (shares.sum(-1, keepdim=True) + PRIOR_COUNT).log()).softmax(-2)
            shares = if_uneven.lerp(if_even, belief_in_even(if_uneven.sum(-1, keepdim=True), self.tolerance))
        logits = shares.clamp_min(TINY).log().mT  # A share may have underflowed to 0.
        return Scores(logits, unknown=-closeness.amax(-2))  # Shares add up to 1 for a query of no class too.

    # The learned space

    def _learner(self) -> AdaptiveHead | None:
        """Return the adaptive head if it is being trained, for it then answers alone."""
        return self.inductive if is_learning(self) else None

    def _shaper(self) -> SupportShapedHead | None:
        """Return the adaptive head if each support set shapes its space."""
        if not isinstance(self.inductive, SupportShapedHead):
            return None
        steps = self.preparation.steps  # That head prepares nothing, but asks what was done.
        self.inductive.preparation.steps = replace(steps, blocks=()) if steps and self.embedding_dim_map else steps
        return self.inductive

    def in_learned_space(self, points: Tensor) -> Tensor:
        shaper = self._shaper()
        return points if shaper is None else shaper.in_learned_space(points)

    @full_precision
    def _turned(self, points: Tensor) -> Tensor:
        assert self.inductive is not None
        return self.inductive.in_learned_space(self.inductive.embed(points))

    @property
    def has_own_space(self) -> bool:
        return self.inductive is not None or self.embedding_dim_map is not None

    def _episodes(self, points: Tensor, support: Tensor, queries: Tensor, mine: bool) -> Scores:
        learner, shaper = self._learner(), self._shaper()
        if learner is not None:
            return learner._episodes(points, support, queries, mine)
        if shaper is None:
            return super()._episodes(points, support, queries, mine)
        episodes = shaper.placed_in_chunks(points, support, queries)
        return joined(self._in_full_precision(some.queries, *SupportSet.even(some.support)) for some in episodes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [] if self.inductive is None else self.inductive.parameter_groups()

    def take_choices(self, curvature: float, restore_radius: float) -> None:
        if self.inductive is not None:
            self.inductive.take_choices(curvature, restore_radius)


def shrunk_cosines(points: Tensor, shrinking: float) -> Tensor:
    """Return the cosines ``[..., N, N]`` among points ``[..., N, n]`` once their main directions are shrunk.

    A direction that holds the share ``v`` of their squared lengths is divided by ``√(1 + shrinking·v)``. In terms of
    the plain cosines ``C``, the inner products are then ``(I + shrinking·C/N)⁻¹ C``.
    """
    cosines, count = _as_cosines(points @ points.mT), points.shape[-2]
    identity = torch.eye(count, dtype=points.dtype, device=points.device)
    # The matrix is positive definite, so the check for errors, which would wait for a GPU, is left out.
    return _as_cosines(torch.linalg.solve_ex(identity + shrinking / count * cosines, cosines).result)


def neighbour_links(cosines: Tensor) -> Tensor:
    """Link each point with its nearest ones by their cosine, and normalise by the degrees: ``[..., N, N]``."""
    others = (cosines - 2 * cosines.diagonal(0, -2, -1).diag_embed()).relu()  # None is its own neighbour.
    furthest = others.topk(min(NEIGHBOURS, others.shape[-1]), sorted=False).values.amin(-1, keepdim=True)
    links = others * (others >= furthest)
    links = links + links.mT
    return _scaled_on_both_sides(links, links.sum(-1))


def cosines_to_prototypes(cosines: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """Return each query's cosine ``[..., P, Q]`` to each prototype, with the query's own share taken out of it.

    A prototype is the sum of the support, weighted by ``labels [..., P, N]``, and of the queries, weighted by
    ``shares [..., P, Q]``. For a prototype ``m`` that holds ``w`` of the query ``x``, this is the cosine to ``m - wx``.
    """
    weights = torch.cat([labels, shares], -1)
    products = weights @ cosines
    squared_norms = (weights * products).sum(-1, keepdim=True)
    products = products[..., labels.shape[-1] :]
    squared_norms = squared_norms - 2 * shares * products + shares.square()
    return (products - shares) * squared_norms.clamp_min(TINY).rsqrt()  # A class's examples may cancel each other.


def evening_offsets(logits: Tensor, offsets: Tensor) -> Tensor:
    """Move offsets ``[..., P, 1]`` on logits ``[..., P, Q]`` towards equal class sizes, by Sinkhorn's algorithm."""
    for _ in range(SINKHORN_ROUNDS):
        sizes = (logits + offsets).softmax(-2).sum(-1, keepdim=True).clamp_min(TINY)  # A class may have no queries.
        offsets = offsets - (sizes / sizes.mean(-2, keepdim=True)).log()
    return offsets


def belief_in_even(sizes: Tensor, tolerance: float) -> Tensor:
    """Return how far to believe, ``[..., 1, 1]``, that classes which seem to have ``sizes [..., P, 1]`` are even.

    With equal chances for all classes, Pearson's ``χ²`` has the mean ``P - 1``, and the sizes' likelihood falls as
    ``exp(-χ²/2)``. Uneven classes explain all sizes about equally well, which ``tolerance`` stands for.
    """
    expected = sizes.mean(-2, keepdim=True)
    chi_squared = ((sizes - expected).square() / expected).sum(-2, keepdim=True)
    return ((tolerance * (sizes.shape[-2] - 1) - chi_squared) / 2).sigmoid()


def _standardised(closeness: Tensor) -> Tensor:
    """Centre each query's cosines ``[..., P, Q]`` and scale each episode's, so that one sharpness suits any encoder."""
    centred = closeness - closeness.mean(-2, keepdim=True)
    spread = centred.square().mean((-2, -1), keepdim=True)
    return centred * spread.clamp_min(TINY).rsqrt()  # They are all equal if all the points are.


def _as_cosines(products: Tensor) -> Tensor:
    return _scaled_on_both_sides(products, products.diagonal(0, -2, -1))


def _scaled_on_both_sides(matrix: Tensor, totals: Tensor) -> Tensor:
    """Divide each entry of ``[..., N, N]`` by the roots of its row's and its column's ``totals [..., N]``."""
    scales = totals.clamp_min(TINY).rsqrt()  # A point may be zero, or have no neighbour at an acute angle.
    return matrix * scales[..., :, None] * scales[..., None, :]
