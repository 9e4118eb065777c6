"""The geometry-aware distance of Eq. 5, as a module for any PyTorch model."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from hypmetric.errors import require
from hypmetric.geometry.ball import expmap0
from hypmetric.geometry.numerics import safe_sqrt, with_norms_of, without_autocast
from hypmetric.geometry.products import eager_on_cpu, inner_products
from hypmetric.geometry.tangent import distance_from_squares, pairwise_squares
from hypmetric.heads.generators import CurvatureGenerator, Factors, ProjectionGenerator
from hypmetric.heads.scalar_form import Terms, projected_squares, terms_of
from hypmetric.runtime import limits

CACHED_QUERIES = 512  # Queries whose factors are used while they are still in a processor's cache.


class Adapted(NamedTuple):
    """The distance and the curvature of some pairs, in tensors of one shape."""

    distances: Tensor
    curvatures: Tensor


def usual_curvature_range(base_curvature: float) -> tuple[float, float]:
    """Return the paper's bounds of ``c``, or wider ones if those do not enclose the base."""
    return 0.0, 1.0 if base_curvature < 1 else 2.0 * base_curvature


class AdaptiveDistance(nn.Module):
    """``d_c(exp₀ᶜ(Mx), exp₀ᶜ(My))``, with its own ``M`` and ``c`` for each query ``x`` and prototype ``y``.

    Inputs are tangent vectors at the origin, best scaled to a norm near 1. Untrained, it is the Poincaré
    distance at ``base_curvature``.

    Args:
        dim: The feature width ``n``.
        rank: The rank ``k`` of ``M - I``.
        hidden: The width of a linear bottleneck in ``f_a`` and ``f_b``. The paper has none.
        base_curvature: The ``c`` of the ball in which the generators see the points, and the starting ``c``.
        curvature: ``adaptive`` for each pair, one ``learned`` value, or ``fixed`` at the base.
        curvature_range: The bounds of an adaptive or learned ``c``. By default 0 and 1, or 0 and twice a
            ``base_curvature`` of 1 or more.
        projection: Whether each pair gets a projection.
        shared_projection: Whether one learned ``n × n`` matrix first turns all points, keeping their norms.
        residual: ``M = I + A Bᵀ``, or else ``A Bᵀ``.
        symmetric: ``A Aᵀ`` in the place of ``A Bᵀ``.
        both_points: Whether ``f_a`` and ``f_b`` each see both points of a pair.
        geometry: ``euclidean`` measures ``2|Mx - My|``, the limit as ``c`` → 0.
        swap: Which generator gets the query and the prototype the other way round.
        turns_first: Whether the shared projection comes before the generators and the fixed distance too.
    """

    def __init__(
        self,
        dim: int,
        rank: int = 16,
        *,
        hidden: int | None = None,
        base_curvature: float = 0.5,
        curvature: Literal["adaptive", "learned", "fixed"] = "adaptive",
        curvature_range: tuple[float, float] | None = None,
        projection: bool = True,
        shared_projection: bool = False,
        residual: bool = True,
        symmetric: bool = False,
        both_points: bool = False,
        geometry: Literal["hyperbolic", "euclidean"] = "hyperbolic",
        swap: Literal["none", "projection", "curvature"] = "none",
        turns_first: bool = False,
    ) -> None:
        super().__init__()
        for name, value, known in (
            ("curvature", curvature, ("adaptive", "learned", "fixed")),
            ("geometry", geometry, ("hyperbolic", "euclidean")),
            ("swap", swap, ("none", "projection", "curvature")),
        ):
            require(value in known, f"{name} must be one of {', '.join(known)}, not {value!r}.")
        require(min(dim, rank, 1 if hidden is None else hidden) >= 1, "dim, rank and hidden must be at least 1.")
        require(base_curvature > 0, "base_curvature must be positive: the curvature of the space is -c.")
        limits.require_at_most("rank", rank, limits.RANK)
        limits.require_at_most("hidden", hidden, limits.WIDTH)
        weights = max(projection * rank * (hidden or dim), shared_projection * dim) * dim
        limits.require_at_most("rank × hidden × the feature width, a layer's weights,", weights, limits.HEAD_WEIGHTS)
        self.dim, self.base_curvature, self.residual, self.swap = dim, base_curvature, residual, swap
        self.hyperbolic, self.turns_first = geometry == "hyperbolic", turns_first
        self.shared = nn.Parameter(torch.zeros(dim, dim)) if shared_projection else None  # Its step from I.
        self.projector = (
            ProjectionGenerator(dim, rank, hidden, residual, symmetric, both_points) if projection else None
        )
        self.curver = None  # Stored weights have this name. The code says `curvature_generator`.
        if self.hyperbolic and curvature != "fixed":
            low, high = curvature_range or usual_curvature_range(base_curvature)
            require(0 <= low < base_curvature < high, "curvature_range must enclose base_curvature, from 0 or more.")
            self.curver = CurvatureGenerator(dim, base_curvature, low, high, per_pair=curvature == "adaptive")

    @property
    def curvature_generator(self) -> CurvatureGenerator | None:
        """``g_c``, unless the curvature is fixed."""
        return self.curver

    def forward(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """Return the distances ``[..., Q, P]`` between queries ``[..., Q, n]`` and prototypes ``[..., P, n]``."""
        for name, points in (("queries", queries), ("prototypes", prototypes)):
            if points.dim() < 2 or points.shape[-1] != self.dim:
                require(False, f"{name} must have the shape [..., count, {self.dim}], not {list(points.shape)}.")
        terms = self.terms(prototypes, query=False)
        if torch.is_grad_enabled() or not eager_on_cpu(queries) or queries.dim() < prototypes.dim():
            return self.between(self.terms(queries, query=True), terms).distances
        return self._in_chunks(queries, terms)

    def _in_chunks(self, queries: Tensor, prototypes: Terms) -> Tensor:
        """Return the same distances a few queries at a time, which is faster on a CPU."""
        step = max(CACHED_QUERIES // max(queries.shape[1:-1].numel(), 1), 1)
        each_has_its_own = queries.dim() == prototypes.point.dim() > 2 and len(queries) == len(prototypes.point)
        parts = []
        for number, chunk in enumerate(queries.split(step)):
            partners = prototypes.sliced(number * step, step) if each_has_its_own else prototypes
            parts.append(self.between(self.terms(chunk, query=True), partners).distances)
        return torch.cat(parts)

    def terms(self, points: Tensor, query: bool) -> Terms:
        """Run the generators on queries or on prototypes, ``[..., N, n]``."""
        with without_autocast(points.device):
            turned = self.turned(points.to(torch.promote_types(points.dtype, torch.float32)))
        return self.terms_at(turned, turned if self.turns_first else points, query)

    def terms_at(self, places: Tensor, seen: Tensor, query: bool) -> Terms:
        """Return the terms of points at ``places [..., N, n]``, of which the generators have ``seen [..., N, n]``."""
        in_ball = expmap0(seen, self.base_curvature).to(seen.dtype) if self.hyperbolic else seen
        factors, curvature = Factors(), None
        if self.projector is not None:
            factors = self.projector(in_ball, first=query != (self.swap == "projection"))
        if self.curvature_generator is not None:
            curvature = self.curvature_generator(in_ball, first=query != (self.swap == "curvature"))
        # The generators may run in half precision. The geometry may not.
        a, b, curvature = (None if term is None else term.to(places.dtype) for term in (*factors, curvature))
        with without_autocast(places.device):
            return terms_of(places, a, b, curvature)

    def turned(self, points: Tensor) -> Tensor:
        """Apply the shared projection to points ``[..., n]``, and give them their norms back."""
        if self.shared is None:
            return points
        return with_norms_of(points, points + inner_products(points, self.shared.to(points.dtype)))

    def between(self, queries: Terms, prototypes: Terms) -> Adapted:
        """Return each pair's distance under its own ``M`` and ``c`` (Eq. 5), and that ``c``, both ``[..., Q, P]``."""
        with without_autocast(queries.point.device):
            xx, yy, gap = projected_squares(queries, prototypes, self.residual)
            if self.curvature_generator is None:
                c = gap.new_full((), self.base_curvature if self.hyperbolic else 0)
            else:
                c = self.curvature_generator.curvature(queries.curvature, prototypes.curvature, gap.dtype)
            return Adapted(self.measure(xx, yy, gap, c), c.expand_as(gap))

    def fixed(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """Return the distances in the base space, with nothing generated. The shapes are those of ``forward``."""
        if self.turns_first:
            queries, prototypes = self.turned(queries), self.turned(prototypes)
        return AsPlaced(self).fixed(queries, prototypes)

    def measure(self, xx: Tensor, yy: Tensor, gap: Tensor, c: Tensor | float) -> Tensor:
        """Return the distances of pairs from ``|x|²``, ``|y|²`` and ``|x - y|²``."""
        return distance_from_squares(xx, yy, gap, c) if self.hyperbolic else 2 * safe_sqrt(gap)


class AsPlaced:
    """An ``AdaptiveDistance`` for points that have been moved already, so that its shared projection is left out."""

    def __init__(self, distance: AdaptiveDistance) -> None:
        self.distance, self.projector, self.between = distance, distance.projector, distance.between

    def terms(self, points: Tensor, query: bool) -> Terms:
        """As in ``AdaptiveDistance``."""
        return self.distance.terms_at(points, points, query)

    def fixed(self, queries: Tensor, prototypes: Tensor) -> Tensor:
        """As in ``AdaptiveDistance``."""
        return self.distance.measure(*pairwise_squares(queries, prototypes), self.distance.base_curvature)
